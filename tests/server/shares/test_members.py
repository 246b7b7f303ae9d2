"""Who is in a share group, and which partitions each member reads."""

from contextlib import closing

import pytest

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages import create_partitions
from millweir.protocol.messages.delete_topics import DeleteTopicsRequest
from millweir.protocol.messages.share_group_describe import ShareGroupDescribeRequest
from millweir.server.shares.group import share_of
from tests.support.group_requests import ConsumerSide
from tests.support.waiting import wait_until
from tests.support.wire import WireTopic
from tests.support.wire_queue import ACCEPT, WireQueue, WireWorker


def members(queue):
    [group] = queue.call(ShareGroupDescribeRequest([queue.id])).groups
    return {member.member_id for member in group.members}


def test_every_member_has_a_partition_and_every_partition_a_member():
    for readers in range(1, 20):
        for partitions in range(1, 20):
            shares = [share_of(rank, readers, partitions) for rank in range(readers)]
            assert all(shares)
            assert {index for share in shares for index in share} == set(range(partitions))


def test_a_new_partition_is_assigned_and_read_from_its_start(topic, queue):
    queue.configure({"share.auto.offset.reset": "latest"})
    worker = queue.worker()
    wanted = [create_partitions.CreatePartitionsTopic(topic.name, 2, None)]
    topic.connection.call(create_partitions.CreatePartitionsRequest(wanted, 60_000))
    topic.partitions = 2
    topic.reconnect()
    topic.append(b"early", partition=1)
    wait_until(lambda: worker.heartbeat() and worker.assigned == [0, 1], "both partitions")
    assert worker.take(1, partition=1) == [(0, b"early", 1)]


def test_progress_goes_with_its_topic(topic, queue):
    topic.append(b"a")
    worker = queue.worker()
    worker.take(1)
    topic.connection.call(DeleteTopicsRequest([], [topic.name], 60_000), 5)
    wait_until(lambda: worker.heartbeat() and not worker.assigned, "an empty assignment")
    with closing(WireTopic(topic.bootstrap, topic.name)) as again:
        again.append(b"b")
        queue.topic = again
        assert queue.worker().take(1) == [(0, b"b", 1)]


@pytest.mark.parametrize("first", ["share", "consumer"])
def test_a_group_id_has_one_kind(topic, queue, first):
    with closing((worker := WireWorker(queue)).connection):
        joins = {
            "share": worker.heartbeat,
            "consumer": lambda: queue.call(ConsumerSide(queue.id, "m", [topic.name]).request()),
        }
        assert joins.pop(first)().error_code == 0
        assert joins.popitem()[1]().error_code == ErrorCode.GROUP_ID_NOT_FOUND


@pytest.mark.millweir_only
def test_members_and_counts_survive_a_crash_and_the_silent_are_removed(start_broker):
    timeouts = {"group.share.min.session.timeout.ms": 1, "group.share.min.heartbeat.interval.ms": 1}
    [node] = start_broker(1, timeouts).nodes
    with closing(WireTopic(node.address, "jobs")) as topic, closing(WireQueue(topic)) as queue:
        topic.append(b"done", b"held")
        silent = queue.worker()
        silent.take(2)
        assert silent.acknowledge(0, 0, ACCEPT) == 0
        node.kill()
        node.restart()
        assert members(queue) == {silent.id}
        alive = queue.worker()
        assert alive.take(1) == [(1, b"held", 2)]
        queue.configure({"share.session.timeout.ms": 1000, "share.heartbeat.interval.ms": 100})
        silent.heartbeat()
        wait_until(lambda: silent.id not in members(queue), "the silent member to be removed")
        assert silent.heartbeat().error_code == ErrorCode.UNKNOWN_MEMBER_ID
