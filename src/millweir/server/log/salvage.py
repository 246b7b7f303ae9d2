"""Reading a segment that may be damaged: where its good batches stop, and where they resume.

A batch's checksum leaves out its base offset, length, leader epoch and format, so those are
judged by how the batch fits among its neighbours.
"""

from __future__ import annotations

import errno
import re
from collections.abc import Container, Iterator
from typing import NamedTuple

from millweir.records.batch import (
    ATTRIBUTES_AT,
    HEADER_SIZE,
    MAGIC,
    BatchHeader,
    crc_is_right,
    read_header,
)
from millweir.records.checksum import crc32c
from millweir.server.ports import File

WINDOW = 1 << 20
ANY_OFFSET = 1 << 62
MAX_BATCH = 1 << 28
"""Nothing longer is read on the word of a length that may be damaged, unless it fits the next."""

_SECTOR = 512
_CRC_AT = ATTRIBUTES_AT - 4
_MARKER_SIZE = 78
_LIKELY_HEADER = re.compile(rb"(?=\x00.{7}[\x00-\x7f].{7}\x02.{4}\x00)", re.DOTALL)
_BYTE_CRCS = [crc32c(bytes([byte])) ^ crc32c(b"\0") for byte in range(256)]
_BYTE_BY_TOP = {crc >> 24: byte for byte, crc in enumerate(_BYTE_CRCS)}


class StoredBatch(NamedTuple):
    position: int
    header: BatchHeader
    data: memoryview


def despite_damage(batch: bytes) -> bytes | None:
    """A batch that fails its checksum, with a header that can be believed. None if it has none.

    A flipped bit in the header, or anywhere in a marker, is found by trying each. Wider damage
    that reaches the header also takes its last field, the count of records.
    """
    if len(batch) < HEADER_SIZE:
        return None
    trial = bytearray(batch)
    for at in range(_CRC_AT, min(len(batch), _MARKER_SIZE)):
        for bit in range(8):
            trial[at] ^= 1 << bit
            if crc_is_right(trial, 0, read_header(trial)):
                return bytes(trial)
            trial[at] ^= 1 << bit
    header = read_header(batch)
    is_whole = header.count == header.last_offset_delta + 1 > 0
    return batch if is_whole and not header.is_control else None


class Salvage:
    """The first `size` bytes of a file, whose batches end at the offset `end` if that is known.

    With `forgiving`, bytes that the disk can't give count as damaged. Else its error is raised.
    """

    def __init__(self, file: File, size: int, end: int | None, *, forgiving: bool) -> None:
        self.ceiling = ANY_OFFSET
        """No batch reaches this offset."""
        self.other_ends: Container[int] = ()
        """Where else the batches may end, if compaction has merged the file with the next."""
        self._file = file
        self._size = size
        self._end = end
        self._forgiving = forgiving
        self._window = memoryview(b"")
        self._window_at = 0

    def read(self, position: int, size: int) -> memoryview:
        at = position - self._window_at
        if at < 0 or at + size > len(self._window):
            wanted = max(0, min(max(size, WINDOW), self._size - position))
            try:
                self._window = memoryview(self._file.read(position, wanted))
            except OSError as error:
                if not (self._forgiving and error.errno in (errno.EIO, errno.ENOENT)):
                    raise
                self._window = memoryview(b"")
            self._window_at, at = position, 0
        return self._window[at : at + size]

    def batch_at(self, position: int, lowest: int) -> StoredBatch | None:
        """The batch here, if it is whole and follows one that ended before the offset `lowest`."""
        header = self._header_at(position)
        if header is None or not lowest <= header.base_offset <= header.last_offset < self.ceiling:
            return None
        stop = position + header.size
        if stop > self._size or (header.size > MAX_BATCH and not self._is_boundary(stop)):
            return None
        data = self.read(position, header.size)
        if len(data) < header.size or not crc_is_right(data, 0, header):
            return None
        # It runs into what follows, and would fit if it began sooner: its base offset is wrong.
        following, claimed_end = self._base_at(stop), header.last_offset + 1
        if (
            following is not None
            and lowest + header.last_offset_delta < following < claimed_end
            and not (stop == self._size and claimed_end in self.other_ends)
        ):
            return None
        return StoredBatch(position, header, data)

    def resume(self, position: int, lowest: int, highest: int) -> Iterator[StoredBatch | None]:
        """Search past a fault for a batch that starts in (lowest, highest].

        Yields None for each window that has none, and then the batch, if there is one.
        """
        # Its own length is the best guess: a record's value may hold what looks like a batch.
        if header := self._header_at(position, any_format=True):
            found = self.batch_at(position + header.size, lowest + 1)
            if found and found.header.base_offset <= highest:
                yield found
                return
        for start in range(position + 1, self._size, WINDOW - HEADER_SIZE):
            for match in _LIKELY_HEADER.finditer(window := self.read(start, WINDOW)):
                base_offset = int.from_bytes(window[match.start() : match.start() + 8])
                if lowest < base_offset <= highest and (
                    found := self.batch_at(start + match.start(), lowest + 1)
                ):
                    yield found
                    return
            yield None

    def has_one_wrong_byte(self, position: int, stop: int) -> bool:
        """Whether these bytes are a batch but for one byte, which no torn write explains.

        A write that power cut short leaves zeros.
        """
        if not HEADER_SIZE <= stop - position <= MAX_BATCH:
            return False
        data = bytes(self.read(position, stop - position))
        if len(data) < HEADER_SIZE or read_header(data).size != len(data):
            return False
        if bytes(_SECTOR) in data:
            return False
        # The checksum is linear: undo it a byte at a time, until what is left is one byte's.
        difference = crc32c(data[ATTRIBUTES_AT:]) ^ read_header(data).crc
        for index in range(len(data) - 1, ATTRIBUTES_AT - 1, -1):
            byte = _BYTE_BY_TOP[difference >> 24]
            if difference == _BYTE_CRCS[byte]:
                return bool(byte and data[index])
            difference = (difference ^ _BYTE_CRCS[byte]) << 8 | byte
        return False

    def _header_at(self, position: int, any_format: bool = False) -> BatchHeader | None:
        data = self.read(position, HEADER_SIZE)
        if len(data) < HEADER_SIZE:
            return None
        header = read_header(data)
        is_batch = header.size >= HEADER_SIZE and (any_format or header.magic == MAGIC)
        return header if is_batch else None

    def _base_at(self, position: int) -> int | None:
        if position == self._size:
            return self._end
        header = self._header_at(position)
        return header.base_offset if header else None

    def _is_boundary(self, position: int) -> bool:
        return position == self._size or self._header_at(position) is not None
