"""The log cleaner: maps each dirty key to its latest offset, then rewrites segments, oldest first.

Invariants:
- It touches only sealed, flushed segments, so it drops only records whose successor is flushed.
- Each swap is atomic, and durable before the next begins. So after a crash at any point, every key
  still has its latest record.
- A replacement covers the same offsets as the segments that it replaces.

Reading, filtering and writing happen in short background jobs. The serving thread only swaps.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from struct import Struct
from typing import NamedTuple

from millweir.records.batch import HEADER_SIZE, PREFIX_SIZE, read_header
from millweir.records.compact import BatchRun, Filter, LatestOffsets, runs
from millweir.server.log.compaction.plan import Plan
from millweir.server.log.holes import joined
from millweir.server.log.log import Log
from millweir.server.log.rewrite import Rewrite
from millweir.server.log.segment import DamagedSegment, Segment
from millweir.server.ports import Clock, Disk
from millweir.server.tasks import sleep

READ_BYTES = 256 << 10
MAX_JOB_BYTES = 8 << 20
"""Read in one job, so that a clean can be stopped or slowed between two."""
MAX_UNSYNCED_BYTES = 8 << 20
"""Written between two syncs. One large sync would hold up those that producers wait for."""

_NO_PRODUCER = -1
_EXTENT = Struct(">qi11xi")
"""A batch's base offset, length and last offset delta."""


class Limits(NamedTuple):
    map_bytes: int
    bytes_per_second: float


class CleanResult(NamedTuple):
    cleaned: int
    first_leftover: int | None
    """The first tombstone or marker that was kept because it has not expired."""
    bytes_before: int
    bytes_after: int


class _SegmentRange(NamedTuple):
    segment: Segment
    position: int
    stop: int
    final_offset: int
    """The batch that ends here stays, even if it is emptied."""


class Overtaken(Exception):
    """The log was cut, closed, or lost a segment to retention, while it was being cleaned."""


