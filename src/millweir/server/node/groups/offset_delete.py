"""OffsetDelete: forget a group's offsets for topics that it no longer reads."""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.offset_delete import (
    OffsetDeleteRequest,
    OffsetDeleteResponse,
    OffsetDeleteResponsePartition,
    OffsetDeleteResponseTopic,
)
from millweir.security.acls import Operation
from millweir.server.groups.commits import delete
from millweir.server.groups.coordinator import GroupCoordinator
from millweir.server.node.call import Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.groups.service import GroupService
from millweir.server.node.guard import GROUP_DENIED, TOPIC_DENIED, Guard, refusal, split
from millweir.server.node.request_parts import Parts
from millweir.server.pending import Pending


def endpoint(env: Environment, groups: GroupService) -> Endpoint:
    return Endpoint(
        OffsetDeleteRequest,
        0,
        0,
        partial(handle, env, groups),
        authorize,
        Parts("topics", "partitions"),
    )


def handle(
    env: Environment, groups: GroupService, call: Call, request: OffsetDeleteRequest
) -> OffsetDeleteResponse | Pending[OffsetDeleteResponse]:
    if not request.group_id:
        return OffsetDeleteResponse(ErrorCode.INVALID_GROUP_ID)
    results = {
        (topic.name, partition.partition_index): ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
        for topic in request.topics
        for partition in topic.partitions
    }
    topics = env.image.topics
    keys = [
        (name, index)
        for name, index in results
        if name in topics and 0 <= index < len(topics[name].partitions)
    ]

    def forget(coordinator: GroupCoordinator) -> OffsetDeleteResponse:
        results.update(zip(keys, delete(coordinator.context, request.group_id, keys), strict=True))
        by_topic: dict[str, list[OffsetDeleteResponsePartition]] = {}
        for (name, index), code in results.items():
            by_topic.setdefault(name, []).append(OffsetDeleteResponsePartition(index, code))
        return OffsetDeleteResponse(
            topics=[OffsetDeleteResponseTopic(*topic) for topic in by_topic.items()]
        )

    return groups.ask(request.group_id, forget, lambda error: OffsetDeleteResponse(error.code))


def authorize(guard: Guard, request: OffsetDeleteRequest) -> Reply:
    if not guard.group(Operation.DELETE, request.group_id):
        return refusal(request, GROUP_DENIED)
    request.topics, denied = split(request.topics, lambda t: guard.topic(Operation.READ, t.name))
    refusals = [
        OffsetDeleteResponseTopic(
            topic.name,
            [
                OffsetDeleteResponsePartition(each.partition_index, TOPIC_DENIED)
                for each in topic.partitions
            ],
        )
        for topic in denied
    ]
    return guard.serve(request, lambda r: None if r.error_code else r.topics.extend(refusals))
