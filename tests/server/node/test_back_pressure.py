"""Quotas and the memory budget, against a real node.

Times appear only as lower bounds that a quota imposes, which no slow machine can break.
"""

import contextlib
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

import millweir
from millweir.client.cluster import parse_bootstrap
from millweir.client.connection import Connection
from millweir.client.errors import Unreachable
from millweir.protocol.framing import encode_request
from millweir.protocol.messages.alter_client_quotas import (
    AlterClientQuotasRequest,
    OpData,
    RequestEntityData,
    RequestEntryData,
)
from millweir.protocol.messages.fetch import FetchRequest
from millweir.protocol.messages.produce import ProduceRequest
from tests.support.waiting import wait_until
from tests.support.wire import WireTopic, batch_of, connect, values_in

KB, MB = 1 << 10, 1 << 20
RATE = 200 * KB
BUDGET = 32 * MB


@pytest.fixture(scope="module")
def broker():
    settings = {"queued.max.request.bytes": BUDGET, "flush.on.ack": "never"}
    with millweir.Broker(settings=settings) as broker:
        yield broker


@pytest.fixture
def topic(broker, unique_name):
    with contextlib.closing(WireTopic(broker.bootstrap_servers, unique_name)) as topic:
        yield topic


def limit(topic, key, entity, remove=False):
    parts = [RequestEntityData(kind, name) for kind, name in entity.items()]
    request = AlterClientQuotasRequest([RequestEntryData(parts, [OpData(key, RATE, remove)])])
    assert topic.connection.call(request).entries[0].error_code == 0


def connect_as(topic, client_id):
    return Connection(*parse_bootstrap(topic.bootstrap)[0], client_id=client_id, timeout_s=60)


