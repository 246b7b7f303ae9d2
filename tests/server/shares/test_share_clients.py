"""Queues through the real clients: confluent-kafka's ShareConsumer and Java's."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
from confluent_kafka import AcknowledgeType, Producer, ShareConsumer

from tests.support.java import run_java
from tests.support.waiting import wait_until
from tests.support.wire_queue import configure_group, progress

EARLIEST = {"share.auto.offset.reset": "earliest"}


@pytest.fixture
def start_worker():
    with ExitStack() as started:

        def start(bootstrap, name, mode="explicit"):
            config = {"bootstrap.servers": bootstrap, "group.id": name, "max.poll.records": 5}
            config["share.acknowledgement.mode"] = mode
            worker = started.enter_context(ShareConsumer(config))
            worker.subscribe([name])
            return worker

        yield start


def produce(bootstrap, topic, numbers, partitions=1):
    producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True})
    for number in numbers:
        producer.produce(topic, str(number), partition=number % partitions)
    assert producer.flush(60) == 0


def poll(worker):
    return [message for message in worker.poll(0.05) if not message.error()]


def test_more_workers_than_partitions_share_the_records(bootstrap, topic, queue, start_worker):
    workers = [start_worker(bootstrap, topic.name) for _ in range(3)]
    for number in range(60):
        topic.append(str(number).encode())
    held = {worker: [] for worker in workers}

    def all_hold_some():
        for worker in workers:
            held[worker] = held[worker] or poll(worker)
        return all(held.values())

    wait_until(all_hold_some, "records for each worker at once")
    done = []

    def work():
        for worker in workers:
            for message in held.pop(worker, None) or poll(worker):
                worker.acknowledge(message, AcknowledgeType.ACCEPT)
                done.append(int(message.value()))
            assert not any(worker.commit_sync().values())
        return len(done) >= 60

    wait_until(work, "every record")
    assert sorted(done) == list(range(60))


@pytest.mark.millweir_only
def test_implicit_mode_accepts_what_was_polled(bootstrap, topic, queue, start_worker):
    topic.append(b"a", b"b")
    worker = start_worker(bootstrap, topic.name, "implicit")
    assert [each.value() for each in wait_until(lambda: poll(worker), "records")] == [b"a", b"b"]
    wait_until(lambda: not poll(worker) and queue.progress() == (2, 0), "no lag")


@pytest.mark.parametrize("isolation", ["read_committed", "read_uncommitted"])
@pytest.mark.millweir_only
def test_aborted_records_follow_the_isolation(bootstrap, topic, queue, start_worker, isolation):
    queue.configure({"share.isolation.level": isolation})
    producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": topic.name})
    producer.init_transactions(60)
    for value, end in (b"no", producer.abort_transaction), (b"yes", producer.commit_transaction):
        producer.begin_transaction()
        producer.produce(topic.name, value)
        producer.flush(60)
        end(60)
    worker, seen = start_worker(bootstrap, topic.name, "implicit"), []

    def work():
        seen.extend(message.value() for message in poll(worker))
        return queue.progress() == (4, 0)

    wait_until(work, "the group to pass the last marker")
    assert seen == ([b"yes"] if isolation == "read_committed" else [b"no", b"yes"])


@pytest.mark.millweir_only
def test_the_java_client_gives_every_acknowledge_type(bootstrap, topic, queue):
    topic.append(b"ACCEPT", b"RELEASE", b"REJECT", b"RENEW")
    done = run_java(Path(__file__).with_name("ShareWorker.java"), bootstrap, topic.name, 4)
    expected = ["ACCEPT 1", "REJECT 1", "RELEASE 1", "RELEASE 2", "RENEW 1", "RENEW 1"]
    assert sorted(done.stdout.splitlines()) == expected
    assert queue.progress() == (4, 0)


@pytest.mark.millweir_only
@pytest.mark.parametrize("nodes", [1, 3])
def test_what_was_accepted_stays_so_when_nodes_are_killed(start_broker, start_worker, nodes):
    broker = start_broker(nodes, {"offsets.topic.num.partitions": 3})
    bootstrap = broker.bootstrap_servers
    broker.create_topic("jobs", 3)
    configure_group(bootstrap, "jobs", EARLIEST)
    worker = start_worker(bootstrap, "jobs")
    seen, confirmed = Counter(), set()

    def work():
        messages = poll(worker)
        for message in messages:
            assert message.value() not in confirmed
            seen[message.value()] += 1
            worker.acknowledge(message, AcknowledgeType.ACCEPT)
        stored = {at.partition for at, error in worker.commit_sync(10).items() if not error}
        confirmed.update(each.value() for each in messages if each.partition() in stored)

    produced = 0
    for node in broker.nodes:
        for _ in range(4):
            produce(bootstrap, "jobs", range(produced, produced := produced + 15), partitions=3)
        wait_until(lambda enough=produced - 45: work() or len(confirmed) >= enough, "some work")
        node.kill()
        if nodes > 1:
            wait_until(lambda all=produced: work() or len(seen) == all, "work without the node")
        node.restart()

    def is_drained():
        work()
        return [lag for _, lag in progress(bootstrap, "jobs").values()] == [0, 0, 0]

    wait_until(is_drained, "no lag")
    assert len(seen) == produced
