"""The PostgreSQL sink: rows are appended, or upserted and deleted by key.

Each task copies its rows into a staging table of its own. One transaction on the driver then
applies them in order and stores the batch's number in `_millweir_commits`.
"""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import psycopg
import pyarrow as pa
from psycopg.conninfo import conninfo_to_dict
from psycopg.sql import SQL, Composable, Composed, Identifier, Literal

from millweir.failure import MillweirError
from millweir.tables.postgres_types import as_csv, column_type
from millweir.tables.sink import Batch, TaskAttempt
from millweir.tables.spec import DELETED, ROW, ForeignRows, TableSpec

Connection = psycopg.Connection[tuple[Any, ...]]

_VERSION = 1
_COMMITS = "query text, target text, batch bigint, version integer, PRIMARY KEY (query, target)"
_CONNECT_TIMEOUT_S = 30
_MAX_NAME = 63
# A commit that the server has not flushed can be lost, and Spark would not repeat its batch.
_SESSION = (
    "SET TIME ZONE 'UTC'; SELECT set_config('synchronous_commit', 'local', false)"
    " WHERE current_setting('synchronous_commit') = 'off'"
)
_CREATION_LOCK = int.from_bytes(b"millweir")


@dataclass(frozen=True)
class StagingTable:
    name: str
    rows: int


@dataclass(frozen=True)
class TargetTable:
    url: str
    name: tuple[str, ...]

    @classmethod
    def of(cls, url: str, name: str | None) -> "TargetTable":
        try:
            conninfo_to_dict(url)
        except psycopg.Error:  # its message repeats the URL, with any password
            raise MillweirError(
                "write PostgreSQL's address as postgresql://USER@HOST:PORT/DATABASE"
            ) from None
        parts = tuple((name or "").split("."))
        if len(parts) > 2 or not all(parts):
            raise MillweirError("a PostgreSQL sink needs the option table, as NAME or SCHEMA.NAME")
        _require_short(parts)
        return cls(url, parts)

    def __str__(self) -> str:
        return ".".join(self.name)

    def beside(self, name: str) -> Identifier:
        return Identifier(*self.name[:-1], name)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        settings: dict[str, Any] = {
            "connect_timeout": _CONNECT_TIMEOUT_S,
            "application_name": "millweir",
        }
        try:
            settings |= conninfo_to_dict(self.url) | {"client_encoding": "UTF8"}  # as Arrow's text
            with psycopg.connect(**settings) as database:
                database.execute(_SESSION)
                yield database
        except psycopg.Error as error:
            cause = " ".join(str(error).split())
            raise MillweirError(f"cannot write to the table {self}: {cause}") from None

    def column_types(self, database: Connection) -> dict[str, str]:
        """Empty if there is no such table."""
        columns = database.execute(
            "SELECT attname, format_type(atttypid, NULL) FROM pg_attribute"
            " WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped",
            [Identifier(*self.name).as_string(database)],
        )
        return {name: kind for name, kind in columns}  # noqa: C416 (rows are untyped tuples)


