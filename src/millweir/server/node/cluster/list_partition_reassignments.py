"""ListPartitionReassignments: the moves under way, from this node's image."""

from __future__ import annotations

from functools import partial

from millweir.protocol.messages.list_partition_reassignments import (
    ListPartitionReassignmentsRequest,
    ListPartitionReassignmentsResponse,
    OngoingPartitionReassignment,
    OngoingTopicReassignment,
)
from millweir.security.acls import Operation
from millweir.server.node.call import Call
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.guard import needs_cluster


def endpoint(env: Environment) -> Endpoint:
    return Endpoint(
        ListPartitionReassignmentsRequest,
        0,
        0,
        partial(handle, env),
        needs_cluster(Operation.DESCRIBE),
    )


async def handle(
    env: Environment, call: Call, request: ListPartitionReassignmentsRequest
) -> ListPartitionReassignmentsResponse:
    wanted: dict[str, set[int]] = {}
    for asked in request.topics or ():
        await call.step()
        if (known := env.image.topics.get(asked.name)) is not None:
            for index in asked.partition_indexes:
                await call.step()
                if 0 <= index < len(known.partitions):
                    wanted.setdefault(asked.name, set()).add(index)
    response = ListPartitionReassignmentsResponse(error_message=None)
    for topic in list(env.image.topics.values()):
        await call.step(1 + len(topic.partitions) // 20)
        moving = [
            OngoingPartitionReassignment(
                index, list(partition.replicas), list(partition.adding), list(partition.removing)
            )
            for index, partition in enumerate(topic.partitions)
            if partition.adding or partition.removing
            if request.topics is None or index in wanted.get(topic.name, ())
        ]
        if moving:
            response.topics.append(OngoingTopicReassignment(topic.name, moving))
    return response
