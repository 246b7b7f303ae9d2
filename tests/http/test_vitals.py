"""Lag as a running node measures it, for each kind of group."""

import time
from contextlib import closing

import pytest
from confluent_kafka import Consumer, Producer

from millweir.client.cluster import Cluster
from millweir.http.vitals import group_lags
from millweir.records.build import Record as Row
from millweir.records.build import build_batch
from tests.support.lag import delete_before
from tests.support.waiting import wait_until
from tests.support.wire import WireTopic, batch_of, now_ms
from tests.support.wire_group import WireGroup
from tests.support.wire_queue import ACCEPT, WireQueue

HOUR_MS = 3_600_000


def stamped(age_ms, value=b"old"):
    return build_batch([Row(None, value)], timestamp=now_ms() - age_ms)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_consumer_goes_from_stalled_to_stopped_to_ok(scene, protocol):
    topic = scene.topic()
    topic.append(*[b"x"] * 10)
    settings = {
        "bootstrap.servers": scene.bootstrap,
        "group.id": scene.name,
        "group.protocol": protocol,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
    }
    with closing(Consumer(settings)) as consumer:
        consumer.subscribe([topic.name])
        consumer.commit(consumer.consume(3, 60)[-1], asynchronous=False)
        wait_until(lambda: scene.lag().status == "stalled", "the stall")
        lag = scene.lag()
    assert (lag.kind, lag.records, lag.clears_in) == (protocol, 7, None)
    assert [(p.offset, p.end, p.status) for p in lag.partitions] == [(3, 10, "stalled")]
    wait_until(lambda: scene.lag().status == "stopped", "the stop")
    assert scene.group(topic).commit({0: 10}) == [0]
    lag = scene.lag()
    assert (lag.status, lag.records, lag.seconds, lag.clears_in) == ("ok", 0, 0, 0)


def test_a_job_that_commits_without_members_grows_and_then_has_a_time_to_clear(scene):
    topic = scene.topic()
    group, offsets = scene.group(topic), iter(range(10**6))

    def step(written):
        if written:
            topic.append(*[b"x"] * written)
        group.commit({0: next(offsets)})
        return scene.lag()

    wait_until(lambda: step(100).status == "growing", "growth")
    lag = wait_until(lambda: (lag := step(0)).clears_in and lag, "a time to clear")
    assert lag.status == "ok"
    assert lag.clears_in > 1


def test_a_queue_counts_only_what_is_not_finished(scene):
    topic = scene.topic()
    topic.append(*[b"x"] * 10)
    worker = scene.keep(WireQueue(topic)).worker()
    worker.take(10)
    assert worker.acknowledge(2, 7, ACCEPT) == 0
    lag = wait_until(lambda: (lag := scene.lag()) and lag.records == 4 and lag, "a lag of 4")
    assert (lag.kind, lag.partitions[0].offset) == ("share", 0)
    wait_until(lambda: scene.lag().status == "stalled", "the stall")


def test_seconds_count_from_arrival_and_not_from_a_records_own_time(scene):
    topic = scene.topic(config={"retention.ms": -1})
    sent = time.monotonic()
    topic.produce(stamped(1000 * HOUR_MS))
    scene.group(topic).commit({0: 0})
    lag = wait_until(lambda: (lag := scene.lag()).seconds >= 2.5 and lag, "the record to age")
    assert lag.seconds == pytest.approx(time.monotonic() - sent, abs=5)


@pytest.mark.parametrize("size", [10, 200_000])
def test_after_a_restart_seconds_come_from_the_records_time(start_broker, size):
    broker = start_broker(settings={"offsets.topic.num.partitions": 1})
    address = broker.bootstrap_servers
    with (
        closing(WireTopic(address, "t")) as topic,
        closing(WireGroup(address, "g", topic)) as group,
    ):
        topic.produce(stamped(HOUR_MS, b"x" * size))
        group.commit({0: 0})
    broker.nodes[0].restart()
    with Cluster(address) as cluster:
        lags = wait_until(lambda: group_lags(cluster, "g"), "the group")
    assert 3600 <= lags["g"].seconds < 3800


