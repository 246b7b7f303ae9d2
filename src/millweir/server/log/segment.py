"""A log segment: one file of batches, and the indexes that find things in it.

Invariants:
- It holds whole batches with ascending offsets in [base, end). Compaction may leave gaps between
  them, but never after the last.
- It is empty exactly if end == base, and then it may have no file.
- The file may be longer than `size` only during recovery.

The offset and time indexes stay on disk until something needs them.
"""

from __future__ import annotations

import errno
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from struct import Struct
from typing import NamedTuple
from zlib import crc32

from millweir.records.batch import HEADER_SIZE, MAGIC, PREFIX_SIZE, BatchHeader, read_header
from millweir.server.log import files
from millweir.server.log.config import NEVER, LogConfig
from millweir.server.log.holes import Hole, joined
from millweir.server.log.index import ABORTED_ENTRY, OFFSET_ENTRY, TIME_ENTRY, Digest, Index
from millweir.server.ports import Disk, File

logger = logging.getLogger(__name__)

MAX_RELATIVE_OFFSET = 2**31 - 1
MAX_SIZE = 2**31 - 1
_WINDOW = 4096 + 2 * HEADER_SIZE
"""Bytes read at once when walking headers: the usual distance between two index entries."""

_EXTENT = Struct(">qi11xi")
"""A batch's base offset, length and last offset delta."""


class Summary(NamedTuple):
    """What a checkpoint knows of a segment, so that opening it needs no scan."""

    base: int
    end: int
    size: int
    last_position: int
    first_timestamp: int
    max_timestamp: int
    max_timestamp_offset: int
    offset_index: Digest
    time_index: Digest
    aborted_index: Digest
    holes: tuple[Hole, ...] = ()


class DamagedSegment(OSError):
    def __init__(self, path: str, position: int) -> None:
        super().__init__(errno.EIO, f"there is no batch at byte {position}", path)


class NotCached(Exception):
    """A search with `wait=False` needs the disk. Run `warm` in a job, and then search again."""

    def __init__(self, warm: Callable[[], object]) -> None:
        self.warm = warm


