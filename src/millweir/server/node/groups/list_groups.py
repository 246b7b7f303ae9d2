"""ListGroups: the groups that this node coordinates.

v4 can filter by state, and v5 by type.
"""

from __future__ import annotations

from functools import partial
from itertools import chain

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.list_groups import ListGroupsRequest, ListGroupsResponse
from millweir.security.acls import Operation
from millweir.server.groups.coordinator import GroupCoordinator
from millweir.server.node.call import Call
from millweir.server.node.endpoint import MAX_FILTERS, MAX_INLINE_FRAME, Endpoint
from millweir.server.node.groups.service import GroupService
from millweir.server.node.guard import Guard


def endpoint(groups: GroupService) -> Endpoint:
    return Endpoint(
        ListGroupsRequest,
        0,
        5,
        partial(handle, groups),
        authorize,
        max_elements=MAX_FILTERS,
        max_bytes=MAX_INLINE_FRAME,
    )


async def handle(
    groups: GroupService, call: Call, request: ListGroupsRequest
) -> ListGroupsResponse:
    states = {state.strip().lower() for state in request.states_filter}
    types = {kind.lower() for kind in request.types_filter}
    listings = []
    for answer in groups.coordinators.run_all(GroupCoordinator.list_groups):
        try:
            listings.append(await answer)
        except KafkaError as error:
            # A partition that has just moved is listed by its new leader.
            if error.code != ErrorCode.NOT_COORDINATOR:
                return ListGroupsResponse(error_code=error.code)
    response = ListGroupsResponse()
    for group in chain.from_iterable(listings):
        await call.step(2)
        if (not states or group.group_state.lower() in states) and (
            not types or group.group_type in types
        ):
            response.groups.append(group)
    return response


async def authorize(guard: Guard, request: ListGroupsRequest) -> ListGroupsResponse:
    response = await guard.response_to(request)
    if not guard.cluster(Operation.DESCRIBE, quiet=True):
        response.groups = await guard.allowed_of(
            response.groups,
            lambda each: guard.group(Operation.DESCRIBE, each.group_id, True),
        )
    return response
