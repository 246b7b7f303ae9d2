from millweir.native.types cimport I64, Flag, Input, Numbers, NumbersOut
