"""AddOffsetsToTxn: put a group's partition of the offsets topic in a transaction.

v2 knows PRODUCER_FENCED. Version 2 of the transaction protocol does without this request.
"""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.add_offsets_to_txn import (
    AddOffsetsToTxnRequest,
    AddOffsetsToTxnResponse,
)
from millweir.protocol.names import OFFSETS_TOPIC
from millweir.server.coordination import ProducerIdAndEpoch, partition_for
from millweir.server.node.call import Call, serves
from millweir.server.node.transactions.service import TransactionService
from millweir.server.node.transactions.wire import fence_code


@serves(AddOffsetsToTxnRequest, 0, 4)
async def handle(call: Call, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse:
    node = call.node
    if OFFSETS_TOPIC not in node.image.topics:
        # A producer may commit offsets for a group that no consumer has looked for yet.
        await node.membership.create_missing_topic(OFFSETS_TOPIC)
    topic = node.image.topics.get(OFFSETS_TOPIC)
    if topic is None:
        return AddOffsetsToTxnResponse(error_code=ErrorCode.COORDINATOR_NOT_AVAILABLE)
    partition = (OFFSETS_TOPIC, partition_for(request.group_id, len(topic.partitions)))
    producer = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
    service = node.service(TransactionService)
    verdicts = await service.enlist(
        request.transactional_id, producer, [partition], True, wait=True
    )
    code = fence_code(verdicts[partition], knows_fenced=call.version >= 2)
    if call.version == 0 and not code:  # the only version that librdkafka speaks
        service.late_offsets.expect(call.connection, producer.id, partition[1])
    return AddOffsetsToTxnResponse(error_code=code)
