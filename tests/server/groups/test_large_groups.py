"""Groups that are too large for one batch of the usual size, or for one turn of the node."""

from contextlib import closing

import pytest

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.delete_topics import DeleteTopicsRequest
from millweir.server.coordination import MAX_WRITE_BYTES
from millweir.server.groups.classic.requests import MAX_SUBSCRIPTION_BYTES
from millweir.server.groups.commits import CommitRequest, NewOffset
from millweir.server.groups.context import Committer
from millweir.server.tasks import MAX_STEP_WORK
from tests.support.group_requests import subscription
from tests.support.group_rig import GROUP, GroupRig
from tests.support.wire import WireTopic
from tests.support.wire_group import WireGroup

MANY = 5 * MAX_STEP_WORK


def subscribing(size):
    return {"range": subscription("t") + bytes(size)}


@pytest.mark.millweir_only
def test_a_classic_group_of_several_megabytes_settles_and_outlives_a_restart(start_broker):
    broker = start_broker()
    with closing(WireTopic(broker.bootstrap_servers, "t")) as topic:
        with closing(WireGroup(broker.bootstrap_servers, "g", topic)) as group:
            members = group.stable(*(group.classic(subscribing(900_000)) for _ in range(4)))
        broker.nodes[0].kill()
        broker.nodes[0].restart()
        with closing(WireGroup(broker.bootstrap_servers, "g", topic)) as group:
            stored = [each.member_assignment for each in group.describe().members]
    assert stored == [member.id.encode() for member in members]


@pytest.mark.millweir_only
def test_a_member_that_does_not_fit_is_refused_at_once_and_the_others_go_on(group, shared_broker):
    [first] = group.stable(group.classic(subscribing(MAX_SUBSCRIPTION_BYTES // 2)))
    second = group.classic(subscribing(MAX_SUBSCRIPTION_BYTES // 2))
    assert second.join_once().error_code == ErrorCode.GROUP_MAX_SIZE_REACHED
    assert first.heartbeat() == 0
    said = f"group {group.id!r} refuses a member: its subscriptions would be too large"
    assert said in shared_broker.nodes[0].log_file.read_text()

    assert first.leave() == 0
    group.stable(second)


@pytest.mark.millweir_only
def test_the_log_names_the_group_whose_assignment_is_too_large(group, shared_broker):
    leader = group.classic()
    leader.join()
    refused = leader.sync({leader: bytes(MAX_WRITE_BYTES)})
    assert refused.error_code == ErrorCode.UNKNOWN_SERVER_ERROR
    lines = shared_broker.nodes[0].log_file.read_text().splitlines()
    assert any(group.id in line and f"limit is {MAX_WRITE_BYTES}" in line for line in lines)


@pytest.fixture
def rig():
    rig = GroupRig()
    rig.create_topic("wide", MANY)
    return rig


def commit_everywhere(rig):
    topic = rig.image.topics["wide"]
    offsets = [NewOffset("wide", topic.id, index, 7, -1, "") for index in range(MANY)]
    rig.coordinator.commit(CommitRequest(GROUP, Committer(), offsets, 9))


@pytest.mark.parametrize("cause", ["age", "a deleted topic"])
def test_one_groups_many_offsets_are_swept_in_steps(rig, cause):
    commit_everywhere(rig)
    if cause == "age":
        rig.journal.now += 8 * 86_400_000
    else:
        rig.delete_topic("wide")
    assert max(rig.journal.records_by_turn()) <= MAX_STEP_WORK
    assert rig.live_keys() == []


def test_a_group_with_many_offsets_is_deleted_in_steps_and_takes_nothing_meanwhile(rig):
    commit_everywhere(rig)
    deleted = rig.coordinator.delete(GROUP)
    assert not deleted.done
    assert rig.commit(1) == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
    assert rig.classic().join().result().error_code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS

    assert max(rig.journal.records_by_turn()) <= MAX_STEP_WORK + 1
    assert (deleted.done, deleted.error, rig.group, rig.live_keys()) == (True, None, None, [])
    assert rig.commit(1) == 0


def test_a_large_assignment_is_made_apart_from_the_heartbeat(rig):
    members = [rig.consumer(name, ["wide"]) for name in "abcde"]
    for member in members:
        member.heartbeat()
    assert rig.group.stored.targets == {}
    rig.settle(*members)
    assert sorted(index for member in members for index in member.indexes) == list(range(MANY))
    assert {len(member.owned) for member in members} == {MANY // 5}


def test_a_topic_that_appears_during_a_large_assignment_is_assigned_too(rig):
    member = rig.consumer("a", ["wide", "late"])
    member.heartbeat()
    rig.create_topic("late", 2)
    member.heartbeat()
    assert len(rig.settle(member)[0].owned) == MANY + 2


def test_a_static_member_that_returns_during_a_large_assignment_gets_its_share(rig):
    old = rig.consumer("old", ["wide"], instance_id="i")
    rig.settle(old)
    other, new = rig.consumer("other", ["wide"]), rig.consumer("new", ["wide"], instance_id="i")
    rig.advance(1000)
    other.heartbeat()
    old.heartbeat(member_epoch=-2)
    new.heartbeat()
    rig.settle(new, other)
    rig.settle(new, other)
    assert (len(new.owned), len(other.owned)) == (MANY // 2, MANY // 2)


@pytest.mark.millweir_only
@pytest.mark.parametrize("version", [7, 9])
def test_all_of_many_offsets_come_back_in_order(bootstrap, unique_name, version):
    offsets = {index: index + 1 for index in reversed(range(600))}
    with (
        closing(WireTopic(bootstrap, unique_name, partitions=len(offsets))) as topic,
        closing(WireGroup(bootstrap, unique_name, topic)) as group,
    ):
        assert not any(group.commit(offsets))
        [found] = group.fetch(None, version).topics
        read = {each.partition_index: each.committed_offset for each in found.partitions}
        assert read == offsets and list(read) == sorted(offsets)
        topic.connection.call(DeleteTopicsRequest([], [topic.name], 60_000), 5)


@pytest.mark.millweir_only
def test_a_member_that_names_too_many_topics_is_told_the_limit(group):
    refused = group.consumer(topics=[f"t{n}" for n in range(10_001)]).heartbeat()
    assert refused.error_code == ErrorCode.INVALID_REQUEST
    assert "at most 10000 topics" in refused.error_message
