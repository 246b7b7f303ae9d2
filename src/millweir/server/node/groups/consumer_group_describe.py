"""ConsumerGroupDescribe: the epochs, members and assignments of groups on the consumer protocol.

v1 says which protocol each member speaks.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.consumer_group_describe import (
    ConsumerGroupDescribeRequest,
    ConsumerGroupDescribeResponse,
    DescribedGroup,
)
from millweir.server.access.operations import GROUP_OPERATIONS
from millweir.server.groups.consumer.requests import Description
from millweir.server.node.call import GROUP_WORK, Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.groups.authorization import authorize_describe
from millweir.server.node.groups.service import GroupService
from millweir.server.node.guard import Guard
from millweir.server.node.request_parts import Parts
from millweir.server.pending import Pending


def endpoint(groups: GroupService) -> Endpoint:
    return Endpoint(
        ConsumerGroupDescribeRequest,
        0,
        1,
        partial(handle, groups),
        authorize,
        Parts("group_ids", "groups", distinct=True),
    )


async def handle(
    groups: GroupService, call: Call, request: ConsumerGroupDescribeRequest
) -> ConsumerGroupDescribeResponse:
    asked = []
    for group_id in dict.fromkeys(request.group_ids):
        await call.step(GROUP_WORK)
        asked.append(_describe(groups, group_id))
    described = []
    for answer in asked:
        group, members = await answer
        described.append(group)
        for member in members:
            group.members.append(member)
            topics = member.assignment.topic_partitions + member.target_assignment.topic_partitions
            named = len(member.subscribed_topic_names)
            await call.step(5 + (named + sum(2 + len(each.partitions) for each in topics)) // 4)
    for group in described:
        if request.include_authorized_operations and not group.error_code:
            group.authorized_operations = GROUP_OPERATIONS
    return ConsumerGroupDescribeResponse(groups=described)


def _describe(groups: GroupService, group_id: str) -> Pending[Description]:
    if not group_id:
        return Pending.of(Description(DescribedGroup(ErrorCode.INVALID_GROUP_ID), ()))
    return groups.ask(
        group_id,
        lambda coordinator: coordinator.describe_consumer(group_id),
        lambda error: Description(DescribedGroup(error.code, error.message, group_id), ()),
    )


def authorize(guard: Guard, request: ConsumerGroupDescribeRequest) -> Reply:
    return authorize_describe(guard, request, DescribedGroup, ("assignment", "target_assignment"))
