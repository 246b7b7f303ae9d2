"""The PostgreSQL type of a new column: its source's own, or else the one for its Arrow type."""

import logging
import re

import psycopg
import pyarrow as pa
from psycopg.sql import SQL, Composable, Identifier, Literal

from millweir.failure import MillweirError
from millweir.formats.changes.source_type import source_type
from millweir.formats.nested import shape_of
from millweir.schemas.captured import Type
from millweir.tables.postgres.target import Connection, TargetTable, lock_creation, one

_log = logging.getLogger("millweir.pipelines")
_PLAIN = {
    pa.bool_(): "boolean",
    pa.int8(): "smallint",
    pa.uint8(): "smallint",
    pa.int16(): "smallint",
    pa.uint16(): "integer",
    pa.int32(): "integer",
    pa.uint32(): "bigint",
    pa.int64(): "bigint",
    pa.uint64(): "numeric(20,0)",
    pa.float32(): "real",
    pa.float64(): "double precision",
    pa.null(): "text",
    pa.string(): "text",
    pa.binary(): "bytea",
    pa.date32(): "date",
    pa.uuid(): "uuid",
    pa.json_(): "jsonb",
    pa.month_day_nano_interval(): "interval",
}
_NUMBERS = {sql: kind for kind, sql in _PLAIN.items() if pa.types.is_primitive(kind)}
_TYPE_NAME = re.compile(r'([A-Za-z_][\w$]*+|"([^"\0]|"")++"|[ .]|\[\]|\(-?\w+(,-?\w+)*\))+')
"""No comment, operator or second statement. The server then says whether it is a type's name."""
_KINDS = {"enum": "e", "domain": "d", "composite": "c", "range": "r"}


def plain_type(field: pa.Field) -> str:
    kind, types = field.type, pa.types
    if kind in _PLAIN:
        return _PLAIN[kind]
    if types.is_decimal(kind):
        return f"numeric({kind.precision},{kind.scale})"
    if types.is_dictionary(kind):
        return plain_type(field.with_type(kind.value_type))
    if types.is_fixed_size_binary(kind):
        return "bytea"
    if types.is_timestamp(kind) or types.is_time(kind):
        timestamp = "timestamptz" if getattr(kind, "tz", None) else "timestamp"
        # PostgreSQL would round nanoseconds.
        return "text" if kind.unit == "ns" else "time" if types.is_time(kind) else timestamp
    if types.is_duration(kind):
        return "interval"
    if shape_of(kind) != "scalar":
        return "jsonb"
    raise MillweirError(f"PostgreSQL has no type for the column {field.name} ({kind}); cast it")


def number_type(sql: str) -> pa.DataType | None:
    """The reverse of `plain_type`, for the types that can be widened."""
    if sized := re.fullmatch(r"numeric\((\d+),(\d+)\)", sql):
        precision, scale = map(int, sized.groups())
        return pa.decimal256(precision, scale) if precision <= 76 else None
    return _NUMBERS.get(sql)


