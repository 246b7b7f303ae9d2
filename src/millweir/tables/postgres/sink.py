"""The PostgreSQL sink: rows are appended, or upserted and deleted.

Each task copies its rows into a staging table of its own. One transaction on the driver then
alters the table, applies them in order and stores the batch's number in `_millweir_commits`.
"""

import hashlib
import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import msgspec
import pyarrow as pa
from psycopg.sql import SQL, Composable, Identifier, Literal

from millweir.failure import MillweirError
from millweir.formats.json.format import JSON
from millweir.tables.address import TableAddress
from millweir.tables.postgres.evolution import Plan, extend_types
from millweir.tables.postgres.marks import Marks
from millweir.tables.postgres.stage import Stage
from millweir.tables.postgres.target import Connection, TargetTable, oid_of, one, require_short
from millweir.tables.sink import Batch, Mark, TaskAttempt, is_new
from millweir.tables.spec import ForeignRows, TableSpec

_SCRATCH = Identifier("_millweir_scratch")
_READ_AS = {
    **dict.fromkeys(("numeric", "text", "character varying", "json", "jsonb"), pa.string()),
    **dict.fromkeys(("timestamp with time zone", "timestamp without time zone"), pa.string()),
    "bytea": pa.binary(),
    "bytea[]": pa.list_(pa.binary()),
}


@dataclass(frozen=True)
class StagingTable:
    name: str
    rows: int


