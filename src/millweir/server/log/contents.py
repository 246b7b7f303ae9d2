"""A log's state in memory: its segments, start offset, leader epochs and producer state.

Invariants:
- There is always a segment, and each starts where the one before it ends. So recovery knows that
  a gap between two segments is data that a power loss or a disk fault took.
- The start offset lies in the first segment or at its end.
- The partition's start is at or below that, and the records between the two are in the bucket.
- Epochs and producer state describe the partition from its start to the log's end.
"""

from __future__ import annotations

import logging
from bisect import bisect_right, insort
from itertools import pairwise
from operator import attrgetter

from millweir.records.batch import BatchHeader, crc_is_right, read_header
from millweir.records.chunks import Bytes
from millweir.records.read import read_marker
from millweir.server.log import files, snapshot
from millweir.server.log.epochs import Epochs
from millweir.server.log.holes import Hole, joined
from millweir.server.log.index import ABORTED_ENTRY
from millweir.server.log.producers import Producers
from millweir.server.log.salvage import despite_damage
from millweir.server.log.segment import DamagedSegment, Segment
from millweir.server.ports import Clock, Disk

logger = logging.getLogger(__name__)

_BASE = attrgetter("base")


class Contents:
    __slots__ = (
        "clock",
        "directory",
        "disk",
        "epochs",
        "lost_tail",
        "marked_start",
        "partition_start",
        "producers",
        "segments",
        "snapshots",
        "start",
    )

    def __init__(self, disk: Disk, clock: Clock, directory: str) -> None:
        self.disk = disk
        self.clock = clock
        self.directory = directory
        self.start = 0
        self.partition_start = 0
        self.marked_start: str | None = None
        """The file whose name holds both starts."""
        self.lost_tail: Hole | None = None
        """What the log held when it was closed, and lacked at its end when it was opened."""
        self.segments: list[Segment] = []
        self.snapshots: list[int] = []
        self.epochs = Epochs()
        self.producers = Producers()

    @property
    def end(self) -> int:
        return self.segments[-1].end

    def assert_invariants(self) -> None:
        """For after a change to the list of segments. It takes a step for each of them."""
        segments = self.segments
        assert all(a.end == b.base for a, b in pairwise(segments)), "a gap between segments"
        assert segments[0].base <= self.start <= self.end, "the start lies outside the log"

    def path(self, offset: int, suffix: str) -> str:
        return files.path(self.directory, offset, suffix)

    def new_segment(self, base: int, interval: int) -> Segment:
        return Segment(self.disk, self.directory, base, interval, self.clock.wall_ms())

    def number_of(self, offset: int) -> int:
        """Which segment holds `offset`; the first or last for one outside the log."""
        return max(bisect_right(self.segments, offset, key=_BASE) - 1, 0)

    def unload_indexes(self, keep: int) -> None:
        """Give back the memory of the sealed segments' indexes, if more than `keep` hold any."""
        loaded = [segment for segment in self.segments[:-1] if segment.loaded]
        if len(loaded) > keep:
            for segment in loaded:
                segment.unload()

    def create_directory(self, topic_id: bytes) -> None:
        """With the first segment's files, and without a sync."""
        files.make_way(self.disk, self.directory)
        self.disk.make_dir(self.directory)
        files.write_topic_id(self.disk, self.directory, topic_id)
        if self.start:
            self.mark_start(self.start, self.partition_start)
        self.segments[-1].reset_index_files()
        self.segments[-1].open()

    def mark_start(self, offset: int, partition_start: int) -> None:
        """Move the two starts. That is durable after the directory's next sync."""
        assert partition_start <= offset
        name = files.start_path(self.directory, offset, partition_start)
        if self.marked_start is None:
            self.disk.open(name).close()
        elif self.marked_start != name:
            self.disk.rename(self.marked_start, name)
        self.start, self.partition_start, self.marked_start = offset, partition_start, name
        self.epochs.drop_before(partition_start)

    def cut_files(self, offset: int) -> None:
        """Durably drop the batch that holds `offset` and all after it, last first."""
        keep = self.number_of(offset) + 1
        while len(self.segments) > keep:
            segment = self.segments.pop()
            segment.close()
            for suffix in (files.LOG, *files.INDEXES):
                self.disk.remove(segment.path(suffix))
            self.disk.remove(f"{self.directory}/{files.COMPACTION}")
            self.disk.sync_dir(self.directory)
        self.segments[-1].truncate(offset)
        self.segments[-1].file.sync()

    def forget_compaction(self) -> None:
        name = f"{self.directory}/{files.COMPACTION}"
        if self.disk.exists(name):
            self.disk.remove(name)
            self.disk.sync_dir(self.directory)

    # Holes

    @property
    def holes(self) -> tuple[Hole, ...]:
        found = (hole for segment in self.segments for hole in segment.holes)
        return joined(hole for hole in found if hole.end > self.start)

    def next_lost(self, offset: int) -> range | None:
        """The first lost offsets from this one on, if they begin in its segment."""
        if not self.segments[self.number_of(offset)].holes:
            return None
        ahead = (hole for hole in self.holes if hole.lost and hole.end > offset)
        return next((range(max(hole.first, offset), hole.end) for hole in ahead), None)

    @property
    def lost_offsets(self) -> int:
        return sum(hole.end - max(hole.first, self.start) for hole in self.holes if hole.lost)

    @property
    def awaits_repair(self) -> bool:
        return any(not hole.lost for segment in self.segments for hole in segment.holes)

    def give_up(self, hole: Hole) -> None:
        """No replica has these records, so readers may step over them."""
        message = "offsets %d to %d of %s are damaged; no replica has them"
        logger.error(message, hole.first, hole.end - 1, self.directory)
        segment = self.segments[self.number_of(hole.first)]
        segment.holes = joined(
            each._replace(lost=each.lost or each == hole) for each in segment.holes
        )

    def note_lost_end(self, first: int) -> None:
        """From this offset on, the log holds stand-ins for records that no replica has."""
        message = "any records at offsets %d to %d of %s are lost; new ones follow those offsets"
        logger.error(message, first, self.end - 1, self.directory)

    # Producer state

    def apply(self, segment: Segment, data: Bytes, position: int, header: BatchHeader) -> None:
        """Update producer state by a stored batch. `data` is read only for a marker."""
        if not header.is_control:
            self.producers.apply_batch(header, header.base_offset, self.clock.wall_ms())
        elif aborted := self._apply_marker(data, position, header):
            segment.aborted.data += aborted

    def _apply_marker(self, data: Bytes, position: int, header: BatchHeader) -> bytes | None:
        """Return the entry for the aborted index, if this calls for one."""
        commit, epoch = read_marker(data, position, header) if header.count else (True, -1)
        offset = header.base_offset
        first = self.producers.apply_marker(header, offset, epoch, self.clock.wall_ms())
        if commit or first is None:
            return None
        stable = next(iter(self.producers.open.values()), offset + 1)
        return ABORTED_ENTRY.pack(0, header.producer_id, first, offset, stable)

    def forget_after_end(self) -> None:
        """Bring epochs, snapshots and producers back to where a truncation left the end."""
        self.epochs.drop_from(self.end)
        self.remove_snapshots([offset for offset in self.snapshots if offset > self.end])
        self.rebuild_producers(self.producers.ended)

    def rebuild_producers(self, ended: list[tuple[int, int]]) -> None:
        """Work out the state at the log's end from the last good snapshot and what follows it.

        Snapshots lack the transactions that may not be replicated yet, so `ended` gives those.
        """
        self._replay(self.end, ended)

    def _replay(self, limit: int, ended: list[tuple[int, int]]) -> None:
        """Rebuild producer state as of `limit`, which is the log's end or a segment's base."""
        since, self.producers = 0, Producers()
        for candidate in reversed(self.snapshots):
            # A snapshot from before the first segment is useless: batches after it are gone.
            if self.segments[0].base <= candidate <= limit and self.load_snapshot(candidate):
                since = candidate
                break
        self.producers.note_ended(each for each in ended if each[1] < since)
        end = since
        for segment in self.segments[self.number_of(since) : self.number_of(limit - 1) + 1]:
            for at, header in segment.headers(segment.position_of(since), segment.size):
                if header.base_offset > end:
                    self.producers.note_gap(header.base_offset)
                if header.producer_id == -1 and header.count == header.last_offset_delta + 1:
                    # Only its end matters, and no flipped bit gets a wrong one past that test.
                    end = header.last_offset + 1
                else:
                    end = self._replay_batch(segment, at, header)

    def _replay_batch(self, segment: Segment, position: int, header: BatchHeader) -> int:
        """Returns the offset after it. A damaged batch is left for the scrub to repair."""
        batch = segment.file.read(position, min(header.size, segment.size - position))
        if len(batch) < header.size:
            raise DamagedSegment(segment.path(), position)
        if not crc_is_right(batch, 0, header):
            message = "the batch at offset %d of %s does not match its checksum"
            logger.error(message, header.base_offset, self.directory)
            if (usable := despite_damage(batch)) is None:
                self.producers.note_gap(header.base_offset + 1)
                return header.base_offset + 1
            batch, header = usable, read_header(usable)
        if header.is_control:
            self._apply_marker(batch, 0, header)
        elif header.producer_id >= 0:
            self.producers.apply_batch(header, header.base_offset, self.clock.wall_ms())
        return header.last_offset + 1

    def load_snapshot(self, offset: int) -> bool:
        producers = snapshot.decode(self.disk.read_file(self.path(offset, files.SNAPSHOT)))
        if producers is not None:
            self.producers = producers
        return producers is not None

    def write_snapshot(self, offset: int) -> str | None:
        """Save the state at the end or at a segment's base, without a sync, if it is not saved."""
        name = self.path(offset, files.SNAPSHOT)
        if offset in self.snapshots:
            if snapshot.is_whole(self.disk.read_file(name)):
                return None
            self.snapshots.remove(offset)
        try:
            files.write_new(self.disk, name, snapshot.encode(self._producers_at(offset)))
        except OSError:
            self.disk.remove(name)
            raise
        insort(self.snapshots, offset)
        return name

    def _producers_at(self, offset: int) -> Producers:
        latest = self.producers
        try:
            if offset < self.end:
                self._replay(offset, [])
            return self.producers
        finally:
            self.producers = latest

    def remove_snapshots(self, offsets: list[int]) -> None:
        for offset in offsets:
            self.disk.remove(self.path(offset, files.SNAPSHOT))
            self.snapshots.remove(offset)
