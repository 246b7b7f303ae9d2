"""Writes PostgreSQL's text for a value as JSON.

A value's form is 0 for text, 1 for an integer, 2 for a float, 3 for a boolean, 4 for bytes and 5
for a timestamp, plus 8 for an array of those.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from millweir.native import uncompiled as cython

if not TYPE_CHECKING and cython.compiled:
    import cython
if not cython.compiled:
    from millweir.native.buffers import Writer
    from millweir.native.types import I64, U64, Flag, Input, Output


class Json:
    """Appends JSON to `out`. Strings are spelled as msgspec spells them, since keys are hashed."""

    def __init__(self, room: Output, scratch: Output) -> None:
        """`scratch` must hold the largest value."""
        self.out = Writer(room)
        self.scratch = scratch
        self.null, self.true, self.false = b"null", b"true", b"false"
        self.digits = b"0123456789abcdef"
        self.base64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

    def put(self, text: Input) -> I64:
        return self.out.copy(text, 0, len(text))

    def number(self, value: I64) -> I64:
        if value >= 10:
            self.number(value // 10)
        return self.out.byte(ord("0") + value % 10)

    def value(self, data: Input, start: I64, end: I64, form: I64) -> I64:
        if form >= 8:
            if data[start] == ord("{"):
                return self.array(data, start, end, form - 8)
            return self.text(data, start, end)  # it begins with its bounds
        if form == 0:
            return self.text(data, start, end)
        if form == 1:
            return self.out.copy(data, start, end - start)
        if form == 2:
            return self.real(data, start, end)
        if form == 3:
            return self.put(self.true) if data[start] == ord("t") else self.put(self.false)
        return self.binary(data, start, end) if form == 4 else self.timestamp(data, start, end)

    def text(self, data: Input, start: I64, end: I64) -> I64:
        at: I64
        byte: I64
        self.out.byte(ord('"'))
        for at in range(start, end):
            byte = data[at]
            if byte < 0x20 or byte == ord('"') or byte == ord("\\"):
                self.out.copy(data, start, at - start)
                self.escape(byte)
                start = at + 1
        self.out.copy(data, start, end - start)
        return self.out.byte(ord('"'))

    def escape(self, byte: I64) -> I64:
        self.out.byte(ord("\\"))
        if byte >= 0x20:
            return self.out.byte(byte)
        if byte == 8 or byte == 9:
            return self.out.byte(ord("b") if byte == 8 else ord("t"))
        if byte == 10 or byte == 12:
            return self.out.byte(ord("n") if byte == 10 else ord("f"))
        if byte == 13:
            return self.out.byte(ord("r"))
        self.out.byte(ord("u"))
        self.out.byte(ord("0"))
        self.out.byte(ord("0"))
        self.out.byte(self.digits[byte >> 4])
        return self.out.byte(self.digits[byte & 15])

    def real(self, data: Input, start: I64, end: I64) -> I64:
        at: I64
        if data[end - 1] > ord("9"):  # NaN or Infinity
            return self.text(data, start, end)
        self.out.copy(data, start, end - start)
        for at in range(start, end):
            if data[at] == ord(".") or data[at] == ord("e"):
                return 0
        self.out.byte(ord("."))
        return self.out.byte(ord("0"))

    def binary(self, data: Input, start: I64, end: I64) -> I64:
        at: I64
        index: I64
        digit: I64
        bits: U64
        self.out.byte(ord('"'))
        for at in range(start + 2, end, 6):  # past `\x`, three bytes at a time
            bits = 0
            for index in range(6):
                digit = data[at + index] if at + index < end else ord("0")
                bits = bits << 4 | (digit & 15) + (9 if digit > ord("9") else 0)
            for index in range(4):
                digit = bits >> 18 - 6 * index & 63
                self.out.byte(self.base64[digit] if 2 * index <= end - at else ord("="))
        return self.out.byte(ord('"'))

    def timestamp(self, data: Input, start: I64, end: I64) -> I64:
        at: I64
        if data[end - 1] > ord("9"):  # infinity, or a year BC
            return self.text(data, start, end)
        self.out.byte(ord('"'))
        for at in range(start, end - 3 if data[end - 3] == ord("+") else end):
            self.out.byte(ord("T") if data[at] == ord(" ") else data[at])
        self.out.byte(ord("Z"))
        return self.out.byte(ord('"'))

    def array(self, data: Input, at: I64, end: I64, form: I64) -> I64:
        start: I64
        size: I64
        while at < end:
            if data[at] == ord("{") or data[at] == ord("}"):
                self.out.byte(data[at] - ord("{") + ord("["))
            elif data[at] == ord(","):
                self.out.byte(ord(","))
            elif data[at] == ord('"'):
                at, size = at + 1, 0
                while data[at] != ord('"'):
                    at += data[at] == ord("\\")
                    self.scratch[size] = data[at]
                    at, size = at + 1, size + 1
                self.value(self.scratch, 0, size, form)
            else:
                start = at
                while data[at + 1] != ord(",") and data[at + 1] != ord("}"):
                    at += 1
                if at - start == 3 and _is_null(data, start):
                    self.put(self.null)
                else:
                    self.value(data, start, at + 1, form)
            at += 1
        return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1)
def _is_null(data: Input, at: I64) -> I64:
    is_begun: Flag = data[at] == ord("N") and data[at + 1] == ord("U")
    return is_begun and data[at + 2] == ord("L") and data[at + 3] == ord("L")
