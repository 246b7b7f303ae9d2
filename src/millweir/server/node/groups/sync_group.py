"""SyncGroup: the leader hands in the assignment, and each member waits for its share.

v3 adds static members; v5 checks the protocol's type and name.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.sync_group import SyncGroupRequest, SyncGroupResponse
from millweir.security.acls import Operation
from millweir.server.node.call import Call
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.groups.service import GroupService
from millweir.server.node.guard import needs_group
from millweir.server.pending import Pending

MAX_ASSIGNMENTS = 20_000
"""More than a classic group can have members."""


def endpoint(groups: GroupService) -> Endpoint:
    return Endpoint(
        SyncGroupRequest,
        0,
        5,
        partial(handle, groups),
        needs_group(Operation.READ),
        max_elements=MAX_ASSIGNMENTS,
    )


def handle(
    groups: GroupService, call: Call, request: SyncGroupRequest
) -> SyncGroupResponse | Pending[SyncGroupResponse]:
    if call.version >= 5 and None in (request.protocol_type, request.protocol_name):
        return SyncGroupResponse(error_code=ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
    if not request.group_id:
        return SyncGroupResponse(error_code=ErrorCode.INVALID_GROUP_ID)
    return groups.ask(request.group_id, lambda coordinator: coordinator.sync(request), _refuse)


def _refuse(error: KafkaError) -> SyncGroupResponse:
    # Clients do not expect this code here, and a new coordinator will want a new join anyway.
    loading = error.code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
    return SyncGroupResponse(error_code=ErrorCode.REBALANCE_IN_PROGRESS if loading else error.code)
