"""Real producers go on after a partition has lost what it knew of them, or a node was away."""

from concurrent.futures import Future
from contextlib import closing
from threading import Thread

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from tests.support.waiting import wait_until
from tests.support.wire import WireTopic, values_in
from tests.support.wire_transactions import WireProducer, committed_values


@pytest.mark.millweir_only
def test_a_producer_of_which_a_partition_has_seen_only_a_marker_goes_on(topic):
    producer = WireProducer(topic, topic.name, protocol=1)
    assert producer.add(0) == [0]
    producer.finish(True)
    producer.sequences[0] = 5
    producer.write(b"next")
    producer.finish(True)
    assert committed_values(topic) == [b"next"]


def test_an_idempotent_producer_goes_on_in_a_topic_that_was_made_again(bootstrap, topic):
    settings = {"bootstrap.servers": bootstrap, "allow.auto.create.topics": False}
    admin, producer = AdminClient(settings), Producer(settings | {"enable.idempotence": True})
    errors = []

    def write(value):
        producer.produce(topic.name, value, partition=0, on_delivery=lambda e, _: errors.append(e))
        assert producer.flush(60) == 0

    write(b"old")
    admin.delete_topics([topic.name])[topic.name].result(60)
    with closing(WireTopic(bootstrap, topic.name, partitions=2)) as again:
        write(b"new")
        assert (errors, values_in(again.fetch().records)) == ([None, None], [b"new"])


@pytest.mark.millweir_only
def test_a_producer_that_has_dropped_its_groups_coordinator_still_sends_its_offsets(start_broker):
    broker, errors = start_broker(), []
    settings = {"bootstrap.servers": broker.bootstrap_servers, "log_level": 0}
    producer = Producer(settings | {"transactional.id": "x", "error_cb": errors.append})
    producer.init_transactions(60)

    def copy(offset):
        producer.begin_transaction()
        producer.produce("t", b"copied")
        producer.flush(60)
        producer.send_offsets_to_transaction([TopicPartition("t", 0, offset)], member, 60)
        producer.commit_transaction(60)

    def has_lost_every_node():
        producer.poll(0)
        return any(error.name() == "_ALL_BROKERS_DOWN" for error in errors)

    with closing(Consumer(settings | {"group.id": "g"})) as consumer:
        member = consumer.consumer_group_metadata()
        copy(1)
        broker.nodes[0].stop()
        wait_until(has_lost_every_node, "the producer to drop its nodes")
        broker.nodes[0].restart()
        # On a thread that can be left behind, since a producer that hangs ignores its timeout.
        copied = Future()
        Thread(target=lambda: copied.set_result(copy(2)), daemon=True).start()
        copied.result(45)
        assert consumer.committed([TopicPartition("t", 0)], 60)[0].offset == 2
