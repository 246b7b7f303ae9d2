"""Consecutive blocks of a piece in memory, and how a read's batches are cut from them.

A read that takes whole blocks looks at no batch. A block is walked only when a read begins or ends
inside it, and then once.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from operator import attrgetter
from struct import Struct
from typing import NamedTuple

from millweir.history.piece import Abort, Block
from millweir.records.batch import PREFIX_SIZE

_FIELDS = Struct(">qi11xi")
"""Base offset, length and last offset delta."""
_END = attrgetter("end")


class Cut(NamedTuple):
    records: memoryview
    """Empty if the first batch does not fit, or if compaction has left none before `end`."""
    end: int
    """The offset after them."""
    walked: int = 0
    """How many batches it took to look at."""


class Download:
    __slots__ = ("_data", "_walks", "aborts", "blocks", "local_start")

    def __init__(
        self,
        blocks: tuple[Block, ...],
        data: memoryview,
        aborts: list[Abort],
        local_start: int | None,
    ) -> None:
        self.blocks = blocks
        self.aborts = aborts
        self.local_start = local_start
        """If some of its transactions end on the local disk: where that began at the time."""
        self._data = data
        self._walks: dict[int, tuple[array[int], array[int]]] = {}

    def block_number(self, offset: int) -> int:
        return bisect_right(self.blocks, offset, key=_END)

    def cut(self, offset: int, max_bytes: int, limit: int, min_one: bool) -> Cut:
        """As `Log.read`, for a limit within the extent."""
        number = self.block_number(offset)
        if number == len(self.blocks):
            return Cut(self._data[:0], limit)
        block, walked = self.blocks[number], 0
        start = self._position(block)
        if offset > block.first or block.size > max_bytes or block.end > limit:
            is_known = number in self._walks
            lasts, positions = self._walk(number)
            walked, first = 0 if is_known else len(lasts), bisect_left(lasts, offset)
            start = positions[first]
            if first == len(lasts) or _FIELDS.unpack_from(self._data, start)[0] >= limit:
                return Cut(self._data[:0], min(block.end, limit), walked)
            after = min(bisect_right(positions, start + max_bytes) - 1, bisect_left(lasts, limit))
            after = max(after, first + min_one)
            if after < len(lasts) or block.end > limit or positions[-1] - start > max_bytes:
                end = lasts[after - 1] + 1 if after > first else offset
                return Cut(self._data[start : positions[after]], end, walked)
        for later in self.blocks[number + 1 :]:
            if later.end > limit or self._position(later) + later.size - start > max_bytes:
                break
            block = later
        return Cut(self._data[start : self._position(block) + block.size], block.end, walked)

    def _position(self, block: Block) -> int:
        return block.position - self.blocks[0].position

    def _walk(self, number: int) -> tuple[array[int], array[int]]:
        """Each batch's last offset; each one's position, and the position after the last."""
        if number not in self._walks:
            data, block, unpack = self._data, self.blocks[number], _FIELDS.unpack_from
            position = self._position(block)
            lasts, positions, stop = array("q"), array("q", [position]), position + block.size
            while position < stop:
                base, length, delta = unpack(data, position)
                position += PREFIX_SIZE + length
                lasts.append(base + delta)
                positions.append(position)
            self._walks[number] = lasts, positions
        return self._walks[number]
