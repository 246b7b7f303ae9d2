"""DescribeGroups: the state and the members of classic groups.

v3 can report the allowed operations; v4 adds static members; from v6 a missing group is an error,
and before that only Dead.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.describe_groups import (
    DescribedGroup,
    DescribeGroupsRequest,
    DescribeGroupsResponse,
)
from millweir.security.acls import Operation
from millweir.server.access.operations import GROUP_OPERATIONS
from millweir.server.node.call import GROUP_WORK, Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.groups.authorization import narrow_group
from millweir.server.node.groups.service import GroupService
from millweir.server.node.guard import GROUP_DENIED, Guard, split
from millweir.server.node.request_parts import Parts
from millweir.server.pending import Pending


def endpoint(groups: GroupService) -> Endpoint:
    return Endpoint(
        DescribeGroupsRequest,
        0,
        6,
        partial(handle, groups),
        authorize,
        Parts("groups", distinct=True),
    )


async def handle(
    groups: GroupService, call: Call, request: DescribeGroupsRequest
) -> DescribeGroupsResponse:
    asked = []
    for group_id in dict.fromkeys(request.groups):
        await call.step(GROUP_WORK)
        asked.append(_describe(groups, call, group_id))
    described = [await answer for answer in asked]
    for group in described:
        if request.include_authorized_operations and not group.error_code:
            group.authorized_operations = GROUP_OPERATIONS
    return DescribeGroupsResponse(groups=described)


def _describe(groups: GroupService, call: Call, group_id: str) -> Pending[DescribedGroup]:
    def refuse(error: KafkaError) -> DescribedGroup:
        if error.code != ErrorCode.GROUP_ID_NOT_FOUND:
            return DescribedGroup(error.code, error.message, group_id)
        code = error.code if call.version >= 6 else ErrorCode.NONE
        return DescribedGroup(code, error.message, group_id, group_state="Dead")

    return groups.ask(group_id, lambda coordinator: coordinator.describe_classic(group_id), refuse)


def authorize(guard: Guard, request: DescribeGroupsRequest) -> Reply:
    request.groups, denied = split(request.groups, lambda g: guard.group(Operation.DESCRIBE, g))

    def amend(response: DescribeGroupsResponse) -> None:
        for group in response.groups:
            narrow_group(guard, group)
        response.groups += [DescribedGroup(GROUP_DENIED, None, g) for g in denied]

    return guard.serve(request, amend)
