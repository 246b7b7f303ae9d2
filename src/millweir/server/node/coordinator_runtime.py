"""The coordinator runtime: runs one coordinator on one partition, for one leader epoch.

Invariants:
- No operation runs before the whole log is replayed and committed.
- No reply, an error included, leaves before all that was written ahead of it is committed.
- No reply leaves in the middle of an operation, so a caller cannot re-enter the machine.
- The committed offset never passes the written one, and neither goes back.
- A write that is refused or slow to commit is logged, with its cause.
- Closing answers every caller and ends every timer.
"""

from __future__ import annotations

import logging
import re
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from millweir.failure import MillweirError
from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.records.batch import BatchHeader, headers
from millweir.records.build import Record, build_batch, build_marker
from millweir.records.chunks import Bytes
from millweir.records.errors import BadBatch
from millweir.records.read import read_marker, read_records
from millweir.server.coordination import (
    MAX_WRITE_BYTES,
    NO_PRODUCER,
    RETRY_MS,
    WARNING_INTERVAL_MS,
    CoordinatorRecord,
    CoordinatorState,
    Journal,
    ProducerIdAndEpoch,
)
from millweir.server.log.segment import DamagedSegment
from millweir.server.node.storage.checked_reads import read_sound
from millweir.server.pending import Pending
from millweir.server.ports import Clock, Disk, Timer
from millweir.server.replica.replica import Replica
from millweir.server.tasks import sleep, spawn

M = TypeVar("M", bound=CoordinatorState)
T = TypeVar("T")

logger = logging.getLogger(__name__)

WAIT_LIMIT_MS = 5000
"""How long a caller waits for the load, or for a commit, before it is told to try again."""
REPAIR_POLL_MS = 200
LOAD_READ_BYTES = 256 * 1024
LOAD_RECORDS_PER_TURN = 250
"""Each KiB counts as one more."""
MAX_REPLIES_PER_TURN = 200

_WRITE_ERRORS = {
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION: ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.NOT_ENOUGH_REPLICAS: ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.NOT_LEADER_OR_FOLLOWER: ErrorCode.NOT_COORDINATOR,
    ErrorCode.KAFKA_STORAGE_ERROR: ErrorCode.NOT_COORDINATOR,
    ErrorCode.MESSAGE_TOO_LARGE: ErrorCode.UNKNOWN_SERVER_ERROR,
    ErrorCode.RECORD_LIST_TOO_LARGE: ErrorCode.UNKNOWN_SERVER_ERROR,
}


class _Waiter(NamedTuple):
    end_offset: int
    deadline_ms: float
    reply: Pending[Any]
    proceed: Callable[[], object]


