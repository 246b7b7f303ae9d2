"""Iceberg's Java library reads what we write, prunes by it, and writes what we must read."""

import json
import subprocess
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pyarrow as pa
import pytest

from millweir.tables.iceberg import expiry, upkeep
from millweir.tables.sink import Batch, Mark
from millweir.tables.source import RowsChanged
from millweir.tables.spec import Alteration, TableSpec
from tests.support.iceberg_table import PAIRS, numbered, together
from tests.support.programs import missing, require
from tools.peer import jars

JARS = [
    "org.apache.iceberg:iceberg-data:1.12.0",
    "org.apache.iceberg:iceberg-parquet:1.12.0",
    "org.apache.iceberg:iceberg-orc:1.12.0",  # iceberg-data loads its classes
    "org.apache.hadoop:hadoop-client-api:3.4.2",  # and Parquet Hadoop's
    "org.apache.hadoop:hadoop-client-runtime:3.4.2",
    "org.xerial:sqlite-jdbc:3.50.3.0",
]

pytestmark = pytest.mark.xdist_group("iceberg-java")


@pytest.fixture(scope="module")
def jvm():
    try:
        path = jars.download("iceberg", JARS) / "*"
    except jars.PeerUnavailable as error:
        missing(str(error))
    source = Path(__file__).with_name("IcebergJudge.java")
    command = [require("java"), *jars.QUICK_JVM, "-cp", path, source]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield process


@pytest.fixture
def java(jvm, table):
    place = {"catalog": str(table.catalog_file), "warehouse": table.place}

    def call(verb, **arguments):
        jvm.stdin.write(json.dumps({"verb": verb, **place, **arguments}).encode() + b"\n")
        jvm.stdin.flush()
        answer = json.loads(jvm.stdout.readline())
        assert "error" not in answer, answer["error"]
        return (
            sorted(answer["result"], key=lambda row: row[0]) if verb == "rows" else answer["result"]
        )

    return call


def where(column, relation, value):
    return {"type": relation, "term": column, "value": value}


def test_java_reads_every_type_and_would_write_the_same_bounds(table, java):
    cases = [
        (pa.bool_(), True, "true"),
        (pa.int8(), -8, -8),
        (pa.uint32(), 2**32 - 1, 2**32 - 1),
        (pa.uint64(), 2**64 - 1, "18446744073709551615"),
        (pa.float32(), -1.5, "-1.5"),
        (pa.float64(), float("nan"), "NaN"),
        (pa.decimal128(4, 2), Decimal("-1.28"), "-1.28"),
        (pa.decimal128(18, 0), Decimal(128), "128"),
        (pa.decimal256(50, 0), Decimal(10**45), str(10**45)),
        (pa.date32(), -800_000, "-0221-09-04"),
        (pa.time32("ms"), time(1, 2, 3, 4000), "01:02:03.004"),
        (pa.timestamp("s"), datetime(1969, 12, 31, 23, 59, 59), "1969-12-31T23:59:59"),
        (pa.timestamp("us", "+01:00"), 1, "1970-01-01T00:00:00.000001Z"),
        (pa.timestamp("ns"), 1, "1970-01-01T00:00:00.000000001"),
        (pa.duration("ms"), 1500, "PT1.500S"),
        (pa.large_string(), "é" * 40, "é" * 40),
        (pa.binary(), b"\x01" * 20, "01" * 20),
        (pa.binary(2), b"\xff\0", "ff00"),
        (pa.uuid(), UUID(int=2**127), str(UUID(int=2**127))),
        (pa.list_(pa.struct({"a b": pa.int16()})), [{"a b": 1}, None], [[1], None]),
        (pa.map_(pa.string(), pa.list_(pa.int64())), [("k", [1])], [["k", [1]]]),
        (pa.struct({"x": pa.struct({"y": pa.string()})}), {"x": {"y": "z"}}, [["z"]]),
    ]
    kinds, values, expected = zip(*cases, strict=True)
    columns = pa.schema({"id": pa.int64()} | {f"c {n}": kind for n, kind in enumerate(kinds)})
    nulls = [None] * len(cases)
    table.change(numbered(0), TableSpec(columns), [(1, *values), (2, *nulls)])
    assert java("rows") == [[1, *expected], [2, *nulls]]
    java("check")
    assert java("files", filter={"type": "is-nan", "term": "c 5"}) == 1
    assert java("files", filter={"type": "is-nan", "term": "c 4"}) == 0
    assert java("files", filter=where("c 6", "gt", "-1.28")) == 0
    assert java("files", filter=where("c 21.x.y", "eq", "z")) == 1


@pytest.mark.parametrize("partitions", [(), ("u",)])
def test_java_finds_uuids_on_both_sides_of_its_sign_bits(table, java, partitions):
    spec = TableSpec(pa.schema({"u": pa.uuid()}), partition_by=partitions)
    batches = [(1, 2**128 - 1), (2**100, 2**100 + 2**63)]
    for number, ids in enumerate(batches):
        table.change(numbered(number), spec, [(UUID(int=each),) for each in ids])
    found = [java("files", filter=where("u", "eq", str(UUID(int=n)))) for n in sum(batches, ())]
    assert found == ([1, 1, 1, 1] if partitions else [1, 1, 2, 2])


