"""Log recovery: works out what a directory holds, and cuts off what a crash tore.

The checkpoint vouches for a prefix of the log, which is not read. The rest is checked batch by
batch, and the log ends at the first fault or at the first gap between segments. But a fault in
what had been synced is the disk's and no tear: it becomes a hole, and what follows it is kept.
Recovery may itself be interrupted at any step, and needs free space only for such a fault.
"""

from __future__ import annotations

import logging
from bisect import bisect_right
from contextlib import closing, suppress

from millweir.records.errors import BadBatch
from millweir.records.lost import is_stand_in
from millweir.server.log import checkpoint, files
from millweir.server.log.checkpoint import Checkpoint
from millweir.server.log.contents import Contents
from millweir.server.log.epochs import Epochs
from millweir.server.log.flusher import Flusher
from millweir.server.log.holes import Hole, hole_at, joined, stand_ins
from millweir.server.log.index import ABORTED_ENTRY, Index
from millweir.server.log.salvage import ANY_OFFSET, WINDOW, Salvage, StoredBatch
from millweir.server.log.segment import DamagedSegment, Segment

logger = logging.getLogger(__name__)

_MAX_SEGMENT_OFFSETS = 1 << 40
"""In offsets, far above what rolling allows. A base offset beyond it is damaged."""
_MIN_FILE_TIME_MS = 1_577_836_800_000
"""2020. No segment is older, but some archives date every file 1970 or 1980."""


def recover(contents: Contents, interval: int, *, clean: bool, committed: int = 0) -> Flusher:
    """Fill `contents` from its directory, which exists, and make all that is kept durable.

    Below `committed`, as below the checkpoint, the batches after a fault are kept.
    """
    try:
        return _Recovery(contents, interval, clean, committed, trusting=True).run()
    except (DamagedSegment, BadBatch):
        while contents.segments:
            contents.segments.pop().close()
        return _Recovery(contents, interval, clean, committed, trusting=False).run()


