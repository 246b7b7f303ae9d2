"""Writes PostgreSQL's changes, as `tuples` found them, as JSON in Debezium's envelope.

A column's form is 0 for text, 1 for an integer, 2 for a float, 3 for a boolean, 4 for bytes and 5
for a timestamp, plus 8 for an array of those. Two more flags of a change hold back the record of
its old row (8) and that of its new one (16).
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from millweir.native import uncompiled as cython

if not TYPE_CHECKING and cython.compiled:
    import cython
if not cython.compiled:
    from millweir.native.buffers import Writer
    from millweir.native.types import I64, U64, Flag, Input, Numbers, NumbersOut, Output


@cython.final
@cython.cclass
class Json:
    """Appends JSON to `out`. Strings are spelled as msgspec spells them, since keys are hashed."""

    out: Writer
    scratch: Output
    null: Input
    true: Input
    false: Input
    digits: Input
    base64: Input

    def __init__(self, room: Output, scratch: Output) -> None:
        """`scratch` must hold the largest value."""
        self.out = Writer(room)
        self.scratch = scratch
        self.null, self.true, self.false = b"null", b"true", b"false"
        self.digits = b"0123456789abcdef"
        self.base64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def put(self, text: Input) -> I64:
        return self.out.copy(text, 0, len(text))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def number(self, value: I64) -> I64:
        if value >= 10:
            self.number(value // 10)
        return self.out.byte(ord("0") + value % 10)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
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

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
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

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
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

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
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

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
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

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def timestamp(self, data: Input, start: I64, end: I64) -> I64:
        at: I64
        if data[end - 1] > ord("9"):  # infinity, or a year BC
            return self.text(data, start, end)
        self.out.byte(ord('"'))
        for at in range(start, end - 3 if data[end - 3] == ord("+") else end):
            self.out.byte(ord("T") if data[at] == ord(" ") else data[at])
        self.out.byte(ord("Z"))
        return self.out.byte(ord('"'))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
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


@cython.final
@cython.cclass
class Envelopes:
    """One batch of changes as keys and values. A key or a value of no bytes stands for null.

    `words` is the fixed text, and `ends` has where each piece of it ends, after a 0: each column's
    quoted name, and then the pieces that `connectors/postgres/envelope.py` lists.
    """

    data: Input
    cells: Numbers
    facts: Numbers
    forms: Numbers
    key: Numbers
    words: Input
    ends: Numbers
    width: I64
    keys: Json
    values: Json
    key_ends: NumbersOut
    value_ends: NumbersOut
    count: I64
    serial: I64

    def __init__(
        self,
        data: Input,
        cells: Numbers,
        facts: Numbers,
        forms: Numbers,
        key: Numbers,
        words: Input,
        ends: Numbers,
    ) -> None:
        self.data, self.cells, self.facts = data, cells, facts
        self.forms, self.key, self.words, self.ends = forms, key, words, ends
        self.width = len(forms)

    def measure(self) -> tuple[int, int]:
        """A bound on the bytes of all values, or of all keys, and the largest cell's size."""
        total: I64 = 0
        largest: I64 = 0
        cell: I64
        for cell in range(1, len(self.cells), 2):
            total += max(self.cells[cell], 0)
            largest = max(largest, self.cells[cell])
        fixed: I64 = 3 * len(self.words) + 80 * self.width + 200
        return 12 * total + len(self.facts) // 5 * fixed, largest

    def write(
        self, keys: Json, values: Json, key_ends: NumbersOut, value_ends: NumbersOut, serial: I64
    ) -> tuple[int, int]:
        """Returns the count of records, which is at most three a change, and the next serial."""
        row: I64
        flags: I64
        self.keys, self.values, self.key_ends, self.value_ends = keys, values, key_ends, value_ends
        self.count, self.serial = 0, serial
        with cython.nogil:
            for row in range(len(self.facts) // 5):
                flags = self.facts[5 * row + 1]
                if flags & 1 and (not flags & 2 or self.changes_key(row)):
                    # A new key may be in another partition, so it is a delete and a create.
                    if not flags & 8:
                        self.record(row, ord("d"), 1)
                        if len(self.key):
                            self.key_object(self.keys, 2 * row)
                            self.finish()
                    if flags & 2 and not flags & 16:
                        self.record(row, ord("c"), 2)
                elif not flags & 16:
                    self.record(row, self.facts[5 * row], flags & 3)
        return self.count, self.serial

    def write_key(self, json: Json, row: I64, side: I64) -> int:
        """The key of the old row (0) or the new one (1). Returns where it ends."""
        self.key_object(json, 2 * row + side)
        return json.out.position

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def changes_key(self, row: I64) -> I64:
        index: I64
        old: I64
        new: I64
        at: I64
        for index in range(len(self.key)):
            old = 2 * (2 * row * self.width + self.key[index])
            new = old + 2 * self.width
            if self.cells[old + 1] != self.cells[new + 1]:
                return 1
            for at in range(self.cells[old + 1]):
                if self.data[self.cells[old] + at] != self.data[self.cells[new] + at]:
                    return 1
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def record(self, row: I64, op: I64, sides: I64) -> I64:
        side: I64
        if len(self.key):
            self.key_object(self.keys, 2 * row + (sides >> 1))
        for side in range(2):
            self.piece(side)
            if sides >> side & 1:
                self.row_object(2 * row + side)
            else:
                self.values.put(self.values.null)
        self.piece(2)
        self.values.number(self.serial)
        self.piece(3)
        self.values.number(self.facts[5 * row + 4])
        if op == ord("r"):
            self.piece(4)
        else:
            self.piece(5)
            self.values.number(self.facts[5 * row + 3])
        self.piece(6)
        self.values.number(self.facts[5 * row + 2])
        if sides & 2 and self.facts[5 * row + 1] & 4:
            self.unavailable(2 * row + 1)
        self.piece(7)
        self.values.out.byte(op)
        self.piece(8)
        self.serial += 1
        return self.finish()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def finish(self) -> I64:
        self.count += 1
        self.key_ends[self.count] = self.keys.out.position
        self.value_ends[self.count] = self.values.out.position
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def key_object(self, json: Json, line: I64) -> I64:
        index: I64
        for index in range(len(self.key)):
            json.out.byte(ord(",") if index else ord("{"))
            self.member(json, line, self.key[index])
        return json.out.byte(ord("}"))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def row_object(self, line: I64) -> I64:
        column: I64
        self.values.out.byte(ord("{"))
        for column in range(self.width):
            if column:
                self.values.out.byte(ord(","))
            self.member(self.values, line, column)
        return self.values.out.byte(ord("}"))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def member(self, json: Json, line: I64, column: I64) -> I64:
        start: I64 = self.cells[2 * (line * self.width + column)]
        size: I64 = self.cells[2 * (line * self.width + column) + 1]
        self.word(json, column)
        json.out.byte(ord(":"))
        if size >= 0:
            return json.value(self.data, start, start + size, self.forms[column])
        return json.put(json.null) if size == -1 else self.word(json, self.width + 9)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def unavailable(self, line: I64) -> I64:
        column: I64
        count: I64 = 0
        for column in range(self.width):
            if self.cells[2 * (line * self.width + column) + 1] == -2:
                if count:
                    self.values.out.byte(ord(","))
                else:
                    self.piece(10)
                self.word(self.values, column)
                count += 1
        return self.values.out.byte(ord("]")) if count else 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def piece(self, index: I64) -> I64:
        return self.word(self.values, self.width + index)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def word(self, json: Json, index: I64) -> I64:
        return json.out.copy(self.words, self.ends[index], self.ends[index + 1] - self.ends[index])
