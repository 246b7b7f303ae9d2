"""DeleteTopics, decided by the controller.

v3: TOPIC_DELETION_DISABLED. v4: flexible. v5: error messages. v6: topics may be named by id.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.fields import NO_UUID
from millweir.protocol.messages.delete_topics import (
    DeletableTopicResult,
    DeleteTopicsRequest,
    DeleteTopicsResponse,
)
from millweir.security.acls import Operation
from millweir.server.node.call import Call, Reply
from millweir.server.node.cluster.forwarding import MAX_PART_ELEMENTS, Forwarder
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.guard import TOPIC_DENIED, Guard
from millweir.server.node.request_parts import Parts


def endpoint(forwarder: Forwarder) -> Endpoint:
    return Endpoint(
        DeleteTopicsRequest,
        1,
        6,
        partial(handle, forwarder),
        authorize,
        Parts("topics", "topic_names", "responses", size=MAX_PART_ELEMENTS),
    )


async def handle(
    forwarder: Forwarder, call: Call, request: DeleteTopicsRequest
) -> DeleteTopicsResponse:
    try:
        return await forwarder.forward(call, request, request.timeout_ms)
    except KafkaError as error:
        too_old = error.code == ErrorCode.TOPIC_DELETION_DISABLED and call.version < 3
        code = ErrorCode.INVALID_REQUEST if too_old else error.code
        asked: list[tuple[str | None, bytes]] = [(name, NO_UUID) for name in request.topic_names]
        asked += [(topic.name, topic.topic_id) for topic in request.topics]
        return DeleteTopicsResponse(
            responses=[DeletableTopicResult(*topic, code, error.message) for topic in asked]
        )


def authorize(guard: Guard, request: DeleteTopicsRequest) -> Reply:
    if guard.cluster(Operation.DELETE, quiet=True):
        return guard.serve(request)
    refusals = []

    def may_delete(name: str | None, topic_id: bytes) -> bool:
        code, shown = TOPIC_DENIED, name
        known = guard.env.image.topics
        if name is None and topic_id != NO_UUID:
            # The controller may know an id that this node does not, so it is not asked.
            topic = guard.env.image.topics_by_id.get(topic_id)
            if topic is None:
                code = ErrorCode.UNKNOWN_TOPIC_ID
            elif guard.topic(Operation.DELETE, topic.name):
                return True
            elif guard.topic(Operation.DESCRIBE, topic.name, quiet=True):
                shown = topic.name
        elif name is None or topic_id != NO_UUID:
            code = ErrorCode.INVALID_REQUEST
        elif guard.topic(Operation.DELETE, name):
            return True
        elif name not in known and guard.topic(Operation.DESCRIBE, name, quiet=True):
            code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
        refusals.append(DeletableTopicResult(shown, topic_id, code))
        return False

    request.topic_names = [name for name in request.topic_names if may_delete(name, NO_UUID)]
    request.topics = [each for each in request.topics if may_delete(each.name, each.topic_id)]
    return guard.serve(request, lambda response: response.responses.extend(refusals))
