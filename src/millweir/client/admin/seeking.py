"""Resetting and deleting the offsets of a group or a queue that has no members."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from millweir.client.admin.groups import SHARE, Listed, positions
from millweir.client.cluster import EARLIEST, GROUP, LATEST, READ_COMMITTED, Cluster, TopicPartition
from millweir.client.errors import check, error_codes
from millweir.client.points import Point
from millweir.failure import MillweirError
from millweir.protocol.fields import Request, ResponseT
from millweir.protocol.messages import alter_share_group_offsets as alter_share
from millweir.protocol.messages import delete_share_group_offsets as delete_share
from millweir.protocol.messages import offset_commit, offset_delete
from millweir.protocol.nesting import by_topic

_COMMIT_BY_NAME = 8


class Move(NamedTuple):
    """Of one partition's offset, as a person is shown it before it is made."""

    topic: str
    topic_id: bytes
    partition: int
    start: int
    """The partition's oldest record."""
    old: int | None
    new: int


def plan(
    cluster: Cluster, group: Listed, partitions: Sequence[TopicPartition], point: Point
) -> list[Move]:
    starts = cluster.list_offsets(dict.fromkeys(partitions, EARLIEST))
    new, old = offsets_at(cluster, partitions, point), _offsets(cluster, group)
    return [
        Move(key[0], cluster.topic(key[0]).topic_id, key[1], starts[key], old.get(key), new[key])
        for key in partitions
    ]


def carry_out(cluster: Cluster, group: Listed, moves: Sequence[Move]) -> None:
    """Makes exactly these moves, or none if they would no longer do what was shown."""
    cluster.metadata({each.topic for each in moves})
    keys = [(each.topic, each.partition) for each in moves]
    starts, ends = (cluster.list_offsets(dict.fromkeys(keys, at)) for at in (EARLIEST, LATEST))
    old = _offsets(cluster, group)
    for key, each in zip(keys, moves, strict=True):
        if cluster.topic(each.topic).topic_id != each.topic_id:
            change = "the topic was deleted and made again"
        elif old.get(key) != each.old:
            change = "the group's offset has moved"
        elif not starts[key] <= each.new <= ends[key]:
            # A consumer would go by its auto.offset.reset, which by default skips to the end.
            change = f"offset {each.new} is no longer in the log"
        else:
            continue
        raise MillweirError(
            f"{each.topic}-{each.partition} has changed since the preview: {change}. "
            "No offset was moved; try again"
        )
    move(cluster, group, {(each.topic, each.partition): each.new for each in moves})


def _offsets(cluster: Cluster, group: Listed) -> dict[TopicPartition, int]:
    return {key: at.offset for key, at in positions(cluster, group).items()}


def offsets_at(
    cluster: Cluster, partitions: Sequence[TopicPartition], point: Point
) -> dict[TopicPartition, int]:
    """The nearest that exist. The end is before any open transaction, which is not skipped."""
    starts = cluster.list_offsets(dict.fromkeys(partitions, EARLIEST))
    if point.kind == "start":
        return starts
    absolute = point.kind == "offset" and point.number >= 0
    isolation = 0 if absolute else READ_COMMITTED
    ends = cluster.list_offsets(dict.fromkeys(partitions, LATEST), isolation)
    if point.kind == "time":
        found = cluster.list_offsets(dict.fromkeys(partitions, point.number), isolation)
        return {key: ends[key] if found[key] < 0 else found[key] for key in partitions}
    return {
        key: max(starts[key], min(point.number + (0 if absolute else ends[key]), ends[key]))
        for key in partitions
    }


def move(cluster: Cluster, group: Listed, offsets: Mapping[TopicPartition, int]) -> None:
    topics = {
        topic: [(index, offsets[topic, index]) for index in indexes]
        for topic, indexes in by_topic(offsets).items()
    }
    what = f"move the offsets of {group.id!r}"
    if group.kind == SHARE:
        shared = [
            alter_share.AlterShareGroupOffsetsRequestTopic(
                topic, [alter_share.AlterShareGroupOffsetsRequestPartition(*each) for each in moves]
            )
            for topic, moves in topics.items()
        ]
        _ask(cluster, group, alter_share.AlterShareGroupOffsetsRequest(group.id, shared), what)
    else:
        committed = [
            offset_commit.OffsetCommitRequestTopic(
                topic, partitions=[offset_commit.OffsetCommitRequestPartition(*e) for e in moves]
            )
            for topic, moves in topics.items()
        ]
        request = offset_commit.OffsetCommitRequest(group.id, topics=committed)
        _ask(cluster, group, request, what, _COMMIT_BY_NAME)


def forget(cluster: Cluster, group: Listed, partitions: Iterable[TopicPartition]) -> None:
    """A queue forgets whole topics."""
    topics, what = by_topic(partitions), f"delete the offsets of {group.id!r}"
    if group.kind == SHARE:
        shared = list(map(delete_share.DeleteShareGroupOffsetsRequestTopic, topics))
        _ask(cluster, group, delete_share.DeleteShareGroupOffsetsRequest(group.id, shared), what)
    else:
        committed = [
            offset_delete.OffsetDeleteRequestTopic(
                topic, list(map(offset_delete.OffsetDeleteRequestPartition, indexes))
            )
            for topic, indexes in topics.items()
        ]
        _ask(cluster, group, offset_delete.OffsetDeleteRequest(group.id, committed), what)


def _ask(
    cluster: Cluster,
    group: Listed,
    request: Request[ResponseT],
    what: str,
    version: int | None = None,
) -> None:
    response = cluster.call_coordinator(GROUP, group.id, request, version)
    for code in error_codes(response):
        check(code, what, getattr(response, "error_message", None))