class _Recovery:
    def __init__(
        self, contents: Contents, interval: int, clean: bool, committed: int, trusting: bool
    ) -> None:
        self._contents = contents
        self._clean = clean
        self._trusting = trusting
        self._disk = contents.disk
        self._interval = interval
        self._names = self._disk.names(contents.directory)
        self._bases = files.offsets(self._names, files.LOG)
        self._checkpoint: Checkpoint = checkpoint.read(self._disk, contents.directory)
        self._summaries = {summary.base: summary for summary in self._checkpoint.segments}
        known = self._checkpoint.segments
        self._synced_end = (
            ANY_OFFSET if clean and not known else max(self._checkpoint.end, committed)
        )
        self._scanning = False
        self._scanned: list[Segment] = []
        self._superseded: list[int] = []
        self._repaired = False
        self._is_undated = False
        contents.snapshots = files.offsets(self._names, files.SNAPSHOT)
        contents.epochs = Epochs(self._checkpoint.epochs)
        if starts := files.starts(self._names):
            contents.start, contents.partition_start = starts[-1]
            contents.marked_start = files.start_path(contents.directory, *starts[-1])

    def run(self) -> Flusher:
        self._read_segments()
        self._finish_state()
        self._date_segments()
        return self._make_durable(self._clean)

    def _read_segments(self) -> None:
        contents, segments = self._contents, self._contents.segments
        bases = self._bases
        # Retention had let go of these, and may have removed any few of them.
        while len(bases) > 1 and bases[1] <= contents.start and not self._holds_start(bases[0]):
            self._superseded.append(bases.pop(0))
        known = [each.base for each in self._checkpoint.segments if each.end > contents.start]
        if known and bases and max(known[0], contents.start) < bases[0] <= self._synced_end:
            self._bridge(known[0], bases[0])
        for number, base in enumerate(bases):
            if segments and base < contents.end:
                # Compaction merged it into the one before.
                self._superseded.append(base)
                continue
            if segments and base > contents.end:
                if base > self._synced_end:
                    return self._set_aside(bases[number:])
                self._bridge(contents.end, base)
            self._read_segment(base)

    def _holds_start(self, base: int) -> bool:
        """Whether compaction merged those after it into this segment, as far as past the start."""
        segment, end = self._contents.new_segment(base, self._interval), base
        segment.open()
        with closing(segment), suppress(DamagedSegment):
            for _, header in segment.headers(0, segment.file.size):
                end = header.last_offset + 1
        return end > self._contents.start and end in self._bases

    def _read_segment(self, base: int) -> None:
        contents = self._contents
        segment = contents.new_segment(base, self._interval)
        segment.open()
        contents.segments.append(segment)
        summary = self._summaries.get(base) if self._trusting else None
        restored = not self._scanning and summary is not None and segment.restore(summary)
        if not restored:
            self._repaired |= base < self._checkpoint.end
        if segment.size < segment.file.size or not restored:
            self._scan(segment)

    def _scan(self, segment: Segment) -> None:
        contents = self._contents
        if not self._scanning:
            self._scanning = True
            contents.rebuild_producers(self._checkpoint.ended_transactions)
        elif segment.base in contents.snapshots:
            # More exact than a replay, since compaction may have thinned what came before.
            ended = contents.producers.ended
            if contents.load_snapshot(segment.base):
                contents.producers.note_ended(ended)
        segment.load()
        self._scanned.append(segment)
        later = self._bases[bisect_right(self._bases, segment.base) :]
        end = later[0] if later else None
        summary = self._summaries.get(segment.base)
        if summary and summary.size == segment.file.size and (self._clean or not later):
            end = summary.end
        while True:
            salvage = Salvage(segment.file, segment.file.size, end, forgiving=False)
            salvage.ceiling = segment.base + _MAX_SEGMENT_OFFSETS
            if later:
                # Only a crash leaves behind the segments that compaction has merged into this.
                salvage.other_ends = later[:1] if self._clean else later
                salvage.ceiling = later[0 if self._clean else -1]
            while found := salvage.batch_at(segment.size, segment.end):
                self._note(segment, found)
            if segment.size == segment.file.size:
                return
            self._repaired = True
            if not self._patch(segment, salvage):
                return self._cut(segment, salvage)

    def _note(self, segment: Segment, found: StoredBatch) -> None:
        header = found.header
        if header.base_offset > segment.end:
            self._contents.producers.note_gap(header.base_offset)
        segment.note(header.last_offset, header.size, header.max_timestamp)
        if header.base_offset >= self._checkpoint.end:
            self._contents.epochs.assign(header.leader_epoch, header.base_offset)
        if header.producer_id >= 0:
            self._contents.apply(segment, found.data, 0, header)
        elif is_stand_in(header):
            known = (hole for each in self._checkpoint.segments for hole in each.holes)
            old = hole_at(known, header.base_offset)
            hole = Hole(header.base_offset, header.last_offset + 1, old is not None and old.lost)
            segment.holes = joined([*segment.holes, hole])

    def _cut(self, segment: Segment, salvage: Salvage) -> None:
        torn = segment.file.size - segment.size
        logger.warning("cut %d bytes at offset %d of %s", torn, segment.end, segment.path())
        if segment.end < self._synced_end:
            self._keep_bytes(segment, salvage, segment.file.size)
        segment.file.truncate(segment.size)

    def _patch(self, segment: Segment, salvage: Salvage) -> bool:
        """Put a stand-in in place of the fault that the scan has reached, unless that is a tear."""
        was_synced = segment.end < self._synced_end
        search = salvage.resume(
            segment.size, segment.end, self._synced_end if was_synced else ANY_OFFSET
        )
        found = next(filter(None, search) if was_synced else search, None)
        if not found or not (
            was_synced or salvage.has_one_wrong_byte(segment.size, found.position)
        ):
            return False
        self._keep_bytes(segment, salvage, found.position)
        draft, size = segment.path(files.MENDED), segment.file.size
        self._disk.remove(draft)
        with closing(self._disk.open(draft)) as file:
            for at in range(0, segment.size, WINDOW):
                file.append(segment.file.read(at, min(WINDOW, segment.size - at)))
            file.append(self._stand_ins(segment.end, found.header.base_offset))
            for at in range(found.position, size, WINDOW):
                file.append(segment.file.read(at, WINDOW))
            file.sync()
        segment.close()
        self._disk.rename(draft, segment.path())
        segment.open()
        return True

    def _bridge(self, first: int, end: int) -> None:
        """Make a segment of stand-ins for offsets that were synced and have no file."""
        contents, self._repaired = self._contents, True
        if contents.segments and contents.segments[-1].base == first:
            self._scanned.remove(emptied := contents.segments.pop())
            emptied.close()
        files.write_new(self._disk, contents.path(first, files.LOG), self._stand_ins(first, end))
        self._read_segment(first)

    def _stand_ins(self, first: int, end: int) -> bytes:
        contents = self._contents
        logger.error("offsets %d to %d of %s are damaged", first, end - 1, contents.directory)
        times = (each.max_timestamp for each in self._checkpoint.segments if each.base < end)
        return stand_ins(first, end, contents.epochs, max(times, default=-1))

    def _keep_bytes(self, segment: Segment, salvage: Salvage, stop: int) -> None:
        name = self._contents.path(segment.end, files.DAMAGED)
        with suppress(OSError):
            data = salvage.read(segment.size, min(stop - segment.size, 4 * WINDOW))
            files.write_new(self._disk, name, data)

    def _restore_transactions_in_holes(self) -> None:
        """A scan can't see the transactions in a hole, but the indexes and snapshots did."""
        for segment in self._scanned:
            summary, saved = self._summaries.get(segment.base), Index(ABORTED_ENTRY)
            if summary is not None and summary.aborted_index[0]:
                saved.saved = summary.aborted_index
                if saved.load(self._disk, segment.path(files.ABORTED_INDEX)):
                    saved.keep(saved.count_below(3, segment.end))
                    saved.data += segment.aborted_between(summary.end, ANY_OFFSET)
                    segment.aborted = saved
        self._contents.rebuild_producers(self._checkpoint.ended_transactions)

    def _set_aside(self, bases: list[int]) -> None:
        """These follow a gap. After a power loss they were never flushed, but keep the bytes."""
        self._repaired = True
        for base in reversed(bases):
            name = self._contents.path(base, files.LOG)
            logger.warning("%s follows a gap in the log; renamed to *%s", name, files.DAMAGED)
            self._disk.rename(name, name + files.DAMAGED)

    def _finish_state(self) -> None:
        contents = self._contents
        has_history = contents.partition_start < contents.start
        if contents.segments and contents.end < contents.start:
            # The start had moved past records that were never flushed.
            for segment in contents.segments:
                segment.close()
                self._superseded.append(segment.base)
            contents.segments.clear()
            self._scanned.clear()
        if not contents.segments:
            contents.segments.append(contents.new_segment(contents.start, self._interval))
            contents.segments[0].open()
            if not has_history:
                contents.epochs = Epochs()
            self._scanning, self._repaired = False, True
            contents.remove_snapshots([at for at in contents.snapshots if at != contents.start])
        if not self._scanning:
            contents.rebuild_producers(self._checkpoint.ended_transactions)
        elif contents.holes:
            self._restore_transactions_in_holes()
        if self._clean and contents.end < self._checkpoint.end:
            tail = contents.lost_tail = Hole(contents.end, self._checkpoint.end, lost=True)
            message = "offsets %d to %d are missing from the end of %s"
            logger.error(message, tail.first, tail.end - 1, contents.directory)
        contents.start = max(contents.start, contents.segments[0].base)
        if not has_history:
            contents.partition_start = contents.start
        contents.epochs.drop_from(contents.end)
        contents.epochs.drop_before(contents.partition_start)
        self._repaired |= contents.end < self._checkpoint.end

    def _date_segments(self) -> None:
        """When their batches arrived: by the checkpoint, or else by the files' own times."""
        checkpoint, now_ms = self._checkpoint, self._contents.clock.wall_ms()
        known = {
            summary.base: (summary.end, *times)
            for summary, times in zip(checkpoint.segments, checkpoint.arrivals, strict=False)
            if summary.size
        }
        for segment in self._contents.segments:
            end, opened_ms, appended_ms = known.get(segment.base, (-1, segment.first_timestamp, 0))
            if end != segment.end:
                modified_ms = self._disk.modified_ms(segment.path())
                is_credible = _MIN_FILE_TIME_MS < modified_ms <= now_ms
                appended_ms = max(appended_ms, modified_ms if is_credible else now_ms)
                self._is_undated |= not is_credible and segment.size > 0
            # A first timestamp may be far too early, which only has the segment roll sooner.
            segment.opened_ms = opened_ms if 0 <= opened_ms < appended_ms else appended_ms
            segment.appended_ms = appended_ms

    def _make_durable(self, clean: bool) -> Flusher:
        contents, disk = self._contents, self._disk
        if self._repaired or self._superseded or not clean:
            # The last may have been cut, unsynced, to just what the checkpoint vouches for.
            for segment in dict.fromkeys([*self._scanned, contents.segments[-1]]):
                segment.file.sync()
            disk.sync_dir(contents.directory)
        if not clean and not self._checkpoint.segments:
            disk.sync_file(f"{contents.directory}/{files.METADATA}")
            disk.sync_dir("")
        if self._remove_leftovers():
            disk.sync_dir(contents.directory)
        flusher = Flusher(contents, self._checkpoint.end)
        flusher.stale = self._is_undated
        if self._repaired:
            flusher.checkpoint_now(durably=True)
        return flusher

    def _remove_leftovers(self) -> bool:
        contents, names = self._contents, self._names
        doomed = [contents.path(base, files.LOG) for base in self._superseded]
        bases = {segment.base for segment in contents.segments}
        for suffix in files.INDEXES:
            orphans = [base for base in files.offsets(names, suffix) if base not in bases]
            doomed += [contents.path(base, suffix) for base in orphans]
        for suffix in (files.CLEANED, files.MENDED, files.LOG + files.DELETED):
            doomed += [contents.path(base, suffix) for base in files.offsets(names, suffix)]
        doomed += [files.start_path(contents.directory, *each) for each in files.starts(names)[:-1]]
        if files.COMPACTION in names and contents.end < self._checkpoint.end:
            doomed.append(f"{contents.directory}/{files.COMPACTION}")
        for name in doomed:
            self._disk.remove(name)
        ahead = [offset for offset in contents.snapshots if offset > contents.end]
        contents.remove_snapshots(ahead)
        return bool(doomed or ahead)
