"""DeleteShareGroupOffsets: make a share group that has no members forget some topics."""

from __future__ import annotations

from functools import partial
from typing import Any

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.fields import NO_UUID
from millweir.protocol.messages.delete_share_group_offsets import (
    DeleteShareGroupOffsetsRequest,
    DeleteShareGroupOffsetsResponse,
    DeleteShareGroupOffsetsResponseTopic,
)
from millweir.security.acls import Operation
from millweir.server.groups.coordinator import GroupCoordinator
from millweir.server.node.call import Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.groups.service import GroupService
from millweir.server.node.guard import GROUP_DENIED, TOPIC_DENIED, Guard, refusal, split
from millweir.server.pending import Pending

MAX_TOPICS = 5000


def endpoint(env: Environment, groups: GroupService) -> Endpoint:
    return Endpoint(
        DeleteShareGroupOffsetsRequest,
        0,
        0,
        partial(handle, env, groups),
        authorize,
        max_elements=MAX_TOPICS,
    )


async def handle(
    env: Environment, groups: GroupService, call: Call, request: DeleteShareGroupOffsetsRequest
) -> DeleteShareGroupOffsetsResponse:
    if not request.group_id:
        return _refuse(KafkaError(ErrorCode.INVALID_GROUP_ID))
    topics = env.image.topics
    names = (topic.topic_name for topic in request.topics)
    ids = {name: topics[name].id if name in topics else NO_UUID for name in names}

    def delete(coordinator: GroupCoordinator) -> Pending[Any]:
        return coordinator.shares.delete_offsets(request.group_id, list(ids.values()))

    outcome: list[bytes] | KafkaError = await groups.ask(
        request.group_id, delete, lambda error: error
    )
    if isinstance(outcome, KafkaError):
        return _refuse(outcome)
    deleted = set(outcome)
    results = [DeleteShareGroupOffsetsResponseTopic(*each) for each in ids.items()]
    for result in results:
        if result.topic_id not in deleted:
            result.topic_id = NO_UUID
            result.error_code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
            result.error_message = "The group has no offsets in a topic of that name."
    return DeleteShareGroupOffsetsResponse(responses=results)


def _refuse(error: KafkaError) -> DeleteShareGroupOffsetsResponse:
    return DeleteShareGroupOffsetsResponse(error_code=error.code, error_message=error.message)


def authorize(guard: Guard, request: DeleteShareGroupOffsetsRequest) -> Reply:
    if not guard.group(Operation.DELETE, request.group_id):
        return refusal(request, GROUP_DENIED)
    request.topics, denied = split(
        request.topics, lambda t: guard.topic(Operation.READ, t.topic_name)
    )
    refusals = [
        DeleteShareGroupOffsetsResponseTopic(topic.topic_name, NO_UUID, TOPIC_DENIED)
        for topic in denied
    ]
    return guard.serve(request, lambda r: None if r.error_code else r.responses.extend(refusals))
