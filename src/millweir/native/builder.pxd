cimport cython
from libc.stdint cimport uint32_t

from millweir.native.types cimport I64, U64, Flag, Input, Numbers, NumbersOut, Output, Words

ctypedef double Real
ctypedef uint32_t[::1] Halves
ctypedef float[::1] Floats
ctypedef double[::1] Doubles

cdef enum Shape:
    EMPTY, BITS, FIXED, BYTES, LIST, STRUCT

cdef enum Slot:
    SHAPE, WIDTH, CHILD, SIBLING, VALID, VALUES, DATA, ROOM, COUNT


cdef class Bytes:
    cdef Input data


@cython.final
cdef class Builder:
    cdef Numbers table
    cdef Output data
    cdef Halves halves
    cdef Words words
    cdef Floats floats
    cdef Doubles doubles
    cdef I64 budget

    cdef I64 begin_row(self) except -1 nogil
    cdef inline I64 spend(self, I64 size) except -1 nogil
    cdef inline I64 set_valid(self, I64 column, I64 index) except -1 nogil
    cdef I64 set_null(self, I64 column, I64 index) except -1 nogil
    cdef I64 put_boolean(self, I64 column, I64 index, Flag value) except -1 nogil
    cdef inline I64 put_bits(self, I64 column, I64 index, U64 bits) except -1 nogil
    cdef I64 put_integer(self, I64 column, I64 index, I64 value) except -1 nogil
    cdef inline I64 put_word(self, I64 column, I64 index, I64 word, U64 bits) except -1 nogil
    cdef I64 put_real(self, I64 column, I64 index, Real value) except -1 nogil
    cdef inline I64 open(self, I64 column, I64 index) except -1 nogil
    cdef inline I64 extend(self, I64 column, I64 index, I64 count) except -1 nogil
    cdef I64 add_byte(self, I64 column, I64 index, I64 value) except -1 nogil
    cdef inline I64 add_bytes(self, I64 column, I64 index, Bytes source, I64 start, I64 size) except -1 nogil
    cdef I64 copy(self, Bytes source, I64 start, I64 at, I64 size) except -1 nogil
    cdef inline I64 put_bytes(self, I64 column, I64 index, Bytes source, I64 start, I64 size) except -1 nogil
    cdef I64 put_text(self, I64 column, I64 index, Bytes source, I64 start, I64 size) except -1 nogil
