"""Transactions as raw requests. `pytest --kafka` proves the expectations."""

from contextlib import closing

import pytest

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.describe_producers import DescribeProducersRequest, TopicRequest
from millweir.protocol.messages.describe_transactions import DescribeTransactionsRequest
from millweir.protocol.messages.init_producer_id import InitProducerIdRequest
from millweir.protocol.messages.list_transactions import ListTransactionsRequest
from millweir.protocol.messages.write_txn_markers import (
    WritableTxnMarker,
    WritableTxnMarkerTopic,
    WriteTxnMarkersRequest,
)
from tests.support.wire import WireTopic, batch_of, values_in
from tests.support.wire_transactions import WireProducer, committed_values, settled


def write_marker(producer, *, epoch=None, coordinator_epoch=0, version=1, partition=0):
    topics = [WritableTxnMarkerTopic(producer.topic.name, [partition])]
    epoch = producer.epoch if epoch is None else epoch
    marker = WritableTxnMarker(producer.id, epoch, False, topics, coordinator_epoch, version)
    response = producer.call(WriteTxnMarkersRequest([marker]), 2)
    return response.markers[0].topics[0].partitions[0].error_code


def test_a_commit_shows_all_its_partitions_and_an_abort_none(topic, producer):
    for value, commit in [(b"one", True), (b"two", False), (b"three", True)]:
        producer.write(value, partition=0)
        producer.write(value, partition=1)
        producer.finish(commit)
    assert committed_values(topic, 0) == committed_values(topic, 1) == [b"one", b"three"]
    assert values_in(topic.fetch().records) == [b"one", b"two", b"three"]


def test_an_open_transaction_holds_back_what_follows_it(topic, producer):
    topic.append(b"before")
    producer.write(b"inside")
    topic.append(b"after")
    fetched = topic.fetch(isolation_level=1)
    assert (fetched.last_stable_offset, fetched.high_watermark) == (1, 3)
    assert values_in(fetched.records) == [b"before"]
    producer.finish(True)
    assert committed_values(topic) == [b"before", b"inside", b"after"]


@pytest.mark.millweir_only  # Kafka lists those up to its next index entry
def test_a_fetch_lists_only_the_aborts_that_touch_its_records(topic, producer):
    for _ in range(3):
        producer.write(b"dropped")
        producer.finish(False)
    fetched = topic.fetch(2, isolation_level=1, partition_max_bytes=1)
    assert [each.first_offset for each in fetched.aborted_transactions] == [2]


def test_a_new_producer_aborts_and_fences_the_one_before(topic, producer, protocol):
    producer.write(b"zombie")
    successor = WireProducer(topic, producer.name, protocol=protocol)
    assert (successor.id, successor.epoch) == (producer.id, producer.epoch + 2)
    assert producer.produce(b"late").error_code == ErrorCode.INVALID_PRODUCER_EPOCH
    assert producer.produce(b"late", partition=1).error_code == ErrorCode.INVALID_PRODUCER_EPOCH
    assert producer.add(1) == [ErrorCode.PRODUCER_FENCED]
    assert producer.add(1, version=1) == [ErrorCode.INVALID_PRODUCER_EPOCH]
    assert producer.end(True).error_code == ErrorCode.PRODUCER_FENCED
    assert producer.end(True, version=1).error_code == ErrorCode.INVALID_PRODUCER_EPOCH
    assert producer.init(resume=True).error_code == ErrorCode.PRODUCER_FENCED
    assert producer.init(resume=True, version=3).error_code == ErrorCode.INVALID_PRODUCER_EPOCH
    successor.write(b"heir")
    successor.finish(True)
    assert committed_values(topic) == [b"heir"]


@pytest.mark.millweir_only
def test_a_fenced_producer_cannot_abort_its_successor(topic, producer, protocol):
    successor = WireProducer(topic, producer.name, protocol=protocol)
    successor.write(b"heir")
    assert producer.init(resume=True).error_code == ErrorCode.PRODUCER_FENCED
    successor.finish(True)
    assert committed_values(topic) == [b"heir"]


def test_asking_twice_for_the_next_epoch_gives_the_same_one(producer):
    request = InitProducerIdRequest(producer.name, 60_000, producer.id, producer.epoch)
    answers = [settled(lambda: producer.call(request)) for _ in range(2)]
    assert [each.producer_epoch for each in answers] == [producer.epoch + 1] * 2


