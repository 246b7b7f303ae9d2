cimport cython

from millweir.native.buffers cimport Writer
from millweir.native.types cimport I64, Input, Numbers, NumbersOut, Output

cdef enum Write:
    CONSTANT, INTEGER, BITS, BYTES, FIXED, DECIMAL, RECORD, BLOCKS, UNION

cdef enum State:
    ABSENT, PRESENT, BAD


@cython.final
cdef class AvroEncoder:
    cdef Numbers plan, numbers
    cdef Input data
    cdef NumbersOut ends
    cdef Writer out
    cdef I64 root
    cdef public I64 row, step, index

    cdef inline I64 state(self, I64 step, I64 index) except -1 nogil
    cdef I64 write(self, I64 step, I64 index) except -1 nogil
    cdef I64 decimal(self, I64 step, I64 index) except -1 nogil
    cdef I64 branch(self, I64 step, I64 index) except -1 nogil
