"""Parquet, Delta and PostgreSQL, called as Spark calls them, which needs no JVM."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from millweir.buckets.directory import DirectoryBucket
from millweir.failure import MillweirError
from millweir.tables.sink import Batch
from tests.support.postgres import Database
from tests.support.tables import CHANGES, NUMBERS


def test_only_the_winning_attempts_of_a_new_batch_are_seen(table):
    table.write(0, [])
    table.stage(1, [(99,)])
    assert table.rows() == []
    table.write(1, [(1,)], [(2,), (2,)])
    table.write(1, [(2,)], [(2,), (1,)])
    with pytest.raises(MillweirError, match="back at 0, as from an older checkpoint"):
        table.write(0, [(98,)])
    table.sink(NUMBERS).abort([], Batch("query", 0))
    table.write(0, [(3,)], writer="another query")
    table.write(None, [(4,)], writer="a batch write")
    assert table.rows() == [(1,), (2,), (2,), (3,), (4,)]
    assert not table.leftovers()


def test_a_stale_driver_does_not_disturb_a_later_batch(table):
    table.write(0, [(1,)])
    staged = table.stage(1, [(2,)])
    table.write(0, [(1,)])
    table.sink(NUMBERS).commit([staged], Batch("query", 1))
    assert table.rows() == [(1,), (2,)]


def test_an_aborted_batch_leaves_nothing_and_may_come_again(table):
    table.write(0, [(1,)])
    table.sink(NUMBERS).abort([table.stage(1, [(2,)])], Batch("query", 1))
    assert (table.rows(), table.leftovers()) == ([(1,)], [])
    table.write(1, [(2,)])
    assert table.rows() == [(1,), (2,)]


def test_overwriting_replaces_every_row(table):
    table.write(0, [(1,)], [(2,)])
    table.write(1, [(3,)], overwrite=True)
    assert table.rows() == [(3,)]
    table.write(2, [], overwrite=True)
    assert table.rows() == []


def test_a_sole_writer_replaces_its_own_rows_and_nobody_elses(table):
    alone = {"overwrite": True, "soleWriter": "true"}
    table.write(0, [(1,)], **alone)
    if table.kind == "postgres":
        table.database.execute("VACUUM (FULL, FREEZE)")
    table.write(1, [(2,)], **alone)
    with pytest.raises(MillweirError, match="that this job did not write"):
        table.write(0, [(9,)], writer="a changed query", **alone)
    table.write(None, [(3,)], writer="a person")
    with pytest.raises(MillweirError, match="that this job did not write"):
        table.write(2, [(4,)], **alone)
    assert table.rows() == [(2,), (3,)]


@pytest.mark.parametrize("table", ["parquet"], indirect=True)
def test_a_users_own_parquet_file_is_neither_joined_nor_cut_nor_replaced_by_a_stream(table):
    table.write(0, [(0,)], key="n")
    same, wider = table.directory / "same.parquet", table.directory / "wider.parquet"
    pq.write_table(pa.table({"n": [100]}), same)
    for number in range(1, 11):
        table.write(number, [(number,)], key="n")
    with pytest.raises(MillweirError, match=r"files, such as same\.parquet,"):
        table.write(11, [(1,)], overwrite=True)
    pq.write_table(pa.table({"n": [200], "salary": [1]}), wider)
    with pytest.raises(MillweirError, match="has a column salary"):
        table.write(11, [(200,)], key="n")
    assert [pq.read_table(each).num_columns for each in (same, wider)] == [1, 2]


@pytest.mark.parametrize("table", ["parquet"], indirect=True)
@pytest.mark.parametrize("kind", ["a Delta table", "partitions"])
def test_another_kind_of_table_is_not_overwritten_as_plain_parquet(table, kind):
    rows = pa.table({"n": [1], "day": ["d1"]})
    if kind == "partitions":
        pq.write_to_dataset(rows, table.directory, ["day"])
    else:
        deltalake.write_deltalake(table.directory, rows)
    before = set(table.directory.rglob("*.parquet"))
    with pytest.raises(MillweirError, match=kind):
        table.write(None, [(2,)], overwrite=True)
    assert set(table.directory.rglob("*.parquet")) == before


def test_overwriting_by_key_keeps_one_row_of_each(table):
    table.write(0, [(1,)], key="n")
    table.write(1, [(4,), (4,)], overwrite=True, key="n")
    assert table.rows() == [(4,)]


def test_the_last_change_of_each_key_wins(table):
    keyed = {"schema": CHANGES, "key": "id", "deleteWhen": "gone"}
    table.write(0, [(1, "a", False), (2, "b", None), (3, "c", False), (1, "A", False)], **keyed)
    assert table.rows() == [(1, "A"), (2, "b"), (3, "c")]
    first = [(2, None, True), (3, None, True), (4, "d", False), (9, None, True)]
    table.write(1, first, [(3, "C", False), (4, None, True), (1, None, False)], **keyed)
    assert table.rows() == [(1, None), (3, "C")]
    table.write(2, [(1, None, True), (3, None, True)], **keyed)
    assert table.rows() == []
    with pytest.raises(MillweirError, match="null in its key id"):
        table.write(3, [(None, "x", False)], **keyed)


def test_other_columns_than_the_tables_are_refused(table):
    table.write(0, [(1,)])
    with pytest.raises(MillweirError, match="has no column m"):
        table.write(1, [(2,)], schema=pa.schema({"m": pa.int64()}))
    assert table.rows() == [(1,)]


def test_every_kind_of_value_arrives_as_it_was(table):
    values = {
        pa.string(): 'a "quoted",\n\\.\nline',
        pa.binary(): b"\x00\xff",
        pa.float64(): 0.1 + 0.2,
        pa.bool_(): True,
        pa.decimal128(12, 3): Decimal("-1.250"),
        pa.date32(): date(2010, 12, 1),
        pa.timestamp("us"): datetime(2010, 12, 1, 8, 26, 0, 1),
        pa.timestamp("us", "UTC"): datetime(2010, 12, 1, 8, 26, tzinfo=UTC),
        pa.list_(pa.int32()): [1, None],
        pa.struct({"x": pa.string()}): {"x": "y"},
    }
    schema = pa.schema({"n": pa.int16()} | {f"c{n}": kind for n, kind in enumerate(values)})
    rows = [(1, *values.values()), (2, "", b"", *[None] * 8), (3, *[None] * 10)]
    table.write(0, rows[:1], schema=schema)
    table.write(1, rows[1:], schema=schema)
    assert table.rows() == rows


@pytest.mark.parametrize("table", ["parquet"], indirect=True)
def test_a_parquet_commit_that_was_cut_short_is_finished(table, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(DirectoryBucket, "move", lambda *_: exit())
        table.write(0, [(1,)], [(2,)])
    table.write(0, [(2,), (1,)])
    assert table.rows() == [(1,), (2,)]

    (table.directory / "_millweir/state.json").write_text(json.dumps({"version": 3, "add": 1}))
    with pytest.raises(MillweirError, match="version 3; upgrade millweir"):
        table.write(1, [(3,)])


@pytest.mark.parametrize(("table", "key"), [("delta", ""), ("parquet", "n")], indirect=["table"])
def test_small_files_are_joined(table, key):
    for number in range(25):
        table.write(number, [(number,)], key=key)
    table.write(24, [(99,)], key=key)
    files = (
        deltalake.DeltaTable(table.directory).file_uris()
        if not key
        else table.directory.glob("part*")
    )
    assert len(list(files)) < 10
    assert table.rows() == [(number,) for number in range(25)]


@pytest.mark.parametrize("table", ["postgres"], indirect=True)
def test_an_existing_postgres_table_keeps_its_types_defaults_and_rules(table):
    table.database.execute("CREATE SCHEMA shop")
    columns = "id serial, price numeric CHECK (price > 0), tags text[], took interval"
    table.database.execute(f"CREATE TABLE shop.items ({columns})")
    schema = pa.schema(
        {"price": pa.string(), "tags": pa.list_(pa.string()), "took": pa.duration("us")}
    )
    row = (['a"b\\', None, "NULL"], timedelta(seconds=-1.5))
    table.write(0, [("1.50", *row)], schema=schema, table="shop.items")
    with pytest.raises(MillweirError, match="violates check constraint"):
        table.write(1, [("2", *row)], [("-1", *row)], schema=schema, table="shop.items")
    with pytest.raises(MillweirError, match=r"no unique index on \(price\)"):
        table.write(1, [("2", *row)], schema=schema, table="shop.items", key="price")
    assert table.database.execute("SELECT * FROM shop.items") == [(1, Decimal("1.50"), *row)]


@pytest.mark.parametrize("table", ["postgres"], indirect=True)
def test_a_postgres_databases_own_settings_change_no_value_and_lose_no_commit(table):
    name, server = f"{table.database.name}_latin", table.database.server
    table.database.execute(f"CREATE DATABASE {name} ENCODING 'LATIN1' TEMPLATE template0")
    for setting in ("synchronous_commit = off", "IntervalStyle = sql_standard"):
        table.database.execute(f"ALTER DATABASE {name} SET {setting}")
    database = Database(server, name)
    flushed = "flushed text DEFAULT current_setting('synchronous_commit')"
    database.execute(f"CREATE TABLE t (word text, took interval, {flushed})")
    schema = pa.schema({"word": pa.string(), "took": pa.duration("us")})
    table.write(0, [("café", timedelta(seconds=-2))], schema=schema, into=database.url, table="t")
    found = database.execute("SELECT word, extract(epoch FROM took), flushed FROM t")
    assert found == [("café", -2, "local")]


@pytest.mark.parametrize("table", ["postgres"], indirect=True)
def test_progress_that_a_newer_release_stored_in_postgres_is_refused(table):
    table.write(0, [(1,)])
    table.database.execute("UPDATE _millweir_commits SET version = 3")
    with pytest.raises(MillweirError, match="version 3; upgrade millweir"):
        table.write(1, [(2,)])
    assert table.rows() == [(1,)]


@pytest.mark.parametrize("table", ["postgres"], indirect=True)
def test_rows_that_postgres_lost_from_their_stage_fail_the_batch(table):
    stage = table.stage(0, [(1,)])
    table.database.execute(f"TRUNCATE {stage.name}")  # as its crash does to an unlogged table
    with pytest.raises(MillweirError, match="lost the rows staged"):
        table.sink(NUMBERS).commit([stage], Batch("query", 0))
    table.write(0, [(1,)])
    assert table.rows() == [(1,)]
