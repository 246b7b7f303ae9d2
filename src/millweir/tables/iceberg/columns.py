"""Arrow's types as Iceberg's, and schema evolution: the field ids that a batch's columns get."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import pyarrow as pa
from pyiceberg import types
from pyiceberg.schema import Schema
from pyiceberg.types import IcebergType, NestedField

from millweir.failure import MillweirError
from millweir.formats.durations import is_span
from millweir.formats.nested import parts_of, shape_of
from millweir.tables.columns import (
    ColumnMismatch,
    Columns,
    decimal_or_text,
    require_distinct,
    stored_as,
)
from millweir.tables.iceberg.state import State
from millweir.tables.merge import columns_after
from millweir.tables.spec import TableSpec

FIELD_ID = b"PARQUET:field_id"

_TYPES: list[tuple[IcebergType, pa.DataType]] = [
    (types.BooleanType(), pa.bool_()),
    (types.IntegerType(), pa.int32()),
    (types.LongType(), pa.int64()),
    (types.FloatType(), pa.float32()),
    (types.DoubleType(), pa.float64()),
    (types.DateType(), pa.date32()),
    (types.TimeType(), pa.time64("us")),
    (types.TimestampType(), pa.timestamp("us")),
    (types.TimestamptzType(), pa.timestamp("us", "UTC")),
    (types.TimestampNanoType(), pa.timestamp("ns")),
    (types.TimestamptzNanoType(), pa.timestamp("ns", "UTC")),
    (types.StringType(), pa.string()),
    (types.BinaryType(), pa.binary()),
    (types.UUIDType(), pa.uuid()),
]
_WIDER = {
    **dict.fromkeys([pa.int8(), pa.int16(), pa.uint8(), pa.uint16()], pa.int32()),
    **dict.fromkeys([pa.large_string(), pa.string_view()], pa.string()),
    **dict.fromkeys([pa.large_binary(), pa.binary_view()], pa.binary()),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
}
_PROMOTIONS = [(pa.int32(), pa.int64()), (pa.float32(), pa.float64())]


def storable(columns: pa.Schema) -> pa.Schema:
    """The columns in Iceberg's types. One that it lacks, such as nanoseconds, becomes text."""
    stored = stored_as(columns, _storable)
    new_schema(stored)
    return stored


