from millweir.native.types cimport I64, Input, Numbers, NumbersOut, Output
