"""ElectLeaders, decided by the controller.

v1: unclean elections. v2: flexible.
"""

from __future__ import annotations

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.elect_leaders import (
    ElectLeadersRequest,
    ElectLeadersResponse,
    PartitionResult,
    ReplicaElectionResult,
)
from millweir.server.node.call import Call, serves
from millweir.server.node.cluster.forwarding import MAX_PART_ELEMENTS, forward
from millweir.server.node.parts import Parts

_PARTS = Parts(
    "topic_partitions",
    "partitions",
    "replica_election_results",
    "partition_result",
    size=MAX_PART_ELEMENTS,
)


@serves(ElectLeadersRequest, 0, 2, _PARTS)
async def handle(call: Call, request: ElectLeadersRequest) -> ElectLeadersResponse:
    try:
        return await forward(call, request, request.timeout_ms)
    except KafkaError as error:
        results = [
            ReplicaElectionResult(
                asked.topic,
                [PartitionResult(index, error.code, error.message) for index in asked.partitions],
            )
            for asked in request.topic_partitions or ()
        ]
        return ElectLeadersResponse(error_code=error.code, replica_election_results=results)
