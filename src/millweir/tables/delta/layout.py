"""A Delta table's columns and partitions: as Arrow sees them, in its files, and in its log."""

import json
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

import pyarrow as pa
from deltalake import Schema

from millweir.failure import MillweirError
from millweir.formats.durations import is_span
from millweir.formats.nested import parts_of, shape_of, with_parts
from millweir.tables.columns import Columns, decimal_or_text, require_distinct, stored_as
from millweir.tables.delta.log import Json

FIELD_ID = b"PARQUET:field_id"
NULL_DIRECTORY = "__HIVE_DEFAULT_PARTITION__"
_SIGNED = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
}
_JAVAS_FLOATS = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


class Layout:
    """What a `metaData` action says of the rows."""

    def __init__(self, metadata: Json) -> None:
        self.metadata = metadata
        self.partition_by: tuple[str, ...] = tuple(metadata["partitionColumns"])
        self.properties: dict[str, str] = metadata.get("configuration") or {}
        self.mapping = self.properties.get("delta.columnMapping.mode", "none")

    @classmethod
    def of(cls, columns: pa.Schema, partition_by: Sequence[str] = ()) -> "Layout":
        _require_partitions(columns, partition_by)
        text = _schema_string(delta_fields(columns))
        return cls({"schemaString": text, "partitionColumns": list(partition_by)})

    @cached_property
    def fields(self) -> dict[str, Json]:
        return {each["name"]: each for each in json.loads(self.metadata["schemaString"])["fields"]}

    @cached_property
    def columns(self) -> pa.Schema:
        """With everything nullable, as the rows' fields are."""
        fields = pa.schema(Schema.from_json(self.metadata["schemaString"]).to_arrow())
        return stored_as(fields, lambda kind: kind)

    @cached_property
    def stored(self) -> dict[str, pa.Field]:
        """By column, its field in files and statistics, which column mapping names otherwise."""
        if self.mapping == "none":
            return {field.name: field for field in self.columns}
        return {field.name: _mapped(field, self.fields[field.name]) for field in self.columns}

    def partition(self, file: Json) -> dict[str, pa.Scalar]:
        values = file.get("partitionValues") or {}
        fields = {name: self.stored[name] for name in self.partition_by}
        return {name: _parsed(values.get(each.name), each) for name, each in fields.items()}

    def keeps_files(self, columns: Columns) -> bool:
        """Whether the table's files can stay as they are when it gets these columns."""
        return all(
            columns.sources.get(field.name) == field.name
            and only_gains_fields(field.type, columns.schema.field(field.name).type)
            for field in self.columns
        )

    def with_plain_column(self, field: pa.Field) -> "Layout":
        """For files that have one more column than the table, under its own name."""
        layout = Layout(self.metadata)
        layout.stored = self.stored | {field.name: field}
        return layout

    def with_columns(self, columns: Columns, table: object) -> "Layout":
        """Columns that stay keep their comments and rules."""
        if columns.equal(self.columns):
            return self
        if self.mapping != "none":
            raise MillweirError(
                f"the table {table} maps its columns (delta.columnMapping.mode), so millweir cannot"
                " change them; alter the table to have the rows' columns"
            )
        fields = delta_fields(columns.schema)
        for field in fields:
            if (name := columns.sources.get(field["name"])) is not None:
                is_same = self.columns.field(name).type == columns.schema.field(field["name"]).type
                kind = self.fields[name]["type"] if is_same else field["type"]
                field |= self.fields[name] | {"name": field["name"], "type": kind}
        new_names = {old: new for new, old in columns.sources.items()}
        if lost := [name for name in self.partition_by if name not in new_names]:
            raise MillweirError(
                f"the table {table} is partitioned by {lost[0]}, which cannot be dropped; write to"
                " a new table"
            )
        partitions = [new_names[name] for name in self.partition_by]
        changed = {"schemaString": _schema_string(fields), "partitionColumns": partitions}
        return Layout(self.metadata | changed)


