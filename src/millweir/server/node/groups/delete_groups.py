"""DeleteGroups: remove groups that have no members, with their offsets.

v3 adds an error message.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.delete_groups import (
    DeletableGroupResult,
    DeleteGroupsRequest,
    DeleteGroupsResponse,
)
from millweir.security.acls import Operation
from millweir.server.groups.coordinator import GroupCoordinator
from millweir.server.node.call import GROUP_WORK, Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.groups.service import GroupService
from millweir.server.node.guard import GROUP_DENIED, Guard, split
from millweir.server.node.request_parts import Parts
from millweir.server.pending import Pending


def endpoint(groups: GroupService) -> Endpoint:
    return Endpoint(
        DeleteGroupsRequest,
        0,
        3,
        partial(handle, groups),
        authorize,
        Parts("groups_names", "results", distinct=True),
    )


async def handle(
    groups: GroupService, call: Call, request: DeleteGroupsRequest
) -> DeleteGroupsResponse:
    asked = []
    for group_id in dict.fromkeys(request.groups_names):
        await call.step(GROUP_WORK)
        asked.append((group_id, _delete(groups, group_id)))
    results = []
    for group_id, answer in asked:
        results.append(result := DeletableGroupResult(group_id))
        if (error := await answer) is not None:
            result.error_code, result.error_message = error.code, error.message
    return DeleteGroupsResponse(results=results)


def _delete(groups: GroupService, group_id: str) -> Pending[KafkaError | None]:
    def delete(coordinator: GroupCoordinator) -> Pending[Any]:
        return coordinator.delete(group_id)

    return groups.ask(group_id, delete, lambda error: error)


def authorize(guard: Guard, request: DeleteGroupsRequest) -> Reply:
    request.groups_names, denied = split(
        request.groups_names, lambda name: guard.group(Operation.DELETE, name)
    )
    refusals = [DeletableGroupResult(name, GROUP_DENIED) for name in denied]
    return guard.serve(request, lambda response: response.results.extend(refusals))