def test_a_transaction_that_times_out_is_aborted_and_its_producer_can_go_on(topic, protocol):
    producer = WireProducer(topic, topic.name, protocol=protocol, timeout_ms=4000)
    producer.write(b"slow")
    topic.append(b"plain")
    producer.await_state("CompleteAbort")
    assert committed_values(topic) == [b"plain"]
    refusal = ErrorCode.INVALID_TXN_STATE if protocol == 2 else ErrorCode.PRODUCER_FENCED
    assert producer.end(True).error_code == refusal
    producer.timeout_ms = 60_000
    assert producer.init(resume=True).error_code == 0
    producer.write(b"quick")
    producer.finish(True)
    assert committed_values(topic) == [b"plain", b"quick"]


@pytest.mark.parametrize("commit", [True, False])
def test_ending_twice_agrees_with_the_first_outcome_only(producer, commit):
    producer.write(b"value")
    first = producer.end(commit, follow=False)
    producer.await_state("CompleteCommit" if commit else "CompleteAbort")
    assert producer.end(commit, follow=False) == first
    assert producer.end(not commit).error_code == ErrorCode.INVALID_TXN_STATE


def test_nothing_can_be_committed_before_anything_is_written(producer):
    assert producer.end(True).error_code == ErrorCode.INVALID_TXN_STATE


def test_an_unknown_id_or_producer_is_refused(producer):
    producer.id += 1
    assert producer.add(0) == [ErrorCode.INVALID_PRODUCER_ID_MAPPING]
    assert producer.produce(b"v").error_code == ErrorCode.INVALID_PRODUCER_ID_MAPPING
    assert producer.end(True).error_code == ErrorCode.INVALID_PRODUCER_ID_MAPPING
    producer.name += "-other"
    assert producer.end(True).error_code == ErrorCode.INVALID_PRODUCER_ID_MAPPING
    assert producer.describe().error_code == ErrorCode.TRANSACTIONAL_ID_NOT_FOUND
    producer.name = ""
    assert producer.end(True).error_code == ErrorCode.INVALID_REQUEST
    assert producer.init().error_code == ErrorCode.INVALID_REQUEST


@pytest.mark.parametrize("timeout_ms", [0, -1, 900_001])
def test_a_timeout_must_be_within_the_brokers_limit(older, timeout_ms):
    older.timeout_ms = timeout_ms
    assert older.init().error_code == ErrorCode.INVALID_TRANSACTION_TIMEOUT


def test_an_unknown_partition_stops_the_others_being_added(older):
    refusals = [ErrorCode.OPERATION_NOT_ATTEMPTED, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION]
    assert older.add(0, 7) == refusals
    assert older.describe().transaction_state == "Empty"


def test_a_write_to_a_partition_that_was_not_added_is_refused(topic, older):
    older.write(b"added", partition=1)
    assert older.produce(b"stray").error_code == ErrorCode.INVALID_TXN_STATE
    assert older.produce(b"stray", version=11).error_code == ErrorCode.TRANSACTION_ABORTABLE
    assert topic.end() == 0


def test_a_write_that_arrives_after_its_transaction_cannot_hang(topic, older):
    older.write(b"in time")
    older.finish(False)
    assert older.produce(b"late").error_code == ErrorCode.INVALID_TXN_STATE
    assert topic.fetch(isolation_level=1).last_stable_offset == topic.end() == 2


def test_a_transactional_batch_needs_a_transactional_id(topic, older):
    identity = {"producer_id": older.id, "producer_epoch": older.epoch, "base_sequence": 0}
    result = topic.produce(batch_of(b"v", **identity, transactional=True))
    assert result.error_code == ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED


def test_a_producer_cannot_write_outside_its_open_transaction(topic, older):
    older.write(b"inside")
    identity = {"producer_id": older.id, "producer_epoch": older.epoch, "base_sequence": 1}
    assert topic.produce(batch_of(b"v", **identity)).error_code == ErrorCode.INVALID_TXN_STATE


def test_version_2_ends_each_transaction_under_a_new_epoch(topic, newer):
    epoch = newer.epoch
    newer.write(b"first")
    newer.finish(True)
    assert newer.epoch == epoch + 1
    newer.epoch = epoch
    assert newer.produce(b"late", sequence=1).error_code == ErrorCode.INVALID_PRODUCER_EPOCH
    assert newer.produce(b"late", partition=1).error_code == ErrorCode.INVALID_PRODUCER_EPOCH
    assert committed_values(topic) == [b"first"]


def test_version_2_may_abort_when_nothing_was_written(newer):
    epoch = newer.epoch
    newer.finish(False)
    newer.finish(False)
    assert newer.epoch == epoch + 2


