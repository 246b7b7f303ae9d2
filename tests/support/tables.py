"""A table of each kind, written as Spark writes it and read as another program reads it."""

import os
import shutil

import deltalake
import duckdb
import pyarrow as pa
import pytest

from millweir.pipelines.options import Options
from millweir.pipelines.sinks.choice import sink_of
from millweir.tables.address import TableAddress
from millweir.tables.kinds import table_sink
from millweir.tables.sink import Batch, TaskAttempt

NUMBERS = pa.schema({"n": pa.int64()})


CHANGES = pa.schema({"id": pa.int64(), "Name it": pa.string(), "gone": pa.bool_()})


class Table:
    sql_name = '"the ""%s"" {table}"'

    def __init__(self, kind, request):
        self.kind = kind
        self.directory = request.getfixturevalue("tmp_path") / f"a {kind} table"
        if kind == "postgres":
            self.database = request.getfixturevalue("postgres")
            self.options = {"into": self.database.url, "table": 'the "%s" {table}'}
        else:
            self.options = {"into": f"{kind}:{self.directory}"}

    def rows(self):
        """As another reader sees them."""
        if self.kind == "postgres":
            found = self.database.execute(f"SELECT * FROM {self.sql_name}")
        elif self.kind == "delta":
            read = pa.table(deltalake.DeltaTable(self.directory).scan())
            found = [tuple(row.values()) for row in read.to_pylist()]
        else:
            found = duckdb.read_parquet(f"{self.directory}/**/*.parquet").fetchall()
        return sorted(found, key=lambda row: [(each is not None, each) for each in row])

    def exists(self):
        if self.kind == "postgres":
            return self.database.execute("SELECT to_regclass(%s)", [self.sql_name]) != [(None,)]
        return self.directory.exists()

    def types(self):
        """By column, as PostgreSQL or DuckDB names them."""
        if self.kind == "postgres":
            query = "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE"
            query += " attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
            return dict(self.database.execute(query, [self.sql_name]))
        if self.kind == "delta":
            rows = duckdb.from_arrow(pa.table(deltalake.DeltaTable(self.directory).scan()))
        else:
            rows = duckdb.read_parquet(f"{self.directory}/*.parquet")
        return {
            name: str(kind).lower() for name, kind in zip(rows.columns, rows.types, strict=True)
        }

    def change(self, batch, spec, rows=()):
        """As a connector does, which can say more than Spark's options."""
        sink = table_sink(TableAddress(self.options["into"], self.options.get("table")), spec)
        schema = (
            spec.columns.append(pa.field("gone", pa.bool_())) if spec.delete_when else spec.columns
        )
        rows = [dict(zip(schema.names, row, strict=True)) for row in rows]
        batches = iter([pa.RecordBatch.from_pylist(rows, schema)] if rows else [])
        staged = sink.stage(batches, TaskAttempt(batch, 0, 0))
        sink.commit([staged] if staged else [], batch)

    def leftovers(self):
        if self.kind == "postgres":
            return self.database.execute("SELECT 1 FROM pg_tables WHERE tablename ~ 'stage'")
        return list((self.directory / "_millweir/staged").iterdir())

    def sink(self, schema, overwrite=False, **options):
        options = Options(self.options | options)
        return sink_of(options, schema, overwrite=overwrite, streaming=True)

    def stage(self, number, rows, schema=NUMBERS, writer="query", **options):
        rows = [dict(zip(schema.names, row, strict=True)) for row in rows]
        batches = iter([pa.RecordBatch.from_pylist(rows, schema)] if rows else [])
        return self.sink(schema, **options).stage(batches, TaskAttempt(Batch(writer, number), 0, 0))

    def write(self, number, *tasks, schema=NUMBERS, writer="query", **options):
        staged = [self.stage(number, rows, schema, writer, **options) for rows in tasks]
        self.sink(schema, **options).commit(list(filter(None, staged)), Batch(writer, number))


def back_up(table):
    """Returns what puts the copy back."""
    if table.kind == "postgres":
        dump = table.database.dump()
        fresh = "DROP SCHEMA public CASCADE; CREATE SCHEMA public;"
        return lambda: table.database.execute(fresh + dump)
    copy = shutil.copytree(table.directory, table.directory.with_name("copy"))
    return lambda: shutil.rmtree(table.directory) or copy.rename(table.directory)


@pytest.fixture(params=["parquet", "delta", "postgres"])
def table(request):
    return Table(request.param, request)


@pytest.fixture
def synced(monkeypatch):
    """The inodes that were given to fsync."""
    inodes, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: inodes.add(os.fstat(file).st_ino) or fsync(file))
    return inodes
