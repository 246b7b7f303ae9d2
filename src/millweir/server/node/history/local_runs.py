"""Reads the batches for a piece from the local log. What fails its check is never uploaded."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import NamedTuple

from millweir.history.manifest import Manifest
from millweir.history.piece import Abort
from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.records.batch import HEADER_SIZE, read_header
from millweir.records.chunks import Bytes
from millweir.records.lost import STAND_IN_EPOCH, is_stand_in
from millweir.server.log.config import NEVER
from millweir.server.log.epochs import Epochs
from millweir.server.log.holes import empty_batch, hole_at
from millweir.server.log.log import Log
from millweir.server.log.segment import DamagedSegment, NotCached, Segment
from millweir.server.log.span import Span, is_sound
from millweir.server.node.history.pieces import Run
from millweir.server.node.storage.cold_reads import warmed
from millweir.server.ports import Disk

MAX_SPANS = 200
"""For one piece. Each is a search on the serving thread."""


class Extent(NamedTuple):
    """Where the batches for the offsets [first, end) lie."""

    spans: list[Span]
    first: int
    end: int

    @property
    def size(self) -> int:
        return sum(span.size for span in self.spans)


async def locate(disk: Disk, log: Log, first: int, limit: int, max_bytes: int) -> Extent:
    """At least one batch, if there is any before `limit`."""
    spans: list[Span] = []
    end = first
    while end < limit and max_bytes > 0 and len(spans) < MAX_SPANS:
        step = partial(_next_span, log, end, limit, max_bytes, not spans)
        span, end = await warmed(disk, step)
        if span is None:
            break
        spans.append(span)
        max_bytes -= span.size
    return Extent(spans, first, end)


def _next_span(
    log: Log, offset: int, limit: int, max_bytes: int, min_one: bool, wait: bool
) -> tuple[Span | None, int]:
    span = log.locate(offset, max_bytes, limit, min_one=min_one, wait=wait)
    if span is None and min_one and log.contents.awaits_repair:
        raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, "damaged records wait for repair")
    if span is None:
        return None, limit if min_one else offset  # Compaction has left nothing before the limit.
    segment = span.segment
    if span.stop == segment.position_of(limit, wait):
        return span, min(limit, segment.end)
    return span, segment.boundary(span.position, span.stop - 1, wait)[1] + 1


async def read(disk: Disk, log: Log, extent: Extent, gently: bool) -> Run:
    """Raises `OSError`, also if retention or the cleaner has taken a segment meanwhile."""
    spans, first, end = extent
    epochs = Epochs(log.contents.epochs.entries())
    lasting: list[Abort] = []
    if any(span.segment.holes for span in spans):
        lasting += map(Abort._make, log.aborted_ranges(first, end))
        lasting += (Abort(*each, NEVER) for each in log.producers.open.items())
    try:
        data = await disk.run(
            lambda: b"".join(_checked(span, epochs) for span in spans), gently=gently
        )
    except DamagedSegment:
        log.report_damage(first)
        raise
    if data and is_stand_in(head := read_header(data)) and head.base_offset < first:
        # The bucket has records that this disk has since lost.
        stop, epoch = head.last_offset + 1, head.leader_epoch
        rest = empty_batch(first, stop, epoch, head.max_timestamp, STAND_IN_EPOCH)
        data = rest + data[HEADER_SIZE:]
    times = [span.segment.appended_ms for span in spans] or [log.active_segment.appended_ms]
    return Run(data, first, end, min(times), max(times), lasting)


def _checked(span: Span, epochs: Epochs) -> bytes:
    file = span.segment.file
    data = file.read(span.position, span.size)

    def window(position: int, size: int) -> Bytes:
        """The very bytes that are uploaded, with those around them that the check asks for."""
        start, stop = position - span.position, position + size - span.position
        inside = memoryview(data)[max(start, 0) : max(stop, 0)]
        if len(inside) == size:
            return inside
        before = file.read(position, min(-start, size)) if start < 0 else b""
        return before + inside + file.read(span.stop, max(stop - span.size, 0))

    if len(data) < span.size or not is_sound(span, epochs, window):
        raise DamagedSegment(span.segment.path(), span.position)
    return data


def agreed_end(log: Log, manifest: Manifest) -> int:
    """How far the bucket's records are this log's, by their leader epochs (KIP-101).

    Offsets that the log has lost count as agreed, since the bucket may have their only copy.
    """
    theirs, end = Epochs(manifest.epochs), min(manifest.end, log.end_offset)
    epoch = min(theirs.latest, log.latest_epoch)
    while epoch >= 0:
        own_epoch, own_end = log.end_of_epoch(epoch)
        their_epoch, their_end = theirs.end_of(own_epoch, manifest.start, manifest.end)
        end = min(end, own_end, their_end)
        if their_epoch == own_epoch:
            break
        epoch = their_epoch
    if (hole := hole_at(log.contents.holes, end)) and hole.lost:
        end = min(hole.end, manifest.end)
    return end


class Backlog:
    """Counts a log's bytes from an offset on. It overestimates rather than wait for the disk."""

    __slots__ = ("_log", "_place", "_position")

    def __init__(self, log: Log) -> None:
        self._log = log
        self._place: tuple[Segment, int] | None = None
        self._position = 0

    def size_from(self, offset: int) -> int:
        contents = self._log.contents
        segments = contents.segments[contents.number_of(offset) :]
        if self._place != (segments[0], offset):
            self._place, self._position = (segments[0], offset), 0
            with suppress(NotCached, OSError):
                self._position = segments[0].position_of(offset, wait=False)
        return sum(segment.size for segment in segments) - self._position
