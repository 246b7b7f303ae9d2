"""The scrub: finds damaged batches in a log, and repairs them from other replicas.

A damaged segment is written again and swapped in, as by compaction. Its good batches are copied,
and each bad stretch gives way to another replica's batches, or else to a stand-in.
"""

from __future__ import annotations

import enum
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeAlias

from millweir.records.batch import headers
from millweir.records.lost import is_stand_in
from millweir.records.validate import stamp
from millweir.server.log import files
from millweir.server.log.epochs import Epochs
from millweir.server.log.holes import Hole, empty_batch, hole_at, joined, stand_ins
from millweir.server.log.log import Log
from millweir.server.log.rewrite import Rewrite
from millweir.server.log.salvage import WINDOW, Salvage, StoredBatch
from millweir.server.log.segment import Segment

logger = logging.getLogger(__name__)

MAX_JOB_BYTES = WINDOW
MIN_BATCH_COST = 4096
"""A small batch counts as this many bytes, so that a job holds the GIL only briefly."""
MAX_BYTES_SET_ASIDE = 4 << 20


class CopyStatus(enum.IntEnum):
    HELD = 0
    LACKING = 1
    LATER = 2
    """The replica can't tell yet, or can't be reached."""


class ReplicaCopy(NamedTuple):
    """What a replica has from the offset that it was asked for, up to `end`."""

    answer: CopyStatus
    end: int = 0
    batches: bytes = b""
    aborted: bytes = b""
    """The entries of the aborted index for the markers among the batches."""


CopySource: TypeAlias = Callable[[int, int], Awaitable[ReplicaCopy]]
"""Asks the other replicas for a range. They lack it only if every one of them does."""


class _Fault(NamedTuple):
    first: int
    end: int
    data: bytes


_Piece: TypeAlias = StoredBatch | _Fault | None
"""None is a window that a search for the next good batch has passed."""


class Scrub:
    """Made on the loop, for one pass over one log. The disk's `OSError` ends it."""

    def __init__(self, log: Log, source: CopySource) -> None:
        self.repaired: list[Hole] = []
        self.unmended: list[Hole] = []
        """What was found damaged, if an error kept its segment from being written again."""
        self._log = log
        self._source = source

    async def check(self, pause: Callable[[int], Awaitable[None]]) -> None:
        """Read every batch, and repair each segment that is damaged. `pause` sets the pace.

        A segment at which a reader waits is taken out of its turn.
        """
        log, offset, end = self._log, 0, self._log.end_offset
        while True:
            offset = max(offset, log.start_offset)
            suspect, log.suspect_offset = log.suspect_offset, None
            if suspect is None and offset >= min(end, log.end_offset):
                return
            number = log.contents.number_of(offset if suspect is None else suspect)
            segment, history = log.contents.segments[number], log.history
            if segment.base <= offset:
                offset = max(offset, segment.end)
            try:
                if not await self._is_sound(segment, pause) and log.history == history:
                    await self._repair(segment)
            except OSError:
                if log.history == history and segment in log.contents.segments:
                    raise
            self.unmended.clear()
            if log.is_closed:
                return

    async def fill_holes(self) -> None:
        for segment in [each for each in self._log.contents.segments if each.holes]:
            for hole in [each for each in segment.holes if not each.lost]:
                copy = await self._source(hole.first, hole.end)
                if self._log.is_closed or segment not in self._log.contents.segments:
                    break
                if copy.answer is CopyStatus.LACKING and copy.end >= hole.end:
                    self._log.give_up(hole)
                elif copy.answer is not CopyStatus.LATER:
                    await self._repair(segment)
                    break

    async def _is_sound(self, segment: Segment, pause: Callable[[int], Awaitable[None]]) -> bool:
        disk, epochs = segment.disk, Epochs(self._log.contents.epochs.entries())
        pieces = _pieces(segment, segment.size, segment.end)
        while taken := await disk.run(partial(_take, pieces), gently=True):
            for piece in taken:
                if isinstance(piece, _Fault):
                    self.unmended.append(Hole(piece.first, piece.end))
                    return False
                if piece is None:
                    continue
                header = piece.header
                if epochs.at(header.base_offset) not in (-1, header.leader_epoch):
                    return False
                if is_stand_in(header) and not hole_at(segment.holes, header.base_offset):
                    segment.note_lost(header)
            await pause(sum(map(_cost, taken)))
        return disk.exists(segment.path())

    async def _repair(self, segment: Segment) -> None:
        log = self._log
        if segment is log.active_segment:
            log.roll()
        await log.flush()
        if log.is_closed or segment not in log.sealed_segments():
            return
        repair = _SegmentRepair(log, segment, self._source)
        try:
            await repair.write()
            log.forget_compaction()
            swapped = log.swap(repair.rewrite)
        except Exception:
            repair.rewrite.abandon()
            raise
        if await swapped:
            self.repaired += repair.report()