def test_markers_and_aborted_records_are_neither_lag_nor_loss(scene):
    topic = scene.topic()
    producer = Producer({"bootstrap.servers": scene.bootstrap, "transactional.id": scene.name})
    producer.init_transactions(60)
    for value, end in ((b"kept", "commit"), (b"x" * 9000, "abort"), (b"small", "abort")):
        producer.begin_transaction()
        producer.produce(topic.name, value)
        producer.flush(60)
        getattr(producer, f"{end}_transaction")(60)
    wait_until(lambda: topic.end() == 6, "the markers")
    scene.group(topic).commit({0: 1})
    assert scene.lag().records == 0
    topic.append(b"new")
    assert scene.lag().records == 1
    delete_before(topic, 6)
    assert (scene.lag().retention, scene.lag().records) == ("ok", 1)


def test_a_warning_comes_before_unread_records_are_too_old(scene):
    topic = scene.topic(3, {"retention.ms": 10 * HOUR_MS, "retention.basis": "timestamp"})
    for partition, hours in enumerate([7, 9, 9]):
        topic.produce(stamped(hours * HOUR_MS), partition)
    scene.group(topic).commit({0: 0, 1: 0, 2: 1})
    lag = scene.lag()
    assert [each.retention for each in lag.partitions] == ["ok", "near", "ok"]
    assert lag.retention == "near"


def test_a_warning_comes_before_unread_records_are_too_many_and_then_the_loss(scene):
    topic = scene.topic(config={"segment.bytes": 2**20, "retention.bytes": 4_000_000})
    scene.group(topic).commit({0: 0})
    seen = []
    for _ in range(5):
        topic.append(b"x" * 900_000)
        seen.append(scene.lag().retention)
    assert seen == ["ok", "ok", "ok", "ok", "near"]
    delete_before(topic, 2)
    assert (scene.lag().retention, scene.lag().records) == ("lost", 3)


def rows(lag):
    return [(each.offset, each.records) for each in lag.partitions]


def test_a_partition_without_a_commit_counts_from_its_oldest_record(scene):
    topic = scene.topic(3)
    topic.append(*[b"x"] * 10)
    topic.produce(batch_of(b"x", b"x"), 1)
    delete_before(topic, 3)
    group = scene.group(topic)
    group.commit({1: 2})
    lag = scene.lag()
    assert (rows(lag), lag.records, lag.retention) == ([(-1, 7), (2, 0), (-1, 0)], 7, "ok")
    wait_until(lambda: scene.lag().status == "stopped", "the stop")
    delete_before(topic, 4)
    assert (scene.lag().records, scene.lag().retention) == (6, "lost")
    group.commit({0: 10})
    assert (scene.lag().records, scene.lag().retention) == (0, "ok")


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_consumer_that_has_never_committed_is_stalled(scene, protocol):
    topic = scene.topic(2)
    topic.append(b"poison", b"x")
    group = scene.group(topic)
    if protocol == "classic":
        group.stable(group.classic())
    else:
        group.consumer().heartbeat_until_owning(2)
    assert rows(scene.lag()) == [(-1, 2), (-1, 0)]
    wait_until(lambda: scene.lag().status == "stalled", "the stall")


def test_a_job_that_says_it_reads_only_some_partitions_has_no_lag_in_the_others(scene):
    topic = scene.topic(2)
    topic.append(b"for another job")
    scene.group(topic).commit({1: 0}, metadata="assigned")
    assert rows(scene.lag()) == [(0, 0)]


@pytest.mark.parametrize(
    ("start", "waiting"), [("earliest", 3), ("by_duration:PT1H", 1), ("latest", 0)]
)
def test_a_queue_that_has_not_begun_counts_from_where_it_will(scene, start, waiting):
    topic = scene.topic()
    for age_ms in (3 * HOUR_MS, 2 * HOUR_MS, 0):
        topic.produce(stamped(age_ms))
    scene.keep(WireQueue(topic, {"share.auto.offset.reset": start})).worker()
    assert rows(scene.lag()) == [(-1, waiting)]


def test_a_deleted_group_is_forgotten(scene):
    group = scene.group(scene.topic())
    group.commit({0: 0})
    assert scene.lag() is not None
    assert group.delete() == 0
    assert scene.lag() is None


def test_apache_kafka_has_no_verdicts_to_give(kafka_peer):
    with Cluster(kafka_peer) as cluster:
        assert group_lags(cluster) is None
