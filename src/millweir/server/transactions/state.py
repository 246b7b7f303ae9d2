"""What is stored of a transactional id, and of a sink's last batch.

    Empty -> Ongoing -> PrepareCommit -> CompleteCommit -> Ongoing, or Empty for a new producer
                    \\-> PrepareAbort  -> CompleteAbort  -> the same

The outcome is decided once a Prepare state is committed. Its markers are then written, by this
coordinator or the next, and only after that does anything else happen to the id.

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
"""The last that a producer is given. One more is left for the marker that fences it."""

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
    """Who the producer was before its last change of epoch, if it may not have heard of that."""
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
