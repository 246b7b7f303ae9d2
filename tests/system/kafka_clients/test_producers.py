"""What each library's producer writes is what its consumer reads."""

import time

import pytest
from kafka.partitioner import murmur2

from tests.system.kafka_clients.client import numbered, read, stored_batches, values
from tests.system.kafka_clients.drivers.records import ClientError, Sent

CODECS = {"gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}


def test_keys_values_headers_and_timestamps_come_back_as_sent(client):
    now = int(time.time() * 1000)
    sent = [
        Sent(b"value", b"key", (("trace", b"\x00\xff"), ("trace", b"again"), ("é", b"")), now),
        Sent(None, b"tombstone", (), now - 5),
        Sent(b"", b"", (), now + 5),
        Sent(bytes(range(256)) * 2000, None, (), now),
    ]
    client.create_topic()
    assert client.produce(sent) == [(0, 0), (0, 1), (0, 2), (0, 3)]
    assert [got[:4] for got in read(client.reader(), 4)] == [each[:4] for each in sent]


@pytest.mark.parametrize("codec", CODECS)
def test_compressed_batches_are_stored_as_sent(client, codec):
    sent = [Sent(b'{"order": %d, "state": "paid"}' % number * 5) for number in range(300)]
    client.create_topic()
    client.produce(sent, {"compression.type": codec, "linger.ms": 200})
    batches = stored_batches(client.bootstrap, client.topic)
    assert sum(batch.count for batch in batches) == len(sent) > len(batches)
    # A client may leave a batch of a few records uncompressed.
    assert {batch.codec for batch in batches if batch.count > 10} == {CODECS[codec]}
    assert values(read(client.reader(), len(sent))) == values(sent)


@pytest.mark.parametrize("acks", [0, 1, "all"])
def test_records_arrive_in_order_with_any_acks(client, acks):
    sent = numbered(500)
    client.create_topic()
    places = client.produce(sent, {"acks": acks, "enable.idempotence": False})
    if acks != 0:
        assert places == [(0, offset) for offset in range(500)]
    assert values(read(client.reader(), 500)) == values(sent)


def test_an_idempotent_producer_numbers_its_batches(client):
    client.create_topic()
    client.produce([Sent(bytes(1000))] * 200, {"enable.idempotence": True})
    batches = stored_batches(client.bootstrap, client.topic)
    [producer_id] = {batch.producer_id for batch in batches}
    assert producer_id >= 0
    assert [batch.base_sequence for batch in batches] == [batch.base_offset for batch in batches]
    assert batches[-1].last_offset == 199


def test_a_key_goes_to_the_partition_of_its_hash(client):
    keys = [b"customer-%d" % number for number in range(40)]
    client.create_topic(5)
    client.produce([Sent(b"", key) for key in keys])
    found = {record.key: record.partition for record in read(client.reader(range(5)), 40)}
    assert found == {key: (murmur2(key) & 0x7FFFFFFF) % 5 for key in keys}


def test_round_robin_uses_every_partition(client):
    client.create_topic(4)
    client.produce(numbered(200), partitioner="round_robin")
    received = read(client.reader(range(4)), 200)
    assert {record.partition for record in received} == {0, 1, 2, 3}
    assert sorted(values(received)) == sorted(values(numbered(200)))


def test_an_explicit_partition_outranks_the_key(client):
    client.create_topic(3)
    places = client.produce([Sent(b"%d" % n, b"same", partition=n % 3) for n in range(9)])
    assert places == [(n % 3, n // 3) for n in range(9)]
    assert values(read(client.reader([2]), 3)) == [b"2", b"5", b"8"]


def test_a_custom_partitioner_decides(client):
    client.create_topic(3)
    client.produce([Sent(b"x" * length) for length in range(1, 10)], partitioner="custom")
    found = {len(record.value): record.partition for record in read(client.reader(range(3)), 9)}
    assert found == {length: length % 3 for length in range(1, 10)}


def test_the_first_record_creates_its_topic(client):
    assert client.produce([Sent(b"first")]) == [(0, 0)]
    assert values(read(client.reader(), 1)) == [b"first"]


def test_a_record_over_the_topics_limit_is_refused(client):
    client.create_topic(config={"max.message.bytes": 1000})
    with pytest.raises(ClientError, match=r"(?i)too_?large"):
        client.produce([Sent(bytes(2000))])
    assert client.produce([Sent(b"small")]) == [(0, 0)]


def test_log_append_time_replaces_the_producers_timestamp(client):
    client.create_topic(config={"message.timestamp.type": "LogAppendTime"})
    before = int(time.time() * 1000)
    client.produce([Sent(b"", timestamp=1000)])
    [record] = read(client.reader(), 1)
    assert before <= record.timestamp <= time.time() * 1000
