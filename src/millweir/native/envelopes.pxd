from millweir.native.buffers cimport Writer
from millweir.native.postgres_json cimport Json
from millweir.native.types cimport I64, Input, Numbers, NumbersOut
