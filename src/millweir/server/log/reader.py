"""Log reads: finds batches by offset, aborted transactions by range, and records by time."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Callable
from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.records.chunks import FileSlice
from millweir.server.log import queries
from millweir.server.log.config import LogConfig
from millweir.server.log.contents import Contents
from millweir.server.log.segment import DamagedSegment, Segment
from millweir.server.log.span import Span, find
from millweir.server.log.time_search import Found, Scans, TimeSearch

MAX_LOADED_SEGMENTS = 4
"""Sealed segments whose indexes stay in memory for the readers in them."""


class LogReader:
    """The base of `Log`, which keeps these fields up to date."""

    config: LogConfig
    end_offset: int
    _contents: Contents
    _active: Segment
    _tail_offsets: array[int]
    _tail_positions: array[int]

    def __init__(self) -> None:
        self.on_damage: Callable[[], object] = lambda: None
        """Called when a read finds damage."""
        self.suspect_offset: int | None = None
        """Where it did, so that the scrub may look there first."""

    def read(
        self, offset: int, max_bytes: int, limit_offset: int, *, min_one: bool, wait: bool = True
    ) -> bytes | FileSlice:
        """What `locate` finds, unchecked."""
        span = self.locate(offset, max_bytes, limit_offset, min_one=min_one, wait=wait)
        return self.chunk(span) if span else b""

    def locate(
        self, offset: int, max_bytes: int, limit_offset: int, *, min_one: bool, wait: bool = True
    ) -> Span | None:
        """Whole batches of one segment, from the one that holds `offset` to before the limit.

        Without `wait`, it raises `NotCached` rather than wait for the disk to find them.
        """
        if offset >= limit_offset or offset >= self.end_offset:
            return None
        contents, segment = self._contents, self._active
        if offset < contents.start:
            message = f"offset {offset} is before the log's start, {contents.start}"
            raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE, message)
        if offset < segment.base:
            segment = contents.segments[contents.number_of(offset)]
            if not segment.loaded:
                self._contents.unload_indexes(MAX_LOADED_SEGMENTS - 1)
        try:
            position_of = partial(self._position, segment, wait=wait)
            return find(segment, position_of, offset, limit_offset, max_bytes, min_one, wait)
        except (DamagedSegment, FileNotFoundError):
            self.report_damage(offset)
            raise

    def chunk(self, span: Span) -> bytes | FileSlice:
        try:
            return span.segment.file.chunk(span.position, span.size)
        except FileNotFoundError:
            self.report_damage(span.offset)
            raise

    def report_damage(self, offset: int) -> None:
        self.suspect_offset = offset
        self.on_damage()

    def _position(self, segment: Segment, offset: int, wait: bool = True) -> int:
        if segment is self._active and (number := bisect_right(self._tail_offsets, offset)):
            return self._tail_positions[number - 1]
        return segment.position_of(offset, wait)

    def aborted(
        self, from_offset: int, to_offset: int, size: int | None = None, wait: bool = True
    ) -> list[tuple[int, int]]:
        """Producer id and first offset of the aborted transactions that touch the range.

        With `size`, the range also ends with the batches that a `read` of that length gave.
        """
        contents = self._contents
        segments = contents.segments[contents.number_of(from_offset) :]
        if size == 0 or not any(segment.aborted.data for segment in segments):
            return []
        if size is not None:
            position = self._position(segments[0], from_offset, wait)
            _, last = segments[0].boundary(position, position + size - 1, wait)
            to_offset = min(to_offset, last + 1)
        return [each[:2] for each in queries.aborted_ranges(contents, from_offset, to_offset)]

    def aborted_ranges(self, from_offset: int, to_offset: int) -> list[tuple[int, int, int]]:
        """As `aborted`, each with the offset of its marker."""
        return list(queries.aborted_ranges(self._contents, from_offset, to_offset))

    def offset_for_timestamp(
        self, timestamp: int | None, limit: int, wait: bool = True, scans: Scans | None = None
    ) -> Found | None:
        """The first record that is not before `timestamp`, or with None the newest."""
        self._contents.unload_indexes(MAX_LOADED_SEGMENTS)
        search = TimeSearch(self._contents, limit, wait, scans)
        try:
            return search.newest() if timestamp is None else search.first_from(timestamp)
        except (DamagedSegment, FileNotFoundError):
            self.on_damage()
            raise

    def retention_used(self, offset: int) -> float:
        return queries.retention_used(self._contents, self.config, offset)
