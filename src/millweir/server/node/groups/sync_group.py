"""SyncGroup: the leader hands in the assignment, and each member waits for its share.

v3 adds static members; v5 checks the protocol's type and name.
"""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.sync_group import SyncGroupRequest, SyncGroupResponse
from millweir.server.node.call import Call, serves
from millweir.server.node.groups.service import ask_coordinator
from millweir.server.pending import Pending

MAX_ASSIGNMENTS = 20_000
"""More than a classic group can have members."""


@serves(SyncGroupRequest, 0, 5, max_elements=MAX_ASSIGNMENTS)
def handle(call: Call, request: SyncGroupRequest) -> SyncGroupResponse | Pending[SyncGroupResponse]:
    if call.version >= 5 and None in (request.protocol_type, request.protocol_name):
        return SyncGroupResponse(error_code=ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
    if not request.group_id:
        return SyncGroupResponse(error_code=ErrorCode.INVALID_GROUP_ID)
    return ask_coordinator(
        call, request.group_id, lambda coordinator: coordinator.sync(request), _refuse
    )


def _refuse(error: KafkaError) -> SyncGroupResponse:
    # Clients do not expect this code here, and a new coordinator will want a new join anyway.
    loading = error.code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
    return SyncGroupResponse(error_code=ErrorCode.REBALANCE_IN_PROGRESS if loading else error.code)
