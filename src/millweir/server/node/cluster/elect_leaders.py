"""ElectLeaders, decided by the controller.

v1: unclean elections. v2: flexible.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.elect_leaders import (
    ElectLeadersRequest,
    ElectLeadersResponse,
    PartitionResult,
    ReplicaElectionResult,
)
from millweir.security.acls import Operation
from millweir.server.node.call import Call, Reply
from millweir.server.node.cluster.forwarding import MAX_PART_ELEMENTS, Forwarder
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.guard import CLUSTER_DENIED, Guard
from millweir.server.node.request_parts import Parts

_PARTS = Parts(
    "topic_partitions",
    "partitions",
    "replica_election_results",
    "partition_result",
    size=MAX_PART_ELEMENTS,
)


def endpoint(forwarder: Forwarder) -> Endpoint:
    return Endpoint(ElectLeadersRequest, 0, 2, partial(handle, forwarder), authorize, _PARTS)


async def handle(
    forwarder: Forwarder, call: Call, request: ElectLeadersRequest
) -> ElectLeadersResponse:
    try:
        return await forwarder.forward(call, request, request.timeout_ms)
    except KafkaError as error:
        results = [
            ReplicaElectionResult(
                asked.topic,
                [PartitionResult(index, error.code, error.message) for index in asked.partitions],
            )
            for asked in request.topic_partitions or ()
        ]
        return ElectLeadersResponse(error_code=error.code, replica_election_results=results)


def authorize(guard: Guard, request: ElectLeadersRequest) -> Reply:
    if guard.cluster(Operation.ALTER):
        return guard.serve(request)
    results = [
        ReplicaElectionResult(
            topic.topic,
            [PartitionResult(i, CLUSTER_DENIED) for i in topic.partitions],
        )
        for topic in request.topic_partitions or ()
    ]
    return ElectLeadersResponse(0, CLUSTER_DENIED, results)
