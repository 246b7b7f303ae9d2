"""Memory for the native decoders and encoders of any format, and Arrow's arrays over it."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Mapping
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from millweir.failure import MillweirError
from millweir.formats.value_format import Parsed
from millweir.native.builder import Builder, Full, Misfit
from millweir.native.builder_table import Shape, Slot

MAX_BATCH_BYTES = 2**31 - 1
"""Arrow's offsets have 32 bits."""
MAX_EXTRA_BYTES = 384 << 20
MAX_EXPANSION = 32
"""A batch's columns take at most this many times its bytes, and `MAX_EXTRA_BYTES` more."""
_TOO_LARGE = "a batch of records is too large as columns; read smaller batches, or fewer columns"
_MAX_GROWTH = 16
_ALIGNMENT = 64


class Column:
    """One column of a tree. A map's one child is the struct of its entries."""

    def __init__(self, kind: pa.DataType, all_columns: list[Column]) -> None:
        self.type = kind
        self.id = len(all_columns) * Slot.COUNT
        """What the native core calls it."""
        all_columns.append(self)
        self.children = [Column(kind.field(n).type, all_columns) for n in range(kind.num_fields)]
        self.shape = _shape(kind)
        self.width = kind.byte_width if self.shape == Shape.FIXED else 1
        if self.shape == Shape.LIST:
            self.width = self.children[0].row_bytes
        inside = self.children if self.shape == Shape.STRUCT else []
        own = self.width if self.shape == Shape.FIXED else 4
        self.row_bytes: int = own + sum(child.row_bytes for child in inside)


def _shape(kind: pa.DataType) -> int:
    if pa.types.is_struct(kind):
        return Shape.STRUCT
    if kind.num_fields:
        return Shape.LIST
    if kind in (pa.string(), pa.binary()):
        return Shape.BYTES
    return {pa.null(): Shape.EMPTY, pa.bool_(): Shape.BITS}.get(kind, Shape.FIXED)


class ColumnLayout:
    """Numbers the columns of a struct type, whose fixed widths are 4 or a multiple of 8 bytes."""

    def __init__(self, kind: pa.StructType) -> None:
        self.columns: list[Column] = []
        self.root = Column(kind, self.columns)
        self.table = array("q", [0]) * (len(self.columns) * Slot.COUNT)
        for column in self.columns:
            self.table[column.id + Slot.SHAPE] = column.shape
            self.table[column.id + Slot.WIDTH] = column.width
            link = column.id + Slot.CHILD
            for child in column.children:
                self.table[link] = child.id
                link = child.id + Slot.SIBLING


class RowDecoder(Protocol):
    row: int

    def run(self, out: Builder) -> None:
        """Fills the rows from `row` on. `row` stays at one that raises `Misfit` or `Full`."""


def value_buffers(values: pa.BinaryArray) -> tuple[memoryview, memoryview, memoryview]:
    """A bit for each value that is not null, 64-bit offsets, and the bytes that they count."""
    wide = values.cast(pa.large_binary())
    _, offsets, data = wide.buffers()
    starts = _bytes(offsets)[wide.offset * 8 : (wide.offset + len(wide) + 1) * 8] or _bytes(
        bytes(8)
    )
    return _bytes(pa.concat_arrays([wide.is_valid()]).buffers()[1]), starts.cast("q"), _bytes(data)


def _bytes(buffer: pa.Buffer | None) -> memoryview:
    return memoryview(buffer or b"").cast("B")


def decode_values(
    layout: ColumnLayout,
    starts: memoryview,
    decoder: RowDecoder,
    explain: Callable[[str], str],
    finishers: Mapping[int, Callable[[pa.Array], pa.Array]] = {},
) -> Parsed:
    """Runs the decoder over all the values that `starts` delimits.

    `explain` makes the problem of a `Misfit`'s text. `finishers` has a last step for some columns
    of byte strings, by id.
    """
    count, size = len(starts) - 1, starts[-1] - starts[0]
    arena = _Arena(layout, count, size)
    problems: dict[int, str] = {}
    while True:
        try:
            decoder.run(arena.builder)
            return Parsed(arena.finish(layout.root, count, finishers), problems)
        except Misfit as misfit:
            problems[decoder.row] = explain(str(misfit))
            arena.builder.clear_row(decoder.row)
            decoder.row += 1
        except Full as full:
            column, needed = full.args
            expected = size / max(starts[decoder.row + 1] - starts[0], 1)
            arena.grow(column, needed, max(1.5, min(1.1 * expected, _MAX_GROWTH)))


