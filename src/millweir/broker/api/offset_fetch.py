"""OffsetFetch: how far a group has read. No commit is offset -1, which is not an error.

v2 can ask for every topic and has an error for the group; v5 adds the leader epoch; v7 can insist
on offsets that no open transaction will change; v8 takes many groups; v9 checks a member's epoch;
v10 names topics by id.
"""

from __future__ import annotations

from millweir.broker.call import GROUP_WORK, Call, serves
from millweir.broker.parts import Parts
from millweir.broker.services.groups import ask_coordinator
from millweir.groups.commits import Fetched, fetch
from millweir.groups.coordinator import GroupCoordinator
from millweir.metadata.image import ClusterImage
from millweir.pending import Pending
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


@serves(OffsetFetchRequest, 1, 10, Parts("groups", "topics", "partition_indexes", "partitions"))
async def handle(call: Call, request: OffsetFetchRequest) -> OffsetFetchResponse:
    if call.version >= 8:
        asked = []
        for wanted in request.groups:
            await call.step(GROUP_WORK if wanted.topics is None else 1)
            asked.append(_ask(call, wanted, request.require_stable))
        for answer_of_group in asked:
            for topic in (await answer_of_group).topics:
                await call.step(len(topic.partitions) // 10)
        return OffsetFetchResponse(groups=[await answer for answer in asked])
    group = OffsetFetchRequestGroup(request.group_id, topics=None)
    if request.topics is not None:
        group.topics = [
            OffsetFetchRequestTopics(topic.name, partition_indexes=topic.partition_indexes)
            for topic in request.topics
        ]
    answer = await _ask(call, group, request.require_stable)
    if answer.error_code and call.version < 2:
        answer.topics = [_refused(topic, answer.error_code) for topic in group.topics or ()]
    return OffsetFetchResponse(
        topics=[_before_v8(topic) for topic in answer.topics], error_code=answer.error_code
    )


def _ask(
    call: Call, group: OffsetFetchRequestGroup, require_stable: bool
) -> Pending[OffsetFetchResponseGroup]:
    def read(coordinator: GroupCoordinator) -> OffsetFetchResponseGroup:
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
        )
        topics = [_topic(image, name, partitions) for name, partitions in found]
        return OffsetFetchResponseGroup(group.group_id, topics + unknown)

    return ask_coordinator(
        call,
        group.group_id,
        read,
        lambda error: OffsetFetchResponseGroup(group.group_id, error_code=error.code),
    )


def _topic(image: ClusterImage, name: str, found: list[Fetched]) -> OffsetFetchResponseTopics:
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


def _before_v8(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic:
    partitions = [
        OffsetFetchResponsePartition(
            each.partition_index,
            each.committed_offset,
            each.committed_leader_epoch,
            each.metadata,
            each.error_code,
        )
        for each in topic.partitions
    ]
    return OffsetFetchResponseTopic(topic.name, partitions)
