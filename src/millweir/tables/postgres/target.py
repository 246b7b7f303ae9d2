"""A PostgreSQL table: how to reach it, and what its catalog says of its columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import psycopg
from psycopg.sql import SQL, Composable, Identifier

from millweir.failure import MillweirError
from millweir.tables.postgres.address import connection_settings
from millweir.tables.sink import RowsClash, RowsRefused

Connection: TypeAlias = psycopg.Connection[tuple[Any, ...]]

OWN_COLUMN = "Made by millweir, which widens its type as the rows need"
"""The comment on a column whose type no person chose."""
CLASHES = (psycopg.errors.UniqueViolation, psycopg.errors.ExclusionViolation)
_MAX_NAME = 63
# A commit that the server has not flushed can be lost, and Spark would not repeat its batch.
_SESSION = (
    "SET TIME ZONE 'UTC'; SET lc_monetary = 'C'; SET extra_float_digits = 3;"
    " SET array_nulls = on; SET xmloption = content; SET bytea_output = 'hex';"
    " SET quote_all_identifiers = off;"
    " SELECT set_config('synchronous_commit', 'local', false)"
    " WHERE current_setting('synchronous_commit') = 'off'"
)
_CREATION_LOCK = int.from_bytes(b"millweir")
_ABOUT_A_ROW = ("21", "22", "23", "27", "44", "54", "P0")
"""Classes of SQLSTATE: a value, a constraint, a size, or what a trigger raises."""


class RefusedRow(psycopg.DataError):
    """For what we find wrong with a row ourselves."""


class ColumnType(NamedTuple):
    sql: str
    base: str
    """Without its domains."""
    base_oid: int
    fields: tuple[str, ...] = ()
    """Of a composite type, or of an array's elements if they have one."""

    @property
    def is_array(self) -> bool:
        return self.base.endswith("[]")


class Column(NamedTuple):
    type: ColumnType
    is_generated: bool = False
    is_fixed_identity: bool = False
    """GENERATED ALWAYS AS IDENTITY: an insert can set it, and an update cannot."""
    is_ours: bool = True


@dataclass(frozen=True)
class TargetTable:
    url: str
    name: tuple[str, ...]

    @classmethod
    def of(cls, url: str, name: str | None) -> "TargetTable":
        connection_settings(url)
        parts = tuple((name or "").split("."))
        if len(parts) > 2 or not all(parts):
            raise MillweirError("a PostgreSQL sink needs the option table, as NAME or SCHEMA.NAME")
        require_short(parts)
        return cls(url, parts)

    def __str__(self) -> str:
        return ".".join(self.name)

    @property
    def identifier(self) -> Identifier:
        return Identifier(*self.name)

    def beside(self, name: str) -> Identifier:
        return Identifier(*self.name[:-1], name)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        settings: dict[str, Any] = {"application_name": "millweir", **connection_settings(self.url)}
        try:
            with psycopg.connect(**settings, prepare_threshold=None) as database:
                database.execute(_SESSION)
                yield database
        except psycopg.Error as error:
            failure = RowsRefused if is_about_a_row(error) else MillweirError
            failure = RowsClash if isinstance(error, CLASHES) else failure
            cause = " ".join(str(error).split())
            raise failure(f"cannot write to the table {self}: {cause}") from None

    def columns(self, database: Connection) -> dict[str, Column] | None:
        """None if there is no such table."""
        if (oid := oid_of(database, self.identifier)) is None:
            return None
        found = database.execute(
            "SELECT attname, format_type(atttypid, atttypmod), attgenerated <> '',"
            " attidentity = 'a', col_description(attrelid, attnum) FROM pg_attribute"
            " WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
            [oid],
        ).fetchall()
        kinds = column_types(database, [SQL(row[1]) for row in found])
        return {
            name: Column(kind._replace(sql=sql), is_generated, is_identity, comment == OWN_COLUMN)
            for (name, sql, is_generated, is_identity, comment), kind in zip(
                found, kinds, strict=True
            )
        }


def column_types(database: Connection, types: Sequence[Composable]) -> list[ColumnType]:
    """A result describes a domain by its base type."""
    nulls = SQL(", ").join(SQL("NULL::{}").format(each) for each in types)
    result = database.execute(SQL("SELECT {} WHERE false").format(nulls)).pgresult
    assert result is not None
    oids, modifiers = ([of(at) for at in range(len(types))] for of in (result.ftype, result.fmod))
    bases = database.execute(
        "SELECT format_type(id, modifier), ARRAY(SELECT attname::text FROM pg_type AS whole"
        " JOIN pg_type AS part ON part.oid IN (whole.oid, whole.typelem)"
        " JOIN pg_attribute ON attrelid = part.typrelid AND attnum > 0 AND NOT attisdropped"
        " WHERE whole.oid = id ORDER BY attnum)"
        " FROM unnest(%s::oid[], %s::int[]) AS _(id, modifier)",
        [oids, modifiers],
    )
    return [
        ColumnType(each.as_string(database), base, oid, tuple(fields))
        for each, (base, fields), oid in zip(types, bases, oids, strict=True)
    ]


def is_about_a_row(error: psycopg.Error) -> bool:
    """Some types call bad input a syntax error, or an object that is not there."""
    in_input = (error.diag.context or "").lstrip().startswith("COPY ")
    classes = (*_ABOUT_A_ROW, "42", "0A", "3F") if in_input else _ABOUT_A_ROW
    # A row-level security policy's refusal has the code of a missing privilege.
    is_by_policy = error.diag.source_function == "ExecWithCheckOptions"
    is_ours = isinstance(error, RefusedRow)
    return is_ours or is_by_policy or (error.sqlstate or "").startswith(classes)


def oid_of(database: Connection, table: Identifier) -> int | None:
    found: int | None = one(database, "SELECT to_regclass(%s)::oid", table.as_string(database))
    return found


def one(database: Connection, query: str | Composable, *parameters: object) -> Any:
    """The first value of the first row, or None."""
    statement = query if isinstance(query, str) else SQL("{}").format(query)
    row = database.execute(statement, parameters or None).fetchone()
    return row[0] if row else None


def lock_creation(database: Connection) -> None:
    """Without it, two that make the same thing at once fail despite IF NOT EXISTS."""
    database.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATION_LOCK])


def listed(names: Sequence[str]) -> Composable:
    return SQL(", ").join(map(Identifier, names))


def require_short(names: Sequence[str]) -> None:
    """PostgreSQL would cut a longer name short, so that two could be the same."""
    for name in names:
        if len(name.encode()) > _MAX_NAME:
            raise MillweirError(
                f"the name {name} is over PostgreSQL's {_MAX_NAME} bytes; choose a shorter one"
            )
