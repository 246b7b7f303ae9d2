"""ListOffsets: the offset at a time, or at either end.

v2 adds the isolation level, v4 leader epochs, v5 OFFSET_NOT_AVAILABLE and v7 the offset of the
largest timestamp. v8 adds the first offset on disk, v9 the last that is tiered, v10 a limit on the
wait for the bucket, and v11 the first offset that is not yet tiered.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable
from contextlib import suppress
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
from millweir.server.log.time_search import Found
from millweir.server.node.call import Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.fetch.delayed_fetch import READ_COMMITTED
from millweir.server.node.guard import TOPIC_DENIED, Guard, split
from millweir.server.node.request_parts import Parts
from millweir.server.node.storage.partition_reads import offset_for_timestamp
from millweir.server.replica.replica import Replica
from millweir.server.replica.replicas import Replicas
from millweir.server.tasks import Task, spawn, within

_LATEST, _EARLIEST, _MAX_TIMESTAMP, _EARLIEST_LOCAL = -1, -2, -3, -4
_LATEST_TIERED, _EARLIEST_PENDING_UPLOAD = -5, -6
_FIRST_VERSION = {
    _LATEST: 1,
    _EARLIEST: 1,
    _MAX_TIMESTAMP: 7,
    _EARLIEST_LOCAL: 8,
    _LATEST_TIERED: 9,
    _EARLIEST_PENDING_UPLOAD: 11,
}
_BUCKET_TIMEOUT_MS = 30_000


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
    in_bucket: list[tuple[ListOffsetsPartitionResponse, Task[None]]] = []
    for topic in request.topics:
        results = []
        for asked in {each.partition_index: each for each in topic.partitions}.values():
            result = ListOffsetsPartitionResponse(asked.partition_index)
            results.append(result)
            if times_asked[topic.name, asked.partition_index] > 1:
                result.error_code = ErrorCode.INVALID_REQUEST
                continue
            answer = _answer(result, _look_up(env, replicas, call, request, topic.name, asked))
            if _may_need_bucket(replicas.get(topic.name, asked.partition_index), asked.timestamp):
                in_bucket.append((result, spawn(env.clock, answer)))
            else:
                await answer
        if results:
            response.topics.append(ListOffsetsTopicResponse(topic.name, results))
    if in_bucket:
        await _wait_for(env, in_bucket, request.timeout_ms)
    return response


def _may_need_bucket(replica: Replica | None, when: int) -> bool:
    if replica is None or when in (_LATEST, _EARLIEST, _EARLIEST_LOCAL):
        return False
    return when <= _LATEST_TIERED or replica.start_offset < replica.log.start_offset


async def _wait_for(
    env: Environment, lookups: list[tuple[ListOffsetsPartitionResponse, Task[None]]], limit_ms: int
) -> None:
    deadline_ms = env.clock.monotonic_ms() + (limit_ms if limit_ms > 0 else _BUCKET_TIMEOUT_MS)
    for result, lookup in lookups:
        with suppress(TimeoutError):
            await within(env.clock, max(deadline_ms - env.clock.monotonic_ms(), 0), lookup)
        if not lookup.done:
            lookup.cancel()
            result.error_code = ErrorCode.REQUEST_TIMED_OUT


async def _answer(result: ListOffsetsPartitionResponse, lookup: Awaitable[Found | None]) -> None:
    try:
        if found := await lookup:
            result.offset, result.timestamp, result.leader_epoch = found
    except KafkaError as error:
        result.error_code = error.code
    except (OSError, BadBatch):
        result.error_code = ErrorCode.KAFKA_STORAGE_ERROR


async def _look_up(
    env: Environment,
    replicas: Replicas,
    call: Call,
    request: ListOffsetsRequest,
    topic: str,
    asked: ListOffsetsPartition,
) -> Found | None:
    when = asked.timestamp
    if when < 0 and (when not in _FIRST_VERSION or call.version < _FIRST_VERSION[when]):
        raise KafkaError(ErrorCode.UNSUPPORTED_VERSION)
    replica = replicas.leader(topic, asked.partition_index, asked.current_leader_epoch)
    log = replica.log
    if when in (_EARLIEST, _EARLIEST_LOCAL):
        start = replica.start_offset if when == _EARLIEST else log.start_offset
        return start, -1, log.epoch_at(start)
    if when <= _LATEST_TIERED and (end := await replica.history.tiered_end(replica)) is not None:
        offset = end - 1 if when == _LATEST_TIERED else max(end, replica.start_offset)
        return offset, -1, log.epoch_at(offset)
    # Together, since the high watermark may catch up while a search waits.
    limit, is_current = _readable_end(replica, request), replica.high_watermark_is_current
    if when >= 0:
        found = await offset_for_timestamp(env.disk, replica, when, limit)
        if found is not None:
            return found
    # Any other answer could be below one that the previous leader gave (KIP-207).
    if request.replica_id == -1 and not is_current:
        too_old = call.version < 5
        raise KafkaError(
            ErrorCode.LEADER_NOT_AVAILABLE if too_old else ErrorCode.OFFSET_NOT_AVAILABLE
        )
    if when == _LATEST:
        return limit, -1, replica.leader_epoch
    if when == _MAX_TIMESTAMP:
        return await offset_for_timestamp(env.disk, replica, None, limit)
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
