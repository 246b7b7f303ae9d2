"""DeleteTopics, decided by the controller.

v3: TOPIC_DELETION_DISABLED. v4: flexible. v5: error messages. v6: topics may be named by id.
"""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.fields import NO_UUID
from millweir.protocol.messages.delete_topics import (
    DeletableTopicResult,
    DeleteTopicsRequest,
    DeleteTopicsResponse,
)
from millweir.server.node.call import Call, serves
from millweir.server.node.cluster.forwarding import MAX_PART_ELEMENTS, forward
from millweir.server.node.parts import Parts


@serves(
    DeleteTopicsRequest, 1, 6, Parts("topics", "topic_names", "responses", size=MAX_PART_ELEMENTS)
)
async def handle(call: Call, request: DeleteTopicsRequest) -> DeleteTopicsResponse:
    try:
        return await forward(call, request, request.timeout_ms)
    except KafkaError as error:
        too_old = error.code == ErrorCode.TOPIC_DELETION_DISABLED and call.version < 3
        code = ErrorCode.INVALID_REQUEST if too_old else error.code
        asked: list[tuple[str | None, bytes]] = [(name, NO_UUID) for name in request.topic_names]
        asked += [(topic.name, topic.topic_id) for topic in request.topics]
        return DeleteTopicsResponse(
            responses=[DeletableTopicResult(*topic, code, error.message) for topic in asked]
        )
