"""Arrow's columns to Protobuf's encoding, by a plan that has checked their values.

A step of the plan is a `Write`, its tag, a `Rule`, the place of its column's states, and then its
arguments. A place counts bytes in `data`, and the states have the place -1 where all values are
present. `formats/protobuf/write_plan.py` makes plans.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from millweir.native import uncompiled as cython
from millweir.native.builder import Misfit

if not TYPE_CHECKING and cython.compiled:
    import cython
if not cython.compiled:
    from millweir.native.buffers import Writer
    from millweir.native.protobuf_steps import Cell, Rule, Wire, Write
    from millweir.native.types import I64, U64, Input, Numbers, NumbersOut, Output


class ProtobufEncoder:
    """Row `n` ends at `ends[n + 1]` in `room`, and is empty if it was null or did not fit.

    After a `Misfit`, `row`, `step` and `index` say where it was.
    """

    def __init__(
        self, plan: Numbers, root: I64, data: memoryview, ends: NumbersOut, room: Output
    ) -> None:
        self.plan = plan
        self.root = root
        self.data = data
        self.numbers = data.cast("q")
        self.ends = ends
        self.out = Writer(room)
        self.row = self.step = self.index = 0

    def run(self, prefix: Input) -> None:
        """Goes on from `row`."""
        with cython.nogil:
            self.out.position = self.ends[self.row]
            while self.row < len(self.ends) - 1:
                self.ends[self.row + 1] = self.out.position
                self.out.copy(prefix, 0, len(prefix))
                self.write(self.root, self.row)
                self.row += 1
                self.ends[self.row] = self.out.position

    def varint(self, value: I64) -> I64:
        ones: U64 = 0xFFFFFFFFFFFFFFFF
        bits: U64 = value & ones
        while bits >= 0x80:
            self.out.byte(bits & 0x7F | 0x80)
            bits >>= 7
        return self.out.byte(bits)

    def write(self, step: I64, index: I64) -> I64:
        """A step with the tag 0 writes its bare value."""
        tag: I64 = self.plan[step + 1]
        rule: I64 = self.plan[step + 2]
        states: I64 = self.plan[step + 3]
        before: I64 = self.out.position
        if states >= 0 and self.data[states + index] != Cell.PRESENT:
            if rule == Rule.OMIT_NULL and self.data[states + index] == Cell.MISSING:
                return 0
            self.step, self.index = step, index
            raise Misfit("is null")
        if tag:
            self.varint(tag)
        if tag & 7 == Wire.SIZED:
            self.out.byte(0)
        start: I64 = self.out.position
        is_zero: I64 = self.value(step, index)
        if tag & 7 == Wire.SIZED:
            is_zero = self.out.position == start
            self.put_size(start)
        elif tag & 7 == Wire.GROUP:
            self.varint(tag + 1)
        if is_zero and rule == Rule.OMIT_ZERO:
            self.out.position = before
        return 0

    def put_size(self, start: I64) -> I64:
        """Of what follows `start`. One byte was kept for it, and a longer one moves the rest."""
        size: I64 = self.out.position - start
        more: I64 = 0
        at: I64
        while size >> (7 * (more + 1)):
            more += 1
        if more:
            for at in range(start + size - 1, start - 1, -1):
                self.out.room[at + more] = self.out.room[at]
        self.out.position = start - 1
        self.varint(size)
        self.out.position += size
        return 0

    def value(self, step: I64, index: I64) -> I64:
        """Returns whether it is a number whose bits are all 0."""
        action: I64 = self.plan[step]
        first: I64 = self.plan[step + 4]
        start: I64
        at: I64
        if action == Write.MESSAGE:
            for at in range(first):
                self.write(self.plan[step + 5 + at], index)
            return 0
        if action == Write.UNSCALED:
            return self.unscaled(first + index * self.plan[step + 5], self.plan[step + 5])
        if action == Write.BITS:
            start, first = first + index * self.plan[step + 5], 0
            for at in range(start, start + self.plan[step + 5]):
                first |= self.data[at]
                self.out.byte(self.data[at])
            return first == 0
        start = self.numbers[(first >> 3) + index]
        if action == Write.INTEGER:
            self.varint(start)
            return start == 0
        if action == Write.ZIGZAG:
            self.out.varint(start)
            return start == 0
        end: I64 = self.numbers[(first >> 3) + index + 1]
        if action == Write.BYTES:
            return self.out.copy(self.data, self.plan[step + 5] + start, end - start)
        for at in range(start, end):
            self.write(self.plan[step + 5], at)
        return 0

    def unscaled(self, start: I64, size: I64) -> I64:
        """Big-endian, in as few bytes as keep the sign."""
        sign: I64 = 0xFF if self.data[start + size - 1] >= 0x80 else 0
        at: I64 = start + size - 1
        while at > start and self.data[at] == sign and self.data[at - 1] ^ sign < 0x80:
            at -= 1
        while at >= start:
            self.out.byte(self.data[at])
            at -= 1
        return 0
