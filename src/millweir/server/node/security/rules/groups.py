"""Rules for being in groups, and for describing and deleting them."""

from __future__ import annotations

from typing import Any

from millweir.protocol.messages import (
    consumer_group_describe,
    delete_groups,
    describe_groups,
    share_group_describe,
)
from millweir.protocol.messages.consumer_group_heartbeat import ConsumerGroupHeartbeatRequest
from millweir.protocol.messages.find_coordinator import (
    Coordinator,
    FindCoordinatorRequest,
    FindCoordinatorResponse,
)
from millweir.protocol.messages.heartbeat import HeartbeatRequest
from millweir.protocol.messages.join_group import JoinGroupRequest
from millweir.protocol.messages.leave_group import LeaveGroupRequest
from millweir.protocol.messages.list_groups import ListGroupsRequest, ListGroupsResponse
from millweir.protocol.messages.share_group_heartbeat import ShareGroupHeartbeatRequest
from millweir.protocol.messages.sync_group import SyncGroupRequest
from millweir.security.acls import Operation, ResourceType
from millweir.server.node.call import Reply
from millweir.server.node.security.guard import (
    CLUSTER_DENIED,
    GROUP_DENIED,
    TOPIC_DENIED,
    TRANSACTION_DENIED,
    Guard,
    guards,
    refusal,
    split,
)
from millweir.server.node.security.listings import allowed_of, response_to

_GROUP_KEY, _TRANSACTION_KEY = 0, 1
_HIDDEN_TOPICS = "The group uses topics that the client is not authorized to describe."


@guards(FindCoordinatorRequest)
def finding(guard: Guard, request: FindCoordinatorRequest) -> Reply:
    is_listing = len(request.coordinator_keys) > 1

    def may_find(key: str) -> bool:
        if request.key_type == _GROUP_KEY:
            # A tool that asks for many is sorting out a list, as `client.admin.rights` does.
            return guard.group(Operation.DESCRIBE, key, quiet=is_listing)
        if request.key_type == _TRANSACTION_KEY:
            return guard.transaction(Operation.DESCRIBE, key)
        return guard.cluster(Operation.CLUSTER_ACTION)

    codes = {_GROUP_KEY: GROUP_DENIED, _TRANSACTION_KEY: TRANSACTION_DENIED}
    code = codes.get(request.key_type, CLUSTER_DENIED)
    if guard.call.version < 4:
        if may_find(request.key):
            return guard.serve(request)
        return FindCoordinatorResponse(error_code=code, node_id=-1, port=-1)
    request.coordinator_keys, denied = split(request.coordinator_keys, may_find)
    refusals = [Coordinator(key, -1, "", -1, code) for key in denied]
    return guard.serve(request, lambda response: response.coordinators.extend(refusals))


@guards(JoinGroupRequest, SyncGroupRequest, HeartbeatRequest, LeaveGroupRequest)
def taking_part(guard: Guard, request: Any) -> Reply:
    if guard.group(Operation.READ, request.group_id):
        return guard.serve(request)
    return refusal(request, GROUP_DENIED)


@guards(ConsumerGroupHeartbeatRequest, ShareGroupHeartbeatRequest)
async def subscribing(guard: Guard, request: Any) -> Any:
    if not guard.group(Operation.READ, request.group_id):
        return refusal(request, GROUP_DENIED)
    for name in request.subscribed_topic_names or ():
        await guard.call.step()
        if not guard.topic(Operation.DESCRIBE, name):
            return refusal(request, TOPIC_DENIED)
    response = await response_to(guard, request)
    # A regular expression matches all topics, and the member hears only of its user's.
    if (assignment := response.assignment) is not None:
        shown = await allowed_of(
            guard,
            assignment.topic_partitions,
            lambda topic: guard.topic_by_id(Operation.DESCRIBE, topic.topic_id),
        )
        response.assignment = type(assignment)(shown)
    return response


@guards(ListGroupsRequest)
async def listing(guard: Guard, request: ListGroupsRequest) -> ListGroupsResponse:
    response = await response_to(guard, request)
    if not guard.cluster(Operation.DESCRIBE, quiet=True):
        response.groups = await allowed_of(
            guard,
            response.groups,
            lambda each: guard.group(Operation.DESCRIBE, each.group_id, True),
        )
    return response


@guards(describe_groups.DescribeGroupsRequest)
def describing_classic(guard: Guard, request: describe_groups.DescribeGroupsRequest) -> Reply:
    request.groups, denied = split(request.groups, lambda g: guard.group(Operation.DESCRIBE, g))

    def amend(response: describe_groups.DescribeGroupsResponse) -> None:
        for group in response.groups:
            _narrow(guard, group)
        response.groups += [describe_groups.DescribedGroup(GROUP_DENIED, None, g) for g in denied]

    return guard.serve(request, amend)


@guards(consumer_group_describe.ConsumerGroupDescribeRequest)
def describing_consumers(guard: Guard, request: Any) -> Reply:
    described = consumer_group_describe.DescribedGroup
    return _describing(guard, request, described, ("assignment", "target_assignment"))


@guards(share_group_describe.ShareGroupDescribeRequest)
def describing_workers(guard: Guard, request: Any) -> Reply:
    return _describing(guard, request, share_group_describe.DescribedGroup, ("assignment",))


@guards(delete_groups.DeleteGroupsRequest)
def deleting(guard: Guard, request: delete_groups.DeleteGroupsRequest) -> Reply:
    request.groups_names, denied = split(
        request.groups_names, lambda name: guard.group(Operation.DELETE, name)
    )
    refusals = [delete_groups.DeletableGroupResult(name, GROUP_DENIED) for name in denied]
    return guard.serve(request, lambda response: response.results.extend(refusals))


def _describing(
    guard: Guard, request: Any, described: type[Any], assignments: tuple[str, ...]
) -> Reply:
    request.group_ids, denied = split(
        request.group_ids, lambda g: guard.group(Operation.DESCRIBE, g)
    )

    def shown(group: Any) -> Any:
        topics = {
            topic.topic_name
            for member in group.members
            for name in assignments
            for topic in getattr(member, name).topic_partitions
        }
        if not all(guard.topic(Operation.DESCRIBE, topic) for topic in topics):
            return described(TOPIC_DENIED, _HIDDEN_TOPICS, group.group_id)
        _narrow(guard, group)
        return group

    def amend(response: Any) -> None:
        response.groups = [shown(group) for group in response.groups]
        response.groups += [described(GROUP_DENIED, None, group_id) for group_id in denied]

    return guard.serve(request, amend)


def _narrow(guard: Guard, group: Any) -> None:
    operations = group.authorized_operations
    group.authorized_operations = guard.narrowed(operations, ResourceType.GROUP, group.group_id)
