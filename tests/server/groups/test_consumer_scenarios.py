"""What time, failover and a failing log do to a group on the consumer protocol."""

import pytest

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.server.groups.consumer.regex import Scan
from millweir.server.groups.stored import RegexKey
from tests.support.group_requests import assignment, partitions_in, subscription
from tests.support.group_rig import GROUP, GroupRig

SESSION_MS = 45_000


@pytest.fixture
def rig():
    return GroupRig()


def upgraded(rig, **terms):
    """A classic member that owns all of "t", and a newcomer on the consumer protocol."""
    old = rig.classic(**terms)
    old.join()
    rig.advance()
    old.sync({old: assignment({"t": [0, 1, 2, 3]})})
    new = rig.consumer("new")
    return old, new, new.heartbeat().error_code


def test_a_silent_members_partitions_move_when_its_session_ends(rig):
    alive, silent = rig.settle(rig.consumer("a"), rig.consumer("b"))
    rig.advance(SESSION_MS - 1)
    alive.heartbeat()
    assert len(alive.owned) == 2
    rig.advance(1)
    alive.heartbeat()
    assert len(alive.owned) == 4
    assert silent.heartbeat().error_code == ErrorCode.UNKNOWN_MEMBER_ID


def test_a_group_may_have_its_own_timeouts(rig):
    rig.image.group_configs[GROUP] = {
        "consumer.session.timeout.ms": "60000",
        "consumer.heartbeat.interval.ms": "7000",
    }
    member = rig.consumer("a")
    member.heartbeat()
    rig.advance(59_999)
    assert member.heartbeat().heartbeat_interval_ms == 7000


@pytest.mark.parametrize("fail_over", [False, True])
def test_a_member_that_will_not_let_go_is_dropped(rig, fail_over):
    [greedy] = rig.settle(rig.consumer("a", rebalance_timeout_ms=10_000))
    waiting = rig.consumer("b")
    waiting.heartbeat(), greedy.ask()
    if fail_over:
        rig.fail_over()
    rig.advance(9999)
    assert greedy.ask().error_code == 0
    rig.advance(1)
    assert greedy.ask().error_code == ErrorCode.UNKNOWN_MEMBER_ID
    assert rig.settle(waiting)[0].indexes == [0, 1, 2, 3]


def test_a_static_member_that_stays_away_loses_its_place(rig):
    away, other = rig.settle(rig.consumer("a", instance_id="a"), rig.consumer("b"))
    away.heartbeat(member_epoch=-2)
    rig.advance(SESSION_MS - 5000)
    assert len(rig.settle(other)[0].owned) == 2
    assert len(rig.settle(other)[0].owned) == 4


def test_a_crowd_of_joins_runs_the_assignor_once_an_interval(rig):
    members = [rig.consumer(f"m{number}") for number in range(4)]
    for member in members:
        member.heartbeat()
    assert (rig.group.state, len(rig.group.stored.targets)) == ("Assigning", 1)
    assert [len(member.owned) for member in rig.settle(*members)] == [1, 1, 1, 1]


def test_a_heartbeat_that_changes_nothing_writes_nothing(rig):
    members = rig.settle(rig.consumer("a"), rig.consumer("b", subscribed_topic_regex="t.*"))
    written = len(rig.journal.records)
    rig.create_topic("other", 1)
    rig.fail_over()
    rig.settle(*members)
    assert len(rig.journal.records) == written


def test_a_full_group_refuses_newcomers_but_not_a_returning_static_member():
    rig = GroupRig({"group.consumer.max.size": 1})
    [member] = rig.settle(rig.consumer("a", instance_id="a"))
    assert rig.consumer("b").heartbeat().error_code == ErrorCode.GROUP_MAX_SIZE_REACHED
    member.heartbeat(member_epoch=-2)
    assert rig.consumer("c", instance_id="a").heartbeat().error_code == 0


def test_a_regex_follows_topics_as_they_come_and_go(rig):
    [member] = rig.settle(rig.consumer("a", topics=[], subscribed_topic_regex="t[0-9]*"))
    rig.create_topic("t1", 2), rig.create_topic("tx", 2)
    assert len(rig.settle(member)[0].owned) == 6
    rig.delete_topic("t")
    assert len(rig.settle(member)[0].owned) == 2
    member.terms["subscribed_topic_regex"] = ""
    assert rig.settle(member)[0].owned == set()
    assert not any(isinstance(key, RegexKey) for key in rig.live_keys())


