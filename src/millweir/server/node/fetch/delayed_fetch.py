"""Delayed fetch: replies at once if there are enough bytes, else when there are or time is up.

Consumers read below the high watermark, or the last stable offset; followers read to the end.
One that needs the disk waits for it off the loop, even past its time. One of many partitions is
served in steps. Only the reply that goes out has its batches checked. What is only in the bucket
is `HistoryFetch`'s.
"""

from __future__ import annotations

from collections.abc import Callable

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.fetch import (
    AbortedTransaction,
    EpochEndOffset,
    FetchableTopicResponse,
    FetchPartition,
    FetchRequest,
    FetchResponse,
    LeaderIdAndEpoch,
    NodeEndpoint,
    PartitionData,
)
from millweir.records.lost import notice
from millweir.server.access.quotas import FETCH
from millweir.server.log.log import Log
from millweir.server.log.segment import NotCached
from millweir.server.metadata.settings.node import FETCH_MAX_BYTES
from millweir.server.node.call import Call
from millweir.server.node.client_quotas import ClientQuotas
from millweir.server.node.cluster_view import LeaderHints
from millweir.server.node.environment import Environment
from millweir.server.node.fetch.checks import PartitionRead, check_reads
from millweir.server.node.fetch.history_fetch import HistoryFetch
from millweir.server.node.fetch.sessions import FetchSession, SessionPartition
from millweir.server.node.fetch.throttle import ReplicationThrottle
from millweir.server.node.storage.cold_reads import MAX_WARMINGS
from millweir.server.pending import Pending
from millweir.server.ports import Timer
from millweir.server.replica.replica import Replica
from millweir.server.replica.replicas import Replicas
from millweir.server.tasks import spawn

READ_COMMITTED = 1

_MAX_COPIED = 4 << 20  # small reads sit in memory until sent; large ones stay in their files
_IN_MEMORY = (bytes, memoryview)
_RECHECK_MS = 5  # how often a fetch that has some bytes, but too few, counts them again
_THROTTLED_RECHECK_MS = 50
_MAX_FREED_AT_ONCE = 1000
_NOT_HERE = (ErrorCode.OFFSET_OUT_OF_RANGE, ErrorCode.OFFSET_MOVED_TO_TIERED_STORAGE)
_READ_WORK = 4  # of one partition, as `Call.step` counts


def follower_of(request: FetchRequest) -> int:
    """The fetching replica's id, or a negative number for a consumer."""
    return max(request.replica_id, request.replica_state.replica_id)


