from millweir.native.buffers cimport Writer
from millweir.native.types cimport I64, U64, Flag, Input, Numbers, NumbersOut, Output
