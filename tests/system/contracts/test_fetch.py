import pytest

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.delete_records import (
    DeleteRecordsPartition,
    DeleteRecordsRequest,
    DeleteRecordsTopic,
)
from millweir.protocol.messages.fetch import FetchRequest, ForgottenTopic
from millweir.records.build import Record
from tests.support.wire import batch_of, connect, now_ms, records_in, values_in

# Longer than a test may take: a fetch that waits this long fails its test.
FOREVER = {"max_wait_ms": 600_000, "min_bytes": 1}


def by_partition(response):
    assert response.error_code == 0
    return {
        partition.partition_index: values_in(partition.records)
        for topic in response.responses
        for partition in topic.partitions
    }


@pytest.mark.parametrize("version", [4, 11, 12, 17])
def test_records_are_empty_and_never_null_also_in_error(topic, version):
    cases = [
        (topic.fetch(0, version=version), ErrorCode.NONE),
        (topic.fetch(1, version=version, **FOREVER), ErrorCode.OFFSET_OUT_OF_RANGE),
        (topic.fetch(-1, version=version, **FOREVER), ErrorCode.OFFSET_OUT_OF_RANGE),
        (topic.fetch(0, 9, version=version, **FOREVER), ErrorCode.UNKNOWN_TOPIC_OR_PARTITION),
    ]
    for fetched, code in cases:
        assert (fetched.error_code, fetched.records) == (code, b"")


def test_a_topic_that_does_not_exist_is_unknown_by_name_and_by_id(topic):
    topic.name, topic.id = topic.name + "-missing", b"no such topic id"
    assert topic.fetch(version=12).error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    assert topic.fetch(version=13).error_code == ErrorCode.UNKNOWN_TOPIC_ID


def test_a_leader_epoch_from_the_future_is_unknown(topic):
    ahead = topic.leader_epoch() + 1
    assert topic.fetch(leader_epoch=ahead).error_code == ErrorCode.UNKNOWN_LEADER_EPOCH
    assert topic.list_offset(-1, leader_epoch=ahead).error_code == ErrorCode.UNKNOWN_LEADER_EPOCH


def test_any_negative_leader_epoch_is_none_in_a_fetch(topic):
    assert topic.fetch(leader_epoch=-2).error_code == ErrorCode.NONE
    assert topic.list_offset(-1, leader_epoch=-2).error_code == ErrorCode.FENCED_LEADER_EPOCH


@pytest.mark.parametrize("size", [100, 500_000])
@pytest.mark.parametrize("limit", ["max_bytes", "partition_max_bytes"])
def test_only_the_first_batch_is_returned_above_the_limits(make_topic, limit, size):
    topic = make_topic(3)
    for partition in (1, 1, 2):
        topic.append(bytes(size), partition=partition)
    response = topic.connection.call(topic.fetch_request({0: 0, 1: 0, 2: 0}, **{limit: 10}))
    assert by_partition(response) == {0: [], 1: [bytes(size)], 2: []}


def test_a_fetch_stays_within_its_limit_and_fills_it(topic):
    size = len(batch_of(bytes(1000)))
    for _ in range(5):
        topic.append(bytes(1000))
    fetched = topic.fetch(partition_max_bytes=3 * size + 100)
    assert len(fetched.records) <= 3 * size + 100
    assert len(values_in(fetched.records)) == 3


def test_a_fetch_from_the_middle_of_a_batch_returns_that_batch(topic):
    topic.append(b"0")
    topic.append(b"1", b"2", b"3")
    topic.append(b"4")
    for offset in (1, 2, 3):
        assert [each.offset for each in records_in(topic.fetch(offset).records)] == [1, 2, 3, 4]


def test_a_reader_reaches_the_end_across_segments(make_topic):
    topic = make_topic(config={"segment.bytes": 1 << 20})
    written = [bytes([n]) * 300_000 for n in range(10)]
    for value in written:
        topic.append(value)
    read = []
    while len(read) < topic.end():
        more = values_in(topic.fetch(len(read), partition_max_bytes=700_000).records)
        assert more
        read += more
    assert read == written


def test_a_fetch_at_the_end_is_answered_empty_when_its_wait_is_over(topic):
    topic.append(b"read already")
    fetched = topic.fetch(1, max_wait_ms=50, min_bytes=1)
    assert (fetched.error_code, fetched.records, fetched.high_watermark) == (0, b"", 1)


def test_a_waiting_fetch_is_answered_only_once_min_bytes_are_there(topic):
    with connect(topic.bootstrap) as reader:
        reader.send(topic.fetch_request({0: 0}, max_wait_ms=600_000, min_bytes=1500))
        topic.append(bytes(1000))
        topic.append(bytes(1000))
        assert by_partition(reader.receive(FetchRequest)) == {0: [bytes(1000)] * 2}


