"""The classic protocol on the wire. With --kafka, Apache Kafka must agree."""

import pytest

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.find_coordinator import FindCoordinatorRequest
from millweir.protocol.messages.join_group import JoinGroupRequest
from millweir.protocol.messages.sync_group import SyncGroupRequest
from millweir.server.coordination import partition_for
from tests.support.group_requests import subscription
from tests.support.waiting import wait_until
from tests.support.wire import connect


def await_rebalance(member):
    wait_until(lambda: member.heartbeat() == ErrorCode.REBALANCE_IN_PROGRESS, "a rebalance")


@pytest.mark.parametrize("version", range(7))
def test_the_coordinator_is_found_at_every_version(group, version):
    response = group.call(FindCoordinatorRequest(group.id, 0, [group.id]), version)
    found = response.coordinators[0] if version >= 4 else response
    assert (found.error_code, f"{found.host}:{found.port}") == (0, group.bootstrap)


@pytest.mark.millweir_only
@pytest.mark.parametrize("key_type", [0, 1])
def test_the_first_search_for_a_coordinator_needs_no_retry(start_broker, key_type):
    with connect(start_broker().bootstrap_servers) as connection:
        response = connection.call(FindCoordinatorRequest("", key_type, ["a", "b"]))
    assert [(found.key, found.error_code) for found in response.coordinators] == [
        ("a", 0),
        ("b", 0),
    ]


@pytest.mark.parametrize(
    ("key", "partition"),
    # Java's hash codes: 0, 99162322, -2147483648, 1772899 and -1008770331.
    [("", 0), ("hello", 22), ("polygenelubricants", 0), ("😀", 49), ("orders", 31)],
)
def test_a_key_has_the_partition_that_kafka_gives_it(key, partition):
    assert partition_for(key, 50) == partition


@pytest.mark.parametrize("version", range(10))
def test_a_member_joins_syncs_heartbeats_and_leaves_at_every_version(group, version):
    member = group.classic()
    joined = member.join_once(version)
    if version >= 4:
        assert joined.error_code == ErrorCode.MEMBER_ID_REQUIRED
        assert (joined.generation_id, joined.protocol_name) == (-1, None if version >= 7 else "")
        joined = member.join_once(version)
    assert (joined.error_code, joined.generation_id, joined.leader) == (0, 1, member.id)
    assert member.id.startswith("millweir-")
    assert joined.protocol_type == ("consumer" if version >= 7 else None)
    assert [(m.member_id, m.metadata) for m in joined.members] == [
        (member.id, member.protocols["range"])
    ]
    assert member.sync({member: b"mine"}, min(version, 5)).assignment == b"mine"
    assert member.heartbeat(min(version, 4)) == 0
    assert member.leave(min(version, 5)) == 0
    assert member.leave(min(version, 5)) == ErrorCode.UNKNOWN_MEMBER_ID
    assert group.describe().group_state == "Empty"


def test_each_member_gets_the_leaders_bytes_even_if_there_are_none(group):
    leader, empty, forgotten = group.stable(group.classic(), group.classic(), group.classic())
    leader.start_join()
    await_rebalance(empty)
    empty.start_join()
    assert forgotten.join().members == []
    assert len(leader.finish_join().members) == 3
    empty.finish_join()

    empty.connection.send(empty.sync_request())
    assert leader.sync({leader: b"\x00\xffnot a format", empty: b""}).assignment == (
        b"\x00\xffnot a format"
    )
    for synced in (empty.connection.receive(SyncGroupRequest), forgotten.sync()):
        assert (synced.error_code, synced.assignment) == (0, b"")


def test_the_protocol_that_most_members_prefer_is_chosen(group):
    members = group.stable(
        group.classic({"mine": b"", "a": b"", "b": b""}),
        group.classic({"b": b"", "a": b""}),
        group.classic({"yours": b"", "b": b"", "a": b""}),
    )
    assert [member.protocol for member in members] == ["b"] * 3


