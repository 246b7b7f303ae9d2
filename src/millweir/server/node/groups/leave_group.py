"""LeaveGroup: a member leaves, or an admin tool removes members.

v3 takes many members, by member or instance id, each with a result of its own.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.leave_group import (
    LeaveGroupRequest,
    LeaveGroupResponse,
    MemberIdentity,
    MemberResponse,
)
from millweir.security.acls import Operation
from millweir.server.groups.coordinator import GroupCoordinator
from millweir.server.node.call import Call
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.groups.service import GroupService
from millweir.server.node.guard import needs_group
from millweir.server.node.request_parts import Parts
from millweir.server.pending import Pending


def endpoint(groups: GroupService) -> Endpoint:
    return Endpoint(
        LeaveGroupRequest,
        0,
        5,
        partial(handle, groups),
        needs_group(Operation.READ),
        Parts("members"),
    )


def handle(
    groups: GroupService, call: Call, request: LeaveGroupRequest
) -> LeaveGroupResponse | Pending[LeaveGroupResponse]:
    if not request.group_id:
        return LeaveGroupResponse(error_code=ErrorCode.INVALID_GROUP_ID)

    def leave(coordinator: GroupCoordinator) -> LeaveGroupResponse:
        if call.version < 3:
            [code] = coordinator.leave(request.group_id, [MemberIdentity(request.member_id)])
            return LeaveGroupResponse(error_code=code)
        codes = coordinator.leave(request.group_id, request.members)
        return LeaveGroupResponse(
            members=[
                MemberResponse(member.member_id, member.group_instance_id, code)
                for member, code in zip(request.members, codes, strict=True)
            ]
        )

    return groups.ask(
        request.group_id, leave, lambda error: LeaveGroupResponse(error_code=error.code)
    )
