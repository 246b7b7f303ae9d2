"""Sinks into buckets and Iceberg catalogs. pyarrow, delta-rs and pyiceberg read the tables."""

import json
import random
from contextlib import ExitStack
from pathlib import Path

import msgspec
import pyarrow as pa
import pytest

from millweir.client import records
from millweir.client.cluster import Cluster
from millweir.client.ranges import fetching
from millweir.connectors import ledger
from millweir.connectors.config import read_connectors
from millweir.connectors.sinks import backlog
from millweir.connectors.sinks.kinds import IcebergSink
from millweir.connectors.sinks.target import Target
from millweir.connectors.verify.sink_table import _ParquetFiles
from millweir.failure import MillweirError
from millweir.tables.parquet.state import load_state
from millweir.tables.sink import Batch
from millweir.tables.spec import TableSpec
from millweir.testing.reserved_port import ReservedPort
from tests.cli.conftest import Cli
from tests.support.s3 import DENY, FAIL, FAIL_AFTER, LOSE_REPLY
from tests.support.sink_connector import IN_BUCKETS, keys_for
from tests.support.tables import table_of
from tests.support.waiting import wait_until
from tools.peer import seaweed

DAY_MS = 86_400_000


def verify(sink, tmp_path, capsys):
    lines = (f"{key} = {json.dumps(value)}" for key, value in sink.keys.items())
    (file := tmp_path / "sink.toml").write_text("\n".join([f"[sinks.{sink.name}]", *lines]))
    cli = Cli(sink.bootstrap, capsys)
    status, out, err = cli.run("connector", "verify", file, sink.name, "-o", "json")
    assert status != 1, err
    return json.loads(out)


