"""The names in a `Builder`'s table. `builder.pxd` has them for C, in the same order."""

from enum import IntEnum

Real = float


class Shape(IntEnum):
    EMPTY, BITS, FIXED, BYTES, LIST, STRUCT = range(6)


class Slot(IntEnum):
    """WIDTH is the bytes of a fixed value, or of one item or byte of a list or byte string.

    CHILD and SIBLING are columns, or 0. VALID, VALUES and DATA are places in the arena.
    ROOM is how many items or bytes a list or byte string column can hold in all.
    """

    SHAPE, WIDTH, CHILD, SIBLING, VALID, VALUES, DATA, ROOM, COUNT = range(9)
