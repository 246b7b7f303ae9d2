"""Records that damage took from every replica: each of our readers stops, or says so."""

import json
from contextlib import closing
from dataclasses import dataclass

import pyarrow.parquet as pq
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from millweir import Broker
from millweir.apps import App, MillweirError
from tests.connectors.conftest import Runner
from tests.support.http import Http
from tests.support.programs import millweir
from tests.support.spark import shared_session
from tests.support.waiting import wait_until

pytestmark = pytest.mark.millweir_only

LOST = "offsets 5 to 6 of orders-0 were lost"
KEPT = [0, 4, 8]


@dataclass
class Added:
    note: str


def write_orders(address, topic):
    """Offsets 0, 4 and 8 are committed, 2 is aborted, 5 and 6 are to be lost, the rest markers."""
    settings = {"bootstrap.servers": address, "transactional.id": topic, "linger.ms": 1000}
    producer = Producer(settings)
    producer.init_transactions(60)
    for batches, commit in (
        ([[0]], True),
        ([[2]], False),
        ([[4], [555_555, 6]], True),
        ([[8]], True),
    ):
        producer.begin_transaction()
        for batch in batches:
            for number in batch:
                producer.produce(topic, json.dumps({"n": number}))
            assert producer.flush(60) == 0
        (producer.commit_transaction if commit else producer.abort_transaction)(60)


@pytest.fixture(scope="module")
def broker():
    with Broker() as broker:
        address, [node] = broker.bootstrap_servers, broker.nodes
        for topic in ("orders", "whole"):
            broker.create_topic(topic)
            write_orders(address, topic)
        with App(address) as app:
            table, store = app.table("prices", int, partitions=1), event_store(app)
            for key, value in (("a", 1), ("b", 555_555), ("c", 3)):
                table[key] = value
                store.append(key, Added(str(value)), expected_version=0)
        for topic in ("orders", "prices", "carts"):
            with (node.data_dir / f"{topic}-0" / f"{0:020}.log").open("r+b") as file:
                file.seek(file.read().index(b"555555"))
                file.write(b"4")
        assert run(broker, "cluster", "verify").stdout.count("lost") == 3
        yield broker


def event_store(app):
    return app.event_store("carts", Added, list, lambda notes, e: [*notes, e.note], partitions=1)


def run(broker, *arguments):
    return millweir(*arguments, "-b", broker.bootstrap_servers, check=False)


def numbers(text):
    return [json.loads(line)["n"] for line in text.splitlines()]


def follow_advice(broker, message):
    advice = message.partition("run: millweir ")[2].split()
    assert run(broker, *advice, "--yes").returncode == 0


def test_kafkas_clients_go_on(broker):
    settings = {"bootstrap.servers": broker.bootstrap_servers, "group.id": "plain"}
    with closing(Consumer(settings)) as consumer:
        consumer.assign([TopicPartition("orders", 0, 0)])
        assert [message.offset() for message in consumer.consume(3, 60)] == KEPT


def test_consume_says_so_and_a_group_stops_until_it_is_moved(broker):
    done = run(broker, "consume", "orders", "--to", "end")
    assert (done.returncode, numbers(done.stdout), LOST in done.stderr) == (0, KEPT, True)
    assert run(broker, "consume", "orders", "--to", "5").stderr == ""
    assert run(broker, "consume", "whole", "--to", "end").stderr == ""
    in_group = ("consume", "orders", "--to", "end", "--group", "printers")
    done = run(broker, *in_group)
    assert (done.returncode, numbers(done.stdout), LOST in done.stderr) == (1, [0, 4], True)
    follow_advice(broker, done.stderr)
    assert numbers(run(broker, *in_group).stdout) == [8]


