"""Partition values and statistics, judged by what delta-rs and DuckDB find with them."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from math import inf, nan

import deltalake
import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from millweir.failure import MillweirError
from millweir.tables.sink import Batch
from millweir.tables.spec import TableSpec
from tests.support.delta import HTTP, ORDERS, read_back
from tests.support.tables import in_order

TIMES = [datetime(1969, 12, 31, 23, 59, 59, 999001), datetime(2030, 1, 31, 8, 0, 0, 999)]
VALUES = {
    pa.int8(): [-128, 127],
    pa.int64(): [-(2**63), 2**53 + 1, 2**63 - 1],
    pa.bool_(): [False, True],
    pa.float32(): [0.10000000149011612, inf],
    pa.float64(): [-inf, 1e-320, 0.1 + 0.2],
    pa.decimal128(9, 8): [Decimal("-1.25"), Decimal("0.00000001")],
    pa.decimal128(38, 2): [Decimal("-" + "9" * 36 + ".99"), Decimal("1" * 20 + ".01")],
    pa.date32(): [date(1, 1, 1), date(9999, 12, 31)],
    pa.timestamp("us"): [*TIMES, datetime.max],
    pa.timestamp("us", "UTC"): [each.replace(tzinfo=UTC) for each in TIMES],
    pa.string(): ["a/b=c %41?#\n'", "..", "null", "x" * 300, "é" * 40, "\U0010ffff" * 40],
}


@pytest.mark.parametrize("partition_by", [(), ("v",)])
@pytest.mark.parametrize("kind", VALUES, ids=str)
def test_pruning_never_drops_a_row(table, kind, partition_by):
    spec = TableSpec(pa.schema({"n": pa.int64(), "v": kind}), partition_by=partition_by)
    rows = list(enumerate([*VALUES[kind], None]))
    for row in rows:
        table.change(Batch("once", None), spec, [row])
    deltalake.DeltaTable(table.place).create_checkpoint()
    assert table.rows() == read_back(table) == rows
    judge = deltalake.DeltaTable(table.place)
    for n, value in rows:
        wanted = (
            pc.field("v").is_null() if value is None else pc.field("v") == pa.scalar(value, kind)
        )
        assert (n, value) in read_back(table, wanted)
        assert judge.to_pyarrow_dataset().to_table(["n"], wanted)["n"].to_pylist() == [n]
        text = (f"{value:f}" if isinstance(value, Decimal) else str(value)).replace("'", "''")
        sql = f"v IS {value}" if isinstance(value, bool) else f"v = '{text}'"
        sql = "v IS NULL" if value is None else sql
        if value != datetime.max:  # DataFusion reads such text in nanoseconds
            assert pa.table(judge.scan(["n"], sql))["n"].to_pylist() == [n]


def test_statistics_are_those_of_the_file(table):
    inner = pa.struct({"x": pa.int32(), "f": pa.float64()})
    columns = pa.schema({"s": pa.string(), "f": pa.float64(), "a.b": pa.int64(), "in": inner})
    rows = [
        ("b", 1.5, 3, {"x": 1, "f": nan}),
        ("y" * 40, -2.0, None, None),
        (None, 0.0, 7, {"f": 1}),
    ]
    table.write(0, rows, schema=columns)
    entry = table.bucket().get(f"_delta_log/{1:020}.json").data.splitlines()
    [added] = [action["add"] for action in map(json.loads, entry) if "add" in action]
    assert json.loads(added["stats"]) == {
        "numRecords": 3,
        "minValues": {"s": "b", "f": -2.0, "a.b": 3, "in": {"x": 1}},
        "maxValues": {"s": "y" * 31 + "z", "f": 1.5, "a.b": 7, "in": {"x": 1}},
        "nullCount": {"s": 1, "f": 0, "a.b": 1, "in": {"x": 2, "f": 1}},
    }
    assert duckdb.read_parquet(f"{table.place}/{added['path']}").count("*").fetchall() == [(3,)]


def test_a_nan_is_found_past_all_numbers(table):
    table.write(0, [(1.0,), (nan,)], schema=pa.schema({"f": pa.float64()}))
    assert table.judge().file_uris(file_pruning_predicate="f > 2")
    assert len(read_back(table, pc.field("f").is_nan())) == 2


def test_files_that_cannot_match_are_passed_over(table):
    spec = TableSpec(ORDERS, partition_by=("day",))
    table.change(Batch("job", 0), spec, [(1, "a"), (None, "a"), (5, "b"), (9, None)])
    assert read_back(table, pc.field("n") > 5) == [(9, None)]
    assert read_back(table, pc.field("day") == "b") == [(5, "b")]
    assert read_back(table, pc.field("day").is_null()) == [(9, None)]
    assert (None, "a") in read_back(table, pc.field("n").is_null())
    assert (None, "a") in read_back(table, pc.field("n").is_null() | (pc.field("n") > 5))


def test_awkward_partitions_in_a_bucket_are_read_whoever_wrote_them(remote):
    theirs = [(n, day) for n, day in enumerate(["a b", "50%", "a/b:é", None])]
    rows = pa.table(list(zip(*theirs, strict=True)), ORDERS)
    deltalake.write_deltalake(remote.place, rows, partition_by="day", storage_options=HTTP)
    ours = [(n + 10, day) for n, day in theirs]
    remote.change(Batch("job", 0), TableSpec(ORDERS), ours)
    assert remote.rows() == read_back(remote) == theirs + ours
    dynamic = TableSpec(ORDERS, overwrite=True, replaces_partitions=True)
    remote.change(Batch("job", 1), dynamic, [(20, "50%"), (21, None)])
    kept = [row for row in theirs + ours if row[1] not in ("50%", None)]
    assert remote.rows() == in_order([*kept, (20, "50%"), (21, None)])


def test_a_partition_that_would_be_read_as_null_is_refused(table):
    with pytest.raises(MillweirError, match=r"take that for null.*nullif\(day, ''\)"):
        table.change(Batch("job", 0), TableSpec(ORDERS, partition_by=("day",)), [(1, "")])
