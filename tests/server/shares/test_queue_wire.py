"""What workers of a share group see, request by request. Most hold for Kafka too.

Kafka shows a group's progress late, and its leaders may go on from memory after a reset.
"""

from contextlib import closing

import pytest

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages import alter_share_group_offsets as alter
from millweir.protocol.messages import delete_records
from millweir.protocol.messages import delete_share_group_offsets as forget
from millweir.protocol.messages.delete_groups import DeleteGroupsRequest
from millweir.protocol.messages.share_fetch import FetchPartition, ShareFetchRequest
from tests.support.waiting import wait_until
from tests.support.wire import WireTopic
from tests.support.wire_queue import ACCEPT, REJECT, RELEASE, RENEW, WireQueue, deliveries_in


def test_workers_of_one_partition_get_different_records(topic, queue):
    topic.append(b"a", b"b", b"c", b"d")
    first, second = queue.worker(), queue.worker()
    assert first.take(3) == [(0, b"a", 1), (1, b"b", 1), (2, b"c", 1)]
    assert second.take(1) == [(3, b"d", 1)]
    assert first.fetch() == []


@pytest.mark.parametrize("limit", ["max_bytes", "max_records"])
def test_a_fetch_with_no_room_locks_nothing_and_does_not_wait(topic, queue, limit):
    topic.append(b"a", b"b")
    worker = queue.worker()
    worker.take(1)
    request = worker.fetch_request(wait_ms=3_600_000)
    setattr(request, limit, 0)
    assert deliveries_in(worker.connection.call(request)) == []
    assert worker.take(1) == [(1, b"b", 1)]


@pytest.mark.millweir_only
def test_each_record_gets_its_own_acknowledge_type(topic, queue):
    topic.append(b"a", b"b", b"c")
    worker = queue.worker()
    worker.take(3)
    assert worker.acknowledge(0, 2, ACCEPT, RELEASE, REJECT) == 0
    assert worker.take(1) == [(1, b"b", 2)]
    wait_until(lambda: queue.progress() == (1, 1), "a lag of one")
    assert worker.acknowledge(1, 1, ACCEPT) == 0
    wait_until(lambda: queue.progress() == (3, 0), "no lag")


def test_only_the_holder_may_acknowledge(topic, queue):
    topic.append(b"a", b"b")
    holder, other = queue.worker(), queue.worker()
    holder.take(1)
    other.take(1)
    assert other.acknowledge(0, 1, ACCEPT) == ErrorCode.INVALID_RECORD_STATE
    assert other.acknowledge(1, 1, RELEASE) == 0, "a refused request must change nothing"
    assert holder.acknowledge(0, 0, ACCEPT) == 0


def test_a_record_is_given_up_at_the_delivery_limit(topic, queue):
    queue.configure({"share.delivery.count.limit": 3})
    topic.append(b"poison")
    worker = queue.worker()
    for count in (1, 2, 3):
        assert worker.take(1) == [(0, b"poison", count)]
        assert worker.acknowledge(0, 0, RELEASE) == 0
    topic.append(b"next")
    assert worker.take(1) == [(1, b"next", 1)]


@pytest.mark.parametrize("how", ["leaves", "dies"])
def test_the_records_of_a_worker_that_is_gone_go_to_another(topic, queue, how):
    topic.append(b"a")
    gone, other = queue.worker(), queue.worker()
    gone.take(1)
    gone.leave() if how == "leaves" else gone.connection.close()
    assert other.take(1) == [(0, b"a", 2)]


def test_a_waiting_fetch_returns_when_a_record_arrives(topic, queue):
    topic.append(b"a")
    worker = queue.worker()
    worker.take(1)
    worker.connection.send(worker.fetch_request(wait_ms=600_000))
    topic.append(b"b")
    assert deliveries_in(worker.connection.receive(ShareFetchRequest)) == [(1, b"b", 1)]


def test_no_more_than_the_allowed_records_are_in_flight(topic, queue):
    queue.configure({"share.partition.max.record.locks": 100})
    for _ in range(3):
        topic.append(*[b"x"] * 50)
    worker = queue.worker()
    worker.take(100)
    assert worker.fetch() == []
    assert worker.acknowledge(0, 49, ACCEPT) == 0
    assert [offset for offset, *_ in worker.take(50)] == list(range(100, 150))


