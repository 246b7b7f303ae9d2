from millweir.native.types cimport I64, U64, Flag, Input, Numbers, NumbersOut, Output, Words
