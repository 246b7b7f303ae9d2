"""A segment's index: a growing table of fixed-size entries, in the layout of Kafka's files.

An index is a cache of its segment. It is built in memory and written only at a checkpoint, which
records its length and CRC: a file that does not match them is never used.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing
from struct import Struct
from typing import TypeAlias

from millweir.records.checksum import crc32c
from millweir.server.ports import Disk

OFFSET_ENTRY = Struct(">ii")
"""A batch's last offset, from the segment's base, and its position."""
TIME_ENTRY = Struct(">qi")
"""The greatest timestamp so far, and the last offset of the first batch that has it."""
ABORTED_ENTRY = Struct(">hqqqq")
"""Version 0, producer id, first offset, the marker's offset, the last stable offset after it."""

Digest: TypeAlias = tuple[int, int]
"""The length and CRC of what was saved."""


class Index:
    __slots__ = ("_entry", "data", "saved")

    def __init__(self, entry: Struct) -> None:
        self._entry = entry
        self.data = bytearray()
        self.saved: Digest = (0, 0)

    def __len__(self) -> int:
        return len(self.data) // self._entry.size

    def __getitem__(self, number: int) -> tuple[int, ...]:
        return self._entry.unpack_from(self.data, number * self._entry.size)

    def starting_at(self, number: int) -> Iterator[tuple[int, ...]]:
        return map(self.__getitem__, range(number, len(self)))

    def count_below(self, column: int, value: int) -> int:
        """How many entries have less than `value` in this column, which must ascend."""
        unpack, data = self._entry.unpack_from, self.data
        starts = range(0, len(data), self._entry.size)
        return bisect_left(starts, value, key=lambda at: unpack(data, at)[column])

    def keep(self, count: int) -> None:
        del self.data[count * self._entry.size :]
        if self.saved[0] > len(self.data):
            self.saved = (0, 0)

    @property
    def is_saved(self) -> bool:
        return len(self.data) <= self.saved[0]

    def load(self, disk: Disk, path: str) -> bool:
        """Read back what was saved. False, and empty, if the file is lost or damaged."""
        length, crc = self.saved
        data = (disk.read_file(path) or b"")[:length] if length else b""
        if len(data) != length or crc32c(data) != crc:
            self.data, self.saved = bytearray(), (0, 0)
            return False
        self.data = bytearray(data)
        return True

    def unload(self) -> None:
        assert self.is_saved
        self.data = bytearray()

    def save(self, disk: Disk, path: str) -> None:
        """Write the entries that the file lacks, without a sync."""
        length, crc = self.saved
        with closing(disk.open(path)) as file:
            if file.size < length:
                length, crc = 0, 0
            if file.size != length:
                file.truncate(length)
            fresh = bytes(self.data[length:])
            file.append(fresh)
        self.saved = (len(self.data), crc32c(fresh, crc))
