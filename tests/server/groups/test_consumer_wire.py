"""The consumer protocol (KIP-848) on the wire. With --kafka, Apache Kafka must agree."""

from contextlib import closing

import pytest

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.create_partitions import (
    CreatePartitionsRequest,
    CreatePartitionsTopic,
)
from tests.support.group_requests import assignment, partitions_in, subscription
from tests.support.waiting import wait_until
from tests.support.wire import WireTopic

BRIEF = {"rebalance_timeout_ms": -1, "subscribed_topic_names": None, "topic_partitions": None}


@pytest.mark.parametrize("version", [0, 1])
def test_a_member_gets_every_partition_and_leaves(group, topic, version):
    member = group.consumer()
    if version == 0:
        member.id = ""
    joined = member.heartbeat(version)
    assert (joined.error_code, joined.heartbeat_interval_ms) == (0, 5000)
    assert joined.member_id and joined.assignment is not None
    member.heartbeat_until_owning(4)
    assert (member.epoch, member.owned) == (2, {(topic.id, index) for index in range(4)})
    assert member.heartbeat(version, **BRIEF).assignment is None

    assert member.heartbeat(version, member_epoch=-1).member_epoch == -1
    assert member.heartbeat(version, member_epoch=-1).error_code == ErrorCode.UNKNOWN_MEMBER_ID
    found = group.listed()
    assert (found.group_state, found.group_type) == ("Empty", "consumer")
    assert group.delete() == 0


def test_a_partition_moves_only_after_its_owner_has_let_go(group):
    first = group.consumer().heartbeat_until_owning(4)
    second = group.consumer()
    second.heartbeat()
    epoch = first.epoch
    first.heartbeat_until_owning(2)
    assert first.epoch == epoch

    assert first.heartbeat(**BRIEF).member_epoch == epoch
    second.heartbeat()
    assert second.owned == set()
    assert group.describe_consumers().group_state == "Reconciling"

    assert first.heartbeat().member_epoch == epoch + 1
    second.heartbeat()
    assert sorted(first.indexes + second.indexes) == [0, 1, 2, 3]
    assert group.describe_consumers().group_state == "Stable"


def test_a_member_that_is_giving_up_some_partitions_loses_a_dropped_topic_at_once(group):
    first = group.consumer().heartbeat_until_owning(4)
    group.consumer().heartbeat()
    first.heartbeat_until_owning(2)
    first.heartbeat(**BRIEF | {"subscribed_topic_names": ["another"]})
    assert first.owned == set()


def test_a_member_that_missed_an_answer_goes_on_and_any_other_epoch_is_fenced(group):
    member = group.consumer().heartbeat_until_owning(4)
    epoch = member.epoch
    member.terms["subscribed_topic_names"] = [group.topic.name, "another"]
    wait_until(lambda: member.heartbeat().member_epoch > epoch, "a new epoch")

    assert member.heartbeat(member_epoch=epoch).member_epoch == epoch + 1
    for wrong in (epoch - 1, epoch + 2):
        assert member.heartbeat(member_epoch=wrong).error_code == ErrorCode.FENCED_MEMBER_EPOCH
    member.epoch, member.owned = 0, set()
    member.heartbeat_until_owning(4)


@pytest.mark.parametrize(
    ("changes", "code", "words"),
    [
        ({"rebalance_timeout_ms": -1}, ErrorCode.INVALID_REQUEST, "RebalanceTimeoutMs"),
        ({"topic_partitions": None}, ErrorCode.INVALID_REQUEST, "TopicPartitions"),
        ({"subscribed_topic_names": None}, ErrorCode.INVALID_REQUEST, "SubscribedTopicNames"),
        ({"instance_id": " "}, ErrorCode.INVALID_REQUEST, "InstanceId"),
        ({"rack_id": ""}, ErrorCode.INVALID_REQUEST, "RackId"),
        ({"member_epoch": -2}, ErrorCode.INVALID_REQUEST, "InstanceId"),
        ({"member_epoch": -3}, ErrorCode.INVALID_REQUEST, "MemberEpoch"),
        ({"member_epoch": 5}, ErrorCode.GROUP_ID_NOT_FOUND, "not found"),
        ({"member_epoch": -1}, ErrorCode.GROUP_ID_NOT_FOUND, "not found"),
        ({"server_assignor": "magic"}, ErrorCode.UNSUPPORTED_ASSIGNOR, "uniform, range"),
        ({"subscribed_topic_regex": "a["}, ErrorCode.INVALID_REGULAR_EXPRESSION, "missing"),
        ({"subscribed_topic_regex": r"(a)\1"}, ErrorCode.INVALID_REGULAR_EXPRESSION, "escape"),
    ],
)
def test_a_bad_heartbeat_is_told_why(group, changes, code, words):
    refused = group.consumer().heartbeat(**changes)
    assert refused.error_code == code
    assert words in refused.error_message
    assert group.listed() is None


def test_new_partitions_and_topics_are_assigned(group, topic):
    member = group.consumer(topics=[topic.name, topic.name + "-late"]).heartbeat_until_owning(4)
    group.call(CreatePartitionsRequest([CreatePartitionsTopic(topic.name, 6, None)], 60_000))
    member.heartbeat_until_owning(6)
    with closing(WireTopic(group.bootstrap, topic.name + "-late")) as late:
        assert (late.id, 0) in member.heartbeat_until_owning(7).owned


def test_a_regex_must_match_the_whole_name(group, topic):
    with closing(WireTopic(group.bootstrap, topic.name + "-longer")):
        member = group.consumer(topics=None, subscribed_topic_regex=f"{topic.name[:-1]}.")
        assert {topic_id for topic_id, _ in member.heartbeat_until_owning(4).owned} == {topic.id}
        assert group.describe_consumers().members[0].subscribed_topic_names == []


