"""Heartbeat: keeps a classic member's session alive, and tells it of a rebalance.

v3 adds static members.
"""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.heartbeat import HeartbeatRequest, HeartbeatResponse
from millweir.server.node.call import Call, serves
from millweir.server.node.groups.service import ask_coordinator
from millweir.server.pending import Pending


@serves(HeartbeatRequest, 0, 4)
def handle(call: Call, request: HeartbeatRequest) -> HeartbeatResponse | Pending[HeartbeatResponse]:
    if not request.group_id:
        return HeartbeatResponse(error_code=ErrorCode.INVALID_GROUP_ID)
    return ask_coordinator(
        call,
        request.group_id,
        lambda coordinator: HeartbeatResponse(error_code=coordinator.heartbeat(request)),
        _refuse,
    )


def _refuse(error: KafkaError) -> HeartbeatResponse:
    # No session runs out during a load, and clients do not expect that code here.
    loading = error.code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
    return HeartbeatResponse(error_code=ErrorCode.NONE if loading else error.code)
