"""A table of each kind, written as Spark writes it and read as another program reads it."""

import os
import shutil
from pkgutil import resolve_name

import duckdb
import pyarrow as pa
import pytest
from pyarrow import dataset, fs

from millweir.buckets.opening import open_bucket
from millweir.pipelines.options import Options
from millweir.pipelines.sinks.choice import sink_of
from millweir.tables.address import TableAddress
from millweir.tables.kinds import table_sink, table_source
from millweir.tables.sink import Batch, TaskAttempt
from tools.peer import seaweed

NUMBERS = pa.schema({"n": pa.int64()})


CHANGES = pa.schema({"id": pa.int64(), "Name it": pa.string(), "gone": pa.bool_()})


class Table:
    """A subclass gives `read`, the outside reader. `variant` is a key of `KINDS`."""

    def __init__(self, variant, request):
        self.kind, _, store = variant.partition("-")
        self.s3 = request.getfixturevalue("s3") if store else None
        self.directory = request.getfixturevalue("tmp_path") / f"a {self.kind} table"
        self.options = {"into": f"{self.kind}:{self.place}"}

    def read(self):
        """All rows, as Arrow."""
        raise NotImplementedError

    @property
    def place(self):
        return f"{self.s3.url}/a table" if self.s3 else str(self.directory)

    @property
    def address(self):
        named = (self.options.get(name) for name in ("into", "table", "catalog", "warehouse"))
        return TableAddress(*named)

    def bucket(self):
        """Past the faults of `s3`."""
        options = {"aws_endpoint": self.s3.server.endpoint} if self.s3 else {}
        return open_bucket(self.place, "the test", options)

    def rows(self):
        """As another reader sees them."""
        return in_order(tuple(row.values()) for row in self.read().to_pylist())

    def read_back(self, parts=None):
        """By millweir's own reader: these parts, or all."""
        source = table_source(self.address)
        columns = source.columns(at := source.now())
        parts = source.parts(at) if parts is None else parts
        batches = [rows for part in parts for rows in source.read(part, columns)]
        return in_order(tuple(row.values()) for rows in batches for row in rows.to_pylist())

    def exists(self):
        return any(self.bucket().list()) if self.s3 else self.directory.exists()

    def types(self):
        """By column, as DuckDB names them."""
        rows = duckdb.from_arrow(self.read())
        return {
            name: str(kind).lower() for name, kind in zip(rows.columns, rows.types, strict=True)
        }

    def leftovers(self):
        return list(self.bucket().list("_millweir/staged"))

    def back_up(self):
        """Returns what puts the copy back."""
        bucket = self.bucket()
        copy = {each.key: bucket.get(each.key).data for each in bucket.list()}

        def restore():
            self.drop()
            for key, data in copy.items():
                bucket.put(key, data)

        return restore

    def drop(self):
        if self.s3:
            self.bucket().delete([each.key for each in self.bucket().list()])
        else:
            shutil.rmtree(self.directory)

    def change(self, batch, spec, rows=()):
        """As a connector does, which can say more than Spark's options."""
        sink = table_sink(self.address, spec)
        schema = (
            spec.columns.append(pa.field("gone", pa.bool_())) if spec.delete_when else spec.columns
        )
        rows = [dict(zip(schema.names, row, strict=True)) for row in rows]
        batches = iter([pa.RecordBatch.from_pylist(rows, schema)] if rows else [])
        staged = sink.stage(batches, TaskAttempt(batch, 0, 0))
        sink.commit([staged] if staged else [], batch)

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


class ParquetTable(Table):
    """DuckDB reads a directory, and pyarrow a bucket."""

    def _relation(self):
        return duckdb.sql(f"FROM '{self.directory}/**/*.parquet'")

    def read(self):
        if not self.s3:
            return self._relation().to_arrow_table()
        store = fs.S3FileSystem(
            access_key=seaweed.ACCESS_KEY,
            secret_key=seaweed.SECRET_KEY,
            region=seaweed.REGION,
            endpoint_override=self.s3.server.endpoint,
        )
        path = self.place.removeprefix("s3://")
        return dataset.dataset(path, filesystem=store, partitioning="hive").to_table()

    def rows(self):
        return super().rows() if self.s3 else in_order(self._relation().fetchall())


class PostgresTable(Table):
    sql_name = '"the ""%s"" {table}"'

    def __init__(self, variant, request):
        super().__init__(variant, request)
        self.database = request.getfixturevalue("postgres")
        self.options = {"into": self.database.url, "table": 'the "%s" {table}'}

    def rows(self):
        return in_order(self.database.execute(f"SELECT * FROM {self.sql_name}"))

    def exists(self):
        return self.database.execute("SELECT to_regclass(%s)", [self.sql_name]) != [(None,)]

    def types(self):
        query = "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE"
        query += " attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        return dict(self.database.execute(query, [self.sql_name]))

    def leftovers(self):
        return self.database.execute("SELECT 1 FROM pg_tables WHERE tablename ~ 'stage'")

    def back_up(self):
        dump = self.database.dump()
        fresh = "DROP SCHEMA public CASCADE; CREATE SCHEMA public;"
        return lambda: self.database.execute(fresh + dump)

    def drop(self):
        self.database.execute(f"DROP TABLE {self.sql_name}")


KINDS = {
    "parquet": "tests.support.tables:ParquetTable",
    "parquet-s3": "tests.support.tables:ParquetTable",
    "delta": "tests.support.delta:DeltaTable",
    "delta-s3": "tests.support.delta:DeltaTable",
    "iceberg": "tests.support.iceberg_table:IcebergTable",
    "iceberg-s3": "tests.support.iceberg_table:IcebergTable",
    "postgres": "tests.support.tables:PostgresTable",
}
"""What tests/tables holds to one contract. One that ends in -s3 is in the fixture `s3`."""
LAKES = pytest.mark.parametrize("table", sorted(KINDS.keys() - {"postgres"}), indirect=True)


def table_of(variant, request):
    return resolve_name(KINDS[variant])(variant, request)


def in_order(rows):
    return sorted(rows, key=lambda row: [(each is not None, each) for each in row])


@pytest.fixture(params=["parquet", "delta", "postgres"])
def table(request):
    return table_of(request.param, request)


@pytest.fixture
def synced(monkeypatch):
    """The inodes that were given to fsync."""
    inodes, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: inodes.add(os.fstat(file).st_ino) or fsync(file))
    return inodes
