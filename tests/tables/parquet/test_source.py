"""Parquet files read back: other programs' directories, and our own tables while they change."""

import json
import pickle
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from millweir.buckets.directory import DirectoryBucket
from millweir.failure import MillweirError
from millweir.tables import data_files
from millweir.tables.kinds import table_source
from millweir.tables.parquet import joining
from millweir.tables.sink import Batch, TaskAttempt
from millweir.tables.source import RowsChanged
from millweir.tables.spec import TableSpec
from tests.support.tables import NUMBERS

PAIRS = pa.schema({"id": pa.int64(), "n": pa.int64()})
ORDERS = pa.schema({"n": pa.int64(), "day": pa.string()})


@pytest.fixture
def source(table):
    return pickle.loads(pickle.dumps(table_source(table.address)))


def test_duckdbs_partitions_are_read_and_pruned_and_can_be_written_to(table, source):
    with pytest.raises(MillweirError, match="there is no Parquet table"):
        source.now()
    rows = [(1, date(2030, 1, 1), "007"), (2, date(2030, 1, 2), "a b/é"), (3, None, "8")]
    arrow = pa.table(list(zip(*rows, strict=True)), ["n", "day", "code"])
    duckdb.from_arrow(arrow).to_parquet(table.place, partition_by=["day", "code"])
    assert table.read_back() == rows
    before = source.now()
    assert table.read_back(source.parts(before, pc.field("day") > date(2030, 1, 1))) == rows[1:2]
    spec = TableSpec(
        arrow.schema, overwrite=True, replaces_partitions=True, partition_by=("day", "code")
    )
    table.change(Batch("once", None), spec, [new := (4, *rows[1][1:])])
    assert table.read_back() == [rows[0], rows[2], new]
    with pytest.raises(MillweirError, match="read it as a batch"):
        source.added(before, source.now())


def test_sparks_files_are_read_with_all_their_columns_but_not_its_failed_batches(table):
    (log := table.directory / "_spark_metadata").mkdir(parents=True)
    far = datetime(9999, 1, 1, tzinfo=UTC)
    as_spark = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"n": pa.array([1], pa.int32())}), table.directory / "a")
    pq.write_table(pa.table({"n": [2**40], "at": [far]}), table.directory / "b", **as_spark)
    pq.write_table(pa.table({"n": [9]}), table.directory / "failed")
    entries = [json.dumps({"path": f"file:///somewhere/{name}"}) for name in "ab"]
    (log / "0").write_text("\n".join(["v1", *entries]))
    assert table.read_back() == [(1, None), (2**40, far)]


def test_a_partitions_type_is_kept_and_what_a_directory_cannot_name_is_refused(table):
    row = {"n": 1, "ok": True, "at": datetime(2030, 1, 1, tzinfo=UTC), "price": Decimal("1.50")}
    columns = pa.Table.from_pylist([row | {"text": ""}]).schema
    spec = TableSpec(columns, partition_by=tuple(columns.names[1:]))
    table.change(Batch("w", 0), spec, [])
    assert table.rows() == []
    for text, complaint in [("", "nullif"), ("x" * 256, "longer than the 255 bytes")]:
        with pytest.raises(MillweirError, match=complaint):
            table.change(Batch("w", 1), spec, [(*row.values(), text)])
    table.change(Batch("w", 1), spec, rows := [(*row.values(), "007")])
    assert table.read_back() == rows
    assert len(list(table.directory.rglob("*.parquet"))) == 1
    wider = TableSpec(pa.schema({"n": pa.int64(), "more": pa.int64()}))
    table.change(Batch("w", 2), wider, [(2, 3)])
    assert table.read_back() == [(*rows[0], None), (2, None, None, None, None, 3)]
    for name, kind in [("x", pa.float64()), ("_x", pa.int64())]:
        with pytest.raises(MillweirError, match=name):
            table.sink(NUMBERS.append(pa.field(name, kind)), partitionBy=name)


