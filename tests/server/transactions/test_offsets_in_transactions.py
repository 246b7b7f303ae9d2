"""Offsets committed inside transactions, as raw requests. `pytest --kafka` proves them."""

from contextlib import closing

import pytest

from millweir.protocol.errors import ErrorCode
from tests.support.wire import WireTopic
from tests.support.wire_group import WireGroup
from tests.support.wire_transactions import WireProducer


@pytest.fixture
def group(bootstrap, topic):
    with closing(WireGroup(bootstrap, topic.name, topic)) as created:
        yield created


def stable(group):
    [found] = group.fetch([0], require_stable=True).topics[0].partitions
    return ErrorCode(found.error_code) if found.error_code else found.committed_offset


@pytest.mark.parametrize("version", range(7))
def test_offsets_count_from_their_commit_on(topic, group, version):
    producer = WireProducer(topic, topic.name, protocol=2 if version >= 5 else 1)
    for offset, commit, before, after in [(5, True, {}, 5), (9, False, {0: 5}, 5)]:
        assert producer.send_offset(group, offset - 1, version=version) == 0
        assert producer.send_offset(group, offset, version=version) == 0
        assert stable(group) is ErrorCode.UNSTABLE_OFFSET_COMMIT
        assert group.offsets() == before
        producer.finish(commit)
        assert stable(group) == after


def test_a_timeout_clears_pending_offsets(topic, group, protocol):
    producer = WireProducer(topic, topic.name, protocol=protocol, timeout_ms=4000)
    assert producer.send_offset(group, 5) == 0
    producer.await_state("CompleteAbort")
    assert stable(group) == -1


def test_a_fenced_producer_commits_no_offsets(topic, group, producer, protocol):
    assert producer.send_offset(group, 5) == 0
    WireProducer(topic, producer.name, protocol=protocol)
    assert producer.send_offset(group, 6, add=False) == ErrorCode.INVALID_PRODUCER_EPOCH
    assert stable(group) == -1


def test_offsets_of_a_group_that_was_not_added_are_refused(group, older):
    assert older.send_offset(group, 5, add=False) == ErrorCode.INVALID_TXN_STATE
    assert older.send_offset(group, 5, add=False, version=4) == ErrorCode.TRANSACTION_ABORTABLE
    assert older.send_offset(group, 5, partition=9) == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    assert stable(group) == -1
    older.finish(False)


def test_a_classic_member_must_be_current(group, producer):
    [member] = group.stable(group.classic())
    member.generation += 1
    assert producer.send_offset(group, 4, member) == ErrorCode.ILLEGAL_GENERATION
    member.generation -= 1
    assert producer.send_offset(group, 5, member) == 0
    member.leave()
    assert producer.send_offset(group, 6, member) == ErrorCode.UNKNOWN_MEMBER_ID
    producer.finish(True)
    assert stable(group) == 5


def test_version_6_tells_a_stale_epoch_from_an_unknown_group(group, newer):
    member = group.consumer()
    member.epoch = 3
    assert newer.send_offset(group, 1, member, version=5) == ErrorCode.ILLEGAL_GENERATION
    assert newer.send_offset(group, 1, member, version=6) == ErrorCode.GROUP_ID_NOT_FOUND
    member = group.consumer().heartbeat_until_owning(2)
    assert newer.send_offset(group, 5, member, version=6) == 0
    member.epoch += 1
    assert newer.send_offset(group, 6, member, version=5) == ErrorCode.ILLEGAL_GENERATION
    assert newer.send_offset(group, 6, member, version=6) == ErrorCode.STALE_MEMBER_EPOCH
    newer.finish(True)
    assert stable(group) == 5


def test_a_later_plain_commit_wins_over_an_earlier_transaction(group, producer):
    assert producer.send_offset(group, 5) == 0
    assert group.commit({0: 7}) == [0]
    producer.finish(True)
    assert stable(group) == 7


def test_pending_offsets_outlive_a_killed_broker(start_broker, unique_name):
    broker = start_broker()
    address = broker.bootstrap_servers
    with closing(WireTopic(address, unique_name)) as topic:
        producer = WireProducer(topic, unique_name, protocol=2)
        with closing(WireGroup(address, unique_name, topic)) as group:
            assert producer.send_offset(group, 5) == 0
        broker.nodes[0].kill()
        broker.nodes[0].restart()
        topic.reconnect()
        with closing(WireGroup(address, unique_name, topic)) as group:
            assert stable(group) is ErrorCode.UNSTABLE_OFFSET_COMMIT
            producer.finish(True)
            assert stable(group) == 5