def delta_type(kind: pa.DataType) -> pa.DataType:
    """What Delta has no type for is kept as text."""
    if pa.types.is_timestamp(kind) and kind.unit != "ns":
        return pa.timestamp("us", kind.tz and "UTC")
    if pa.types.is_decimal(kind):
        return decimal_or_text(kind)
    if pa.types.is_fixed_size_binary(kind) or pa.types.is_large_binary(kind):
        return pa.binary()
    is_text = isinstance(kind, pa.BaseExtensionType) or pa.types.is_large_string(kind)
    if is_text or is_span(kind) or pa.types.is_time(kind) or pa.types.is_timestamp(kind):
        return pa.string()
    return _SIGNED.get(kind, kind)


def delta_fields(columns: pa.Schema) -> list[Json]:
    require_distinct(columns.names, "Delta")
    fields = []
    for field in columns:
        try:
            fields += json.loads(Schema.from_arrow(pa.schema([field])).to_json())["fields"]
        except Exception:  # delta-rs raises nothing narrower
            raise MillweirError(
                f"Delta has no type for the column {field.name} ({field.type}); cast it"
            ) from None
    return fields


def only_gains_fields(old: pa.DataType, new: pa.DataType) -> bool:
    """Delta's readers give null for a field that a file lacks, but convert no value."""
    if shape_of(old) == "scalar" or shape_of(old) != shape_of(new):
        return bool(old == new)
    parts = parts_of(new)
    return all(
        name in parts and only_gains_fields(part.type, parts[name].type)
        for name, part in parts_of(old).items()
    )


def partition_text(column: str, value: Any) -> str | None:
    """As the log spells a partition's value."""
    if value in ("", NULL_DIRECTORY):
        raise MillweirError(
            f"a row has {value!r} in {column}, and Delta's readers take that for null in a"
            f" partition's column; write null, as with nullif({column}, {value!r}), or other text"
        )
    if isinstance(value, datetime):
        text = value.replace(tzinfo=None).isoformat("T" if value.tzinfo else " ", "microseconds")
        return text + "Z" * bool(value.tzinfo)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return _JAVAS_FLOATS.get(str(value), str(value))
    return None if value is None else f"{value:f}" if isinstance(value, Decimal) else str(value)


def _parsed(text: str | None, field: pa.Field) -> pa.Scalar:
    if not text or text == NULL_DIRECTORY:
        return pa.scalar(None, field.type)
    try:
        if pa.types.is_timestamp(field.type):  # without an offset it is in UTC
            return pa.scalar(datetime.fromisoformat(text), field.type)
        if pa.types.is_binary(field.type):
            raise ValueError("writers spell bytes in different ways")
        return pa.scalar(text).cast(field.type)
    except ValueError as error:
        raise MillweirError(f"cannot read the partition {field.name} = {text}: {error}") from None


def _require_partitions(columns: pa.Schema, names: Sequence[str]) -> None:
    for name in names:
        if name not in columns.names or names.count(name) > 1:
            raise MillweirError(
                f"cannot partition by {', '.join(names)}; name some of the columns"
                f" {', '.join(columns.names)}, each once"
            )
        if pa.types.is_nested(kind := columns.field(name).type) or pa.types.is_binary(kind):
            raise MillweirError(f"cannot partition by {name}, which is {kind}; cast it to text")
    if names and len(names) == len(columns):
        raise MillweirError("cannot partition by all the columns; leave one for the files")


def _mapped(field: pa.Field, described: Json) -> pa.Field:
    notes = described["metadata"]
    kind = _mapped_type(field.type, described["type"])
    number = {FIELD_ID: str(notes["delta.columnMapping.id"])}
    return pa.field(notes["delta.columnMapping.physicalName"], kind, metadata=number)


def _mapped_type(kind: pa.DataType, described: Any) -> pa.DataType:
    if pa.types.is_struct(kind) and isinstance(described, dict):
        return pa.struct(map(_mapped, kind, described["fields"]))
    if not isinstance(described, dict):
        return kind
    parts = parts_of(kind).items()
    return with_parts(
        kind, [part.with_type(_mapped_type(part.type, described[f"{n}Type"])) for n, part in parts]
    )


def _schema_string(fields: list[Json]) -> str:
    return json.dumps({"type": "struct", "fields": fields}, separators=(",", ":"))
