"""Which records compaction keeps: the native loops, with codecs, checksums and memory around them.

This runs off the broker's loop, and holds the GIL only for the checksums of one short run.
"""

from __future__ import annotations

import mmap
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple, TypeAlias

from millweir.native.keymap import SLOT_SIZE, KeyMap
from millweir.native.sieve import Sieve, map_keys, next_run, seal_changed
from millweir.records.batch import (
    CODEC_MASK,
    HEADER,
    HEADER_SIZE,
    PREFIX_SIZE,
    assemble,
    read_header,
)
from millweir.records.checksum import crc32c
from millweir.records.chunks import Bytes
from millweir.records.codecs import compress, plain_records

Ranges: TypeAlias = Iterable[tuple[int, int, int]]
"""A producer id, and a first and last number."""

_MAX_BATCHES_PER_RUN = 256
_FIRST_SLOTS = 1024
_GROWTH = 4


class BatchRun(NamedTuple):
    """Whole batches whose checksums are right: plain ones, or a single compressed one."""

    data: memoryview
    compressed: bool

    def plain(self) -> Bytes:
        if not self.compressed:
            return self.data
        header = read_header(self.data)
        records = plain_records(self.data, 0, header)
        length = HEADER_SIZE - PREFIX_SIZE + len(records)
        return HEADER.pack(header.base_offset, length, *header[2:]) + records


def runs(data: Bytes) -> Iterator[BatchRun]:
    """The runs in `data`, up to a cut last batch."""
    rest = memoryview(data)
    while True:
        size, compressed = next_run(rest, crc32c, _MAX_BATCHES_PER_RUN)
        if not size:
            return
        yield BatchRun(rest[:size], compressed)
        rest = rest[size:]


def _sorted(ranges: Ranges) -> memoryview:
    return memoryview(array("q", chain.from_iterable(sorted(ranges))))


class LatestOffsets:
    """The latest offset of each key from `start` on, leaving out aborted records.

    The table grows with the keys. It and the one before it together stay within `max_bytes`.
    """

    def __init__(self, start: int, max_bytes: int, secret: int, aborted: Ranges) -> None:
        self.aborted = _sorted(aborted)
        self._start = start
        self._sizes = [max(max_bytes * _GROWTH // (_GROWTH + 1) // SLOT_SIZE, 2)]
        while self._sizes[-1] >= _FIRST_SLOTS * _GROWTH:
            self._sizes.append(self._sizes[-1] // _GROWTH)
        self.keys = KeyMap(self._next_table(), start, *divmod(secret, 1 << 64))

    def add(self, run: BatchRun) -> int | None:
        """Returns the first offset that there is no room for, if any."""
        plain, offset = run.plain(), self._start
        while (offset := map_keys(plain, self.keys, self.aborted, offset)) >= 0:
            if not self._sizes:
                return offset
            self.keys.move_to(self._next_table())
        return None

    def _next_table(self) -> memoryview:
        # Zeroing a bytearray of this size would hold the GIL for a long time.
        size = self._sizes.pop() * SLOT_SIZE
        return memoryview(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)).cast("Q")


class Filter:
    """Drops records from runs, given in the log's order. The arguments are `Sieve`'s."""

    def __init__(
        self, latest: LatestOffsets, last_batches: Ranges, last_markers: Ranges, expired: int
    ) -> None:
        lists = (latest.aborted, _sorted(last_batches), _sorted(last_markers))
        self._sieve = Sieve(latest.keys, lists, expired)
        self._room = memoryview(b"")

    @property
    def first_leftover(self) -> int | None:
        offset = self._sieve.first_leftover()
        return offset if offset >= 0 else None

    def apply(self, run: BatchRun, final_offset: int) -> Bytes | None:
        """What stays of the run, valid until the next call. None if that is all of it."""
        plain = run.plain()
        if len(self._room) < len(plain):
            self._room = memoryview(bytearray(len(plain) + len(plain) // 8))
        size = self._sieve.sift(plain, self._room, final_offset)
        if size < 0:
            return None
        kept = self._room[:size]
        if not (size and run.compressed):
            seal_changed(kept, crc32c)
            return kept
        header = read_header(kept)
        if header.count == read_header(run.data).count:
            return assemble(header, run.data[HEADER_SIZE:])
        if header.count == 0:
            return assemble(header._replace(attributes=header.attributes & ~CODEC_MASK), b"")
        return assemble(header, compress(header.codec, kept[HEADER_SIZE:]))
