cimport cython

from millweir.native.types cimport I64, U64, Flag, Input


@cython.final
cdef class Cursor:
    cdef Input data
    cdef I64 position, end
    cdef I64 start, tail, timestamp_delta, offset_delta
    cdef I64 key_start, key_size, value_start, value_size
    cdef I64 header_count, headers_start
    cdef I64 earliest, latest

    cdef I64 advance(self) except -1 nogil
    cdef inline I64 varint(self, I64 end) except? -0x7FFFFFFF nogil
    cdef I64 long_varint(self, I64 end) except? -0x7FFFFFFF nogil
    cdef inline I64 skip_sized(self, I64 end) except -2 nogil
    cdef I64 time_from(self, I64 base) except? -0x7FFFFFFF nogil
    cdef I64 check(self, I64 count, I64 base_timestamp, Flag require_keys) except? -1 nogil
    cdef I64 seek(
        self, I64 count, I64 base_offset, I64 base_timestamp, I64 time, I64 min_offset
    ) except -1 nogil