class _Arena:
    """A buffer that runs out of room moves to the end. When that is full, all move to a new one."""

    def __init__(self, layout: ColumnLayout, rows: int, input_size: int) -> None:
        self._columns = layout.columns
        self._table = memoryview(array("q", layout.table))
        self._sizes: dict[int, int] = {}
        """Of the buffer whose place is at this index of the table."""
        self._new_sizes: dict[int, int] = {}
        self._total = self._end = 0
        self._limit = MAX_EXTRA_BYTES + MAX_EXPANSION * input_size
        self._memory = _bytes(None)
        growing = [column for column in self._columns if column.shape in (Shape.BYTES, Shape.LIST)]
        self._place(layout.root, rows)
        for column in growing:
            self._make_room(column, 2 * input_size // (len(growing) * column.width))
        self._settle()

    def grow(self, column_id: int, needed: int, factor: float) -> None:
        column = self._columns[column_id // Slot.COUNT]
        # Room that is only expected to be needed must leave some for the other columns.
        spare = (self._limit - self._total) // (2 * column.width)
        affordable = self._table[column_id + Slot.ROOM] + spare
        self._make_room(column, max(needed, min(int(needed * factor), affordable)))
        if needed > self._table[column_id + Slot.ROOM]:
            raise MillweirError(_TOO_LARGE)
        self._settle()

    def _make_room(self, column: Column, room: int) -> None:
        room = self._table[column.id + Slot.ROOM] = min(room, MAX_BATCH_BYTES // column.width)
        if column.shape == Shape.BYTES:
            self._resize(column.id + Slot.DATA, room)
        else:
            self._place(column.children[0], room)

    def _place(self, column: Column, rows: int) -> None:
        self._resize(column.id + Slot.VALID, rows // 8 + 1)
        if column.shape == Shape.STRUCT:
            for child in column.children:
                self._place(child, rows)
        elif column.shape == Shape.BITS:
            self._resize(column.id + Slot.VALUES, rows // 8 + 1)
        elif column.shape != Shape.EMPTY:
            width = column.width if column.shape == Shape.FIXED else 4
            self._resize(column.id + Slot.VALUES, (rows + 1) * width)

    def _resize(self, slot: int, size: int) -> None:
        self._new_sizes[slot] = size + _ALIGNMENT - size % _ALIGNMENT
        self._total += self._new_sizes[slot] - self._sizes.get(slot, 0)

    def _settle(self) -> None:
        """Gives each resized buffer its place."""
        if self._total > self._limit:
            raise MillweirError(_TOO_LARGE)
        old, moving, self._new_sizes = self._memory, self._new_sizes, {}
        if self._end + sum(moving.values()) > len(old):
            moving, self._end = self._sizes | moving, 0
            size = min(2 * self._total, self._limit * 5 // 4)
            self._buffer = pa.allocate_buffer(size - size % _ALIGNMENT)
            self._memory = _bytes(self._buffer)
            self.builder = Builder(self._table, self._memory)
        for slot, size in moving.items():
            source, target, kept = self._table[slot], self._end, self._sizes.get(slot, 0)
            self._memory[target : target + 4] = bytes(4)  # the first offset
            self._memory[target : target + kept] = old[source : source + kept]
            self._table[slot], self._sizes[slot] = target, size
            self._end += size

    def finish(
        self, column: Column, rows: int, finishers: Mapping[int, Callable[[pa.Array], pa.Array]]
    ) -> pa.Array:
        if column.shape == Shape.EMPTY:
            return pa.nulls(rows)
        valid, values, data = self._table[column.id + Slot.VALID : column.id + Slot.DATA + 1]
        bitmap = self._buffer.slice(valid, (rows + 7) // 8)
        whole = pa.Array.from_buffers(pa.bool_(), rows, [None, bitmap]).true_count == rows
        buffers, inside = [None if whole else bitmap], rows
        if column.shape == Shape.BITS:
            buffers.append(self._buffer.slice(values, (rows + 7) // 8))
        elif column.shape == Shape.FIXED:
            buffers.append(self._buffer.slice(values, rows * column.width))
        elif column.shape != Shape.STRUCT:
            buffers.append(self._buffer.slice(values, (rows + 1) * 4))
            inside = self._memory.cast("I")[values // 4 + rows]
        if column.shape == Shape.BYTES:
            buffers.append(self._buffer.slice(data, inside))
        if column.id in finishers:
            return finishers[column.id](pa.Array.from_buffers(pa.binary(), rows, buffers))
        children = [self.finish(child, inside, finishers) for child in column.children]
        return pa.Array.from_buffers(column.type, rows, buffers, children=children)


class Buffers:
    """Packs arrays into one input for an encoder. Each method returns places, in bytes."""

    def __init__(self) -> None:
        self._parts: list[bytes | memoryview] = []
        self.size = 0

    def add(self, data: bytes | memoryview) -> int:
        place = self.size
        self._parts += (data, bytes(-len(data) % 8))
        self.size += len(data) + -len(data) % 8
        return place

    def values(self, column: pa.Array) -> int:
        """Of a column whose values have a fixed width in bytes."""
        width = column.type.byte_width
        start = column.offset * width
        return self.add(_bytes(column.buffers()[1])[start : start + len(column) * width])

    def byte_strings(self, column: pa.Array) -> tuple[int, int]:
        """Of its 64-bit offsets, and of where they count from."""
        _, starts, data = value_buffers(column)
        return self.add(starts.cast("B")), self.add(data[starts[0] : starts[-1]]) - starts[0]

    def offsets(self, sizes: pa.Array) -> int:
        """Of the 64-bit offsets of lists of these sizes, where null is empty."""
        place = self.add(bytes(8))
        self.values(pc.cumulative_sum(sizes.cast(pa.int64()).fill_null(0)))
        return place

    def joined(self) -> memoryview:
        return memoryview(b"".join([*self._parts, bytes(8)]))
