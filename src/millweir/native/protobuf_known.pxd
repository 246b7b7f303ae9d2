cimport cython

from millweir.native.builder cimport Builder
from millweir.native.types cimport I64, U64, Flag, Input, Numbers, Words

cdef I64 span(I64 seconds, I64 nanos, I64 unit) except? -0x7FFFFFFF nogil
cdef I64 timestamp(I64 seconds, I64 nanos, I64 unit) except? -0x7FFFFFFF nogil
cdef I64 duration(I64 seconds, I64 nanos, I64 unit) except? -0x7FFFFFFF nogil
cdef I64 time_of_day(I64 hours, I64 minutes, I64 seconds, I64 nanos, I64 unit) except -1 nogil
cdef I64 days(I64 year, I64 month, I64 day) except? -0x7FFFFFFF nogil


@cython.final
cdef class WideInteger:
    cdef Words limbs
    cdef Flag negative
    cdef I64 used

    cdef I64 load(self, Input data, I64 start, I64 size) except -1 nogil
    cdef I64 multiply(self, U64 factor, U64 carry) except -1 nogil
    cdef I64 shift(self, I64 places) except -1 nogil
    cdef I64 is_below(self, Numbers bound, I64 start) except -1 nogil
    cdef I64 store(self, Builder out, I64 column, I64 index, I64 words) except -1 nogil
