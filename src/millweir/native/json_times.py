"""Reads a column of texts as the dates and times of ISO 8601, in the years 1 to 9999.

A row whose status is not 0 is passed over. One that does not fit gets the status 2, or 6 if it
only has digits finer than the unit.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from millweir.native import uncompiled as cython

if not TYPE_CHECKING and cython.compiled:
    import cython
if not cython.compiled:
    from millweir.native.types import I64, Flag, Input, Numbers, NumbersOut, Output


@cython.final
@cython.cclass
class TimeReader:
    """Its steps return whether the text goes on as they expect, and add what they read."""

    offsets: Numbers
    data: Input
    status: Output
    lenient: Flag
    """Whether to take spellings that could be something else, such as `2030-01-02 0304`."""
    at: I64
    end: I64
    seconds: I64
    nanos: I64
    is_finer: Flag
    """Whether there are digits below a nanosecond."""
    has_zone: Flag

    def __init__(self, offsets: Numbers, data: Input, status: Output, lenient: Flag) -> None:
        self.offsets = offsets
        self.data = data
        self.status = status
        self.lenient = lenient

    def dates(self, out: NumbersOut) -> None:
        """As seconds since 1970."""
        row: I64
        with cython.nogil:
            for row in range(len(self.status)):
                if self.begin(row):
                    self.finish(row, self.date(), 1, False, out)

    def times(self, per_second: I64, cuts: Flag, out: NumbersOut) -> None:
        """Since midnight, in UTC if there is a zone."""
        row: I64
        fits: I64
        with cython.nogil:
            for row in range(len(self.status)):
                if self.begin(row):
                    fits = self.time(True)
                    self.seconds = (self.seconds + 86400) % 86400
                    self.finish(row, fits, per_second, cuts, out)

    def timestamps(self, zoned: Flag, per_second: I64, cuts: Flag, out: NumbersOut) -> None:
        """Unless the reader is lenient, each has a time, and a zone just if it is to be `zoned`."""
        first: I64 = -62135596800
        last: I64 = 253402300799
        reach: I64 = 0x7FFFFFFFFFFFFFFF
        row: I64
        fits: I64
        mark: I64
        reach = reach // per_second - 1
        first, last = max(first, -reach), min(last, reach)
        with cython.nogil:
            for row in range(len(self.status)):
                if not self.begin(row):
                    continue
                fits = self.date()
                if fits and (self.at < self.end or not self.lenient):
                    mark = self.peek()
                    self.at += 1
                    fits = (mark | 0x20 == ord("t") or mark == 32) and self.time(mark != 32)
                if not first <= self.seconds <= last or not (
                    self.lenient or self.has_zone == zoned
                ):
                    fits = 0
                self.finish(row, fits, per_second, cuts, out)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def begin(self, row: I64) -> I64:
        self.at, self.end = self.offsets[row], self.offsets[row + 1]
        self.seconds, self.nanos, self.is_finer, self.has_zone = 0, 0, False, False
        return not self.status[row]

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def finish(self, row: I64, fits: I64, per_second: I64, cuts: Flag, out: NumbersOut) -> I64:
        unit: I64 = 1_000_000_000 // per_second
        if not fits or self.at != self.end:
            self.status[row] = 2
        elif not cuts and (self.is_finer or self.nanos % unit):
            self.status[row] = 6
        else:
            out[row] = self.seconds * per_second + self.nanos // unit
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def peek(self) -> I64:
        return self.data[self.at] if self.at < self.end else 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def skip(self, byte: I64) -> I64:
        found: I64 = self.peek() == byte
        self.at += found
        return found

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def has_digit(self) -> I64:
        return ord("0") <= self.peek() <= ord("9")

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def pair(self) -> I64:
        """Two digits. Without them, more than any part of a date or a time may be."""
        if self.at + 2 > self.end:
            return 10_000
        tens: I64 = self.data[self.at] - ord("0")
        ones: I64 = self.data[self.at + 1] - ord("0")
        self.at += 2
        return tens * 10 + ones if 0 <= tens <= 9 and 0 <= ones <= 9 else 10_000

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def date(self) -> I64:
        year: I64 = self.pair() * 100
        year += self.pair()
        month: I64 = self.pair() if self.skip(ord("-")) else 0
        day: I64 = self.pair() if self.skip(ord("-")) else 0
        if not (1 <= year <= 9999 and 1 <= month <= 12 and day >= 1):
            return 0
        if day > 28 and day > _days_before(year, month + 1) - _days_before(year, month):
            return 0
        self.seconds = (_days_before(year, month) + day - 719469) * 86400
        return 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def time(self, is_marked: Flag) -> I64:
        """Without a `T` to mark it, and without seconds, `10:00-11:00` may be a span of time."""
        start: I64 = self.at
        seconds: I64 = self.clock()
        size: I64 = self.at - start
        if seconds < 0 or not (self.lenient or size == 5 or size == 8):
            return 0
        if not self.lenient and self.data[start + 2] != ord(":"):
            return 0
        self.seconds += seconds
        if size >= 6 and (self.skip(ord(".")) or self.skip(ord(","))) and not self.fraction():
            return 0
        sign: I64 = self.peek()
        self.has_zone = self.at < self.end
        if sign | 0x20 == ord("z"):
            self.at += 1
        elif sign == ord("+") or sign == ord("-"):
            self.at += 1
            start, seconds = self.at, self.clock()
            if seconds < 0 or not (
                self.lenient or (self.at - start <= 5 and (is_marked or size > 5))
            ):
                return 0
            self.seconds += seconds if sign == ord("-") else -seconds
        return 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-2)
    def clock(self) -> I64:
        """Hours, and perhaps minutes and seconds, with colons or without. -1 if they are bad."""
        hours: I64 = self.pair()
        minutes: I64 = 0
        seconds: I64 = 0
        colons: I64 = self.skip(ord(":"))
        if colons or self.has_digit():
            minutes = self.pair()
            if self.skip(ord(":")) if colons else self.has_digit():
                seconds = self.pair()
        if hours > 23 or minutes > 59 or seconds > 59:
            return -1
        return hours * 3600 + minutes * 60 + seconds

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def fraction(self) -> I64:
        start: I64 = self.at
        place: I64 = 100_000_000
        while self.has_digit():
            self.nanos += (self.peek() - ord("0")) * place
            if not place and self.peek() != ord("0"):
                self.is_finer = True
            place //= 10
            self.at += 1
        return self.at > start


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _days_before(year: I64, month: I64) -> I64:
    """Since 1 March of the year 0. A year that starts in March has its leap day last."""
    months: I64 = year * 12 + month - 3
    year = months // 12
    return year * 365 + year // 4 - year // 100 + year // 400 + (153 * (months % 12) + 2) // 5
