"""Reads a column of texts as numbers in JSON's spelling, and rounds none of them.

A row whose status is not 0 is passed over. One that does not fit gets the status 2.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from millweir.native import uncompiled as cython

if not TYPE_CHECKING and cython.compiled:
    import cython
if not cython.compiled:
    from millweir.native.types import I64, U64, Flag, Input, Numbers, NumbersOut, Output, Words


@cython.final
@cython.cclass
class NumberReader:
    """The number last read is its `digits`, from `first` on, times ten to the `exponent`.

    They neither start nor end with a zero, so zero has none. `leading` is their value, if they
    are no more than 19.
    """

    offsets: Numbers
    data: Input
    status: Output
    negative: Flag
    first: I64
    digits: I64
    exponent: I64
    leading: U64
    is_whole: Flag
    """Whether it is spelled without a fraction or an exponent."""
    scale: I64
    """The digits after its point, as it is spelled."""

    def __init__(self, offsets: Numbers, data: Input, status: Output) -> None:
        self.offsets = offsets
        self.data = data
        self.status = status

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def read(self, row: I64) -> I64:
        """Returns 0 if the text is no number."""
        at: I64 = self.offsets[row]
        end: I64 = self.offsets[row + 1]
        point: I64 = -1
        zeros: I64 = 0
        digits: I64 = 0
        leading: U64 = 0
        digit: I64
        self.negative = at < end and self.data[at] == ord("-")
        at += self.negative
        start: I64 = at
        while at < end:
            digit = self.data[at] - ord("0")
            if digit == 0:
                zeros += digits > 0
            elif 0 < digit <= 9:
                if not digits:
                    self.first = at
                digits += zeros + 1
                if digits <= 19:
                    leading = leading * _power_of_ten(zeros + 1) + digit
                zeros = 0
            elif self.data[at] == ord(".") and point < 0:
                point = at
            else:
                break
            at += 1
        whole: I64 = (at if point < 0 else point) - start
        if not whole or point == at - 1 >= 0 or (whole > 1 and self.data[start] == ord("0")):
            return 0
        self.is_whole = point < 0 and at == end
        self.scale = 0 if point < 0 else at - point - 1
        if at < end and not self.read_exponent(at, end):
            return 0
        self.digits, self.leading = digits, leading
        self.exponent = zeros - self.scale if digits else 0
        return 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def read_exponent(self, at: I64, end: I64) -> I64:
        far: I64 = 1_000_000_000_000  # more than any text has digits to make up for
        power: I64 = 0
        if self.data[at] | 0x20 != ord("e") or at + 1 == end:
            return 0
        sign: I64 = self.data[at + 1]
        at += 1 + (sign == ord("-") or sign == ord("+"))
        if at == end:
            return 0
        while at < end:
            if not ord("0") <= self.data[at] <= ord("9"):
                return 0
            power = min(power * 10 + self.data[at] - ord("0"), far)
            at += 1
        self.scale += power if sign == ord("-") else -power
        return 1

    def integers(self, lowest: I64, highest: I64, out: NumbersOut) -> None:
        most_below: U64 = -(lowest + 1)
        most_above: U64 = highest
        size: U64
        below: I64
        row: I64
        with cython.nogil:
            for row in range(len(self.status)):
                if self.status[row]:
                    continue
                if not self.read(row) or self.exponent < 0 or self.digits + self.exponent > 19:
                    self.status[row] = 2
                    continue
                size = self.leading * _power_of_ten(self.exponent)
                if self.negative and size and lowest < 0 and size - 1 <= most_below:
                    below = size - 1
                    out[row] = -below - 1
                elif not (self.negative and size) and size <= most_above:
                    out[row] = size
                else:
                    self.status[row] = 2

    def decimals(self, precision: I64, scale: I64, width: I64, out: Words) -> None:
        """`out` starts as zeros, and has `width` words a row, the lowest first."""
        row: I64
        zeros: I64
        with cython.nogil:
            for row in range(len(self.status)):
                if self.status[row]:
                    continue
                if not self.read(row):
                    self.status[row] = 2
                elif self.digits:
                    zeros = self.exponent + scale
                    if zeros < 0 or self.digits + zeros > precision:
                        self.status[row] = 2
                    else:
                        self.write_decimal(zeros, out, row * width, row * width + width)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def write_decimal(self, zeros: I64, out: Words, start: I64, end: I64) -> I64:
        half: U64 = 0xFFFFFFFF
        full: U64 = 0xFFFFFFFFFFFFFFFF
        at: I64 = self.first
        carry: U64
        low: U64
        word: I64
        place: I64
        if self.digits + zeros <= 19:
            out[start] = self.leading * _power_of_ten(zeros)
        else:
            for place in range(self.digits + zeros):
                carry = 0
                if place < self.digits:
                    at += self.data[at] == ord(".")
                    carry = self.data[at] - ord("0")
                    at += 1
                for word in range(start, end):
                    low = (out[word] & half) * 10 + carry
                    carry = (out[word] >> 32) * 10 + (low >> 32)
                    out[word] = (carry & half) << 32 | low & half
                    carry >>= 32
        if self.negative:
            carry = 1
            for word in range(start, end):
                out[word] = ((out[word] ^ full) + carry) & full
                carry &= out[word] == 0
        return 0

    def check_floats(self, bits: I64, exact: Flag, doubtful: Output) -> None:
        """Flags those that a float with so many `bits` of significand may not hold.

        Unless `exact`, a fraction may be rounded, though not to zero or infinity.
        """
        safe_digits: I64 = 15 if bits > 24 else 6
        safe_power: I64 = 300 if bits > 24 else 30
        size: U64
        power: I64
        row: I64
        with cython.nogil:
            for row in range(len(self.status)):
                if self.status[row]:
                    continue
                if not self.read(row):
                    self.status[row] = 0 if self.is_not_finite(row) else 2
                    continue
                power = self.digits + self.exponent
                doubtful[row] = not -safe_power < power < safe_power or (
                    self.digits > safe_digits and (exact or self.is_whole)
                )
                if exact and self.is_whole and safe_digits < power <= 19:
                    # It may come back as an integer, so to print the same is not enough.
                    size = self.leading * _power_of_ten(self.exponent)
                    while not size & 1:
                        size >>= 1
                    self.status[row] = 2 if size >> bits else 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def is_not_finite(self, row: I64) -> I64:
        at: I64 = self.offsets[row] + self.negative
        infinity: U64 = 0x496E66696E697479
        word: U64 = 0
        size: I64 = self.offsets[row + 1] - at
        if size != 3 and size != 8:
            return 0
        while at < self.offsets[row + 1]:
            word = word << 8 | self.data[at]
            at += 1
        return word == infinity or (size == 3 and word == 0x4E614E and not self.negative)  # NaN

    def confirm_floats(self, rows: Numbers, printed: NumberReader, exact: Flag) -> None:
        """`printed` has the shortest spelling of the float that each of these rows became."""
        fits: Flag
        at: I64
        with cython.nogil:
            for at in range(len(rows)):
                self.read(rows[at])
                fits = printed.read(at) > 0 and printed.digits > 0
                if fits and (exact or self.is_whole):
                    fits = printed.digits == self.digits and printed.leading == self.leading
                if not fits:
                    self.status[rows[at]] = 2

    def survey(self) -> tuple[int, int, int, bool]:
        """The most digits before the point, needed after it, and spelled after it.

        Then whether all are spelled as integers, which have no negative zero.
        """
        before: I64 = 0
        needed: I64 = 0
        spelled: I64 = 0
        whole: Flag = True
        row: I64
        with cython.nogil:
            for row in range(len(self.status)):
                if not self.status[row] and self.read(row):
                    before = max(before, self.digits + self.exponent)
                    needed = max(needed, -self.exponent)
                    spelled = max(spelled, self.scale)
                    whole = whole and self.is_whole and not (self.negative and not self.digits)
        return before, needed, spelled, whole


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _power_of_ten(exponent: I64) -> U64:
    power: U64 = 1
    while exponent > 0:
        power *= 10
        exponent -= 1
    return power
