"""For each Arrow type, one of Spark's that holds its values exactly."""

import pyarrow as pa
from pyarrow import types

from millweir.formats.exact import INTERVAL_PARTS
from millweir.formats.nested import parts_of, shape_of, with_parts

_SAME_VALUES = {
    pa.null(): pa.string(),
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.large_string(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.date64(): pa.date32(),
    pa.month_day_nano_interval(): INTERVAL_PARTS,
}
_MAX_DIGITS = 38


def for_spark(field: pa.Field) -> pa.Field:
    return field.with_type(_type_for(field.type))


def _type_for(kind: pa.DataType) -> pa.DataType:
    if shape_of(kind) != "scalar":
        return with_parts(kind, list(map(for_spark, parts_of(kind).values())))
    if kind == pa.uuid() or types.is_time(kind):
        return pa.string()
    if isinstance(kind, pa.BaseExtensionType):
        return _type_for(kind.storage_type)
    if types.is_dictionary(kind):
        return _type_for(kind.value_type)
    if kind in _SAME_VALUES:
        return _SAME_VALUES[kind]
    if types.is_decimal(kind):
        fits = 0 <= kind.scale <= kind.precision <= _MAX_DIGITS
        return pa.decimal128(kind.precision, kind.scale) if fits else pa.string()
    if types.is_timestamp(kind):
        return pa.string() if kind.unit == "ns" else pa.timestamp("us", kind.tz and "UTC")
    if types.is_duration(kind):
        return pa.duration("us")
    return pa.binary() if types.is_fixed_size_binary(kind) else kind