class _SegmentRepair:
    def __init__(self, log: Log, segment: Segment, source: CopySource) -> None:
        self.rewrite: Rewrite = log.rewrite([segment], files.MENDED)
        self._log = log
        self._segment = segment
        self._source = source
        self._epochs = Epochs(log.contents.epochs.entries())
        self._repaired: list[Hole] = []
        self._holes: list[Hole] = []
        self._set_aside: dict[int, bytes] = {}

    async def write(self) -> None:
        segment, disk = self._segment, self._segment.disk
        pieces = _pieces(segment, segment.size, segment.end)
        while taken := await disk.run(partial(_take, pieces)):
            good = bytearray()
            for piece in taken:
                if isinstance(piece, StoredBatch) and not is_stand_in(piece.header):
                    good += self._with_true_epoch(piece)
                elif piece is not None:
                    await disk.run(partial(self.rewrite.append, bytes(good)))
                    good.clear()
                    await self._replace(piece)
            await disk.run(partial(self.rewrite.append, good))
        await disk.run(partial(self.rewrite.seal, joined(self._holes)))

    def report(self) -> tuple[Hole, ...]:
        """Once the swap is durable: log what was done, and return what was repaired."""
        name, repaired = self._log.directory, joined(self._repaired)
        for first, end, _ in repaired:
            logger.warning("repaired offsets %d to %d of %s", first, end - 1, name)
        for first, end, lost in joined(self._holes):
            if hole_at(self._segment.holes, first) != (first, end, lost):
                fate = "no replica has them" if lost else "readers wait for another replica's copy"
                logger.error("offsets %d to %d of %s are damaged; %s", first, end - 1, name, fate)
        for first, data in self._set_aside.items():
            with suppress(OSError):
                files.write_new(self._segment.disk, files.path(name, first, files.DAMAGED), data)
        return repaired

    def _with_true_epoch(self, found: StoredBatch) -> bytearray | memoryview:
        header = found.header
        epoch = self._epochs.at(header.base_offset)
        if epoch in (-1, header.leader_epoch):
            return found.data
        batch = bytearray(found.data)
        stamp(batch, header.base_offset, epoch)
        self._repaired.append(Hole(header.base_offset, header.last_offset + 1))
        return batch

    async def _replace(self, piece: StoredBatch | _Fault) -> None:
        if isinstance(piece, StoredBatch):
            piece = _Fault(piece.header.base_offset, piece.header.last_offset + 1, b"")
        offset, end, timestamp = piece.first, piece.end, self._segment.max_timestamp
        known = hole_at(self._segment.holes, offset)
        while offset < end:
            given_up = known is not None and known.lost and known.end >= end
            copy = (
                ReplicaCopy(CopyStatus.LACKING, end)
                if given_up
                else await self._source(offset, end)
            )
            reached = end if copy.answer is CopyStatus.LATER else copy.end
            if copy.answer is CopyStatus.HELD:
                data = copy.batches
                covered = max((header.last_offset + 1 for _, header in headers(data)), default=0)
                if covered < reached == self._segment.end:
                    # Compaction has taken that replica's last batch, and a segment needs its own.
                    data += empty_batch(end - 1, end, self._epochs.at(end - 1), timestamp)
                self.rewrite.learn_aborted(copy.aborted)
                self._repaired.append(Hole(offset, reached))
                write = partial(self.rewrite.append, data)
            else:
                hole = Hole(offset, reached, lost=copy.answer is CopyStatus.LACKING)
                self._holes.append(hole)
                if piece.data and sum(map(len, self._set_aside.values())) < MAX_BYTES_SET_ASIDE:
                    self._set_aside[piece.first] = piece.data
                data = stand_ins(offset, reached, self._epochs, timestamp)
                write = partial(self.rewrite.append_stand_ins, data, hole)
            await self._segment.disk.run(write)
            offset = reached


def _pieces(segment: Segment, size: int, end: int) -> Iterator[_Piece]:
    """Good batches and the faults between them. Together they reach the offset `end`."""
    salvage = Salvage(segment.file, size, end, forgiving=True)
    salvage.ceiling, position, offset = end, 0, segment.base
    while offset < end:
        found = salvage.batch_at(position, offset)
        if found is None:
            for found in salvage.resume(position, offset, end - 1):
                if found is None:
                    yield None
            if found is None:
                yield _Fault(offset, end, _sample(salvage, position, size))
                return
            yield _Fault(
                offset, found.header.base_offset, _sample(salvage, position, found.position)
            )
        yield found
        position, offset = found.position + found.header.size, found.header.last_offset + 1


def _sample(salvage: Salvage, position: int, stop: int) -> bytes:
    return bytes(salvage.read(position, min(stop - position, MAX_BYTES_SET_ASIDE)))


def _cost(piece: _Piece) -> int:
    return max(len(piece.data), MIN_BATCH_COST) if piece else WINDOW


def _take(pieces: Iterator[_Piece]) -> list[_Piece]:
    """One job's worth."""
    taken, cost = [], 0
    for piece in pieces:
        taken.append(piece)
        if (cost := cost + _cost(piece)) >= MAX_JOB_BYTES:
            break
    return taken


def read_copy(log: Log, offset: int, end: int) -> ReplicaCopy:
    """This log's checked batches for another's hole, from one segment and up to a limit."""
    contents = log.contents
    segment = contents.segments[contents.number_of(offset)]
    if not segment.base <= offset < segment.end:
        return ReplicaCopy(
            CopyStatus.LACKING, min(segment.base, end) if offset < segment.base else end
        )
    salvage = Salvage(segment.file, segment.size, segment.end, forgiving=True)
    batches, reached, end = bytearray(), offset, min(end, segment.end)
    position = segment.position_of(offset)
    while reached < end and len(batches) < WINDOW:
        found = salvage.batch_at(position, reached if batches else 0)
        if found is None or found.header.last_offset < reached:
            log.on_damage()
            return ReplicaCopy(CopyStatus.LATER)
        header = found.header
        fits = offset <= header.base_offset and header.last_offset < end
        if header.base_offset < end and (is_stand_in(header) or (header.count and not fits)):
            if reached == offset >= header.base_offset:
                return ReplicaCopy(CopyStatus.LACKING, min(header.last_offset + 1, end))
            reached = max(reached, header.base_offset)
            break
        if fits:
            batches += found.data
        position, reached = position + header.size, min(header.last_offset + 1, end)
    return ReplicaCopy(
        CopyStatus.HELD, reached, bytes(batches), segment.aborted_between(offset, reached)
    )
