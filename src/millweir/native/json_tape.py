"""Checks JSON texts, and notes where each value in them is, so that none is scanned twice.

A token is a place in the tape, where three numbers describe a value or a member's name: its kind
with the token that follows it, and where its text starts and ends. The tokens inside an array or
an object come right after its own. Token 0 stands for a value that is absent.

A kind is the value's first character, but `0` for any number, `N` for NaN and the infinities, and
a backslash for a string with escapes. Those words and a BOM are not JSON, but Python and Windows
write them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from millweir.native import uncompiled as cython

if not TYPE_CHECKING and cython.compiled:
    import cython
if not cython.compiled:
    from millweir.native.types import I64, Flag, Input, Numbers, NumbersOut

MAX_DEPTH = 1000


def tape_size(values: int, size: int) -> int:
    """Each token takes two bytes of text, but for a value's last and for brackets left open."""
    return 3 * (size // 2 + values + MAX_DEPTH + 2)


@cython.final
@cython.cclass
class Scanner:
    """Its steps take a position, and return the one after what they read, or ~(where it is bad)."""

    data: Input
    tape: NumbersOut
    used: I64
    end: I64
    kind: I64
    max_depth: I64
    words: Input

    def __init__(self, data: Input, tape: NumbersOut) -> None:
        self.data = data
        self.tape = tape
        self.tape[0], self.tape[1], self.tape[2] = ord("n"), 0, 0
        self.used = 3
        self.max_depth = MAX_DEPTH
        self.words = b"null true false NaN Infinity \xef\xbb\xbf "

    def scan(self, offsets: Numbers, roots: NumbersOut, errors: NumbersOut) -> int:
        """Sets each text's token, or else its error: one more than where it stops being JSON.

        Both must start as zeros. Returns how much of the tape is used.
        """
        row: I64
        at: I64
        first: I64
        with cython.nogil:
            for row in range(len(roots)):
                first, self.end = self.used, offsets[row + 1]
                at = offsets[row]
                if self.peek(at) == 0xEF:
                    at = max(at, self.word(at, 29))
                at = self.document(at)
                if at < 0:
                    errors[row] = ~at - offsets[row] + 1
                    self.used = first
                else:
                    roots[row] = first
        return self.used

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=True)
    def document(self, at: I64) -> I64:
        inside: I64 = 0  # the open array or object, whose end holds its own parent until it closes
        closer: I64 = 0
        depth: I64 = 0
        start: I64
        byte: I64
        while True:
            at = self.skip_spaces(at)
            if closer == ord("}"):
                at = self.name(at)
                if at < 0:
                    return at
            start, byte = at, self.peek(at)
            if byte == ord("{") or byte == ord("["):
                depth += 1
                if depth > self.max_depth:
                    return ~at
                self.add(byte, start, inside)
                inside, closer = self.used - 3, byte + 2
                at = self.skip_spaces(at + 1)
                if self.peek(at) != closer:
                    continue
            else:
                at = self.string(at) if byte == ord('"') else self.literal(at)
                if at < 0:
                    return at
                self.add(self.kind, start, at)
                at = self.skip_spaces(at)
            while inside and self.peek(at) == closer:
                start, inside = inside, self.tape[inside + 2]
                self.tape[start], self.tape[start + 2] = self.used << 8 | closer - 2, at + 1
                closer = (self.tape[inside] & 0xFF) + 2
                depth -= 1
                at = self.skip_spaces(at + 1)
            if not inside:
                return at if at == self.end else ~at
            if self.peek(at) != ord(","):
                return ~at
            at += 1

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def add(self, kind: I64, start: I64, end: I64) -> I64:
        token: I64 = self.used
        self.used = token + 3
        self.tape[token] = (token + 3) << 8 | kind
        self.tape[token + 1] = start
        self.tape[token + 2] = end
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def peek(self, at: I64) -> I64:
        """Past the text's end it is 0, which is valid nowhere."""
        return self.data[at] if at < self.end else 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def skip_spaces(self, at: I64) -> I64:
        byte: I64 = self.peek(at)
        while byte <= 32 and (byte == 32 or byte == 10 or byte == 13 or byte == 9):
            at += 1
            byte = self.peek(at)
        return at

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=True)
    def name(self, start: I64) -> I64:
        """A member's name, and the colon after it."""
        at: I64 = self.string(start) if self.peek(start) == ord('"') else ~start
        if at < 0:
            return at
        self.add(self.kind, start, at)
        at = self.skip_spaces(at)
        return self.skip_spaces(at + 1) if self.peek(at) == ord(":") else ~at

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=True)
    def string(self, at: I64) -> I64:
        byte: I64
        self.kind = ord('"')
        at += 1
        while at >= 0:
            byte = self.peek(at)
            while ord('"') < byte < 0x80 and byte != ord("\\"):
                at += 1
                byte = self.peek(at)
            if byte == ord('"'):
                return at + 1
            if byte == ord("\\"):
                self.kind = byte
                at = self.escape(at)
            elif byte >= 0x80:
                at = self.character(at)
            else:
                at = at + 1 if byte >= 32 else ~at
        return at

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=True)
    def escape(self, start: I64) -> I64:
        byte: I64 = self.peek(start + 1)
        at: I64
        if byte != ord("u"):
            known: Flag = byte in (0x22, 0x2F, 0x5C, 0x62, 0x66, 0x6E, 0x72, 0x74)  # "/\bfnrt
            return start + 2 if known else ~start
        for at in range(start + 2, start + 6):
            byte = self.peek(at)
            if not (ord("0") <= byte <= ord("9") or ord("a") <= byte | 0x20 <= ord("f")):
                return ~start
        return start + 6

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=True)
    def character(self, start: I64) -> I64:
        """Of several bytes of UTF-8: in its shortest form, and no surrogate."""
        first: I64 = self.peek(start)
        size: I64 = 2 if first < 0xE0 else 3 if first < 0xF0 else 4
        low: I64 = 0xA0 if first == 0xE0 else 0x90 if first == 0xF0 else 0x80
        high: I64 = 0x9F if first == 0xED else 0x8F if first == 0xF4 else 0xBF
        at: I64
        if first < 0xC2 or first > 0xF4:
            return ~start
        for at in range(start + 1, start + size):
            if self.peek(at) < low or self.peek(at) > high:
                return ~start
            low, high = 0x80, 0xBF
        return start + size

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=True)
    def literal(self, at: I64) -> I64:
        byte: I64 = self.peek(at)
        self.kind = byte
        if byte >= ord("a") or byte == ord("N"):
            return self.word(
                at, 0 if byte == ord("n") else 5 if byte == ord("t") else 10 if byte > 96 else 16
            )
        at += byte == ord("-")
        if self.peek(at) == ord("I"):
            self.kind = ord("N")
            return self.word(at, 20)
        self.kind = ord("0")
        at = at + 1 if self.peek(at) == ord("0") else self.digits(at)
        if at >= 0 and self.peek(at) == ord("."):
            at = self.digits(at + 1)
        if at >= 0 and self.peek(at) | 0x20 == ord("e"):
            byte = self.peek(at + 1)
            at = self.digits(at + 1 + (byte == ord("+") or byte == ord("-")))
        return at

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=True)
    def digits(self, start: I64) -> I64:
        at: I64 = start
        while ord("0") <= self.peek(at) <= ord("9"):
            at += 1
        return at if at > start else ~at

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=True)
    def word(self, at: I64, place: I64) -> I64:
        """The one at that place in `words`."""
        while self.words[place] != 32:
            if self.peek(at) != self.words[place]:
                return ~at
            at, place = at + 1, place + 1
        return at
