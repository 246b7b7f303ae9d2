"""Committed offsets on the wire. With --kafka, Apache Kafka must agree."""

from contextlib import closing

import pytest

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.delete_topics import DeleteTopicsRequest, DeleteTopicState
from millweir.protocol.messages.offset_delete import (
    OffsetDeleteRequest,
    OffsetDeleteRequestPartition,
    OffsetDeleteRequestTopic,
)
from millweir.protocol.messages.offset_fetch import OffsetFetchRequest, OffsetFetchRequestGroup
from tests.support.group_requests import subscription
from tests.support.waiting import wait_until
from tests.support.wire import WireTopic


def delete_offsets(group, *indexes):
    partitions = [OffsetDeleteRequestPartition(index) for index in indexes]
    topic = OffsetDeleteRequestTopic(group.topic.name, partitions)
    response = group.call(OffsetDeleteRequest(group.id, [topic]))
    codes = {p.partition_index: p.error_code for t in response.topics for p in t.partitions}
    return response.error_code or [codes[index] for index in indexes]


@pytest.mark.parametrize("version", range(2, 11))
def test_a_commit_of_any_version_is_fetched_at_every_version(group, version):
    assert group.commit({1: 42}, version=version, metadata="née", leader_epoch=7) == [0]
    for fetch_version in range(1, 11):
        [topic] = group.fetch([1, 0], fetch_version).topics
        epoch = 7 if version >= 6 and fetch_version >= 5 else -1
        assert [
            (p.partition_index, p.committed_offset, p.committed_leader_epoch, p.metadata)
            for p in topic.partitions
        ] == [(1, 42, epoch, "née"), (0, -1, -1, "")]
        assert not any(partition.error_code for partition in topic.partitions)


def test_a_group_that_does_not_exist_has_no_offsets(group):
    [partition] = group.fetch([0]).topics[0].partitions
    assert (partition.committed_offset, partition.metadata, partition.error_code) == (-1, "", 0)
    assert (group.fetch(None).error_code, group.offsets(), group.listed()) == (0, {}, None)


@pytest.mark.parametrize("version", [2, 7, 8, 10])
def test_all_offsets_are_fetched_when_no_topic_is_named(group, version):
    group.commit({3: 30, 0: 0}, metadata=None)
    [topic] = group.fetch(None, version).topics
    assert topic.topic_id == group.topic.id if version >= 10 else topic.name == group.topic.name
    found = sorted((p.partition_index, p.committed_offset, p.metadata) for p in topic.partitions)
    assert found == [(0, 0, ""), (3, 30, "")]


def test_one_fetch_serves_many_groups(group):
    group.commit({0: 9})
    asked = [OffsetFetchRequestGroup(name, topics=None) for name in (group.id, group.id + "-2")]
    groups = group.call(OffsetFetchRequest(groups=asked)).groups
    assert [(each.group_id, len(each.topics)) for each in groups] == [
        (group.id, 1),
        (group.id + "-2", 0),
    ]


def test_a_commit_from_outside_makes_an_empty_group_without_a_protocol(group):
    group.commit({0: 1})
    found = group.listed()
    assert (found.protocol_type, found.group_state, found.group_type) == ("", "Empty", "classic")


def test_bad_partitions_fail_alone(group):
    assert group.commit({0: 1, 4: 1, -1: 1}) == [0, *[ErrorCode.UNKNOWN_TOPIC_OR_PARTITION] * 2]
    assert group.commit({1: 2}, metadata="x" * 4096) == [0]
    assert group.commit({1: 3}, metadata="x" * 4097) == [ErrorCode.OFFSET_METADATA_TOO_LARGE]
    assert group.offsets() == {0: 1, 1: 2}


def test_an_unknown_topic_is_an_error_by_id_and_for_a_commit(group):
    group.topic.name, group.topic.id = group.topic.name + "-not", b"\x07" * 16
    assert group.commit({0: 1}, version=9) == [ErrorCode.UNKNOWN_TOPIC_OR_PARTITION]
    assert group.commit({0: 1}, version=10) == [ErrorCode.UNKNOWN_TOPIC_ID]
    for version, code in ((9, ErrorCode.NONE), (10, ErrorCode.UNKNOWN_TOPIC_ID)):
        [partition] = group.fetch([0], version).topics[0].partitions
        assert (partition.committed_offset, partition.error_code) == (-1, code)


def test_only_the_current_generation_commits(group):
    ghost = group.classic()
    ghost.id, ghost.generation = "ghost", 1
    assert group.commit({0: 1}, ghost, version=8) == [ErrorCode.ILLEGAL_GENERATION]
    assert group.commit({0: 1}, ghost, version=9) == [ErrorCode.GROUP_ID_NOT_FOUND]

    member = group.classic()
    member.join()
    assert group.commit({0: 1}, member) == [ErrorCode.REBALANCE_IN_PROGRESS]
    member.sync()
    assert group.commit({0: 2}, member) == [0]
    assert group.commit({0: 3}, ghost) == group.commit({0: 3}) == [ErrorCode.UNKNOWN_MEMBER_ID]
    member.generation += 1
    assert group.commit({0: 4}, member) == [ErrorCode.ILLEGAL_GENERATION]
    assert group.offsets() == {0: 2}


def test_a_member_commits_before_it_rejoins(group):
    [member] = group.stable(group.classic())
    group.classic().start_join()
    wait_until(lambda: member.heartbeat() == ErrorCode.REBALANCE_IN_PROGRESS, "a rebalance")
    assert group.commit({0: 8}, member) == [0]


def test_offsets_can_be_deleted_once_their_topic_is_not_read(group):
    assert delete_offsets(group, 0) == ErrorCode.GROUP_ID_NOT_FOUND
    [member] = group.stable(group.classic())
    group.commit({0: 1, 1: 2}, member)
    assert delete_offsets(group, 0) == [ErrorCode.GROUP_SUBSCRIBED_TO_TOPIC]

    member.protocols = {"range": subscription("another")}
    group.stable(member)
    assert delete_offsets(group, 0, 2, 9) == [0, 0, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION]
    assert group.offsets() == {1: 2}


def test_offsets_stay_while_members_of_an_unknown_kind_are_there(group):
    group.stable(group.classic(protocol_type="connect"))
    assert delete_offsets(group, 0) == ErrorCode.NON_EMPTY_GROUP


@pytest.mark.parametrize("version", [2, 10])
def test_a_new_topic_under_an_old_name_has_no_offsets(group, topic, version):
    request = group.commit_request({0: 100})
    request.retention_time_ms = 3_600_000
    group.call(request, version)
    assert group.offsets() == {0: 100}

    group.call(DeleteTopicsRequest([DeleteTopicState(topic.name)], [topic.name], 60_000))
    wait_until(lambda: not group.fetch(None, 9).topics, "the offsets to go")
    with closing(WireTopic(group.bootstrap, topic.name)) as group.topic:
        assert group.fetch([0], 9).topics[0].partitions[0].committed_offset == -1