@pytest.mark.parametrize("guarantee", ["at-least-once", "at-most-once", "exactly-once"])
def test_a_worker_finishes_what_came_before_and_stops_until_it_is_moved(broker, guarantee):
    seen = []

    def new_app():
        app = App(broker.bootstrap_servers)
        app.worker("orders", group=guarantee, guarantee=guarantee)(lambda m: seen.append(m.offset))
        return app

    with pytest.raises(MillweirError, match=LOST) as stop:
        new_app().run()
    assert seen == [0, 4]
    follow_advice(broker, str(stop.value))
    with new_app() as app:
        app.start()
        wait_until(lambda: seen == KEPT, "the rest")


def test_a_worker_that_may_skip_warns_of_a_loss_and_of_no_other_gap(broker, caplog):
    seen = []
    with App(broker.bootstrap_servers, settings={"auto.offset.reset": "earliest"}) as app:
        app.worker(["orders", "whole"], group="skips")(lambda m: seen.append((m.topic, m.offset)))
        app.start()
        wait_until(lambda: {("orders", 8), ("whole", 8)} <= set(seen), "the records")
    assert [offset for topic, offset in seen if topic == "orders"] == KEPT
    assert (LOST in caplog.text, caplog.text.count("were lost")) == (True, 1)


def test_a_queue_writes_one_letter(broker):
    seen = []
    with App(broker.bootstrap_servers) as app:
        app.worker(["orders", "whole"], queue="q")(lambda m: seen.append((m.topic, m.offset)))
        app.start()
        wait_until(lambda: {("orders", 8), ("whole", 8)} <= set(seen), "the records")
    wait_until(lambda: "dlq.q" in run(broker, "topic", "list").stdout, "the letters' topic")
    [letter] = wait_until(lambda: broker.records("dlq.q"), "the letter")
    facts = dict(letter.headers)
    assert facts["__dlq.errors.topic"] == b"orders"
    assert b"Offsets 5 to 6 were lost" in facts["__dlq.errors.message"]


def test_a_table_and_an_event_store_stop_unless_told_to_skip(broker):
    with App(broker.bootstrap_servers) as app:
        with pytest.raises(MillweirError, match=r"1 to 1 of prices-0 were lost.*skip_lost=True"):
            app.table("prices", int).get("c")
        with pytest.raises(MillweirError, match="1 to 1 of carts-0 were lost"):
            event_store(app).load("c")
    with App(broker.bootstrap_servers, skip_lost=True) as app:
        assert dict(app.table("prices", int)) == {"a": 1, "c": 3}
        assert event_store(app).load("c")[0] == ["3"]


def test_a_sink_stops_unless_it_may_be_partial(broker, tmp_path):
    runner, out = Runner(broker, tmp_path, "copy"), tmp_path / "out"
    keys = {"type": "parquet", "topic": "orders", "path": str(out)}
    try:
        runner.configure("sinks", **keys)
        runner.start()
        assert "allow_partial = true" in runner.status_when("restarting", LOST).detail
        runner.stop()
        runner.configure("sinks", **keys, allow_partial=True)
        runner.start()
        wait_until(lambda: list(out.glob("*.parquet")), "the rows")
        assert pq.read_table(out)["n"].to_pylist() == KEPT
    finally:
        runner.kill()


@pytest.mark.spark
def test_sparks_source_stops_unless_told_to_go_on(broker):
    def offsets(topic, **options):
        options |= {"kafka.bootstrap.servers": broker.bootstrap_servers, "subscribe": topic}
        rows = shared_session().read.format("millweir").options(**options).load().collect()
        return sorted(row.offset for row in rows)

    with pytest.raises(Exception, match=f"{LOST}.*failOnDataLoss"):
        offsets("orders")
    assert offsets("orders", failOnDataLoss="false") == KEPT
    assert offsets("whole") == [0, 4, 5, 6, 8]


def test_the_doctor_and_the_metric_show_it(broker):
    done = run(broker, "doctor")
    assert (done.returncode, "4 offsets lost in carts, orders, prices" in done.stderr) == (1, True)
    with Http(broker.console_url) as http:
        metrics = http.scrape()
    assert [metrics("millweir_lost_offsets", topic=t) for t in ("orders", "whole")] == [2, 0]
