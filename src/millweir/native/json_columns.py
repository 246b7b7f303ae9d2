"""Gathers a column from a `json_tape`: given a token for each row, their members, items or texts.

Each row has a byte of status, which starts as 0 and stays so if there is a value that fits.
The others are those of `formats.json.tape.Status`: 1 null, 2 a misfit, 3 an unknown field, 4 a
repeated field, 5 half a surrogate pair.
"""

from __future__ import annotations

from array import array
from itertools import accumulate
from typing import TYPE_CHECKING

from millweir.native import uncompiled as cython

if not TYPE_CHECKING and cython.compiled:
    import cython
if not cython.compiled:
    from millweir.native.buffers import Writer
    from millweir.native.types import I64, Flag, Input, Numbers, NumbersOut, Output


@cython.final
@cython.cclass
class Names:
    """A struct's fields, in a hash table with open addressing."""

    text: Input
    offsets: Numbers
    slots: NumbersOut
    unescaped: Output
    """Room for any spelling of one of the names."""
    writer: Writer

    def __init__(self, names: list[bytes]) -> None:
        number: I64
        self.text = b"".join(names)
        self.offsets = memoryview(array("q", accumulate(map(len, names), initial=0)))
        self.slots = memoryview(array("q", [-1]) * 2 ** (len(names).bit_length() + 2))
        self.unescaped = bytearray(6 * max(map(len, names), default=0) + 1)
        self.writer = Writer(self.unescaped)
        for number in range(len(names)):
            self.slots[self.slot(self.text, self.offsets[number], self.offsets[number + 1])] = (
                number
            )

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def slot(self, data: Input, start: I64, end: I64) -> I64:
        """Where the name is, or else an empty one."""
        slot: I64 = 0
        at: I64
        for at in range(start, end):
            slot = (slot * 31 + data[at]) & 0xFFFFFF
        while True:
            slot = (slot + 1) & (len(self.slots) - 1)
            if self.slots[slot] < 0:
                return slot
            at = self.offsets[self.slots[slot]]
            if self.offsets[self.slots[slot] + 1] - at == end - start and _same(
                data, start, self.text, at, end - start
            ):
                return slot


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1)
def _same(one: Input, start: I64, other: Input, other_start: I64, size: I64) -> I64:
    at: I64 = 0
    while at < size and one[start + at] == other[other_start + at]:
        at += 1
    return at == size