class Types:
    """An enum, domain, composite or range that the database lacks is made in the table's schema."""

    def __init__(self, database: Connection, table: TargetTable) -> None:
        self._database = database
        self._table = table

    def of(self, field: pa.Field) -> Composable:
        if (kind := source_type(field)) is None:
            return SQL(plain_type(field))
        return self._like(kind)

    def extend(self, kind: Type) -> None:
        """Give the enums and composites in a type the labels and fields that their source has."""
        for inner in filter(None, (kind.of, *(each for _, each in kind.fields))):
            self.extend(inner)
        if kind.kind in ("enum", "composite") and (name := self._existing(kind)) is not None:
            (self._add_labels if kind.kind == "enum" else self._add_fields)(name, kind)

    def _like(self, kind: Type) -> Composable:
        if kind.kind == "array" and kind.of:
            return SQL("{}[]").format(self._like(kind.of))
        if kind.kind in _KINDS and kind.schema != "pg_catalog":
            name = self._existing(kind) or self._made(kind)
            if name is not None:
                return name
            if kind.kind == "domain" and kind.of:
                return self._like(kind.of)
        elif kind.builtin and kind.name.startswith("reg"):  # names what only its source has
            return SQL("text")
        elif kind.kind == "multirange" and kind.of and kind.schema != "pg_catalog":
            made_with_its_range = (
                "SELECT rngmultitypid::regtype::text FROM pg_range WHERE rngtypid = to_regtype(%s)"
            )
            of = self._like(kind.of).as_string(self._database)
            return SQL(one(self._database, made_with_its_range, of) or "text")
        elif self._is_known(kind.sql):
            return SQL(kind.sql)
        _log.warning(
            "millweir: %s has text where its source has the type %s", self._table, kind.sql
        )
        return SQL("text")

    def _is_known(self, sql: str) -> bool:
        try:
            with self._database.transaction():
                return bool(
                    _TYPE_NAME.fullmatch(sql) and one(self._database, "SELECT to_regtype(%s)", sql)
                )
        except (psycopg.ProgrammingError, psycopg.DataError):
            return False

    def _existing(self, kind: Type) -> Identifier | None:
        """By its source's schema, or in the table's."""
        found = self._database.execute(
            "SELECT nspname FROM pg_type JOIN pg_namespace AS n ON n.oid = typnamespace"
            " WHERE typname = %s AND typtype = %s AND nspname IN (%s, coalesce(%s, current_schema))"
            " ORDER BY nspname <> %s",
            [kind.name, _KINDS[kind.kind], kind.schema, [None, *self._table.name][-2], kind.schema],
        ).fetchone()
        return Identifier(found[0], kind.name) if found else None

    def _made(self, kind: Type) -> Identifier | None:
        """A domain gets no constraints, as a table gets none but its key."""
        name, of = self._table.beside(kind.name), self._like(kind.of) if kind.of else SQL("text")
        fields = [SQL("{} {}").format(Identifier(n), self._like(each)) for n, each in kind.fields]
        statement = {
            "enum": "CREATE TYPE {name} AS ENUM ({labels})",
            "domain": "CREATE DOMAIN {name} AS {of}",
            "composite": "CREATE TYPE {name} AS ({fields})",
            "range": "CREATE TYPE {name} AS RANGE (subtype = {of})",
        }[kind.kind]
        labels = SQL(", ").join(map(Literal, kind.labels))
        lock_creation(self._database)
        if self._existing(kind) is None and kind.name != self._table.name[-1]:
            try:
                with self._database.transaction():
                    parts = {"name": name, "of": of, "fields": SQL(", ").join(fields)}
                    self._database.execute(SQL(statement).format(labels=labels, **parts))
            except (psycopg.errors.DuplicateObject, psycopg.errors.DuplicateTable):
                return None  # another kind of thing has the name
        return self._existing(kind)

    def _add_labels(self, name: Identifier, kind: Type) -> None:
        query = "SELECT enumlabel FROM pg_enum WHERE enumtypid = %s::regtype"
        known = {label for (label,) in self._database.execute(query, [name.as_string()])}
        before: Composable = SQL("")
        for label in reversed(kind.labels):
            if label not in known:
                add = SQL("ALTER TYPE {} ADD VALUE IF NOT EXISTS {} {}")
                self._database.execute(add.format(name, Literal(label), before))
            before = SQL("BEFORE {}").format(Literal(label))

    def _add_fields(self, name: Identifier, kind: Type) -> None:
        query = (
            "SELECT count(*) FROM pg_attribute"
            " WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped"
        )
        for field, inner in kind.fields[one(self._database, query, name.as_string()) :]:
            add = SQL("ALTER TYPE {} ADD ATTRIBUTE {} {}")
            self._database.execute(add.format(name, Identifier(field), self._like(inner)))
