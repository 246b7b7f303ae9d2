cimport cython

from millweir.native.buffers cimport Writer
from millweir.native.types cimport I64, U64, Flag, Input, Output


@cython.final
cdef class Json:
    cdef Writer out
    cdef Output scratch
    cdef Input null, true, false, digits, base64

    cdef I64 put(self, Input text) except -1 nogil
    cdef I64 number(self, I64 value) except -1 nogil
    cdef I64 value(self, Input data, I64 start, I64 end, I64 form) except -1 nogil
    cdef I64 text(self, Input data, I64 start, I64 end) except -1 nogil
    cdef I64 escape(self, I64 byte) except -1 nogil
    cdef I64 real(self, Input data, I64 start, I64 end) except -1 nogil
    cdef I64 binary(self, Input data, I64 start, I64 end) except -1 nogil
    cdef I64 timestamp(self, Input data, I64 start, I64 end) except -1 nogil
    cdef I64 array(self, Input data, I64 at, I64 end, I64 form) except -1 nogil