@pytest.mark.parametrize(
    ("terms", "code"),
    [
        ({"protocols": {"other": b""}}, ErrorCode.INCONSISTENT_GROUP_PROTOCOL),
        ({"protocol_type": "connect"}, ErrorCode.INCONSISTENT_GROUP_PROTOCOL),
        ({"session_timeout_ms": 5999}, ErrorCode.INVALID_SESSION_TIMEOUT),
        ({"session_timeout_ms": 1_800_001}, ErrorCode.INVALID_SESSION_TIMEOUT),
    ],
)
def test_a_refused_join_does_not_disturb_the_group(group, terms, code):
    [member] = group.stable(group.classic())
    assert group.classic(**terms).join_once().error_code == code
    assert member.heartbeat() == 0


def test_strangers_and_old_generations_are_refused(group):
    stranger = group.classic()
    stranger.id, stranger.protocol = "nobody", "range"
    for _ in ("before the group exists", "and after"):
        assert stranger.join_once().error_code == ErrorCode.UNKNOWN_MEMBER_ID
        assert stranger.heartbeat() == ErrorCode.UNKNOWN_MEMBER_ID
        assert stranger.sync().error_code == ErrorCode.UNKNOWN_MEMBER_ID
        assert stranger.leave() == ErrorCode.UNKNOWN_MEMBER_ID
        [member] = group.stable(group.classic())
        member.generation -= 1
        assert member.heartbeat() == ErrorCode.ILLEGAL_GENERATION
        assert member.sync().error_code == ErrorCode.ILLEGAL_GENERATION
        member.leave()


def test_a_group_needs_an_id_and_a_protocol(group):
    member = group.classic()
    member.protocols = {}
    assert member.join_once().error_code == ErrorCode.INCONSISTENT_GROUP_PROTOCOL
    member.group_id, member.protocol = "", "range"
    assert member.join_once().error_code == ErrorCode.INVALID_GROUP_ID
    assert member.sync().error_code == ErrorCode.INVALID_GROUP_ID
    assert member.heartbeat() == member.leave() == ErrorCode.INVALID_GROUP_ID


@pytest.mark.parametrize("protocol", ["other", None])
def test_a_sync_for_another_protocol_is_refused(group, protocol):
    [member] = group.stable(group.classic())
    member.protocol = protocol
    assert member.sync().error_code == ErrorCode.INCONSISTENT_GROUP_PROTOCOL


def test_a_follower_that_repeats_its_join_causes_no_rebalance(group):
    leader, follower = group.stable(group.classic(), group.classic())
    assert follower.join().generation_id == leader.generation
    assert leader.heartbeat() == 0

    follower.protocols = {"range": subscription("another")}
    follower.start_join()
    await_rebalance(leader)
    assert leader.sync().error_code == ErrorCode.REBALANCE_IN_PROGRESS


def test_when_the_leader_leaves_another_member_leads(group):
    leader, follower = group.stable(group.classic(), group.classic())
    leader.leave()
    assert follower.heartbeat() == ErrorCode.REBALANCE_IN_PROGRESS
    assert follower.join().leader == follower.id


def test_a_member_that_does_not_rejoin_in_time_is_dropped(group):
    [slow] = group.stable(group.classic(rebalance_timeout_ms=2000))
    joined = group.classic(rebalance_timeout_ms=2000).join()
    assert [member.member_id for member in joined.members] == [joined.member_id]
    assert slow.heartbeat() == ErrorCode.UNKNOWN_MEMBER_ID


