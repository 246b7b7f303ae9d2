"""ListOffsets: the offset at a time, or at either end.

v2 adds the isolation level, v4 leader epochs, v5 OFFSET_NOT_AVAILABLE and v7 the offset of the
largest timestamp. v8, v9 and v11 ask about tiered storage, of which there is none.
"""

from __future__ import annotations

from collections import Counter
from functools import partial

from msgspec.structs import replace

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.list_offsets import (
    ListOffsetsPartition,
    ListOffsetsPartitionResponse,
    ListOffsetsRequest,
    ListOffsetsResponse,
    ListOffsetsTopic,
    ListOffsetsTopicResponse,
)
from millweir.records.errors import BadBatch
from millweir.security.acls import Operation
from millweir.server.node.call import Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.fetch.delayed_fetch import READ_COMMITTED
from millweir.server.node.guard import TOPIC_DENIED, Guard, split
from millweir.server.node.request_parts import Parts
from millweir.server.node.storage.cold_reads import offset_for_timestamp, offset_of_max_timestamp
from millweir.server.replica.replica import Replica
from millweir.server.replica.replicas import Replicas

_LATEST, _EARLIEST, _MAX_TIMESTAMP, _EARLIEST_LOCAL = -1, -2, -3, -4
_FIRST_VERSION = {
    _LATEST: 1,
    _EARLIEST: 1,
    _MAX_TIMESTAMP: 7,
    _EARLIEST_LOCAL: 8,
    -5: 9,
    -6: 11,
}


class _Parts(Parts):
    def cut(self, request: ListOffsetsRequest) -> list[ListOffsetsRequest]:
        """A partition that is named twice is refused, so its part must name it twice too."""
        is_repeated: dict[str, dict[int, bool]] = {}
        for topic in request.topics:
            seen = is_repeated.setdefault(topic.name, {})
            for asked in topic.partitions:
                seen[asked.partition_index] = asked.partition_index in seen
        repeats = []
        for topic in request.topics:
            seen, once = is_repeated[topic.name], []
            for asked in topic.partitions:
                state = seen.pop(asked.partition_index, None)
                if state:
                    repeats.append(ListOffsetsTopic(topic.name, [asked, asked]))
                elif state is not None:
                    once.append(asked)
            topic.partitions = once
        count = self.size // 3
        return super().cut(request) + [
            replace(request, topics=repeats[start : start + count])
            for start in range(0, len(repeats), count)
        ]


def endpoint(env: Environment, replicas: Replicas) -> Endpoint:
    return Endpoint(
        ListOffsetsRequest,
        1,
        11,
        partial(handle, env, replicas),
        authorize,
        _Parts("topics", "partitions"),
    )


async def handle(
    env: Environment, replicas: Replicas, call: Call, request: ListOffsetsRequest
) -> ListOffsetsResponse:
    times_asked = Counter(
        (topic.name, asked.partition_index)
        for topic in request.topics
        for asked in topic.partitions
    )
    response = ListOffsetsResponse()
    for topic in request.topics:
        results = []
        for asked in {each.partition_index: each for each in topic.partitions}.values():
            result = ListOffsetsPartitionResponse(asked.partition_index)
            results.append(result)
            try:
                if times_asked[topic.name, asked.partition_index] > 1:
                    raise KafkaError(ErrorCode.INVALID_REQUEST)
                found = await _look_up(env, replicas, call, request, topic.name, asked)
            except KafkaError as error:
                result.error_code = error.code
            except (OSError, BadBatch):
                result.error_code = ErrorCode.KAFKA_STORAGE_ERROR
            else:
                if found is not None:
                    result.offset, result.timestamp, result.leader_epoch = found
        if results:
            response.topics.append(ListOffsetsTopicResponse(topic.name, results))
    return response


async def _look_up(
    env: Environment,
    replicas: Replicas,
    call: Call,
    request: ListOffsetsRequest,
    topic: str,
    asked: ListOffsetsPartition,
) -> tuple[int, int, int] | None:
    when = asked.timestamp
    if when < 0 and (when not in _FIRST_VERSION or call.version < _FIRST_VERSION[when]):
        raise KafkaError(ErrorCode.UNSUPPORTED_VERSION)
    replica = replicas.leader(topic, asked.partition_index, asked.current_leader_epoch)
    log = replica.log
    if when in (_EARLIEST, _EARLIEST_LOCAL):
        start = replica.start_offset if when == _EARLIEST else log.start_offset
        return start, -1, log.epoch_at(start)
    limit = _readable_end(replica, request)
    if when >= 0:
        found = await offset_for_timestamp(env.disk, log, when, limit)
        if found is not None:
            return found
    # Any other answer could be below one that the previous leader gave (KIP-207).
    if request.replica_id == -1 and not replica.high_watermark_is_current:
        too_old = call.version < 5
        raise KafkaError(
            ErrorCode.LEADER_NOT_AVAILABLE if too_old else ErrorCode.OFFSET_NOT_AVAILABLE
        )
    if when == _LATEST:
        return limit, -1, replica.leader_epoch
    if when == _MAX_TIMESTAMP:
        return await offset_of_max_timestamp(env.disk, log, limit)
    return None


def _readable_end(replica: Replica, request: ListOffsetsRequest) -> int:
    if request.replica_id != -1:
        return replica.log.end_offset
    if request.isolation_level == READ_COMMITTED:
        return replica.last_stable_offset
    return replica.high_watermark


def authorize(guard: Guard, request: ListOffsetsRequest) -> Reply:
    request.topics, denied = split(
        request.topics, lambda t: guard.topic(Operation.DESCRIBE, t.name)
    )
    refusals = [
        ListOffsetsTopicResponse(
            topic.name,
            [
                ListOffsetsPartitionResponse(each.partition_index, TOPIC_DENIED)
                for each in topic.partitions
            ],
        )
        for topic in denied
    ]
    return guard.serve(request, lambda response: response.topics.extend(refusals))
