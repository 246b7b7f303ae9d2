"""Kafka Connect with Debezium, and Kafka Streams, as examples/ecosystem has them."""

import json
import random
import subprocess
from collections import Counter
from contextlib import contextmanager

import pytest
from confluent_kafka import Producer

import millweir
from tests.support.postgres import postgres_server  # noqa: F401
from tests.support.programs import missing, require
from tests.support.waiting import wait_until
from tools.peer import connect, jars
from tools.peer.connect import EXAMPLES, LOGGING, QUIET

pytestmark = pytest.mark.timeout(600)  # the first run downloads the jars


def obtained(how, *arguments):
    try:
        return how(*arguments)
    except jars.PeerUnavailable as error:
        missing(str(error))


@contextmanager
def java(libs, *arguments):
    command = [require("java"), *jars.QUICK_JVM, QUIET, "-cp", libs / "*", *arguments]
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.soak
def test_connect_copies_a_table_through_debezium_and_its_jdbc_sink(postgres_server, tmp_path):  # noqa: F811
    require("java")
    plugins = ["postgres", "jdbc"]
    obtained(connect.download, plugins)
    shop, reports = postgres_server.new_database(), postgres_server.new_database()
    shop.execute("CREATE TABLE item (id int PRIMARY KEY, name text)")
    shop.execute("INSERT INTO item SELECT n, 'item ' || n FROM generate_series(1, 100) n")
    sink = json.loads((EXAMPLES / "jdbc-sink.json").read_text())
    sink["connection.url"] = f"jdbc:postgresql://127.0.0.1:{postgres_server.port}/{reports.name}"

    def is_copied():
        worker.check()
        everything = "SELECT id, name FROM item ORDER BY id"
        exists = reports.execute("SELECT to_regclass('item')") != [(None,)]
        return exists and reports.execute(everything) == shop.execute(everything)

    with (
        millweir.Broker() as broker,
        connect.worker(broker.bootstrap_servers, plugins, tmp_path) as worker,
    ):
        worker.create("source", connect.debezium_source(postgres_server.port, shop.name))
        worker.create("sink", sink)
        wait_until(is_copied, "the snapshot to arrive", timeout=180)
        broker.nodes[0].kill()
        shop.execute("UPDATE item SET name = 'renamed' WHERE id % 2 = 0")
        shop.execute("DELETE FROM item WHERE id % 5 = 0")
        broker.nodes[0].restart()
        shop.execute("INSERT INTO item VALUES (1000, 'new')")
        wait_until(is_copied, "the changes to arrive", timeout=180)
    assert reports.execute("SELECT count(*) FROM item") == [(81,)]


def test_streams_counts_exactly_once_though_it_and_a_broker_are_killed(tmp_path):
    streams = f"org.apache.kafka:kafka-streams:{jars.KAFKA_VERSION}"
    libs = obtained(jars.download, "streams", [streams, LOGGING])
    chance = random.Random(1)
    expected = Counter()

    def write_lines():
        for _ in range(3000):
            words = [f"word{chance.randrange(50)}" for _ in range(5)]
            expected.update(words)
            producer.produce("lines", " ".join(words), partition=chance.randrange(2))
        assert producer.flush(60) == 0

    def counted():
        return {record.key.decode(): int(record.value) for record in broker.records("counts")}

    with millweir.Broker(3) as broker:
        broker.create_topic("lines", partitions=2)
        broker.create_topic("counts")
        servers = broker.bootstrap_servers
        producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True})
        with java(libs, EXAMPLES / "WordCount.java", servers, tmp_path / "first"):
            write_lines()
            wait_until(counted, "the first counts", timeout=180)
            write_lines()
        broker.nodes[0].kill()
        write_lines()
        # With no state of its own, it must restore from the changelog.
        with java(libs, EXAMPLES / "WordCount.java", servers, tmp_path / "second"):
            wait_until(lambda: counted() == expected, "the exact counts", timeout=180)
