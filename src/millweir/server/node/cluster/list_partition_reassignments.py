"""ListPartitionReassignments: the moves under way, from this node's image."""

from __future__ import annotations

from millweir.protocol.messages.list_partition_reassignments import (
    ListPartitionReassignmentsRequest,
    ListPartitionReassignmentsResponse,
    OngoingPartitionReassignment,
    OngoingTopicReassignment,
)
from millweir.server.node.call import Call, serves


@serves(ListPartitionReassignmentsRequest, 0, 0)
async def handle(
    call: Call, request: ListPartitionReassignmentsRequest
) -> ListPartitionReassignmentsResponse:
    wanted: dict[str, set[int]] = {}
    for asked in request.topics or ():
        await call.step()
        if (known := call.node.image.topics.get(asked.name)) is not None:
            for index in asked.partition_indexes:
                await call.step()
                if 0 <= index < len(known.partitions):
                    wanted.setdefault(asked.name, set()).add(index)
    response = ListPartitionReassignmentsResponse(error_message=None)
    for topic in list(call.node.image.topics.values()):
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
