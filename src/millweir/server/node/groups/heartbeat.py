"""Heartbeat: keeps a classic member's session alive, and tells it of a rebalance.

v3 adds static members.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.heartbeat import HeartbeatRequest, HeartbeatResponse
from millweir.security.acls import Operation
from millweir.server.node.call import Call
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.groups.service import GroupService
from millweir.server.node.guard import needs_group
from millweir.server.pending import Pending


def endpoint(groups: GroupService) -> Endpoint:
    return Endpoint(HeartbeatRequest, 0, 4, partial(handle, groups), needs_group(Operation.READ))


def handle(
    groups: GroupService, call: Call, request: HeartbeatRequest
) -> HeartbeatResponse | Pending[HeartbeatResponse]:
    if not request.group_id:
        return HeartbeatResponse(error_code=ErrorCode.INVALID_GROUP_ID)
    return groups.ask(
        request.group_id,
        lambda coordinator: HeartbeatResponse(error_code=coordinator.heartbeat(request)),
        _refuse,
    )


def _refuse(error: KafkaError) -> HeartbeatResponse:
    # No session runs out during a load, and clients do not expect that code here.
    loading = error.code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
    return HeartbeatResponse(error_code=ErrorCode.NONE if loading else error.code)
