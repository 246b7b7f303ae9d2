"""Real clients read a history that only SeaweedFS has."""

from contextlib import closing
from random import Random

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

import millweir
from tests.support.s3 import FLIP_A_BIT
from tests.support.waiting import wait_until
from tests.support.wire import WireTopic
from tests.support.wire_queue import ACCEPT, REJECT, WireQueue

SETTINGS = {
    "remote.storage.max.lag.ms": 500,
    "remote.storage.piece.bytes": 3 << 20,
    "remote.storage.cache.bytes": 8 << 20,
    "log.retention.check.interval.ms": 100,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
}
TIERED = {"remote.storage.enable": "true", "local.retention.ms": 1, "segment.ms": 200}
EARLIEST_LOCAL = -4


@pytest.fixture
def history(s3):
    """A topic of 10 MB whose every third transaction was aborted, and its committed values."""
    with (
        millweir.Broker(settings=SETTINGS | {"remote.storage.url": s3.url}) as broker,
        closing(WireTopic(broker.bootstrap_servers, "orders", config=TIERED)) as topic,
    ):
        producer = Producer(
            broker.client_settings | {"transactional.id": "t", "batch.size": 50_000}
        )
        producer.init_transactions(60)
        random, committed = Random(0), []
        for number in range(10):
            written = [random.randbytes(10_000) for _ in range(100)]
            producer.begin_transaction()
            for each in written:
                producer.produce(topic.name, each)
            assert producer.flush(60) == 0
            producer.commit_transaction(60) if number % 3 else producer.abort_transaction(60)
            committed += written if number % 3 else []
        wait_until(lambda: topic.list_offset(EARLIEST_LOCAL).offset == 1010, "an empty disk")
        yield broker, topic, committed


def test_a_consumer_replays_what_was_committed_through_damaged_downloads(history, s3):
    broker, topic, committed = history
    seen, messages = set(), []

    def damage_each_range_once(request):
        wanted = request.target, request.headers.get("range")
        if request.method == "GET" and ".piece" in request.target and wanted not in seen:
            seen.add(wanted)
            return FLIP_A_BIT

    def has_all():
        for message in consumer.consume(1000, 0.1):
            assert message.error() is None
            messages.append(message)
        return len(messages) >= len(committed)

    settings = broker.client_settings | {"group.id": "g", "enable.auto.commit": False}
    with closing(Consumer(settings)) as consumer:
        with s3.faulty(damage_each_range_once):
            consumer.assign([TopicPartition(topic.name, 0, 0)])
            wait_until(has_all, "the history")
        assert [each.value() for each in messages] == committed and len(seen) > 4
        _, fifth_began = messages[200].timestamp()
        [found] = consumer.offsets_for_times([TopicPartition(topic.name, 0, fifth_began)], 30)
        assert found.offset in (403, 404)  # The marker before it may be of the same millisecond.


def test_a_queue_delivers_the_history_and_copies_a_rejected_record_to_its_dead_letters(history):
    broker, topic, committed = history
    broker.create_topic("dlq.orders", config={"errors.deadletterqueue.group.enable": True})
    settings = {
        "share.isolation.level": "read_committed",
        "errors.deadletterqueue.topic.name": "dlq.orders",
        "errors.deadletterqueue.copy.record.enable": "true",
    }
    with closing(WireQueue(topic, settings)) as queue:
        worker, delivered = queue.worker(), []
        while len(delivered) < len(committed):
            taken = worker.take(100)
            delivered += [value for _, value, _ in taken]
            (first, *_), (last, *_) = taken[0], taken[-1]
            assert worker.acknowledge(first, last - 1, ACCEPT) == 0
            assert worker.acknowledge(last, last, REJECT) == 0
    assert delivered == committed
    wait_until(lambda: len(broker.records("dlq.orders")) == 6, "the dead letters")
    assert [each.value for each in broker.records("dlq.orders")] == committed[99::100]
