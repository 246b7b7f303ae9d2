# cython: initializedcheck=False
"""Arrow's nested columns, filled value by value by a decoder of any format.

All buffers lie in one arena, and `table` says where: it has `Slot.COUNT` numbers for each column,
and a column is named by where its numbers start. Every call names the index that it writes, so
there is no cursor: a row is taken back by writing over it, and a decoder that meets `Full` starts
its row again once there is more room. `formats/columns.py` owns the arena.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from millweir.native import uncompiled as cython

if not TYPE_CHECKING and cython.compiled:
    import cython
if not cython.compiled:
    from millweir.native.builder_table import Real, Shape, Slot
    from millweir.native.types import I64, U64, Flag, Input, Numbers, Output


class Misfit(Exception):
    """The row does not fit. The text completes "the field ..."."""


class Full(Exception):
    """Has a column, and the room that it needs."""


class Bytes:
    """Passes as a pointer. A memoryview is copied at each call, which costs more than a string."""

    def __init__(self, data: Input) -> None:
        self.data = data


class Builder:
    def __init__(self, table: Numbers, arena: memoryview) -> None:
        self.table = table
        self.data = arena
        self.halves = arena.cast("I")
        self.words = arena.cast("Q")
        self.floats = arena.cast("f")
        self.doubles = arena.cast("d")
        self.budget = 0

    def clear_row(self, row: I64) -> None:
        self.set_null(0, row)

    def begin_row(self) -> I64:
        self.budget = 256 << 20
        return 0

    def spend(self, size: I64) -> I64:
        self.budget -= size
        if self.budget < 0:
            raise Misfit("makes the row larger than 256 MiB")
        return 0

    def set_valid(self, column: I64, index: I64) -> I64:
        self.data[self.table[column + Slot.VALID] + (index >> 3)] |= 1 << (index & 7)
        return 0

    def set_null(self, column: I64, index: I64) -> I64:
        """With all that it holds."""
        shape: I64 = self.table[column + Slot.SHAPE]
        at: I64
        if shape == Shape.STRUCT:
            at = self.table[column + Slot.CHILD]
            while at:
                self.set_null(at, index)
                at = self.table[at + Slot.SIBLING]
        elif shape in (Shape.BYTES, Shape.LIST):
            self.open(column, index)
        elif shape == Shape.BITS:
            self.put_boolean(column, index, False)
        elif shape == Shape.FIXED:
            # Or what the arena held before would travel on in the buffer.
            self.put_bits(column, index, 0)
            for at in range(self.table[column + Slot.WIDTH] >> 3):
                self.put_word(column, index, at, 0)
        self.data[self.table[column + Slot.VALID] + (index >> 3)] &= 0xFF ^ 1 << (index & 7)
        return 0

    def put_boolean(self, column: I64, index: I64, value: Flag) -> I64:
        at: I64 = self.table[column + Slot.VALUES] + (index >> 3)
        self.data[at] = self.data[at] & (0xFF ^ 1 << (index & 7)) | value << (index & 7)
        return self.set_valid(column, index)

    def put_bits(self, column: I64, index: I64, bits: U64) -> I64:
        """In a column of 4 or 8 bytes."""
        low: U64 = 0xFFFFFFFF
        if self.table[column + Slot.WIDTH] == 4:
            self.halves[(self.table[column + Slot.VALUES] >> 2) + index] = bits & low
        else:
            self.put_word(column, index, 0, bits)
        return self.set_valid(column, index)

    def put_integer(self, column: I64, index: I64, value: I64) -> I64:
        mask: U64 = 0xFFFFFFFFFFFFFFFF
        return self.put_bits(column, index, value & mask)

    def put_word(self, column: I64, index: I64, word: I64, bits: U64) -> I64:
        """Eight bytes of a wide value, counted from the least. The caller makes it valid."""
        at: I64 = self.table[column + Slot.VALUES] + index * self.table[column + Slot.WIDTH]
        self.words[(at >> 3) + word] = bits
        return 0

    def put_real(self, column: I64, index: I64, value: Real) -> I64:
        if self.table[column + Slot.WIDTH] == 4:
            self.floats[(self.table[column + Slot.VALUES] >> 2) + index] = value
        else:
            self.doubles[(self.table[column + Slot.VALUES] >> 3) + index] = value
        return self.set_valid(column, index)

    def open(self, column: I64, index: I64) -> I64:
        """Makes it an empty list or byte string."""
        at: I64 = (self.table[column + Slot.VALUES] >> 2) + index
        self.halves[at + 1] = self.halves[at]
        return self.set_valid(column, index)

    def extend(self, column: I64, index: I64, count: I64) -> I64:
        """Adds under 2**32 items or bytes to what was opened last. Returns the first's index."""
        at: I64 = (self.table[column + Slot.VALUES] >> 2) + index + 1
        first: I64 = self.halves[at]
        self.spend(count * self.table[column + Slot.WIDTH])
        if first + count > self.table[column + Slot.ROOM]:
            raise Full(column, first + count)
        self.halves[at] = first + count
        return first

    def add_byte(self, column: I64, index: I64, value: I64) -> I64:
        at: I64 = self.extend(column, index, 1)
        self.data[self.table[column + Slot.DATA] + at] = value & 0xFF
        return 0

    def add_bytes(self, column: I64, index: I64, source: Bytes, start: I64, size: I64) -> I64:
        """Returns under 0x80 only if it saw that all of them are ASCII."""
        at: I64 = self.extend(column, index, size) + self.table[column + Slot.DATA]
        if not cython.compiled or size >= 64:
            self.copy(source, start, at, size)
            return 0xFF
        return _copy_few(source.data, start, self.data, at, size)

    def copy(self, source: Bytes, start: I64, at: I64, size: I64) -> I64:
        """Stands apart, since a function that has slices pays for them at every call."""
        # Slices clamp where an index would raise.
        if start < 0 or size < 0 or start + size > len(source.data) or at + size > len(self.data):
            raise IndexError("copy out of bounds")
        self.data[at : at + size] = source.data[start : start + size]
        return 0

    def put_bytes(self, column: I64, index: I64, source: Bytes, start: I64, size: I64) -> I64:
        self.open(column, index)
        return self.add_bytes(column, index, source, start, size)

    def put_text(self, column: I64, index: I64, source: Bytes, start: I64, size: I64) -> I64:
        bits: I64 = self.put_bytes(column, index, source, start, size)
        if bits >= 0x80 and not _is_utf8(source, start, start + size):
            raise Misfit("is not valid UTF-8")
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1)
def _copy_few(source: Input, start: I64, target: Output, at: I64, size: I64) -> I64:
    """Returns the bits that are set in any of the bytes."""
    bits: I64 = 0
    byte: I64
    index: I64
    for index in range(size):
        byte = source[start + index]
        target[at + index] = byte
        bits |= byte
    return bits


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1)
def _is_utf8(text: Bytes, at: I64, end: I64) -> I64:
    lead: I64
    more: I64
    low: I64
    high: I64
    while at < end:
        lead = text.data[at]
        at += 1
        if lead < 0x80:
            continue
        more = 1 + (lead >= 0xE0) + (lead >= 0xF0)
        if lead < 0xC2 or lead > 0xF4 or at + more > end:
            return 0
        # The second byte rules out long spellings, surrogates and what is past U+10FFFF.
        low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        while more:
            if text.data[at] < low or text.data[at] > high:
                return 0
            low, high = 0x80, 0xBF
            at += 1
            more -= 1
    return 1
