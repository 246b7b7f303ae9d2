# The C meaning of the names in types.py.

from libc.stdint cimport int64_t, uint64_t

ctypedef int64_t I64
ctypedef uint64_t U64
ctypedef bint Flag
ctypedef const unsigned char[::1] Input
ctypedef unsigned char[::1] Output
ctypedef const int64_t[::1] Numbers
ctypedef int64_t[::1] NumbersOut
ctypedef uint64_t[::1] Words
