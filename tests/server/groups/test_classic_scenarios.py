"""What time, failover and a failing log do to a classic group."""

import pytest

from millweir.protocol.errors import ErrorCode
from millweir.server.groups.classic.group import MAX_PENDING_MEMBERS, NEW_MEMBER_TIMEOUT_MS
from tests.support.group_rig import GroupRig

SESSION_MS, REBALANCE_MS = 60_000, 120_000


@pytest.fixture
def rig():
    return GroupRig()


def keep_alive(rig, duration_ms, *members):
    for _ in range(duration_ms // 10_000):
        for member in members:
            member.heartbeat()
        rig.advance(10_000)


def test_a_silent_member_is_dropped_when_its_session_ends(rig):
    alive, silent = rig.stable(rig.classic(), rig.classic())
    rig.advance(SESSION_MS - 1)
    assert alive.heartbeat() == 0
    rig.advance(1)
    assert alive.heartbeat() == ErrorCode.REBALANCE_IN_PROGRESS
    assert silent.heartbeat() == ErrorCode.UNKNOWN_MEMBER_ID


def test_a_commit_counts_as_a_heartbeat(rig):
    [member] = rig.stable(rig.classic())
    rig.advance(SESSION_MS - 1)
    rig.commit(1, member)
    rig.advance(SESSION_MS - 1)
    assert member.heartbeat() == 0


def test_a_member_that_waits_for_a_slow_one_outlives_its_own_session(rig):
    waiting, slow = rig.stable(rig.classic(), rig.classic())
    waiting.join()
    keep_alive(rig, REBALANCE_MS - 10_000, slow)
    assert not waiting.joined.done
    rig.advance(10_000)
    assert [member.member_id for member in waiting.joined.result().members] == [waiting.id]


def test_a_leader_that_never_assigns_is_dropped(rig):
    leader, follower = rig.classic(), rig.classic()
    leader.join(), follower.join()
    rig.advance()
    synced = follower.sync()
    keep_alive(rig, REBALANCE_MS, leader)
    assert synced.result().error_code == ErrorCode.REBALANCE_IN_PROGRESS
    assert follower.join().result().leader == follower.id


def test_a_follower_that_never_fetches_its_share_is_dropped(rig):
    leader, follower = rig.classic(), rig.classic()
    leader.join(), follower.join()
    rig.advance()
    leader.sync()
    keep_alive(rig, REBALANCE_MS, leader, follower)
    assert follower.heartbeat() == ErrorCode.UNKNOWN_MEMBER_ID


def test_the_first_rebalance_waits_for_as_long_as_members_keep_coming():
    rig = GroupRig({"group.initial.rebalance.delay.ms": 3000})
    first = rig.classic()
    first.join()
    rig.advance(2000)
    rig.classic().join()
    rig.advance(3999)
    assert not first.joined.done
    rig.advance(1)
    assert (first.generation, len(first.joined.result().members)) == (1, 2)


def test_an_id_that_is_never_used_holds_up_a_rebalance_for_one_session(rig):
    [member] = rig.stable(rig.classic())
    rig.classic(session_timeout_ms=6000).join_once()
    assert not member.join().done
    rig.advance(6000)
    assert member.generation == 2


def test_unused_ids_are_limited(rig):
    for _ in range(MAX_PENDING_MEMBERS + 5):
        rig.classic().join_once()
    assert len(rig.group.pending_members) == MAX_PENDING_MEMBERS
    assert len(rig.journal.timers) < MAX_PENDING_MEMBERS + 5


def test_a_first_join_does_not_wait_for_ever(rig):
    [old] = rig.stable(rig.classic(rebalance_timeout_ms=3_600_000))
    joined = rig.classic().join()
    keep_alive(rig, NEW_MEMBER_TIMEOUT_MS, old)
    assert joined.result().error_code == ErrorCode.UNKNOWN_MEMBER_ID


def test_a_repeated_join_answers_the_one_before(rig):
    first, _ = rig.stable(rig.classic(), rig.classic())
    earlier, later = first.join(), first.join()
    assert (earlier.result().error_code, later.done) == (ErrorCode.REBALANCE_IN_PROGRESS, False)


def test_a_static_member_misses_a_rebalance_and_keeps_its_place_until_its_session_ends(rig):
    away, other = rig.stable(
        rig.classic(instance_id="a", session_timeout_ms=600_000), rig.classic(instance_id="b")
    )
    rig.classic().join(), other.join()
    rig.advance(REBALANCE_MS)
    joined = other.joined.result()
    assert joined.leader == other.id
    assert away.id in [member.member_id for member in joined.members]
    rig.advance(600_000)
    assert "a" not in rig.group.instances


def test_a_full_group_refuses_newcomers_but_not_a_returning_static_member():
    rig = GroupRig({"group.max.size": 2})
    first, _ = rig.stable(rig.classic(), rig.classic(instance_id="a"))
    assert rig.classic().join().result().error_code == ErrorCode.GROUP_MAX_SIZE_REACHED
    assert rig.classic(instance_id="a").join().result().error_code == 0
    assert first.heartbeat() == 0


@pytest.mark.parametrize("compacted", [False, True])
def test_members_go_on_after_a_failover_without_a_rebalance(rig, compacted):
    leader, follower = rig.stable(*rig.stable(rig.classic(), rig.classic()))
    rig.commit(17, leader)
    rig.advance(SESSION_MS - 1)
    rig.fail_over(compacted)
    rig.advance(SESSION_MS - 1)

    assert leader.heartbeat() == 0
    assert leader.sync().result().assignment == leader.id.encode()
    assert rig.fetch()[1:4] == (17, 3, "note")
    rig.advance(1)
    assert follower.heartbeat() == ErrorCode.UNKNOWN_MEMBER_ID


@pytest.mark.parametrize("rebalancing", [False, True])
def test_a_new_coordinator_fences_the_old_static_member_and_not_the_new(rig, rebalancing):
    old, other = rig.stable(rig.classic(instance_id="a"), rig.classic())
    if rebalancing:
        old.join()
    new = rig.classic(instance_id="a")
    new.join(), other.join()
    assert new.joined.result().error_code == 0
    rig.fail_over()
    assert old.heartbeat() == ErrorCode.FENCED_INSTANCE_ID
    assert new.heartbeat() == (ErrorCode.ILLEGAL_GENERATION if rebalancing else 0)


def test_a_static_member_is_not_replaced_if_that_cannot_be_stored(rig):
    [old] = rig.stable(rig.classic(instance_id="a"))
    rig.journal.refuse = ErrorCode.COORDINATOR_NOT_AVAILABLE
    refused = rig.classic(instance_id="a").join().result()
    assert (refused.error_code, old.heartbeat()) == (ErrorCode.COORDINATOR_NOT_AVAILABLE, 0)


def test_an_assignment_that_cannot_be_stored_reaches_nobody(rig):
    leader, follower = rig.classic(), rig.classic()
    leader.join(), follower.join()
    rig.advance()
    rig.journal.refuse = ErrorCode.COORDINATOR_NOT_AVAILABLE
    for synced in (follower.sync(), leader.sync({leader: b"a", follower: b"b"})):
        assert synced.result().error_code == ErrorCode.COORDINATOR_NOT_AVAILABLE
        assert synced.result().assignment == b""
    assert rig.group.state == "PreparingRebalance"


def test_that_a_group_emptied_is_stored_once_the_log_works_again(rig):
    [member] = rig.stable(rig.classic())
    rig.journal.refuse = ErrorCode.COORDINATOR_NOT_AVAILABLE
    assert member.leave() == 0
    rig.advance(1000)
    rig.journal.refuse = None
    rig.advance(1000)
    rig.fail_over()
    assert (rig.group.state, rig.group.generation) == ("Empty", 2)
