"""Every part of the product, on a broker whose week lasts seconds."""

import time
import uuid
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Consumer, TopicPartition

from millweir.protocol.messages.describe_producers import DescribeProducersRequest, TopicRequest
from millweir.protocol.messages.list_transactions import ListTransactionsRequest
from tests.support.postgres import postgres, postgres_server  # noqa: F401
from tests.support.spark import Topics, shared_session
from tests.support.waiting import wait_until
from tests.support.wire import connect
from tests.system.expiry.parts import Connectors, Orders, Services, Sql

pytestmark = [pytest.mark.spark, pytest.mark.millweir_only]

EXPIRY_MS, SWEEP_MS = 2000, 200
SHORT_WEEK = {
    "log.retention.ms": EXPIRY_MS,
    "log.roll.ms": EXPIRY_MS,
    "offsets.retention.ms": EXPIRY_MS,
    "producer.id.expiration.ms": EXPIRY_MS,
    # Longer than the 5 s between a PostgreSQL source's commits, or it would restart for each.
    "transactional.id.expiration.ms": 7000,
    "log.retention.check.interval.ms": SWEEP_MS,
    "log.cleaner.backoff.ms": SWEEP_MS,
    "offsets.retention.check.interval.ms": SWEEP_MS,
    "transaction.remove.expired.transaction.cleanup.interval.ms": SWEEP_MS,
}


def let_a_week_pass(broker, topics):
    """Leaves a record, an offset, a producer and a transactional id, and sees them all expire."""
    name = f"canary-{uuid.uuid4().hex}"
    broker.create_topic(name)
    producer = topics.producer(transactional_id=name)
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(name, b"x")
    producer.commit_transaction(60)
    with closing(Consumer(broker.client_settings | {"group.id": name})) as consumer:
        consumer.commit(offsets=[TopicPartition(name, 0, 1)], asynchronous=False)
    with closing(connect(broker.bootstrap_servers)) as connection:

        def transactional_ids():
            listed = connection.call(ListTransactionsRequest()).transaction_states
            return [each.transactional_id for each in listed]

        def producers():
            [topic] = connection.call(DescribeProducersRequest([TopicRequest(name, [0])])).topics
            return topic.partitions[0].active_producers

        wait_until(lambda: not broker.records(name), "the record to expire")
        wait_until(lambda: topics.committed(name, name)[0] < 0, "the offset to expire")
        wait_until(lambda: name not in transactional_ids(), "the transactional id to expire")
        wait_until(lambda: not producers(), "the producer to expire")


def await_results(parts):
    """Waits for every result, and shows those that are wrong if they never come."""
    deadline = time.monotonic() + 90

    def wrong():
        results = (result for part in parts for result in part.results())
        return [f"{what}: {got}, not {right}" for what, got, right in results if got != right]

    wait_until(lambda: not wrong() or time.monotonic() > deadline, "the results", timeout=120)
    faults = wrong()
    assert not faults, "\n".join(faults)


@pytest.mark.timeout(400)
def test_no_part_loses_or_repeats_work_when_it_is_stopped_or_idle_past_every_expiry(
    start_broker,
    postgres,  # noqa: F811
    tmp_path,
):
    broker = start_broker(settings=SHORT_WEEK)
    topics = Topics(broker.bootstrap_servers, "week")
    orders = Orders(topics)
    parts = [
        Connectors(broker, orders, postgres, tmp_path),
        Sql(shared_session(), broker, orders, tmp_path),
        Services(broker, orders),
    ]

    def feed():
        for each in (orders, *parts):
            each.feed()

    def running():
        with ExitStack() as stops:
            for part in parts:
                part.start()
                stops.callback(part.stop)
            return stops.pop_all()

    feed()
    with running():
        await_results(parts)

    feed()
    let_a_week_pass(broker, topics)
    broker.nodes[0].stop()
    broker.nodes[0].restart()
    with running():
        await_results(parts)

        let_a_week_pass(broker, topics)
        feed()
        await_results(parts)
