"""DeleteGroups: remove groups that have no members, with their offsets.

v3 adds an error message.
"""

from __future__ import annotations

from typing import Any

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.delete_groups import (
    DeletableGroupResult,
    DeleteGroupsRequest,
    DeleteGroupsResponse,
)
from millweir.server.groups.coordinator import GroupCoordinator
from millweir.server.node.call import GROUP_WORK, Call, serves
from millweir.server.node.groups.service import ask_coordinator
from millweir.server.node.parts import Parts
from millweir.server.pending import Pending


@serves(DeleteGroupsRequest, 0, 3, Parts("groups_names", "results", distinct=True))
async def handle(call: Call, request: DeleteGroupsRequest) -> DeleteGroupsResponse:
    asked = []
    for group_id in dict.fromkeys(request.groups_names):
        await call.step(GROUP_WORK)
        asked.append((group_id, _delete(call, group_id)))
    results = []
    for group_id, answer in asked:
        results.append(result := DeletableGroupResult(group_id))
        if (error := await answer) is not None:
            result.error_code, result.error_message = error.code, error.message
    return DeleteGroupsResponse(results=results)


def _delete(call: Call, group_id: str) -> Pending[KafkaError | None]:
    def delete(coordinator: GroupCoordinator) -> Pending[Any]:
        return coordinator.delete(group_id)

    return ask_coordinator(call, group_id, delete, lambda error: error)