class PostgresSink:
    def __init__(self, url: str, table: str | None, spec: TableSpec) -> None:
        self._table = TargetTable.of(url, table)
        self._spec = spec
        _require_short(spec.columns.names)

    @staticmethod
    def existing_types(url: str, table: str | None) -> dict[str, pa.DataType]:
        """PostgreSQL parses text by a column's type. Only base64 must be decoded first."""
        target = TargetTable.of(url, table)
        with target.transaction() as database:
            kinds = target.column_types(database)
        special = {"bytea": pa.binary(), "numeric": pa.string(), "text": pa.string()}
        special |= {"json": pa.string(), "jsonb": pa.string(), "character varying": pa.string()}
        return {name: special[kind] for name, kind in kinds.items() if kind in special}

    def stage(self, rows: Iterator[pa.RecordBatch], attempt: TaskAttempt) -> StagingTable | None:
        if (first := next(rows, None)) is None:
            return None
        name = f"{_prefix(attempt.batch)}{attempt.batch.number or 0}_{uuid.uuid4().hex[:12]}"
        count = 0
        with self._table.transaction() as database:
            types = self._prepare(database)
            arrays = {column for column, kind in types.items() if kind.endswith("[]")}
            flags = f", false AS {DELETED}" if self._spec.key else ""
            create = (
                f"CREATE UNLOGGED TABLE {{stage}} AS SELECT {{columns}}{flags}, 0::bigint AS {ROW}"
                " FROM {table} WITH NO DATA"
            )
            database.execute(self._sql(create, name))
            with database.cursor().copy(
                self._sql("COPY {stage} FROM STDIN (FORMAT csv)", name)
            ) as copy:
                for some in map(self._spec.for_staging, chain([first], rows)):
                    numbers = pa.arange(count, count + some.num_rows)
                    copy.write(as_csv(some.append_column(ROW, numbers), arrays))
                    count += some.num_rows
        return StagingTable(name, count)

    def commit(self, staged: list[StagingTable], batch: Batch) -> None:
        with self._table.transaction() as database:
            self._prepare(database)
            is_new, previous = self._claim(database, batch)
            if is_new:
                if self._spec.overwrite and self._spec.own_rows_only:
                    self._delete_own_rows(database, previous)
                elif self._spec.overwrite:
                    database.execute(self._sql("DELETE FROM {table}"))
                for stage in staged:
                    self._apply(database, stage)
        self.abort([], batch)

    def abort(self, staged: list[StagingTable], batch: Batch) -> None:
        """Drop what is staged for this batch, and for earlier ones of its writer."""
        with self._table.transaction() as database:
            found = "SELECT schemaname, tablename FROM pg_tables WHERE starts_with(tablename, %s)"
            for schema, name in database.execute(found, [_prefix(batch)]).fetchall():
                if int(name.split("_")[-2]) <= (batch.number or 0):
                    database.execute(
                        SQL("DROP TABLE IF EXISTS {}").format(Identifier(schema, name))
                    )
                    database.commit()

    def _prepare(self, database: Connection) -> dict[str, str]:
        """Create the table if there is none, and return the types of its columns."""
        if not (types := self._table.column_types(database)):
            columns = [
                SQL("{} {}").format(Identifier(field.name), SQL(column_type(field)))
                for field in self._spec.columns
            ]
            if self._spec.key:
                columns.append(SQL("PRIMARY KEY ({})").format(_listed(self._spec.key)))
            _create(database, Identifier(*self._table.name), SQL(", ").join(columns))
            types = self._table.column_types(database)
        if missing := [name for name in self._spec.columns.names if name not in types]:
            raise MillweirError(
                f"the table {self._table} has no column {missing[0]}; add it, or select less"
            )
        return types

    def _claim(self, database: Connection, batch: Batch) -> tuple[bool, str | None]:
        """Whether the batch is new, and the id of the transaction that wrote its writer's last.

        A second driver waits here until the first has committed or rolled back.
        """
        if batch.number is None:
            return True, None
        commits = self._table.beside("_millweir_commits")
        if database.execute("SELECT to_regclass(%s)", [commits.as_string()]).fetchall() == [
            (None,)
        ]:
            _create(database, commits, SQL(_COMMITS))
        names = {"commits": commits, "query": batch.writer, "target": self._table.name[-1]}
        first = "INSERT INTO {commits} VALUES ({query}, {target}, -1, {}) ON CONFLICT DO NOTHING"
        database.execute(SQL(first).format(_VERSION, **names))
        ours = "WHERE query = {query} AND target = {target}"
        read = SQL(
            "SELECT batch, version, xmin::text FROM {commits} " + ours + " FOR UPDATE"
        ).format(**names)
        [(last, version, previous)] = database.execute(read).fetchall()
        if version > _VERSION:
            raise MillweirError(f"_millweir_commits has version {version}; upgrade millweir")
        if batch.number <= last:
            return False, previous
        database.execute(
            SQL("UPDATE {commits} SET batch = {} " + ours).format(batch.number, **names)
        )
        return True, previous

    def _delete_own_rows(self, database: Connection, previous: str | None) -> None:
        """The last batch's rows have the `xmin` of its row in `_millweir_commits`."""
        own = self._sql("DELETE FROM {table} WHERE xmin::text = ") + Literal(previous)
        database.execute(own)
        if database.execute(self._sql("SELECT 1 FROM {table} LIMIT 1")).fetchall():
            raise ForeignRows(self._table)

    def _apply(self, database: Connection, stage: StagingTable) -> None:
        # A crash of PostgreSQL empties an unlogged table.
        if database.execute(self._sql("SELECT count(*) FROM {stage}", stage.name)).fetchall() != [
            (stage.rows,)
        ]:
            raise MillweirError(
                f"PostgreSQL lost the rows staged for {self._table}; run the job again"
            )
        insert = "INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM "
        if not self._spec.key:
            database.execute(self._sql(f"{insert}{{stage}} ORDER BY {ROW}", stage.name))
            return
        last = (
            f"(SELECT DISTINCT ON ({{key}}) * FROM {{stage}} ORDER BY {{key}}, {ROW} DESC) AS last"
        )
        if self._spec.delete_when:
            deleted = f"SELECT {{key}} FROM {last} WHERE {DELETED}"
            delete = f"DELETE FROM {{table}} WHERE ({{key}}) IN ({deleted})"
            database.execute(self._sql(delete, stage.name))
        kept = f"{last} WHERE NOT {DELETED} ORDER BY {ROW}"
        upsert = f"{insert}{kept} ON CONFLICT ({{key}}) DO {{update}}"
        try:
            database.execute(self._sql(upsert, stage.name))
        except psycopg.errors.InvalidColumnReference:
            raise MillweirError(
                f"the table {self._table} has no unique index on ({', '.join(self._spec.key)}),"
                " which an upsert needs; create one"
            ) from None

    def _sql(self, template: str, stage: str = "") -> Composed:
        spec = self._spec
        others = [Identifier(name) for name in spec.columns.names if name not in spec.key]
        changes = SQL(", ").join(SQL("{0} = excluded.{0}").format(name) for name in others)
        return SQL(template).format(
            table=Identifier(*self._table.name),
            stage=self._table.beside(stage),
            columns=_listed(spec.columns.names),
            key=_listed(spec.key),
            update=SQL("UPDATE SET ") + changes if others else SQL("NOTHING"),
        )


def _require_short(names: Sequence[str]) -> None:
    """PostgreSQL would cut a longer name short, so that two could be the same."""
    for name in names:
        if len(name.encode()) > _MAX_NAME:
            raise MillweirError(
                f"the name {name} is over PostgreSQL's {_MAX_NAME} bytes; choose a shorter one"
            )


def _prefix(batch: Batch) -> str:
    return f"_millweir_stage_{hashlib.sha256(batch.writer.encode()).hexdigest()[:16]}_"


def _listed(names: Sequence[str]) -> Composable:
    return SQL(", ").join(map(Identifier, names))


def _create(database: Connection, table: Identifier, columns: Composable) -> None:
    """In a transaction of its own. Without the lock, two at once fail despite IF NOT EXISTS."""
    database.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATION_LOCK])
    database.execute(SQL("CREATE TABLE IF NOT EXISTS {} ({})").format(table, columns))
    database.commit()
