"""WriteTxnMarkers: end a transaction in some partitions, for a coordinator or an operator.

v2 says which version of the transaction protocol the marker follows (KIP-1228).
"""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.write_txn_markers import (
    WritableTxnMarker,
    WritableTxnMarkerPartitionResult,
    WritableTxnMarkerResult,
    WritableTxnMarkerTopicResult,
    WriteTxnMarkersRequest,
    WriteTxnMarkersResponse,
)
from millweir.protocol.names import OFFSETS_TOPIC
from millweir.records.build import build_marker
from millweir.server.node.call import Call, serves
from millweir.server.node.commits import PartitionOutcome, when_settled
from millweir.server.node.groups.service import GroupService
from millweir.server.node.node import Node
from millweir.server.node.parts import Parts
from millweir.server.node.transactions.service import TransactionService
from millweir.server.pending import Pending

_TIMEOUT_MS = 5000
_PARTS = Parts("markers", "topics", "partition_indexes", "partitions", size=128)


@serves(WriteTxnMarkersRequest, 1, 2, _PARTS)
def handle(
    call: Call, request: WriteTxnMarkersRequest
) -> WriteTxnMarkersResponse | Pending[WriteTxnMarkersResponse]:
    response = WriteTxnMarkersResponse()
    waits: list[tuple[PartitionOutcome, Pending[ErrorCode]]] = []
    for marker in request.markers:
        topics = []
        batch = _batch_of(marker, call.node.clock.wall_ms())
        for topic in marker.topics:
            results = [WritableTxnMarkerPartitionResult(index) for index in topic.partition_indexes]
            topics.append(WritableTxnMarkerTopicResult(topic.name, results))
            for result in results:
                wait = _write(call.node, marker, batch, topic.name, result.partition_index)
                if wait.done:
                    result.error_code = wait.result()
                else:
                    waits.append((result, wait))
        response.markers.append(WritableTxnMarkerResult(marker.producer_id, topics))
    if not waits:
        return response
    call.exclusive = False
    return when_settled(call.node.clock, _TIMEOUT_MS, waits, lambda: response)


def _batch_of(marker: WritableTxnMarker, now_ms: int) -> bytearray:
    producer = marker.producer_id, marker.producer_epoch
    return build_marker(*producer, marker.coordinator_epoch, marker.transaction_result, now_ms)


def _write(
    node: Node, marker: WritableTxnMarker, batch: bytearray, topic: str, index: int
) -> Pending[ErrorCode]:
    producer_id, epoch, commit = (
        marker.producer_id,
        marker.producer_epoch,
        marker.transaction_result,
    )
    try:
        replica = node.replicas.leader(topic, index)
        if producer_id < 0 or epoch < 0:
            raise KafkaError(ErrorCode.INVALID_REQUEST)
        if marker.transaction_version < 2:
            node.service(TransactionService).gate.on_marker(producer_id)
        elif replica.log.producers.is_in_transaction(producer_id, epoch):
            # A late copy of the last transaction's marker, whose epoch the next one writes in.
            raise KafkaError(ErrorCode.INVALID_PRODUCER_EPOCH)
        if topic == OFFSETS_TOPIC:
            groups = node.service(GroupService)
            return groups.write_marker(index, producer_id, epoch, marker.coordinator_epoch, commit)
        return replica.committed(replica.append(batch.copy()).last_offset + 1)
    except KafkaError as error:
        return Pending.of(error.code)