@cython.final
@cython.cclass
class Gatherer:
    data: Input
    tape: Numbers

    def __init__(self, data: Input, tape: Numbers) -> None:
        self.data = data
        self.tape = tape

    def kinds(self, tokens: Numbers, kinds: Output) -> None:
        row: I64
        for row in range(len(tokens)):
            kinds[row] = self.tape[tokens[row]] & 0xFF

    def members(
        self,
        tokens: Numbers,
        names: Names,
        strict: Flag,
        found: NumbersOut,
        blamed: NumbersOut,
        status: Output,
    ) -> None:
        """`found` starts as zeros, and gets a token for each row, one name after the other.

        `blamed` gets the token of a name that is unknown or repeated.
        """
        rows: I64 = len(tokens)
        row: I64
        name: I64
        place: I64
        end: I64
        with cython.nogil:
            for row in range(rows):
                if self.tape[tokens[row]] & 0xFF != ord("{"):
                    status[row] = 1 if self.tape[tokens[row]] & 0xFF == ord("n") else 2
                    continue
                name, end = tokens[row] + 3, self.tape[tokens[row]] >> 8
                while name < end:
                    place = self.number_of(name, names) * rows + row
                    if place < 0:
                        if strict and not status[row]:
                            status[row], blamed[row] = 3, name
                    elif not found[place]:
                        found[place] = name + 3
                    elif not self.spelled_alike(found[place], name + 3):
                        status[row], blamed[row] = 4, name
                    name = self.tape[name + 3] >> 8

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-2)
    def number_of(self, name: I64, names: Names) -> I64:
        """-1 for a name that is not among them."""
        start: I64 = self.tape[name + 1] + 1
        end: I64 = self.tape[name + 2] - 1
        if self.tape[name] & 0xFF == ord('"'):
            return names.slots[names.slot(self.data, start, end)]
        names.writer.position = 0
        if end - start > len(names.unescaped) or self.unescape(start, end, names.writer):
            return -1
        return names.slots[names.slot(names.unescaped, 0, names.writer.position)]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def spelled_alike(self, one: I64, other: I64) -> I64:
        size: I64 = self.tape[one + 2] - self.tape[one + 1]
        if size != self.tape[other + 2] - self.tape[other + 1]:
            return 0
        return _same(self.data, self.tape[one + 1], self.data, self.tape[other + 1], size)

    def children(
        self, tokens: Numbers, kind: I64, offsets: NumbersOut, found: NumbersOut, status: Output
    ) -> None:
        """The items of arrays, or the names of objects. A name's value is the next token."""
        step: I64 = 3 if kind == ord("{") else 0
        count: I64 = 0
        row: I64
        child: I64
        with cython.nogil:
            for row in range(len(tokens)):
                if self.tape[tokens[row]] & 0xFF == kind:
                    child = tokens[row] + 3
                    while child < self.tape[tokens[row]] >> 8:
                        found[count] = child
                        count += 1
                        child = self.tape[child + step] >> 8
                else:
                    status[row] = 1 if self.tape[tokens[row]] & 0xFF == ord("n") else 2
                offsets[row + 1] = count

    def size(self, tokens: Numbers) -> int:
        """Room enough for `texts`."""
        size: I64 = 0
        row: I64
        for row in range(len(tokens)):
            size += self.tape[tokens[row] + 2] - self.tape[tokens[row] + 1]
        return size

    def texts(
        self,
        tokens: Numbers,
        wanted: Input,
        quoted: Flag,
        offsets: NumbersOut,
        room: Output,
        status: Output,
    ) -> None:
        """A string's characters, unless it is to stay `quoted`. Any other value as it is spelled.

        `wanted` has a flag for each kind.
        """
        out: Writer = Writer(room)
        data: Input = self.data
        shift: I64
        at: I64
        row: I64
        kind: I64
        start: I64
        end: I64
        with cython.nogil:
            for row in range(len(tokens)):
                kind = self.tape[tokens[row]] & 0xFF
                start, end = self.tape[tokens[row] + 1], self.tape[tokens[row] + 2]
                if kind == ord("n") or not wanted[kind]:
                    status[row] = 1 if kind == ord("n") else 2
                elif kind == ord("\\") and not quoted:
                    status[row] = self.unescape(start + 1, end - 1, out)
                elif kind == ord("{") or kind == ord("["):
                    self.without_spaces(start, end, out)
                else:
                    if kind == ord('"') and not quoted:
                        start, end = start + 1, end - 1
                    if cython.compiled and end - start < 100:  # twice as fast as the writer's
                        shift = out.position - start
                        for at in range(start, end):
                            room[at + shift] = data[at]
                        out.position = end + shift
                    else:
                        out.copy(data, start, end - start)
                offsets[row + 1] = out.position

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def without_spaces(self, at: I64, end: I64, out: Writer) -> I64:
        in_string: Flag = False
        byte: I64
        while at < end:
            byte = self.data[at]
            if byte == ord('"'):
                in_string = not in_string
            if in_string or byte > 32:
                out.byte(byte)
            if byte == ord("\\"):
                at += 1
                out.byte(self.data[at])
            at += 1
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def unescape(self, at: I64, end: I64, out: Writer) -> I64:
        """Returns the status."""
        code: I64
        low: I64
        while at < end:
            code = self.data[at]
            if code != ord("\\"):
                out.byte(code)
                at += 1
            elif self.data[at + 1] != ord("u"):
                out.byte(_escaped(self.data[at + 1]))
                at += 2
            else:
                code = self.code_unit(at, end)
                at += 6
                if 0xD800 <= code < 0xE000:
                    low = self.code_unit(at, end)
                    if code >= 0xDC00 or not 0xDC00 <= low < 0xE000:
                        return 5
                    code = 0x10000 + ((code - 0xD800) << 10) + low - 0xDC00
                    at += 6
                _write_utf8(code, out)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def code_unit(self, start: I64, end: I64) -> I64:
        """0 if there is no such escape here."""
        code: I64 = 0
        at: I64
        if start < end and self.data[start] == ord("\\") and self.data[start + 1] == ord("u"):
            for at in range(start + 2, start + 6):
                code = code << 4 | (self.data[at] & 0xF) + 9 * (self.data[at] >> 6)
        return code


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _escaped(letter: I64) -> I64:
    if letter == ord("n") or letter == ord("r"):
        return 10 if letter == ord("n") else 13
    if letter == ord("b") or letter == ord("f"):
        return 8 if letter == ord("b") else 12
    return 9 if letter == ord("t") else letter


@cython.cfunc
@cython.nogil
@cython.exceptval(-1)
def _write_utf8(code: I64, out: Writer) -> I64:
    more: I64 = 0 if code < 0x80 else 1 if code < 0x800 else 2 if code < 0x10000 else 3
    out.byte(0xF80 >> more | code >> 6 * more if more else code)
    while more:
        more -= 1
        out.byte(0x80 | code >> 6 * more & 0x3F)
    return 0