def test_version_2_starts_a_partition_at_sequence_zero(topic, newer):
    topic.append(b"plain")
    assert newer.produce(b"v", sequence=3).error_code == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER


def test_a_late_copy_of_a_marker_cannot_end_the_next_transaction(topic, newer):
    newer.write(b"first")
    newer.finish(False)
    newer.write(b"second")
    assert write_marker(newer, version=2, coordinator_epoch=99) == ErrorCode.INVALID_PRODUCER_EPOCH
    newer.finish(True)
    assert committed_values(topic) == [b"second"]


def test_a_marker_from_an_earlier_epoch_or_coordinator_is_refused(older):
    older.init()
    older.write(b"value")
    assert write_marker(older, epoch=0) == ErrorCode.INVALID_PRODUCER_EPOCH
    assert write_marker(older, partition=1, coordinator_epoch=5) == 0
    fenced = write_marker(older, partition=1, coordinator_epoch=4)
    assert fenced == ErrorCode.TRANSACTION_COORDINATOR_FENCED
    assert write_marker(older, partition=9) == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    older.finish(False)


def test_an_open_transaction_is_described_by_coordinator_and_partition(topic, producer):
    topic.append(b"plain")
    producer.write(b"a", b"b")
    state = producer.describe()
    assert (state.transaction_state, state.transaction_timeout_ms) == ("Ongoing", 60_000)
    assert [(each.topic, each.partitions) for each in state.topics] == [(topic.name, [0])]
    response = producer.call(DescribeProducersRequest([TopicRequest(topic.name, [0, 1, 2])]))
    found = {each.partition_index: each for each in response.topics[0].partitions}
    [active] = found[0].active_producers
    assert (active.producer_id, active.last_sequence) == (producer.id, 1)
    assert (active.current_txn_start_offset, active.coordinator_epoch) == (1, -1)
    assert (found[1].error_code, found[1].active_producers) == (0, [])
    assert found[2].error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    producer.finish(True)
    assert producer.describe().topics == []
    [empty] = producer.call(DescribeTransactionsRequest([""])).transaction_states
    assert empty.error_code == ErrorCode.INVALID_REQUEST


def test_transactions_are_listed_by_state_producer_age_and_pattern(topic):
    idle = WireProducer(topic, f"{topic.name}-idle", protocol=1)
    busy = WireProducer(topic, f"{topic.name}-busy", protocol=1)
    busy.write(b"value")

    def listed(**filters):
        response = settled(lambda: idle.call(ListTransactionsRequest(**filters)))
        names = [each.transactional_id for each in response.transaction_states]
        return sorted(name for name in names if name.startswith(topic.name))

    assert listed() == [busy.name, idle.name]
    assert listed(state_filters=["Ongoing"]) == [busy.name]
    assert listed(state_filters=["Nonsense"]) == []
    assert listed(producer_id_filters=[idle.id]) == [idle.name]
    assert listed(state_filters=["Ongoing"], duration_filter=3_600_000) == []
    assert listed(transactional_id_pattern=".*-idle") == [idle.name]
    assert listed(transactional_id_pattern="idle") == []
    response = idle.call(ListTransactionsRequest(["Nonsense", "Dead"]))
    assert response.unknown_state_filters == ["Nonsense"]
    response = idle.call(ListTransactionsRequest(transactional_id_pattern="("))
    assert response.error_code == ErrorCode.INVALID_REGULAR_EXPRESSION
    busy.finish(False)


def test_an_open_transaction_outlives_a_killed_broker(start_broker, unique_name, protocol):
    broker = start_broker()
    topic = WireTopic(broker.bootstrap_servers, unique_name)
    producer = WireProducer(topic, unique_name, protocol=protocol)
    producer.write(b"dropped")
    producer.finish(False)
    offset = producer.write(b"kept")
    sequence = producer.sequences[0] - 1
    broker.nodes[0].kill()
    broker.nodes[0].restart()
    topic.reconnect()
    assert producer.produce(b"kept", sequence=sequence).base_offset == offset
    assert committed_values(topic) == []
    producer.finish(True)
    assert committed_values(topic) == [b"kept"]
    topic.close()


def test_every_partition_of_a_wide_transaction_gets_its_marker(bootstrap, unique_name):
    with closing(WireTopic(bootstrap, unique_name, partitions=120)) as topic:
        producer = WireProducer(topic, unique_name, protocol=1)
        assert not any(producer.add(*range(120)))
        producer.finish(True)
        assert [topic.end(index) for index in range(120)] == [1] * 120