def test_a_static_member_keeps_its_partitions_while_it_is_away(group):
    old = group.consumer(instance_id="a").heartbeat_until_owning(4)
    epoch = old.epoch
    new = group.consumer(instance_id="a")
    assert new.heartbeat().error_code == ErrorCode.UNRELEASED_INSTANCE_ID

    assert old.heartbeat(member_epoch=-2).member_epoch == -2
    new.heartbeat()
    assert (new.epoch, new.indexes) == (epoch, [0, 1, 2, 3])
    assert old.heartbeat(member_epoch=epoch).error_code == ErrorCode.FENCED_INSTANCE_ID
    assert group.remove(("", "a"), ("", "b")) == [0, ErrorCode.UNKNOWN_MEMBER_ID]
    assert new.heartbeat().error_code == ErrorCode.UNKNOWN_MEMBER_ID


def test_commits_and_fetches_are_checked_against_the_member_epoch(group):
    member = group.consumer().heartbeat_until_owning(4)
    assert group.commit({0: 1}, member) == [0]
    assert group.commit({0: 1}, member, version=8) == [ErrorCode.UNSUPPORTED_VERSION]
    assert group.commit({0: 1}) == [ErrorCode.UNKNOWN_MEMBER_ID]
    assert group.fetch([0], member_id=member.id, member_epoch=member.epoch).error_code == 0
    assert group.fetch([0], member_id="x", member_epoch=1).error_code == (
        ErrorCode.UNKNOWN_MEMBER_ID
    )
    member.epoch += 1
    assert group.commit({0: 2}, member) == [ErrorCode.STALE_MEMBER_EPOCH]
    assert group.fetch([0], member_id=member.id, member_epoch=member.epoch).error_code == (
        ErrorCode.STALE_MEMBER_EPOCH
    )


def test_a_commit_that_crossed_a_heartbeat_is_good_for_partitions_still_held(group):
    member = group.consumer().heartbeat_until_owning(4)
    epoch = member.epoch
    group.consumer().heartbeat()
    member.heartbeat_until_owning(2).heartbeat()
    member.epoch = epoch
    [gone, *_] = set(range(4)) - set(member.indexes)
    assert group.commit({member.indexes[0]: 5}, member) == [0]
    assert group.commit({gone: 5}, member) == [ErrorCode.STALE_MEMBER_EPOCH]


@pytest.mark.parametrize("version", [0, 1])
def test_a_group_is_described(group, topic, version):
    assert group.describe_consumers(version).error_code == ErrorCode.GROUP_ID_NOT_FOUND
    member = group.consumer(rack_id="r", server_assignor="range").heartbeat_until_owning(4)
    found = group.describe_consumers(version)
    assert (found.group_state, found.assignor_name) == ("Stable", "range")
    assert found.group_epoch == found.assignment_epoch == member.epoch
    [seen] = found.members
    assert (seen.member_id, seen.rack_id, seen.client_host) == (member.id, "r", "/127.0.0.1")
    assert (seen.subscribed_topic_names, seen.subscribed_topic_regex) == ([topic.name], "")
    assert seen.member_type == (1 if version else -1)
    for shown in (seen.assignment, seen.target_assignment):
        [held] = shown.topic_partitions
        assert (held.topic_name, sorted(held.partitions)) == (topic.name, [0, 1, 2, 3])
    assert group.describe().error_code == ErrorCode.GROUP_ID_NOT_FOUND
    assert group.delete() == ErrorCode.NON_EMPTY_GROUP


def test_an_empty_group_changes_protocol_and_keeps_its_offsets(group):
    group.commit({0: 7})
    member = group.consumer().heartbeat_until_owning(4)
    assert (group.listed().group_type, group.offsets()) == ("consumer", {0: 7})
    member.heartbeat(member_epoch=-1)
    group.stable(group.classic())
    assert (group.listed().group_type, group.offsets()) == ("classic", {0: 7})


def test_a_live_classic_group_is_upgraded_and_downgraded(group, topic):
    old = group.classic()
    old.join()
    old.sync({old: assignment({topic.name: [0, 1, 2, 3]})})
    new = group.consumer()
    new.heartbeat()
    assert new.owned == set()
    assert sorted(seen.member_type for seen in group.describe_consumers().members) == [0, 1]
    assert group.commit({0: 3}, old, version=8) == [0]

    def has_shared():
        new.heartbeat()
        if old.heartbeat() == ErrorCode.REBALANCE_IN_PROGRESS:
            assert old.join().leader == ""
            old.sync()
        return len(new.owned) == 2

    wait_until(has_shared, "the classic member to give up half")
    kept = partitions_in(old.sync().assignment)[topic.name]
    assert sorted(kept + new.indexes) == [0, 1, 2, 3]

    new.heartbeat(member_epoch=-1)
    assert group.listed().group_type == "classic"
    assert old.heartbeat() == ErrorCode.REBALANCE_IN_PROGRESS
    assert old.join().leader == old.id


@pytest.mark.parametrize(
    ("terms", "user_data"),
    [({"protocol_type": "connect"}, None), ({"protocols": {"own": subscription("t")}}, b"state")],
)
def test_a_classic_group_that_would_lose_something_is_not_upgraded(group, terms, user_data):
    old = group.classic(**terms)
    old.join()
    old.sync({old: assignment({}, user_data)})
    refused = group.consumer().heartbeat()
    assert refused.error_code == ErrorCode.GROUP_ID_NOT_FOUND
    assert "Cannot upgrade" in refused.error_message
    assert old.heartbeat() == 0
