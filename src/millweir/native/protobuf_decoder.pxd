cimport cython

from millweir.native.builder cimport Builder, Bytes, Slot
from millweir.native.protobuf_known cimport WideInteger, days, duration, time_of_day, timestamp
from millweir.native.protobuf_wire cimport Wire, WireReader
from millweir.native.types cimport I64, U64, Flag, Input, Numbers, NumbersOut

cdef enum Read:
    REAL, BOOLEAN, INTEGER, ENUM, TEXT, BYTES, CAPTURE, MESSAGE, MARK
    TIMESTAMP, DURATION, TIME, DATE, DECIMAL

cdef enum Absent:
    IS_ZERO, IS_NULL, IS_EMPTY_LIST, IS_EMPTY_MESSAGE, IS_MISFIT

cdef enum Spelling:
    UNSIGNED, SIGNED, ZIGZAG, TRUTH

cdef enum Part:
    ACTION, INTO, OWN, ABSENT, WIRE, SPELLING, WIDE, ONCE, ONEOF, FIRST, SECOND


@cython.final
cdef class ProtobufDecoder:
    cdef Numbers plan, starts
    cdef NumbersOut notes
    cdef Input present
    cdef Bytes names
    cdef WireReader wire
    cdef WideInteger wide
    cdef Builder out
    cdef I64 root, indexes, skip, visits
    cdef public I64 row, step

    cdef I64 check_indexes(self, I64 end) except -1 nogil
    cdef I64 message(self, I64 step, I64 index, I64 end, Flag fresh) except -1 nogil
    cdef inline I64 find(self, I64 numbers, I64 number) except -2 nogil
    cdef inline I64 reset(self, I64 step, I64 index) except -1 nogil
    cdef inline I64 field(self, I64 step, I64 index, I64 tag, I64 end) except -1 nogil
    cdef inline I64 is_valid(self, I64 column, I64 index) except -1 nogil
    cdef I64 number(self, I64 step, I64 index, U64 bits) except -1 nogil
    cdef I64 name(self, I64 step, I64 index, I64 magnitude, Flag negative) except -1 nogil
    cdef I64 contents(self, I64 step, I64 index, I64 end, Flag fresh) except -1 nogil
    cdef I64 gather(self, I64 step, I64 end, Flag fresh) except -1 nogil
    cdef I64 known(self, I64 step, I64 index) except -1 nogil
