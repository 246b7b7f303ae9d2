"""The world changes under a stopped sink. It ends with the right table, or says why it stops."""

import json
import shutil

import pytest

import millweir
from millweir.client import records
from millweir.client.cluster import Cluster
from millweir.connectors import ledger
from millweir.connectors.sinks import backlog
from millweir.failure import MillweirError
from millweir.records.build import Record
from tests.support import programs
from tests.support.sink_connector import KINDS
from tests.support.spark import Topics


def numbers(topics, topic, *values):
    topics.send(topic, [{"n": n} for n in values])


def stored_position(sink):
    with Cluster(sink.bootstrap) as cluster:
        return records.latest_by_key(cluster, ledger.TOPIC)[f"position/{sink.name}/table"]


def store_position(sink, value):
    with Cluster(sink.bootstrap) as cluster:
        ledger.ensure(cluster)
        key = f"position/{sink.name}/table".encode()
        records.write(cluster, ledger.TOPIC, 0, [Record(key, value)])


@pytest.mark.parametrize("kind", KINDS)
def test_the_table_says_where_to_go_on_whichever_went_back(topics, sink_to, kind):
    sink = sink_to(kind, topic := topics.create())
    numbers(topics, topic, 1)
    sink.copy()
    restore, older = sink.table.back_up(), stored_position(sink)
    for n, change in enumerate(
        (
            sink.copy,
            restore,
            lambda: store_position(sink, older),
            lambda: store_position(sink, None),
        ),
        2,
    ):
        change()
        numbers(topics, topic, n)
        assert sink.rows() == [(each,) for each in range(1, n + 1)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_that_is_gone_stops_the_sink_and_one_that_moved_whole_does_not(
    topics, sink_to, kind
):
    sink = sink_to(kind, topic := topics.create())
    numbers(topics, topic, 1)
    sink.copy()
    numbers(topics, topic, 2)
    table = sink.table
    if kind == "postgres":
        dump, table.database = table.database.dump(), table.database.server.new_database()
        place = {"url": table.database.url}
    else:
        old, table.directory = table.directory, table.directory.with_name("moved")
        place = {"path": str(table.directory)}
    with pytest.raises(MillweirError, match=r"no trace of this job's batch 0.*a new name"):
        sink.copy(**place)
    table.database.execute(dump) if kind == "postgres" else shutil.move(old, table.directory)
    assert sink.rows() == [(1,), (2,)]


def test_other_settings_under_the_same_name_and_another_name_stop_the_sink(topics, sink_to):
    sink = sink_to("parquet", topic := topics.create())
    numbers(topics, topic, 1)
    sink.copy()
    keys = dict(sink.keys)
    for change, cause in (
        ({"topic": topics.create()}, f"has copied {topic}, and its topic is now"),
        ({"key": ["n"]}, r"written with key = \[\], and it is now \['n'\]"),
        ({"envelope": "debezium"}, "were not read with envelope"),
    ):
        with pytest.raises(MillweirError, match=cause):
            sink.copy(**change)
        sink.keys = dict(keys)
    name, sink.name = sink.name, "renamed" + sink.name[7:]
    with pytest.raises(MillweirError, match=f"the sink {name} has copied {topic} into"):
        sink.copy()
    assert sink.table.rows() == [(1,)]


@pytest.mark.parametrize("size", [1, backlog.MAX_BYTES])
def test_a_keys_older_record_does_not_win_once_partitions_were_added(
    topics, sink_to, monkeypatch, size
):
    monkeypatch.setattr(backlog, "MAX_BYTES", size)
    topic = topics.create(2)
    for time, age in enumerate(("old", "new"), 1):
        rows = [{"id": id, "age": age, "filling": "x" * 5000} for id in range(300)]
        topics.send(topic, rows, key=lambda row: str(row["id"]), timestamp=time)
        topics.grow(topic, 2 + time)
    assert [age for _, age, _ in sink_to("parquet", topic, key=["id"]).rows()] == ["new"] * 300


@pytest.mark.millweir_only
def test_a_broker_that_was_restored_stops_the_sink_though_its_topic_has_grown_again(
    sink_to, tmp_path
):
    sink = sink_to("parquet", "t")

    def run(directory, *values):
        with millweir.Broker(data_dir=tmp_path / directory) as broker:
            sink.bootstrap = broker.bootstrap_servers
            numbers(Topics(sink.bootstrap, ""), "t", *values)
            sink.copy()

    run("data", 1)
    shutil.copytree(tmp_path / "data", tmp_path / "backup")
    shutil.copytree(tmp_path / "data", tmp_path / "same epoch")
    run("data", 2, 3)
    with pytest.raises(MillweirError, match="ends at offset 2, before offset 3"):
        run("backup", 4)
    with pytest.raises(MillweirError, match="t-0 was put back to offset 2"):
        run("backup", 5, 6)
    with pytest.raises(MillweirError, match="another record at offset 2"):
        run("same epoch", 4, 5, 6)
    assert sink.table.rows() == [(1,), (2,), (3,)]


@pytest.mark.millweir_only
def test_damage_to_the_ledger_is_noticed_and_costs_a_sink_nothing(start_broker, sink_to):
    broker = start_broker()
    topics, sink = Topics(broker.bootstrap_servers, "t"), sink_to("parquet", "t")
    sink.bootstrap = broker.bootstrap_servers
    for n in (1, 2):
        numbers(topics, "t", n)
        sink.copy()
    commit = json.loads(stored_position(sink))["commit"].encode()
    with (broker.nodes[0].data_dir / f"{ledger.TOPIC}-0" / f"{0:020}.log").open("r+b") as file:
        file.seek(file.read().rindex(commit))
        file.write(b"damaged")
    assert (
        "lost" in programs.millweir("cluster", "verify", "-b", sink.bootstrap, check=False).stdout
    )
    with Cluster(sink.bootstrap) as cluster:
        ledger.ensure(cluster)
        assert "were lost to a disk fault" in ledger.lost_positions(cluster, sink.name)
        assert ledger.lost_positions(cluster, "a-later-one") is None
        assert sink.rows() == [(1,), (2,)]
        assert ledger.lost_positions(cluster, sink.name) is None