def test_a_regex_matches_only_what_its_subscriber_may_describe_and_follows_the_acls(rig):
    rig.create_topic("secret", 2), rig.create_topic("open", 1)
    allowed = {"open"}
    admin, member = rig.consumer("admin"), rig.consumer("a", [], subscribed_topic_regex=".*")
    member.client = member.client._replace(may_describe=allowed.__contains__)
    rig.settle(admin, member)
    assert (rig.group.subscribed_topics, len(member.owned)) == (["open", "t"], 1)

    rig.create_topic("later secret", 1)
    rig.fail_over()
    rig.settle(admin, member)
    assert rig.group.subscribed_topics == ["open", "t"]

    allowed.add("secret"), allowed.remove("open")
    rig.coordinator.on_acls_changed()
    rig.settle(admin, member)
    assert (rig.group.subscribed_topics, len(member.owned)) == (["secret", "t"], 2)


def test_named_topics_are_given_before_those_that_a_new_regex_matches(rig):
    rig.create_topic("matched", 2)
    for member_id in ("first", "after the first has left"):
        member = rig.consumer(member_id, topics=["t"], subscribed_topic_regex="match.*")
        member.heartbeat()
        assert len(member.owned) == 4
        assert len(rig.settle(member)[0].owned) == 6
        member.heartbeat(member_epoch=-1)


def test_many_topics_are_matched_over_many_turns_and_late_ones_are_not_missed(rig):
    for number in range(3000):
        rig.create_topic(f"topic-{number}", 1)
    member = rig.consumer("a", topics=[], subscribed_topic_regex="topic-.*7")
    member.heartbeat()
    assert member.owned == set()
    rig.create_topic("topic-late-7", 1)
    member.heartbeat()
    assert len(rig.settle(member)[0].owned) == 301


def test_a_regex_that_makes_other_engines_backtrack_is_harmless():
    scan = Scan("(a*)*(a|aa)+b", ["a" * 249, "aab"])
    assert (scan.advance(), scan.matches) == (True, ["aab"])
    with pytest.raises(KafkaError, match="too large"):
        Scan(r"\pL{1000}" * 20)


@pytest.mark.parametrize("policy", ["disabled", "downgrade"])
def test_the_migration_policy_can_forbid_an_upgrade(policy):
    old, _, code = upgraded(GroupRig({"group.consumer.migration.policy": policy}))
    assert (code, old.heartbeat()) == (ErrorCode.GROUP_ID_NOT_FOUND, 0)


def test_without_a_downgrade_classic_members_go_on_in_the_consumer_group():
    rig = GroupRig({"group.consumer.migration.policy": "upgrade"})
    old, new, _ = upgraded(rig)
    new.heartbeat(member_epoch=-1)
    assert old.heartbeat() == ErrorCode.REBALANCE_IN_PROGRESS
    old.join()
    assert partitions_in(old.sync().result().assignment) == {"t": [0, 1, 2, 3]}
    assert (rig.group.type, old.heartbeat()) == ("consumer", 0)


def test_a_cooperative_classic_member_keeps_reading_what_stays_its_own(rig):
    old, new, _ = upgraded(rig)
    owned = {"t": [0, 1, 2, 3]}
    for moved in (0, 2):
        assert old.heartbeat() == ErrorCode.REBALANCE_IN_PROGRESS
        old.protocols = {"range": subscription("t", owned=owned)}
        old.join()
        owned = partitions_in(old.sync().result().assignment)
        new.heartbeat()
        assert (len(owned["t"]), len(new.owned)) == (2, moved)
    assert (old.heartbeat(), rig.group.state) == (0, "Stable")


def test_a_classic_member_that_does_not_rejoin_is_dropped(rig):
    old, new, _ = upgraded(rig, rebalance_timeout_ms=3000)
    old.heartbeat()
    assert rig.settle(new)[0].indexes == [0, 1, 2, 3]


def test_members_that_wait_in_a_classic_rebalance_are_sent_round_by_an_upgrade(rig):
    old, _ = rig.stable(rig.classic(), rig.classic())
    for member in rig.group.members.values():
        member.assignment = b""
    waiting = old.join()
    assert rig.consumer("new").heartbeat().error_code == 0
    assert waiting.result().error_code == ErrorCode.REBALANCE_IN_PROGRESS
    assert old.join().result().error_code == 0


