"""AlterPartitionReassignments, decided by the controller.

v1: the client may forbid a change of replication factor.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.alter_partition_reassignments import (
    AlterPartitionReassignmentsRequest,
    AlterPartitionReassignmentsResponse,
)
from millweir.security.acls import Operation
from millweir.server.node.call import Call
from millweir.server.node.cluster.forwarding import MAX_PART_ELEMENTS, Forwarder
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.guard import needs_cluster
from millweir.server.node.request_parts import Parts


def endpoint(forwarder: Forwarder) -> Endpoint:
    return Endpoint(
        AlterPartitionReassignmentsRequest,
        0,
        1,
        partial(handle, forwarder),
        needs_cluster(Operation.ALTER),
        Parts("topics", "partitions", "responses", size=MAX_PART_ELEMENTS),
    )


async def handle(
    forwarder: Forwarder, call: Call, request: AlterPartitionReassignmentsRequest
) -> AlterPartitionReassignmentsResponse:
    try:
        return await forwarder.forward(call, request, request.timeout_ms)
    except KafkaError as error:
        return AlterPartitionReassignmentsResponse(
            error_code=error.code, error_message=error.message
        )
