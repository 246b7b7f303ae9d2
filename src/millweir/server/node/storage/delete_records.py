"""DeleteRecords: move a log's start forward. It answers once every live replica has done so.

The versions differ only in their encoding.
"""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.delete_records import (
    DeleteRecordsPartition,
    DeleteRecordsPartitionResult,
    DeleteRecordsRequest,
    DeleteRecordsResponse,
    DeleteRecordsTopicResult,
)
from millweir.protocol.names import is_internal
from millweir.server.node.call import Call, serves
from millweir.server.node.commits import (
    DISK_TIMEOUT_MS,
    PartitionOutcome,
    at_least_for_the_disk,
    when_settled,
)
from millweir.server.node.parts import Parts
from millweir.server.pending import Pending

_HIGH_WATERMARK = -1
_DELETE_WORK = 100
"""Of one partition, as `Call.step` counts: it may roll a segment, and writes a checkpoint."""


@serves(DeleteRecordsRequest, 0, 2, Parts("topics", "partitions"))
async def handle(call: Call, request: DeleteRecordsRequest) -> DeleteRecordsResponse:
    response = DeleteRecordsResponse()
    waits: list[tuple[PartitionOutcome, Pending[ErrorCode]]] = []
    for topic in request.topics:
        results = []
        for asked in topic.partitions:
            result = DeleteRecordsPartitionResult(asked.partition_index, -1)
            results.append(result)
            try:
                waits.append((result, _delete(call, topic.name, asked, result)))
            except KafkaError as error:
                result.error_code = error.code
            except OSError:
                result.error_code = ErrorCode.KAFKA_STORAGE_ERROR
            else:
                await call.step(_DELETE_WORK)
        response.topics.append(DeleteRecordsTopicResult(topic.name, results))
    if not waits:
        return response
    if (timeout_ms := request.timeout_ms) < DISK_TIMEOUT_MS:
        names = [topic.name for topic in request.topics]
        timeout_ms = at_least_for_the_disk(call.node.image, timeout_ms, names)
    return await when_settled(call.node.clock, timeout_ms, waits, lambda: response)


def _delete(
    call: Call, topic: str, asked: DeleteRecordsPartition, result: DeleteRecordsPartitionResult
) -> Pending[ErrorCode]:
    replica = call.node.replicas.leader(topic, asked.partition_index)
    if is_internal(topic):
        raise KafkaError(ErrorCode.INVALID_TOPIC_EXCEPTION)
    if not replica.log.config.deletes and replica.log.config.compacts:
        raise KafkaError(ErrorCode.POLICY_VIOLATION)
    offset = replica.high_watermark if asked.offset == _HIGH_WATERMARK else asked.offset
    if not 0 <= offset <= replica.high_watermark:
        raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE)
    flush = replica.delete_before(offset)

    def is_everywhere() -> bool:
        result.low_watermark = replica.low_watermark
        return flush.done and flush.error is None and result.low_watermark >= offset

    return replica.when(is_everywhere)
