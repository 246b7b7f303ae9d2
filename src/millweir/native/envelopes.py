"""Writes PostgreSQL's changes, as `tuples` found them, as JSON in Debezium's envelope.

Two more flags of a change hold back the record of its old row (8) and that of its new one (16).
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from millweir.native import uncompiled as cython

if not TYPE_CHECKING and cython.compiled:
    import cython
if not cython.compiled:
    from millweir.native.postgres_json import Json
    from millweir.native.types import I64, Input, Numbers, NumbersOut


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
