"""CreatePartitions, decided by the controller.

v1: throttling. v2: flexible. v3: mutation quotas.
"""

from __future__ import annotations

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.create_partitions import (
    CreatePartitionsRequest,
    CreatePartitionsResponse,
    CreatePartitionsTopicResult,
)
from millweir.server.node.call import Call, serves
from millweir.server.node.cluster.forwarding import MAX_PART_ELEMENTS, forward
from millweir.server.node.parts import Parts


@serves(CreatePartitionsRequest, 0, 3, Parts("topics", "results", size=MAX_PART_ELEMENTS))
async def handle(call: Call, request: CreatePartitionsRequest) -> CreatePartitionsResponse:
    try:
        return await forward(call, request, request.timeout_ms)
    except KafkaError as error:
        return CreatePartitionsResponse(
            results=[
                CreatePartitionsTopicResult(topic.name, error.code, error.message)
                for topic in request.topics
            ]
        )
