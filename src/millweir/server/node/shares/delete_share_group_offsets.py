"""DeleteShareGroupOffsets: make a share group that has no members forget some topics."""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.fields import NO_UUID
from millweir.protocol.messages.delete_share_group_offsets import (
    DeleteShareGroupOffsetsRequest,
    DeleteShareGroupOffsetsResponse,
    DeleteShareGroupOffsetsResponseTopic,
)
from millweir.server.groups.coordinator import GroupCoordinator
from millweir.server.node.call import Call, serves
from millweir.server.node.groups.service import ask_coordinator
from millweir.server.pending import Pending

MAX_TOPICS = 5000


@serves(DeleteShareGroupOffsetsRequest, 0, 0, max_elements=MAX_TOPICS)
def handle(
    call: Call, request: DeleteShareGroupOffsetsRequest
) -> DeleteShareGroupOffsetsResponse | Pending[DeleteShareGroupOffsetsResponse]:
    if not request.group_id:
        return _refuse(KafkaError(ErrorCode.INVALID_GROUP_ID))
    topics = call.node.image.topics
    names = (topic.topic_name for topic in request.topics)
    ids = {name: topics[name].id if name in topics else NO_UUID for name in names}

    def forget(coordinator: GroupCoordinator) -> DeleteShareGroupOffsetsResponse:
        forgotten = set(coordinator.shares.forget(request.group_id, list(ids.values())))
        results = [DeleteShareGroupOffsetsResponseTopic(*each) for each in ids.items()]
        for result in results:
            if result.topic_id not in forgotten:
                result.topic_id = NO_UUID
                result.error_code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
                result.error_message = "The group has no offsets in a topic of that name."
        return DeleteShareGroupOffsetsResponse(responses=results)

    return ask_coordinator(call, request.group_id, forget, _refuse)


def _refuse(error: KafkaError) -> DeleteShareGroupOffsetsResponse:
    return DeleteShareGroupOffsetsResponse(error_code=error.code, error_message=error.message)
