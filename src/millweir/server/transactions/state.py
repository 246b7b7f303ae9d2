"""Transaction state: what is stored for a transactional id, and for a Spark sink's last batch.

    Empty ──add partitions──> Ongoing ──commit──> PrepareCommit ──markers written──> CompleteCommit
                                 └─abort, timeout, new producer─> PrepareAbort ────> CompleteAbort

A Complete state goes on like Empty, and a new producer makes it Empty. In version 2 of the protocol
a producer may also abort when nothing is ongoing. `TRANSITIONS` lists every move.

Invariants, which `check_transition` asserts before each write:
- A_DECIDED_OUTCOME_STANDS: a Prepare state leads only to its own Complete state.
- ONLY_A_PREPARED_TRANSACTION_HAS_A_MARKER, and the marker says what the state says.
- A_FINISHED_TRANSACTION_HAS_NO_PARTITIONS.
- A_PRODUCER_EPOCH_NEVER_FALLS while the producer id stays the same.

A key is one byte for its kind and then the name. A value is a version byte and then MessagePack.
"""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple, TypeAlias

import msgspec

from millweir.failure import MillweirError
from millweir.server.coordination import CoordinatorRecord, ProducerIdAndEpoch

Partition: TypeAlias = tuple[str, int]

LAST_EPOCH = 2**15 - 2
"""The last epoch that a producer is given. One more is left for the marker that fences it."""

VERSION = 1
_TRANSACTION = b"T"
_SINK = b"S"


class TransactionStatus(Enum):
    EMPTY = "Empty"
    ONGOING = "Ongoing"
    PREPARE_COMMIT = "PrepareCommit"
    PREPARE_ABORT = "PrepareAbort"
    COMPLETE_COMMIT = "CompleteCommit"
    COMPLETE_ABORT = "CompleteAbort"


_FROM_IDLE = (TransactionStatus.EMPTY, TransactionStatus.ONGOING, TransactionStatus.PREPARE_ABORT)
TRANSITIONS: dict[TransactionStatus | None, tuple[TransactionStatus, ...]] = {
    None: (TransactionStatus.EMPTY,),
    TransactionStatus.EMPTY: _FROM_IDLE,
    TransactionStatus.ONGOING: (TransactionStatus.PREPARE_COMMIT, TransactionStatus.PREPARE_ABORT),
    TransactionStatus.PREPARE_COMMIT: (TransactionStatus.COMPLETE_COMMIT,),
    TransactionStatus.PREPARE_ABORT: (TransactionStatus.COMPLETE_ABORT,),
    TransactionStatus.COMPLETE_COMMIT: _FROM_IDLE,
    TransactionStatus.COMPLETE_ABORT: _FROM_IDLE,
}
"""The states that may follow each, apart from itself. None is an id that is not known yet."""
_PREPARED = (TransactionStatus.PREPARE_COMMIT, TransactionStatus.PREPARE_ABORT)


class Marker(NamedTuple):
    producer: ProducerIdAndEpoch
    commit: bool
    fences: bool
    """Whether its epoch is above that of the transaction's records, as in version 2."""


class Transaction(msgspec.Struct, frozen=True, array_like=True):
    producer: ProducerIdAndEpoch
    timeout_ms: int
    updated_ms: int
    state: TransactionStatus = TransactionStatus.EMPTY
    previous: ProducerIdAndEpoch | None = None
    """The id and epoch before the last epoch bump, while the producer may have missed the bump."""
    started_ms: int = -1
    partitions: tuple[Partition, ...] = ()
    marker: Marker | None = None
    """What is still to be written to the partitions. Set in the Prepare states only."""

    @property
    def outcome(self) -> bool | None:
        """Whether the last transaction commits; None if it is undecided or there was none."""
        if self.state in (TransactionStatus.EMPTY, TransactionStatus.ONGOING):
            return None
        return self.state in (TransactionStatus.PREPARE_COMMIT, TransactionStatus.COMPLETE_COMMIT)


def check_transition(old: Transaction | None, new: Transaction) -> None:
    before, after, marker = old.state if old else None, new.state, new.marker
    assert after is before or after in TRANSITIONS[before], (
        f"A_DECIDED_OUTCOME_STANDS: {before} to {after}"
    )
    assert (marker and marker.commit) is (new.outcome if after in _PREPARED else None), (
        "ONLY_A_PREPARED_TRANSACTION_HAS_A_MARKER"
    )
    assert marker or after is TransactionStatus.ONGOING or not new.partitions, (
        "A_FINISHED_TRANSACTION_HAS_NO_PARTITIONS"
    )
    assert old is None or new.producer.id != old.producer.id or new.producer >= old.producer, (
        "A_PRODUCER_EPOCH_NEVER_FALLS"
    )


class SinkBatch(NamedTuple):
    batch_id: int


def transaction_entry(transactional_id: str, transaction: Transaction | None) -> CoordinatorRecord:
    value = None if transaction is None else _encode(transaction)
    return CoordinatorRecord(_TRANSACTION + transactional_id.encode(errors="surrogatepass"), value)


def sink_entry(sink: str, batch: SinkBatch) -> CoordinatorRecord:
    return CoordinatorRecord(_SINK + sink.encode(errors="surrogatepass"), _encode(batch))


def read_entry(entry: CoordinatorRecord) -> tuple[str, Transaction | SinkBatch | None]:
    """The name and what is stored under it. Only a transactional id is ever deleted."""
    kind, name, value = entry.key[:1], entry.key[1:].decode(errors="surrogatepass"), entry.value
    if kind not in (_TRANSACTION, _SINK) or (value and value[0] > VERSION):
        raise MillweirError(
            f"the transaction state of {name!r} was written by a newer millweir; upgrade this one"
        )
    if value is None:
        return name, None
    try:
        if kind == _SINK:
            return name, msgspec.msgpack.decode(value[1:], type=SinkBatch)
        return name, msgspec.msgpack.decode(value[1:], type=Transaction)
    except msgspec.DecodeError as error:
        raise MillweirError(f"the transaction state of {name!r} is damaged: {error}") from None


def _encode(value: Transaction | SinkBatch) -> bytes:
    return bytes([VERSION]) + msgspec.msgpack.encode(value)
