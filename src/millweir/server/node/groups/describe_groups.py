"""DescribeGroups: the state and the members of classic groups.

v3 can report the allowed operations; v4 adds static members; from v6 a missing group is an error,
and before that only Dead.
"""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.describe_groups import (
    DescribedGroup,
    DescribeGroupsRequest,
    DescribeGroupsResponse,
)
from millweir.server.access.operations import GROUP_OPERATIONS
from millweir.server.node.call import GROUP_WORK, Call, serves
from millweir.server.node.groups.service import ask_coordinator
from millweir.server.node.parts import Parts
from millweir.server.pending import Pending


@serves(DescribeGroupsRequest, 0, 6, Parts("groups", distinct=True))
async def handle(call: Call, request: DescribeGroupsRequest) -> DescribeGroupsResponse:
    asked = []
    for group_id in dict.fromkeys(request.groups):
        await call.step(GROUP_WORK)
        asked.append(_describe(call, group_id))
    groups = [await answer for answer in asked]
    for group in groups:
        if request.include_authorized_operations and not group.error_code:
            group.authorized_operations = GROUP_OPERATIONS
    return DescribeGroupsResponse(groups=groups)


def _describe(call: Call, group_id: str) -> Pending[DescribedGroup]:
    def refuse(error: KafkaError) -> DescribedGroup:
        if error.code != ErrorCode.GROUP_ID_NOT_FOUND:
            return DescribedGroup(error.code, error.message, group_id)
        code = error.code if call.version >= 6 else ErrorCode.NONE
        return DescribedGroup(code, error.message, group_id, group_state="Dead")

    return ask_coordinator(
        call, group_id, lambda coordinator: coordinator.describe_classic(group_id), refuse
    )
