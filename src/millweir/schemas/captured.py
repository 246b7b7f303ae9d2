"""A captured PostgreSQL table's columns and types, as they travel with its topic's records.

A record names a JSON Schema in the registry, which has the `Table` as an annotation, or has the
`Table` in a header. docs/cdc.md describes the records.
"""

from __future__ import annotations

import re
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from millweir.failure import MillweirError

EPOCH_HEADER = "millweir.epoch"
SNAPSHOT_END_HEADER = "millweir.snapshot.end"
TABLE_HEADER = "millweir.table"
SCHEMA_HEADER = "__value_schema_id"
ANNOTATION = "x-millweir-table"
UNAVAILABLE = "__debezium_unavailable_value"
"""Stands for a value that the source could not find out."""
_VERSION = 1

Kind: TypeAlias = Literal["base", "array", "domain", "enum", "composite", "range", "multirange"]


class Type(Struct, frozen=True, omit_defaults=True):
    kind: Kind
    schema: str
    name: str
    """As in `pg_type`, such as `int4`."""
    sql: str
    """As in a column's definition, such as `numeric(10,2)`."""
    of: Type | None = None
    """An array's element, a domain's base, a range's subtype or a multirange's range."""
    labels: tuple[str, ...] = ()
    fields: tuple[tuple[str, Type], ...] = ()

    @property
    def plain(self) -> Type:
        """Without its domains."""
        return self.of.plain if self.kind == "domain" and self.of else self

    @property
    def builtin(self) -> str | None:
        """Its name, if it is one of PostgreSQL's own or a domain over one."""
        return self.plain.name if self.plain.schema == "pg_catalog" else None

    @property
    def modifiers(self) -> tuple[int, ...]:
        """Such as a precision and a scale."""
        found = re.search(r"\((-?\d+(?:,-?\d+)*)\)", self.plain.sql) if self.builtin else None
        return tuple(map(int, found[1].split(","))) if found else ()


class Column(Struct, frozen=True):
    id: int
    """Its `attnum`, which a rename keeps and no later column gets."""
    name: str
    type: Type
    nullable: bool = True
    generated: bool = False


class Table(Struct, frozen=True):
    id: str
    """Columns' ids mean the same only where this is the same."""
    schema: str
    name: str
    revision: tuple[int, int]
    """Rises with each change of a topic's table."""
    key: tuple[str, ...]
    columns: tuple[Column, ...]
    version: int = _VERSION


class _Versioned(Struct):
    version: int


class _Annotated(Struct):
    table: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name=ANNOTATION)


def from_header(text: bytes) -> Table:
    try:
        if msgspec.json.decode(text, type=_Versioned).version > _VERSION:
            raise MillweirError("a table's description was written by a newer millweir; upgrade")
        return msgspec.json.decode(text, type=Table)
    except msgspec.DecodeError as error:
        raise MillweirError(f"a table's description is damaged: {error}") from None


def from_schema(text: str) -> Table | None:
    """None for a JSON Schema that is not a captured table's."""
    try:
        found = msgspec.json.decode(text, type=_Annotated).table
    except msgspec.DecodeError:
        return None
    return from_header(bytes(found)) if found else None
