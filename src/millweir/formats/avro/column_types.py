"""The column that each Avro type becomes.

Every column is nullable, since a tombstone has no fields. Where a record holds itself, the inner
one is a column of JSON text, as Arrow's types can't be recursive.
"""

from __future__ import annotations

import pyarrow as pa

from millweir.failure import MillweirError
from millweir.formats.avro.wire import DURATION_PARTS, member_names, top_record
from millweir.schemas.avro.logical import TIMESTAMPS
from millweir.schemas.avro.tree import AvroType, Field

MAX_COLUMNS = 20_000
MAX_COLUMN_DEPTH = 60
"""Arrow's streams carry no more than 64 levels."""

_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
SCALARS: dict[str, pa.DataType] = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "string": pa.string(),
    "fixed": pa.binary(),
    "enum": pa.string(),
    "uuid": pa.string(),
    "date": pa.date32(),
    "time-millis": pa.time32("ms"),
    "time-micros": pa.time64("us"),
    "duration": pa.struct(dict.fromkeys(DURATION_PARTS, pa.int64())),
    **{
        name: pa.timestamp(_UNITS[name.rpartition("-")[2]], None if "local" in name else "UTC")
        for name in TIMESTAMPS
    },
}


def scalar_type(kind: AvroType) -> pa.DataType:
    if kind.logical != "decimal":
        return SCALARS[kind.logical or kind.kind]
    if kind.precision > 76:
        return pa.string()
    return (pa.decimal128 if kind.precision <= 38 else pa.decimal256)(kind.precision, kind.scale)


def column_fields(root: AvroType) -> list[pa.Field]:
    return list(_Columns().type(top_record(root), 0))


class _Columns:
    def __init__(self) -> None:
        self._within: set[AvroType] = set()
        self._count = 0

    def type(self, kind: AvroType, depth: int) -> pa.DataType:
        self._count += 1
        if self._count > MAX_COLUMNS or depth > MAX_COLUMN_DEPTH:
            raise MillweirError(
                f"the Avro schema makes over {MAX_COLUMNS:,} columns or {MAX_COLUMN_DEPTH} levels "
                "of them; read its records as objects, or as bytes"
            )
        match kind.kind:
            case "record" if kind in self._within:
                return pa.string()
            case "record":
                self._within.add(kind)
                fields = [self._field(field, depth + 1) for field in kind.fields]
                self._within.remove(kind)
                return pa.struct(fields)
            case "array":
                return pa.list_(self.type(kind.children[0], depth + 1))
            case "map":
                return pa.map_(pa.string(), self.type(kind.children[0], depth + 2))
            case "union":
                members = member_names(kind)
                if len(members) > 1:
                    return pa.struct(
                        {name: self.type(of, depth + 1) for of, name in members.items()}
                    )
                return self.type(next(iter(members)), depth) if members else pa.null()
        return scalar_type(kind)

    def _field(self, field: Field, depth: int) -> pa.Field:
        metadata = {"aliases": ",".join(field.aliases)} if field.aliases else None
        return pa.field(field.name, self.type(field.type, depth), metadata=metadata)
