"""Writing bytes and varints into room that the caller has sized."""

from __future__ import annotations

from typing import TYPE_CHECKING

from millweir.native import uncompiled as cython

if not TYPE_CHECKING and cython.compiled:
    import cython
if not cython.compiled:
    from millweir.native.types import I64, U64, Input, Output


class Writer:
    """Fills `room` from its start. Running out of room raises; it never grows."""

    def __init__(self, room: Output) -> None:
        self.room = memoryview(room)
        self.position = 0

    def byte(self, value: I64) -> I64:
        self.room[self.position] = value & 0xFF
        self.position += 1
        return 0

    def varint(self, value: I64) -> I64:
        zigzag: U64 = _zigzag(value)
        while zigzag >= 0x80:
            self.byte(zigzag & 0x7F | 0x80)
            zigzag >>= 7
        return self.byte(zigzag)

    def copy(self, data: Input, start: I64, size: I64) -> I64:
        at: I64 = self.position
        index: I64
        # Slices clamp where an index would raise.
        if start < 0 or size < 0 or start + size > len(data) or at + size > len(self.room):
            raise IndexError("copy out of bounds")
        # Making two slices costs as much as moving this many bytes one by one.
        if cython.compiled and size < 24:
            for index in range(size):
                self.room[at + index] = data[start + index]
        else:
            self.copy_slice(data, start, size)
        self.position = at + size
        return 0

    def copy_slice(self, data: Input, start: I64, size: I64) -> I64:
        """Stands apart, since a function that has slices pays for them at every call."""
        self.room[self.position : self.position + size] = data[start : start + size]
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _zigzag(value: I64) -> U64:
    magnitude: U64 = ~value if value < 0 else value
    return magnitude << 1 | (value < 0)


def varint_size(value: I64) -> I64:
    zigzag: U64 = _zigzag(value)
    size: I64 = 1
    while zigzag >= 0x80:
        zigzag >>= 7
        size += 1
    return size
