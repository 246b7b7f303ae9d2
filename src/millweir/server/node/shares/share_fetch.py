"""ShareFetch: acknowledge records of a queue, and lock the next ones.

v2 adds an exact limit on records, and renewing locks, which a request does without fetching.
"""

from __future__ import annotations

from contextlib import suppress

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
from millweir.server.access.quotas import FETCH
from millweir.server.metadata.image import PartitionKey
from millweir.server.metadata.settings.shares import LOCK_DURATION_MS
from millweir.server.node.call import Call, serves
from millweir.server.node.leader_hints import LeaderHints
from millweir.server.node.shares.acknowledging import MAX_ELEMENTS, Acknowledging, leader_hint
from millweir.server.node.shares.fetching import RECORD_LIMIT_MODE, ShareFetch
from millweir.server.node.shares.service import ShareService
from millweir.server.node.shares.source import group_setting
from millweir.server.shares.sessions import CLOSE_EPOCH, OPEN_EPOCH, ShareSession

Named = list[tuple[PartitionKey, list[AcknowledgementBatch]]]

_MAX_UNKNOWN = 10_000


@serves(ShareFetchRequest, 1, 2, max_elements=MAX_ELEMENTS)
async def handle(call: Call, request: ShareFetchRequest) -> ShareFetchResponse:
    service = call.node.service(ShareService)
    named = [
        ((topic.topic_id, partition.partition_index), partition.acknowledgement_batches)
        for topic in request.topics
        for partition in topic.partitions
    ]
    try:
        session = _session(call, request, named)
        _check_unknown_partitions(call, session, named)
    except KafkaError as error:
        return ShareFetchResponse(error_code=error.code, error_message=error.message)

    acknowledged = (each for each in named if each[1])
    acknowledging = Acknowledging(call, session)
    await acknowledging.apply(acknowledged, renews=request.is_renew_ack)
    results = _Results({key: PartitionData(key[1]) for key, _ in named})
    if request.share_session_epoch == CLOSE_EPOCH:
        service.end_session(session)
    else:
        await _update_partitions(call, service, session, request, named)
        # With no room for records it only acknowledges or renews, and does not wait.
        if request.max_bytes > 0 and request.max_records > 0:
            await _fetch(call, request, session, results)
    for key, outcome in (await acknowledging.outcomes()).items():
        results[key].acknowledge_error_code, results[key].acknowledge_error_message = outcome
    return await _respond(call, session, results)


class _Results(dict[PartitionKey, PartitionData]):
    def __missing__(self, key: PartitionKey) -> PartitionData:
        data = self[key] = PartitionData(key[1])
        return data


def _session(call: Call, request: ShareFetchRequest, named: Named) -> ShareSession:
    service, epoch = call.node.service(ShareService), request.share_session_epoch
    limits = (request.max_bytes, request.min_bytes, request.max_records, request.max_wait_ms)
    if request.is_renew_ack and any(limits):
        problem = "A request that renews locks fetches nothing, so its limits must be 0."
    elif not 0 <= request.share_acquire_mode <= RECORD_LIMIT_MODE:
        problem = f"There is no acquire mode {request.share_acquire_mode}."
    elif epoch != OPEN_EPOCH:
        return service.sessions.resume(request.group_id, request.member_id, epoch)
    elif any(batches for _, batches in named):
        problem = "A request that opens a session has nothing to acknowledge."
    else:
        return service.open_session(call.connection, request.group_id, request.member_id)
    raise KafkaError(ErrorCode.INVALID_REQUEST, problem)


def _check_unknown_partitions(call: Call, session: ShareSession, named: Named) -> None:
    """A session keeps those that this node has yet to hear of, so they need a bound."""
    new = {key for key, _ in named if key not in session.partitions}
    known = call.node.image.partition
    if new and sum(known(*key) is None for key in (*new, *session.partitions)) > _MAX_UNKNOWN:
        call.node.service(ShareService).end_session(session)
        message = f"The session names more than {_MAX_UNKNOWN} partitions that do not exist."
        raise KafkaError(ErrorCode.INVALID_REQUEST, message)


async def _update_partitions(
    call: Call,
    service: ShareService,
    session: ShareSession,
    request: ShareFetchRequest,
    named: Named,
) -> None:
    for key, _ in named:
        if key not in session.partitions:
            session.partitions[key], work = None, 1
            with suppress(KafkaError):  # The fetch will meet it again, and report it.
                queue = service.queue(session.group_id, key)
                queue.confirm()
                work = queue.work
            await call.step(work)
    for topic in request.forgotten_topics_data:
        for index in topic.partitions:
            session.partitions.pop((topic.topic_id, index), None)


async def _fetch(
    call: Call, request: ShareFetchRequest, session: ShareSession, results: _Results
) -> None:
    fetch = ShareFetch(call, request, session)
    for key, delivery in (await fetch.take()).items():
        results[key].records = delivery.records
        results[key].acquired_records = [
            AcquiredRecords(run.first, run.last, run.deliveries) for run in delivery.runs
        ]
    for key, code in fetch.errors.items():
        results[key].error_code = code


async def _respond(call: Call, session: ShareSession, results: _Results) -> ShareFetchResponse:
    hints = LeaderHints(call)
    topics: dict[bytes, list[PartitionData]] = {}
    for key, data in results.items():
        if code := data.error_code or data.acknowledge_error_code:
            data.current_leader = LeaderIdAndEpoch(*leader_hint(call.node, hints, key, code))
        topics.setdefault(key[0], []).append(data)
        await call.step()
    return ShareFetchResponse(
        throttle_time_ms=call.charge(FETCH, sum(len(data.records) for data in results.values())),
        acquisition_lock_timeout_ms=group_setting(call.node, session.group_id, LOCK_DURATION_MS),
        responses=[ShareFetchableTopicResponse(*each) for each in topics.items()],
        node_endpoints=[NodeEndpoint(*found) for found in hints.endpoints.values()],
    )
