"""ShareGroupDescribe: the state, members and assignments of share groups."""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.share_group_describe import (
    Assignment,
    DescribedGroup,
    Member,
    ShareGroupDescribeRequest,
    ShareGroupDescribeResponse,
    TopicPartitions,
)
from millweir.server.access.operations import GROUP_OPERATIONS
from millweir.server.node.call import Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.groups.authorization import authorize_describe
from millweir.server.node.groups.service import GroupService
from millweir.server.node.guard import Guard
from millweir.server.node.request_parts import Parts
from millweir.server.pending import Pending
from millweir.server.shares.group import ShareGroup


def endpoint(env: Environment, groups: GroupService) -> Endpoint:
    return Endpoint(
        ShareGroupDescribeRequest,
        1,
        1,
        partial(handle, env, groups),
        authorize,
        Parts("group_ids", "groups"),
    )


async def handle(
    env: Environment, groups: GroupService, call: Call, request: ShareGroupDescribeRequest
) -> ShareGroupDescribeResponse:
    asked = [_ask(groups, group_id) for group_id in dict.fromkeys(request.group_ids)]
    described = [await _describe(env, call, await answer) for answer in asked]
    for group in described:
        if request.include_authorized_operations and not group.error_code:
            group.authorized_operations = GROUP_OPERATIONS
    return ShareGroupDescribeResponse(groups=described)


def _ask(groups: GroupService, group_id: str) -> Pending[ShareGroup | DescribedGroup]:
    if not group_id:
        return Pending.of(DescribedGroup(ErrorCode.INVALID_GROUP_ID))
    return groups.ask(
        group_id,
        lambda coordinator: coordinator.shares.group(group_id),
        lambda error: DescribedGroup(error.code, error.message, group_id),
    )


async def _describe(
    env: Environment, call: Call, group: ShareGroup | DescribedGroup
) -> DescribedGroup:
    """A member that leaves meanwhile may be left out."""
    if isinstance(group, DescribedGroup):
        return group
    members, image = [], env.image
    for member_id in list(group.members):
        if (member := group.members.get(member_id)) is None:
            continue
        assigned = [
            TopicPartitions(topic_id, image.topics_by_id[topic_id].name, list(partitions))
            for topic_id, partitions in group.assignment(member_id, image).items()
        ]
        told = group.told_epochs.get(member_id, group.epoch)
        client = member.client_id, member.client_host
        members.append(
            Member(member_id, member.rack_id, told, *client, member.topics, Assignment(assigned))
        )
        await call.step(1 + len(member.topics))
    epoch = group.epoch
    return DescribedGroup(0, None, group.id, group.state, epoch, epoch, "simple", members)


def authorize(guard: Guard, request: ShareGroupDescribeRequest) -> Reply:
    return authorize_describe(guard, request, DescribedGroup, ("assignment",))
