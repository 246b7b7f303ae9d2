from contextlib import closing

import cramjam
import pytest

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.produce import PartitionProduceData
from millweir.records.batch import HEADER_SIZE, assemble, crc_is_right, read_header
from millweir.records.build import Record
from millweir.records.codecs import CODEC_NAMES, SNAPPY, ZSTD
from tests.support.wire import WireTopic, batch_of, now_ms, records_in, values_in

XERIAL_HEADER = b"\x82SNAPPY\x00" + (1).to_bytes(4) * 2


def altered(batch, body=None, **fields):
    """The batch with other header fields or records, and a checksum that is right for them."""
    body = batch[HEADER_SIZE:] if body is None else body
    return assemble(read_header(batch)._replace(**fields), body)


def flipped(batch, position):
    batch[position] ^= 0x55
    return batch


def test_null_and_empty_keys_values_and_headers_stay_distinct(topic):
    sent = [(None, b"", [("h", None)]), (b"", None, [("", b"")]), (None, None, [])]
    topic.append(*(Record(*each) for each in sent))
    read = records_in(topic.fetch().records)
    assert [(each.key, each.value, list(each.headers)) for each in read] == sent


@pytest.mark.parametrize("codec", range(5), ids=CODEC_NAMES)
def test_a_batch_is_stored_as_it_was_sent(topic, codec):
    batch = batch_of(b"a" * 1000, b"b" * 1000, codec=codec)
    assert topic.produce(batch).error_code == 0
    assert topic.fetch().records[16:] == batch[16:]


@pytest.mark.parametrize("framing", ["raw", "xerial"])
def test_snappy_is_accepted_in_both_framings(topic, framing):
    plain = batch_of(b"x" * 500, b"y")
    body = bytes(cramjam.snappy.compress_raw(plain[HEADER_SIZE:]))
    if framing == "xerial":
        body = XERIAL_HEADER + len(body).to_bytes(4) + body
    assert topic.produce(altered(plain, body, attributes=SNAPPY)).error_code == 0
    assert values_in(topic.fetch().records) == [b"x" * 500, b"y"]


def test_snappy_that_the_broker_writes_has_a_big_endian_xerial_header(make_topic):
    topic = make_topic(config={"compression.type": "snappy"})
    topic.append(b"x" * 500)
    stored = topic.fetch().records
    assert stored[HEADER_SIZE : HEADER_SIZE + 16] == XERIAL_HEADER
    assert values_in(stored) == [b"x" * 500]


def test_the_leader_epoch_that_a_client_sends_is_overwritten(topic):
    assert topic.produce(altered(batch_of(b"a"), leader_epoch=77)).error_code == 0
    assert read_header(topic.fetch().records).leader_epoch == topic.leader_epoch()


@pytest.mark.parametrize("codec", range(5), ids=CODEC_NAMES)
def test_the_max_timestamp_is_computed_from_the_records(topic, codec):
    now = now_ms()
    times = [now - 5, now, now - 9]
    batch = batch_of(*(Record(None, b"", timestamp=time) for time in times), codec=codec)
    assert topic.produce(altered(batch, max_timestamp=-1)).error_code == 0
    stored = topic.fetch().records
    assert read_header(stored).max_timestamp == now
    assert crc_is_right(stored, 0, read_header(stored))
    assert topic.list_offset(now).offset == 1


def test_log_append_time_replaces_the_time_of_every_record(make_topic):
    topic = make_topic(config={"message.timestamp.type": "LogAppendTime"})
    before = now_ms()
    result = topic.produce(batch_of(b"a", b"b", timestamp=5))
    assert before <= result.log_append_time_ms <= now_ms()
    read = records_in(topic.fetch().records)
    assert [record.timestamp for record in read] == [result.log_append_time_ms] * 2


