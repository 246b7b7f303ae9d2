"""Finds the values in PostgreSQL's rows: the lines of COPY, and the messages of `pgoutput`.

A change has two rows of `width` cells, the old one and the new one. A cell is two numbers: where
its text starts and its size, which is -1 for null and -2 for a large value that the log left out.
A change also has five facts: its op's letter, its flags, its LSN, its transaction and that one's
time. The flags are 1 if it has an old row, 2 if a new one, and 4 if a value was left out of that.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from millweir.native import uncompiled as cython

if not TYPE_CHECKING and cython.compiled:
    import cython
if not cython.compiled:
    from millweir.native.types import I64, Input, Numbers, NumbersOut, Output


def split_lines(
    data: Output, width: I64, lsn: I64, time_ms: I64, cells: NumbersOut, facts: NumbersOut
) -> None:
    """COPY's text, which is unescaped in place. Each line becomes a change with the op `r`."""
    at: I64 = 0
    row: I64 = 0
    column: I64
    cell: I64
    start: I64
    end: I64
    with cython.nogil:
        while at < len(data):
            for column in range(width):
                start = end = at
                while data[at] != ord("\t") and data[at] != ord("\n"):
                    if data[at] != ord("\\"):
                        data[end] = data[at]
                    elif data[at + 1] == ord("N"):
                        at += 1
                        end = start - 2
                    else:
                        at += 1
                        data[end] = _unescaped(data[at])
                    at += 1
                    end += 1
                cell = 2 * ((2 * row + 1) * width + column)
                cells[cell], cells[cell + 1] = start, end - start
                at += 1
            if width == 0:
                at += 1
            facts[5 * row], facts[5 * row + 1], facts[5 * row + 2] = ord("r"), 2, lsn
            facts[5 * row + 4] = time_ms
            row += 1


def split_messages(
    data: Input, slots: Numbers, width: I64, cells: NumbersOut, facts: NumbersOut
) -> None:
    """Begin, Insert, Update and Delete messages, each after its 25 bytes of XLogData.

    `slots` has the cell of each column that they hold. `cells` must start as -1.
    """
    at: I64 = 0
    row: I64 = 0
    transaction: I64 = 0
    time_ms: I64 = 0
    kind: I64
    flags: I64
    old: I64
    new: I64
    cell: I64
    millennium_ms: I64 = 946_684_800_000
    with cython.nogil:
        while at < len(data):
            kind = data[at + 25]
            if kind == ord("B"):
                time_ms = millennium_ms + _number(data, at + 34, 8) // 1000
                transaction = _number(data, at + 42, 4)
                at += 46
                continue
            facts[5 * row] = ord("c") if kind == ord("I") else kind | 0x20
            facts[5 * row + 2] = _number(data, at + 1, 8)
            facts[5 * row + 3], facts[5 * row + 4] = transaction, time_ms
            at += 30
            flags, old, new = 0, 4 * row * width, (4 * row + 2) * width
            if data[at] != ord("N"):
                at = _tuple(data, at + 1, slots, cells, old)
                flags |= 1
            if kind != ord("D"):
                at = _tuple(data, at + 1, slots, cells, new)
                flags |= 2
            for cell in range(0, 2 * width, 2):
                if cells[new + cell + 1] == -2 and cells[old + cell + 1] >= 0:
                    cells[new + cell] = cells[old + cell]
                    cells[new + cell + 1] = cells[old + cell + 1]
                elif cells[new + cell + 1] == -2:
                    flags |= 4
            facts[5 * row + 1] = flags
            row += 1


@cython.cfunc
@cython.nogil
@cython.exceptval(-1)
def _tuple(data: Input, at: I64, slots: Numbers, cells: NumbersOut, first: I64) -> I64:
    """Returns where it ends."""
    column: I64
    cell: I64
    if _number(data, at, 2) != len(slots):
        raise ValueError("a row has other columns than its table's description")
    at += 2
    for column in range(len(slots)):
        cell = first + 2 * slots[column]
        if data[at] == ord("t"):
            cells[cell], cells[cell + 1] = at + 5, _number(data, at + 1, 4)
            at += 4 + cells[cell + 1]
        elif data[at] == ord("u"):
            cells[cell + 1] = -2
        at += 1
    return at


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1)
def _number(data: Input, at: I64, size: I64) -> I64:
    """Big-endian, without the top bit of eight bytes."""
    value: I64 = data[at] & 0x7F if size == 8 else data[at]
    index: I64
    for index in range(1, size):
        value = value << 8 | data[at + index]
    return value


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _unescaped(letter: I64) -> I64:
    if letter == ord("n"):
        return 10
    if letter == ord("t"):
        return 9
    if letter == ord("r"):
        return 13
    if letter == ord("b"):
        return 8
    if letter == ord("f"):
        return 12
    return 11 if letter == ord("v") else letter