class Segment:
    __slots__ = (
        "_fetched",
        "_indexed_position",
        "_indexed_timestamp",
        "_offsets",
        "_times",
        "aborted",
        "appended_ms",
        "base",
        "directory",
        "disk",
        "end",
        "file",
        "first_timestamp",
        "has_file",
        "holes",
        "interval",
        "last_position",
        "loaded",
        "max_timestamp",
        "max_timestamp_offset",
        "opened_ms",
        "size",
    )

    file: File
    size: int
    max_timestamp: int
    _indexed_position: int
    _indexed_timestamp: int

    def __init__(self, disk: Disk, directory: str, base: int, interval: int, now_ms: int) -> None:
        self.disk = disk
        self.directory = directory
        self.base = base
        self.interval = interval
        self.opened_ms = now_ms
        """When its first batch arrived at this replica."""
        self.appended_ms = now_ms
        """When its last did. If that is not known exactly, this is later, never sooner."""
        self.has_file = False
        self.loaded = True
        self.holes: tuple[Hole, ...] = ()
        self.aborted = Index(ABORTED_ENTRY)
        self._offsets = Index(OFFSET_ENTRY)
        self._times = Index(TIME_ENTRY)
        self._fetched: tuple[Summary, Index, Index] | None = None
        self._rewind(0)

    def path(self, suffix: str = files.LOG) -> str:
        return files.path(self.directory, self.base, suffix)

    def open(self, suffix: str = files.LOG) -> None:
        self.file = self.disk.open(self.path(suffix))
        self.has_file = True

    def close(self) -> None:
        if self.has_file:
            self.file.close()

    # Growing and shrinking

    def note_lost(self, stand_in: BatchHeader) -> None:
        """It was copied from a leader, which gives out only what it has given up."""
        lost = Hole(stand_in.base_offset, stand_in.last_offset + 1, lost=True)
        self.holes = joined([*self.holes, lost])

    def note(self, last_offset: int, size: int, timestamp: int) -> None:
        """Account for the batch that follows in the file. The indexes must be loaded."""
        position = self.last_position = self.size
        self.size = position + size
        self.end = last_offset + 1
        if timestamp > self.max_timestamp:
            self.max_timestamp = timestamp
            self.max_timestamp_offset = last_offset
        if position - self._indexed_position > self.interval:
            if last_offset - self.base <= MAX_RELATIVE_OFFSET:
                self._indexed_position = position
                self._offsets.data += OFFSET_ENTRY.pack(last_offset - self.base, position)
                self.index_max_timestamp()
        elif not position:
            self.first_timestamp = timestamp

    def index_max_timestamp(self) -> None:
        relative = self.max_timestamp_offset - self.base
        if self.max_timestamp > self._indexed_timestamp and relative <= MAX_RELATIVE_OFFSET:
            self._indexed_timestamp = self.max_timestamp
            self._times.data += TIME_ENTRY.pack(self.max_timestamp, relative)

    def takes(self, config: LogConfig, size: int, time_ms: int, last_offset: int) -> bool:
        """Whether such a batch, dated by `retention.basis`, may follow those that it has."""
        return (
            self.size + size <= min(config.segment_bytes, MAX_SIZE)
            and time_ms <= self.roll_time(config, self.first_ms(config))
            and last_offset - self.base <= MAX_RELATIVE_OFFSET
            and self._index_room(config.segment_index_bytes) > 1
        )

    def room(self, config: LogConfig) -> int:
        """Bytes that are sure to fit, and whose index entries are."""
        indexable = (self._index_room(config.segment_index_bytes) - 1) * self.interval
        return min(min(config.segment_bytes, MAX_SIZE) - self.size, indexable)

    def _index_room(self, max_index_bytes: int) -> int:
        """How many more entries fit in both indexes."""
        return min(
            max_index_bytes // OFFSET_ENTRY.size - len(self._offsets),
            max_index_bytes // TIME_ENTRY.size - len(self._times),
        )

    def first_ms(self, config: LogConfig) -> int:
        """When its oldest record began to age."""
        by_timestamp = not config.by_arrival and self.first_timestamp >= 0
        return self.first_timestamp if by_timestamp else self.opened_ms

    def last_ms(self, config: LogConfig) -> int:
        """When its newest record began to age."""
        by_timestamp = not config.by_arrival and self.max_timestamp >= 0
        return self.max_timestamp if by_timestamp else max(self.max_timestamp, self.appended_ms)

    def roll_time(self, config: LogConfig, since_ms: int) -> int:
        """When `segment.ms` ends, less this segment's share of `segment.jitter.ms`."""
        if since_ms < 0:
            return NEVER
        spread = min(config.segment_jitter_ms, config.segment_ms)
        jitter = crc32(self.path().encode()) % spread if spread else 0
        return since_ms + config.segment_ms - jitter

    def truncate(self, offset: int) -> None:
        """Drop the batch that holds `offset` and all after it."""
        position = self.position_of(offset)
        self.load()
        if position < self.size:
            self.file.truncate(position)
            self._rewind(self._offsets.count_below(1, position))
            self._index_up_to(position)
            self.aborted.keep(self.aborted.count_below(3, self.end))
            kept = (hole for hole in self.holes if hole.first < self.end)
            self.holes = tuple(hole._replace(end=min(hole.end, self.end)) for hole in kept)

    def _rewind(self, entries: int) -> None:
        """Go back to just before the batch of the last offset index entry that is kept."""
        self._offsets.keep(entries)
        relative, position = self._offsets[entries - 1] if entries else (-1, 0)
        self._times.keep(self._times.count_below(1, relative + 1))
        self._resume_indexing()
        self.size = self.last_position = position
        self.end = self.base
        self.max_timestamp = self._indexed_timestamp
        self.max_timestamp_offset = self.base + (self._times[-1][1] if self._times else 0)
        if not entries:
            self.first_timestamp = -1

    def _resume_indexing(self) -> None:
        self._indexed_position = self._offsets[-1][1] if self._offsets else 0
        self._indexed_timestamp = self._times[-1][0] if self._times else -1

    def _index_up_to(self, size: int) -> None:
        for _, header in self.headers(self.size, size):
            self.note(header.last_offset, header.size, header.max_timestamp)

    # Indexes on disk

    def summary(self) -> Summary:
        assert (self.size == 0) == (self.end == self.base), "offsets without bytes, or the reverse"
        assert self.last_position <= self.size
        return Summary(
            self.base,
            self.end,
            self.size,
            self.last_position,
            self.first_timestamp,
            self.max_timestamp,
            self.max_timestamp_offset,
            self._offsets.saved,
            self._times.saved,
            self.aborted.saved,
            self.holes,
        )

    def restore(self, summary: Summary) -> bool:
        """Set the state from a checkpoint, without a scan. False if the files don't match it."""
        if self.file.size < summary.size:
            return False
        if summary.size:
            last = read_header(self.file.read(summary.last_position, HEADER_SIZE), 0)
            extent = (summary.last_position + last.size, last.last_offset + 1)
            if extent != (summary.size, summary.end):
                return False
        self.aborted.saved = summary.aborted_index
        if not self.aborted.load(self.disk, self.path(files.ABORTED_INDEX)):
            return False
        self.end, self.size, self.last_position = summary.end, summary.size, summary.last_position
        self.first_timestamp, self.max_timestamp = summary.first_timestamp, summary.max_timestamp
        self.max_timestamp_offset = summary.max_timestamp_offset
        self._offsets.saved, self._times.saved = summary.offset_index, summary.time_index
        self.loaded, self.holes = False, summary.holes
        return True

    def load(self, wait: bool = True) -> None:
        """Bring the offset and time indexes into memory, rebuilding them if they are damaged."""
        if self.loaded:
            return
        fetched, self._fetched = self._fetched, None
        summary = self.summary()
        if fetched is not None and fetched[0] == summary:
            indexes: tuple[Index, Index] | None = fetched[1:]
        elif wait:
            indexes = self._read_indexes(summary) or self._rebuild_indexes(summary)
        else:
            paths = self.path(files.OFFSET_INDEX), self.path(files.TIME_INDEX)
            indexes = self._read_indexes(summary) if all(map(self.disk.is_cached, paths)) else None
        if indexes is None:
            raise NotCached(partial(self._fetch_indexes, summary))
        self._offsets, self._times = indexes
        self._resume_indexing()
        self.loaded = True

    def _fetch_indexes(self, summary: Summary) -> None:
        """In a job. The next `load` takes them, if the segment is still as it was."""
        indexes = self._read_indexes(summary) or self._rebuild_indexes(summary)
        self._fetched = summary, *indexes

    def _read_indexes(self, summary: Summary) -> tuple[Index, Index] | None:
        offsets, times = Index(OFFSET_ENTRY), Index(TIME_ENTRY)
        offsets.saved, times.saved = summary.offset_index, summary.time_index
        offsets_are_good = offsets.load(self.disk, self.path(files.OFFSET_INDEX))
        times_are_good = times.load(self.disk, self.path(files.TIME_INDEX))
        return (offsets, times) if offsets_are_good and times_are_good else None

    def _rebuild_indexes(self, summary: Summary) -> tuple[Index, Index]:
        logger.warning("rebuilding the lost or damaged indexes of %s", self.path())
        # On a twin, so that a failure half way leaves this segment its true size.
        twin = Segment(self.disk, self.directory, self.base, self.interval, self.opened_ms)
        twin.file = self.file
        with suppress(DamagedSegment):  # a reader will get there, and have it repaired
            twin._index_up_to(summary.size)
        return twin._offsets, twin._times

    def unload(self) -> None:
        self._fetched = None
        if self.is_saved:
            self._offsets.unload()
            self._times.unload()
            self.loaded = False

    @property
    def is_saved(self) -> bool:
        return self._offsets.is_saved and self._times.is_saved and self.aborted.is_saved

    def save_indexes(self) -> list[str]:
        """Write what is new in the indexes, and name the files that now need a sync."""
        written = []
        indexes = (self._offsets, self._times, self.aborted)
        for suffix, index in zip(files.INDEXES, indexes, strict=True):
            if not index.is_saved:
                index.save(self.disk, self.path(suffix))
                written.append(self.path(suffix))
        return written

    def reset_index_files(self) -> None:
        """Leave empty files as Kafka does, in place of any from an earlier segment."""
        files.write_new(self.disk, self.path(files.OFFSET_INDEX), b"")
        files.write_new(self.disk, self.path(files.TIME_INDEX), b"")
        self.disk.remove(self.path(files.ABORTED_INDEX))
        for index in (self._offsets, self._times, self.aborted):
            index.saved = (0, 0)

    # Finding things

    def position_of(self, offset: int, wait: bool = True) -> int:
        """Where the first batch that ends at or after `offset` starts, or else the size."""
        if offset >= self.end:
            return self.size
        if offset <= self.base:
            return 0
        self.load(wait)
        return self._walk(self.indexed_before(offset + 1), offset, MAX_SIZE, wait)[0]

    def boundary(self, position: int, limit: int, wait: bool = True) -> tuple[int, int]:
        """The start and last offset of the batch that holds byte `limit`, from `position` on."""
        self.load(wait)
        if entries := self._offsets.count_below(1, limit + 1):
            position = max(position, self._offsets[entries - 1][1])
        return self._walk(position, self.end, limit, wait)

    def aborted_between(self, first: int, end: int) -> bytes:
        """The entries of the aborted index whose markers lie in the range."""
        low, high = (self.aborted.count_below(3, at) * ABORTED_ENTRY.size for at in (first, end))
        return bytes(self.aborted.data[low:high])

    def batch_size(self, position: int) -> int:
        return read_header(self.file.read(position, HEADER_SIZE), 0).size

    def headers(self, position: int, stop: int) -> Iterator[tuple[int, BatchHeader]]:
        """The position and header of each batch in a range of the file that is known good."""
        window, window_start = b"", position
        while position < stop:
            if position + HEADER_SIZE > window_start + len(window):
                window, window_start = self._window(position), position
            header = read_header(window, position - window_start)
            if header.magic != MAGIC or header.size < HEADER_SIZE:
                raise DamagedSegment(self.path(), position)
            yield position, header
            position += header.size

    def position_before_time(self, timestamp: int, start: int, wait: bool) -> int:
        """Where to look for the first record from `start` on that is not before `timestamp`."""
        self.load(wait)
        # The greatest timestamp passed this one after the index entry before the one that says so.
        entry = self._times.count_below(0, timestamp)
        passed = self.base + self._times[entry][1] if entry < len(self._times) else self.end
        return max(self.indexed_before(passed), self.position_of(start, wait))

    def greatest_indexed(self, start: int, limit: int, wait: bool) -> tuple[int, int]:
        """The greatest timestamp in [start, limit) by the index, and where a greater one may be."""
        self.load(wait)
        position = self.position_of(start, wait)
        if entries := self._times.count_below(1, limit - self.base):
            timestamp, relative = self._times[entries - 1]
            if self.base + relative >= start:
                return timestamp, max(position, self.indexed_before(limit))
        return -1, position

    def indexed_before(self, offset: int) -> int:
        """The position of the last indexed batch that ends before `offset`, or else 0."""
        if offset <= self.base:
            return 0
        self.load()
        entries = self._offsets.count_below(0, offset - self.base)
        return self._offsets[entries - 1][1] if entries else 0

    def _walk(self, position: int, offset: int, limit: int, wait: bool) -> tuple[int, int]:
        """Go on to the first batch that reaches `offset` or the byte `limit`."""
        window, window_start, window_end = b"", 0, 0
        while position < self.size:
            if position + HEADER_SIZE > window_end:
                window = self._window(position, wait)
                window_start, window_end = position, position + len(window)
            base_offset, length, delta = _EXTENT.unpack_from(window, position - window_start)
            following = position + PREFIX_SIZE + length
            if not position + HEADER_SIZE <= following <= self.size:
                raise DamagedSegment(self.path(), position)
            if base_offset + delta >= offset or following > limit:
                return position, base_offset + delta
            position = following
        return position, self.end

    def _window(self, position: int, wait: bool = True) -> bytes:
        window = (self.file.read if wait else self.file.read_cached)(position, _WINDOW)
        if window is None:
            raise NotCached(partial(self.file.read, position, _WINDOW))
        if len(window) < HEADER_SIZE:
            raise DamagedSegment(self.path(), position)
        return window