def test_a_producer_that_ignores_its_throttle_time_is_held_to_the_rate(topic):
    limit(topic, "producer_byte_rate", {"client-id": topic.name})
    request = topic.produce_request(batch_of(bytes(RATE // 4)))
    with connect_as(topic, topic.name) as greedy, ThreadPoolExecutor() as threads:
        started = time.monotonic()
        for _ in range(13):
            greedy.send(request)
        replies = threads.submit(lambda: [greedy.receive(ProduceRequest) for _ in range(13)])
        free = topic.connection.call(request)
        assert any(reply.throttle_time_ms for reply in replies.result())
    assert time.monotonic() - started >= 2  # three seconds' worth, less one of burst
    assert free.throttle_time_ms == 0
    assert topic.end() == 14


def test_so_is_one_that_sends_its_next_request_at_each_reply(topic):
    limit(topic, "producer_byte_rate", {"client-id": topic.name})
    request = topic.produce_request(batch_of(bytes(RATE // 40)), acks=1)
    with connect_as(topic, topic.name) as greedy:
        started = time.monotonic()
        for _ in range(90):
            greedy.call(request)
    assert time.monotonic() - started >= 1


def test_the_reply_that_names_a_long_throttle_is_not_itself_held_back(topic):
    limit(topic, "producer_byte_rate", {"client-id": topic.name})
    request = topic.produce_request(batch_of(bytes(900 * KB)))
    request.topic_data[0].partition_data *= 50
    with connect_as(topic, topic.name) as client:
        assert client.call(request).throttle_time_ms > 200_000


def test_a_users_quota_covers_all_its_clients(topic):
    limit(topic, "producer_byte_rate", {"user": "ANONYMOUS"})
    try:
        with connect_as(topic, "one") as one, connect_as(topic, "two") as two:
            request = topic.produce_request(batch_of(bytes(900 * KB)))
            request.topic_data[0].partition_data *= 20
            assert one.call(request).throttle_time_ms > 60_000
            assert two.call(topic.produce_request(batch_of(b"x"))).throttle_time_ms > 0
    finally:
        limit(topic, "producer_byte_rate", {"user": "ANONYMOUS"}, remove=True)


def test_real_clients_hear_of_their_throttles_and_lose_nothing(topic):
    limit(topic, "producer_byte_rate", {"client-id": topic.name})
    limit(topic, "consumer_byte_rate", {"client-id": topic.name})
    throttles = []
    common = {"bootstrap.servers": topic.bootstrap, "client.id": topic.name}
    common["throttle_cb"] = throttles.append
    values = [b"%010d" % number * 1000 for number in range(70)]
    producer = Producer(common | {"batch.size": 50_000, "enable.idempotence": True})
    for value in values:
        producer.produce(topic.name, value)
    assert producer.flush(60) == 0
    assert any(event.throttle_time > 0 for event in throttles)

    throttles.clear()
    consumer = Consumer(common | {"group.id": topic.name, "enable.auto.commit": False})
    started = time.monotonic()
    consumer.assign([TopicPartition(topic.name, 0, 0)])
    received = [message.value() for message in consumer.consume(len(values), 60)]
    consumer.close()
    assert received == values
    assert time.monotonic() - started >= 1.4  # all but the burst and the last reply
    assert any(event.throttle_time > 0 for event in throttles)


def frame(request, version):
    return b"".join(encode_request(request, version, 1, "flood"))


@contextlib.contextmanager
def sockets(topic, count):
    with contextlib.ExitStack() as opened:
        address = parse_bootstrap(topic.bootstrap)[0]
        yield [opened.enter_context(socket.create_connection(address)) for _ in range(count)]


def anonymous_memory(broker):
    memory = psutil.Process(broker.nodes[0].pid).memory_info()
    return memory.rss - memory.shared


def push(sock, data):
    """Send what the broker will take without waiting, and return the rest."""
    try:
        return data[sock.send(data, socket.MSG_DONTWAIT) :]
    except BlockingIOError:
        return data
    except ConnectionError:
        return data[:0]


def test_a_flood_of_unfinished_requests_stays_in_the_budget_and_starves_nobody(broker, topic):
    before = anonymous_memory(broker)
    almost_all = memoryview((8 * MB).to_bytes(4) + bytes(8 * MB - 1))
    with sockets(topic, 60) as writers:
        rests = [almost_all] * len(writers)
        for round in range(30):
            rests = [push(sock, rest) for sock, rest in zip(writers, rests, strict=True)]
            assert topic.append(b"small") == round
            assert anonymous_memory(broker) - before < BUDGET
    assert topic.append(bytes(900 * KB)) == 30


def test_readers_that_never_read_stay_in_the_budget_and_starve_nobody(broker, unique_name):
    topic = WireTopic(broker.bootstrap_servers, unique_name, partitions=100)
    for index in range(100):
        topic.append(bytes(30 * KB), partition=index)  # too small to be sent from the file
    before = anonymous_memory(broker)
    requests = frame(topic.fetch_request(dict.fromkeys(range(100), 0)), 12) * 50
    with sockets(topic, 60) as readers:
        for sock in readers:
            push(sock, requests)
            assert values_in(topic.fetch().records) == [bytes(30 * KB)]
            assert anonymous_memory(broker) - before < BUDGET
    topic.close()


def test_a_parked_fetch_is_forgotten_when_its_reader_leaves(broker, topic):
    process = psutil.Process(broker.nodes[0].pid)
    before = len(process.net_connections())
    with sockets(topic, 20) as readers:
        for sock in readers:
            sock.sendall(frame(topic.fetch_request({0: 0}, max_wait_ms=10**9, min_bytes=1), 12))
        wait_until(lambda: len(process.net_connections()) >= 22, "the readers to connect")
    wait_until(lambda: len(process.net_connections()) <= before, "their sockets to close")
    assert topic.append(b"nobody waits") == 0


def test_connections_past_the_limit_and_idle_ones_are_closed(unique_name):
    with millweir.Broker(settings={"max.connections": 2}) as broker:
        address = broker.bootstrap_servers
        with connect(address), connect(address), pytest.raises(Unreachable):
            connect(address)
    with millweir.Broker(settings={"connections.max.idle.ms": 1500}) as broker:
        topic = WireTopic(broker.bootstrap_servers, unique_name)
        topic.connection.send(topic.fetch_request({0: 0}, max_wait_ms=4000, min_bytes=1))
        with connect(broker.bootstrap_servers) as idle:
            wait_until(lambda: not idle.is_ready(), "the idle connection to close")
        assert topic.connection.receive(FetchRequest).error_code == 0
        topic.close()
