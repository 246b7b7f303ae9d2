"""A column's type, as far as it decides which spellings are one value."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple, TypeAlias

import pyarrow as pa

from millweir.formats.nested import parts_of, shape_of
from millweir.schemas.captured import Type

Family: TypeAlias = Literal[
    "text", "number", "numeric", "float4", "float8", "bool", "bytes", "instant", "time",
    "json", "other", "list", "struct", "map",
]  # fmt: skip
"""A `numeric` is PostgreSQL's, whose scale counts. An `other` is a type that only it can read."""

_SQL: dict[str, Family] = {
    **dict.fromkeys(("text", "character varying", "box[]"), "text"),
    **dict.fromkeys(("smallint", "integer", "bigint", "oid"), "number"),
    **dict.fromkeys(("date", "timestamp with time zone", "timestamp without time zone"), "instant"),
    **dict.fromkeys(("json", "jsonb"), "json"),
    "numeric": "numeric",
    "real": "float4",
    "double precision": "float8",
    "boolean": "bool",
    "bytea": "bytes",
    "time without time zone": "time",
}


class Kind(NamedTuple):
    family: Family
    parts: tuple[tuple[str, Kind], ...] = ()
    """A list's `element`, a map's `key` and `value`, or a struct's fields."""
    sql: str = ""

    def part(self, name: str) -> Kind:
        return dict(self.parts).get(name, TEXT)


TEXT = Kind("text")


def of_sql(sql: str) -> Kind:
    family = _SQL.get(re.sub(r"\([-\d,]+\)", "", sql))
    if family is None and sql.endswith("[]"):
        return Kind("list", (("element", of_sql(sql[:-2])),), sql)
    return Kind(family or "other", sql=sql)


def of_catalog(kind: Type) -> Kind:
    plain = kind.plain
    if plain.kind != "array" or plain.of is None:
        return of_sql(plain.sql)
    if plain.of.builtin == "box":  # its elements are set apart by semicolons
        return Kind("text", sql=plain.sql)
    return Kind("list", (("element", of_catalog(plain.of)),), plain.sql)


def of_arrow(kind: pa.DataType) -> Kind:
    types = pa.types
    if types.is_dictionary(kind):
        return of_arrow(kind.value_type)
    if (shape := shape_of(kind)) != "scalar":
        return Kind(shape, tuple((name, of_arrow(f.type)) for name, f in parts_of(kind).items()))
    families: dict[Family, bool] = {
        "number": types.is_integer(kind) or types.is_decimal(kind),
        "float4": types.is_float32(kind),
        "float8": types.is_float64(kind),
        "bool": types.is_boolean(kind),
        "bytes": kind in (pa.binary(), pa.large_binary()) or types.is_fixed_size_binary(kind),
        "instant": types.is_date(kind) or types.is_timestamp(kind),
        "time": types.is_time(kind),
    }
    return Kind(next((family for family, is_so in families.items() if is_so), "text"))