class PostgresSink:
    def __init__(self, address: TableAddress, spec: TableSpec) -> None:
        self._table = TargetTable.of(address.text, address.table)
        self._spec = spec
        if spec.partition_by or spec.replace_where is not None or spec.replaces_partitions:
            raise MillweirError(
                "a PostgreSQL table takes no partitionBy, replaceWhere or dynamic overwrite; make"
                " its partitions and delete its rows in SQL"
            )
        require_short(spec.columns.names)

    def types(self) -> dict[str, pa.DataType]:
        """PostgreSQL parses text by a column's type. Only base64 must be decoded first."""
        with self._table.transaction() as database:
            columns = self._table.columns(database) or {}
        kinds = {name: re.sub(r"\(.*\)", "", each.type.base) for name, each in columns.items()}
        return {name: _READ_AS[kind] for name, kind in kinds.items() if kind in _READ_AS}

    def stage(self, rows: Iterator[pa.RecordBatch], attempt: TaskAttempt) -> StagingTable | None:
        if (first := next(rows, None)) is None:
            return None
        name = f"{_prefix(attempt.batch)}{attempt.batch.number or 0}_{uuid.uuid4().hex[:12]}"
        count = 0
        with self._table.transaction() as database:
            stage = Stage(database, self._plan(database), self._table.beside(name))
            stage.create("UNLOGGED")
            for some in map(self._spec.for_staging, chain([first], rows)):
                stage.load(some, count)
                count += some.num_rows
        return StagingTable(name, count)

    def commit(self, staged: list[StagingTable], batch: Batch) -> None:
        spec = self._spec
        with self._table.transaction() as database:
            marks, mark, previous = Marks(database, self._table), None, None
            extend_types(database, self._table, spec)
            if batch.number is not None:
                marks.prepare()
                mark, previous = marks.lock(batch, overwrites=spec.overwrite)
            if is_new(batch, mark, self._table):
                plan = Plan.of(database, self._table, spec)
                self._make_ready(database, plan, previous)
                for each in staged:
                    self._apply(Stage(database, plan, self._table.beside(each.name)), each.rows)
                if batch.number is not None:
                    marks.store(batch, has_key=bool(spec.key))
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

    def marks(self, writer: str) -> dict[str, Mark]:
        with self._table.transaction() as database:
            return Marks(database, self._table).all(writer)

    def count(self) -> int:
        with self._table.transaction() as database:
            if oid_of(database, self._table.identifier) is None:
                return 0
            return int(one(database, SQL("SELECT count(*) FROM {}").format(self._table.identifier)))

    def look_up(self, keys: pa.Table, columns: Sequence[str]) -> pa.Table:
        fields = list(map(self._spec.columns.field, columns))
        key = pa.schema(map(self._spec.columns.field, keys.column_names))
        spec, found = TableSpec(key, tuple(key.names)), []
        with self._table.transaction() as database:
            existing = self._table.columns(database) or {}
            if len(keys) and existing.keys() >= {*key.names, *columns}:
                stage = Stage(database, Plan.of(database, self._table, spec), _SCRATCH)
                stage.create("TEMPORARY")
                stage.load(spec.for_staging(keys.combine_chunks().to_batches()[0]), 0)
                found = stage.look_up(
                    [_as_json(each, existing[each.name].type.base) for each in fields]
                )
        objects = [_object(columns, values) for _, *values in found]
        rows, problems = JSON.parser(fields, strict=True).parse(pa.array(objects, pa.binary()))
        matched = keys.take(pa.array([number for number, *_ in found], pa.int64()))
        both = pa.table([*matched.columns, *rows.flatten()], [*key.names, *columns])
        return both.filter(rows.is_valid()) if problems else both

    def refused(self, rows: pa.RecordBatch) -> dict[int, str]:
        with self._table.transaction() as database:
            plan = self._plan(database)
            self._make_ready(database, replace(plan, spec=replace(plan.spec, own_rows_only=False)))
            stage = Stage(database, plan, _SCRATCH)
            stage.create("TEMPORARY")
            found = stage.refused(self._spec.for_staging(rows))
            database.rollback()
        return found

    def _plan(self, database: Connection) -> Plan:
        """Any types that it has made are committed, so that no other task waits for them."""
        extend_types(database, self._table, self._spec)
        plan = Plan.of(database, self._table, self._spec)
        database.commit()
        return plan

    def _make_ready(self, database: Connection, plan: Plan, previous: str | None = None) -> None:
        """`previous` is the `xmin` of the writer's last rows, as of its mark."""
        table, spec = self._table.identifier, plan.spec
        plan.create(database)
        if spec.overwrite and spec.own_rows_only:
            own = SQL("DELETE FROM {} WHERE xmin::text = {}").format(table, Literal(previous))
            database.execute(own)
            if one(database, SQL("SELECT 1 FROM {} LIMIT 1").format(table)):
                raise ForeignRows(self._table)
        elif spec.overwrite:
            database.execute(SQL("DELETE FROM {}").format(table))
        plan.alter(database)
        database.execute("SET CONSTRAINTS ALL DEFERRED")

    def _apply(self, stage: Stage, count: int) -> None:
        if stage.count() != count:  # a crash of PostgreSQL empties an unlogged table
            raise MillweirError(
                f"PostgreSQL lost the rows staged for {self._table}; run the job again"
            )
        stage.require_unique_key()
        stage.apply(range(count))


def _prefix(batch: Batch) -> str:
    return f"_millweir_stage_{hashlib.sha256(batch.writer.encode()).hexdigest()[:16]}_"


def _as_json(field: pa.Field, kind: str) -> Composable:
    """The column as JSON text that reads back as the value that was written."""
    value = {
        "bytea": "translate(encode({0}, 'base64'), E'\\n', '')",
        "bytea[]": "CASE WHEN {0} IS NOT NULL THEN array(SELECT"
        " translate(encode(each, 'base64'), E'\\n', '') FROM unnest({0}) AS each) END",
    }.get(kind, "{0}::text" if field.type == pa.string() else "{0}")
    return SQL(f"to_json({value})::text").format(Identifier("old", field.name))


def _object(names: Sequence[str], texts: Sequence[str | None]) -> bytes:
    return JSON.encode({n: msgspec.Raw(t or "null") for n, t in zip(names, texts, strict=True)})