CORRUPT, INVALID = ErrorCode.CORRUPT_MESSAGE, ErrorCode.INVALID_RECORD
BAD_BATCHES = {
    "a flipped bit in a record": (lambda good: flipped(good, -2), CORRUPT),
    "a wrong checksum": (lambda good: flipped(good, 18), CORRUPT),
    "no bytes": (lambda good: b"", INVALID),
    "a cut header": (lambda good: good[:30], INVALID),
    "a cut record": (lambda good: good[:-1], INVALID),
    "two batches": (lambda good: good + good, INVALID),
    "a length below a header's": (lambda good: good[:8] + (5).to_bytes(4) + good[12:], CORRUPT),
    "an unknown format": (lambda good: altered(good, magic=9), CORRUPT),
    "an old format": (lambda good: altered(good, magic=1), INVALID),
    "a base offset": (lambda good: altered(good, base_offset=5), INVALID),
    "no records": (lambda good: altered(good, b"", count=0, last_offset_delta=-1), INVALID),
    "too few records": (lambda good: altered(good, count=3, last_offset_delta=2), INVALID),
    "too many records": (lambda good: altered(good, count=1, last_offset_delta=0), INVALID),
    "a gap in its offsets": (lambda good: altered(good, last_offset_delta=7), INVALID),
    "a control flag": (lambda good: altered(good, attributes=0x20), INVALID),
    "a producer but no sequence": (
        lambda good: altered(good, producer_id=1, producer_epoch=0),
        INVALID,
    ),
    "a time far ahead": (
        lambda good: batch_of(b"a", timestamp=now_ms() + 86_400_000),
        ErrorCode.INVALID_TIMESTAMP,
    ),
    "too many bytes": (lambda good: batch_of(bytes(1_100_000)), ErrorCode.MESSAGE_TOO_LARGE),
}


@pytest.mark.parametrize("fault", BAD_BATCHES)
def test_a_bad_batch_is_refused_and_the_log_and_connection_go_on(topic, fault):
    damage, code = BAD_BATCHES[fault]
    refused = topic.produce(damage(batch_of(b"one", b"two")))
    assert (ErrorCode(refused.error_code), refused.base_offset) == (code, -1)
    assert topic.append(b"good") == 0
    assert values_in(topic.fetch().records) == [b"good"]


@pytest.mark.parametrize("codec", range(1, 8))
def test_a_batch_that_does_not_decompress_is_refused(topic, codec):
    assert topic.produce(altered(batch_of(b"not compressed"), attributes=codec)).error_code != 0
    assert topic.append(b"good") == 0


def test_a_bad_batch_does_not_hold_back_its_neighbours(make_topic):
    topic = make_topic(2)
    request = topic.produce_request(flipped(batch_of(b"bad"), -2))
    request.topic_data[0].partition_data += [
        PartitionProduceData(1, batch_of(b"good")),
        PartitionProduceData(2, batch_of(b"lost")),
    ]
    [response] = topic.connection.call(request).responses
    codes = {each.index: each.error_code for each in response.partition_responses}
    assert codes == {0: CORRUPT, 1: 0, 2: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION}
    assert (topic.end(0), topic.end(1)) == (0, 1)


def test_zstd_needs_version_7(topic):
    batch = batch_of(b"z", codec=ZSTD)
    assert topic.produce(batch, version=6).error_code == ErrorCode.UNSUPPORTED_COMPRESSION_TYPE
    assert topic.produce(batch, version=7).base_offset == 0


def test_acks_other_than_0_1_and_all_are_refused(topic):
    assert topic.produce(batch_of(b"a"), acks=2).error_code == ErrorCode.INVALID_REQUIRED_ACKS
    assert topic.end() == 0


def test_a_compacted_topic_names_the_record_that_has_no_key(make_topic):
    topic = make_topic(config={"cleanup.policy": "compact"})
    refused = topic.produce(batch_of(Record(b"k", b"v"), Record(None, b"v")))
    assert refused.error_code == INVALID
    assert [error.batch_index for error in refused.record_errors] == [1]
    assert topic.end() == 0


def test_a_topic_that_does_not_exist_is_unknown_by_name_and_by_id(topic):
    topic.name, topic.id = topic.name + "-missing", b"no such topic id"
    batch = batch_of(b"a")
    assert topic.produce(batch, version=12).error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    assert topic.produce(batch, version=13).error_code == ErrorCode.UNKNOWN_TOPIC_ID


def test_a_refusal_names_the_records_at_fault(bootstrap, unique_name):
    with closing(WireTopic(bootstrap, unique_name, config={"cleanup.policy": "compact"})) as topic:
        result = topic.produce(batch_of(Record(b"k", b"a"), b"no key", Record(b"k", b"c"), b"none"))
    assert result.error_code == ErrorCode.INVALID_RECORD
    assert [each.batch_index for each in result.record_errors] == [1, 3]
