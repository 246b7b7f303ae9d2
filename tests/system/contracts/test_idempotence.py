from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.delete_records import (
    DeleteRecordsPartition,
    DeleteRecordsRequest,
    DeleteRecordsTopic,
)
from tests.support.wire import batch_of, values_in


def test_a_retry_of_one_of_the_last_five_batches_gets_its_first_offset(topic):
    producer = topic.new_producer()
    batches = [batch_of(b"a", b"b", base_sequence=2 * n, **producer) for n in range(6)]
    offsets = [topic.produce(batch).base_offset for batch in batches]

    assert offsets == [0, 2, 4, 6, 8, 10]
    assert [topic.produce(batch).base_offset for batch in batches[1:]] == offsets[1:]
    assert topic.produce(batches[0]).error_code == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert topic.end() == 12


def test_a_gap_in_the_sequence_is_refused_until_it_is_filled(topic):
    producer = topic.new_producer()
    first, second, third = (batch_of(b"%d" % n, base_sequence=n, **producer) for n in range(3))
    topic.produce(first)
    assert topic.produce(third).error_code == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
    topic.produce(second)
    topic.produce(third)
    assert values_in(topic.fetch().records) == [b"0", b"1", b"2"]


def test_a_new_epoch_starts_at_sequence_0_and_fences_the_old(topic):
    old = topic.new_producer()
    new = {**old, "producer_epoch": old["producer_epoch"] + 1}
    topic.append(b"old", base_sequence=0, **old)

    midway = topic.produce(batch_of(b"new", base_sequence=1, **new))
    assert midway.error_code == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert topic.append(b"new", base_sequence=0, **new) == 1
    late = topic.produce(batch_of(b"old", base_sequence=1, **old))
    assert late.error_code == ErrorCode.INVALID_PRODUCER_EPOCH


def test_a_producer_of_which_nothing_is_known_may_start_at_any_sequence_and_wraps(topic):
    producer = topic.new_producer()
    topic.append(b"from someone else")
    assert topic.append(b"a", b"b", base_sequence=2**31 - 1, **producer) == 1
    assert topic.append(b"c", base_sequence=1, **producer) == 3


def test_a_producer_whose_records_were_deleted_goes_on(topic):
    producer = topic.new_producer()
    topic.append(b"a", base_sequence=0, **producer)
    everything = DeleteRecordsTopic(topic.name, [DeleteRecordsPartition(0, -1)])
    deleted = topic.connection.call(DeleteRecordsRequest([everything], 60_000))
    assert deleted.topics[0].partitions[0].low_watermark == 1

    result = topic.produce(batch_of(b"b", base_sequence=1, **producer))
    assert (result.error_code, result.base_offset, result.log_start_offset) == (0, 1, 1)