def test_a_stream_gets_the_same_parts_and_rows_after_joins_new_columns_and_a_backfill(
    table, source, monkeypatch
):
    monkeypatch.setattr(joining, "MAX_SMALL_FILES", 3)
    seen, last = [], None
    for number in range(36):
        columns = ORDERS if number < 20 else ORDERS.append(pa.field("m", pa.int64()))
        rows = [(number, "ab"[number % 2], number)[: len(columns)]]
        table.change(Batch("w", number), TableSpec(columns, partition_by=("day",)), rows)
        now = source.now()
        seen.append((last, now, source.added(last, now) if last else None, source.parts(now)))
        last = now
    expected = table.read_back()
    backfill = TableSpec(ORDERS, overwrite=True, replace_where="day = 'a' OR n = 35")
    table.change(Batch("once", None), backfill, [(99, "a")])
    table.change(Batch("w", 36), TableSpec(ORDERS), [(36, "b")])
    for number in (0, 1, 7, 21, 35):
        after, until, added, parts = seen[number]
        assert source.parts(until) == parts
        assert table.read_back(parts) == expected[: number + 1]
        assert not after or source.added(after, until) == added
    assert table.read_back(source.added(seen[0][1], last)) == expected[1:]
    with pytest.raises(RowsChanged, match="commit 37"):
        source.added(last, source.now())
    assert table.read_back(source.added(last, source.now(), skip_changes=True)) == [(36, "b", None)]


def test_new_keys_are_streamed_once_and_changed_ones_are_not(table, source):
    positions, spec = [], TableSpec(PAIRS, ("id",))
    for number in range(3):
        table.change(Batch("w", number), spec, [(number, 0)])
        positions.append(source.now())
    assert table.read_back(source.parts(positions[0])) == [(0, 0)]
    new = source.added(*positions[:2])
    assert table.read_back(new) == [(1, 0)]
    table.change(Batch("w", 3), spec, [(0, 1)])
    with pytest.raises(RowsChanged):
        source.added(positions[2], source.now())
    assert table.read_back(source.parts(positions[2])) == [(0, 1), (1, 0), (2, 0)]
    with pytest.raises(MillweirError, match="keeps no old versions"):
        table.read_back(new)


def test_a_read_goes_on_when_its_file_is_joined_under_it(table, source, monkeypatch):
    monkeypatch.setattr(joining, "MAX_SMALL_FILES", 2)
    monkeypatch.setattr(data_files, "ROW_GROUP_BYTES", 400_000)
    sink, batch = table.sink(NUMBERS), Batch("w", 0)
    table.write(0, [(-1,)], writer="first")
    rows = iter([pa.record_batch([pa.arange(0, 300_000)], NUMBERS)])
    sink.commit([sink.stage(rows, TaskAttempt(batch, 0, 0))], batch)
    batches = source.read(source.parts(source.now())[1], NUMBERS)
    first = next(batches)
    table.write(1, [(-2,)], writer="w")
    assert len(list(table.directory.glob("*.parquet"))) == 2
    assert pa.concat_batches([first, *batches])["n"] == pa.arange(0, 300_000)


def test_a_commit_whose_writer_died_is_read_whole(table, source, monkeypatch):
    table.write(0, [(1,)], [(2,)])
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(DirectoryBucket, "move", lambda *_: exit())
        table.write(1, [(3,)], overwrite=True)
    assert table.read_back(parts := source.parts(at := source.now())) == [(3,)]
    table.write(2, [(4,)])
    assert source.parts(at) == parts


def test_a_table_that_was_made_anew_is_noticed(table, source):
    table.write(0, [(1,)])
    before = source.now()
    table.drop()
    table.write(0, [(1,)])
    table.write(1, [(2,)])
    with pytest.raises(MillweirError, match="made anew"):
        source.added(before, source.now())
    with pytest.raises(MillweirError, match="upgrade millweir"):
        source.parts('{"version": 2}')
