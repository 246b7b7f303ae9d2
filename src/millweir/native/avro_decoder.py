# cython: initializedcheck=False
"""Avro's binary encoding to Arrow's columns, by a plan that has resolved the two schemas.

A step of the plan is a `Read`, its column, and then its arguments. A step that only passes over
a value has the column -1. `formats/avro/read_plan.py` makes plans.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from millweir.native import uncompiled as cython
from millweir.native.builder import Misfit

if not TYPE_CHECKING and cython.compiled:
    import cython
if not cython.compiled:
    from millweir.native.avro_steps import Read
    from millweir.native.builder import Builder, Bytes
    from millweir.native.types import I64, U64, Input, Numbers


class Source(Bytes):
    def __init__(self, data: Input) -> None:
        self.data = data
        self.position = self.end = self.items_left = 0

    def number(self) -> I64:
        first: I64
        if self.position < self.end:
            first = self.data[self.position]
            if first < 0x80:
                self.position += 1
                return first >> 1 ^ -(first & 1)
        return self.long_number()

    def long_number(self) -> I64:
        at: I64 = self.position
        zigzag: U64 = 0
        shift: I64 = 0
        byte: U64 = 0x80
        while byte >= 0x80:
            if at >= self.end:
                raise Misfit("is cut short")
            byte = self.data[at]
            if shift == 63 and byte > 1:
                raise Misfit("has a number of over 64 bits")
            zigzag |= (byte & 0x7F) << shift
            shift += 7
            at += 1
        self.position = at
        half: I64 = zigzag >> 1
        return ~half if zigzag & 1 else half

    def take(self, size: I64) -> I64:
        """Passes over `size` bytes, and returns where they start."""
        if size < 0:
            size = self.number()
            if size < 0:
                raise Misfit("has a negative length")
        if size > self.end - self.position:
            raise Misfit("is cut short")
        self.position += size
        return self.position - size

    def little_endian(self, size: I64) -> U64:
        start: I64 = self.take(size)
        bits: U64 = 0
        index: I64
        for index in range(size - 1, -1, -1):
            bits = bits << 8 | self.data[start + index]
        return bits

    def block(self) -> I64:
        """The number of items in the next block of an array or map."""
        count: I64 = self.number()
        size: I64
        if count > self.items_left or count < -self.items_left:
            raise Misfit("has more items than its bytes can hold")
        if count < 0:
            count = -count
            size = self.number()
            if size < 0 or size > self.end - self.position:
                raise Misfit("has a block whose size is not within the value")
        self.items_left -= count
        return count


class AvroDecoder:
    """Row `n` is `data` from `starts[n]` to `starts[n + 1]`, if bit `n` of `present` is set.

    After a `Misfit` or `Full`, `row` and `step` say where it was.
    """

    def __init__(
        self,
        plan: Numbers,
        constants: Input,
        root: I64,
        present: Input,
        starts: Numbers,
        data: Input,
        skip: I64,
    ) -> None:
        self.plan = plan
        self.root = root
        self.present = present
        self.starts = starts
        self.constants = Source(constants)
        self.values = Source(data)
        self.skip = skip
        self.row = self.step = 0
        scratch = memoryview(bytearray(4))
        self.float_bits, self.float_value = scratch.cast("I"), scratch.cast("f")

    def run(self, out: Builder) -> None:
        """Goes on from `row`."""
        source: Source = self.values
        self.out = out
        with cython.nogil:
            while self.row < len(self.starts) - 1:
                if self.present[self.row >> 3] >> (self.row & 7) & 1:
                    source.position, source.end = self.starts[self.row], self.starts[self.row + 1]
                    # Only an item such as a null takes no byte.
                    source.items_left = source.end - source.position + 1024
                    self.step = self.root
                    source.take(self.skip)
                    out.begin_row()
                    self.read(source, self.root, self.row, 0)
                    if source.position != source.end:
                        self.step = self.root
                        raise Misfit("has bytes left over after its last field")
                else:
                    out.set_null(0, self.row)
                self.row += 1

    def read(self, source: Source, step: I64, index: I64, depth: I64) -> I64:
        action: I64 = self.plan[step]
        column: I64 = self.plan[step + 1]
        number: I64
        if column >= 0:
            self.step = step
        if action == Read.TEXT:
            number = source.take(-1)
            return self.out.put_text(column, index, source, number, source.position - number)
        elif action in (Read.INTEGER, Read.INTEGER_AS_REAL):
            number = source.number()
            if number < self.plan[step + 2] or number > self.plan[step + 3]:
                raise Misfit("is out of its type's range")
            if action == Read.INTEGER:
                return self.out.put_integer(column, index, number)
            return self.out.put_real(column, index, number)
        elif action == Read.BITS:
            return self.out.put_bits(column, index, source.little_endian(self.plan[step + 2]))
        elif action == Read.NOTHING:
            return self.out.set_null(column, index)
        elif action == Read.BOOLEAN:
            number = source.little_endian(1)
            if number > 1:
                raise Misfit("is a boolean that is neither 0 nor 1")
            return self.out.put_boolean(column, index, number == 1)
        elif action == Read.FLOAT_AS_DOUBLE:
            self.float_bits[0] = source.little_endian(4)
            return self.out.put_real(column, index, self.float_value[0])
        elif action == Read.BYTES:
            number = source.take(self.plan[step + 2])
            return self.out.put_bytes(column, index, source, number, source.position - number)
        elif action == Read.ENUM:
            return self.symbol(source, step, index)
        elif action == Read.DECIMAL:
            return self.decimal(source, step, index)
        elif action == Read.UUID:
            return self.uuid(source, column, index)
        elif action == Read.SKIP_NUMBER:
            source.number()
            return 0
        elif action == Read.SKIP_BYTES:
            return source.take(self.plan[step + 2])
        return self.nested(source, step, index, depth + 1)

    def nested(self, source: Source, step: I64, index: I64, depth: I64) -> I64:
        action: I64 = self.plan[step]
        column: I64 = self.plan[step + 1]
        first: I64 = self.plan[step + 2]
        number: I64
        if depth > 300:
            raise Misfit("is nested over 300 levels deep")
        if action == Read.RECORD:
            if column >= 0:
                self.out.set_valid(column, index)
            else:  # records of nothing, within each other, could be passed over for ever
                self.out.spend(16 * first)
            for number in range(first):
                self.read(source, self.plan[step + 3 + number], index, depth)
            return 0
        elif action == Read.UNION:
            number = source.number()
            if number < 0 or number >= first:
                raise Misfit("names a branch that its union lacks")
            return self.read(source, self.plan[step + 3 + number], index, depth)
        elif action == Read.BLOCKS:
            return self.blocks(source, step, index, depth)
        elif action == Read.MEMBER:
            self.out.set_null(column, index)
            self.out.set_valid(column, index)
            return self.read(source, first, index, depth)
        elif action == Read.DEFAULT:
            self.constants.position = self.plan[step + 3]
            self.constants.end = self.constants.position + self.plan[step + 4]
            self.constants.items_left = 1 << 30
            return self.read(self.constants, first, index, depth)
        elif action == Read.CAPTURE:
            return self.capture(source, step, index, depth)
        elif action == Read.SKIP:
            return self.read(source, first, index, depth)
        raise Misfit("")

    def blocks(self, source: Source, step: I64, index: I64, depth: I64) -> I64:
        column: I64 = self.plan[step + 1]
        first: I64 = 0
        item: I64
        if column >= 0:
            self.out.open(column, index)
        count: I64 = source.block()
        while count:
            if column >= 0:
                first = self.out.extend(column, index, count)
            for item in range(first, first + count):
                self.read(source, self.plan[step + 2], item, depth)
            if column >= 0:
                self.step = step
            count = source.block()
        return 0

    def symbol(self, source: Source, step: I64, index: I64) -> I64:
        number: I64 = source.number()
        if number < 0 or number >= self.plan[step + 2]:
            raise Misfit("names a symbol that its enum lacks")
        start: I64 = self.plan[step + 3 + 2 * number]
        size: I64 = self.plan[step + 4 + 2 * number]
        if size < 0:
            raise Misfit("")
        return self.out.put_bytes(self.plan[step + 1], index, self.constants, start, size)

    def decimal(self, source: Source, step: I64, index: I64) -> I64:
        """The constant is 10 ** precision and its negative, big-endian in `width` bytes each."""
        column: I64 = self.plan[step + 1]
        width: I64 = self.plan[step + 3]
        start: I64 = source.take(self.plan[step + 2])
        end: I64 = source.position
        if start == end:
            raise Misfit("is a decimal of no bytes")
        sign: I64 = 0xFF if source.data[start] >= 0x80 else 0
        at: I64
        byte: I64
        bound: I64
        if end - start > self.plan[step + 4]:
            byte = bound = 0
            for at in range(min(start, end - width), end):
                byte = source.data[at] if at >= start else sign
                bound = sign
                if at >= end - width:
                    bound = self.constants.data[
                        self.plan[step + 5] + (2 if sign else 1) * width - (end - at)
                    ]
                if byte != bound:
                    break
            if byte ^ sign >= bound ^ sign:
                raise Misfit("has more digits than its decimal's precision")
        ones: U64 = 0xFFFFFFFFFFFFFFFF
        bits: U64
        word: I64
        for word in range(width >> 3):
            bits = ones if sign else 0
            for at in range(max(start, end - 8), end):
                bits = (bits << 8 | source.data[at]) & ones
            self.out.put_word(column, index, word, bits)
            end -= 8
        return self.out.set_valid(column, index)

    def uuid(self, source: Source, column: I64, index: I64) -> I64:
        start: I64 = source.take(16)
        at: I64
        digit: I64
        self.out.open(column, index)
        for at in range(32):
            if at in (8, 12, 16, 20):
                self.out.add_byte(column, index, 0x2D)
            digit = source.data[start + (at >> 1)] >> (0 if at & 1 else 4) & 15
            self.out.add_byte(column, index, digit + (0x30 if digit < 10 else 0x57))
        return 0

    def capture(self, source: Source, step: I64, index: I64, depth: I64) -> I64:
        """Keeps the row and the step, little-endian in four bytes each, and then the value."""
        column: I64 = self.plan[step + 1]
        start: I64 = source.position
        at: I64
        self.read(source, self.plan[step + 2], index, depth)
        self.out.open(column, index)
        for at in range(8):
            self.out.add_byte(column, index, (self.row if at < 4 else step) >> 8 * (at & 3))
        return self.out.add_bytes(column, index, source, start, source.position - start)
