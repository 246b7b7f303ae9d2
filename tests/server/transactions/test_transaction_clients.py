"""confluent-kafka on the older protocol, and Java on version 2. `pytest --kafka` proves them."""

import logging
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from tests.support.java import kafka_tool, run_java
from tests.support.waiting import wait_until
from tests.support.wire import WireTopic
from tests.support.wire_transactions import committed_values

WAIT_S = 60


@pytest.fixture
def start(bootstrap, topic):
    def start_producer(timeout_ms=60_000, name=topic.name):
        config = {"transactional.id": name, "transaction.timeout.ms": timeout_ms, "log_level": 0}
        producer = Producer({"bootstrap.servers": bootstrap} | config)
        producer.list_topics(topic.name, WAIT_S)
        producer.init_transactions(WAIT_S)
        return producer

    return start_producer


def write(producer, topic, value):
    producer.begin_transaction()
    for partition in (0, 1):
        producer.produce(topic.name, value, partition=partition)
    assert producer.flush(WAIT_S) == 0


def read(bootstrap, topic, isolation):
    """Partition 0, as far as it can be read now."""
    config = {"group.id": "reader", "enable.partition.eof": True, "isolation.level": isolation}
    with closing(Consumer({"bootstrap.servers": bootstrap} | config)) as consumer:
        consumer.assign([TopicPartition(topic.name, 0, 0)])
        values = []
        while (message := consumer.poll(WAIT_S)).error() is None:
            values.append(message.value())
    assert message.error().code() == KafkaError._PARTITION_EOF
    return values


def await_stable(topic):
    def is_stable(partition):
        fetched = topic.fetch(0, partition, isolation_level=1)
        return fetched.last_stable_offset == fetched.high_watermark

    wait_until(lambda: is_stable(0) and is_stable(1), "the markers")


def test_each_isolation_level_sees_its_records(bootstrap, topic, start):
    producer = start()
    write(producer, topic, b"committed")
    producer.commit_transaction(WAIT_S)
    write(producer, topic, b"aborted")
    producer.abort_transaction(WAIT_S)
    write(producer, topic, b"open")
    assert read(bootstrap, topic, "read_committed") == [b"committed"]
    assert read(bootstrap, topic, "read_uncommitted") == [b"committed", b"aborted", b"open"]
    producer.commit_transaction(WAIT_S)
    await_stable(topic)
    assert read(bootstrap, topic, "read_committed") == [b"committed", b"open"]


def test_a_second_producer_fences_the_first(topic, start):
    zombie = start()
    write(zombie, topic, b"zombie")
    heir = start()
    with pytest.raises(KafkaException) as failure:
        zombie.commit_transaction(WAIT_S)
    assert failure.value.args[0].code() == KafkaError._FENCED
    write(heir, topic, b"heir")
    heir.commit_transaction(WAIT_S)
    await_stable(topic)
    assert committed_values(topic, 0) == committed_values(topic, 1) == [b"heir"]


def test_a_transaction_left_open_is_aborted(bootstrap, topic, start):
    producer = start(timeout_ms=4000)
    write(producer, topic, b"slow")
    topic.append(b"plain")
    await_stable(topic)
    assert read(bootstrap, topic, "read_committed") == [b"plain"]
    with pytest.raises(KafkaException) as failure:
        producer.commit_transaction(WAIT_S)
    assert failure.value.args[0].code() == KafkaError._FENCED


@pytest.mark.parametrize("group_protocol", ["classic", "consumer"])
def test_consume_transform_produce_resumes_after_what_committed(
    bootstrap, topic, start, group_protocol
):
    with closing(WireTopic(bootstrap, f"{topic.name}-in")) as source:
        source.append(b"a", b"b", b"c")
    config = {
        "bootstrap.servers": bootstrap,
        "group.id": topic.name,
        "group.protocol": group_protocol,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
    }
    # Each life handles one record, and those that do not commit leave their transaction open.
    for commits in (True, False, True, True):
        producer = start()
        with closing(Consumer(config)) as consumer:
            consumer.subscribe([source.name])
            message = consumer.poll(WAIT_S)
            write(producer, topic, message.value().upper())
            position = [TopicPartition(source.name, 0, message.offset() + 1)]
            producer.send_offsets_to_transaction(position, consumer.consumer_group_metadata())
            if commits:
                producer.commit_transaction(WAIT_S)
    await_stable(topic)
    assert committed_values(topic, 0) == committed_values(topic, 1) == [b"A", b"B", b"C"]


def test_java_commits_aborts_is_fenced_and_times_out(bootstrap, topic):
    done = run_java(Path(__file__).with_name("Lifecycle.java"), bootstrap, topic.name)
    assert done.stdout.splitlines() == [
        "epochs used: 2",  # one for each transaction, as only version 2 does
        "fenced: ProducerFencedException",
        "timed out: InvalidTxnStateException",
        "listed: true",
        "terminated: ProducerFencedException",
    ]
    await_stable(topic)
    assert committed_values(topic, 0) == committed_values(topic, 1) == [b"committed", b"last"]


def test_kafkas_tool_describes_and_aborts_a_transaction(bootstrap, topic, older):
    def tool(*arguments):
        done = kafka_tool("TransactionsCommand", "--bootstrap-server", bootstrap, *arguments)
        return done.stdout.splitlines()

    topic.append(b"before")
    older.write(b"stuck")
    topic.append(b"after")
    described = tool("describe", "--transactional-id", older.name)[1].split()
    assert {older.name, "Ongoing", f"{topic.name}-0"} <= set(described)
    tool("abort", "--topic", topic.name, "--partition", 0, "--start-offset", 1)
    assert committed_values(topic) == [b"before", b"after"]
    older.finish(False)


@pytest.mark.millweir_only
def test_a_consumer_reassigned_while_offsets_are_pending_does_not_start_over(
    bootstrap, topic, start, caplog
):
    for value in (b"done", b"next"):
        topic.append(value)
    config = {"group.id": topic.name, "auto.offset.reset": "earliest", "debug": "cgrp,topic"}
    caplog.set_level(logging.DEBUG, "consumer")
    consumer = Consumer(
        {"bootstrap.servers": bootstrap} | config, logger=logging.getLogger("consumer")
    )

    def has_logged(text):
        assert consumer.poll(0) is None
        return text in caplog.text

    def assign_until(text):
        consumer.assign([TopicPartition(topic.name, 0)])
        wait_until(lambda: has_logged(text), text)

    with closing(consumer):
        consumer.commit(offsets=[TopicPartition(topic.name, 0, 1)], asynchronous=False)
        producer = start()
        producer.begin_transaction()
        pending = [TopicPartition(topic.name, 0, 2)]
        producer.send_offsets_to_transaction(pending, consumer.consumer_group_metadata(), WAIT_S)
        assign_until("(1 unstable partition(s))")
        assign_until("because on-going transaction is blocking")
        producer.abort_transaction(WAIT_S)
        assert consumer.poll(WAIT_S).value() == b"next"
