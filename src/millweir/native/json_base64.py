"""Columns of bytes as JSON spells them: in base64, with padding.

A row whose status is not 0 is passed over. One that does not fit gets the status 2.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from millweir.native import uncompiled as cython

if not TYPE_CHECKING and cython.compiled:
    import cython
if not cython.compiled:
    from millweir.native.buffers import Writer
    from millweir.native.types import I64, Input, Numbers, NumbersOut, Output

_DIGITS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_VALUES = bytes(_DIGITS.find(byte) & 0xFF for byte in range(256))


def decode(offsets: Numbers, data: Input, status: Output, ends: NumbersOut, room: Output) -> None:
    out: Writer = Writer(room)
    values: Input = _VALUES
    row: I64
    end: I64
    at: I64
    bits: I64
    count: I64
    with cython.nogil:
        for row in range(len(status)):
            at, end, bits, count = offsets[row], offsets[row + 1], 0, 0
            if not status[row] and (end - at) % 4:
                status[row] = 2
            if not status[row] and at < end and data[end - 1] == ord("="):
                end -= 1 + (data[end - 2] == ord("="))
            while at < end and not status[row]:
                if values[data[at]] > 63:
                    status[row] = 2
                bits, count = (bits << 6 | values[data[at]]) & 0xFFFF, count + 6
                if count >= 8:
                    count -= 8
                    out.byte(bits >> count)
                at += 1
            ends[row + 1] = out.position


def encode(offsets: Numbers, data: Input, ends: NumbersOut, room: Output) -> None:
    out: Writer = Writer(room)
    digits: Input = _DIGITS
    row: I64
    at: I64
    left: I64
    place: I64
    bits: I64
    with cython.nogil:
        for row in range(len(offsets) - 1):
            for at in range(offsets[row], offsets[row + 1], 3):
                left, bits = offsets[row + 1] - at, 0
                for place in range(3):
                    bits = bits << 8 | (data[at + place] if place < left else 0)
                for place in range(4):
                    out.byte(digits[bits >> 18 - 6 * place & 63] if place <= left else ord("="))
            ends[row + 1] = out.position


def widen(offsets: Numbers, data: Input, status: Output, width: I64, out: Output) -> None:
    """Java's `BigInteger` bytes, the highest first, as Arrow's decimals of `width` bytes."""
    row: I64
    size: I64
    place: I64
    with cython.nogil:
        for row in range(len(status)):
            size = offsets[row + 1] - offsets[row]
            if not status[row] and not 0 < size <= width:
                status[row] = 2
            for place in range(0 if status[row] else width):
                if place < size:
                    out[row * width + place] = data[offsets[row + 1] - 1 - place]
                else:
                    out[row * width + place] = 0xFF * (data[offsets[row]] >> 7)
