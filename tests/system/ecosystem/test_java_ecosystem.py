"""Kafka Connect with Debezium, and Kafka Streams, as examples/ecosystem has them."""

import json
import random
import subprocess
from collections import Counter
from contextlib import closing, contextmanager

import httpx
import pytest
from confluent_kafka import Producer

import millweir
from millweir.testing.reserved_port import ReservedPort
from tests.support.postgres import postgres_server  # noqa: F401
from tests.support.programs import missing, require
from tests.support.repository import ROOT
from tests.support.waiting import wait_until
from tools.peer import jars

EXAMPLES = ROOT / "examples" / "ecosystem"
DEBEZIUM_VERSION = "3.6.0.Final"
LOGGING = "org.slf4j:slf4j-simple:1.7.36"

pytestmark = pytest.mark.timeout(600)  # the first run downloads the jars


def obtained(how, *arguments):
    try:
        return how(*arguments)
    except jars.PeerUnavailable as error:
        missing(str(error))


@contextmanager
def java(libs, *arguments):
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    command = [require("java"), *jars.QUICK_JVM, quiet, "-cp", libs / "*", *arguments]
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.soak
def test_connect_copies_a_table_through_debezium_and_its_jdbc_sink(postgres_server, tmp_path):  # noqa: F811
    runtime = f"org.apache.kafka:connect-runtime:{jars.KAFKA_VERSION}"
    libs = obtained(jars.download, "connect", [runtime, LOGGING])
    plugins = [
        obtained(jars.connect_plugin, name, f"io.debezium:{name}:{DEBEZIUM_VERSION}")
        for name in ("debezium-connector-postgres", "debezium-connector-jdbc")
    ]
    shop, reports = postgres_server.new_database(), postgres_server.new_database()
    shop.execute("CREATE TABLE item (id int PRIMARY KEY, name text)")
    shop.execute("INSERT INTO item SELECT n, 'item ' || n FROM generate_series(1, 100) n")
    source = json.loads((EXAMPLES / "debezium-source.json").read_text())
    source |= {"database.port": str(postgres_server.port), "database.dbname": shop.name}
    sink = json.loads((EXAMPLES / "jdbc-sink.json").read_text())
    sink["connection.url"] = f"jdbc:postgresql://127.0.0.1:{postgres_server.port}/{reports.name}"
    port = ReservedPort()

    def create(name, config):
        assert worker.poll() is None
        try:
            response = rest.put(f"/connectors/{name}/config", json=config)
        except httpx.TransportError:
            return False
        assert response.status_code != 400, response.text
        return response.is_success

    def is_copied():
        assert "FAILED" not in (status := rest.get("/connectors?expand=status").text), status
        everything = "SELECT id, name FROM item ORDER BY id"
        exists = reports.execute("SELECT to_regclass('item')") != [(None,)]
        return exists and reports.execute(everything) == shop.execute(everything)

    rest = httpx.Client(base_url=f"http://{port.address}", timeout=120, trust_env=False)
    with millweir.Broker() as broker, closing(rest):
        properties = (EXAMPLES / "worker.properties").read_text()
        properties = properties.replace("127.0.0.1:9092", broker.bootstrap_servers)
        properties = properties.replace("/opt/connect-plugins", ",".join(map(str, plugins)))
        (tmp_path / "worker.properties").write_text(
            properties.replace("127.0.0.1:8083", port.address)
        )
        main = "org.apache.kafka.connect.cli.ConnectDistributed"
        with java(libs, main, tmp_path / "worker.properties") as worker:
            wait_until(lambda: create("source", source), "Connect to start", timeout=180)
            wait_until(lambda: create("sink", sink), "Connect to take the sink")
            wait_until(is_copied, "the snapshot to arrive", timeout=180)
            broker.nodes[0].kill()
            shop.execute("UPDATE item SET name = 'renamed' WHERE id % 2 = 0")
            shop.execute("DELETE FROM item WHERE id % 5 = 0")
            broker.nodes[0].restart()
            shop.execute("INSERT INTO item VALUES (1000, 'new')")
            wait_until(is_copied, "the changes to arrive", timeout=180)
    port.release()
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
