cimport cython

from millweir.native.builder cimport Bytes
from millweir.native.types cimport I64, U64, Input

cdef enum Wire:
    VARINT, FIXED64, SIZED, GROUP, GROUP_END, FIXED32


@cython.final
cdef class WireReader(Bytes):
    cdef I64 position

    cdef inline U64 varint(self, I64 end) except? 0x7FFFFFFF nogil
    cdef U64 long_varint(self, I64 end) except? 0x7FFFFFFF nogil
    cdef I64 int64(self, I64 end) except? -0x7FFFFFFF nogil
    cdef inline I64 tag(self, I64 end) except -1 nogil
    cdef inline U64 number(self, I64 wire, I64 end) except? 0x7FFFFFFF nogil
    cdef inline I64 sized(self, I64 end) except -1 nogil
    cdef I64 skip(self, I64 tag, I64 end, I64 depth) except -1 nogil