@pytest.mark.parametrize("version", [5, 9])
def test_a_static_member_returns_without_a_rebalance_and_fences_its_old_self(group, version):
    old, other = group.stable(group.classic(instance_id="a"), group.classic(instance_id="b"))
    new = group.classic(instance_id="a")
    joined = new.join_once(version)

    assert new.id.startswith("a-") and new.id != old.id
    assert joined.generation_id == old.generation
    if version == 9:
        assert (joined.leader, joined.skip_assignment, len(joined.members)) == (new.id, True, 2)
    else:
        assert (joined.leader, joined.members) == (old.id, [])
    assert new.sync().assignment == old.id.encode()
    assert other.heartbeat() == 0
    assert old.heartbeat() == old.sync().error_code == ErrorCode.FENCED_INSTANCE_ID
    assert group.commit({0: 1}, old) == [ErrorCode.FENCED_INSTANCE_ID]
    assert old.join_once().error_code == ErrorCode.FENCED_INSTANCE_ID


def test_a_static_member_that_waits_in_a_join_is_fenced_by_its_successor(group):
    old, other = group.stable(group.classic(instance_id="a"), group.classic(instance_id="b"))
    old.start_join()
    await_rebalance(other)
    new = group.classic(instance_id="a")
    new.start_join()
    assert old.connection.receive(JoinGroupRequest).error_code == ErrorCode.FENCED_INSTANCE_ID
    other.join()
    assert new.finish_join().generation_id == other.generation


def test_an_admin_removes_static_members_by_instance_id(group):
    first, second = group.stable(group.classic(instance_id="a"), group.classic(instance_id="b"))
    assert group.remove(("", "a"), ("", "missing"), ("wrong", "b"), ("", None)) == [
        ErrorCode.NONE,
        ErrorCode.UNKNOWN_MEMBER_ID,
        ErrorCode.FENCED_INSTANCE_ID,
        ErrorCode.UNKNOWN_MEMBER_ID,
    ]
    assert first.heartbeat() == ErrorCode.UNKNOWN_MEMBER_ID
    assert second.heartbeat() == ErrorCode.REBALANCE_IN_PROGRESS


@pytest.mark.parametrize("version", range(7))
def test_a_group_is_described_in_each_state(group, version):
    missing = group.describe(version)
    assert missing.group_state == "Dead"
    assert missing.error_code == (ErrorCode.GROUP_ID_NOT_FOUND if version >= 6 else 0)

    member = group.classic(instance_id="a")
    member.join()
    early = group.describe(version)
    assert (early.group_state, early.protocol_data) == ("CompletingRebalance", "")
    assert early.members[0].member_metadata == b""

    member.sync({member: b"share"})
    found = group.describe(version, include_authorized_operations=True)
    assert (found.group_state, found.protocol_type) == ("Stable", "consumer")
    assert found.protocol_data == "range"
    assert found.authorized_operations == (0b1101_0100_1000 if version >= 3 else -(2**31))
    [seen] = found.members
    assert (seen.member_id, seen.client_id, seen.client_host) == (
        member.id,
        "millweir",
        "/127.0.0.1",
    )
    assert (seen.member_metadata, seen.member_assignment) == (member.protocols["range"], b"share")
    assert seen.group_instance_id == ("a" if version >= 4 else None)


def test_groups_are_listed_by_state_and_type(group):
    group.stable(group.classic())
    assert all(group.listed(version).protocol_type == "consumer" for version in range(6))
    found = group.listed(states_filter=["STABLE"], types_filter=["Classic"])
    assert (found.group_state, found.group_type) == ("Stable", "classic")
    assert group.listed(states_filter=["Empty"]) is None
    assert group.listed(types_filter=["consumer"]) is None


@pytest.mark.parametrize("version", range(4))
def test_only_an_empty_group_can_be_deleted_and_its_offsets_go_with_it(group, version):
    assert group.delete(version) == ErrorCode.GROUP_ID_NOT_FOUND
    [member] = group.stable(group.classic())
    group.commit({0: 5}, member)
    assert group.delete(version) == ErrorCode.NON_EMPTY_GROUP
    member.leave()
    assert group.delete(version) == 0
    assert (group.listed(), group.offsets()) == (None, {})
