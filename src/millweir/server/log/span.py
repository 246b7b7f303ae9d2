"""A span of a segment: the batches that a read is to return, and the check that they are sound.

A checksum leaves out a batch's base offset, length, leader epoch and format. So those are judged
by how the batch fits its neighbours, the one after the run included. The scrub finds every fault
that is found here, or a reader would wait for a repair that never comes.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from struct import Struct
from typing import NamedTuple, TypeAlias

from millweir.records.batch import ATTRIBUTES_AT, HEADER_SIZE, MAGIC, PREFIX_SIZE
from millweir.records.checksum import crc32c
from millweir.records.chunks import Bytes
from millweir.server.log.epochs import Epochs
from millweir.server.log.holes import readable_until
from millweir.server.log.segment import DamagedSegment, NotCached, Segment

WINDOW = 256 << 10
"""Read at once, so that the checksum finds the bytes in the processor's cache."""

_FIELDS = Struct(">qiibI2xi")
"""Base offset, length, leader epoch, format, checksum and last offset delta."""


class Span(NamedTuple):
    segment: Segment
    offset: int
    """The offset that was looked for."""
    since: int
    """The indexed position where the search began. A damaged header after it may mislead."""
    position: int
    stop: int
    segment_size: int
    segment_end: int

    @property
    def size(self) -> int:
        return self.stop - self.position

    def window_at(self, position: int) -> int:
        """How many bytes to read there for a check."""
        return min(WINDOW, self.stop + HEADER_SIZE - position)


def find(
    segment: Segment,
    position_of: Callable[[int], int],
    offset: int,
    limit: int,
    max_bytes: int,
    min_one: bool,
    wait: bool,
) -> Span | None:
    """`Log.locate`, in the segment that holds the offset."""
    if segment.holes:
        limit = readable_until(segment.holes, offset, limit)
    position = position_of(offset)
    stop = position_of(limit) if limit < segment.end else segment.size
    if stop - position > max_bytes and stop > position:
        stop = segment.boundary(position, position + max(max_bytes, 0), wait)[0]
        if stop == position and min_one:
            stop += segment.batch_size(position)
    if position >= segment.size or stop > segment.size:
        raise DamagedSegment(segment.path(), position)
    if stop <= position:
        return None
    since = min(segment.indexed_before(offset), position)
    return Span(segment, offset, since, position, stop, segment.size, segment.end)


class CheckResult(NamedTuple):
    size: int
    """Of the sound batches at the span's start."""
    next_offset: int
    """The offset after them."""


Check: TypeAlias = Generator[tuple[int, int], Bytes, CheckResult]
"""Yields a position and how many batches it has just checked, and is sent the bytes there."""


def if_fresh(span: Span) -> CheckResult | None:
    """What `check` would say, if the span and the headers that led to it need no check."""
    segment = span.segment
    if not segment.file.is_fresh(span.since, span.stop):
        return None
    if span.stop == span.segment_size:
        return CheckResult(span.size, span.segment_end)
    try:
        _, last_offset = segment.boundary(span.position, span.stop - 1, wait=False)
    except NotCached:
        return None
    return CheckResult(span.size, last_offset + 1)


def check(span: Span, epochs: Epochs) -> Check:
    position = start = span.position
    window, lowest = memoryview((yield position, 0)), span.offset
    if int.from_bytes(window[:8]) != lowest:
        # A damaged header may have led the search past the batch that was wanted.
        position = start = span.since
        window, lowest = window if position == span.position else window[:0], span.segment.base
    previous, count, stop, unpack = (position, lowest), 0, span.stop, _FIELDS.unpack_from
    known_epoch, known_until = -1, -1
    while position < span.segment_size:
        if position + HEADER_SIZE > start + len(window):
            window, start, count = memoryview((yield position, count)), position, 0
            if len(window) < HEADER_SIZE:
                break
        at = position - start
        base, length, epoch, magic, crc, delta = unpack(window, at)
        if base < lowest:
            position, lowest = previous  # Either of the two may be out of its place.
            break
        following = position + PREFIX_SIZE + length
        if magic != MAGIC or not position + HEADER_SIZE <= following <= stop:
            break
        if base >= known_until:
            known_epoch, known_until = epochs.at(base), epochs.next_start(base)
        if epoch != known_epoch and known_epoch >= 0:
            break
        found = crc32c(window[at + ATTRIBUTES_AT : following - start])
        while window and start + len(window) < following:
            start += len(window)
            window, count = memoryview((yield start, count)), 0
            found = crc32c(window[: following - start], found)
        if found != crc:
            break
        previous = position, lowest
        position, lowest, count = following, base + delta + 1, count + 1
    else:
        if lowest != span.segment_end:
            position, lowest = previous
    return CheckResult(max(position - span.position, 0), lowest)


def is_sound(span: Span, epochs: Epochs, read: Callable[[int, int], Bytes]) -> bool:
    """All of the check at once, for a background job."""
    checking = check(span, epochs)
    try:
        position, _ = next(checking)
        while True:
            position, _ = checking.send(read(position, span.window_at(position)))
    except StopIteration as end:
        return bool(end.value.size == span.size)


def is_intact(span: Span, result: CheckResult, epochs: Epochs, data: bytes) -> bool:
    """Whether `data` is still the batches that passed the check. Needs no file."""
    alone = Span(span.segment, -1, 0, 0, result.size, result.size, result.next_offset)
    return is_sound(alone, epochs, lambda at, size: memoryview(data)[at : at + size])
