"""OffsetFetch: how far a group has read. No commit is offset -1, which is not an error.

v2 can ask for every topic and has an error for the group; v5 adds the leader epoch; v7 can insist
on offsets that no open transaction will change; v8 takes many groups; v9 checks a member's epoch;
v10 names topics by id.
"""

from __future__ import annotations

from itertools import islice

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.offset_fetch import (
    OffsetFetchRequest,
    OffsetFetchRequestGroup,
    OffsetFetchRequestTopics,
    OffsetFetchResponse,
    OffsetFetchResponseGroup,
    OffsetFetchResponsePartition,
    OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
)
from millweir.server.groups.commits import FetchedOffset, fetch
from millweir.server.groups.coordinator import GroupCoordinator
from millweir.server.groups.offsets import TopicPartition
from millweir.server.metadata.image import ClusterImage
from millweir.server.node.call import Call, serves
from millweir.server.node.groups.service import ask_coordinator
from millweir.server.node.parts import Parts
from millweir.server.pending import Pending

_PARTS = Parts("groups", "topics", "partition_indexes", "partitions")


@serves(OffsetFetchRequest, 1, 10, _PARTS)
async def handle(call: Call, request: OffsetFetchRequest) -> OffsetFetchResponse:
    if call.version >= 8:
        groups = []
        for wanted in request.groups:
            groups.append(found := await _read(call, wanted, request.require_stable))
            await call.step(2 + sum(1 + len(topic.partitions) for topic in found.topics))
        return OffsetFetchResponse(groups=groups)
    group = OffsetFetchRequestGroup(request.group_id, topics=None)
    if request.topics is not None:
        group.topics = [
            OffsetFetchRequestTopics(topic.name, partition_indexes=topic.partition_indexes)
            for topic in request.topics
        ]
    answer = await _read(call, group, request.require_stable)
    if answer.error_code and call.version < 2:
        answer.topics = [_refused(topic, answer.error_code) for topic in group.topics or ()]
    topics = [await _before_v8(call, topic) for topic in answer.topics]
    return OffsetFetchResponse(topics=topics, error_code=answer.error_code)


async def _read(
    call: Call, group: OffsetFetchRequestGroup, require_stable: bool
) -> OffsetFetchResponseGroup:
    answer = await _ask(call, group, require_stable)
    if not isinstance(answer, list):
        return answer
    indexes: dict[str, list[int]] = {}
    for name, index in answer:
        indexes.setdefault(name, []).append(index)
        await call.step()
    keys = ((name, index) for name in sorted(indexes) for index in sorted(indexes[name]))
    whole = OffsetFetchResponseGroup(group.group_id)
    while some := list(islice(keys, _PARTS.size)):
        part = await _ask(call, group, require_stable, some)
        assert not isinstance(part, list)
        if part.error_code:
            return part
        _PARTS.join(whole, part)
        await call.step(len(some))
    return whole


def _ask(
    call: Call,
    group: OffsetFetchRequestGroup,
    require_stable: bool,
    among: list[TopicPartition] | None = None,
) -> Pending[OffsetFetchResponseGroup | list[TopicPartition]]:
    """The offsets; or only their keys, if all are wanted and they are too many for one turn."""

    def read(coordinator: GroupCoordinator) -> OffsetFetchResponseGroup | list[TopicPartition]:
        committed = coordinator.context.offsets.of(group.group_id)
        if group.topics is None and among is None and len(committed) > _PARTS.size:
            return list(committed)
        image = call.node.image
        wanted, unknown = [], []
        for topic in group.topics or ():
            if call.version >= 10:
                if topic.topic_id not in image.topics_by_id:
                    unknown.append(_refused(topic, ErrorCode.UNKNOWN_TOPIC_ID))
                    continue
                topic.name = image.topics_by_id[topic.topic_id].name
            wanted.append((topic.name, topic.partition_indexes))
        found = fetch(
            coordinator.context,
            group.group_id,
            None if group.topics is None else wanted,
            require_stable=require_stable,
            member_id=group.member_id,
            member_epoch=group.member_epoch,
            among=among,
        )
        topics = [_topic(image, name, partitions) for name, partitions in found]
        return OffsetFetchResponseGroup(group.group_id, topics + unknown)

    return ask_coordinator(
        call,
        group.group_id,
        read,
        lambda error: OffsetFetchResponseGroup(group.group_id, error_code=error.code),
    )


def _topic(image: ClusterImage, name: str, found: list[FetchedOffset]) -> OffsetFetchResponseTopics:
    topic = OffsetFetchResponseTopics(name)
    topic.partitions = [OffsetFetchResponsePartitions(*each) for each in found]
    if name in image.topics:
        topic.topic_id = image.topics[name].id
    return topic


def _refused(topic: OffsetFetchRequestTopics, code: int) -> OffsetFetchResponseTopics:
    partitions = [
        OffsetFetchResponsePartitions(index, committed_offset=-1, error_code=code)
        for index in topic.partition_indexes
    ]
    return OffsetFetchResponseTopics(topic.name, topic.topic_id, partitions)


async def _before_v8(call: Call, topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic:
    partitions = []
    for each in topic.partitions:
        partitions.append(
            OffsetFetchResponsePartition(
                each.partition_index,
                each.committed_offset,
                each.committed_leader_epoch,
                each.metadata,
                each.error_code,
            )
        )
        await call.step()
    return OffsetFetchResponseTopic(topic.name, partitions)
