"""Groups with their lag and members, and moving a group's offsets."""

from __future__ import annotations

from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from millweir.client.admin import groups, seeking
from millweir.client.admin.groups import Listed
from millweir.client.cluster import GROUP, Cluster, TopicPartition
from millweir.client.errors import NoSuchPartition, Unreachable
from millweir.client.points import Point
from millweir.connectors import jobs
from millweir.failure import MillweirError
from millweir.http.console.queries import Index, Name, Named, Nothing, Number
from millweir.http.vitals import read_lags
from millweir.protocol.messages.list_groups import ListGroupsRequest
from millweir.server.node.monitoring.reports import GroupLag, ReadLag

_SPARKLINE_POINTS = 60


class _Move(Struct):
    topic_id: bytes
    partition: Index
    start: Number
    old: Number | None
    new: Number


class Reset(Struct):
    group: Name
    topic: Name
    to: Literal["start", "end", "time", "offset"]
    at: Number = 0
    partition: Index | None = None
    preview: bool = False
    previewed: list[_Move] | None = None
    """What a preview answered. Exactly that is applied, wherever the end or a time lies by now."""


def summary(lag: GroupLag) -> dict[str, object]:
    """A group's lag without its partitions, for a row of a table."""
    step = len(lag.history) // _SPARKLINE_POINTS + 1
    return {
        **msgspec.structs.asdict(lag),
        "partitions": [],
        "topics": sorted({each.topic for each in lag.partitions}),
        "history": lag.history[::-step][::-1],
    }


def list_groups(cluster: Cluster, query: Nothing) -> list[dict[str, object]]:
    lags = read_lags(cluster, ReadLag(history=True))
    listed = _listed(cluster)
    kept = jobs.by_group(jobs.read(cluster), listed)
    listed = {name: jobs.stand_in(name) for name in kept} | listed
    return [
        (summary(lags[name]) if name in lags else _unmeasured(group)) | {"job": kept.get(name)}
        for name, group in listed.items()
    ]


def describe_group(cluster: Cluster, query: Named) -> dict[str, object]:
    listed = _listed(cluster)
    job = jobs.by_group(jobs.read(cluster), listed).get(query.name)
    if job and query.name not in listed:
        return _unmeasured(jobs.stand_in(query.name)) | {"job": job, "members": []}
    group = _find(cluster, query.name)
    lag = read_lags(cluster, ReadLag(query.name, history=True)).get(query.name)
    found = summary(lag) | msgspec.structs.asdict(lag) if lag else _unmeasured(group)
    members = [each._asdict() for each in groups.members(cluster, group)]
    return found | {"job": job, "members": members}


def reset_offsets(cluster: Cluster, query: Reset) -> list[_Move]:
    group = _find(cluster, query.group)
    if group.state != "Empty" and not query.preview:
        raise MillweirError(f"group {query.group!r} has members; stop them, then reset its offsets")
    if query.previewed is None:
        point = Point(query.to, query.at if query.to in ("time", "offset") else 0)
        moves = seeking.plan(cluster, group, _partitions(cluster, query), point)
    else:
        moves = [seeking.Move(query.topic, *astuple(each)) for each in query.previewed]
    if not query.preview:
        seeking.carry_out(cluster, group, moves)
    return [_Move(*each[1:]) for each in moves]


def _partitions(cluster: Cluster, query: Reset) -> list[TopicPartition]:
    cluster.metadata([query.topic])
    every = cluster.topic(query.topic).partitions
    chosen = range(len(every)) if query.partition is None else [query.partition]
    for index in chosen:
        if index >= len(every) or every[index].leader_id < 0:
            cause = "has no leader now" if index < len(every) else "does not exist"
            raise MillweirError(f"{query.topic}-{index} {cause}, so nothing was reset")
    return [(query.topic, index) for index in chosen]


def _listed(cluster: Cluster) -> dict[str, Listed]:
    """The groups on the nodes that can be reached."""
    found = []
    for broker in cluster.metadata([]).brokers:
        try:
            response = cluster.connection(broker.node_id).call(ListGroupsRequest())
        except Unreachable:
            continue
        found += response.groups
    return groups.describable(cluster, found)


def _find(cluster: Cluster, name: str) -> Listed:
    for group in cluster.call_coordinator(GROUP, name, ListGroupsRequest()).groups:
        if group.group_id == name:
            return Listed.of(group)
    raise NoSuchPartition(f"there is no group {name!r}")


def _unmeasured(group: Listed) -> dict[str, object]:
    known = {"group": group.id, "kind": group.kind, "state": group.state}
    return {**known, "status": None, "topics": [], "partitions": [], "history": []}
