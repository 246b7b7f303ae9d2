"""OffsetFetch: how far a group has read. No commit is offset -1, which is not an error.

v2 can ask for every topic and has an error for the group; v5 adds the leader epoch; v7 can insist
on offsets that no open transaction will change; v8 takes many groups; v9 checks a member's epoch;
v10 names topics by id.
"""

from __future__ import annotations

from functools import partial
from itertools import islice
from typing import Any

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
from millweir.security.acls import Operation
from millweir.server.groups.commits import FetchedOffset, fetch
from millweir.server.groups.coordinator import GroupCoordinator
from millweir.server.groups.offsets import TopicPartition
from millweir.server.metadata.image import ClusterImage
from millweir.server.node.call import Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.groups.service import GroupService
from millweir.server.node.guard import GROUP_DENIED, TOPIC_DENIED, Guard, refusal, split
from millweir.server.node.request_parts import Parts
from millweir.server.pending import Pending

_PARTS = Parts("groups", "topics", "partition_indexes", "partitions")


def endpoint(env: Environment, groups: GroupService) -> Endpoint:
    return Endpoint(OffsetFetchRequest, 1, 10, partial(handle, env, groups), authorize, _PARTS)


async def handle(
    env: Environment, groups: GroupService, call: Call, request: OffsetFetchRequest
) -> OffsetFetchResponse:
    if call.version >= 8:
        described = []
        for wanted in request.groups:
            described.append(
                found := await _read(env, groups, call, wanted, request.require_stable)
            )
            await call.step(2 + sum(1 + len(topic.partitions) for topic in found.topics))
        return OffsetFetchResponse(groups=described)
    group = OffsetFetchRequestGroup(request.group_id, topics=None)
    if request.topics is not None:
        group.topics = [
            OffsetFetchRequestTopics(topic.name, partition_indexes=topic.partition_indexes)
            for topic in request.topics
        ]
    answer = await _read(env, groups, call, group, request.require_stable)
    if answer.error_code and call.version < 2:
        answer.topics = [_refused(topic, answer.error_code) for topic in group.topics or ()]
    topics = [await _before_v8(call, topic) for topic in answer.topics]
    return OffsetFetchResponse(topics=topics, error_code=answer.error_code)


async def _read(
    env: Environment,
    groups: GroupService,
    call: Call,
    group: OffsetFetchRequestGroup,
    require_stable: bool,
) -> OffsetFetchResponseGroup:
    answer = await _ask(env, groups, call, group, require_stable)
    if not isinstance(answer, list):
        return answer
    indexes: dict[str, list[int]] = {}
    for name, index in answer:
        indexes.setdefault(name, []).append(index)
        await call.step()
    keys = ((name, index) for name in sorted(indexes) for index in sorted(indexes[name]))
    whole = OffsetFetchResponseGroup(group.group_id)
    while some := list(islice(keys, _PARTS.size)):
        part = await _ask(env, groups, call, group, require_stable, some)
        assert not isinstance(part, list)
        if part.error_code:
            return part
        _PARTS.join(whole, part)
        await call.step(len(some))
    return whole


def _ask(
    env: Environment,
    groups: GroupService,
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
        image = env.image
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

    return groups.ask(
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


def authorize(guard: Guard, request: OffsetFetchRequest) -> Reply:
    if guard.call.version < 8:
        return _authorize_before_v8(guard, request)
    request.groups, denied = split(
        request.groups, lambda g: guard.group(Operation.DESCRIBE, g.group_id)
    )
    lists_all = {group.group_id for group in request.groups if group.topics is None}

    def amend(response: OffsetFetchResponse) -> None:
        for group in response.groups:
            group.topics = _shown(guard, group.topics, lists_all=group.group_id in lists_all)
        response.groups += [
            OffsetFetchResponseGroup(each.group_id, [], GROUP_DENIED) for each in denied
        ]

    return guard.serve(request, amend)


def _authorize_before_v8(guard: Guard, request: OffsetFetchRequest) -> Reply:
    def amend(response: OffsetFetchResponse) -> None:
        response.topics = _shown(guard, response.topics, lists_all=request.topics is None)

    if guard.group(Operation.DESCRIBE, request.group_id):
        return guard.serve(request, amend)
    if guard.call.version >= 2:
        return refusal(request, GROUP_DENIED)
    refusals = [
        OffsetFetchResponseTopic(
            topic.name,
            [
                OffsetFetchResponsePartition(index, -1, error_code=GROUP_DENIED)
                for index in topic.partition_indexes
            ],
        )
        for topic in request.topics or ()
    ]
    return OffsetFetchResponse(topics=refusals)


def _shown(guard: Guard, topics: list[Any], *, lists_all: bool) -> list[Any]:
    shown = []
    for topic in topics:
        is_unknown_id = guard.call.version >= 10 and not topic.name
        if not is_unknown_id and not guard.topic(Operation.DESCRIBE, topic.name, quiet=lists_all):
            if lists_all:
                continue
            topic.partitions = [
                type(each)(each.partition_index, -1, error_code=TOPIC_DENIED)
                for each in topic.partitions
            ]
        shown.append(topic)
    return shown
