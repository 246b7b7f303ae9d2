"""A batch of one table's changes, as PostgreSQL's text for each value.

The snapshot and the stream both arrive as that text, so a row reads the same in either.
`native/tuples.py` has the layout.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

from millweir.native import tuples

OLD, NEW = 0, 1
HAS_OLD, HAS_NEW, IS_INCOMPLETE, SKIP_OLD, SKIP_NEW = 1, 2, 4, 8, 16
_NULL, _MISSING = -1, -2
_FACTS = 5


@dataclass
class Rows:
    data: bytearray
    cells: memoryview
    facts: memoryview
    width: int

    def __len__(self) -> int:
        return len(self.facts) // _FACTS

    @property
    def flags(self) -> memoryview:
        return self.facts[1::_FACTS]

    @property
    def transactions(self) -> memoryview:
        return self.facts[3::_FACTS]

    def part(self, start: int, stop: int) -> Rows:
        """What is set in it is freed with it."""
        cells = self.cells[4 * self.width * start : 4 * self.width * stop]
        return Rows(self.data[:], cells, self.facts[_FACTS * start : _FACTS * stop], self.width)

    def text(self, row: int, side: int, column: int) -> str | None:
        at = self._cell(row, side, column)
        start, size = self.cells[at], self.cells[at + 1]
        return self.data[start : start + size].decode() if size >= 0 else None

    def is_missing(self, row: int, column: int) -> bool:
        return self.cells[self._cell(row, NEW, column) + 1] == _MISSING

    def set(self, rows: Sequence[int], side: int, column: int, text: bytes | None) -> None:
        for row in rows:
            at = self._cell(row, side, column)
            self.cells[at] = len(self.data)
            self.cells[at + 1] = _NULL if text is None else len(text)
        self.data += text or b""

    def set_missing(self, row: int, column: int) -> None:
        self.cells[self._cell(row, NEW, column) + 1] = _MISSING

    def copy(self, source: int, target: int, column: int) -> None:
        """From one change's new row to another's."""
        old, new = self._cell(source, NEW, column), self._cell(target, NEW, column)
        self.cells[new : new + 2] = self.cells[old : old + 2]

    def _cell(self, row: int, side: int, column: int) -> int:
        return 2 * ((2 * row + side) * self.width + column)


def of_lines(lines: Sequence[memoryview], width: int, lsn: int, time_ms: int) -> Rows:
    rows = _blank(bytearray().join(lines), len(lines), width)
    tuples.split_lines(rows.data, width, lsn, time_ms, rows.cells, rows.facts)
    return rows


def of_messages(data: bytearray, count: int, slots: Sequence[int], width: int) -> Rows:
    rows = _blank(data, count, width)
    tuples.split_messages(data, numbers(slots), width, rows.cells, rows.facts)
    return rows


def numbers(values: Sequence[int], times: int = 1) -> memoryview:
    return memoryview(array("q", values) * times)


def _blank(data: bytearray, count: int, width: int) -> Rows:
    return Rows(data, numbers([_NULL], 4 * count * width), numbers([0], _FACTS * count), width)
