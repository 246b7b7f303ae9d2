"""OffsetDelete: forget a group's offsets for topics that it no longer reads."""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.offset_delete import (
    OffsetDeleteRequest,
    OffsetDeleteResponse,
    OffsetDeleteResponsePartition,
    OffsetDeleteResponseTopic,
)
from millweir.server.groups.commits import delete
from millweir.server.groups.coordinator import GroupCoordinator
from millweir.server.node.call import Call, serves
from millweir.server.node.groups.service import ask_coordinator
from millweir.server.node.parts import Parts
from millweir.server.pending import Pending


@serves(OffsetDeleteRequest, 0, 0, Parts("topics", "partitions"))
def handle(
    call: Call, request: OffsetDeleteRequest
) -> OffsetDeleteResponse | Pending[OffsetDeleteResponse]:
    if not request.group_id:
        return OffsetDeleteResponse(ErrorCode.INVALID_GROUP_ID)
    results = {
        (topic.name, partition.partition_index): ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
        for topic in request.topics
        for partition in topic.partitions
    }
    topics = call.node.image.topics
    keys = [
        (name, index)
        for name, index in results
        if name in topics and 0 <= index < len(topics[name].partitions)
    ]

    def forget(coordinator: GroupCoordinator) -> OffsetDeleteResponse:
        results.update(zip(keys, delete(coordinator.context, request.group_id, keys), strict=True))
        by_topic: dict[str, list[OffsetDeleteResponsePartition]] = {}
        for (name, index), code in results.items():
            by_topic.setdefault(name, []).append(OffsetDeleteResponsePartition(index, code))
        return OffsetDeleteResponse(
            topics=[OffsetDeleteResponseTopic(*topic) for topic in by_topic.items()]
        )

    return ask_coordinator(
        call, request.group_id, forget, lambda error: OffsetDeleteResponse(error.code)
    )
