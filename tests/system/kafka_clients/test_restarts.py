"""What was acknowledged survives the broker's death, exactly once."""

import itertools
import time

import pytest
from confluent_kafka import Producer

from millweir.client.cluster import Cluster
from millweir.client.errors import check
from millweir.protocol.messages.init_producer_id import InitProducerIdRequest
from millweir.protocol.messages.produce import (
    PartitionProduceData,
    ProduceRequest,
    TopicProduceData,
)
from millweir.records.build import Record, build_batch
from tests.support.waiting import wait_until
from tests.system.kafka_clients.client import numbered, offset_range, read, values


@pytest.fixture
def broker(start_broker):
    return start_broker()


@pytest.fixture
def client(broker, client_of):
    return client_of(broker.bootstrap_servers, "events")


def crash(broker):
    broker.nodes[0].kill()
    broker.nodes[0].restart()


def test_a_producer_that_rides_out_kills_writes_each_record_once(broker, client):
    client.create_topic(3, {"segment.bytes": 1 << 20})
    settings = {"enable.idempotence": True, "reconnect.backoff.max.ms": 100, "log_level": 0}
    producer = Producer({"bootstrap.servers": client.bootstrap, "linger.ms": 1, **settings})
    numbers, reports = itertools.count(), []

    def report(_, message):
        reports.append(message)

    def send_until_acknowledged(count):
        while len(reports) < count:
            while len(producer) < 2000:
                number = next(numbers)
                producer.produce(
                    "events", b"%0200d" % number, partition=number % 3, callback=report
                )
            producer.poll(0.01)

    for round in 1, 2, 3:
        send_until_acknowledged(8000 * round)
        crash(broker)
    assert producer.flush(120) == 0

    assert not any(message.error() for message in reports)
    stored = sorted(read(client.reader(range(3)), len(reports)), key=lambda record: record[4:])
    acknowledged = sorted((m.partition(), m.offset(), m.value()) for m in reports)
    assert [(record.partition, record.offset, record.value) for record in stored] == acknowledged
    assert all(int(record.value) == 3 * record.offset + record.partition for record in stored)
    assert sum(offset_range(client.bootstrap, "events", i)[1] for i in range(3)) == next(numbers)


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_a_batch_retried_after_a_restart_gets_its_first_offset(broker, client, how):
    client.create_topic()

    def new_producer():
        response = cluster.call_any(InitProducerIdRequest(transactional_id=None))
        check(response.error_code, "get a producer id")
        return response.producer_id

    def send(sequence):
        identity = {"producer_id": producer, "producer_epoch": 0, "base_sequence": sequence}
        batch = build_batch([Record(None, b"v")], timestamp=now, **identity)
        topic = TopicProduceData("events", partition_data=[PartitionProduceData(0, batch)])
        request = ProduceRequest(acks=-1, timeout_ms=60_000, topic_data=[topic])
        response = cluster.connection(cluster.leader("events", 0)).call(request, 9)
        [result] = response.responses[0].partition_responses
        check(result.error_code, "produce")
        return result.base_offset

    now = int(time.time() * 1000)
    with Cluster(client.bootstrap) as cluster:
        producer = cluster.retry(new_producer)
        assert [send(sequence) for sequence in range(3)] == [0, 1, 2]
        getattr(broker.nodes[0], how)()
        broker.nodes[0].restart()
        assert cluster.retry(lambda: send(2)) == 2
        assert send(3) == 3
        assert cluster.retry(new_producer) != producer


def test_recovery_cuts_a_torn_tail_and_rebuilds_lost_indexes(broker, client):
    client.create_topic(config={"index.interval.bytes": 100})
    client.produce(numbered(100), {"batch.num.messages": 5})
    broker.nodes[0].kill()
    directory = broker.nodes[0].data_dir / "events-0"
    [segment] = directory.glob("*.log")
    whole = segment.read_bytes()
    segment.write_bytes(whole + whole[:70])
    for index in directory.glob("*index"):
        index.unlink()
    broker.nodes[0].restart()

    assert client.produce(numbered(1, 100)) == [(0, 100)]
    reader = client.reader()
    reader.seek(0, 63)
    assert values(read(reader, 38)) == values(numbered(38, 63))
    assert reader.offset_for_time(0, 1) == 0


def test_a_group_and_its_commits_outlive_a_kill(broker, client, client_of):
    client.create_topic()
    client.produce(numbered(10))
    member = client.member({"reconnect.backoff.max.ms": 100})
    read(member, 10)
    member.commit(0, 7)
    crash(broker)

    assert client.consumer().committed(0) == 7
    client.produce(numbered(1, 10))
    wait_until(lambda: b"10" in values(member.poll()), "the member to go on")
    with Cluster(client.bootstrap) as cluster:
        partitions = len(cluster.topic("__consumer_offsets").partitions)
    commits = client_of(client.bootstrap, "__consumer_offsets").reader(range(partitions))
    wait_until(lambda: any(b"events" in each.key for each in commits.poll()), "the group's records")
