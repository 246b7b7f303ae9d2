"""Holes in a log: offsets whose records a disk fault took, and the empty batches in their place.

A stand-in keeps the log whole, so that the records after it stay where they are. Kafka's clients
step over it as over a batch that compaction emptied. For our own, see `records.lost`.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.records.batch import MAGIC, BatchHeader, assemble
from millweir.records.lost import STAND_IN_EPOCH
from millweir.server.log.epochs import Epochs

_MAX_STAND_IN_OFFSETS = 2**31 - 1


class Hole(NamedTuple):
    first: int
    end: int
    lost: bool = False
    """No replica has these records. Until that is known, readers wait for them."""


def joined(holes: Iterable[Hole]) -> tuple[Hole, ...]:
    """In order, with neighbours of one kind made one."""
    result: list[Hole] = []
    for hole in sorted(holes):
        if result and result[-1].end >= hole.first and result[-1].lost == hole.lost:
            result[-1] = result[-1]._replace(end=max(hole.end, result[-1].end))
        else:
            result.append(hole)
    return tuple(result)


def hole_at(holes: Iterable[Hole], offset: int) -> Hole | None:
    return next((hole for hole in holes if hole.first <= offset < hole.end), None)


def readable_until(holes: Iterable[Hole], offset: int, limit: int) -> int:
    """Where a read must stop. Raises Kafka's storage error for one that starts in a hole."""
    for first, end, lost in holes:
        if not lost and offset < end:
            if first <= offset:
                message = f"offsets {first} to {end - 1} are damaged, and wait for repair"
                raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, message)
            return min(first, limit)
    return limit


def stand_ins(first: int, end: int, epochs: Epochs, timestamp: int) -> bytes:
    """One for each leader epoch in the range, so that a copy of the log knows them all."""
    starts = (start for _, start in epochs.entries() if first < start < end)
    return b"".join(
        empty_batch(low, high, epochs.at(low), timestamp, STAND_IN_EPOCH)
        for low, high in pairwise(sorted({*range(first, end, _MAX_STAND_IN_OFFSETS), *starts, end}))
    )


def empty_batch(first: int, end: int, leader_epoch: int, timestamp: int, mark: int = -1) -> bytes:
    fields = (leader_epoch, MAGIC, 0, 0, end - first - 1, timestamp, timestamp, -1, mark, -1, 0)
    return bytes(assemble(BatchHeader(first, 0, *fields), b""))
