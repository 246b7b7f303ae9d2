"""Protobuf's times have nanoseconds, but are read in microseconds unless the values need more."""

from typing import Any

import pyarrow as pa
from pyarrow import types

from millweir.formats.nested import parts_of, shape_of, with_parts


def columns_with_nanoseconds(codec: Any, values: pa.BinaryArray, skip: int) -> set[str]:
    fine = codec.toward(in_nanoseconds(pa.struct(codec.fields)))
    names = [own.name for own, other in zip(codec.fields, fine.fields, strict=True) if own != other]

    def misfits(reader: Any, name: str) -> int:
        return len(reader.parser(codec, skip=skip, columns=[name]).parse(values).problems)

    return {
        name for name in names if (count := misfits(codec, name)) and misfits(fine, name) < count
    }


def in_nanoseconds(kind: pa.DataType) -> pa.DataType:
    if types.is_timestamp(kind):
        return pa.timestamp("ns", kind.tz)
    if types.is_time(kind):
        return pa.time64("ns")
    if types.is_duration(kind):
        return pa.duration("ns")
    parts = [field.with_type(in_nanoseconds(field.type)) for field in parts_of(kind).values()]
    return with_parts(kind, parts)


def before_text(wanted: pa.DataType, own: pa.DataType) -> pa.DataType:
    """What to decode, so that a time that is `wanted` as text has all its digits."""
    if types.is_string(wanted):
        return in_nanoseconds(own) if shape_of(own) == "scalar" else wanted
    known = parts_of(own)
    parts = [
        field.with_type(before_text(field.type, known[name].type)) if name in known else field
        for name, field in parts_of(wanted).items()
    ]
    return with_parts(wanted, parts)
