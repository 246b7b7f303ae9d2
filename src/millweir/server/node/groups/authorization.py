"""The parts of ACL rules that several APIs about groups have in common."""

from __future__ import annotations

from typing import Any

from millweir.security.acls import Operation, ResourceType
from millweir.server.node.call import Reply
from millweir.server.node.guard import GROUP_DENIED, TOPIC_DENIED, Guard, refusal, split

_HIDDEN_TOPICS = "The group uses topics that the client is not authorized to describe."


async def authorize_heartbeat(guard: Guard, request: Any) -> Any:
    if not guard.group(Operation.READ, request.group_id):
        return refusal(request, GROUP_DENIED)
    for name in request.subscribed_topic_names or ():
        await guard.call.step()
        if not guard.topic(Operation.DESCRIBE, name):
            return refusal(request, TOPIC_DENIED)
    response = await guard.response_to(request)
    # Members of one group may be different users, and each hears only of its own topics.
    if (assignment := response.assignment) is not None:
        shown = await guard.allowed_of(
            assignment.topic_partitions,
            lambda topic: guard.topic_by_id(Operation.DESCRIBE, topic.topic_id),
        )
        response.assignment = type(assignment)(shown)
    return response


def authorize_describe(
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
        narrow_group(guard, group)
        return group

    def amend(response: Any) -> None:
        response.groups = [shown(group) for group in response.groups]
        response.groups += [described(GROUP_DENIED, None, group_id) for group_id in denied]

    return guard.serve(request, amend)


def narrow_group(guard: Guard, group: Any) -> None:
    operations = group.authorized_operations
    group.authorized_operations = guard.narrowed(operations, ResourceType.GROUP, group.group_id)


def authorize_commit(
    guard: Guard, request: Any, topic: type[Any], partition: type[Any], *, by_id: bool
) -> Reply:
    if not guard.group(Operation.READ, request.group_id):
        refused: Reply = request.RESPONSE(
            0, commit_refusals(request.topics, topic, partition, GROUP_DENIED)
        )
        return refused
    request.topics, denied = guard.topics(Operation.READ, request.topics, by_id=by_id)
    refusals = commit_refusals(denied, topic, partition, TOPIC_DENIED)
    return guard.serve(request, lambda response: response.topics.extend(refusals))


def commit_refusals(
    asked: list[Any], topic: type[Any], partition: type[Any], code: int
) -> list[Any]:
    return [
        topic(
            each.name, each.topic_id, [partition(p.partition_index, code) for p in each.partitions]
        )
        for each in asked
    ]
