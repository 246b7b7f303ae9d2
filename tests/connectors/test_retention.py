"""Time takes neither a connector's position nor the records that it means to keep."""

import json
import time

import duckdb
import pytest

from millweir.client import records
from millweir.client.admin import topics as admin
from millweir.client.admin.configs import read_configs
from millweir.client.cluster import Cluster
from millweir.connectors import ledger
from millweir.connectors.status import statuses
from millweir.protocol.configs import Resource
from millweir.records.build import Record
from tests.connectors.conftest import Runner
from tests.support.spark import Topics
from tests.support.waiting import wait_until

FOR_EVER = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}


@pytest.fixture
def topics(runner):
    return Topics(runner.broker.bootstrap_servers, runner.name)


def settings(broker, topic):
    with Cluster(broker.bootstrap_servers) as cluster:
        return read_configs(cluster, Resource.TOPIC, topic)


@pytest.mark.millweir_only
def test_an_expiring_ledger_is_compacted_and_the_files_it_forgot_are_not_sent_again(
    start_broker, tmp_path
):
    broker = start_broker()
    topics, runner = Topics(broker.bootstrap_servers, "t"), Runner(broker, tmp_path, "files")
    assert statuses(broker.bootstrap_servers, {}) == {}
    (inbox := tmp_path / "in").mkdir()
    (inbox / "old.txt").write_text("old\n")
    wait_until(lambda: time.time() > (inbox / "old.txt").stat().st_ctime + 0.05, "a later time")
    status = {"kind": "directory source", "state": "stopped", "detail": "", "host": ""}
    status = json.dumps(status | {"records": 1, "restarts": 0}).encode()
    with Cluster(broker.bootstrap_servers) as cluster:
        assert not admin.create(cluster, ledger.TOPIC, 1, 1, {}).error_code
        entries = [Record(b"position/files/old.txt", b"{}"), Record(b"status/files", status)]
        records.write(cluster, ledger.TOPIC, 0, entries)
    topics.delete_before(ledger.TOPIC, 0, 1)
    runner.configure("sources", type="directory", path="in", topic="t", settle_seconds=0)
    runner.start()
    try:
        runner.status_when("running", "have expired: 1")
        (inbox / ".new").write_text("new\n")
        (inbox / ".new").rename(inbox / "new.txt")
        runner.status_when("running", "files sent: 1")
    finally:
        runner.kill()
    assert [record.value for record in broker.records("t")] == [b"new"]
    assert settings(broker, ledger.TOPIC)["cleanup.policy"] == "compact"


def test_a_tables_topic_keeps_its_snapshot_unless_it_has_a_retention_of_its_own(runner, postgres):
    names = {table: f"{runner.name}.public.{table}" for table in ("fresh", "older", "chosen")}
    for table in names:
        postgres.execute(f"CREATE TABLE {table} (id int PRIMARY KEY)")
    runner.broker.create_topic(names["older"])
    runner.broker.create_topic(names["chosen"], config={"retention.ms": 60_000})
    runner.configure("sources", type="postgres", url=postgres.url, tables=list(names))
    runner.start()
    assert runner.status_when("running", "following").topics == tuple(names.values())
    found = [settings(runner.broker, topic) for topic in names.values()]
    wanted = FOR_EVER | {"max.message.bytes": str(64 << 20)}
    assert found == [wanted, wanted, wanted | {"retention.ms": "60000"}]


def test_a_new_sink_refuses_changes_whose_snapshot_is_gone(runner, topics, tmp_path):
    topic, dead = topics.create(), f"{runner.name}.dead"
    changes = [{"op": op, "source": {}, "after": {"id": n}} for n, op in enumerate("rc")]
    topics.send(topic, changes, key=lambda change: json.dumps(change["after"]))
    topics.delete_before(topic, 0, 1)
    keys = {"type": "parquet", "path": "t", "topic": topic, "dead_letter_topic": dead}
    runner.configure("sinks", **keys)
    runner.start()
    runner.status_when("restarting", "would lack the rows that have not changed")
    runner.kill()
    assert FOR_EVER.items() <= settings(runner.broker, dead).items()
    runner.configure("sinks", **keys, allow_partial=True)
    runner.start()
    runner.status_when("running", "copying")
    assert duckdb.sql(f"FROM '{tmp_path}/t/*.parquet'").fetchall() == [(1,)]


def test_a_sink_does_not_pass_over_what_a_new_partition_lost_while_it_was_stopped(runner, topics):
    topic = topics.create()
    runner.configure("sinks", type="parquet", path="t", topic=topic)
    runner.start()
    runner.status_when("running", "copying")
    runner.stop()
    topics.grow(topic, 2)
    topics.send(topic, [{"n": 1}, {"n": 2}], partition=1)
    topics.delete_before(topic, 1, 1)
    runner.start()
    runner.status_when("restarting", f"offsets 0 to 0 of {topic}-1 were deleted")


def test_a_keyed_sink_notices_that_a_delete_was_compacted_away_while_it_was_stopped(
    start_broker, tmp_path
):
    broker = start_broker(settings={"log.cleaner.backoff.ms": 100})
    topics, runner = Topics(broker.bootstrap_servers, "t"), Runner(broker, tmp_path, "copy")
    quick = {"delete_retention_ms": "1", "segment_ms": "1", "min_cleanable_dirty_ratio": "0"}
    topic = topics.create(cleanup_policy="compact", **quick)
    topics.send(topic, [{"id": 1}], key="1")
    runner.configure("sinks", type="parquet", path="t", topic=topic, key=["id"])
    try:
        runner.start()
        runner.status_when("running", "copying")
        runner.stop()
        topics.send(topic, [None], key="1")

        def is_forgotten():
            topics.send(topic, [{"id": 2}], key="2")
            return all(record.key != b"1" for record in broker.records(topic))

        wait_until(is_forgotten, "the tombstone to be compacted away")
        runner.start()
        runner.status_when("restarting", f"may have removed deletes from {topic}-0")
    finally:
        runner.kill()
