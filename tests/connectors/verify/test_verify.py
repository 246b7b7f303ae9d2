"""`millweir connector verify`, on sinks that are damaged by hand while writes go on."""

import json
import random
import threading
from contextlib import contextmanager

import deltalake
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from millweir.client import records
from millweir.client.cluster import Cluster
from millweir.connectors.verify.source_table import SourceTable
from millweir.records.build import Record
from tests.connectors.postgres.test_values import TYPES, VALUES
from tests.support.sink_connector import KINDS
from tests.support.waiting import wait_until


def verify(shop, sink, *flags):
    status, out, err = shop.cli.run("connector", "verify", shop.file, sink, "-o", "json", *flags)
    assert status != 1, err
    report = json.loads(out)
    assert status == {"equal": 0, "different": 3, "undecided": 4}[report["result"]]
    return report


def found(report):
    return sorted((k["problem"], *k["key"].values(), *k["columns"]) for k in report["keys"])


def start(shop, *sinks):
    shop.start()
    for name in sinks:
        wait_until(lambda n=name: (now := shop.status(n)) and now.records, f"{name} to copy")


def damage(shop, kind, column, changed, gone, copied):
    """Rows are chosen by `column`. One gets another `note`, one goes, and one comes twice."""
    if kind == "postgres":
        shop.database.execute(f"UPDATE copy SET note = 'x' WHERE {column} = %s", [changed])
        shop.database.execute(f"DELETE FROM copy WHERE {column} = %s", [gone])
        shop.database.execute("ALTER TABLE copy DROP CONSTRAINT IF EXISTS copy_pkey")
        shop.database.execute(f"INSERT INTO copy SELECT * FROM copy WHERE {column} = %s", [copied])
        return

    def damaged(rows):
        notes = pc.if_else(pc.equal(rows[column], changed), "x", rows["note"])
        rows = rows.set_column(rows.column_names.index("note"), "note", notes)
        twice = rows.filter(pc.field(column) == copied)
        return pa.concat_tables([rows.filter(pc.field(column) != gone), twice])

    if kind == "delta":
        table = deltalake.DeltaTable(shop.directory / kind)
        rows = pa.table(table.scan()).cast(pa.schema(table.schema().to_arrow()))
        deltalake.write_deltalake(table, damaged(rows), mode="overwrite")
    for path in (shop.directory / kind).glob("*.parquet") if kind == "parquet" else ():
        pq.write_table(damaged(pq.read_table(path)), path)


