"""JoinGroup: enter a classic group, and wait for its next generation.

v1 adds the rebalance timeout; v4 makes a new member come back with the id that it is given; v5
adds static members; v7 returns the protocol type; v9 lets a static leader skip assigning.
"""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.join_group import JoinGroupRequest, JoinGroupResponse
from millweir.server.groups.classic.member import join_refusal
from millweir.server.metadata.settings.groups import MAX_SESSION_TIMEOUT_MS, MIN_SESSION_TIMEOUT_MS
from millweir.server.node.call import Call, serves
from millweir.server.node.groups.service import ask_coordinator, client_of
from millweir.server.pending import Pending

MAX_PROTOCOLS = 1000


@serves(JoinGroupRequest, 0, 9, max_elements=MAX_PROTOCOLS)
def handle(call: Call, request: JoinGroupRequest) -> JoinGroupResponse | Pending[JoinGroupResponse]:
    settings = call.node.settings
    if not request.group_id:
        return join_refusal(ErrorCode.INVALID_GROUP_ID, request.member_id)
    shortest, longest = settings[MIN_SESSION_TIMEOUT_MS], settings[MAX_SESSION_TIMEOUT_MS]
    if not shortest <= request.session_timeout_ms <= longest:
        return join_refusal(ErrorCode.INVALID_SESSION_TIMEOUT, request.member_id)
    return ask_coordinator(
        call,
        request.group_id,
        lambda coordinator: coordinator.join(request, client_of(call)),
        lambda error: join_refusal(error.code, request.member_id),
    )
