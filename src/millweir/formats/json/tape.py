"""JSON texts, scanned once by the native core, from which columns are then gathered.

A value in them is known by its token, and a column by an array of tokens, one for each row.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from enum import IntEnum
from functools import cache
from typing import NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.spellings import MAX_SHOWN
from millweir.native.json_columns import Gatherer, Names
from millweir.native.json_tape import MAX_DEPTH, Scanner, tape_size

Tokens: TypeAlias = pa.Int64Array

BOOLEANS, NUMBERS, STRINGS, ARRAYS, OBJECTS = b"tf", b"0N", b'"\\', b"[", b"{"
"""The kinds of value, as `native.json_tape` names them."""
EVERY_KIND = BOOLEANS + NUMBERS + STRINGS + ARRAYS + OBJECTS
ABSENT = pa.scalar(0, pa.int64())
_NAME_TO_VALUE = pa.scalar(3, pa.int64())
_PIECE_ROWS = 16_384
_PIECE_BYTES = 1 << 20


class Status(IntEnum):
    """Of each row of a column, in a byte. The native core sets most, by number."""

    FITS = 0
    NULL = 1
    MISFIT = 2
    UNKNOWN_FIELD = 3
    REPEATED_FIELD = 4
    HALF_A_CHARACTER = 5
    TOO_FINE = 6
    UNCLEAR_UNIT = 7


_IS_MISFIT = bytes(each > Status.NULL for each in range(256))


def misfits(status: bytearray) -> list[int]:
    flags = status.translate(_IS_MISFIT)
    rows: list[int] = pc.indices_nonzero(as_array(flags)).to_pylist() if 1 in flags else []
    return rows


def validity(status: bytearray) -> pa.Buffer | None:
    if status.count(Status.FITS) == len(status):
        return None
    return having(status, Status.FITS).buffers()[1]


def having(flags: bytearray, value: int) -> pa.BooleanArray:
    return pc.equal(as_array(flags), pa.scalar(int(value), pa.uint8()))


def as_array(items: bytearray | memoryview, kind: pa.DataType | None = None) -> pa.Array:
    return pa.Array.from_buffers(kind or pa.uint8(), len(items), [None, pa.py_buffer(items)])


def zeros(count: int) -> memoryview:
    return memoryview(bytearray(8 * count)).cast("q")


def room(size: int) -> memoryview:
    """Not cleared, so what stays unused takes no memory."""
    return memoryview(pa.allocate_buffer(size)).cast("B")


def numbers_of(array: pa.Array) -> memoryview:
    """Of an array of 64-bit integers, or the offsets of large strings."""
    count = len(array) + (not pa.types.is_integer(array.type))
    if array.buffers()[1] is None or not len(array):
        return zeros(count)
    return memoryview(array.buffers()[1]).cast("B")[8 * array.offset :][: 8 * count].cast("q")


class Texts(NamedTuple):
    """A column of strings, as the native core takes one."""

    offsets: memoryview
    data: memoryview
    status: bytearray

    @classmethod
    def of(cls, array: pa.Array) -> Texts:
        large = array.cast(pa.large_binary())
        data = memoryview(large.buffers()[2] or b"").cast("B")
        return cls(numbers_of(large), data, bytearray(len(array)))

    def copy(self) -> Texts:
        return self._replace(status=self.status.copy())

    def array(self, kind: pa.DataType) -> pa.Array:
        """Null where the status is not `FITS`."""
        buffers = [validity(self.status), pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(kind, len(self.status), buffers)


class Members(NamedTuple):
    columns: dict[str, Tokens]
    status: bytearray
    blamed: memoryview
    """For each row, the name that is unknown or repeated."""


class Children(NamedTuple):
    offsets: pa.Int64Array
    tokens: Tokens
    """Items, or names."""
    status: bytearray


def tapes(values: pa.BinaryArray) -> Iterator[Tape]:
    """In pieces, each small enough to stay in the processor's cache. There is at least one."""
    pieces = max(1, -(-len(values) // _PIECE_ROWS), values.nbytes // _PIECE_BYTES)
    rows = max(1, -(-len(values) // pieces))
    for start in range(0, max(1, len(values)), rows):
        yield Tape(values.slice(start, rows))


def values_of(names: Tokens) -> Tokens:
    return pc.add(names, _NAME_TO_VALUE)


class Tape:
    def __init__(self, values: pa.BinaryArray) -> None:
        self._offsets, self._data, _ = Texts.of(values)
        size = tape_size(len(values), self._offsets[-1] - self._offsets[0])
        self._words = room(8 * size).cast("q")
        roots, self._errors = zeros(len(values)), zeros(len(values))
        self._tokens = Scanner(self._data, self._words).scan(self._offsets, roots, self._errors)
        self._gatherer = Gatherer(self._data, self._words)
        self._values = values
        self.roots: Tokens = as_array(roots, pa.int64())
        """`ABSENT` for a null, and for what is not JSON."""
        if values.null_count:
            self.roots = pc.if_else(values.is_valid(), self.roots, ABSENT)

    def syntax_errors(self) -> dict[int, str]:
        """By row. Each completes "the value ..."."""
        broken = pc.and_(pc.equal(self.roots, ABSENT), self._values.is_valid())
        return {row: self._syntax_error(row) for row in pc.indices_nonzero(broken).to_pylist()}

    def _syntax_error(self, row: int) -> str:
        at = self._errors[row] - 1
        rest = bytes(self._data[self._offsets[row] + at : self._offsets[row + 1]][:12])
        if not rest:
            return "is not JSON (it ends too soon)"
        text = self._values[row].as_py()
        if rest[:1] in b"[{" and text.count(b"[", 0, at) + text.count(b"{", 0, at) >= MAX_DEPTH:
            return f"is not JSON, or is nested over {MAX_DEPTH} deep (at byte {at})"
        return f"is not JSON (byte {at} starts {repr(rest)[1:]})"

    def row_of(self, token: int) -> int:
        return bisect_right(self._offsets, self._words[token + 1]) - 1

    def shown(self, token: int) -> str:
        """For a message."""
        spelled = self._data[self._words[token + 1] : self._words[token + 2]]
        text = bytes(spelled[: 4 * MAX_SHOWN + 4]).decode(errors="ignore")
        text = text.replace("\n", " ").replace("\r", " ")
        return text if len(text) <= MAX_SHOWN else text[:MAX_SHOWN] + "..."

    def kinds(self, tokens: Tokens) -> bytearray:
        kinds = bytearray(len(tokens))
        self._gatherer.kinds(numbers_of(tokens), kinds)
        return kinds

    def members(self, tokens: Tokens, names: list[str], *, strict: bool) -> Members:
        rows = len(tokens)
        found, blamed, status = zeros(rows * len(names)), zeros(rows), bytearray(rows)
        table = Names([name.encode() for name in names])
        self._gatherer.members(numbers_of(tokens), table, strict, found, blamed, status)
        every = as_array(found, pa.int64())
        columns = {name: every.slice(at * rows, rows) for at, name in enumerate(names)}
        return Members(columns, status, blamed)

    def children(self, tokens: Tokens, kind: bytes) -> Children:
        offsets, status = zeros(len(tokens) + 1), bytearray(len(tokens))
        found = room(self._tokens // 3 * 8).cast("q")
        self._gatherer.children(numbers_of(tokens), kind[0], offsets, found, status)
        arrays = as_array(offsets, pa.int64()), as_array(found[: offsets[-1]], pa.int64())
        return Children(*arrays, status)

    def texts(self, tokens: Tokens, kinds: bytes, *, quoted: bool = False) -> Texts:
        """Values of other kinds do not fit."""
        rows = numbers_of(tokens)
        texts = Texts(zeros(len(rows) + 1), room(self._gatherer.size(rows)), bytearray(len(rows)))
        self._gatherer.texts(rows, _flags(kinds), quoted, *texts)
        return texts


@cache
def _flags(kinds: bytes) -> bytes:
    return bytes(each in kinds for each in range(256))
