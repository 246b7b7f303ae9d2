"""Protobuf's encoding to Arrow's columns, by a plan that has matched the two schemas' fields.

A step of the plan stands for one field, and has the numbers of `Part`. A list in the plan is a
count and then its items. `formats/protobuf/read_plan.py` makes plans.

Fields come in any order, and may come twice. So a message first gives all its columns what an
absent field has. After that a later value replaces an earlier one, and a later message is merged.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from millweir.native import uncompiled as cython
from millweir.native.builder import Misfit

if not TYPE_CHECKING and cython.compiled:
    import cython
if not cython.compiled:
    from millweir.native.builder import Builder, Bytes
    from millweir.native.builder_table import Slot
    from millweir.native.protobuf_known import WideInteger, days, duration, time_of_day, timestamp
    from millweir.native.protobuf_steps import Absent, Part, Read, Spelling, Wire
    from millweir.native.protobuf_wire import WireReader
    from millweir.native.types import I64, U64, Flag, Input, Numbers


class ProtobufDecoder:
    """Row `n` is `data` from `starts[n]` to `starts[n + 1]`, if bit `n` of `present` is set.

    After a `Misfit` or `Full`, `row` and `step` say where it was. `step` is 0 before the message.
    """

    def __init__(
        self,
        plan: Numbers,
        names: Input,
        root: I64,
        indexes: I64,
        present: Input,
        starts: Numbers,
        data: Input,
        skip: I64,
    ) -> None:
        self.plan = plan
        self.names = Bytes(names)
        self.root = root
        self.indexes = indexes
        self.present = present
        self.starts = starts
        self.wire = WireReader(data)
        self.skip = skip
        self.wide = WideInteger()
        # At each step: the visit of a message that last had the field; then its fields' numbers.
        self.notes = memoryview(bytearray(8 * len(self.plan))).cast("q")
        self.row = self.step = self.visits = 0

    def run(self, out: Builder) -> None:
        """Goes on from `row`."""
        end: I64
        self.out = out
        with cython.nogil:
            while self.row < len(self.starts) - 1:
                if self.present[self.row >> 3] >> (self.row & 7) & 1:
                    self.wire.position = self.starts[self.row] + self.skip
                    end = self.starts[self.row + 1]
                    self.step = 0
                    self.check_indexes(end)
                    out.begin_row()
                    self.message(self.root, self.row, end, True)
                else:
                    out.set_null(0, self.row)
                self.row += 1

    def check_indexes(self, end: I64) -> I64:
        """A count and that many indexes, all in zigzag. A count of 0 is short for the index 0."""
        count: I64 = self.wire.int64(end)
        same: Flag = count == 2 * self.plan[self.indexes]
        at: I64
        if count == 0:
            same = self.plan[self.indexes] == 1 and self.plan[self.indexes + 1] == 0
        elif same:
            for at in range(self.indexes + 1, self.indexes + 1 + (count >> 1)):
                same = same and self.wire.int64(end) == 2 * self.plan[at]
        if not same:
            raise Misfit("is another message")
        return 0

    def message(self, step: I64, index: I64, end: I64, fresh: Flag) -> I64:
        fields: I64 = self.plan[step + Part.FIRST]
        field: I64
        tag: I64
        at: I64
        unsettled: Flag = False
        self.visits += 1
        visit: I64 = self.visits
        if fresh:
            self.out.set_valid(self.plan[step + Part.INTO], index)
            for at in range(fields + 1, fields + 1 + self.plan[fields]):
                unsettled |= self.reset(self.plan[at], index) >= Absent.IS_EMPTY_MESSAGE
        while self.wire.position < end:
            self.step = step
            tag = self.wire.tag(end)
            at = self.find(self.plan[step + Part.SECOND], tag >> 3)
            if at < 0:
                self.wire.skip(tag, end, 0)
                continue
            self.step = field = self.plan[fields + 1 + at]
            if self.plan[field + Part.ONCE] and self.notes[field] == visit:
                raise Misfit("has several values, but the reader's field holds one")
            self.notes[field] = visit
            self.field(field, index, tag, end)
        if unsettled:
            for at in range(fields + 1, fields + 1 + self.plan[fields]):
                self.step = field = self.plan[at]
                if self.notes[field] != visit:
                    if self.plan[field + Part.ABSENT] == Absent.IS_MISFIT:
                        raise Misfit("is required, but missing")
                    if self.plan[field + Part.ABSENT] == Absent.IS_EMPTY_MESSAGE:
                        self.contents(field, index, end, True)
        return 0

    def find(self, numbers: I64, number: I64) -> I64:
        """Its position in a sorted list of the plan, or -1."""
        low: I64 = 0
        high: I64 = self.plan[numbers]
        middle: I64
        if 0 < number <= high and self.plan[numbers + number] == number:
            return number - 1
        while low < high:
            middle = (low + high) >> 1
            if self.plan[numbers + 1 + middle] == number:
                return middle
            if self.plan[numbers + 1 + middle] < number:
                low = middle + 1
            else:
                high = middle
        return -1

    def reset(self, step: I64, index: I64) -> I64:
        absent: I64 = self.plan[step + Part.ABSENT]
        if absent == Absent.IS_ZERO and self.plan[step + Part.ACTION] <= Read.ENUM:
            self.number(step, index, 0)
        elif absent in (Absent.IS_ZERO, Absent.IS_EMPTY_LIST):
            self.out.open(self.plan[step + Part.OWN], index)
        else:
            self.out.set_null(self.plan[step + Part.OWN], index)
        return absent

    def field(self, step: I64, index: I64, tag: I64, end: I64) -> I64:
        wire: I64 = self.plan[step + Part.WIRE]
        own: I64 = self.plan[step + Part.OWN]
        is_list: Flag = self.plan[step + Part.ABSENT] == Absent.IS_EMPTY_LIST
        is_number: Flag = self.plan[step + Part.ACTION] <= Read.ENUM
        oneof: I64 = self.plan[step + Part.ONEOF]
        last: I64
        if tag & 7 != wire:
            if not (is_list and is_number and tag & 7 == Wire.SIZED):
                raise Misfit("is not written as its type is")
            end = self.wire.sized(end)  # a packed list
            while self.wire.position < end:
                self.number(step, self.out.extend(own, index, 1), self.wire.number(wire, end))
            return 0
        if oneof:
            last, self.notes[oneof] = self.notes[oneof], step
            if last and last != step and self.is_valid(self.plan[last + Part.OWN], index):
                self.out.spend(len(self.plan) >> 3)  # or a value could have us clear without end
                self.reset(last, index)
        if is_list:
            index = self.out.extend(own, index, 1)
        if is_number:
            return self.number(step, index, self.wire.number(wire, end))
        fresh: Flag = is_list or not self.is_valid(own, index)
        if wire == Wire.SIZED:
            return self.contents(step, index, self.wire.sized(end), fresh)
        start: I64 = self.wire.position
        end = self.wire.skip(tag, end, 0)
        after: I64 = self.wire.position
        self.wire.position = start
        self.contents(step, index, end, fresh)
        self.wire.position = after
        return 0

    def is_valid(self, column: I64, index: I64) -> I64:
        return self.out.data[self.out.table[column + Slot.VALID] + (index >> 3)] >> (index & 7) & 1

    def number(self, step: I64, index: I64, bits: U64) -> I64:
        action: I64 = self.plan[step + Part.ACTION]
        column: I64 = self.plan[step + Part.INTO]
        if action == Read.REAL:
            return self.out.put_bits(column, index, bits)
        spelling: I64 = self.plan[step + Part.SPELLING]
        width: I64 = self.plan[step + Part.WIDE]
        ones: U64 = 0xFFFFFFFFFFFFFFFF
        mask: U64 = ones >> (64 - width)
        # A negative number is the complement of its magnitude.
        magnitude: U64 = bits & mask
        negative: Flag = False
        if spelling == Spelling.ZIGZAG:
            negative, magnitude = magnitude & 1 != 0, magnitude >> 1
        elif spelling == Spelling.SIGNED and magnitude >> (width - 1):
            negative, magnitude = True, magnitude ^ mask
        elif spelling == Spelling.TRUTH:
            magnitude = magnitude != 0
        width = 31 if action == Read.ENUM else self.plan[step + Part.FIRST]
        if magnitude > ones >> (64 - width) or (negative and not self.plan[step + Part.SECOND]):
            raise Misfit("is out of the range of the reader's type")
        if action == Read.BOOLEAN:
            return self.out.put_boolean(column, index, magnitude != 0)
        if action == Read.ENUM:
            return self.name(step, index, magnitude, negative)
        if width == 64:  # a uint64 is a decimal
            self.out.put_word(column, index, 1, 0)
        return self.out.put_bits(column, index, magnitude ^ ones if negative else magnitude)

    def name(self, step: I64, index: I64, magnitude: I64, negative: Flag) -> I64:
        """An enum's number that has no name is written in digits."""
        column: I64 = self.plan[step + Part.INTO]
        at: I64 = self.find(self.plan[step + Part.FIRST], ~magnitude if negative else magnitude)
        power: I64 = 1
        if at >= 0:
            at += self.plan[step + Part.SECOND] + 1
            magnitude = self.plan[at + 1] - self.plan[at]
            return self.out.put_bytes(column, index, self.names, self.plan[at], magnitude)
        self.out.open(column, index)
        if negative:
            magnitude += 1
            self.out.add_byte(column, index, 0x2D)
        while power * 10 <= magnitude:
            power *= 10
        while power:
            self.out.add_byte(column, index, 0x30 + magnitude // power % 10)
            power //= 10
        return 0

    def contents(self, step: I64, index: I64, end: I64, fresh: Flag) -> I64:
        """The bytes up to `end`. Unless `fresh`, the field has come before."""
        action: I64 = self.plan[step + Part.ACTION]
        column: I64 = self.plan[step + Part.INTO]
        start: I64 = self.wire.position
        if action == Read.TEXT:
            self.out.put_text(column, index, self.wire, start, end - start)
        elif action == Read.BYTES or (action == Read.CAPTURE and fresh):
            self.out.put_bytes(column, index, self.wire, start, end - start)
        elif action == Read.CAPTURE:
            self.out.add_bytes(column, index, self.wire, start, end - start)
        elif action <= Read.MARK:
            self.message(step, index, end, fresh)
            if action == Read.MARK:
                self.out.put_boolean(column, index, True)
        else:
            self.gather(step, end, fresh)
            self.known(step, index)
        self.wire.position = end
        return 0

    def gather(self, step: I64, end: I64, fresh: Flag) -> I64:
        """Notes the fields 1 to 4 of a known message. Of a decimal's bytes, the start and end."""
        is_decimal: Flag = self.plan[step + Part.ACTION] == Read.DECIMAL
        tag: I64
        if fresh:
            for tag in range(1, 6):
                self.notes[step + tag] = 0
        while self.wire.position < end:
            tag = self.wire.tag(end)
            if tag >> 3 > 4:
                self.wire.skip(tag, end, 0)
            elif tag & 7 != (Wire.SIZED if is_decimal and tag >> 3 == 1 else Wire.VARINT):
                raise Misfit("is not written as its type is")
            elif tag & 7 == Wire.SIZED:
                self.notes[step + 5] = self.wire.sized(end)
                self.notes[step + 1] = self.wire.position
                self.wire.position = self.notes[step + 5]
            else:
                self.notes[step + (tag >> 3)] = self.wire.int64(end)
        return 0

    def known(self, step: I64, index: I64) -> I64:
        action: I64 = self.plan[step + Part.ACTION]
        column: I64 = self.plan[step + Part.INTO]
        unit: I64 = self.plan[step + Part.FIRST]
        one: I64 = self.notes[step + 1]
        two: I64 = self.notes[step + 2]
        three: I64 = self.notes[step + 3]
        if action == Read.TIMESTAMP:
            return self.out.put_integer(column, index, timestamp(one, two, unit))
        if action == Read.DURATION:
            return self.out.put_integer(column, index, duration(one, two, unit))
        if action == Read.DATE:
            return self.out.put_integer(column, index, days(one, two, three))
        if action == Read.TIME:
            one = time_of_day(one, two, three, self.notes[step + 4], unit)
            return self.out.put_integer(column, index, one)
        self.wide.load(self.wire.data, one, self.notes[step + 5] - one)
        self.wide.shift(self.plan[step + Part.FIRST] - min(max(three, -1000), 1000))
        if not self.wide.is_below(self.plan, self.plan[step + Part.SECOND] + 1):
            raise Misfit("has more digits than its column holds")
        return self.wide.store(self.out, column, index, self.plan[step + Part.WIDE])
