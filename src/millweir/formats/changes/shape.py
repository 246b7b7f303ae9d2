"""The columns and the key of the table that a topic describes, as they develop with its records.

A column's field says in its metadata where its type comes from. With none of ours it was inferred.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from millweir.formats.changes.source_type import source_type
from millweir.formats.json.format import JsonFormat
from millweir.formats.registry.versions import merged
from millweir.formats.value_format import ValueFormat
from millweir.schemas.captured import Table

_ID = b"millweir.column"
_FIXED = b"millweir.fixed"


@dataclass(frozen=True)
class Shape:
    columns: pa.Schema = field(default_factory=lambda: pa.schema([]))
    key: tuple[str, ...] = ()
    table: Table | None = None
    """The latest that a PostgreSQL source has described."""

    def only(self, names: Iterable[str]) -> Shape:
        return replace(self, columns=pa.schema(map(self.columns.field, names)))


def with_id(column: pa.Field, id: str) -> pa.Field:
    """A schema gave the column. Its id stays through a rename, and is empty if it has none."""
    return column.with_metadata((column.metadata or {}) | {_ID: id})


def id_of(column: pa.Field) -> bytes | None:
    found: bytes | None = (column.metadata or {}).get(_ID)
    return found


def fixed(column: pa.Field, kind: pa.DataType) -> pa.Field:
    """The column has this type whatever its schema or its values say."""
    id = id_of(column)
    return pa.field(column.name, kind, metadata={_FIXED: b""} | ({} if id is None else {_ID: id}))


def is_fixed(column: pa.Field) -> bool:
    return _FIXED in (column.metadata or {})


def with_declared(columns: pa.Schema, declared: Mapping[str, pa.DataType]) -> pa.Schema:
    """A declared column is there even before a record has it."""
    fields = {each.name: each for each in columns}
    for name, kind in declared.items():
        fields[name] = fixed(fields.get(name, pa.field(name, kind)), kind)
    return pa.schema(fields.values())


def inferred(
    columns: pa.Schema, format: ValueFormat | JsonFormat, values: pa.BinaryArray
) -> pa.Schema:
    """With the values' new fields, and with the inferred columns as wide as they need."""
    settled = {each.name: each for each in columns if is_fixed(each) or id_of(each) is not None}
    inference = format.inference(each for each in columns if each.name not in settled)
    inference.add(values)
    found = {each.name: each for each in (*columns, *inference.fields)}
    return pa.schema((found | settled).values())


def kept_or_taken(old: pa.Field | None, new: pa.Field) -> pa.Field:
    """A schema's column, unless the table has it in a type that was declared or inferred."""
    if old is None or (id_of(old) is not None and not is_fixed(old)):
        return new
    is_same = old.type == new.type and source_type(new) is None and not is_fixed(old)
    return new if is_same else fixed(new, old.type)


def united(columns: pa.Schema, described: Iterable[pa.Field]) -> pa.Schema:
    """For schemas that cannot tell a rename from a drop: no column goes, and none narrows."""
    fields = {each.name: each for each in columns}
    for new in described:
        old = fields.get(new.name)
        new = kept_or_taken(old, with_id(new, ""))
        if old is not None and not is_fixed(new) and old.type != new.type:
            kind = merged(old.type, new.type, related=False)
            new = next(
                (each for each in (old, new) if each.type == kind),
                with_id(pa.field(new.name, kind), ""),
            )
        fields[new.name] = new
    return pa.schema(fields.values())
