"""Where each library's consumer starts, and what it is given."""

import time

import pytest

from tests.support.waiting import wait_until
from tests.system.kafka_clients.client import numbered, read, values
from tests.system.kafka_clients.drivers.records import ClientError, Sent


def test_a_reader_rewinds_into_the_middle_of_a_batch(client):
    client.create_topic()
    client.produce(numbered(100), {"linger.ms": 100})
    reader = client.reader()
    read(reader, 100)
    reader.seek(0, 42)
    assert [record.offset for record in read(reader, 58)] == list(range(42, 100))


def test_a_time_finds_the_first_record_at_or_after_it(client):
    start = int(time.time() * 1000) - 60_000
    client.create_topic()
    sent = [Sent(bytes(50), timestamp=start + 10 * number) for number in range(50)]
    client.produce(sent, {"compression.type": "gzip", "linger.ms": 100})
    reader = client.reader()
    found = [reader.offset_for_time(0, start + later) for later in (-5, 0, 201, 490, 491)]
    assert found == [0, 0, 21, 49, None]


def test_reset_to_latest_skips_what_was_there(client):
    client.create_topic()
    client.produce([Sent(b"old")])
    reader = client.reader(settings={"auto.offset.reset": "latest"})
    first, *_ = wait_until(
        lambda: reader.poll() or (client.produce([Sent(b"new")]) and reader.poll()), "a new record"
    )
    assert first.value == b"new"


def test_reset_to_none_is_an_error_without_a_commit(client):
    client.create_topic()
    client.produce(numbered(1))
    with pytest.raises(ClientError, match=r"NoOffsetForPartition|AUTO_OFFSET_RESET"):
        read(client.reader(settings={"auto.offset.reset": "none"}), 1)


def test_an_offset_past_the_end_resets_to_earliest(client):
    client.create_topic()
    client.produce(numbered(3))
    reader = client.reader()
    reader.seek(0, 1000)
    assert values(read(reader, 3)) == values(numbered(3))


def test_a_paused_partition_waits_while_the_others_go_on(client):
    client.create_topic(2)
    client.produce(numbered(1, partition=0) + numbered(1, partition=1))
    reader = client.reader([0, 1])
    read(reader, 2)
    reader.pause(0)
    client.produce(numbered(5, partition=0))
    client.produce(numbered(5, partition=1))
    assert {record.partition for record in read(reader, 5)} == {1}
    reader.resume(0)
    assert [record[4:] for record in read(reader, 5)] == [(0, offset) for offset in range(1, 6)]


def test_records_larger_than_the_fetch_limit_still_arrive(client):
    sent = [Sent(bytes([number]) * 20_000, partition=number % 2) for number in range(10)]
    client.create_topic(2)
    client.produce(sent)
    reader = client.reader([0, 1], {"max.partition.fetch.bytes": 1024})
    assert sorted(values(read(reader, 10))) == values(sent)


def test_a_waiting_reader_gets_each_new_record(client):
    client.create_topic(3)
    reader = client.reader(range(3))
    for turn in range(4):
        assert reader.poll() == []
        [place] = client.produce(numbered(1, turn, partition=turn % 3))
        assert [record[4:] for record in read(reader, 1)] == [place]
