"""Finding groups of every kind, their members and their offsets."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from millweir.client.admin import rights
from millweir.client.cluster import GROUP, Cluster, TopicPartition
from millweir.client.errors import check
from millweir.failure import MillweirError, suggestion
from millweir.protocol.errors import ErrorCode, MalformedMessage
from millweir.protocol.framing import decode_versioned
from millweir.protocol.messages import consumer_group_describe, share_group_describe
from millweir.protocol.messages.consumer_protocol import ConsumerProtocolAssignment
from millweir.protocol.messages.delete_groups import DeleteGroupsRequest
from millweir.protocol.messages.describe_groups import DescribeGroupsRequest
from millweir.protocol.messages.describe_share_group_offsets import (
    DescribeShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsRequestGroup,
)
from millweir.protocol.messages.list_groups import ListedGroup, ListGroupsRequest
from millweir.protocol.messages.offset_fetch import OffsetFetchRequest, OffsetFetchRequestGroup

CLASSIC, CONSUMER, SHARE = "classic", "consumer", "share"
_FETCH_BY_NAME = 8


class Listed(NamedTuple):
    id: str
    kind: str
    state: str

    @classmethod
    def of(cls, group: ListedGroup) -> Listed:
        return cls(group.group_id, group.group_type.lower() or CLASSIC, group.group_state)


class Member(NamedTuple):
    id: str
    instance_id: str | None
    client_id: str
    host: str
    partitions: list[TopicPartition]


class GroupOffset(NamedTuple):
    offset: int
    lag: int | None = None
    """Only a queue's coordinator knows its lag, since records past its offset may be done."""


def list_groups(cluster: Cluster) -> dict[str, Listed]:
    def ask(node_id: int) -> list[ListedGroup]:
        response = cluster.connection(node_id).call(ListGroupsRequest())
        check(response.error_code, f"list the groups of node {node_id}")
        return response.groups

    def ask_all() -> list[ListedGroup]:
        return [group for each in cluster.metadata([]).brokers for group in ask(each.node_id)]

    cluster.metadata([])  # a wrong address fails here, and not again in each attempt
    return describable(cluster, cluster.retry(ask_all))


def describable(cluster: Cluster, listed: list[ListedGroup]) -> dict[str, Listed]:
    """By name. ListGroups tells a user who may describe the cluster of every group."""
    denied = rights.denied_groups(cluster, (each.group_id for each in listed))
    return {
        each.group_id: Listed.of(each)
        for each in sorted(listed, key=lambda each: each.group_id)
        if each.group_id not in denied
    }


def find(cluster: Cluster, name: str) -> Listed:
    known = list_groups(cluster)
    if name not in known:
        raise MillweirError(f"there is no group {name!r}{suggestion(name, known)}")
    return known[name]


def members(cluster: Cluster, group: Listed) -> list[Member]:
    """With their partitions in the topics that this user may describe."""
    found = _members(cluster, group)
    denied = rights.denied_topics(cluster, (key[0] for each in found for key in each.partitions))
    return [
        each._replace(partitions=[key for key in each.partitions if key[0] not in denied])
        for each in found
    ]


def _members(cluster: Cluster, group: Listed) -> list[Member]:
    what = f"describe {group.id!r}"
    if group.kind == CLASSIC:
        [classic] = cluster.call_coordinator(
            GROUP, group.id, DescribeGroupsRequest([group.id])
        ).groups
        check(classic.error_code, what, classic.error_message)
        return [
            Member(
                each.member_id,
                each.group_instance_id,
                each.client_id,
                each.client_host.removeprefix("/"),
                _assigned(each.member_assignment) if classic.protocol_type == "consumer" else [],
            )
            for each in classic.members
        ]
    found: consumer_group_describe.DescribedGroup | share_group_describe.DescribedGroup
    if group.kind == SHARE:
        request = share_group_describe.ShareGroupDescribeRequest([group.id])
        [found] = cluster.call_coordinator(GROUP, group.id, request).groups
    elif group.kind == CONSUMER:
        asked = consumer_group_describe.ConsumerGroupDescribeRequest([group.id])
        [found] = cluster.call_coordinator(GROUP, group.id, asked).groups
    else:
        return []
    check(found.error_code, what, found.error_message)
    return [
        Member(
            each.member_id,
            getattr(each, "instance_id", None),
            each.client_id,
            each.client_host.removeprefix("/"),
            _flat((own.topic_name, own.partitions) for own in each.assignment.topic_partitions),
        )
        for each in found.members
    ]


def _assigned(assignment: bytes) -> list[TopicPartition]:
    try:
        topics = decode_versioned(ConsumerProtocolAssignment, assignment).assigned_partitions
    except MalformedMessage:  # the leader may write any bytes, and none during a rebalance
        return []
    return _flat((each.topic, each.partitions) for each in topics)


def _flat(topics: Iterable[tuple[str, list[int]]]) -> list[TopicPartition]:
    return sorted((topic, index) for topic, indexes in topics for index in indexes)


def positions(cluster: Cluster, group: Listed) -> dict[TopicPartition, GroupOffset]:
    what, found = f"read the offsets of {group.id!r}", {}
    if group.kind == SHARE:
        asked = [DescribeShareGroupOffsetsRequestGroup(group.id, None)]
        request = DescribeShareGroupOffsetsRequest(asked)
        [queue] = cluster.call_coordinator(GROUP, group.id, request).groups
        check(queue.error_code, what, queue.error_message)
        for shared in queue.topics:
            for part in shared.partitions:
                check(part.error_code, what, part.error_message)
                lag = part.lag if part.lag >= 0 else None
                found[shared.topic_name, part.partition_index] = GroupOffset(part.start_offset, lag)
    else:
        fetch = OffsetFetchRequest(groups=[OffsetFetchRequestGroup(group.id, topics=None)])
        [result] = cluster.call_coordinator(GROUP, group.id, fetch, _FETCH_BY_NAME).groups
        check(result.error_code, what)
        for topic in result.topics:
            for each in topic.partitions:
                check(each.error_code, what)
                found[topic.name, each.partition_index] = GroupOffset(each.committed_offset)
    return {key: position for key, position in sorted(found.items()) if position.offset >= 0}


def require_empty(cluster: Cluster, group: Listed) -> None:
    if active := members(cluster, group):
        clients = sorted({f"{each.client_id} on {each.host}" for each in active})
        raise MillweirError(
            f"the group {group.id!r} is in use; first stop {', '.join(clients[:5])}"
        )


def delete(cluster: Cluster, name: str) -> None:
    [result] = cluster.call_coordinator(GROUP, name, DeleteGroupsRequest([name])).results
    if result.error_code != ErrorCode.GROUP_ID_NOT_FOUND:  # an attempt whose reply was lost
        check(result.error_code, f"delete the group {name!r}", result.error_message)
