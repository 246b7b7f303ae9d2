"""AlterPartitionReassignments, decided by the controller.

v1: the client may forbid a change of replication factor.
"""

from __future__ import annotations

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.alter_partition_reassignments import (
    AlterPartitionReassignmentsRequest,
    AlterPartitionReassignmentsResponse,
)
from millweir.server.node.call import Call, serves
from millweir.server.node.cluster.forwarding import MAX_PART_ELEMENTS, forward
from millweir.server.node.parts import Parts


@serves(
    AlterPartitionReassignmentsRequest,
    0,
    1,
    Parts("topics", "partitions", "responses", size=MAX_PART_ELEMENTS),
)
async def handle(
    call: Call, request: AlterPartitionReassignmentsRequest
) -> AlterPartitionReassignmentsResponse:
    try:
        return await forward(call, request, request.timeout_ms)
    except KafkaError as error:
        return AlterPartitionReassignmentsResponse(
            error_code=error.code, error_message=error.message
        )
