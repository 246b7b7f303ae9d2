"""CreateTopics, decided by the controller.

v4: -1 asks for the default partitions and replicas. v5: flexible, and returns the topic's configs.
v6: mutation quotas. v7: returns the topic's id.
"""

from __future__ import annotations

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.create_topics import (
    CreatableTopicResult,
    CreateTopicsRequest,
    CreateTopicsResponse,
)
from millweir.server.controller.topics import MAX_PARTITIONS_PER_REQUEST
from millweir.server.node.call import Call, serves
from millweir.server.node.cluster.forwarding import MAX_PART_ELEMENTS, forward
from millweir.server.node.parts import Parts


class _Parts(Parts):
    def cut(self, request: CreateTopicsRequest) -> list[CreateTopicsRequest]:
        """The limit on partitions is for the whole request, so past it every part is refused."""
        count = sum(len(each.assignments) or max(each.num_partitions, 1) for each in request.topics)
        if count > MAX_PARTITIONS_PER_REQUEST:
            for topic in request.topics:
                topic.num_partitions, topic.assignments = MAX_PARTITIONS_PER_REQUEST + 1, []
        return super().cut(request)


@serves(CreateTopicsRequest, 2, 7, _Parts("topics", size=MAX_PART_ELEMENTS))
async def handle(call: Call, request: CreateTopicsRequest) -> CreateTopicsResponse:
    try:
        return await forward(call, request, request.timeout_ms)
    except KafkaError as error:
        return CreateTopicsResponse(
            topics=[
                CreatableTopicResult(topic.name, error_code=error.code, error_message=error.message)
                for topic in request.topics
            ]
        )
