"""DescribeShareGroupOffsets: the first unsettled offset of a share group in each partition.

v1 adds the lag.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.fields import NO_UUID
from millweir.protocol.messages import describe_share_group_offsets as messages
from millweir.protocol.messages.describe_share_group_offsets import (
    DescribeShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsResponse,
)
from millweir.protocol.messages.list_offsets import (
    ListOffsetsPartition,
    ListOffsetsRequest,
    ListOffsetsTopic,
)
from millweir.server.groups.coordinator import GroupCoordinator
from millweir.server.metadata.image import ClusterImage, PartitionKey
from millweir.server.node.call import GROUP_WORK, Call, serves
from millweir.server.node.groups.service import GroupService
from millweir.server.node.parts import Parts
from millweir.server.shares.stored import NOT_STARTED, ProgressValue
from millweir.server.tasks import MAX_STEP_WORK

if TYPE_CHECKING:
    from millweir.server.node.node import Node

Wanted = messages.DescribeShareGroupOffsetsRequestGroup
GroupOffsets = messages.DescribeShareGroupOffsetsResponseGroup
TopicOffsets = messages.DescribeShareGroupOffsetsResponseTopic
PartitionOffsets = messages.DescribeShareGroupOffsetsResponsePartition

_LATEST = -1
_TIMEOUT_MS = 5000


@serves(DescribeShareGroupOffsetsRequest, 0, 1, Parts("groups", "topics", "partitions"))
async def handle(
    call: Call, request: DescribeShareGroupOffsetsRequest
) -> DescribeShareGroupOffsetsResponse:
    groups = [await _describe(call, wanted) for wanted in request.groups]
    return DescribeShareGroupOffsetsResponse(groups=groups)


async def _describe(call: Call, wanted: Wanted) -> GroupOffsets:
    node, group_id = call.node, wanted.group_id
    if not group_id and wanted.topics is not None:
        return GroupOffsets(error_code=ErrorCode.INVALID_GROUP_ID)
    await call.step(GROUP_WORK)
    try:
        shards = node.service(GroupService).shards
        progress = await shards.run(group_id, lambda machine: _progress(machine, group_id))
    except KafkaError as error:
        return GroupOffsets(group_id, [], error.code, error.message)

    await call.step(len(progress))
    topics = _topics(node.image, wanted, progress)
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
        ends |= await _log_ends(node, some)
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


async def _log_ends(node: Node, keys: list[PartitionKey]) -> dict[PartitionKey, int]:
    """The high watermarks of those partitions whose leaders answer."""
    by_leader: dict[int, dict[str, list[ListOffsetsPartition]]] = {}
    ids = {}
    for topic_id, index in keys:
        if (partition := node.image.partition(topic_id, index)) is not None:
            name = node.image.topics_by_id[topic_id].name
            ids[name] = topic_id
            wanted = by_leader.setdefault(partition.leader, {}).setdefault(name, [])
            wanted.append(ListOffsetsPartition(index, timestamp=_LATEST))
    asked = []
    for leader, topics in by_leader.items():
        request = ListOffsetsRequest(-1, 0, [ListOffsetsTopic(*each) for each in topics.items()])
        asked.append(node.call(leader, request, 9, _TIMEOUT_MS))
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