class DelayedFetch:
    __slots__ = (
        "_call",
        "_cold",
        "_committed_only",
        "_deadline",
        "_delay_ms",
        "_env",
        "_follower",
        "_history",
        "_is_busy",
        "_is_due",
        "_is_late",
        "_max_bytes",
        "_missed",
        "_quotas",
        "_reads",
        "_replicas",
        "_reply",
        "_request",
        "_session",
        "_throttle",
        "_throttled_bytes",
        "_warmings",
    )

    def __init__(
        self,
        env: Environment,
        replicas: Replicas,
        quotas: ClientQuotas,
        call: Call,
        request: FetchRequest,
        session: FetchSession,
        throttle: ReplicationThrottle,
    ) -> None:
        self._env = env
        self._replicas = replicas
        self._quotas = quotas
        self._call = call
        self._request = request
        self._session = session
        self._throttle = throttle
        self._reads: list[PartitionRead] = []
        self._is_busy = False
        self._missed = False  # a reason to look came while it was looking
        self._follower = follower_of(request)
        self._committed_only = request.isolation_level == READ_COMMITTED and self._follower < 0
        self._max_bytes = min(request.max_bytes, env.settings[FETCH_MAX_BYTES])
        if self._follower < 0 and (rate := quotas.rate(call, FETCH)):
            self._max_bytes = int(min(self._max_bytes, rate))
        self._reply: Pending[FetchResponse] = Pending()
        self._deadline: Timer | None = None
        self._is_due = False
        self._is_late = False
        self._cold: list[Callable[[], object]] = []  # reads that a thread is making for it
        self._warmings = 0
        self._history: HistoryFetch | None = None
        self._delay_ms = 0
        self._throttled_bytes = 0

    @property
    def _may_wait(self) -> bool:
        return self._warmings >= MAX_WARMINGS

    def serve(self) -> Pending[FetchResponse]:
        # Before the first look: noting a follower's progress can itself change other partitions.
        self._session.on_change = self._on_change
        self._attempt(last=self._request.max_wait_ms <= 0 or not self._session.partitions)
        if not self._reply.done:
            clock = self._call.clock
            self._deadline = clock.call_later(max(self._request.max_wait_ms, 0), self._expire)
            self._call.on_abandon(self._abandon)
        return self._reply

    def _on_change(self, entry: SessionPartition, replica: Replica) -> None:
        wanted = entry.wanted
        if not self._is_due and (
            wanted.fetch_offset < self._limit(replica)
            or not replica.is_leader
            or wanted.current_leader_epoch not in (-1, replica.leader_epoch)
            or self._must_tell_start(entry, replica.log.partition_start)
        ):
            self._look_again(self._delay_ms)

    def _look_again(self, delay_ms: int) -> None:
        self._is_due = True
        if delay_ms:
            self._call.clock.call_later(delay_ms, self._wake)
        else:
            self._call.clock.call_soon(self._wake)

    def _wake(self) -> None:
        self._is_due = False
        self._attempt(last=False)

    def _on_history(self) -> None:
        if not self._is_due and not self._reply.done:
            self._look_again(0)

    def _expire(self) -> None:
        self._attempt(last=True)

    def _abandon(self) -> None:
        if not self._reply.done:
            self._finish()
            self._reply.resolve(FetchResponse())

    def _finish(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
        # Or each fetch would be a cycle, and the garbage collector's pauses would show in the p99.
        self._deadline = self._history = None
        self._call.clear_abandon()
        self._session.on_change = None
        if not self._session.id:
            self._session.close()

    def _attempt(self, *, last: bool) -> None:
        self._is_late |= last
        if self._is_busy:
            self._missed = True
        elif not self._reply.done and not self._cold:
            self._is_busy, self._missed = True, False
            spawn(self._call.clock, self._look())

    async def _look(self) -> None:
        session = self._session
        partitions, session.changed = session.changed, {}
        response = None
        try:
            found, size, urgent = await self._read_all(partitions)
            enough = size >= min(self._request.min_bytes, max(self._max_bytes, 1))
            is_late = self._is_late
            if (history := self._history) is not None:
                urgent |= history.has_records
                is_late &= size > 0 or not history.is_worth_waiting
            if not self._cold and not self._reply.done and (is_late or urgent or enough):
                response = await self._respond(found, size)
                if self._reads:
                    await check_reads(self._call.clock, self._reads)
                if self._call.is_large:
                    await self._let_go(found, partitions)
        except Exception as error:
            self._finish()
            self._reply.fail(error)
        self._is_busy, self._reads = False, []
        if self._reply.done:
            return
        if response is not None:
            self._finish()
            return self._reply.resolve(response)
        session.changed = partitions | session.changed
        if self._cold:
            self._warmings += 1
            self._env.disk.run(self._warm).then(self._on_warm)
        else:
            self._delay_ms = _RECHECK_MS if size else 0
            if self._missed and not self._is_due:
                self._look_again(self._delay_ms)

    async def _let_go(
        self,
        found: list[tuple[SessionPartition, PartitionData]],
        partitions: dict[SessionPartition, None],
    ) -> None:
        """Free a large fetch's objects in steps, since all at once would take a long turn."""
        while found:
            del found[-_MAX_FREED_AT_ONCE:]
            await self._call.step(_MAX_FREED_AT_ONCE // 10)
        for table in partitions, {} if self._session.id else self._session.partitions:
            while table:
                table.popitem()
                await self._call.step()

    def _warm(self) -> None:
        for read in self._cold:
            read()

    def _on_warm(self, job: Pending[None]) -> None:
        if job.error is not None:
            self._warmings = MAX_WARMINGS  # so that the partition meets the error itself
        self._cold = []
        self._attempt(last=False)

    async def _read_all(
        self, partitions: dict[SessionPartition, None]
    ) -> tuple[list[tuple[SessionPartition, PartitionData]], int, bool]:
        """Each partition's data, their size, and whether it must go out whatever its size."""
        found = []
        size = copied = self._throttled_bytes = 0
        urgent = False
        for entry in partitions:
            await self._call.step(_READ_WORK + (self._history.take_work() if self._history else 0))
            if self._reply.done:
                break
            room = self._max_bytes - size if copied < _MAX_COPIED else 0
            try:
                data = self._read(entry, room, is_first=not size)
            except NotCached as cold:
                self._cold.append(cold.warm)
                size += min(room, max(entry.wanted.partition_max_bytes, 1))  # it may take that much
                continue
            except KafkaError as error:
                data = self._refusal(entry, error.code)
            except OSError:
                data = self._refusal(entry, ErrorCode.KAFKA_STORAGE_ERROR)
            found.append((entry, data))
            size += len(data.records)
            if type(data.records) in _IN_MEMORY:
                copied += len(data.records)
            urgent = (
                urgent
                or data.error_code != 0
                or data.diverging_epoch.end_offset >= 0
                or self._must_tell_start(entry, data.log_start_offset)
            )
        return found, size, urgent or copied >= _MAX_COPIED

    def _must_tell_start(self, entry: SessionPartition, start_offset: int) -> bool:
        # DeleteRecords waits until the followers have heard.
        if self._follower < 0 or entry.wanted.log_start_offset >= start_offset:
            return False
        return entry.told is None or entry.told[2] != start_offset

    def _limit(self, replica: Replica) -> int:
        if self._follower >= 0:
            return replica.log.end_offset
        return replica.last_stable_offset if self._committed_only else replica.high_watermark

    def _leader(self, entry: SessionPartition) -> Replica:
        wanted, replica = entry.wanted, entry.replica
        if replica is not None and replica.is_leader:
            replica.check_leader(wanted.current_leader_epoch)
            return replica
        if self._session.uses_ids:
            topic = self._env.image.topics_by_id.get(entry.topic_id)
            if topic is None:
                raise KafkaError(ErrorCode.UNKNOWN_TOPIC_ID)
            entry.topic = topic.name
        replica = self._replicas.leader(entry.topic, wanted.partition, wanted.current_leader_epoch)
        self._session.bind(entry, replica)
        return replica

    def _read(self, entry: SessionPartition, room: int, *, is_first: bool) -> PartitionData:
        replica = self._leader(entry)
        wanted, log = entry.wanted, replica.log
        offset = wanted.fetch_offset
        if self._follower >= 0:
            self._check_follower(replica, wanted)
        divergence = _divergence(replica, wanted) if wanted.last_fetched_epoch >= 0 else None
        is_local = offset >= log.start_offset
        if divergence is None:
            if offset > log.end_offset or (not is_local and offset < log.partition_start):
                raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE)
            if self._follower >= 0:
                if not is_local:
                    raise KafkaError(ErrorCode.OFFSET_MOVED_TO_TIERED_STORAGE)
                broker_epoch = self._request.replica_state.replica_epoch
                replica.note_fetch(self._follower, broker_epoch, wanted.log_start_offset, offset)
        data = PartitionData(
            wanted.partition,
            0,
            replica.high_watermark,
            replica.last_stable_offset,
            log.partition_start,
            aborted_transactions=[] if self._committed_only else None,
        )
        limit = self._limit(replica)
        if divergence is not None:
            data.diverging_epoch = divergence
        elif offset < limit and (room > 0 or is_first):
            max_bytes = max(0, min(room, wanted.partition_max_bytes))
            if not is_local:
                self._history = self._history or HistoryFetch(self._call, self._on_history)
                self._history.fill(data, replica, offset, limit, max_bytes, is_first)
                return data
            listed = log.config.leader_replication_throttled_replicas
            if self._call.connection.wants_notices and (lost := log.contents.next_lost(offset)):
                if lost.start == offset:
                    data.records = notice(range(offset, min(lost.stop, limit)))
                    return data
                limit = min(limit, lost.start)
            if (
                listed
                and self._follower >= 0
                and self._throttle.covers(replica, listed, self._follower)
            ):
                self._read_throttled(replica, data, offset, max_bytes, is_first)
            else:
                self._fill(data, replica.log, offset, limit, max_bytes, is_first)
            if self._committed_only and data.records:
                aborted = log.aborted(offset, limit, len(data.records), self._may_wait)
                data.aborted_transactions = [AbortedTransaction(*each) for each in aborted]
        return data

    def _fill(
        self, data: PartitionData, log: Log, offset: int, limit: int, max_bytes: int, is_first: bool
    ) -> None:
        if span := log.locate(offset, max_bytes, limit, min_one=is_first, wait=self._may_wait):
            data.records = log.chunk(span)
            self._reads.append(PartitionRead(data, log, span))

    def _read_throttled(
        self, replica: Replica, data: PartitionData, offset: int, max_bytes: int, is_first: bool
    ) -> None:
        room = self._throttle.rate - self._throttled_bytes
        if room > 0 and not self._throttle.wait_ms():
            limit = self._limit(replica)
            self._fill(data, replica.log, offset, limit, min(max_bytes, room), is_first)
            self._throttled_bytes += len(data.records)
        else:
            self._call.clock.call_later(_THROTTLED_RECHECK_MS, self._wake_if_idle)

    def _wake_if_idle(self) -> None:
        if not self._is_due and not self._reply.done:
            self._look_again(_THROTTLED_RECHECK_MS)

    def _check_follower(self, replica: Replica, wanted: FetchPartition) -> None:
        if self._follower not in replica.state.replicas or self._follower == self._env.node_id:
            if wanted.current_leader_epoch >= 0:
                raise KafkaError(ErrorCode.UNKNOWN_LEADER_EPOCH)
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)

    def _refusal(self, entry: SessionPartition, code: ErrorCode) -> PartitionData:
        data = PartitionData(entry.wanted.partition, code, -1, aborted_transactions=None)
        if code in _NOT_HERE and self._follower >= 0 and entry.replica:
            data.log_start_offset = entry.replica.log.partition_start  # where to start over
        return data

    async def _respond(
        self, found: list[tuple[SessionPartition, PartitionData]], size: int
    ) -> FetchResponse:
        session = self._session
        response = FetchResponse(session_id=session.id)
        topics = response.responses
        served = []
        for entry, data in found:
            await self._call.step()
            offsets = (data.high_watermark, data.last_stable_offset, data.log_start_offset)
            has_news = data.records or data.error_code or data.diverging_epoch.end_offset >= 0
            if has_news or offsets != entry.told:
                entry.told = offsets
                if not topics or (topics[-1].topic, topics[-1].topic_id) != (
                    entry.topic,
                    entry.topic_id,
                ):
                    topics.append(FetchableTopicResponse(entry.topic, entry.topic_id, []))
                topics[-1].partitions.append(data)
                if data.error_code:
                    self._add_hint(response, entry, data)
            if has_news:
                served.append(entry)
                if self._follower < 0 and entry.replica:
                    entry.replica.traffic.bytes_out += len(data.records)
            elif entry.replica and entry.wanted.fetch_offset < self._limit(entry.replica):
                session.changed[entry] = None  # there was no room for it: it goes first next time
        for entry in served if session.id else ():
            await self._call.step()
            session.changed.pop(entry, None)
            session.changed[entry] = None
        if self._follower < 0:
            response.throttle_time_ms = self._quotas.charge(self._call, FETCH, size)
        elif self._throttled_bytes:
            self._throttle.spend(self._throttled_bytes)
        return response

    def _add_hint(
        self, response: FetchResponse, entry: SessionPartition, data: PartitionData
    ) -> None:
        if self._call.version >= 16:
            hints = LeaderHints(self._env, self._call)
            leader = hints.leader_of(entry.topic, data.partition_index, data.error_code)
            data.current_leader = LeaderIdAndEpoch(*leader)
            for found in hints.endpoints.values():
                if NodeEndpoint(*found) not in response.node_endpoints:
                    response.node_endpoints.append(NodeEndpoint(*found))


def _divergence(replica: Replica, wanted: FetchPartition) -> EpochEndOffset | None:
    """Where the reader's log and ours last agree, if it has gone another way since."""
    log = replica.log
    if wanted.last_fetched_epoch == replica.leader_epoch and wanted.fetch_offset <= log.end_offset:
        return None
    epoch, end_offset = log.end_of_epoch(wanted.last_fetched_epoch)
    if end_offset < 0 or wanted.fetch_offset < log.partition_start:
        raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE)
    if epoch < wanted.last_fetched_epoch or end_offset < wanted.fetch_offset:
        return EpochEndOffset(epoch, end_offset)
    return None
