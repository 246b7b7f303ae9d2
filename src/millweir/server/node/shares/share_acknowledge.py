"""ShareAcknowledge: accept, release or reject records of a queue, or close a share session.

v2 adds renewing locks.
"""

from __future__ import annotations

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.share_acknowledge import (
    LeaderIdAndEpoch,
    NodeEndpoint,
    PartitionData,
    ShareAcknowledgeRequest,
    ShareAcknowledgeResponse,
    ShareAcknowledgeTopicResponse,
)
from millweir.server.metadata.settings.shares import LOCK_DURATION_MS
from millweir.server.node.call import Call, serves
from millweir.server.node.leader_hints import LeaderHints
from millweir.server.node.shares.acknowledging import MAX_ELEMENTS, Acknowledging, leader_hint
from millweir.server.node.shares.service import ShareService
from millweir.server.node.shares.source import group_setting
from millweir.server.shares.sessions import CLOSE_EPOCH


@serves(ShareAcknowledgeRequest, 1, 2, max_elements=MAX_ELEMENTS)
async def handle(call: Call, request: ShareAcknowledgeRequest) -> ShareAcknowledgeResponse:
    node, epoch = call.node, request.share_session_epoch
    service = node.service(ShareService)
    try:
        session = service.sessions.resume(request.group_id, request.member_id, epoch)
    except KafkaError as error:
        return ShareAcknowledgeResponse(error_code=error.code, error_message=error.message)
    named = (
        ((topic.topic_id, partition.partition_index), partition.acknowledgement_batches)
        for topic in request.topics
        for partition in topic.partitions
    )
    acknowledging = Acknowledging(call, session)
    await acknowledging.apply(named, renews=request.is_renew_ack)
    if epoch == CLOSE_EPOCH:
        service.end_session(session)

    hints = LeaderHints(call)
    topics: dict[bytes, list[PartitionData]] = {}
    for key, (code, message) in (await acknowledging.outcomes()).items():
        leader = LeaderIdAndEpoch(*leader_hint(node, hints, key, code))
        topics.setdefault(key[0], []).append(PartitionData(key[1], code, message, leader))
        await call.step()
    return ShareAcknowledgeResponse(
        acquisition_lock_timeout_ms=group_setting(node, session.group_id, LOCK_DURATION_MS),
        responses=[ShareAcknowledgeTopicResponse(*each) for each in topics.items()],
        node_endpoints=[NodeEndpoint(*found) for found in hints.endpoints.values()],
    )
