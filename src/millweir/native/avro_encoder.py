"""Arrow's columns to Avro's binary encoding, by a plan that has checked their values.

A step of the plan is a `Write`, the place of its column's states, and then its arguments. A place
counts bytes in `data`, and the states have the place -1 where all values are present.
`formats/avro/write_plan.py` makes plans.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from millweir.native import uncompiled as cython
from millweir.native.builder import Misfit

if not TYPE_CHECKING and cython.compiled:
    import cython
if not cython.compiled:
    from millweir.native.avro_steps import State, Write
    from millweir.native.buffers import Writer
    from millweir.native.types import I64, Numbers, NumbersOut, Output


class AvroEncoder:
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

    def run(self) -> None:
        """Goes on from `row`."""
        with cython.nogil:
            self.out.position = self.ends[self.row]
            while self.row < len(self.ends) - 1:
                self.ends[self.row + 1] = self.out.position
                self.write(self.root, self.row)
                self.row += 1
                self.ends[self.row] = self.out.position

    def state(self, step: I64, index: I64) -> I64:
        place: I64 = self.plan[step + 1]
        if place < 0:
            return State.PRESENT
        return self.data[place + index]

    def write(self, step: I64, index: I64) -> I64:
        action: I64 = self.plan[step]
        first: I64 = self.plan[step + 2]
        start: I64
        end: I64
        item: I64
        if self.state(step, index) != State.PRESENT:
            self.step, self.index = step, index
            raise Misfit("is null, which its schema does not allow")
        if action == Write.INTEGER:
            return self.out.varint(self.numbers[(first >> 3) + index])
        elif action == Write.CONSTANT:
            return self.out.copy(self.data, first, self.plan[step + 3])
        elif action == Write.BITS:
            return self.out.copy(
                self.data, first + index * self.plan[step + 3], self.plan[step + 3]
            )
        elif action == Write.DECIMAL:
            return self.decimal(step, index)
        elif action == Write.UNION:
            return self.branch(step, index)
        elif action == Write.RECORD:
            for item in range(first):
                self.write(self.plan[step + 3 + item], index)
            return 0
        start, end = self.numbers[(first >> 3) + index], self.numbers[(first >> 3) + index + 1]
        if action == Write.BLOCKS:
            if end > start:
                self.out.varint(end - start)
            for item in range(start, end):
                self.write(self.plan[step + 3], item)
            return self.out.byte(0)
        if action == Write.BYTES:
            self.out.varint(end - start)
        return self.out.copy(self.data, self.plan[step + 3] + start, end - start)

    def decimal(self, step: I64, index: I64) -> I64:
        width: I64 = self.plan[step + 3]
        start: I64 = self.plan[step + 2] + index * width
        size: I64 = self.plan[step + 4]
        sign: I64 = 0xFF if self.data[start + width - 1] >= 0x80 else 0
        at: I64
        if size < 0:
            size = width
            while size > 1 and self.data[start + size - 1] == sign:
                if self.data[start + size - 2] ^ sign >= 0x80:
                    break
                size -= 1
            self.out.varint(size)
        for at in range(size - 1, -1, -1):
            self.out.byte(self.data[start + at] if at < width else sign)
        return 0

    def branch(self, step: I64, index: I64) -> I64:
        chosen: I64 = -1
        at: I64
        self.step, self.index = step, index
        for at in range(step + 4, step + 4 + 2 * self.plan[step + 3], 2):
            if self.state(self.plan[at + 1], index) != State.ABSENT:
                if chosen >= 0:
                    raise Misfit("has values for two branches of its union")
                chosen = at
        if chosen >= 0:
            self.out.varint(self.plan[chosen])
            return self.write(self.plan[chosen + 1], index)
        if self.plan[step + 2] < 0:
            raise Misfit("is null, which its schema does not allow")
        return self.out.varint(self.plan[step + 2])
