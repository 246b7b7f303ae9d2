"""Offsets in transactions, over time, and in the log."""

import pytest

from millweir.failure import MillweirError
from millweir.protocol.errors import ErrorCode
from millweir.server.coordination import CoordinatorRecord
from millweir.server.groups.cleaning import OFFSETS_PER_STEP
from millweir.server.groups.commits import CommitRequest, NewOffset
from millweir.server.groups.context import Committer
from millweir.server.groups.stored import OffsetKey, OffsetValue, decode, encode
from tests.support.group_rig import GROUP, GroupRig

MINUTE = 60_000
LONG = {"session_timeout_ms": 30 * MINUTE}


@pytest.fixture
def rig():
    return GroupRig(
        {
            "offsets.retention.minutes": 10,
            "offsets.retention.check.interval.ms": MINUTE,
            "group.consumer.session.timeout.ms": 30 * MINUTE,
        }
    )


@pytest.mark.parametrize("fail_over", [False, True])
@pytest.mark.parametrize(("commit", "offset"), [(True, 2), (False, 1)])
def test_a_transactional_offset_shows_only_once_committed(rig, fail_over, commit, offset):
    rig.commit(1)
    rig.commit(2, producer=7)
    if fail_over:
        rig.fail_over()
    assert rig.fetch().offset == 1
    assert rig.fetch(require_stable=True).error == ErrorCode.UNSTABLE_OFFSET_COMMIT
    assert rig.fetch(index=1, require_stable=True).error == 0

    rig.end_transaction(7, commit)
    assert rig.fetch(require_stable=True).offset == offset
    rig.fail_over(compacted=True)
    assert rig.fetch(require_stable=True).offset == offset


def test_the_commit_that_is_later_in_the_log_wins_whichever_ends_first(rig):
    rig.commit(1, producer=7)
    rig.commit(2, producer=8)
    rig.end_transaction(8, True)
    rig.end_transaction(7, True)
    assert rig.fetch().offset == 2
    rig.commit(3, producer=7)
    rig.commit(4)
    rig.end_transaction(7, True)
    assert rig.fetch().offset == 4


@pytest.mark.parametrize("state", ["Stable", "PreparingRebalance", "CompletingRebalance", "Empty"])
def test_a_marker_applies_in_every_state(rig, state):
    member, other = rig.stable(rig.classic(), rig.classic())
    assert rig.commit(5, member, producer=7) == 0
    if state != "Stable":
        other.leave()
    if state == "CompletingRebalance":
        member.join()
    if state == "Empty":
        member.leave()
    assert rig.group.state == state
    rig.end_transaction(7, True)
    assert rig.fetch(require_stable=True).offset == 5


def test_a_zombie_cannot_commit_in_a_transaction(rig):
    zombie, other = rig.stable(rig.classic(), rig.classic())
    zombie.leave()
    assert rig.commit(5, zombie, producer=7) == ErrorCode.UNKNOWN_MEMBER_ID
    assert other.join().done
    other.generation -= 1
    assert rig.commit(5, other, producer=7) == ErrorCode.ILLEGAL_GENERATION


def test_a_transaction_does_not_bring_back_a_deleted_group(rig):
    rig.commit(5, producer=7)
    rig.coordinator.delete(GROUP)
    rig.end_transaction(7, True)
    assert (rig.group, rig.fetch().offset) == (None, -1)
    rig.fail_over()
    assert (rig.group, rig.fetch().offset, rig.live_keys()) == (None, -1, [])


def test_a_refused_commit_changes_nothing(rig):
    rig.journal.refuse = ErrorCode.COORDINATOR_NOT_AVAILABLE
    assert rig.commit(5) == ErrorCode.COORDINATOR_NOT_AVAILABLE
    assert (rig.group, rig.fetch().offset) == (None, -1)


