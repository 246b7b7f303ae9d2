"""Transaction coordinator: the transactional ids of one partition of `__transaction_state`.

`state` has the transitions. EVERY_TRANSACTION_ENDS: an Ongoing one has a timer that aborts it, and
a prepared one's markers are retried until written, so none holds a last stable offset back.

Where Kafka answers CONCURRENT_TRANSACTIONS and lets the client sleep, a request here waits for
the markers of the transaction before it, which takes far less than the client's back-off.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from msgspec.structs import replace

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.server.coordination import (
    CoordinatorRecord,
    Journal,
    ProducerIdAndEpoch,
    work_in_steps,
)
from millweir.server.metadata.settings import Settings
from millweir.server.metadata.settings.transactions import (
    TRANSACTIONAL_ID_CLEANUP_INTERVAL_MS,
    TRANSACTIONAL_ID_EXPIRATION_MS,
)
from millweir.server.pending import Pending
from millweir.server.transactions import rules
from millweir.server.transactions.hold import MarkerHold
from millweir.server.transactions.state import (
    LAST_EPOCH,
    Marker,
    Partition,
    SinkBatch,
    Transaction,
    TransactionStatus,
    check_transition,
    read_entry,
    transaction_entry,
)

logger = logging.getLogger(__name__)

T = TypeVar("T")

HOLD_MS = 1000
"""How long a request waits for markers before its client is told to try again."""
FIRST_RETRY_MS = 10
MAX_RETRY_MS = 500
MAX_PARTITIONS = 20_000
"""The limit for one transaction. Its record then fits a write, so it can always be ended."""
_SWEPT_PER_BATCH = 100


class WriteMarkers(Protocol):
    def __call__(
        self, marker: Marker, coordinator_epoch: int, partitions: Sequence[Partition]
    ) -> Pending[list[Partition]]:
        """Try once. Resolves, and never fails, with the partitions that still need the marker."""


class TransactionChange(NamedTuple):
    """An id's next state, checked and encoded. It can be written while the id is still in `old`."""

    transactional_id: str
    old: Transaction | None
    new: Transaction
    record: CoordinatorRecord