class Session:
    def __init__(self, topic, offsets):
        self.topic = topic
        opened = topic.connection.call(topic.fetch_request(offsets, session_epoch=0))
        self.first = by_partition(opened)
        self.id, self.epoch = opened.session_id, 0
        assert self.id != 0

    def request(self, offsets, **fields):
        self.epoch += 1
        return self.topic.fetch_request(
            offsets, session_id=self.id, session_epoch=self.epoch, **fields
        )

    def fetch(self, offsets, **fields):
        return by_partition(self.topic.connection.call(self.request(offsets, **fields)))


def test_an_incremental_fetch_that_names_nothing_waits_on_the_session(make_topic):
    topic = make_topic(2)
    session = Session(topic, {0: 0, 1: 0})
    assert session.first == {0: [], 1: []}
    with connect(topic.bootstrap) as reader:
        reader.send(session.request({}, **FOREVER))
        topic.append(b"news", partition=1)
        assert by_partition(reader.receive(FetchRequest)) == {1: [b"news"]}


def test_a_session_repeats_records_until_the_reader_moves_on(topic):
    topic.append(b"a")
    session = Session(topic, {0: 0})
    assert session.fetch({}) == session.first == {0: [b"a"]}
    assert session.fetch({0: 1}) == {}


def test_partitions_join_and_leave_a_session(make_topic):
    topic = make_topic(2)
    session = Session(topic, {0: 0})
    topic.append(b"forgotten")
    forgotten = [ForgottenTopic(topic.name, topic.id, [0])]
    assert session.fetch({1: 0}, forgotten_topics_data=forgotten) == {1: []}
    assert session.fetch({}) == {}


def test_a_session_serves_its_partitions_in_turn_when_the_limit_is_tight(make_topic):
    topic = make_topic(3)
    session = Session(topic, {0: 0, 1: 0, 2: 0})
    for partition in range(3):
        topic.append(b"%d" % partition, partition=partition)
    served = [
        value for _ in range(3) for got in session.fetch({}, max_bytes=1).values() for value in got
    ]
    assert sorted(served) == [b"0", b"1", b"2"]


def test_a_wrong_epoch_and_a_closed_session_are_told_apart(topic):
    session = Session(topic, {0: 0})

    def error(epoch):
        request = topic.fetch_request({}, session_id=session.id, session_epoch=epoch)
        return topic.connection.call(request).error_code

    assert error(5) == ErrorCode.INVALID_FETCH_SESSION_EPOCH
    assert error(1) == ErrorCode.NONE
    assert error(-1) == ErrorCode.NONE
    assert error(2) == ErrorCode.FETCH_SESSION_ID_NOT_FOUND


def test_a_time_leads_to_the_first_record_at_or_after_it(topic):
    base = now_ms() - 1000
    for deltas in [(10, 30, 20), (25, 50, 40)]:
        topic.append(*(Record(None, b"", timestamp=base + delta) for delta in deltas))

    def found(timestamp):
        answer = topic.list_offset(timestamp)
        assert answer.error_code == 0
        return answer.offset, answer.timestamp

    assert found(0) == found(base + 10) == (0, base + 10)
    assert found(base + 20) == (1, base + 30)
    assert found(base + 31) == found(-3) == (4, base + 50)
    assert found(base + 51) == (-1, -1)
    assert (found(-2), found(-1)) == ((0, -1), (6, -1))


def test_an_empty_partition_starts_and_ends_at_0_and_has_no_times(topic):
    assert [topic.list_offset(time).offset for time in (-2, -1, -3, 0)] == [0, 0, -1, -1]


def test_a_lone_replica_needs_no_time_to_take_or_delete_records(topic):
    for offset in range(5):
        produce = topic.produce_request(batch_of(b"a"))
        produce.timeout_ms = 0
        assert topic.connection.call(produce).responses[0].partition_responses[0].error_code == 0
        before = DeleteRecordsTopic(topic.name, [DeleteRecordsPartition(0, offset + 1)])
        [deleted] = topic.connection.call(DeleteRecordsRequest([before], 0)).topics[0].partitions
        assert (deleted.error_code, deleted.low_watermark) == (0, offset + 1)


def test_deleted_records_are_out_of_range_even_inside_a_batch(topic):
    topic.append(b"0", b"1", b"2")
    before = DeleteRecordsTopic(topic.name, [DeleteRecordsPartition(0, 2)])
    topic.connection.call(DeleteRecordsRequest([before], 60_000))

    assert topic.fetch(1).error_code == ErrorCode.OFFSET_OUT_OF_RANGE
    assert topic.fetch(2).log_start_offset == 2
    assert topic.list_offset(-2).offset == topic.list_offset(0).offset == 2
