"""Damaged files under real nodes: found by the scrub or by `cluster verify`, and repaired."""

import json
from contextlib import closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from millweir.client.cluster import Cluster
from millweir.records.batch import headers
from tests.support.programs import millweir
from tests.support.waiting import wait_until

pytestmark = pytest.mark.millweir_only

VALUES = [b"%03d" % number + b"." * 300 for number in range(12)]
"""Each is a batch, and four fill a segment."""


def fill(broker):
    broker.create_topic("events", config={"segment.bytes": 1600})
    producer = Producer({"bootstrap.servers": broker.bootstrap_servers, "batch.num.messages": 1})
    for value in VALUES:
        producer.produce("events", value)
    assert producer.flush(60) == 0
    wait_until(lambda: all(VALUES[-1] in stored(node) for node in broker.nodes), "the copies")


def segment(node, base):
    return node.data_dir / "events-0" / f"{base:020}.log"


def stored(node):
    paths = [segment(node, base) for base in (0, 4, 8)]
    return b"".join(path.read_bytes() for path in paths if path.exists())


def flip(node, offset, at=100):
    with segment(node, offset // 4 * 4).open("r+b") as file:
        data = file.read()
        position = [position for position, _ in headers(data)][offset % 4] + at
        file.seek(position)
        file.write(bytes([data[position] ^ 0x10]))


def verify(broker):
    done = millweir("cluster", "verify", "-b", broker.bootstrap_servers, "-o", "json", check=False)
    assert "Traceback" not in done.stderr
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    found = [(row["node"], row["first_offset"], row["last_offset"], row["state"]) for row in rows]
    return done.returncode, sorted(found), done.stderr


def values(broker):
    return [record.value for record in broker.records("events")]


def leader_first(broker):
    with Cluster(broker.bootstrap_servers) as cluster:
        leader = cluster.leader("events", 0)
    return sorted(broker.nodes, key=lambda node: node.id != leader)


def test_verify_repairs_a_flipped_bit_and_a_missing_segment_on_any_replica(start_broker):
    broker = start_broker(3)
    fill(broker)
    leader, follower, other = leader_first(broker)
    whole = stored(leader)
    flip(leader, 9)
    flip(follower, 1, at=9)
    segment(other, 4).unlink()
    code, found, _ = verify(broker)
    assert code == 0
    assert {(leader.id, 9, 9, "repaired"), (follower.id, 1, 1, "repaired")} <= set(found)
    assert [stored(node) for node in broker.nodes] == [whole] * 3
    assert values(broker) == VALUES


def test_a_missing_segment_waits_for_a_replica_that_is_down(start_broker):
    broker = start_broker(2)
    fill(broker)
    damaged, away = broker.nodes
    away.stop()
    damaged.stop()
    segment(damaged, 4).unlink()
    damaged.restart()
    code, found, advice = verify(broker)
    assert (code, found) == (1, [(damaged.id, 4, 7, "waiting")])
    assert f"node {away.id} is down" in advice
    away.restart()
    wait_until(lambda: stored(damaged) == stored(away), "the repair")
    assert values(broker) == VALUES


def test_the_background_scrub_repairs_unasked(start_broker):
    broker = start_broker(2, {"log.scrub.interval.ms": 200})
    fill(broker)
    flip(broker.nodes[0], 2)
    wait_until(lambda: stored(broker.nodes[0]) == stored(broker.nodes[1]), "the repair")
    assert values(broker) == VALUES


def test_with_no_replica_the_offsets_are_reported_and_the_rest_is_kept(start_broker):
    broker = start_broker()
    fill(broker)
    [node] = broker.nodes
    done = millweir("cluster", "verify", "-b", broker.bootstrap_servers, "--topic", "events")
    assert done.stdout.endswith("no damage.\n")
    node.kill()
    flip(node, 9)
    segment(node, 0).unlink()
    node.restart()
    code, found, advice = verify(broker)
    assert (code, found) == (1, [(1, 0, 3, "lost"), (1, 9, 9, "lost")])
    assert "no replica has" in advice
    assert values(broker) == VALUES[4:9] + VALUES[10:]
    assert "offsets 9 to 9 of events-0 are damaged" in node.log_file.read_text()


def test_a_damaged_commit_or_topic_id_is_never_believed(start_broker):
    broker = start_broker(settings={"offsets.topic.num.partitions": 1})
    fill(broker)
    [node], settings = broker.nodes, {"bootstrap.servers": broker.bootstrap_servers}
    with closing(Consumer({**settings, "group.id": "readers"})) as consumer:
        for offset, note in ((3, "first"), (5, "second"), (7, "third")):
            place = TopicPartition("events", 0, offset, note)
            consumer.commit(offsets=[place], asynchronous=False)
    node.stop()
    offsets = node.data_dir / "__consumer_offsets-0" / f"{0:020}.log"
    offsets.write_bytes(offsets.read_bytes().replace(b"third", b"thirt"))
    metadata = node.data_dir / "events-0" / "partition.metadata"
    text = metadata.read_text()
    metadata.write_text(text[:-5] + ("B" if text[-5] == "A" else "A") + text[-4:])
    node.restart()
    with closing(Consumer({**settings, "group.id": "readers"})) as consumer:
        assert consumer.committed([TopicPartition("events", 0)], 60)[0].offset == 5
    assert (values(broker), metadata.read_text()) == (VALUES, text)


def test_a_default_consumer_never_gets_a_flipped_bit_from_a_leader(start_broker):
    def consumed():
        settings = {"bootstrap.servers": broker.bootstrap_servers, "group.id": "readers"}
        with closing(Consumer(settings)) as consumer:
            consumer.assign([TopicPartition("events", 0, 0)])
            return [message.value() for message in consumer.consume(len(VALUES), 60)]

    broker = start_broker(3)
    fill(broker)
    assert consumed() == VALUES
    leader = leader_first(broker)[0]
    whole = stored(leader)
    flip(leader, 9)
    assert (consumed(), stored(leader)) == (VALUES, whole)
    for node in broker.nodes:
        node.stop()
    for offset, node in enumerate(broker.nodes):  # whichever leads next
        flip(node, 4 * offset + 1)
    for node in broker.nodes:
        node.restart()
    assert consumed() == VALUES


def test_a_bit_that_is_flipped_among_large_fresh_writes_is_never_served(start_broker):
    def send(numbers):
        for number in numbers:
            producer.produce("events", b"%03d" % number * 20_000)
        assert producer.flush(60) == 0

    broker = start_broker()
    broker.create_topic("events")
    producer = Producer({"bootstrap.servers": broker.bootstrap_servers, "batch.num.messages": 1})
    send(range(4))
    assert len(values(broker)) == 4
    flip(broker.nodes[0], 2)
    send(range(4, 8))
    assert values(broker) == [b"%03d" % number * 20_000 for number in range(8) if number != 2]


def test_a_lone_replica_goes_on_after_the_offsets_that_it_lost_and_only_then(start_broker):
    def append(**settings):
        offsets = []
        producer = Producer({"bootstrap.servers": broker.bootstrap_servers, **settings})
        producer.produce(
            "events", b"next", on_delivery=lambda _, sent: offsets.append(sent.offset())
        )
        assert producer.flush(60) == 0
        return offsets[0]

    broker = start_broker()
    fill(broker)
    [node] = broker.nodes
    node.stop()
    segment(node, 8).write_bytes(b"")
    node.restart()
    assert append(acks=1) == 12
    assert verify(broker)[:2] == (1, [(1, 8, 11, "lost")])
    node.kill()
    node.restart()
    assert append() == 13
    assert values(broker) == [*VALUES[:8], b"next", b"next"]
