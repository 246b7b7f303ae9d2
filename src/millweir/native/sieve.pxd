from millweir.native.buffers cimport Writer
from millweir.native.cursor cimport Cursor
from millweir.native.keymap cimport KeyMap
from millweir.native.types cimport I64, U64, Flag, Input, Numbers, NumbersOut, Output
