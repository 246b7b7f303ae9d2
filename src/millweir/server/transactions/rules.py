"""Transaction transitions: each function returns a transactional id's next state, or raises.

In version 2 of the protocol (KIP-890) every transaction ends with a new epoch, so nothing sent
in one can count in the next. In the older protocol only a fence moves the epoch.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.server.coordination import ProducerIdAndEpoch
from millweir.server.transactions.state import (
    LAST_EPOCH,
    Marker,
    Partition,
    Transaction,
    TransactionStatus,
)


def check_owner(transaction: Transaction, producer: ProducerIdAndEpoch) -> None:
    if producer.id != transaction.producer.id:
        raise KafkaError(ErrorCode.INVALID_PRODUCER_ID_MAPPING)
    if producer.epoch != transaction.producer.epoch or producer.epoch > LAST_EPOCH:
        raise KafkaError(ErrorCode.PRODUCER_FENCED)


def next_epoch(producer: ProducerIdAndEpoch) -> ProducerIdAndEpoch:
    return ProducerIdAndEpoch(producer.id, producer.epoch + 1)


def added(transaction: Transaction, partitions: Sequence[Partition], now_ms: int) -> Transaction:
    ongoing = transaction.state is TransactionStatus.ONGOING
    union = tuple(dict.fromkeys((*transaction.partitions, *partitions)))
    if ongoing and len(union) == len(transaction.partitions):
        return transaction
    started_ms = transaction.started_ms if ongoing else now_ms
    return replace(
        transaction,
        state=TransactionStatus.ONGOING,
        previous=None,
        partitions=union,
        started_ms=started_ms,
        updated_ms=now_ms,
    )


def ended(
    transaction: Transaction, producer: ProducerIdAndEpoch, commit: bool, now_ms: int
) -> Transaction:
    """EndTxn in the older protocol."""
    check_owner(transaction, producer)
    if transaction.state is TransactionStatus.ONGOING:
        return _prepared(transaction, Marker(producer, commit, fences=False), now_ms)
    if transaction.outcome is not commit:
        raise KafkaError(ErrorCode.INVALID_TXN_STATE)
    return transaction


def ended_with_new_epoch(
    transaction: Transaction, producer: ProducerIdAndEpoch, commit: bool, now_ms: int
) -> Transaction:
    """EndTxn in version 2."""
    if producer == transaction.previous and transaction.outcome is not None:
        if transaction.outcome is not commit:
            raise KafkaError(ErrorCode.INVALID_TXN_STATE)
        return transaction
    check_owner(transaction, producer)
    if transaction.state is not TransactionStatus.ONGOING:
        # A client can't know whether a write that it gave up on began a transaction, so it may
        # always abort. The new epoch then keeps that write out.
        if commit:
            raise KafkaError(ErrorCode.INVALID_TXN_STATE)
        transaction = replace(transaction, started_ms=now_ms)
    return fenced(transaction, now_ms, commit=commit, may_resume=True)


def fenced(transaction: Transaction, now_ms: int, *, commit: bool, may_resume: bool) -> Transaction:
    """End the transaction under a new epoch. With `may_resume`, its producer may ask for that."""
    producer = next_epoch(transaction.producer)
    return replace(
        _prepared(transaction, Marker(producer, commit, fences=True), now_ms),
        producer=producer,
        previous=transaction.producer if may_resume else None,
    )


def completed(transaction: Transaction, now_ms: int) -> Transaction:
    state = (
        TransactionStatus.COMPLETE_COMMIT
        if transaction.outcome
        else TransactionStatus.COMPLETE_ABORT
    )
    return replace(transaction, state=state, partitions=(), marker=None, updated_ms=now_ms)


def _prepared(transaction: Transaction, marker: Marker, now_ms: int) -> Transaction:
    state = TransactionStatus.PREPARE_COMMIT if marker.commit else TransactionStatus.PREPARE_ABORT
    return replace(transaction, state=state, marker=marker, updated_ms=now_ms)