class Cleaner:
    """Made on the loop, where it takes all that its jobs need to know of the log."""

    _filter: Filter

    def __init__(
        self, log: Log, disk: Disk, clock: Clock, plan: Plan, limits: Limits, secret: int
    ) -> None:
        self._log = log
        self._disk = disk
        self._clock = clock
        self._plan = plan
        self._limits = limits
        self._secret = secret
        self._history = log.history
        self._cleaned = plan.segments[-1].end
        assert log.active_segment not in plan.segments, "the active segment is never cleaned"
        assert self._cleaned <= log.flushed_offset, "a successor could still be lost"
        self._aborted = log.aborted_ranges(plan.segments[0].base, self._cleaned)
        # A replica that rebuilds its producers from the log needs each one's last batch.
        self._last_batches: list[tuple[int, int, int]] = []
        self._last_markers: list[tuple[int, int, int]] = []
        for producer_id, producer in log.producers:
            if producer.batches:
                offset = producer.batches[-1][2]
                self._last_batches.append((producer_id, offset, offset))
            elif producer.marker_offset < plan.expired:
                self._last_markers.append((producer_id, producer.epoch, producer.epoch))
        # Stand-ins stay as long as tombstones do, so that readers hear of the loss.
        self._holes = [h for each in plan.segments for h in each.holes if h.end > plan.expired]
        self._last_batches += [(_NO_PRODUCER, hole.first, hole.end - 1) for hole in self._holes]

    async def run(self) -> CleanResult:
        """Raises `Overtaken`, the disk's `OSError`, or what is wrong with a damaged segment."""
        plan = self._plan
        dirty = [each for each in plan.segments if each.end > plan.first_dirty]
        position = dirty[0].position_of(plan.first_dirty) if dirty else 0
        await self._work(self._build_offset_map(dirty, position), dirty)
        before = after = 0
        for group in plan.groups(self._cleaned, self._log.config.segment_bytes):
            before += sum(each.size for each in group)
            after += await self._replace(group)
        self._stop_if_overtaken([])
        return CleanResult(self._cleaned, self._filter.first_leftover, before, after)

    async def _replace(self, group: list[Segment]) -> int:
        self._stop_if_overtaken(group)
        rewrite = self._log.rewrite(group)
        try:
            await self._work(self._write_kept(self._ranges(group), rewrite), group)
            swapped = self._log.swap(rewrite) if rewrite.size else None
        except Exception:
            rewrite.abandon()
            raise
        if swapped is None:
            rewrite.abandon()
            return group[0].size
        if not await swapped:
            raise Overtaken
        return rewrite.size

    def _ranges(self, group: list[Segment]) -> list[_SegmentRange]:
        """The group, cut after the first batch of each leader epoch, which must stay.

        Or a replica that copies this log would place the epoch's start too late, and as leader
        would let another keep records that were never committed.
        """
        ranges, starts = [], self._log.contents.epochs.starts()
        for segment in group:
            position = 0
            for start in starts:
                if segment.base <= start < segment.end:
                    at, header = next(segment.headers(segment.position_of(start), segment.size))
                    stop = at + header.size
                    ranges.append(_SegmentRange(segment, position, stop, header.last_offset))
                    position = stop
            ranges.append(_SegmentRange(segment, position, segment.size, group[-1].end - 1))
        return ranges

    async def _work(self, steps: Iterator[int], segments: list[Segment]) -> None:
        """Run the steps in jobs. Each step gives the number of bytes that it moved."""
        rate = self._limits.bytes_per_second
        finished = False
        while not finished:
            started_ms = self._clock.monotonic_ms()
            try:
                job = partial(self._advance, steps, min(MAX_JOB_BYTES, rate / 4))
                moved, finished = await self._disk.run(job, gently=True)
            except Exception:
                self._stop_if_overtaken(segments)
                raise
            ahead_ms = started_ms + moved / rate * 1000 - self._clock.monotonic_ms()
            if ahead_ms >= 1:
                await sleep(self._clock, ahead_ms)
            self._stop_if_overtaken(segments)

    def _stop_if_overtaken(self, segments: list[Segment]) -> None:
        log = self._log
        if log.history != self._history or not log.config.compacts:
            raise Overtaken
        if segments and segments[0].end <= log.start_offset:
            raise Overtaken

    # In jobs

    def _advance(self, steps: Iterator[int], budget: float) -> tuple[int, bool]:
        moved = 0
        for size in steps:
            moved += size
            if moved >= budget:
                return moved, False
        return moved, True

    def _build_offset_map(self, dirty: list[Segment], position: int) -> Iterator[int]:
        plan = self._plan
        latest = LatestOffsets(
            plan.first_dirty, self._limits.map_bytes, self._secret, self._aborted
        )
        self._filter = Filter(latest, self._last_batches, self._last_markers, plan.expired)
        for segment in dirty:
            for run in _read(segment, position if segment is dirty[0] else 0, segment.size):
                if (refused := latest.add(run)) is not None:
                    # The next clean goes on from here.
                    self._cleaned = refused
                    return
                yield len(run.data)

    def _write_kept(self, ranges: list[_SegmentRange], rewrite: Rewrite) -> Iterator[int]:
        """A lone segment in which nothing changes is not written again."""
        unwritten = 0 if ranges[0].segment is ranges[-1].segment else None
        synced = 0
        for segment, position, stop, final_offset in ranges:
            for run in _read(segment, position, stop):
                kept = self._filter.apply(run, final_offset)
                if unwritten is not None:
                    if kept is None:
                        unwritten += len(run.data)
                        yield len(run.data)
                        continue
                    for earlier in _read(segment, 0, unwritten):
                        rewrite.append(earlier.data)
                        synced = _sync_if_due(rewrite, synced)
                        yield 2 * len(earlier.data)
                    unwritten = None
                kept = run.data if kept is None else kept
                rewrite.append(kept)
                synced = _sync_if_due(rewrite, synced)
                yield len(run.data) + len(kept)
        if unwritten is None:
            first, end = ranges[0].segment.base, ranges[-1].segment.end
            rewrite.seal(joined(hole for hole in self._holes if first <= hole.first < end))


def _sync_if_due(rewrite: Rewrite, synced: int) -> int:
    if rewrite.size - synced < MAX_UNSYNCED_BYTES:
        return synced
    rewrite.sync()
    return rewrite.size


def _end_of(run: BatchRun, offset: int, segment: Segment, position: int) -> int:
    """No checksum covers a base offset, and a wrong one could pass an old record for the latest."""
    data, at, size, unpack = run.data, 0, len(run.data), _EXTENT.unpack_from
    while at < size:
        base, length, delta = unpack(data, at)
        if base < offset:
            raise DamagedSegment(segment.path(), position + at)
        offset, at = base + delta + 1, at + PREFIX_SIZE + length
    if offset > segment.end:
        raise DamagedSegment(segment.path(), position)
    return offset


def _read(segment: Segment, position: int, stop: int) -> Iterator[BatchRun]:
    size, offset = READ_BYTES, segment.base
    while position < stop:
        data = segment.file.read(position, min(size, stop - position))
        start = position
        for run in runs(data):
            offset = _end_of(run, offset, segment, position)
            position += len(run.data)
            yield run
        # The batch that was cut may be larger than a read.
        cut = data[position - start : position - start + HEADER_SIZE]
        needed = read_header(cut).size if len(cut) == HEADER_SIZE else 0
        if position == start and not len(data) < needed <= stop - position:
            raise DamagedSegment(segment.path(), position)
        size = max(READ_BYTES, needed + HEADER_SIZE)