def test_a_static_member_changes_protocol_both_ways_and_keeps_its_partitions(rig):
    old = rig.classic(instance_id="a")
    old.join()
    rig.advance()
    old.sync({old: assignment({"t": [0, 1, 2, 3]})})
    new = rig.consumer("new", instance_id="a")
    new.heartbeat()
    assert (new.indexes, old.heartbeat()) == ([0, 1, 2, 3], ErrorCode.FENCED_INSTANCE_ID)

    new.heartbeat(member_epoch=-2)
    again = rig.classic(instance_id="a")
    assert again.join().result().leader == again.id
    assert rig.group.type == "classic"


@pytest.mark.parametrize("compacted", [False, True])
def test_a_group_keeps_its_kind_and_offsets_through_failovers(rig, compacted):
    old, new, _ = upgraded(rig)
    rig.commit(9, old)
    rig.fail_over(compacted)
    assert (rig.group.type, len(rig.group.stored.members)) == ("consumer", 2)
    new.heartbeat(member_epoch=-1)
    rig.fail_over(compacted)
    assert (rig.group.type, list(rig.group.members), rig.fetch().offset) == ("classic", [old.id], 9)
    old.leave()
    rig.coordinator.delete(GROUP)
    rig.fail_over(compacted)
    assert (rig.group, rig.live_keys()) == (None, [])


def test_a_heartbeat_that_crosses_the_taking_up_of_an_assignment_frees_nothing(rig):
    """librdkafka says that it owns nothing for as long as it looks up its topics' names."""
    slow, waiting = rig.consumer("a"), rig.consumer("b")
    slow.heartbeat()
    rig.advance(1000)
    waiting.heartbeat()
    crossing = slow.ask(topic_partitions=[])
    waiting.heartbeat()
    assert (slow.indexes, waiting.indexes) == ([0, 1, 2, 3], [])

    slow.learn(crossing)
    slow.heartbeat(), waiting.heartbeat()
    assert (len(slow.owned), sorted(slow.indexes + waiting.indexes)) == (2, [0, 1, 2, 3])


def test_a_member_that_never_heard_of_what_it_loses_has_nothing_to_give_up(rig):
    """It would be told what it has already, and a client does not answer that."""
    staying, leaving = rig.settle(rig.consumer("a"), rig.consumer("b"))
    leaving.heartbeat(member_epoch=-1)
    rig.advance(1000)
    assert len(staying.ask().assignment.topic_partitions[0].partitions) == 4  # and this is lost
    rig.advance(1000)
    waiting = rig.consumer("c")
    waiting.heartbeat()
    staying.heartbeat(), waiting.heartbeat()
    assert sorted(staying.indexes + waiting.indexes) == [0, 1, 2, 3]


def test_a_member_that_loses_all_keeps_them_until_it_has_said_that_it_has_them(rig):
    """It may start on them at any moment, while its heartbeats still say that it owns nothing."""
    rig.create_topic("one", 1)
    slow, waiting = rig.consumer("b", ["one"]), rig.consumer("a", ["one"], server_assignor="range")
    slow.heartbeat()
    rig.advance(1000)
    waiting.heartbeat()
    crossing = slow.ask(topic_partitions=[])
    waiting.heartbeat()
    assert (slow.indexes, waiting.indexes) == ([0], [])

    slow.learn(crossing)
    assert slow.indexes == [0]
    slow.heartbeat(), waiting.heartbeat()
    assert (slow.indexes, waiting.indexes) == ([], [])
    slow.heartbeat(), waiting.heartbeat()
    assert (slow.indexes, waiting.indexes) == ([], [0])


def test_a_member_that_never_takes_up_what_it_is_to_lose_is_removed(rig):
    rig.create_topic("one", 1)
    stuck = rig.consumer("b", ["one"], rebalance_timeout_ms=3000)
    waiting = rig.consumer("a", ["one"], server_assignor="range")
    stuck.heartbeat()
    for _ in range(5):
        rig.advance(1000)
        waiting.heartbeat()
        answer = stuck.ask(topic_partitions=[])
    assert (answer.error_code, waiting.indexes) == (ErrorCode.UNKNOWN_MEMBER_ID, [0])
