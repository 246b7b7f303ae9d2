"""The numbers in the plans of the Protobuf decoder and encoder. Their `.pxd` files repeat them."""

from enum import IntEnum


class Wire(IntEnum):
    VARINT, FIXED64, SIZED, GROUP, GROUP_END, FIXED32 = range(6)


class Read(IntEnum):
    """With what FIRST and SECOND hold. Those up to ENUM are numbers on the wire."""

    REAL = 0
    BOOLEAN = 1
    INTEGER = 2  # the bits of the column's greatest value, whether it holds negative ones
    ENUM = 3  # the list of its numbers in order, the list of offsets into `names`
    TEXT = 4
    BYTES = 5
    CAPTURE = 6
    MESSAGE = 7  # the list of its fields' steps, of the numbers that the writer has
    MARK = 8  # like MESSAGE, for one with no fields
    TIMESTAMP = 9  # the unit in nanoseconds
    DURATION = 10  # the unit
    TIME = 11  # the unit
    DATE = 12
    DECIMAL = 13  # the scale, the place of ten to the precision


class Absent(IntEnum):
    """What stands for a field that the message lacks."""

    IS_ZERO, IS_NULL, IS_EMPTY_LIST, IS_EMPTY_MESSAGE, IS_MISFIT = range(5)


class Spelling(IntEnum):
    """Of a whole number, besides its width."""

    UNSIGNED, SIGNED, ZIGZAG, TRUTH = range(4)


class Part(IntEnum):
    """INTO is the column of one value, and OWN the field's: they differ for a list.

    ONCE is set where the writer's list is the reader's single value. ONEOF is where the last
    step of its oneof is noted, or 0. WIDE is the writer's bits of a number, or a column's words.
    """

    ACTION, INTO, OWN, ABSENT, WIRE, SPELLING, WIDE, ONCE, ONEOF, FIRST, SECOND = range(11)


class Write(IntEnum):
    """With their arguments. Integers and offsets have 64 bits."""

    INTEGER = 0  # values
    ZIGZAG = 1  # values
    BITS = 2  # values, width
    BYTES = 3  # offsets, bytes
    UNSCALED = 4  # a decimal's values, width
    MESSAGE = 5  # count, steps
    LIST = 6  # offsets, an item's step; it has a tag if it is packed


class Rule(IntEnum):
    """A zero is left out where that is how it is written, and a null where one can be."""

    OMIT_NULL, OMIT_ZERO, ALWAYS = range(3)


class Cell(IntEnum):
    MISSING, PRESENT, BAD = range(3)
