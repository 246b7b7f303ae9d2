"""FindCoordinator: the node that leads a key's partition of an internal topic.

v1 adds transactions; v4 takes many keys; v6 adds a key type that only Kafka's brokers use among
themselves, for share state, which here lives with its group.

The topic is created on first use. Unlike Kafka, we wait for it and spare the client a retry.
"""

from __future__ import annotations

import contextlib

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.find_coordinator import (
    Coordinator,
    FindCoordinatorRequest,
    FindCoordinatorResponse,
)
from millweir.protocol.names import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from millweir.server.coordination import partition_for
from millweir.server.node.call import Call, serves
from millweir.server.node.parts import Parts
from millweir.server.tasks import within

_TOPICS = {0: OFFSETS_TOPIC, 1: TRANSACTIONS_TOPIC}
_CREATION_TIMEOUT_MS = 5000


@serves(FindCoordinatorRequest, 0, 6, Parts("coordinator_keys", "coordinators"))
async def handle(call: Call, request: FindCoordinatorRequest) -> FindCoordinatorResponse:
    node = call.node
    keys = request.coordinator_keys if call.version >= 4 else [request.key]
    topic = _TOPICS.get(request.key_type)
    if keys and topic is not None and topic not in node.image.topics:
        with contextlib.suppress(TimeoutError):
            created = node.membership.create_missing_topic(topic)
            await within(node.clock, _CREATION_TIMEOUT_MS, created)
    await node.membership.doubts.settled
    found = [_locate(call, topic, key) for key in keys]
    if call.version >= 4:
        return FindCoordinatorResponse(coordinators=found)
    [only] = found
    return FindCoordinatorResponse(
        error_code=only.error_code,
        error_message=only.error_message,
        node_id=only.node_id,
        host=only.host,
        port=only.port,
    )


def _locate(call: Call, topic_name: str | None, key: str) -> Coordinator:
    if topic_name is None:
        return _nobody(key, ErrorCode.INVALID_REQUEST, "The key type must be 0 or 1.")
    image = call.node.image
    topic = image.topics.get(topic_name)
    if topic is None:
        message = f"{topic_name} can't be created now; see the controller's log."
        return _nobody(key, ErrorCode.COORDINATOR_NOT_AVAILABLE, message)
    index = partition_for(key, len(topic.partitions))
    leader = image.brokers.get(topic.partitions[index].leader)
    if leader is None or leader.fenced:
        message = f"{topic_name}-{index} has no leader."
        return _nobody(key, ErrorCode.COORDINATOR_NOT_AVAILABLE, message)
    return Coordinator(key, leader.id, *call.address_of(leader))


def _nobody(key: str, code: ErrorCode, message: str) -> Coordinator:
    return Coordinator(key, node_id=-1, port=-1, error_code=code, error_message=message)