def test_offsets_without_members_expire_one_by_one_and_then_the_group(rig):
    rig.commit(1, index=0)
    rig.advance(5 * MINUTE)
    rig.commit(2, index=1)
    rig.advance(5 * MINUTE)
    assert (rig.fetch(index=0).offset, rig.fetch(index=1).offset) == (-1, 2)
    rig.advance(5 * MINUTE)
    assert (rig.group, rig.live_keys()) == (None, [])


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_retention_starts_when_the_last_member_leaves(rig, protocol):
    rig.create_topic("dropped", 1)
    if protocol == "classic":
        [member] = rig.stable(rig.classic(**LONG))
    else:
        [member] = rig.settle(rig.consumer("m"))
    rig.commit(1, member), rig.commit(2, member, topic="dropped")
    rig.advance(20 * MINUTE)
    assert (rig.fetch().offset, rig.fetch("dropped").offset) == (1, -1)

    member.leave() if protocol == "classic" else member.heartbeat(member_epoch=-1)
    rig.fail_over(compacted=True)
    rig.advance(9 * MINUTE)
    assert rig.fetch().offset == 1
    rig.advance(2 * MINUTE)
    assert (rig.group, rig.live_keys()) == (None, [])


def test_an_offset_that_an_admin_has_just_set_gets_the_whole_retention(rig):
    [member] = rig.stable(rig.classic())
    rig.commit(1, member)
    member.leave()
    rig.advance(9 * MINUTE)
    rig.commit(0)
    rig.advance(9 * MINUTE)
    assert rig.fetch().offset == 0


@pytest.mark.parametrize("terms", [{"protocol_type": "connect"}, {}])
def test_offsets_stay_while_it_is_unknown_what_the_members_read(rig, terms):
    member = rig.classic(**LONG, **terms)
    member.protocols = {"own": b"\x00"}
    rig.commit(1, *rig.stable(member))
    rig.advance(20 * MINUTE)
    assert rig.fetch().offset == 1


def test_an_open_transaction_holds_back_expiry(rig):
    rig.commit(1), rig.commit(2, producer=7)
    rig.advance(20 * MINUTE)
    assert rig.fetch().offset == 1


def test_an_old_clients_own_retention_time_is_kept(rig):
    rig.commit(1, retention_ms=20 * MINUTE)
    rig.fail_over()
    rig.advance(19 * MINUTE)
    assert rig.fetch().offset == 1
    rig.advance(MINUTE)
    assert rig.fetch().offset == -1


def test_expiry_goes_on_after_the_log_refused_it(rig):
    rig.commit(1)
    rig.journal.refuse = ErrorCode.COORDINATOR_NOT_AVAILABLE
    rig.advance(11 * MINUTE)
    assert rig.fetch().offset == 1
    rig.journal.refuse = None
    rig.advance(1000)
    assert rig.group is None


def test_a_sweep_of_many_groups_takes_many_turns(rig):
    new = NewOffset("t", rig.image.topics["t"].id, 0, 1, -1, "")
    for number in range(OFFSETS_PER_STEP):
        rig.coordinator.commit(CommitRequest(f"g{number}", Committer(), [new], 9))
    rig.delete_topic("t")
    _, first_turn = rig.journal.timers.pop("orphans")
    first_turn()
    assert 0 < len(rig.live_keys()) < OFFSETS_PER_STEP
    rig.advance()
    assert rig.live_keys() == []


@pytest.mark.parametrize("noticed_by", ["this coordinator", "the next"])
def test_a_deleted_topics_offsets_are_erased(rig, noticed_by):
    rig.commit(1), rig.commit(2, index=1, producer=7)
    rig.delete_topic("t")
    rig.create_topic("t", 4)
    assert rig.fetch().offset == -1
    rig.commit(3, index=2)
    if noticed_by == "the next":
        rig.fail_over()
    rig.advance()
    rig.end_transaction(7, True)
    assert rig.live_keys() == [OffsetKey(GROUP, "t", 2)]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda key, value: (b"\x00\x63" + key[2:], value), "unknown type 99"),
        (lambda key, value: (key, b"\x00\x05" + value[2:]), "newer version 5"),
        (lambda key, value: (key, value[:5]), "damaged"),
    ],
)
def test_a_record_that_cannot_be_understood_is_refused(damage, words):
    entry = encode(OffsetKey(GROUP, "t", 0), OffsetValue(5))
    with pytest.raises(MillweirError, match=words):
        decode(CoordinatorRecord(*damage(*entry)))
