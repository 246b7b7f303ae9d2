"""ShareFetch: acknowledge records of a queue, and lock the next ones.

v2 adds an exact limit on records, and renewing locks, which a request does without fetching.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cache, partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.share_fetch import (
    AcknowledgementBatch,
    AcquiredRecords,
    LeaderIdAndEpoch,
    NodeEndpoint,
    PartitionData,
    ShareFetchableTopicResponse,
    ShareFetchRequest,
    ShareFetchResponse,
)
from millweir.security.acls import Operation
from millweir.server.access.quotas import FETCH
from millweir.server.metadata.image import PartitionKey
from millweir.server.metadata.settings.shares import LOCK_DURATION_MS
from millweir.server.node.call import Call, Reply
from millweir.server.node.client_quotas import ClientQuotas
from millweir.server.node.cluster_view import LeaderHints
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.guard import GROUP_DENIED, TOPIC_DENIED, Guard, refusal, split
from millweir.server.node.shares.acknowledging import MAX_ELEMENTS, Acknowledging, leader_hint
from millweir.server.node.shares.delayed_share_fetch import RECORD_LIMIT_MODE, DelayedShareFetch
from millweir.server.node.shares.service import ShareService
from millweir.server.node.shares.source import group_setting
from millweir.server.shares.sessions import CLOSE_EPOCH, OPEN_EPOCH, ShareSession

Named = list[tuple[PartitionKey, list[AcknowledgementBatch]]]

_MAX_UNKNOWN = 10_000


def endpoint(env: Environment, quotas: ClientQuotas, shares: ShareService) -> Endpoint:
    return Endpoint(
        ShareFetchRequest,
        1,
        2,
        partial(handle, env, quotas, shares),
        partial(authorize, shares),
        max_elements=MAX_ELEMENTS,
    )


async def handle(
    env: Environment,
    quotas: ClientQuotas,
    shares: ShareService,
    call: Call,
    request: ShareFetchRequest,
) -> ShareFetchResponse:
    named = [
        ((topic.topic_id, partition.partition_index), partition.acknowledgement_batches)
        for topic in request.topics
        for partition in topic.partitions
    ]
    try:
        session = _session(shares, call, request, named)
        _check_unknown_partitions(env, shares, session, named)
    except KafkaError as error:
        return ShareFetchResponse(error_code=error.code, error_message=error.message)

    acknowledged = (each for each in named if each[1])
    acknowledging = Acknowledging(env, shares, call, session)
    await acknowledging.apply(acknowledged, renews=request.is_renew_ack)
    results = _Results({key: PartitionData(key[1]) for key, _ in named})
    if request.share_session_epoch == CLOSE_EPOCH:
        shares.end_session(session)
    else:
        await _update_partitions(shares, call, session, request, named)
        # With no room for records it only acknowledges or renews, and does not wait.
        if request.max_bytes > 0 and request.max_records > 0:
            await _fetch(env, quotas, shares, call, request, session, results)
    for key, outcome in (await acknowledging.outcomes()).items():
        results[key].acknowledge_error_code, results[key].acknowledge_error_message = outcome
    return await _respond(env, quotas, call, session, results)


class _Results(dict[PartitionKey, PartitionData]):
    def __missing__(self, key: PartitionKey) -> PartitionData:
        data = self[key] = PartitionData(key[1])
        return data


def _session(
    shares: ShareService, call: Call, request: ShareFetchRequest, named: Named
) -> ShareSession:
    epoch = request.share_session_epoch
    limits = (request.max_bytes, request.min_bytes, request.max_records, request.max_wait_ms)
    if request.is_renew_ack and any(limits):
        problem = "A request that renews locks fetches nothing, so its limits must be 0."
    elif not 0 <= request.share_acquire_mode <= RECORD_LIMIT_MODE:
        problem = f"There is no acquire mode {request.share_acquire_mode}."
    elif epoch != OPEN_EPOCH:
        return shares.sessions.resume(request.group_id, request.member_id, epoch)
    elif any(batches for _, batches in named):
        problem = "A request that opens a session has nothing to acknowledge."
    else:
        return shares.open_session(call.connection, request.group_id, request.member_id)
    raise KafkaError(ErrorCode.INVALID_REQUEST, problem)


def _check_unknown_partitions(
    env: Environment, shares: ShareService, session: ShareSession, named: Named
) -> None:
    """A session keeps those that this node has yet to hear of, so they need a bound."""
    new = {key for key, _ in named if key not in session.partitions}
    known = env.image.partition
    if new and sum(known(*key) is None for key in (*new, *session.partitions)) > _MAX_UNKNOWN:
        shares.end_session(session)
        message = f"The session names more than {_MAX_UNKNOWN} partitions that do not exist."
        raise KafkaError(ErrorCode.INVALID_REQUEST, message)


async def _update_partitions(
    shares: ShareService,
    call: Call,
    session: ShareSession,
    request: ShareFetchRequest,
    named: Named,
) -> None:
    for key, _ in named:
        if key not in session.partitions:
            session.partitions[key], work = None, 1
            with suppress(KafkaError):  # The fetch will meet it again, and report it.
                queue = shares.queue(session.group_id, key)
                queue.confirm()
                work = queue.work
            await call.step(work)
    for topic in request.forgotten_topics_data:
        for index in topic.partitions:
            session.partitions.pop((topic.topic_id, index), None)


async def _fetch(
    env: Environment,
    quotas: ClientQuotas,
    shares: ShareService,
    call: Call,
    request: ShareFetchRequest,
    session: ShareSession,
    results: _Results,
) -> None:
    fetch = DelayedShareFetch(env, quotas, shares, call, request, session)
    for key, delivery in (await fetch.take()).items():
        results[key].records = delivery.records
        results[key].acquired_records = [
            AcquiredRecords(run.first, run.last, run.deliveries) for run in delivery.runs
        ]
    for key, code in fetch.errors.items():
        results[key].error_code = code


async def _respond(
    env: Environment, quotas: ClientQuotas, call: Call, session: ShareSession, results: _Results
) -> ShareFetchResponse:
    hints = LeaderHints(env, call)
    topics: dict[bytes, list[PartitionData]] = {}
    for key, data in results.items():
        if code := data.error_code or data.acknowledge_error_code:
            data.current_leader = LeaderIdAndEpoch(*leader_hint(env, hints, key, code))
        topics.setdefault(key[0], []).append(data)
        await call.step()
    return ShareFetchResponse(
        throttle_time_ms=quotas.charge(
            call, FETCH, sum(len(data.records) for data in results.values())
        ),
        acquisition_lock_timeout_ms=group_setting(env, session.group_id, LOCK_DURATION_MS),
        responses=[ShareFetchableTopicResponse(*each) for each in topics.items()],
        node_endpoints=[NodeEndpoint(*found) for found in hints.endpoints.values()],
    )


def authorize(shares: ShareService, guard: Guard, request: ShareFetchRequest) -> Reply:
    def may_read(topic_id: bytes) -> bool:
        return guard.topic_by_id(Operation.READ, topic_id)

    if not guard.group(Operation.READ, request.group_id or ""):
        return refusal(request, GROUP_DENIED)
    refused, epoch = shares.refused_topics(guard.call.connection), request.share_session_epoch
    if epoch == OPEN_EPOCH:
        refused.clear()
    elif epoch > OPEN_EPOCH and any(map(may_read, refused)):
        # The worker takes them to be in its session. In a new one it will name them again.
        refused.clear()
        return refusal(request, ErrorCode.SHARE_SESSION_NOT_FOUND)

    may_read_now = cache(may_read)
    request.topics, denied = split(request.topics, lambda topic: may_read_now(topic.topic_id))
    acknowledges = {
        (topic.topic_id, each.partition_index): bool(each.acknowledgement_batches)
        for topic in denied
        for each in topic.partitions
    }
    # Before the fetch: records that were locked and then withheld would use up their deliveries.
    sessions = shares.sessions
    if epoch != OPEN_EPOCH and (session := sessions.find(request.group_id, request.member_id)):
        for key in [key for key in session.partitions if not may_read_now(key[0])]:
            del session.partitions[key]
            acknowledges.setdefault(key, False)
    refusals: dict[bytes, list[PartitionData]] = {}
    for (topic_id, index), acknowledged in acknowledges.items():
        data = PartitionData(index, TOPIC_DENIED, None, TOPIC_DENIED * acknowledged)
        refusals.setdefault(topic_id, []).append(data)
    refused.update(refusals)

    def amend(response: ShareFetchResponse) -> None:
        if not response.error_code:
            # An id that was no topic's when the fetch began may be one's by now.
            response.responses = [each for each in response.responses if may_read(each.topic_id)]
            response.responses += [ShareFetchableTopicResponse(*each) for each in refusals.items()]

    return guard.serve(request, amend)
