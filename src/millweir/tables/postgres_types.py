"""Arrow's columns in PostgreSQL: the types of a new table, and the text that COPY reads."""

import io
from collections.abc import Callable, Collection
from datetime import timedelta
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow import csv

from millweir.failure import MillweirError

_JSON = msgspec.json.Encoder(decimal_format="number")
_PLAIN = {
    pa.bool_(): "boolean",
    pa.int8(): "smallint",
    pa.int16(): "smallint",
    pa.int32(): "integer",
    pa.int64(): "bigint",
    pa.float32(): "real",
    pa.float64(): "double precision",
    pa.string(): "text",
    pa.null(): "text",
    pa.binary(): "bytea",
    pa.date32(): "date",
    pa.timestamp("us"): "timestamp",
    pa.timestamp("us", "UTC"): "timestamptz",
    pa.duration("us"): "interval",
}


def column_type(field: pa.Field) -> str:
    if field.type in _PLAIN:
        return _PLAIN[field.type]
    if pa.types.is_decimal(field.type):
        return f"numeric({field.type.precision}, {field.type.scale})"
    if pa.types.is_nested(field.type):
        return "jsonb"
    raise MillweirError(
        f"PostgreSQL has no type for the column {field.name} ({field.type}); cast it"
    )


def as_csv(rows: pa.RecordBatch, arrays: Collection[str]) -> memoryview:
    """`arrays` names the columns that are arrays in the table. Other nested values become JSON."""
    columns = [_flat(rows[name], name in arrays) for name in rows.schema.names]
    text = io.BytesIO()
    # Quotes are what tells an empty string from null.
    options = csv.WriteOptions(include_header=False, quoting_style="all_valid")
    csv.write_csv(pa.record_batch(columns, rows.schema.names), text, options)
    return text.getbuffer()


def _flat(column: pa.Array, is_array: bool) -> pa.Array:
    convert: Callable[[Any], str]
    if pa.types.is_binary(column.type) or pa.types.is_duration(column.type):
        convert = _scalar_text
    elif pa.types.is_list(column.type) and is_array:
        convert = _array_text
    elif pa.types.is_nested(column.type):
        convert = _json_text
    else:
        return column
    values = column.to_pylist(maps_as_pydicts="lossy")
    return pa.array([None if value is None else convert(value) for value in values], pa.string())


def _scalar_text(value: object) -> str:
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    if isinstance(value, timedelta):
        # Without the plus, some servers would give the seconds the sign of the days.
        return f"{value.days} days +{value.seconds}.{value.microseconds:06} seconds"
    return _json_text(value) if isinstance(value, dict) else str(value)


def _array_text(value: object) -> str:
    if isinstance(value, list):
        return "{" + ",".join(map(_array_text, value)) + "}"
    if value is None:
        return "NULL"
    return '"' + _scalar_text(value).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _json_text(value: object) -> str:
    return _JSON.encode(value).decode()
