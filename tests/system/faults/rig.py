"""Real clients that keep writing and reading while a test breaks things, and what they check."""

import threading
from collections import Counter
from functools import partial

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from millweir.cli.cluster.survey import read_image
from millweir.client.cluster import Cluster
from millweir.client.errors import Unreachable
from millweir.testing.topics import read_topic
from tests.support.waiting import wait_until

TOPIC = "orders"
PARTITIONS = 3
QUICK = {"broker.session.timeout.ms": 3000, "replica.lag.time.max.ms": 3000}
"""Timeouts for tests that have to sit them out."""
EAGER = {
    "topic.metadata.refresh.interval.ms": 500,
    "reconnect.backoff.max.ms": 200,
    "retry.backoff.max.ms": 200,
    "log_level": 0,
}
IMPATIENT = EAGER | {"socket.timeout.ms": 3000, "socket.connection.setup.timeout.ms": 2000}
"""Only for clients that retry without end, since a busy machine can be this slow."""
MAX_RECORDS = 200_000
MAX_UNACKNOWLEDGED = 300


def image_at(address):
    """One node's own view of the cluster."""
    with Cluster(address, timeout_s=30) as cluster:
        return read_image(cluster)


def wait_for_image(address, condition, what):
    def check():
        try:
            image = image_at(address)
        except Unreachable:
            return None
        return image if condition(image) else None

    return wait_until(check, what, timeout=90)


def partitions(image, topic=TOPIC):
    return image.topics[topic].partitions if topic in image.topics else []


def is_healthy(image):
    every = [partition for topic in image.topics.values() for partition in topic.partitions]
    return (
        not any(broker.fenced for broker in image.brokers.values())
        and all(sorted(partition.isr) == sorted(partition.replicas) for partition in every)
        and not any(partition.adding or partition.removing for partition in every)
    )


def wait_until_healthy(addresses):
    for address in addresses:
        wait_for_image(address, is_healthy, f"every node up and in sync, as {address} sees it")


def pick(image, role):
    """The id of the controller, or of a leader that is not the controller."""
    if role == "controller":
        return image.controller_id
    return next(p.leader for p in partitions(image) if p.leader != image.controller_id)


class Traffic:
    """An idempotent producer that numbers each partition's records, and a consumer behind it."""

    def __init__(self, bootstrap, padding=100):
        self._padding = b"." * padding
        self._sent = Counter()
        self._acknowledged = Counter()
        self._offsets = {}
        self._failures = []
        self._seen = {partition: [] for partition in range(PARTITIONS)}
        self._stop = threading.Event()
        common = IMPATIENT | {"bootstrap.servers": bootstrap}
        writing = {"enable.idempotence": True, "message.timeout.ms": 170_000, "linger.ms": 2}
        self._producer = Producer(common | writing | {"request.timeout.ms": 2000})
        reading = {"group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
        self._consumer = Consumer(common | reading | {"auto.offset.reset": "error"})
        self._consumer.assign([TopicPartition(TOPIC, p, OFFSET_BEGINNING) for p in self._seen])
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.flows()
        return self

    def __exit__(self, *_):
        self._halt()
        self._producer.purge()
        self._consumer.close()

    def flows(self):
        """Wait until every partition has acknowledged records that are not yet sent."""
        sent = self._sent.copy()
        wait_until(
            lambda: all(self._acknowledged[p] > sent[p] + 20 for p in range(PARTITIONS)),
            "every partition to acknowledge new records",
            timeout=90,
        )

    def verify(self, addresses):
        """Every record is there once, in order, where its acknowledgement and the reader said."""
        self._halt()
        assert self._producer.flush(90) == 0
        assert self._failures == []
        stored = {partition: [] for partition in self._seen}
        for partition, offset, _, _, value, _ in sorted(read_topic(addresses, TOPIC)):
            stored[partition].append((offset, _number(value)))
        for partition, records in stored.items():
            expected = range(self._sent[partition])
            assert records == [(self._offsets[partition, number], number) for number in expected]

        def caught_up():
            self._read(0.05)
            return all(len(self._seen[p]) >= len(stored[p]) for p in stored)

        wait_until(caught_up, "the consumer to reach the end")
        assert self._seen == stored

    def _halt(self):
        self._stop.set()
        self._thread.join()

    def _run(self):
        while not self._stop.wait(0.02):
            for partition in range(PARTITIONS):
                for _ in range(5):
                    self._send(partition)
            self._producer.poll(0)
            self._read(0)

    def _send(self, partition):
        number = self._sent[partition]
        if number < min(self._acknowledged[partition] + MAX_UNACKNOWLEDGED, MAX_RECORDS):
            value = b"%d %s" % (number, self._padding)
            self._producer.produce(TOPIC, value, partition=partition, on_delivery=self._delivered)
            self._sent[partition] += 1

    def _delivered(self, error, message):
        if error is not None:
            self._failures.append(error)
        else:
            self._offsets[message.partition(), _number(message.value())] = message.offset()
            self._acknowledged[message.partition()] += 1

    def _read(self, timeout):
        for message in self._consumer.consume(1000, timeout):
            if message.error() is None:
                self._seen[message.partition()].append((message.offset(), _number(message.value())))


def _number(value):
    return int(value.split()[0])


def send_once(bootstrap, value, partition=0, topic=TOPIC):
    """Write with acks=all and no retry; the error's name, or None."""
    outcome = []
    producer = Producer(EAGER | {"bootstrap.servers": bootstrap, "retries": 0, "acks": "all"})
    producer.produce(topic, value, partition=partition, on_delivery=lambda e, _: outcome.append(e))
    assert producer.flush(60) == 0
    return outcome[0] and outcome[0].name()


def assert_replicas_are_identical(data_dirs):
    def logs(directory, partition):
        segments = sorted((directory / f"{TOPIC}-{partition}").glob("*.log"))
        return b"".join(segment.read_bytes() for segment in segments)

    def agree(partition):
        copies = {logs(directory, partition) for directory in data_dirs}
        return len(copies) == 1 and copies != {b""}

    # On a busy machine, a follower may have just fallen out of the ISR and be catching up.
    for partition in range(PARTITIONS):
        wait_until(partial(agree, partition), f"identical replicas of partition {partition}")
