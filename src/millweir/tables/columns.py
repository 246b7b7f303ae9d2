"""Schema evolution: the columns that a table has once it takes a batch."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import msgspec
import pyarrow as pa

from millweir.failure import MillweirError
from millweir.formats import exact
from millweir.formats.durations import is_span, iso_text
from millweir.formats.nested import parts_of, put_together, shape_of, taken_apart, with_parts

_JSON = msgspec.json.Encoder(decimal_format="number")


class ColumnMismatch(MillweirError):
    def __init__(self, table: object, difference: str) -> None:
        self.difference = f"the table {table} {difference}"
        super().__init__(f"{self.difference}; make them agree, or use a new table")


@dataclass(frozen=True)
class Columns:
    schema: pa.Schema
    """The table's, afterwards."""
    sources: Mapping[str, str]
    """For the columns that it had before, their names then."""

    def of_old(self, rows: pa.Table) -> pa.Table:
        return self.of_new(rows.select(self.sources.values()).rename_columns(list(self.sources)))

    def of_new(self, rows: pa.Table) -> pa.Table:
        columns = [
            converted(rows[field.name].combine_chunks(), field)
            if field.name in rows.column_names and len(rows)
            else pa.nulls(len(rows), field.type)
            for field in self.schema
        ]
        return pa.Table.from_arrays(columns, schema=self.schema)

    def keeps(self, existing: pa.Schema) -> bool:
        """Whether the columns that the table has stay as they are."""
        return all(
            self.sources.get(field.name) == field.name
            and self.schema.field(field.name).type == field.type
            for field in existing
        )

    def equal(self, existing: pa.Schema) -> bool:
        return len(existing) == len(self.schema) and self.keeps(existing)


def types_of(columns: pa.Schema) -> dict[str, pa.DataType]:
    return {field.name: field.type for field in columns}


def no_rows(columns: pa.Schema) -> pa.RecordBatch:
    """Arrow's own `empty_table` fails at a list of UUIDs."""
    return pa.record_batch([pa.nulls(0, field.type) for field in columns], columns)


def followed(
    existing: pa.Schema,
    sources: Mapping[str, str],
    brought: pa.Schema,
    retyped: Collection[str],
    table: object,
) -> Columns:
    """A `retyped` column takes the rows' type though that is no wider, if all its values fit."""
    fields = {new: existing.field(old).with_name(new) for new, old in sources.items()}
    if fields and fields.keys().isdisjoint(brought.names):
        raise ColumnMismatch(table, f"has no column {brought.names[0]}, nor any other of the rows'")
    for field in brought:
        old = fields.get(field.name, field)
        kind = field.type if field.name in retyped else widened(old.type, field.type)
        if kind is None:
            raise ColumnMismatch(
                table, f"has {field.name} as {old.type}, and the rows have it as {field.type}"
            )
        fields[field.name] = old.with_type(kind)
    return Columns(pa.schema(fields.values()), sources)


def widened(old: pa.DataType, new: pa.DataType) -> pa.DataType | None:
    """The type for the values of both, or None if there is none."""
    if "scalar" in (shape_of(old), shape_of(new)):
        return exact.wider(old, new)
    if shape_of(old) != shape_of(new):
        return None
    parts = parts_of(old)
    for name, part in parts_of(new).items():
        if (kind := widened(parts.setdefault(name, part).type, part.type)) is None:
            return None
        parts[name] = parts[name].with_type(kind)
    return with_parts(old, list(parts.values()))


def require_same(existing: pa.Schema, brought: pa.Schema, table: object) -> None:
    """The order of the columns may differ."""
    for name in dict.fromkeys([*brought.names, *existing.names]):
        if name not in existing.names:
            raise ColumnMismatch(table, f"has no column {name}")
        if name not in brought.names:
            raise ColumnMismatch(table, f"has a column {name}, which the rows lack")
        if (theirs := existing.field(name).type) != (ours := brought.field(name).type):
            raise ColumnMismatch(table, f"has {name} as {theirs}, and the rows have it as {ours}")


def converted(column: pa.Array, field: pa.Field) -> pa.Array:
    """Casts to the field's type, or raises if that would change a value."""
    if column.type == field.type:
        return column
    if field.type == pa.string() and shape_of(column.type) != "scalar":
        return json_text(column)
    if field.type == pa.string() and is_span(column.type):
        return iso_text(column)
    if shape_of(column.type) == shape_of(field.type) != "scalar" and _has_span(column.type):
        given, wanted = taken_apart(column), parts_of(field.type)
        parts = [converted(given.get(n, pa.nulls(len(column))), f) for n, f in wanted.items()]
        return put_together(column, field.type, parts)
    result, problems = exact.convert(column, field.type)
    for problem in problems.values():
        problem.path.insert(0, field.name)
        raise MillweirError(f"{problem}, so the table cannot hold it; use a new table")
    return result


def _has_span(kind: pa.DataType) -> bool:
    return is_span(kind) or any(_has_span(part.type) for part in parts_of(kind).values())


def json_text(column: pa.Array) -> pa.Array:
    values = column.to_pylist(maps_as_pydicts="lossy")
    texts = [None if value is None else _JSON.encode(_finite(value)) for value in values]
    return pa.array(texts, pa.string())


def _finite(value: object) -> object:
    """JSON has no NaN. PostgreSQL and Spark write it as a string."""
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, dict):
        return {name: _finite(each) for name, each in value.items()}
    return list(map(_finite, value)) if isinstance(value, list) else value


def stored_as(columns: pa.Schema, leaf: Callable[[pa.DataType], pa.DataType]) -> pa.Schema:
    """With everything nullable, and each type that is not nested as `leaf` has it."""

    def stored(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_struct(kind):
            return pa.struct((field.name, stored(field.type)) for field in kind)
        if pa.types.is_map(kind):
            return pa.map_(stored(kind.key_type), stored(kind.item_type))
        if pa.types.is_dictionary(kind):
            return stored(kind.value_type)
        return pa.list_(stored(kind.value_type)) if shape_of(kind) == "list" else leaf(kind)

    return pa.schema((field.name, stored(field.type)) for field in columns)


def decimal_or_text(kind: pa.DataType) -> pa.DataType:
    """Delta's and Iceberg's decimals have at most 38 digits."""
    fits = 0 <= kind.scale <= kind.precision <= 38
    return pa.decimal128(kind.precision, kind.scale) if fits else pa.string()


def require_distinct(names: list[str], readers: str) -> None:
    lowered = [name.lower() for name in names]
    for name in names:
        if lowered.count(name.lower()) > 1:
            raise MillweirError(
                f"two columns are named {name} to {readers}, which ignores case; rename one"
            )
