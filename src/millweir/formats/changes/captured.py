"""The changes that millweir's PostgreSQL source writes, read by the types of its catalog."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.changes.far_years import in_any_year, spelled_type
from millweir.formats.changes.shape import Shape, id_of, is_fixed, kept_or_taken, with_id
from millweir.formats.changes.source_type import with_source_type
from millweir.formats.changes.version import Image, Images, without
from millweir.formats.json.format import JSON
from millweir.schemas.captured import Column, Table, Type

_MAX_PRECISION = 38
ARROW_TYPES = {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "oid": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "uuid": pa.uuid(),
    "text": pa.string(),
}


class Captured:
    def __init__(self, table: Table, *, as_text: bool) -> None:
        """With `as_text`, values keep their spelling, for another PostgreSQL to read."""
        self._table = table
        self._as_text = as_text

    def shape_after(self, known: Shape, rows: pa.BinaryArray) -> Shape:
        table = self._table
        if known.table is not None and known.table.revision >= table.revision:
            return known
        old = {each.name: each for each in known.columns}
        by_id = {id_of(each): each for each in known.columns}
        is_same_table = known.table is not None and known.table.id == table.id
        columns = []
        for column in table.columns:
            new = self._field(column)
            before = by_id.get(id_of(new)) if is_same_table else old.get(column.name)
            columns.append(kept_or_taken(before, new))
        return Shape(pa.schema(columns), table.key, table)

    def parse(self, texts: pa.BinaryArray, image: Image, shape: Shape) -> Images:
        """An older revision's columns are found by their ids."""
        own = {_id(self._table, each).encode(): each for each in self._table.columns}
        if shape.table is None or shape.table.id != self._table.id:
            own = {}
        by_name = {each.name: each for each in self._table.columns}
        wanted = {}
        for field in shape.columns:
            column = own.get(id_of(field) or b"") if own else by_name.get(field.name)
            if column is not None:
                wanted[field.name] = field.with_name(column.name)
        rows, problems = JSON.parser(wanted.values(), strict=False).parse(texts)
        if problems:
            rows, problems = self._with_far_years(texts, list(wanted.values()))
        problems = _too_deep(texts, list(wanted.values())) | problems
        found = dict(zip(wanted, rows.flatten(), strict=True))
        columns = [found.get(f.name, pa.nulls(len(rows), f.type)) for f in shape.columns]
        whole = pa.StructArray.from_arrays(columns, fields=shape.columns, mask=rows.is_null())
        return Images(without(whole, problems) if problems else whole, problems, {})

    def _with_far_years(
        self, texts: pa.BinaryArray, fields: list[pa.Field]
    ) -> tuple[pa.StructArray, dict[int, str]]:
        """Slower, so only for a batch in which something did not fit."""
        own = {each.name: arrow_type(each.type) for each in self._table.columns}
        spelled = [
            field.with_type(
                (field.type == own[field.name] and spelled_type(field.type)) or field.type
            )
            for field in fields
        ]
        rows, problems = JSON.parser(spelled, strict=False).parse(texts)
        columns = rows.flatten()
        for place, field in enumerate(fields):
            if columns[place].type != field.type:
                columns[place], unfit = in_any_year(columns[place], field.type)
                problems = {
                    at: f"the field {field.name} {bad.problem}" for at, bad in unfit.items()
                } | problems
        return pa.StructArray.from_arrays(columns, fields=fields, mask=rows.is_null()), problems

    def _field(self, column: Column) -> pa.Field:
        field = pa.field(column.name, pa.string() if self._as_text else arrow_type(column.type))
        field = with_source_type(field, column.type) if self._as_text else field
        return with_id(field, _id(self._table, column))


def arrow_type(kind: Type) -> pa.DataType:
    """Text where no other type holds the values: an enum, an interval, a numeric with no scale."""
    plain = kind.plain
    if plain.kind == "array":
        is_list = plain.of is not None and plain.of.builtin != "box"
        is_nested = plain.of is not None and plain.of.plain.kind == "array"
        element = arrow_type(plain.of) if plain.of and not is_nested else pa.string()
        return pa.list_(element) if is_list else pa.string()
    if kind.builtin == "numeric" and kind.modifiers:
        precision, scale = (*kind.modifiers, 0)[:2]
        digits = max(precision - min(scale, 0), scale)
        return pa.decimal128(digits, max(scale, 0)) if digits <= _MAX_PRECISION else pa.string()
    return ARROW_TYPES.get(kind.builtin or "", pa.string())


def _id(table: Table, column: Column) -> str:
    return f"{table.id}#{column.id}"


def _too_deep(texts: pa.BinaryArray, fields: list[pa.Field]) -> dict[int, str]:
    """A list of strings would take an array's second dimension for text."""
    names = [f.name for f in fields if f.type == pa.list_(pa.string()) and not is_fixed(f)]
    if not names or not pc.match_substring(texts, "[[").true_count:
        return {}
    spelled = JSON.parser([pa.field(name, pa.string()) for name in names], strict=False)
    return {
        at: f"the field {name} is an array of several dimensions, which does not fit a list"
        for name, column in zip(names, spelled.parse(texts).rows.flatten(), strict=True)
        for at in pc.indices_nonzero(pc.starts_with(column, "[[")).to_pylist()
    }
