"""JoinGroup: enter a classic group, and wait for its next generation.

v1 adds the rebalance timeout; v4 makes a new member come back with the id that it is given; v5
adds static members; v7 returns the protocol type; v9 lets a static leader skip assigning.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.join_group import JoinGroupRequest, JoinGroupResponse
from millweir.security.acls import Operation
from millweir.server.groups.classic.member import join_refusal
from millweir.server.metadata.settings.groups import MAX_SESSION_TIMEOUT_MS, MIN_SESSION_TIMEOUT_MS
from millweir.server.node.call import Call
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.groups.service import GroupService, client_of
from millweir.server.node.guard import needs_group
from millweir.server.pending import Pending

MAX_PROTOCOLS = 1000


def endpoint(env: Environment, groups: GroupService) -> Endpoint:
    return Endpoint(
        JoinGroupRequest,
        0,
        9,
        partial(handle, env, groups),
        needs_group(Operation.READ),
        max_elements=MAX_PROTOCOLS,
    )


def handle(
    env: Environment, groups: GroupService, call: Call, request: JoinGroupRequest
) -> JoinGroupResponse | Pending[JoinGroupResponse]:
    settings = env.settings
    if not request.group_id:
        return join_refusal(ErrorCode.INVALID_GROUP_ID, request.member_id)
    shortest, longest = settings[MIN_SESSION_TIMEOUT_MS], settings[MAX_SESSION_TIMEOUT_MS]
    if not shortest <= request.session_timeout_ms <= longest:
        return join_refusal(ErrorCode.INVALID_SESSION_TIMEOUT, request.member_id)
    return groups.ask(
        request.group_id,
        lambda coordinator: coordinator.join(request, client_of(call)),
        lambda error: join_refusal(error.code, request.member_id),
    )
