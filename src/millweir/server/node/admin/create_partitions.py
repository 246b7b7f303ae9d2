"""CreatePartitions, decided by the controller.

v1: throttling. v2: flexible. v3: mutation quotas.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.create_partitions import (
    CreatePartitionsRequest,
    CreatePartitionsResponse,
    CreatePartitionsTopicResult,
)
from millweir.security.acls import Operation
from millweir.server.node.call import Call, Reply
from millweir.server.node.cluster.forwarding import MAX_PART_ELEMENTS, Forwarder
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.guard import TOPIC_DENIED, Guard, split
from millweir.server.node.request_parts import Parts


def endpoint(forwarder: Forwarder) -> Endpoint:
    return Endpoint(
        CreatePartitionsRequest,
        0,
        3,
        partial(handle, forwarder),
        authorize,
        Parts("topics", "results", size=MAX_PART_ELEMENTS),
    )


async def handle(
    forwarder: Forwarder, call: Call, request: CreatePartitionsRequest
) -> CreatePartitionsResponse:
    try:
        return await forwarder.forward(call, request, request.timeout_ms)
    except KafkaError as error:
        return CreatePartitionsResponse(
            results=[
                CreatePartitionsTopicResult(topic.name, error.code, error.message)
                for topic in request.topics
            ]
        )


def authorize(guard: Guard, request: CreatePartitionsRequest) -> Reply:
    request.topics, denied = split(request.topics, lambda t: guard.topic(Operation.ALTER, t.name))
    refusals = [CreatePartitionsTopicResult(t.name, TOPIC_DENIED) for t in denied]
    return guard.serve(request, lambda response: response.results.extend(refusals))
