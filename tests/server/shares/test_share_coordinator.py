"""What time, and deletions of much state, do to a share group's stored progress."""

import pytest
from msgspec.structs import replace

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.share_group_heartbeat import ShareGroupHeartbeatRequest
from millweir.server.shares.stored import ProgressKey, StoredRun
from millweir.server.tasks import MAX_STEP_WORK
from tests.support.group_rig import GROUP, GroupRig

QUEUE = "queue"
MANY = 3000
DAY_MS = 86_400_000


@pytest.fixture
def rig():
    """The share group is at offset 7 in every partition of "t" and "wide"."""
    rig = GroupRig({"offsets.retention.check.interval.ms": DAY_MS})
    rig.create_topic("wide", MANY)
    topics = rig.image.topics.values()
    starts = {(topic.id, index): 7 for topic in topics for index in range(len(topic.partitions))}
    rig.coordinator.shares.reset(QUEUE, starts)
    rig.advance()
    return rig


def heartbeat(rig, epoch):
    request = ShareGroupHeartbeatRequest(QUEUE, "worker", epoch, None, ["t"])
    return rig.coordinator.shares.heartbeat(request, "app", "/10.0.0.1")


def stored_progress(rig):
    """As a new coordinator finds it."""
    rig.fail_over(compacted=True)
    shares = rig.coordinator.shares
    return shares.group(QUEUE).progress if shares.has(QUEUE) else None


def test_progress_outlasts_the_retention_that_ends_a_consumer_groups_offsets(rig):
    shares, key = rig.coordinator.shares, ProgressKey(QUEUE, rig.image.topics["t"].id, 0)
    heartbeat(rig, 0)
    shares.save(key, replace(shares.claim(key, 0), sequence=1, end=9, runs=[StoredRun(7, 7)]))
    before = dict(shares.group(QUEUE).progress)
    assert rig.commit(5) == ErrorCode.NONE

    rig.advance(400 * DAY_MS)

    assert GROUP not in rig.coordinator.context.groups
    assert shares.group(QUEUE).state == "Empty"
    assert stored_progress(rig) == before


@pytest.mark.parametrize("deleted", ["its offsets", "the topic", "the group"])
def test_progress_in_many_partitions_is_deleted_in_steps(rig, deleted):
    written, wide = len(rig.journal.records), rig.image.topics["wide"].id
    if deleted == "its offsets":
        rig.coordinator.shares.delete_offsets(QUEUE, [wide])
    elif deleted == "the topic":
        rig.delete_topic("wide")
    else:
        rig.coordinator.delete(QUEUE)

    assert max(len(rig.journal.records) - written, *rig.journal.records_by_turn()) <= MAX_STEP_WORK
    if deleted == "the group":
        assert stored_progress(rig) is None
    else:
        assert list(stored_progress(rig)) == [(rig.image.topics["t"].id, n) for n in range(4)]


def test_a_group_takes_no_change_while_its_offsets_are_deleted(rig):
    shares, wide = rig.coordinator.shares, rig.image.topics["wide"].id
    deleted = shares.delete_offsets(QUEUE, [wide, b"no topic's id..."])
    for change in (
        lambda: heartbeat(rig, 0),
        lambda: shares.claim(ProgressKey(QUEUE, wide, 0), 0),
        lambda: shares.reset(QUEUE, {(wide, 0): 1}),
        lambda: shares.delete(QUEUE),
    ):
        with pytest.raises(KafkaError, match="COORDINATOR_LOAD_IN_PROGRESS"):
            change()
    assert not deleted.done
    rig.advance()
    assert deleted.result() == [wide]
    assert heartbeat(rig, 0).error_code == ErrorCode.NONE


def test_a_deletion_that_is_refused_halfway_fails_and_can_be_repeated(rig):
    deleted = rig.coordinator.delete(QUEUE)
    rig.journal.refuse = ErrorCode.COORDINATOR_NOT_AVAILABLE
    rig.advance()
    assert deleted.error.code == ErrorCode.COORDINATOR_NOT_AVAILABLE
    rig.journal.refuse = None
    rig.coordinator.delete(QUEUE)
    rig.advance()
    assert stored_progress(rig) is None


def test_a_group_that_is_deleted_during_the_sweep_of_a_deleted_topic_stays_deleted(rig):
    rig.delete_topic("wide")
    rig.coordinator.delete(QUEUE)
    rig.advance()
    assert stored_progress(rig) is None


@pytest.mark.parametrize("runs", [[StoredRun(3, 9)], [StoredRun(1, 2), StoredRun(2, 3)]])
def test_progress_that_no_leader_could_load_is_refused(rig, runs):
    shares, key = rig.coordinator.shares, ProgressKey(QUEUE, rig.image.topics["t"].id, 0)
    claimed = shares.claim(key, 0)
    with pytest.raises(KafkaError, match="INVALID_REQUEST"):
        shares.save(key, replace(claimed, sequence=1, end=9, runs=runs))