def _storable(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return kind if kind == pa.uuid() else pa.string()
    if is_span(kind) or getattr(kind, "unit", "") == "ns":
        return pa.string()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if pa.types.is_decimal(kind):
        return decimal_or_text(kind)
    return pa.time64("us") if pa.types.is_time(kind) else _WIDER.get(kind, kind)


def fields_of(kind: IcebergType) -> list[NestedField]:
    """In the order, and with the names, of `parts_of`."""
    if isinstance(kind, types.ListType):
        return [kind.element_field]
    if isinstance(kind, types.MapType):
        return [kind.key_field, kind.value_field]
    return list(kind.fields) if isinstance(kind, types.StructType) else []


def arrow_schema(schema: Schema, *, for_files: bool = False) -> pa.Schema:
    """With `for_files`, the fields also have their ids and say whether they are required."""
    return pa.schema(arrow_field(field, for_files=for_files) for field in schema.fields)


def arrow_field(field: NestedField, *, for_files: bool = False) -> pa.Field:
    kind = field.field_type
    parts = [arrow_field(part, for_files=for_files) for part in fields_of(kind)]
    if isinstance(kind, types.StructType):
        arrow = pa.struct(parts)
    elif isinstance(kind, types.ListType):
        arrow = pa.list_(parts[0] if for_files else parts[0].type)
    elif isinstance(kind, types.MapType):
        arrow = pa.map_(parts[0].with_nullable(False), parts[1])
    elif isinstance(kind, types.DecimalType):
        arrow = pa.decimal128(kind.precision, kind.scale)
    elif isinstance(kind, types.FixedType):
        arrow = pa.binary(len(kind))
    elif (arrow := next((ours for theirs, ours in _TYPES if theirs == kind), None)) is None:
        raise MillweirError(f"millweir cannot read the column {field.name}, whose type is {kind}")
    if not for_files:
        return pa.field(field.name, arrow)
    return pa.field(field.name, arrow, field.optional, {FIELD_ID: str(field.field_id)})


def new_schema(columns: pa.Schema) -> Schema:
    ids = count(1)
    require_distinct(columns.names, "Iceberg")
    return Schema(*(_field(field.name, field.type, None, ids) for field in columns))


@dataclass(frozen=True)
class Evolution:
    """A table's columns once it has a batch.

    The same table and batch always give the same field ids, so executors can write before a commit.
    """

    columns: Columns
    schema: Schema
    """The table's, afterwards. It is the current one if nothing changes."""
    rewrites: bool
    """Whether a type changes as Iceberg does not allow, so that all files are written anew."""


def evolution(table: State, spec: TableSpec) -> Evolution:
    metadata, old = table.metadata, table.metadata.schema()
    existing = arrow_schema(old)
    columns = columns_after(existing, spec, table)
    if columns.equal(existing):
        return Evolution(columns, old, False)
    require_distinct(columns.schema.names, "Iceberg")
    ids, before = count(metadata.last_column_id + 1), {field.name: field for field in old.fields}
    fields, rewrites = [], False
    for column in columns.schema:
        source = before.get(columns.sources.get(column.name, ""))
        try:
            fields.append(_field(column.name, column.type, source, ids))
        except _NoPromotion:
            fields.append(_field(column.name, column.type, None, ids))
            rewrites = True
    kept = Schema(*fields).field_ids
    for partition in (
        each for partitions in metadata.partition_specs for each in partitions.fields
    ):
        if partition.source_id in old.field_ids - kept:
            name = old.find_column_name(partition.source_id)
            raise ColumnMismatch(table, f"is partitioned by {name}, which the rows drop or retype")
    schema = Schema(
        *fields,
        schema_id=1 + max(each.schema_id for each in metadata.schemas),
        identifier_field_ids=old.identifier_field_ids
        if {*old.identifier_field_ids} <= kept
        else [],
    )
    return Evolution(columns, schema, rewrites)


class _NoPromotion(Exception):
    pass


def _field(
    name: str, kind: pa.DataType, old: NestedField | None, ids: Iterator[int]
) -> NestedField:
    """With the ids of `old`, and new ones for the fields that it lacks."""
    if old is not None and not _promotes(arrow_field(old).type, kind):
        raise _NoPromotion
    field_id = old.field_id if old else next(ids)
    before = {each.name: each for each in fields_of(old.field_type)} if old else {}
    parts = [_field(n, part.type, before.get(n), ids) for n, part in parts_of(kind).items()]
    new: IcebergType
    if pa.types.is_struct(kind) and parts:
        require_distinct(kind.names, "Iceberg")
        new = types.StructType(*parts)
    elif pa.types.is_list(kind):
        new = types.ListType(parts[0].field_id, parts[0].field_type, parts[0].required)
    elif pa.types.is_map(kind):
        key, value = parts
        new = types.MapType(
            key.field_id, key.field_type, value.field_id, value.field_type, value.required
        )
    else:
        new = _primitive(name, kind)
    return NestedField(field_id, name, new, bool(old and old.required), old.doc if old else None)


def _primitive(name: str, kind: pa.DataType) -> IcebergType:
    if pa.types.is_decimal(kind):
        if kind.precision <= 38:
            return types.DecimalType(kind.precision, kind.scale)
    elif pa.types.is_fixed_size_binary(kind):
        return types.FixedType(kind.byte_width)
    with suppress(StopIteration):
        return next(theirs for theirs, ours in _TYPES if ours == kind)
    raise MillweirError(f"Iceberg has no type for the column {name} ({kind}); cast it")


def _promotes(old: pa.DataType, new: pa.DataType) -> bool:
    """Whether files of the old type can be read as the new. Nested fields are asked one by one."""
    if shape_of(old) != "scalar":
        return shape_of(old) == shape_of(new)
    if pa.types.is_decimal(old) and pa.types.is_decimal(new):
        return bool(old.scale == new.scale and old.precision <= new.precision)
    return old == new or (old, new) in _PROMOTIONS
