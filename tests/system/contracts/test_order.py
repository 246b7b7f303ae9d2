"""`Connection.receive` checks each correlation id, so a reply out of turn fails these tests."""

import pytest

from millweir.client.errors import Unreachable
from millweir.protocol.messages.fetch import FetchRequest
from millweir.protocol.messages.metadata import MetadataRequest
from millweir.protocol.messages.produce import ProduceRequest
from tests.support.waiting import wait_until
from tests.support.wire import batch_of, connect, values_in


def test_a_quick_reply_waits_behind_a_slow_one(topic):
    with connect(topic.bootstrap) as reader:
        reader.send(topic.fetch_request({0: 0}, max_wait_ms=600_000, min_bytes=1))
        reader.send(MetadataRequest())
        topic.append(b"wakes the fetch")
        fetched = reader.receive(FetchRequest).responses[0].partitions[0]
        assert values_in(fetched.records) == [b"wakes the fetch"]
        assert reader.receive(MetadataRequest).brokers


def test_pipelined_writes_take_effect_in_order_whatever_their_acks(topic):
    acks = [-1, 0, 1] * 40
    for number, each in enumerate(acks):
        topic.connection.send(topic.produce_request(batch_of(b"%d" % number), acks=each))
    for number, each in enumerate(acks):
        if each != 0:
            [response] = topic.connection.receive(ProduceRequest).responses
            assert response.partition_responses[0].base_offset == number
    wait_until(lambda: topic.end() == len(acks), "all writes to be readable")
    assert values_in(topic.fetch().records) == [b"%d" % number for number in range(len(acks))]


def test_large_and_small_replies_do_not_interleave_for_a_reader_that_is_behind(topic):
    written = [bytes([n]) * 900_000 for n in range(4)]
    for value in written:
        topic.append(value)
    for _ in range(6):
        topic.connection.send(topic.fetch_request({0: 0}))
        topic.connection.send(MetadataRequest())
    for _ in range(6):
        fetched = topic.connection.receive(FetchRequest).responses[0].partitions[0]
        assert values_in(fetched.records) == written
        assert topic.connection.receive(MetadataRequest).brokers


def test_a_write_without_acks_is_kept_when_the_writer_hangs_up_at_once(topic):
    with connect(topic.bootstrap) as writer:
        for _ in range(50):
            writer.send(topic.produce_request(batch_of(b"x"), acks=0))
    wait_until(lambda: topic.end() == 50, "all writes to be readable")


def test_an_error_without_acks_closes_the_connection(topic):
    with connect(topic.bootstrap) as writer:
        writer.send(topic.produce_request(batch_of(b"x"), partition=9, acks=0))
        with pytest.raises(Unreachable, match=r"closed|reset|broken pipe"):
            writer.call(MetadataRequest())
