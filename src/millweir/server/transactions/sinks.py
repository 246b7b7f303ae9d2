"""Sink commit: ends the transactions of a Spark micro-batch's tasks as one.

Each task writes in a transaction of its own, under an id that starts with the sink's name, and
leaves it open. All of a sink's ids have one coordinator, so a single batch of its log can commit
the winning attempts, abort the others and record the micro-batch's number. A micro-batch that
runs again then finds its number taken, and is aborted.

A micro-batch can have thousands of tasks, so all but that one write is done in steps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.server.coordination import CoordinatorRecord, ProducerIdAndEpoch, work_in_steps
from millweir.server.pending import Pending
from millweir.server.transactions import rules
from millweir.server.transactions.coordinator import TransactionChange, TransactionCoordinator
from millweir.server.transactions.state import SinkBatch, Transaction, TransactionStatus, sink_entry

NO_BATCH = -1
"""The number of a one-off write, which is not recorded."""
_TASK_WORK = 4


def sink_of(transactional_id: str) -> str:
    return transactional_id[: transactional_id.rfind("/") + 1]


def finish_batch(
    coordinator: TransactionCoordinator,
    sink: str,
    batch_id: int,
    commit: bool,
    members: Mapping[str, ProducerIdAndEpoch],
) -> Pending[int]:
    """Commit or abort the members, and give the number of the sink's last committed batch."""
    answer: Pending[int] = Pending()

    def finish() -> Iterator[int]:
        ends = _Ends(coordinator)
        for name, producer in members.items():
            if _is_open(coordinator.transactions.get(name), producer):
                ends.of(name, commit=commit)
            yield _TASK_WORK
        try:
            last = _decide(coordinator, ends, sink, batch_id, commit, members)
        except KafkaError as error:
            return answer.fail(error)
        yield len(members)
        yield from _once_visible(coordinator, members, partial(answer.resolve, last))

    work_in_steps(coordinator.journal, answer, finish)
    return answer


class _Ends:
    """The changes that end transactions. They are planned ahead, and again if out of date."""

    def __init__(self, coordinator: TransactionCoordinator) -> None:
        self._coordinator = coordinator
        self._planned: dict[tuple[str, bool], TransactionChange] = {}

    def of(self, name: str, *, commit: bool) -> TransactionChange:
        coordinator = self._coordinator
        old, change = coordinator.transactions[name], self._planned.get((name, commit))
        if change is None or change.old is not old:
            new = rules.fenced(old, coordinator.journal.wall_ms(), commit=commit, may_resume=commit)
            change = self._planned[name, commit] = coordinator.plan(name, new)
        return change


def _decide(
    coordinator: TransactionCoordinator,
    ends: _Ends,
    sink: str,
    batch_id: int,
    commit: bool,
    members: Mapping[str, ProducerIdAndEpoch],
) -> int:
    """Write the outcome, in one turn and one batch. Returns the last committed batch's number."""
    known = coordinator.transactions
    last = coordinator.sinks.get(sink, SinkBatch(NO_BATCH)).batch_id
    if 0 <= batch_id <= last:
        # This may be a stale driver, so what is open for a later batch is left alone.
        live = [name for name, producer in members.items() if _is_open(known.get(name), producer)]
        _write(coordinator, [ends.of(name, commit=False) for name in live], [])
        return last
    lost = [
        name
        for name, producer in members.items()
        if not _is_open(known.get(name), producer) and not _is_committed(known.get(name), producer)
    ]
    succeeds = commit and not lost
    # Those that are not members too: a task that was killed must not hold readers back.
    changes = [
        ends.of(name, commit=succeeds and name in members)
        for name, transaction in known.items()
        if transaction.state is TransactionStatus.ONGOING and sink_of(name) == sink
    ]
    numbered = succeeds and batch_id != NO_BATCH
    _write(coordinator, changes, [sink_entry(sink, SinkBatch(batch_id))] if numbered else [])
    if numbered:
        coordinator.sinks[sink], last = SinkBatch(batch_id), batch_id
    if commit and lost:
        coordinator.prove_leadership()
        message = f"the transaction of {lost[0]} timed out or was fenced; nothing is committed"
        raise KafkaError(ErrorCode.PRODUCER_FENCED, message)
    return last


def _write(
    coordinator: TransactionCoordinator,
    changes: list[TransactionChange],
    also: list[CoordinatorRecord],
) -> None:
    def follow_up() -> Iterator[int]:
        for name, old, new, _ in changes:
            coordinator.follow_up(name, old, new)
            yield _TASK_WORK

    coordinator.write(changes, also)
    journal = coordinator.journal
    journal.after_commit(partial(work_in_steps, journal, follow_up, follow_up))


def _is_open(transaction: Transaction | None, producer: ProducerIdAndEpoch) -> bool:
    return (
        transaction is not None
        and transaction.state is TransactionStatus.ONGOING
        and transaction.producer == producer
    )


def _is_committed(transaction: Transaction | None, producer: ProducerIdAndEpoch) -> bool:
    return (
        transaction is not None and bool(transaction.outcome) and transaction.previous == producer
    )


def _once_visible(
    coordinator: TransactionCoordinator, names: Iterable[str], answer: Callable[[], object]
) -> Iterator[int]:
    """Answer once the markers are written, or are late. The outcome stands either way."""
    left = 1

    def count(_: object) -> None:
        nonlocal left
        left -= 1
        if not left:
            answer()

    for name in names:
        if name in coordinator.transactions:
            left += 1
            coordinator.markers_written(name).then(count)
        yield _TASK_WORK
    count(None)
