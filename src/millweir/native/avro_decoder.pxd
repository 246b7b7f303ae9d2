cimport cython

from millweir.native.builder cimport Builder, Bytes, Floats, Halves
from millweir.native.types cimport I64, U64, Flag, Input, Numbers

cdef enum Read:
    NOTHING, BOOLEAN, INTEGER, INTEGER_AS_REAL, BITS, FLOAT_AS_DOUBLE, BYTES, TEXT, UUID, DECIMAL
    ENUM, RECORD, BLOCKS, UNION, MEMBER, DEFAULT, CAPTURE, SKIP, SKIP_NUMBER, SKIP_BYTES, REFUSE


@cython.final
cdef class Source(Bytes):
    cdef I64 position, end, items_left

    cdef inline I64 number(self) except? -0x7FFFFFFF nogil
    cdef I64 long_number(self) except? -0x7FFFFFFF nogil
    cdef inline I64 take(self, I64 size) except -1 nogil
    cdef inline U64 little_endian(self, I64 size) except? 0x7FFFFFFF nogil
    cdef inline I64 block(self) except -1 nogil


@cython.final
cdef class AvroDecoder:
    cdef Numbers plan, starts
    cdef Input present
    cdef Source values, constants
    cdef Builder out
    cdef Halves float_bits
    cdef Floats float_value
    cdef I64 root, skip
    cdef public I64 row, step

    cdef inline I64 read(self, Source source, I64 step, I64 index, I64 depth) except -1 nogil
    cdef I64 nested(self, Source source, I64 step, I64 index, I64 depth) except -1 nogil
    cdef I64 blocks(self, Source source, I64 step, I64 index, I64 depth) except -1 nogil
    cdef I64 symbol(self, Source source, I64 step, I64 index) except -1 nogil
    cdef I64 decimal(self, Source source, I64 step, I64 index) except -1 nogil
    cdef I64 uuid(self, Source source, I64 column, I64 index) except -1 nogil
    cdef I64 capture(self, Source source, I64 step, I64 index, I64 depth) except -1 nogil
