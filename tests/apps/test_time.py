"""Apps that are away for longer than the brokers keep offsets, records or deletions."""

import pytest
from confluent_kafka import Consumer, TopicPartition

import millweir
from millweir.apps import App, Message, MillweirError
from tests.support.spark import Topics
from tests.support.waiting import wait_until

pytestmark = pytest.mark.millweir_only


@pytest.fixture(scope="module")
def hasty():
    settings = {"offsets.retention.ms": 300, "offsets.retention.check.interval.ms": 100}
    settings["log.cleaner.backoff.ms"] = 50
    with millweir.Broker(settings=settings) as broker:
        yield broker


def outlast_offsets(topics, name):
    """Returns once an ordinary group's offset, committed now, has expired."""
    consumer = Consumer({"bootstrap.servers": topics.bootstrap, "group.id": f"{name}-plain"})
    consumer.commit(offsets=[TopicPartition(name, 0, 1)], asynchronous=False)
    wait_until(lambda: consumer.committed([TopicPartition(name, 0)], 60)[0].offset < 0, "expiry")
    consumer.close()


@pytest.mark.parametrize("guarantee", ["at-least-once", "at-most-once", "exactly-once"])
def test_a_worker_keeps_its_position_for_longer_than_offsets_last(hasty, unique_name, guarantee):
    topics = Topics(hasty.bootstrap_servers, unique_name)
    name, seen = topics.create(), []
    for number in 1, 2:
        with App(hasty.bootstrap_servers) as app:
            app.worker(name, group=name, guarantee=guarantee)(lambda m: seen.append(m.value))
            app.publish(name, number)
            app.start()
            wait_until(lambda number=number: number in seen, "the record")
        outlast_offsets(topics, name)
    assert seen == [1, 2]


@pytest.mark.parametrize("handled", [0, 1])
def test_a_worker_stops_at_records_that_were_deleted_unread(new_app, topics, handled):
    name, seen = topics.create(), []

    def worker(**settings):
        app = new_app()

        @app.worker(name, group=name, settings=settings)
        def handle(message: Message[int]):
            seen.append(message.value)

        return app

    topics.send(name, range(handled))
    with worker() as first:
        first.start()
        wait_until(lambda: topics.committed(name, name) == [handled], "the first commit")
    topics.send(name, range(handled, 4))
    topics.delete_before(name, 0, 3)
    with pytest.raises(MillweirError, match=rf"offset {handled} of.*deleted.*group seek"):
        worker().run()
    worker(**{"auto.offset.reset": "earliest"}).start()
    wait_until(lambda: 3 in seen, "the record that is left")
    assert seen == [*range(handled), 3]


def test_a_new_worker_begins_at_the_oldest_record_that_is_left(app, topics):
    name, seen = topics.create(), []
    topics.send(name, range(3))
    topics.delete_before(name, 0, 2)
    app.worker(name, group=name)(lambda message: seen.append(message.value))
    app.start()
    assert wait_until(lambda: seen, "a record") == [2]


def test_a_table_that_was_cut_off_while_a_deletion_expired_drops_the_row(
    hasty, unique_name, cut_off
):
    topics = Topics(hasty.bootstrap_servers, unique_name)
    eager = {"segment_ms": "1", "delete_retention_ms": "200", "min_cleanable_dirty_ratio": "0"}
    name = topics.create(cleanup_policy="compact", **eager)
    with App(hasty.bootstrap_servers) as app:
        table = app.table(name)
        table.update(kept=0, old=1)

        def has_left_no_trace():
            topics.send(name, [2], key="new")
            return all(record.key != b"old" for record in hasty.records(name))

        with cut_off(table):
            topics.send(name, [None], key="old")
            wait_until(has_left_no_trace, "the deletion to expire")
        table.sync()
        assert dict(table) == {"kept": 0, "new": 2}
