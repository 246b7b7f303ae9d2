"""ShareAcknowledge: accept, release or reject records of a queue, or close a share session.

v2 adds renewing locks.
"""

from __future__ import annotations

from functools import cache, partial

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.share_acknowledge import (
    LeaderIdAndEpoch,
    NodeEndpoint,
    PartitionData,
    ShareAcknowledgeRequest,
    ShareAcknowledgeResponse,
    ShareAcknowledgeTopicResponse,
)
from millweir.security.acls import Operation
from millweir.server.metadata.settings.shares import LOCK_DURATION_MS
from millweir.server.node.call import Call, Reply
from millweir.server.node.cluster_view import LeaderHints
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.guard import GROUP_DENIED, TOPIC_DENIED, Guard, refusal, split
from millweir.server.node.shares.acknowledging import MAX_ELEMENTS, Acknowledging, leader_hint
from millweir.server.node.shares.service import ShareService
from millweir.server.node.shares.source import group_setting
from millweir.server.shares.sessions import CLOSE_EPOCH


def endpoint(env: Environment, shares: ShareService) -> Endpoint:
    return Endpoint(
        ShareAcknowledgeRequest,
        1,
        2,
        partial(handle, env, shares),
        authorize,
        max_elements=MAX_ELEMENTS,
    )


async def handle(
    env: Environment, shares: ShareService, call: Call, request: ShareAcknowledgeRequest
) -> ShareAcknowledgeResponse:
    epoch = request.share_session_epoch
    try:
        session = shares.sessions.resume(request.group_id, request.member_id, epoch)
    except KafkaError as error:
        return ShareAcknowledgeResponse(error_code=error.code, error_message=error.message)
    named = (
        ((topic.topic_id, partition.partition_index), partition.acknowledgement_batches)
        for topic in request.topics
        for partition in topic.partitions
    )
    acknowledging = Acknowledging(env, shares, call, session)
    await acknowledging.apply(named, renews=request.is_renew_ack)
    if epoch == CLOSE_EPOCH:
        shares.end_session(session)

    hints = LeaderHints(env, call)
    topics: dict[bytes, list[PartitionData]] = {}
    for key, (code, message) in (await acknowledging.outcomes()).items():
        leader = LeaderIdAndEpoch(*leader_hint(env, hints, key, code))
        topics.setdefault(key[0], []).append(PartitionData(key[1], code, message, leader))
        await call.step()
    return ShareAcknowledgeResponse(
        acquisition_lock_timeout_ms=group_setting(env, session.group_id, LOCK_DURATION_MS),
        responses=[ShareAcknowledgeTopicResponse(*each) for each in topics.items()],
        node_endpoints=[NodeEndpoint(*found) for found in hints.endpoints.values()],
    )


def authorize(guard: Guard, request: ShareAcknowledgeRequest) -> Reply:
    if not guard.group(Operation.READ, request.group_id or ""):
        return refusal(request, GROUP_DENIED)
    may_read = cache(partial(guard.topic_by_id, Operation.READ))
    request.topics, denied = split(request.topics, lambda topic: may_read(topic.topic_id))
    refusals = [
        ShareAcknowledgeTopicResponse(
            topic.topic_id,
            [PartitionData(p.partition_index, TOPIC_DENIED) for p in topic.partitions],
        )
        for topic in denied
    ]
    return guard.serve(request, lambda r: None if r.error_code else r.responses.extend(refusals))
