"""The steps of Avro's plans. The decoder's and encoder's `.pxd` have them in the same order."""

from enum import IntEnum


class Read(IntEnum):
    """With their arguments. A size of -1 means that the value starts with its size."""

    NOTHING = 0
    BOOLEAN = 1
    INTEGER = 2  # least, greatest
    INTEGER_AS_REAL = 3  # least, greatest
    BITS = 4  # size
    FLOAT_AS_DOUBLE = 5
    BYTES = 6  # size
    TEXT = 7
    UUID = 8
    DECIMAL = 9  # size, width, the size that always fits, the constant of its bounds
    ENUM = 10  # count, and each symbol's constant and size
    RECORD = 11  # count, steps
    BLOCKS = 12  # an item's step
    UNION = 13  # count, steps
    MEMBER = 14  # the step of the one field of a struct that is not null
    DEFAULT = 15  # step, the constant that it reads, its size
    CAPTURE = 16  # a step that passes over the value, whose bytes are kept for Python
    SKIP = 17  # a step that passes over the value
    SKIP_NUMBER = 18
    SKIP_BYTES = 19  # size
    REFUSE = 20


class Write(IntEnum):
    """With their arguments. Integers and offsets have 64 bits."""

    CONSTANT = 0  # place, size
    INTEGER = 1  # values
    BITS = 2  # values, width
    BYTES = 3  # offsets, bytes
    FIXED = 4  # offsets, bytes
    DECIMAL = 5  # values, width, the size of its fixed or -1
    RECORD = 6  # count, steps
    BLOCKS = 7  # offsets, an item's step
    UNION = 8  # the null branch or -1, count, and each other branch with its step


class State(IntEnum):
    ABSENT, PRESENT, BAD = range(3)
