"""DescribeShareGroupOffsets: the first unsettled offset of a share group in each partition.

v1 adds the lag.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.fields import NO_UUID
from millweir.protocol.messages import describe_share_group_offsets as messages
from millweir.protocol.messages.describe_share_group_offsets import (
    DescribeShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsResponse,
    DescribeShareGroupOffsetsResponseGroup,
    DescribeShareGroupOffsetsResponsePartition,
    DescribeShareGroupOffsetsResponseTopic,
)
from millweir.protocol.messages.list_offsets import (
    ListOffsetsPartition,
    ListOffsetsRequest,
    ListOffsetsTopic,
)
from millweir.security.acls import Operation
from millweir.server.groups.coordinator import GroupCoordinator
from millweir.server.metadata.image import ClusterImage, PartitionKey
from millweir.server.node.call import GROUP_WORK, Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.groups.service import GroupService
from millweir.server.node.guard import GROUP_DENIED, TOPIC_DENIED, Guard, split
from millweir.server.node.peer import Peers
from millweir.server.node.request_parts import Parts
from millweir.server.shares.stored import NOT_STARTED, ProgressValue
from millweir.server.tasks import MAX_STEP_WORK

Wanted = messages.DescribeShareGroupOffsetsRequestGroup
GroupOffsets = messages.DescribeShareGroupOffsetsResponseGroup
TopicOffsets = messages.DescribeShareGroupOffsetsResponseTopic
PartitionOffsets = messages.DescribeShareGroupOffsetsResponsePartition

_LATEST = -1
_TIMEOUT_MS = 5000


def endpoint(env: Environment, peers: Peers, groups: GroupService) -> Endpoint:
    return Endpoint(
        DescribeShareGroupOffsetsRequest,
        0,
        1,
        partial(handle, env, peers, groups),
        authorize,
        Parts("groups", "topics", "partitions"),
    )


async def handle(
    env: Environment,
    peers: Peers,
    groups: GroupService,
    call: Call,
    request: DescribeShareGroupOffsetsRequest,
) -> DescribeShareGroupOffsetsResponse:
    described = [await _describe(env, peers, groups, call, wanted) for wanted in request.groups]
    return DescribeShareGroupOffsetsResponse(groups=described)


async def _describe(
    env: Environment, peers: Peers, groups: GroupService, call: Call, wanted: Wanted
) -> GroupOffsets:
    group_id = wanted.group_id
    if not group_id and wanted.topics is not None:
        return GroupOffsets(error_code=ErrorCode.INVALID_GROUP_ID)
    await call.step(GROUP_WORK)
    try:
        coordinators = groups.coordinators
        progress = await coordinators.run(group_id, lambda machine: _progress(machine, group_id))
    except KafkaError as error:
        return GroupOffsets(group_id, [], error.code, error.message)

    await call.step(len(progress))
    topics = _topics(env.image, wanted, progress)
    started = {
        key: result
        for topic in topics
        for result in topic.partitions
        if progress.get(key := (topic.topic_id, result.partition_index), ProgressValue()).end >= 0
    }
    keys = list(started) if call.version >= 1 else []
    ends: dict[PartitionKey, int] = {}
    for first in range(0, len(keys), MAX_STEP_WORK):
        await call.step(len(some := keys[first : first + MAX_STEP_WORK]))
        ends |= await _log_ends(env, peers, some)
    for key, result in started.items():
        await call.step(1 + len(progress[key].runs) // 50)
        result.start_offset = progress[key].start
        result.leader_epoch = max(0, progress[key].leader_epoch)
        if key in ends:
            result.lag = progress[key].lag(ends[key])
    return GroupOffsets(group_id, topics)


def _progress(coordinator: GroupCoordinator, group_id: str) -> dict[PartitionKey, ProgressValue]:
    if not coordinator.shares.has(group_id):
        return {}
    group = coordinator.shares.group(group_id)
    return {
        (topic.topic_id, index): group.progress_in(topic, index)
        for topic in group.topics.values()
        for index in range(topic.partitions)
    }


def _topics(
    image: ClusterImage, wanted: Wanted, progress: dict[PartitionKey, ProgressValue]
) -> list[TopicOffsets]:
    """The partitions to report, as yet without offsets."""
    indexes: dict[str, list[int]] = {}
    if wanted.topics is None:
        for topic_id, index in progress:
            if topic_id in image.topics_by_id:
                indexes.setdefault(image.topics_by_id[topic_id].name, []).append(index)
    for topic in wanted.topics or ():
        indexes.setdefault(topic.topic_name, []).extend(topic.partitions)
    return [
        TopicOffsets(
            name,
            image.topics[name].id if name in image.topics else NO_UUID,
            [PartitionOffsets(index, NOT_STARTED) for index in listed],
        )
        for name, listed in indexes.items()
    ]


async def _log_ends(
    env: Environment, peers: Peers, keys: list[PartitionKey]
) -> dict[PartitionKey, int]:
    """The high watermarks of those partitions whose leaders answer."""
    by_leader: dict[int, dict[str, list[ListOffsetsPartition]]] = {}
    ids = {}
    for topic_id, index in keys:
        if (partition := env.image.partition(topic_id, index)) is not None:
            name = env.image.topics_by_id[topic_id].name
            ids[name] = topic_id
            wanted = by_leader.setdefault(partition.leader, {}).setdefault(name, [])
            wanted.append(ListOffsetsPartition(index, timestamp=_LATEST))
    asked = []
    for leader, topics in by_leader.items():
        request = ListOffsetsRequest(-1, 0, [ListOffsetsTopic(*each) for each in topics.items()])
        asked.append(peers.call(leader, request, 9, _TIMEOUT_MS))
    ends = {}
    for answer in asked:
        try:
            response = await answer
        except (ConnectionError, TimeoutError):
            continue
        for topic in response.topics:
            for found in topic.partitions:
                if not found.error_code:
                    ends[ids[topic.name], found.partition_index] = found.offset
    return ends


def authorize(guard: Guard, request: DescribeShareGroupOffsetsRequest) -> Reply:
    request.groups, denied = split(
        request.groups, lambda g: guard.group(Operation.DESCRIBE, g.group_id)
    )
    lists_all = {group.group_id for group in request.groups if group.topics is None}

    def amend(response: DescribeShareGroupOffsetsResponse) -> None:
        for group in response.groups:
            quiet = group.group_id in lists_all
            group.topics = [
                topic if allowed else _withheld(topic)
                for topic in group.topics
                if (allowed := guard.topic(Operation.DESCRIBE, topic.topic_name, quiet))
                or not quiet
            ]
        response.groups += [
            DescribeShareGroupOffsetsResponseGroup(each.group_id, [], GROUP_DENIED)
            for each in denied
        ]

    return guard.serve(request, amend)


def _withheld(
    topic: DescribeShareGroupOffsetsResponseTopic,
) -> DescribeShareGroupOffsetsResponseTopic:
    partitions = [
        DescribeShareGroupOffsetsResponsePartition(
            each.partition_index, -1, error_code=TOPIC_DENIED
        )
        for each in topic.partitions
    ]
    return DescribeShareGroupOffsetsResponseTopic(topic.topic_name, NO_UUID, partitions)