@pytest.mark.millweir_only
def test_a_new_group_starts_at_the_end_by_default(topic, queue):
    queue.configure({"share.auto.offset.reset": "latest"})
    topic.append(b"old")
    worker = queue.worker()
    wait_until(lambda: not worker.fetch() and queue.progress() == (1, 0), "a start offset")
    topic.append(b"new")
    assert worker.take(1) == [(1, b"new", 1)]


def test_deleted_records_are_passed_over(topic, queue):
    for value in (b"a", b"b", b"c"):
        topic.append(value)
    worker = queue.worker()
    worker.take(1)
    assert worker.acknowledge(0, 0, RELEASE) == 0
    wanted = delete_records.DeleteRecordsTopic(
        topic.name, [delete_records.DeleteRecordsPartition(0, 2)]
    )
    topic.connection.call(delete_records.DeleteRecordsRequest([wanted], 60_000))
    assert worker.take(1) == [(2, b"c", 1)]


def test_a_lock_runs_out_unless_it_is_renewed(start_broker):
    lock = "record.lock.duration.ms"
    broker = start_broker(1, {f"group.share.min.{lock}": 1000})
    with (
        closing(WireTopic(broker.bootstrap_servers, "jobs")) as topic,
        closing(WireQueue(topic, {f"share.{lock}": 5000})) as queue,
    ):
        topic.append(b"renewed", b"forgotten")
        slow, other = queue.worker(), queue.worker()
        slow.take(2)

        def renew_and_look():
            assert slow.acknowledge(0, 0, RENEW) == 0
            return other.fetch()

        assert wait_until(renew_and_look, "a redelivery") == [(1, b"forgotten", 2)]
        assert slow.acknowledge(1, 1, ACCEPT) == ErrorCode.INVALID_RECORD_STATE
        assert slow.acknowledge(0, 0, ACCEPT) == 0


def reset(queue, offset):
    partitions = [alter.AlterShareGroupOffsetsRequestPartition(0, offset)]
    topics = [alter.AlterShareGroupOffsetsRequestTopic(queue.topic.name, partitions)]
    return queue.call(alter.AlterShareGroupOffsetsRequest(queue.id, topics)).error_code


@pytest.fixture
def finished(topic, queue):
    """A worker that has accepted all of three records."""
    topic.append(b"a", b"b", b"c")
    worker = queue.worker()
    worker.take(3)
    assert worker.acknowledge(0, 2, ACCEPT) == 0
    return worker


@pytest.mark.millweir_only
def test_only_an_empty_group_can_be_reset(queue, finished):
    assert reset(queue, 1) == ErrorCode.NON_EMPTY_GROUP
    finished.leave()
    assert reset(queue, 1) == 0
    assert queue.worker().take(2) == [(1, b"b", 1), (2, b"c", 1)]


@pytest.mark.parametrize("what", ["offsets", "group"])
@pytest.mark.millweir_only
def test_a_group_starts_afresh_after_a_deletion(topic, queue, finished, what):
    finished.leave()
    if what == "group":
        [result] = queue.call(DeleteGroupsRequest([queue.id])).results
    else:
        topics = [forget.DeleteShareGroupOffsetsRequestTopic(topic.name)]
        [result] = queue.call(forget.DeleteShareGroupOffsetsRequest(queue.id, topics)).responses
    assert result.error_code == 0
    assert queue.progress() is None
    assert [value for _, value, _ in queue.worker().take(3)] == [b"a", b"b", b"c"]


@pytest.mark.millweir_only
def test_a_session_cannot_grow_on_partitions_that_do_not_exist(queue):
    worker = queue.worker()
    codes = []
    for start in (0, 6000):
        request = worker.fetch_request()
        request.topics[0].partitions = [FetchPartition(i) for i in range(start, start + 6000)]
        codes.append(worker.connection.call(request).error_code)
    assert codes == [0, ErrorCode.INVALID_REQUEST]
