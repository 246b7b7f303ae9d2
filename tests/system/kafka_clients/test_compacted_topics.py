"""Compacted topics, as real clients see them."""

import asyncio
from contextlib import closing

import pytest
from aiokafka import AIOKafkaConsumer
from confluent_kafka import Consumer, Producer, TopicPartition
from kafka import KafkaConsumer
from kafka import TopicPartition as Partition

from tests.support.waiting import wait_until

pytestmark = pytest.mark.millweir_only

SETTINGS = {"log.cleaner.backoff.ms": 50}
EAGER = {"cleanup.policy": "compact", "max.compaction.lag.ms": 100, "delete.retention.ms": 0}


def write(broker, pairs, settings=None):
    producer = Producer({"bootstrap.servers": broker.bootstrap_servers, **(settings or {})})
    errors = []
    for key, value in pairs:
        producer.produce("table", value, key, on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(60) == 0
    assert errors == [None] * len(pairs)


def pairs_in(broker):
    return [(record.key, record.value) for record in broker.records("table")]


def stored(node, partition="table-0"):
    try:
        return b"".join(path.read_bytes() for path in (node.data_dir / partition).glob("*.log"))
    except FileNotFoundError:  # the cleaner has just replaced it
        return stored(node, partition)


def read_with_kafka_python(bootstrap, count):
    with closing(KafkaConsumer(bootstrap_servers=bootstrap, consumer_timeout_ms=60_000)) as reader:
        reader.assign([Partition("table", 0)])
        reader.seek(Partition("table", 0), 0)
        return [next(reader) for _ in range(count)]


async def read_with_aiokafka(bootstrap, count):
    options = {"bootstrap_servers": bootstrap, "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer("table", **options) as reader:
        return [await asyncio.wait_for(reader.getone(), 60) for _ in range(count)]


def test_clients_read_each_keys_latest_value_at_its_first_offset(start_broker):
    broker = start_broker(settings=SETTINGS)
    broker.create_topic("table", config=EAGER)
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        pairs = [(b"%d" % (n % 5), codec.encode() * 20) for n in range(20)]
        write(broker, [*pairs, (codec.encode(), b"own")], {"compression.type": codec})
    write(broker, [(b"0", None), (b"last", b"!")])
    expected = [(20, b"none"), (41, b"gzip"), (62, b"snappy"), (83, b"lz4")]
    expected += [(99 + n, b"%d" % n) for n in range(1, 5)] + [(104, b"zstd"), (106, b"last")]

    def places(records):
        return [(record.offset, record.key) for record in records]

    wait_until(lambda: places(broker.records("table")) == expected, "compaction")
    broker.nodes[0].kill()
    broker.nodes[0].restart()
    assert places(read_with_kafka_python(broker.bootstrap_servers, 10)) == expected
    assert places(asyncio.run(read_with_aiokafka(broker.bootstrap_servers, 10))) == expected


def test_a_replica_that_was_long_away_brings_back_no_deleted_record(start_broker):
    broker = start_broker(3, SETTINGS | {"replica.lag.time.max.ms": 2000})
    broker.create_topic("table", config=EAGER)
    write(broker, [(b"secret", b"forget me"), (b"other", b"first")])
    away, *others = broker.nodes
    wait_until(lambda: b"forget me" in stored(away), "the copy")
    away.stop()
    for value in (b"second", b"third", b"fourth"):
        write(broker, [(b"other", value)] if value != b"second" else [(b"secret", None)])
        wait_until(lambda: len(pairs_in(broker)) == 2, "compaction")
    wait_until(lambda: not any(b"third" in stored(node) for node in others), "compaction")
    assert pairs_in(broker) == [(b"secret", None), (b"other", b"fourth")]
    away.restart()
    wait_until(lambda: not any(b"secret" in stored(n) for n in broker.nodes), "the key to go")
    assert pairs_in(broker) == [(b"other", b"fourth")]


def test_the_offsets_topic_stays_small_and_keeps_the_last_commit(start_broker):
    small = {"offsets.topic.num.partitions": 1, "offsets.topic.segment.bytes": 2048}
    broker = start_broker(settings=SETTINGS | small)
    broker.create_topic("table")
    [node], settings = broker.nodes, {"bootstrap.servers": broker.bootstrap_servers}
    with closing(Consumer({**settings, "group.id": "readers"})) as consumer:
        for offset in range(1, 201):
            consumer.commit(offsets=[TopicPartition("table", 0, offset)], asynchronous=False)
    wait_until(lambda: len(stored(node, "__consumer_offsets-0")) < 4096, "compaction")
    node.kill()
    node.restart()
    with closing(Consumer({**settings, "group.id": "readers"})) as consumer:
        assert consumer.committed([TopicPartition("table", 0)], 60)[0].offset == 200
