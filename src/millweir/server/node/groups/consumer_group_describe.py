"""ConsumerGroupDescribe: the epochs, members and assignments of groups on the consumer protocol.

v1 says which protocol each member speaks.
"""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.consumer_group_describe import (
    ConsumerGroupDescribeRequest,
    ConsumerGroupDescribeResponse,
    DescribedGroup,
)
from millweir.server.access.operations import GROUP_OPERATIONS
from millweir.server.groups.consumer.requests import Description
from millweir.server.node.call import GROUP_WORK, Call, serves
from millweir.server.node.groups.service import ask_coordinator
from millweir.server.node.parts import Parts
from millweir.server.pending import Pending


@serves(ConsumerGroupDescribeRequest, 0, 1, Parts("group_ids", "groups", distinct=True))
async def handle(
    call: Call, request: ConsumerGroupDescribeRequest
) -> ConsumerGroupDescribeResponse:
    asked = []
    for group_id in dict.fromkeys(request.group_ids):
        await call.step(GROUP_WORK)
        asked.append(_describe(call, group_id))
    groups = []
    for answer in asked:
        group, members = await answer
        groups.append(group)
        for member in members:
            group.members.append(member)
            topics = member.assignment.topic_partitions + member.target_assignment.topic_partitions
            named = len(member.subscribed_topic_names)
            await call.step(5 + (named + sum(2 + len(each.partitions) for each in topics)) // 4)
    for group in groups:
        if request.include_authorized_operations and not group.error_code:
            group.authorized_operations = GROUP_OPERATIONS
    return ConsumerGroupDescribeResponse(groups=groups)


def _describe(call: Call, group_id: str) -> Pending[Description]:
    if not group_id:
        return Pending.of(Description(DescribedGroup(ErrorCode.INVALID_GROUP_ID), ()))
    return ask_coordinator(
        call,
        group_id,
        lambda coordinator: coordinator.describe_consumer(group_id),
        lambda error: Description(DescribedGroup(error.code, error.message, group_id), ()),
    )