def test_rows_are_in_the_partitions_where_java_looks_for_them(table, java):
    columns = {"id": pa.int64(), "the name": pa.string(), "price": pa.decimal128(9, 2)}
    columns |= {"u": pa.uuid(), "day": pa.date32()}
    columns |= dict.fromkeys(["ts", "a", "b", "c"], pa.timestamp("us", "UTC"))
    entries = ("bucket(16, id)", "the name", "truncate(2, the name)", "bucket(4, the name)", "day")
    entries += ("day(ts)", "hours(a)", "month(b)", "YEAR(c)", "ts", "bucket(8, u)", "u", "price")
    entries += ("truncate(10, id)", "truncate(50, price)", "bucket(4, price)", "bucket(4, a)")
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    times = [epoch + timedelta(microseconds=n) for n in (-1, 0, -86_400 * 10**6, 2 * 10**15)]
    times.append(epoch - timedelta(days=1, microseconds=-1))
    rows = [
        (n - 1, f"é/{n} %", Decimal(n - 2) / 4, UUID(int=n), date(1969, 12, n + 1), *[at] * 4)
        for n, at in enumerate(times)
    ]
    spec = TableSpec(pa.schema(columns), ("id",), partition_by=entries)
    table.change(numbered(0), spec, [*rows, (9, *[None] * 8)])
    table.change(numbered(1), spec, rows[:1])
    java("check")
    assert [row[0] for row in java("rows")] == [-1, 0, 1, 2, 3, 9]
    assert java("files", filter=where("id", "eq", 2)) == 1
    assert [row[0] for row in java("rows", filter=where("ts", "lt", epoch.isoformat()))] == [
        -1,
        1,
        3,
    ]


def test_java_follows_renames_drops_and_wider_types_without_a_rewrite(table, java):
    old = {
        "id": pa.int32(),
        "a": pa.string(),
        "b": pa.string(),
        "s": pa.struct({"x": pa.float32()}),
    }
    table.change(numbered(0), TableSpec(pa.schema(old)), [(1, "a", "b", {"x": 0.5})])
    [first] = table.files()
    inner = pa.struct({"x": pa.float64(), "y": pa.int32()})
    new = pa.schema({"id": pa.int64(), "z": pa.string(), "s": inner, "b": pa.int32()})
    spec = TableSpec(new, alteration=Alteration({"a": "z"}, frozenset("b")))
    table.change(numbered(1), spec, [(2**40, "Z", {"x": 0.1, "y": 1}, 7)])
    assert java("rows") == [[1, "a", ["0.5", None], None], [2**40, "Z", ["0.1", 1], 7]]
    assert first in table.files()
    assert java("files", filter=where("id", "gt", 1)) == 1
    table.change(
        numbered(2), TableSpec(pa.schema({"id": pa.int64(), "b": pa.float64()})), [(3, 0.5)]
    )
    assert [row[3] for row in java("rows")] == [None, "0.5", "7.0"]
    assert table.read_back() == table.rows()


def test_javas_delete_files_are_applied_by_reads_and_by_upserts(table, java):
    table.change(numbered(0), TableSpec(PAIRS), [(1, 0), (2, 0), (3, 0), (4, 0)])
    source = table.source()
    start = source.now()
    java("delete_positions")
    java("delete_equal", id=3)
    table.change(numbered(1), TableSpec(PAIRS), [(3, 1)])
    assert table.read_back() == [(2, 0), (3, 1), (4, 0)]
    assert table.sink(PAIRS).count() == 3
    with pytest.raises(RowsChanged):
        source.added(start, source.now())
    table.change(numbered(2), TableSpec(PAIRS, ("id",)), [(4, 2)])
    assert java("rows") == [[2, 0], [3, 1], [4, 2]]
    table.change(numbered(3), TableSpec(PAIRS, overwrite=True), [(3, 3)])
    assert table.rows() == [(3, 3)]  # pyiceberg would refuse an equality delete that was left


def test_a_java_rest_catalog_takes_our_commits_and_our_marks_outlive_its_upkeep(
    table, java, monkeypatch, caplog
):
    monkeypatch.setattr(upkeep, "COMMITS_A_ROUND", 6)
    monkeypatch.setattr(expiry, "MAX_LISTED_SNAPSHOTS", 3)
    table.options["catalog"] = f"http://127.0.0.1:{java('serve')}"
    start = None
    for number in range(7):
        table.change(numbered(number), TableSpec(PAIRS), [(number, 0)])
        start = start or table.source().now()
    assert (java("files"), caplog.text) == (1, "")
    assert table.read_since(start) == [(number, 0) for number in range(1, 7)]
    [history] = table.directory.rglob("00000000-*.json")
    assert java("rows", metadata=str(history)) == [[number, 0] for number in range(6)]

    wider = TableSpec(PAIRS.append(pa.field("m", pa.int32())), ("id",))
    table.change(Batch("another", 0), wider, [(0, 1, 2)])
    java("rewrite_manifests")
    java("expire")
    assert table.sink(PAIRS).marks("job") == {"job": Mark(6, "at 6"), "another": Mark(0)}
    for number in (6, 7):
        table.change(numbered(number), TableSpec(PAIRS), [(number, 0)])
    assert java("rows") == [[0, 1, 2], *([number, 0, None] for number in range(1, 8))]


@pytest.mark.soak
def test_jobs_share_a_java_rest_catalog(table, java):
    table.options["catalog"] = f"http://127.0.0.1:{java('serve')}"
    together(table, 2, 15)
    assert len(java("rows")) == 30
