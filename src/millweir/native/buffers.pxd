cimport cython

from millweir.native.types cimport I64, U64, Input, Output


@cython.final
cdef class Writer:
    cdef Output room
    cdef public I64 position

    cdef I64 byte(self, I64 value) except -1 nogil
    cdef I64 varint(self, I64 value) except -1 nogil
    cdef I64 copy(self, Input data, I64 start, I64 size) except -1 nogil
    cdef I64 copy_slice(self, Input data, I64 start, I64 size) except -1 nogil


cdef I64 varint_size(I64 value) noexcept nogil