@contextmanager
def writing(database, *statements):
    """Each statement in turn with a random number, for as long as the block lasts."""
    done = threading.Event()

    def write():
        with database.connect(autocommit=True) as connection:
            while not done.wait(0.02):
                for each in statements:
                    connection.execute(each, {"n": random.randrange(100, 400)})

    (thread := threading.Thread(target=write)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("kind", KINDS)
def test_damage_is_named_and_writes_raise_no_alarm(shop, kind):
    shop.database.execute(
        'CREATE TABLE t (name text COLLATE "und-x-icu", n int, note text, hits int DEFAULT 0,'
        " PRIMARY KEY (name, n));"
        "INSERT INTO t SELECT (ARRAY['a', 'B', 'é'])[n % 3 + 1], n, repeat('.', 300)"
        " FROM generate_series(1, 3000) n"
    )
    shop.source("t")
    sink = shop.sink(kind, f"{shop.name}.public.t")
    start(shop, sink)
    with writing(
        shop.database,
        "UPDATE t SET hits = hits + 1 WHERE n IN (99, %(n)s)",
        "DELETE FROM t WHERE n = %(n)s",
        "INSERT INTO t VALUES ('new', %(n)s) ON CONFLICT DO NOTHING",
    ):
        report = verify(shop, sink)
        assert (report["result"], report["source"]) == ("equal", "the table public.t")
        assert report["changed_meanwhile"]
        assert report["sink_rows"] == report["source_rows"] > 2700
        shop.do("pause", sink)
        wait_until(lambda: (r := verify(shop, sink))["records_behind"] and r, "some lag")
        behind = verify(shop, sink)
        assert (behind["result"], behind["keys"]) == ("undecided", [])
        damage(shop, kind, "n", 1, 2, 3)
        report = verify(shop, sink)
    assert report["result"] == "different"
    assert found(report) == [
        ("changed", "B", "1", "note"),
        ("extra", "a", "3"),
        ("missing", "é", "2"),
    ]


def test_damage_is_found_in_a_sink_that_keeps_running(shop):
    shop.database.execute("CREATE TABLE t (n int PRIMARY KEY, total numeric, at timestamptz)")
    shop.database.execute("INSERT INTO t SELECT n, 1.0, now() FROM generate_series(1, 400) n")
    shop.source("t")
    sink = shop.sink("postgres", f"{shop.name}.public.t")
    start(shop, sink)
    shop.database.execute(
        "UPDATE copy SET total = 1.00 WHERE n = 1; INSERT INTO copy VALUES (0);"
        "UPDATE copy SET at = at + '1 microsecond', total = NULL WHERE n = 2"
    )
    with writing(shop.database, "UPDATE t SET total = total + 1 WHERE n = %(n)s"):
        changed = [("changed", "1", "total"), ("changed", "2", "total", "at")]
        assert found(verify(shop, sink)) == [*changed, ("extra", "0")]
        assert found(verify(shop, sink, "--ignore-extra")) == changed
        status, out, _ = shop.cli.run("connector", "verify", shop.file, sink, "--max-keys", 1)
    assert status == 3
    assert "0 missing, 1 extra and 2 changed" in out
    assert "--max-keys" in out


def test_a_partitioned_table_without_a_key_is_compared_as_a_multiset(shop):
    shop.database.execute(
        "CREATE TABLE t (n int, note text) PARTITION BY RANGE (n);"
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (200);"
        "CREATE TABLE high PARTITION OF t DEFAULT;"
        + "".join(f"ALTER TABLE {t} REPLICA IDENTITY FULL;" for t in ("t", "low", "high"))
        + "INSERT INTO t SELECT n FROM generate_series(1, 400) n, generate_series(1, 2)"
    )
    shop.source("t")
    sink = shop.sink("postgres", f"{shop.name}.public.t")
    start(shop, sink)
    changes = "INSERT INTO t VALUES (%(n)s)", "UPDATE t SET n = 500 - n WHERE n = %(n)s"
    with writing(shop.database, *changes, "DELETE FROM t WHERE n = %(n)s"):
        assert verify(shop, sink)["result"] == "equal"
        shop.database.execute(
            "DELETE FROM copy WHERE ctid = (SELECT min(ctid) FROM copy WHERE n = 7)"
        )
        report = verify(shop, sink)
    assert report["keys"] == [
        {"problem": "missing", "key": {"n": "7", "note": None}, "columns": [], "rows": 1}
    ]


def test_every_type_is_equal_in_each_sink_from_the_table_and_from_the_topic(shop):
    """Each value has a row of its own, and those that a file can't hold are dead letters."""
    database, kinds = shop.database, list(dict.fromkeys(kind for kind, _, _ in VALUES))
    columns = ", ".join(f"c{at} {kind}" for at, kind in enumerate(kinds))
    database.execute(f"{TYPES} CREATE TABLE t (n int PRIMARY KEY, {columns})")
    with database.connect() as connection:
        for n, (kind, text, _) in enumerate(VALUES):
            insert = f"INSERT INTO t (n, c{kinds.index(kind)}) VALUES (%s, %s)"
            connection.execute(insert, [n, text])
    topic = f"{shop.name}.public.t"
    sinks = [shop.sink(kind, topic, dead_letter_topic=f"{shop.name}-{kind}") for kind in KINDS]
    only_sinks = shop.file.read_text()
    shop.source("t")
    start(shop, *sinks)
    for source in ("the table", "the topic"):
        for sink in sinks:
            report = verify(shop, sink)
            assert report["source"].startswith(source)
            assert (report["changed"], report["extra"]) == (0, 0), found(report)
            assert report["missing"] == report["dead_letters"] < 15
            assert report["source_rows"] == len(VALUES)
        shop.file.write_text(only_sinks)


def test_a_value_that_the_source_sent_wrongly_is_found(shop):
    """The topic and the sink agree here, and only the table knows better."""
    shop.database.execute(
        "CREATE TABLE t (n int PRIMARY KEY, v float8); INSERT INTO t VALUES (1, 0)"
    )
    shop.source("t")
    sink = shop.sink("parquet", f"{shop.name}.public.t")
    start(shop, sink)
    shop.do("pause", shop.name)
    assert verify(shop, sink)["result"] == "equal"
    shop.database.execute("UPDATE t SET v = '-0'")
    report = verify(shop, sink)
    assert (report["result"], found(report)) == ("undecided", [("changed", "1", "v")])
    assert "is paused" in report["doubts"][0]
    shop.do("resume", shop.name)
    shop.until("running", "following")
    assert verify(shop, sink)["result"] == "equal"
    [record] = [
        each for each in shop.broker.records(f"{shop.name}.public.t") if b"-0.0" in each.value
    ]
    with Cluster(shop.broker.bootstrap_servers) as cluster:
        wrong = Record(record.key, record.value.replace(b"-0.0", b"0.0"), headers=record.headers)
        records.write(cluster, f"{shop.name}.public.t", 0, [wrong])
    report = verify(shop, sink)
    assert (report["result"], found(report)) == ("different", [("changed", "1", "v")])


@pytest.mark.parametrize(
    "change", ["TRUNCATE t; INSERT INTO t VALUES (5)", "ALTER TABLE t ADD more int DEFAULT 3"]
)
def test_a_table_that_is_remade_during_the_scan_is_compared_again(shop, monkeypatch, change):
    shop.database.execute("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    shop.source("t")
    sink = shop.sink("postgres", f"{shop.name}.public.t")
    start(shop, sink)
    scan, changes = SourceTable.scan, [change]

    def scan_and_change(*arguments):
        scan(*arguments)
        if changes:  # it would wait for any lock that the scan had kept
            shop.database.execute(f"SET lock_timeout = '20s'; {changes.pop()}")

    monkeypatch.setattr(SourceTable, "scan", scan_and_change)
    report = verify(shop, sink)
    [(count,)] = shop.database.execute("SELECT count(*) FROM t")
    assert (report["result"], report["sink_rows"]) == ("equal", count)


@pytest.mark.parametrize(("kind", "key"), [("parquet", []), ("delta", ["n"]), ("postgres", ["n"])])
def test_a_topic_of_json_is_the_source_if_the_file_has_no_other(shop, topics, kind, key):
    topic = topics.create(2)
    rows = [
        {
            "n": n,
            "note": "a",
            "price": n / 4,
            "at": "2030-01-02T03:04:05.5+01:00",
            "any": [n, "x"][n % 2],
        }
        | {"tags": ["a", None], "part": {"big": 2**60 + n, "ok": True}}
        for n in range(1, 9)
    ]
    topics.send(topic, rows, key=lambda row: str(row["n"]))
    topics.send(topic, [None], key="8")
    sink = shop.sink(kind, topic, key=key)
    start(shop, sink)
    report = verify(shop, sink)
    assert (report["result"], report["source_rows"]) == ("equal", 7 if key else 8), found(report)
    shop.stop()
    damage(shop, kind, "n", 1, 2, 3)
    named = sorted((each["problem"], each["key"]["n"]) for each in verify(shop, sink)["keys"])
    changed = [("changed", "1")] if key else [("extra", "1"), ("missing", "1")]
    assert named == sorted([*changed, ("missing", "2"), ("extra", "3")])


def test_rows_that_are_older_than_the_topic_are_counted_and_not_judged(shop, topics):
    topic = topics.create()
    topics.send(topic, [{"n": n} for n in range(5)])
    sink = shop.sink("parquet", topic)
    assert "run it first" in shop.refusal("verify", shop.file, sink)
    start(shop, sink)
    topics.delete_before(topic, 0, 3)
    report = verify(shop, sink)
    assert (report["result"], report["source_rows"], report["ignored_rows"]) == ("equal", 2, 3)
