"""Committing the transactions of a Spark micro-batch's tasks as one.

Each task writes in a transaction of its own, under an id that starts with the sink's name, and
leaves it open. All of a sink's ids have one coordinator, so a single batch of its log can commit
the winning attempts, abort the others and record the micro-batch's number. A micro-batch that
runs again then finds its number taken, and is aborted.
"""

from __future__ import annotations

from collections.abc import Mapping

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.server.coordination import ProducerIdAndEpoch
from millweir.server.pending import Pending
from millweir.server.transactions import rules
from millweir.server.transactions.coordinator import TransactionCoordinator
from millweir.server.transactions.state import SinkBatch, Transaction, TransactionStatus, sink_entry

NO_BATCH = -1
"""The number of a one-off write, which is not recorded."""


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
    known, now_ms = coordinator.transactions, coordinator.journal.wall_ms()
    last = coordinator.sinks.get(sink, SinkBatch(NO_BATCH)).batch_id
    lost = [
        name
        for name, producer in members.items()
        if not _is_open(known.get(name), producer) and not _is_committed(known.get(name), producer)
    ]
    if 0 <= batch_id <= last:
        # This may be a stale driver, so what is open for a later batch is left alone.
        live = [name for name, producer in members.items() if _is_open(known.get(name), producer)]
        coordinator.store({name: _ended(known[name], now_ms, commit=False) for name in live})
    else:
        # Those that are not members too: a task that was killed must not hold readers back.
        succeeds = commit and not lost
        changes = {
            name: _ended(transaction, now_ms, commit=succeeds and name in members)
            for name, transaction in known.items()
            if transaction.state is TransactionStatus.ONGOING and sink_of(name) == sink
        }
        numbered = succeeds and batch_id != NO_BATCH
        coordinator.store(changes, [sink_entry(sink, SinkBatch(batch_id))] if numbered else [])
        if numbered:
            coordinator.sinks[sink], last = SinkBatch(batch_id), batch_id
        if commit and lost:
            message = f"the transaction of {lost[0]} timed out or was fenced; nothing is committed"
            raise KafkaError(ErrorCode.PRODUCER_FENCED, message)
    return _once_visible(coordinator, [name for name in members if name in known], last)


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


def _ended(transaction: Transaction, now_ms: int, *, commit: bool) -> Transaction:
    return rules.fenced(transaction, now_ms, commit=commit, may_resume=commit)


def _once_visible(coordinator: TransactionCoordinator, names: list[str], last: int) -> Pending[int]:
    """Wait a while for the markers. The outcome stands even if they are late."""
    answer: Pending[int] = Pending()
    waits = [Pending.of(None), *map(coordinator.markers_written, names)]
    left = len(waits)

    def count(_: object) -> None:
        nonlocal left
        left -= 1
        if not left:
            answer.resolve(last)

    for wait in waits:
        wait.then(count)
    return answer