class TransactionCoordinator:
    """An operation that needs a new producer id and has no `fresh_id` returns None."""

    def __init__(
        self,
        journal: Journal,
        settings: Settings,
        write_markers: WriteMarkers,
        hold: MarkerHold | None = None,
    ) -> None:
        """Only a node that takes backup points has a `hold`, and keeps `last_commits`."""
        self.transactions: dict[str, Transaction] = {}
        self.sinks: dict[str, SinkBatch] = {}
        self.last_commits: dict[Partition, int] = {}
        """By partition, the offset of the last record that decided or ended a commit to it."""
        self.journal = journal
        self._hold = hold
        self._settings = settings
        self._write_markers = write_markers
        self._held: dict[str, dict[Pending[None], None]] = {}
        self._sweeping = False

    # Loading

    def replay(self, entry: CoordinatorRecord, offset: int, producer_id: int) -> None:
        name, value = read_entry(entry)
        if not isinstance(value, SinkBatch):
            self._note_commit(self.transactions.get(name), value, offset)
        if value is None:
            self.transactions.pop(name, None)
        elif isinstance(value, SinkBatch):
            self.sinks[name] = value
        else:
            self.transactions[name] = value

    def replay_marker(self, producer_id: int, commit: bool) -> None:
        """Nothing here is written inside a transaction."""

    def on_loaded(self) -> None:
        self._schedule_sweep()
        for transactional_id, transaction in self.transactions.items():
            if transaction.marker is not None or transaction.state is TransactionStatus.ONGOING:
                self.follow_up(transactional_id, None, transaction)

    # Requests

    def init_producer(
        self,
        transactional_id: str,
        timeout_ms: int,
        claimed: ProducerIdAndEpoch | None,
        fresh_id: int | None,
    ) -> ProducerIdAndEpoch | Pending[ProducerIdAndEpoch | None] | None:
        """Fence the id's producer for a new one, or give the `claimed` one a new epoch."""
        old, now_ms = self.transactions.get(transactional_id), self.journal.wall_ms()
        if old is not None:
            ongoing = old.state is TransactionStatus.ONGOING
            if claimed not in (None, old.producer, None if ongoing else old.previous):
                raise KafkaError(ErrorCode.PRODUCER_FENCED)
            if ongoing:
                aborted = rules.fenced(old, now_ms, commit=False, may_resume=claimed is not None)
                self.store(transactional_id, aborted)
            if ongoing or old.marker is not None:
                again = partial(self.init_producer, transactional_id, timeout_ms, claimed, fresh_id)
                return self._after_markers(transactional_id, again)
        if old is None:
            producer = None
        elif claimed is not None and claimed == old.previous:
            producer = old.producer  # It missed our answer, or the abort after its timeout.
        else:
            producer = rules.next_epoch(old.producer)
        if producer is None or producer.epoch > LAST_EPOCH:
            if fresh_id is None:
                return None
            producer = ProducerIdAndEpoch(fresh_id, 0)
        self.store(transactional_id, Transaction(producer, timeout_ms, now_ms, previous=claimed))
        return producer

    def add_partitions(
        self,
        transactional_id: str,
        producer: ProducerIdAndEpoch,
        partitions: list[Partition],
        *,
        wait: bool,
    ) -> Pending[None] | None:
        old = self._find(transactional_id)
        rules.check_owner(old, producer)
        if old.marker is None:
            new = rules.added(old, partitions, self.journal.wall_ms())
            if len(new.partitions) > max(MAX_PARTITIONS, len(old.partitions)):
                cause = f"transaction {transactional_id[:1000]!r} may not have more partitions"
                logger.warning("%s: the limit is %d; commit more often", cause, MAX_PARTITIONS)
                raise KafkaError(ErrorCode.TRANSACTION_ABORTABLE, cause)
            self.store(transactional_id, new)
            return None
        if not wait:
            raise KafkaError(ErrorCode.CONCURRENT_TRANSACTIONS)
        again = partial(self.add_partitions, transactional_id, producer, partitions, wait=True)
        return self._after_markers(transactional_id, again)

    def missing_partitions(
        self, transactional_id: str, producer: ProducerIdAndEpoch, partitions: list[Partition]
    ) -> list[Partition]:
        """The partitions that the producer has not added to its open transaction."""
        transaction = self._find(transactional_id)
        rules.check_owner(transaction, producer)
        if transaction.marker is not None:
            raise KafkaError(ErrorCode.CONCURRENT_TRANSACTIONS)
        added = set(transaction.partitions)
        return [partition for partition in partitions if partition not in added]

    def end(
        self, transactional_id: str, producer: ProducerIdAndEpoch, commit: bool
    ) -> ProducerIdAndEpoch:
        """EndTxn in version 1 of the transaction protocol."""
        old = self._find(transactional_id)
        self.store(transactional_id, rules.ended(old, producer, commit, self.journal.wall_ms()))
        return producer

    def end_with_new_epoch(
        self,
        transactional_id: str,
        producer: ProducerIdAndEpoch,
        commit: bool,
        fresh_id: int | None,
    ) -> ProducerIdAndEpoch | Pending[ProducerIdAndEpoch | None] | None:
        """EndTxn in version 2 (KIP-890). Gives the id and epoch for the next transaction."""
        old = self._find(transactional_id)
        if old.marker is not None and producer == old.producer:
            again = partial(self.end_with_new_epoch, transactional_id, producer, commit, fresh_id)
            return self._after_markers(transactional_id, again)
        new = rules.ended_with_new_epoch(old, producer, commit, self.journal.wall_ms())
        if new.producer.epoch > LAST_EPOCH:
            if fresh_id is None:
                return None
            new = replace(new, producer=ProducerIdAndEpoch(fresh_id, 0))
        self.store(transactional_id, new)
        return new.producer

    def _find(self, transactional_id: str) -> Transaction:
        transaction = self.transactions.get(transactional_id)
        if transaction is None:
            raise KafkaError(ErrorCode.INVALID_PRODUCER_ID_MAPPING)
        return transaction

    # Changes and what follows from them

    def store(self, transactional_id: str, new: Transaction) -> None:
        """Write an id's next state and act on it, unless that is the state it has."""
        if new is not self.transactions.get(transactional_id):
            change = self.plan(transactional_id, new)
            self.write([change])
            self.follow_up(transactional_id, change.old, new)

    def plan(self, transactional_id: str, new: Transaction) -> TransactionChange:
        old = self.transactions.get(transactional_id)
        check_transition(old, new)
        return TransactionChange(
            transactional_id, old, new, transaction_entry(transactional_id, new)
        )

    def write(
        self, changes: Sequence[TransactionChange], also: Sequence[CoordinatorRecord] = ()
    ) -> None:
        """Store the changes as one batch. The caller must then `follow_up` on each."""
        offset = self.journal.write([*(change.record for change in changes), *also])
        for transactional_id, old, new, _ in changes:
            assert self.transactions.get(transactional_id) is old, "a change was planned too early"
            self.transactions[transactional_id] = new
            self._note_commit(old, new, offset)

    def _note_commit(self, old: Transaction | None, new: Transaction | None, offset: int) -> None:
        for each in (old, new) if self._hold else ():
            if each is not None and each.marker is not None and each.marker.commit:
                self.last_commits.update(dict.fromkeys(each.partitions, offset))

    def prove_leadership(self) -> None:
        """Write a record that changes nothing. A deposed coordinator cannot commit it."""
        self.journal.write([transaction_entry("", None)])

    def follow_up(self, transactional_id: str, old: Transaction | None, new: Transaction) -> None:
        """Start what the new state calls for: its timeout, or the writing of its markers."""
        journal = self.journal
        if not self._sweeping:
            self._schedule_sweep()
        if old is not None and old.state is new.state:
            return
        if new.state is TransactionStatus.ONGOING:
            # Never more than the whole timeout, whatever the last coordinator's clock said.
            left_ms = new.timeout_ms - max(journal.wall_ms() - new.started_ms, 0)
            expire = partial(self._time_out, transactional_id)
            journal.schedule(("timeout", transactional_id), max(left_ms, 0), expire)
        elif new.marker is not None:
            journal.cancel(("timeout", transactional_id))
            journal.after_commit(partial(self._mark, transactional_id, new.partitions, 0))

    def _time_out(self, transactional_id: str) -> None:
        old, now_ms = self.transactions[transactional_id], self.journal.wall_ms()
        if old.state is not TransactionStatus.ONGOING:
            return  # A sink's commit has ended it, and has yet to follow up.
        self.store(transactional_id, rules.fenced(old, now_ms, commit=False, may_resume=True))
        logger.info("aborting %r, open for over %d ms", transactional_id, old.timeout_ms)

    def _mark(self, transactional_id: str, partitions: Sequence[Partition], waited_ms: int) -> None:
        marker = self.transactions[transactional_id].marker
        assert marker is not None, "ONLY_A_PREPARED_TRANSACTION_HAS_A_MARKER"
        if self._hold is not None and not self._hold.over.done:
            again = partial(self._mark, transactional_id, partitions, waited_ms)
            key = ("markers", transactional_id)
            return self._hold.over.then(lambda _: self.journal.schedule(key, 0, again))
        if not partitions:
            return self._complete(transactional_id)

        def go_on(attempt: Pending[list[Partition]]) -> None:
            # Through a timer, since those end with this coordinator.
            left = attempt.result()
            delay_ms = min(max(2 * waited_ms, FIRST_RETRY_MS), MAX_RETRY_MS) if left else 0
            again = partial(self._mark, transactional_id, left, delay_ms)
            self.journal.schedule(("markers", transactional_id), delay_ms, again)

        self._write_markers(marker, self.journal.epoch, partitions).then(go_on)

    def _complete(self, transactional_id: str) -> None:
        old = self.transactions[transactional_id]
        self.store(transactional_id, rules.completed(old, self.journal.wall_ms()))
        for held in self._held.pop(transactional_id, {}):
            self.journal.cancel(held)
            held.resolve(None)

    def markers_written(self, transactional_id: str) -> Pending[None]:
        """Resolves once they are written, or fails with CONCURRENT_TRANSACTIONS after `HOLD_MS`."""
        if self.transactions[transactional_id].marker is None:
            return Pending.of(None)
        held: Pending[None] = Pending()
        waiting = self._held.setdefault(transactional_id, {})
        waiting[held] = None

        def give_up() -> None:
            del waiting[held]
            held.fail(KafkaError(ErrorCode.CONCURRENT_TRANSACTIONS))

        self.journal.schedule(held, HOLD_MS, give_up)
        return held

    def _after_markers(
        self, transactional_id: str, operation: Callable[[], T | Pending[T]]
    ) -> Pending[T]:
        answer: Pending[T] = Pending()

        def resume(wait: Pending[None]) -> None:
            try:
                wait.result()
                result = operation()
            except KafkaError as error:
                return answer.fail(error)
            if isinstance(result, Pending):
                result.then(answer.follow)
            else:
                answer.resolve(result)

        self.markers_written(transactional_id).then(resume)
        return answer

    # Expiry

    def _schedule_sweep(self) -> None:
        self._sweeping = bool(self.transactions)
        if self._sweeping:
            interval_ms = self._settings[TRANSACTIONAL_ID_CLEANUP_INTERVAL_MS]
            sweep = partial(work_in_steps, self.journal, "sweep", self._sweep)
            self.journal.schedule("sweep", interval_ms, sweep)

    def _sweep(self) -> Iterator[int]:
        since_ms = self.journal.wall_ms() - self._settings[TRANSACTIONAL_ID_EXPIRATION_MS]
        names = list(self.transactions)
        for start in range(0, len(names), _SWEPT_PER_BATCH):
            expired = [
                name
                for name in names[start : start + _SWEPT_PER_BATCH]
                if (each := self.transactions[name]).updated_ms <= since_ms
                and each.state is not TransactionStatus.ONGOING
                and not each.marker
            ]
            self.journal.write([transaction_entry(each, None) for each in expired])
            for transactional_id in expired:
                del self.transactions[transactional_id]
            yield _SWEPT_PER_BATCH
        self._schedule_sweep()
