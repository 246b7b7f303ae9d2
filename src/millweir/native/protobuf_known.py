"""The Protobuf messages that stand for one value: times, dates and Confluent's decimal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from millweir.native import uncompiled as cython
from millweir.native.builder import Misfit

if not TYPE_CHECKING and cython.compiled:
    import cython
if not cython.compiled:
    from millweir.native.builder import Builder
    from millweir.native.types import I64, U64, Input, Numbers


def span(seconds: I64, nanos: I64, unit: I64) -> I64:
    """In units of so many nanoseconds, which is 1 or 1,000. `seconds` is below 2**40."""
    size: I64 = -nanos if nanos < 0 else nanos
    most: I64 = 9_223_372_035
    if size % unit:
        raise Misfit("has nanoseconds, but its column holds microseconds; read it as a string")
    if unit == 1 and (seconds > most or seconds < -most):
        raise Misfit("is beyond what a column of nanoseconds holds, which is 292 years either way")
    return seconds * (1_000_000_000 // unit) + (-(size // unit) if nanos < 0 else size // unit)


def timestamp(seconds: I64, nanos: I64, unit: I64) -> I64:
    first: I64 = 62_135_596_800
    last: I64 = 253_402_300_799
    if seconds < -first or seconds > last or nanos < 0 or nanos > 999_999_999:
        raise Misfit("is no Timestamp of the years 1 to 9999")
    return span(seconds, nanos, unit)


def duration(seconds: I64, nanos: I64, unit: I64) -> I64:
    most: I64 = 315_576_000_000
    if seconds < -most or seconds > most or nanos < -999_999_999 or nanos > 999_999_999:
        raise Misfit("is no Duration of up to 10,000 years")
    if seconds < 0 < nanos or nanos < 0 < seconds:
        raise Misfit("is a Duration whose seconds and nanos differ in sign")
    return span(seconds, nanos, unit)


def time_of_day(hours: I64, minutes: I64, seconds: I64, nanos: I64, unit: I64) -> I64:
    if not (0 <= hours < 24 and 0 <= minutes < 60 and 0 <= seconds < 60) or not (
        0 <= nanos <= 999_999_999
    ):
        raise Misfit("is no time of day before 24:00")
    return span((hours * 60 + minutes) * 60 + seconds, nanos, unit)


def days(year: I64, month: I64, day: I64) -> I64:
    """Since 1970."""
    if not (1 <= year <= 9999 and 1 <= month <= 12 and 1 <= day <= 31) or day > _month_start(
        year, month + 1
    ) - _month_start(year, month):
        raise Misfit("is no whole date of the years 1 to 9999")
    return _month_start(year, month) + day - 719_469


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _month_start(year: I64, month: I64) -> I64:
    """Counts from March of the year 0, so that a leap day ends its year."""
    years: I64 = year - (month < 3)
    months: I64 = (month + 9) % 12 if month <= 12 else 10
    return years * 365 + years // 4 - years // 100 + years // 400 + (153 * months + 2) // 5


class WideInteger:
    """A magnitude in ten limbs of 32 bits, the least first, and a sign."""

    def __init__(self) -> None:
        self.limbs = memoryview(bytearray(80)).cast("Q")
        self.negative = False
        self.used = 0

    def load(self, data: Input, start: I64, size: I64) -> I64:
        """From big-endian two's complement."""
        self.negative = size > 0 and data[start] >= 0x80
        sign: U64 = 0xFF if self.negative else 0
        at: I64
        while size and data[start] == sign:
            start, size = start + 1, size - 1
        if size > 36:
            raise Misfit("has more digits than its column holds")
        for at in range(10):
            self.limbs[at] = 0
        self.used = (size + 3) >> 2
        for at in range(size):
            self.limbs[at >> 2] |= (data[start + size - 1 - at] ^ sign) << (8 * (at & 3))
        return self.multiply(1, self.negative)

    def multiply(self, factor: U64, carry: U64) -> I64:
        low: U64 = 0xFFFFFFFF
        at: I64
        for at in range(self.used):
            carry += self.limbs[at] * factor
            self.limbs[at] = carry & low
            carry >>= 32
        if carry:
            if self.used == 10:
                raise Misfit("has more digits than its column holds")
            self.limbs[self.used] = carry
            self.used += 1
        return 0

    def shift(self, places: I64) -> I64:
        """Multiplies by ten to this power. Any but zero fails within 100 places."""
        rest: U64
        at: I64
        while places > 0 and self.used:
            self.multiply(10, 0)
            places -= 1
        while places < 0 and self.used:
            rest = 0
            for at in range(self.used - 1, -1, -1):
                rest = rest << 32 | self.limbs[at]
                self.limbs[at] = rest // 10
                rest %= 10
            if rest:
                raise Misfit("has more decimal places than its column holds")
            places += 1
        return 0

    def is_below(self, bound: Numbers, start: I64) -> I64:
        limb: U64
        at: I64
        for at in range(9, -1, -1):
            limb = bound[start + at]
            if self.limbs[at] != limb:
                return self.limbs[at] < limb
        return 0

    def store(self, out: Builder, column: I64, index: I64, words: I64) -> I64:
        ones: U64 = 0xFFFFFFFFFFFFFFFF
        carry: U64 = self.negative
        word: U64
        at: I64
        for at in range(words):
            word = self.limbs[2 * at] | self.limbs[2 * at + 1] << 32
            if self.negative:
                word = ((word ^ ones) + carry) & ones
                carry = carry if word == 0 else 0
            out.put_word(column, index, at, word)
        return out.set_valid(column, index)
