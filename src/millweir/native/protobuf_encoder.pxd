cimport cython

from millweir.native.buffers cimport Writer
from millweir.native.protobuf_wire cimport Wire
from millweir.native.types cimport I64, U64, Input, Numbers, NumbersOut, Output

cdef enum Write:
    INTEGER, ZIGZAG, BITS, BYTES, UNSCALED, MESSAGE, LIST

cdef enum Rule:
    OMIT_NULL, OMIT_ZERO, ALWAYS

cdef enum Cell:
    MISSING, PRESENT, BAD


@cython.final
cdef class ProtobufEncoder:
    cdef Numbers plan, numbers
    cdef Input data
    cdef NumbersOut ends
    cdef Writer out
    cdef I64 root
    cdef public I64 row, step, index

    cdef inline I64 varint(self, I64 value) except -1 nogil
    cdef I64 write(self, I64 step, I64 index) except -1 nogil
    cdef I64 put_size(self, I64 start) except -1 nogil
    cdef inline I64 value(self, I64 step, I64 index) except -1 nogil
    cdef I64 unscaled(self, I64 start, I64 size) except -1 nogil