class CoordinatorRuntime(Generic[M]):
    """Runs a machine's operations, and is that machine's `Journal`."""

    def __init__(
        self,
        clock: Clock,
        disk: Disk,
        replica: Replica,
        build: Callable[[Journal], M],
        on_broken: Callable[[CoordinatorRuntime[M]], object],
    ) -> None:
        self.partition = replica.index
        self.epoch = replica.leader_epoch
        self.replica = replica
        self.loaded = False
        self.closed = False
        self._clock = clock
        self._disk = disk
        self._on_broken = on_broken
        self._written = replica.log.end_offset
        self._committed = -1
        self._busy = False
        self._answered: list[tuple[Pending[Any], Pending[Any]]] = []
        self._parked: dict[Pending[Any], None] = {}
        self._waiters: deque[_Waiter] = deque()
        self._waiter_timer: Timer | None = None
        self._actions: deque[tuple[int, Callable[[], object]]] = deque()
        self._timers: dict[Hashable, Timer] = {}
        self._ready: deque[Callable[[], object]] = deque()
        self._replying = False
        self._quiet_until: dict[Hashable, float] = {}
        self.machine = build(self)

    @property
    def is_at_rest(self) -> bool:
        """Whether all that the machine holds is committed, so that it may be read directly."""
        return self._committed >= self._written and not self._busy and not self.closed

    @property
    def _name(self) -> str:
        return f"{self.replica.topic}-{self.partition}"

    def load(self) -> None:
        spawn(self._clock, self._load())

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        for timer in (*self._timers.values(), self._waiter_timer):
            if timer is not None:
                timer.cancel()
        replies = [waiter.reply for waiter in self._waiters]
        replies += [reply for reply, _ in self._answered]
        replies += self._parked
        for queue in (self._timers, self._waiters, self._answered, self._parked, self._actions):
            queue.clear()
        for reply in replies:
            reply.fail(KafkaError(ErrorCode.NOT_COORDINATOR))

    def run(self, operation: Callable[[M], T | Pending[T]]) -> Pending[T]:
        reply: Pending[T] = Pending()
        start = partial(self._start, operation, reply)
        if self.loaded:
            start()
        else:
            self._wait(reply, start)
        return reply

    def write_marker(
        self, producer: ProducerIdAndEpoch, coordinator_epoch: int, commit: bool
    ) -> None:
        """End a transaction in the log and in the machine. Only inside an operation."""
        self._append(build_marker(*producer, coordinator_epoch, commit, self.wall_ms()), b"marker")
        self.machine.replay_marker(producer.id, commit)

    # The journal.

    def wall_ms(self) -> int:
        return self._clock.wall_ms()

    def monotonic_ms(self) -> float:
        return self._clock.monotonic_ms()

    def write(
        self, entries: Sequence[CoordinatorRecord], producer: ProducerIdAndEpoch | None = None
    ) -> int:
        if not entries:
            return self._written
        size = sum(len(key) + len(value or b"") for key, value in entries)
        if size > MAX_WRITE_BYTES:
            cause = f"it is too large: {size} bytes, and a coordinator's limit is {MAX_WRITE_BYTES}"
            raise self._refusal(entries[0].key, KafkaError(ErrorCode.MESSAGE_TOO_LARGE, cause))
        producer_id, producer_epoch = producer or (NO_PRODUCER, -1)
        batch = build_batch(
            [Record(key, value) for key, value in entries],
            timestamp=self.wall_ms(),
            producer_id=producer_id,
            producer_epoch=producer_epoch,
            base_sequence=-1 if producer is None else 0,
            transactional=producer is not None,
        )
        return self._append(batch, entries[0].key)

    def after_commit(self, action: Callable[[], object]) -> None:
        if self._committed >= self._written:
            self._clock.call_soon(partial(self._act, object(), action))
        else:
            self._actions.append((self._written, action))

    def schedule(self, key: Hashable, delay_ms: float, action: Callable[[], object]) -> None:
        self.cancel(key)
        if not self.closed:
            self._timers[key] = self._clock.call_later(delay_ms, partial(self._act, key, action))

    def cancel(self, key: Hashable) -> None:
        timer = self._timers.pop(key, None)
        if timer is not None:
            timer.cancel()

    def compute(self, job: Callable[[], T], action: Callable[[T], object]) -> None:
        self._disk.run(job).then(lambda done: self._act(object(), lambda: action(done.result())))

    # Loading.

    async def _load(self) -> None:
        try:
            await self._replay_log()
        except (MillweirError, BadBatch, OSError) as error:
            # Serving part of the state would hand out old offsets as if they were the latest.
            logger.error("cannot coordinate %s, whose log does not load: %s", self._name, error)
            self.close()
            return
        if self.closed:
            return
        if await self.replica.committed(self._written) != ErrorCode.NONE:
            self._break()
        elif not self.closed:
            self._committed = self._written
            self.loaded = True
            early, self._waiters = self._waiters, deque()
            self._act(object(), self.machine.on_loaded)
            for waiter in early:
                waiter.proceed()

    async def _replay_log(self) -> None:
        log = self.replica.log
        offset, budget = 0, LOAD_RECORDS_PER_TURN
        while not self.closed and (offset := max(offset, log.start_offset)) < self._written:
            data = await self._read_sound(offset)
            if data is None:
                # The scrub has been told, and will repair these offsets or give them up.
                await sleep(self._clock, REPAIR_POLL_MS)
                continue
            if not data:
                return
            for position, header in headers(data):
                for work in self._replay_batch(data, position, header):
                    budget -= work
                    if budget <= 0:
                        budget = LOAD_RECORDS_PER_TURN
                        await sleep(self._clock, 0)
                    if self.closed:
                        return
                offset = header.last_offset + 1

    async def _read_sound(self, offset: int) -> bytes | None:
        """Batches from the offset on, or None if the disk has damaged them."""
        log = self.replica.log
        try:
            return await read_sound(
                self._disk, log, offset, LOAD_READ_BYTES, self._written, min_one=True
            )
        except (KafkaError, DamagedSegment):
            return None

    def _replay_batch(self, data: Bytes, position: int, header: BatchHeader) -> Iterator[int]:
        yield 1
        if header.count == 0:
            return
        if header.is_control:
            commit, _ = read_marker(data, position, header)
            self.machine.replay_marker(header.producer_id, commit)
            return
        producer_id = header.producer_id if header.is_transactional else NO_PRODUCER
        for record in read_records(data, position, header):
            if record.key is not None:
                self.machine.replay(
                    CoordinatorRecord(record.key, record.value), record.offset, producer_id
                )
            yield 1 + len(record.value or b"") // 1024

    # Operations.

    def _start(self, operation: Callable[[M], T | Pending[T]], reply: Pending[T]) -> None:
        if self.closed:
            reply.fail(KafkaError(ErrorCode.NOT_COORDINATOR))
            return
        assert self.loaded, "an operation began before the log was replayed"
        self._parked[reply] = None
        answer: Pending[T] = Pending()
        answer.then(partial(self._on_answer, reply))

        def step() -> None:
            place = len(self._answered)
            try:
                result = operation(self.machine)
            except KafkaError as error:
                answer.fail(error)
            else:
                if isinstance(result, Pending):
                    result.then(answer.follow)
                else:
                    answer.resolve(result)
            # The caller's reply goes before those that its operation released, so a group's
            # leader gets its assignment no later than the other members.
            if len(self._answered) > place + 1 and self._answered[-1][0] is reply:
                self._answered.insert(place, self._answered.pop())

        self._execute(step)

    def _act(self, key: Hashable, action: Callable[[], object]) -> None:
        def step() -> None:
            try:
                action()
            except KafkaError:
                if key not in self._timers:
                    self.schedule(key, RETRY_MS, action)

        self._timers.pop(key, None)
        if not self.closed:
            self._execute(step)

    def _execute(self, step: Callable[[], None]) -> None:
        nested, self._busy = self._busy, True
        try:
            step()
        except Exception:
            # Memory may now disagree with the log, so start over from the log.
            self._break()
            raise
        finally:
            self._busy = nested
        self._release()

    def _break(self) -> None:
        if not self.closed:
            self.close()
            self._on_broken(self)

    def _append(self, batch: bytearray, key: bytes) -> int:
        if self.closed or self.replica.leader_epoch != self.epoch:
            raise KafkaError(ErrorCode.NOT_COORDINATOR)
        try:
            appended = self.replica.append(batch)
        except KafkaError as error:
            raise self._refusal(key, error) from error
        assert appended.base_offset >= self._written, "the log shrank within a leader epoch"
        self._written = appended.last_offset + 1
        self.replica.committed(self._written).then(partial(self._on_committed, self._written))
        return appended.base_offset

    def _refusal(self, key: bytes, error: KafkaError) -> KafkaError:
        """Log why a write failed, which few of the replies to a client have room to say."""
        if error.code != ErrorCode.NOT_LEADER_OR_FOLLOWER:
            # The text in a key is the id of its group or transaction, and perhaps a topic.
            owner = b" ".join(re.findall(rb"[ -~]+", key[:300])).decode()
            cause = error.message or error.code.name
            self._warn(error.code, f"cannot store the record of {owner!r} in {self._name}: {cause}")
        return KafkaError(_WRITE_ERRORS.get(error.code, error.code), error.message)

    def _warn(self, kind: Hashable, text: str) -> None:
        now = self.monotonic_ms()
        if now >= self._quiet_until.get(kind, now):
            self._quiet_until[kind] = now + WARNING_INTERVAL_MS
            logger.warning("%s", text)

    # Holding replies until they are safe to give.

    def _on_answer(self, reply: Pending[T], answer: Pending[T]) -> None:
        if reply in self._parked:
            del self._parked[reply]
            self._answered.append((reply, answer))
            self._release()

    def _on_committed(self, end_offset: int, outcome: Pending[ErrorCode]) -> None:
        if outcome.error is not None or outcome.result() != ErrorCode.NONE:
            cause = outcome.error or outcome.result().name
            if cause != ErrorCode.NOT_LEADER_OR_FOLLOWER.name:
                self._warn("lost", f"loading {self._name} again, as a write failed: {cause}")
            self._clock.call_soon(self._break)
            return
        assert end_offset <= self._written, "more is committed than was written"
        self._committed = max(self._committed, end_offset)
        while self._actions and self._actions[0][0] <= self._committed:
            self._clock.call_soon(partial(self._act, object(), self._actions.popleft()[1]))
        self._release()

    def _release(self) -> None:
        if self._busy:
            return
        answered, self._answered = self._answered, []
        # A reply may start the next operation, whose writes these answers need not wait for.
        safe = self._committed >= self._written
        if not safe:
            for reply, answer in answered:
                self._wait(reply, partial(reply.follow, answer))
        while self._waiters and self._waiters[0].end_offset <= self._committed:
            self._ready.append(self._waiters.popleft().proceed)
        if safe:
            self._ready.extend(partial(reply.follow, answer) for reply, answer in answered)
        self._reply()

    def _reply(self) -> None:
        """Give the replies that are safe, in order. A rebalance can have thousands at once."""
        if self._replying:
            return
        self._replying = True
        try:
            for _ in range(MAX_REPLIES_PER_TURN):
                if not self._ready:
                    return
                self._ready.popleft()()
        finally:
            self._replying = False
            if self._ready:
                self._clock.call_soon(self._reply)

    def _wait(self, reply: Pending[Any], proceed: Callable[[], object]) -> None:
        if self.closed:
            reply.fail(KafkaError(ErrorCode.NOT_COORDINATOR))
            return
        deadline_ms = self.monotonic_ms() + WAIT_LIMIT_MS
        self._waiters.append(_Waiter(self._written, deadline_ms, reply, proceed))
        if self._waiter_timer is None:
            self._waiter_timer = self._clock.call_later(WAIT_LIMIT_MS, self._expire_waiters)

    def _expire_waiters(self) -> None:
        now = self.monotonic_ms()
        code = ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
        if self.loaded:
            code = ErrorCode.COORDINATOR_NOT_AVAILABLE
        while self._waiters and self._waiters[0].deadline_ms <= now:
            awaited = "its replicas or its disk to take a write" if self.loaded else "its load"
            self._warn(code, f"{self._name} has waited {WAIT_LIMIT_MS} ms for {awaited}")
            self._waiters.popleft().reply.fail(KafkaError(code))
        self._waiter_timer = None
        if self._waiters:
            delay_ms = max(1.0, self._waiters[0].deadline_ms - now)
            self._waiter_timer = self._clock.call_later(delay_ms, self._expire_waiters)