def partitions_and_retention(table):
    if table.kind == "parquet":
        files = [each.key for each in table.bucket().list() if each.key.endswith(".parquet")]
        return {key.split("=")[0] for key in files}, load_state(table.bucket())[0].keep_ms
    if table.kind == "delta":
        metadata = table.judge().metadata()
        kept = metadata.configuration["delta.deletedFileRetentionDuration"].split()
        unit_ms = {"second": 1000, "hour": DAY_MS // 24, "day": DAY_MS}[kept[2].rstrip("s")]
        return set(metadata.partition_columns), int(kept[1]) * unit_ms
    loaded = table.load()
    keep_ms = int(loaded.properties["history.expire.max-snapshot-age-ms"])
    return {field.name for field in loaded.spec().fields}, keep_ms


@pytest.mark.parametrize("kind", IN_BUCKETS)
def test_a_partitioned_table_in_a_bucket_follows_upserts_and_is_verified(
    topics, sink_to, kind, tmp_path, capsys
):
    topic = topics.create(2)
    settings = {"key": ["id"], "partition_by": ["shop"], "keep_snapshots_days": 2}
    sink = sink_to(kind, topic, **settings)

    def send(*rows):
        values = [{"id": id, "n": n, "shop": shop} for id, n, shop in rows]
        topics.send(topic, values, key=lambda row: str(row["id"]))

    send((1, 1, "a"), (2, 2, "a"), (3, 3, "b"))
    sink.copy()
    send((1, 10, "b"), (4, 4, "c"))
    topics.send(topic, [None], key="3")
    assert sink.rows() == [(1, 10, "b"), (2, 2, "a"), (4, 4, "c")]
    assert partitions_and_retention(sink.table) == ({"shop"}, 2 * DAY_MS)
    report = verify(sink, tmp_path, capsys)
    assert (report["result"], report["sink_rows"]) == ("equal", 3)

    columns = pa.schema({"id": pa.int64(), "n": pa.int64(), "shop": pa.string()})
    sink.table.change(Batch("by-hand", None), TableSpec(columns, ("id",)), [(2, 7, "a")])
    [wrong] = verify(sink, tmp_path, capsys)["keys"]
    assert (wrong["problem"], wrong["key"], wrong["columns"]) == ("changed", {"id": "2"}, ["n"])

    send((5, 5, "a"))
    with pytest.raises(MillweirError, match=r"partitioned by shop, and (partition_by|this write)"):
        sink.copy(partition_by=["n"])


def test_empty_text_in_a_partition_is_a_dead_letter(topics, sink_to):
    topic, dead = topics.create(), topics.create()
    topics.send(topic, [{"n": 1, "shop": ""}, {"n": 2, "shop": "a"}])
    sink = sink_to("delta", topic, partition_by=["shop"])
    with pytest.raises(MillweirError, match=r"offset 0 .* shop is empty text"):
        sink.copy()
    assert sink.rows(dead_letter_topic=dead) == [(2, "a")]
    assert [json.loads(each.value())["n"] for each in topics.read(dead)] == [1]


def test_a_sink_that_reads_ahead_stores_all_before_a_misfit_and_follows_columns(
    topics, sink_to, monkeypatch
):
    monkeypatch.setattr(backlog, "MAX_BYTES", 1)
    topic, dead = topics.create(), topics.create()
    for part in range(4):  # each is more than one fetch
        rows = [
            {"n": n, "pad": "x" * 100_000, f"c{part}": n} for n in range(part * 9, part * 9 + 9)
        ]
        topics.send(topic, [*rows, *[b"no JSON"] * (part == 2)])
    monkeypatch.setattr(fetching, "_MAX_FETCH_BYTES", 1)
    sink = sink_to("iceberg", topic)
    with pytest.raises(MillweirError, match="at offset 27 "):
        sink.copy()
    assert 18 <= len(sink.table.rows()) <= 27
    sink.copy(dead_letter_topic=dead)
    stored = sink.table.read().sort_by("n").to_pylist()
    assert [(row["n"], row[f"c{row['n'] // 9}"]) for row in stored] == [(n, n) for n in range(36)]
    assert len(sink.table.load().snapshots()) >= 4


def test_a_sink_that_has_caught_up_waits_though_its_topic_is_busy(topics, sink_to, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_BYTES", 1)
    monkeypatch.setattr(fetching, "_MAX_FETCH_BYTES", 1)
    topic, commit, commits = topics.create(), Target.commit, []
    for n in range(3):
        topics.send(topic, [{"n": n, "pad": "x" * 200_000}])

    def while_more_comes(*arguments):
        commits.append(topics.send(topic, [{"n": -1}]))
        assert len(commits) <= 3
        return commit(*arguments)

    monkeypatch.setattr(Target, "commit", while_more_comes)
    assert [row[0] for row in sink_to("parquet", topic).rows()] == [0, 1, 2]
    assert len(commits) > 1


def test_verify_fetches_again_only_the_parquet_files_that_a_commit_touched(topics, sink_to):
    topic = topics.create()
    sink = sink_to("parquet-s3", topic, key=["id"], partition_by=["shop"])
    topics.send(topic, [{"id": 1, "n": 1, "shop": "a"}, {"id": 2, "n": 2, "shop": "b"}])
    sink.copy()
    with ExitStack() as stack:
        files = _ParquetFiles(sink.table.address, stack)
        files.fetch()
        topics.send(topic, [{"id": 1, "n": 3, "shop": "a"}])
        sink.copy()
        sink.table.s3.requests.clear()
        assert sorted(n for rows in files.fetch().read() for n in rows["n"]) == ["2", "3"]
    fetched = [each.target for each in sink.table.s3.requests if each.target.endswith(".parquet")]
    assert fetched and all("shop=a" in target for target in fetched)


@pytest.mark.parametrize(
    "kind", [*(pytest.param(k, marks=pytest.mark.soak) for k in IN_BUCKETS[:2]), IN_BUCKETS[2]]
)
def test_each_row_comes_once_through_kills_and_a_faulty_store(runner, topics, kind, request):
    topic, table, chance = topics.create(2), table_of(kind, request), random.Random(kind)
    runner.configure("sinks", topic=topic, interval_seconds=0.1, **keys_for(table))
    sent, writes_left = 0, 0

    def fault(request):
        nonlocal writes_left
        if request.method == "PUT" and (writes_left := writes_left - 1) == 0:
            runner.kill()  # and the store still carries the request out
            return None
        return chance.choice([FAIL, FAIL_AFTER, LOSE_REPLY, *[None] * 27])

    def has_died():
        nonlocal sent
        topics.send(topic, [{"n": n} for n in range(sent, sent + 10)])
        sent += 10
        return runner.process.poll() is not None

    with table.s3.faulty(fault):
        for _ in range(2 if kind == "iceberg-s3" else 8):
            writes_left = chance.randint(8, 20)
            runner.start()
            wait_until(has_died, "the kill", 120)
        runner.start()
        group = f"millweir-connector-{runner.name}"
        wait_until(lambda: sum(topics.committed(group, topic)) == sent, "every row", 120)
    assert table.rows() == [(n,) for n in range(sent)]


def test_no_secret_is_in_the_status_the_ledger_or_the_log(runner, topics, s3, tmp_path):
    topic, nobody = topics.create(), ReservedPort()
    topics.send(topic, [{"n": 1}])
    common = f'topic = "{topic}"\ninterval_seconds = 0.1'
    runner.file.write_text(f"""
        [sinks.{runner.name}]
        type = "iceberg"
        table = "shop.orders"
        catalog = "postgresql://me:open-sesame@{nobody.address}/catalog"
        warehouse = "{s3.url}"
        {common}
        [sinks.d{runner.name[1:]}x]
        type = "delta"
        path = "{s3.url}/delta"
        {common}
    """)
    s3.fault = lambda request: DENY
    with (tmp_path / "log").open("w") as log:
        runner.start(stdout=log, stderr=log)
    runner.status_when("restarting", "cannot load the Iceberg table shop.orders")
    runner.name = f"d{runner.name[1:]}x"
    runner.status_when("restarting", s3.url)
    runner.stop()
    nobody.release()
    with Cluster(runner.broker.bootstrap_servers) as cluster:
        everything = records.bounds(cluster, ledger.TOPIC)[0]
        entries = [each.value for each in records.read_range(cluster, ledger.TOPIC, 0, everything)]
    written = (tmp_path / "log").read_text() + repr(entries)
    assert "shop.orders" in written
    assert not [s for s in ("sesame", seaweed.SECRET_KEY, seaweed.ACCESS_KEY) if s in written]

    runner.configure("sinks", type="delta", topic=topic, path="s3://key:open-sesame@lake/t")
    with pytest.raises(MillweirError, match="keys and an endpoint go in the environment") as error:
        read_connectors(runner.file)
    assert "sesame" not in str(error.value)


@pytest.mark.parametrize(
    ("catalog", "warehouse", "resolved", "pause_s"),
    [
        ("sqlite:///c.db", "lake", ("sqlite:////etl/c.db", "/etl/lake"), 5),
        ("sqlite:////c.db", "s3://lake/w", ("sqlite:////c.db", "s3://lake/w"), 30),
        ("http://127.0.0.1:1", "sales", ("http://127.0.0.1:1", "sales"), 30),
    ],
)
def test_paths_start_beside_the_file_and_a_bucket_gets_fewer_commits(
    catalog, warehouse, resolved, pause_s
):
    keys = {"topic": "t", "table": "a.b", "catalog": catalog, "warehouse": warehouse}
    sink = msgspec.convert(keys, IcebergSink)
    address = sink.address(Path("/etl"))
    assert (address.catalog, address.warehouse) == resolved
    assert (sink.pause_s(has_written=True), sink.pause_s(has_written=False)) == (pause_s, 5)
