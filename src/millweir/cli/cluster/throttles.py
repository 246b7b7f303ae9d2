"""Replication throttles for moves: sets them, and later lifts those and no others.

The command that lifts a throttle may run later and on another machine, so the record of what was
set is kept in the topics' lists of throttled replicas. Such a list then has three parts:

    the replicas that were added here, one note for each node, the entries that others set

A note is `NUMBER:RATE`, where NUMBER is 2**31 plus the node's id, so it matches no partition. RATE
is the node's own rate from before the move, or 0 if it had none. A list of `*` can hold no notes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from millweir.client.cluster import Cluster
from millweir.client.errors import check
from millweir.protocol.configs import Resource, split_list
from millweir.protocol.messages.incremental_alter_configs import (
    AlterableConfig,
    AlterConfigsResource,
    IncrementalAlterConfigsRequest,
)
from millweir.server.controller.admin.configs import DELETE, MAX_VALUE_BYTES, SET
from millweir.server.controller.balance import Load
from millweir.server.metadata.image import ClusterImage

_SIDES = ("leader", "follower")
_REPLICAS = "{}.replication.throttled.replicas"
_RATE = "{}.replication.throttled.rate"
_FIRST_NOTE = 2**31

_Changes: TypeAlias = dict[str, dict[str, str | None]]
"""Settings by the name of a topic or a node. None removes one."""


class _ReplicaList(NamedTuple):
    ours: list[str]
    old_rates: dict[int, int]
    others: list[str]

    @classmethod
    def parse(cls, text: str) -> _ReplicaList:
        found = cls([], {}, [])
        for entry in filter(None, split_list(text)):
            number, _, rate = entry.partition(":")
            if len(number) != len(str(_FIRST_NOTE)) or int(number) < _FIRST_NOTE:
                found.others.append(entry)
                continue
            if not found.old_rates:
                found.ours.extend(found.others)
                found.others.clear()
            found.old_rates[int(number) - _FIRST_NOTE] = int(rate)
        return found

    def text(self) -> str:
        notes = [f"{_FIRST_NOTE + node}:{rate}" for node, rate in self.old_rates.items()]
        text = ",".join([*self.ours, *notes, *self.others])
        return "*" if "*" in self.others or len(text) > MAX_VALUE_BYTES else text


def set_throttle(
    cluster: Cluster, image: ClusterImage, moves: Sequence[Load], rate: int
) -> list[str]:
    """Limit each node to `rate` bytes a second, out and in, for the new replicas of these moves.

    Returns the settings that `lift_throttle` will not be able to put back, in words.
    """
    topics: _Changes = {}
    nodes: _Changes = {}
    lasting = []
    for side in _SIDES:
        if not (wanted := _replicas_to_throttle(moves, side)):
            continue
        key, rate_key, lists = _REPLICAS.format(side), _RATE.format(side), _lists(image, side)
        old_rates = {
            node: int(image.broker_configs.get(str(node), {}).get(rate_key, 0))
            for node in image.brokers
        } | _noted_rates(lists)
        is_noted = False
        for name in {**wanted, **lists}:  # If no moving topic can hold the notes, another does.
            if name not in wanted and is_noted:
                break
            old = lists[name]
            ours = list(dict.fromkeys([*old.ours, *wanted.get(name, ())]))
            text = _ReplicaList(ours, old_rates, old.others).text()
            if text != "*":
                topics.setdefault(name, {})[key] = text
                is_noted = True
            elif name in wanted and "*" not in old.others:
                topics.setdefault(name, {})[key] = text
                lasting.append(f"{key}=* on the topic {name}")
        if not is_noted:
            lasting.append(f"{rate_key}={rate} on each node")
        for node in image.brokers:
            nodes.setdefault(str(node), {})[rate_key] = str(rate)
    _alter(cluster, Resource.TOPIC, topics)  # First, so that no rate is replaced without its note.
    _alter(cluster, Resource.BROKER, nodes)
    return lasting


def lift_throttle(cluster: Cluster, image: ClusterImage) -> None:
    """Put back the lists and the rates that `set_throttle` changed."""
    topics: _Changes = {}
    nodes: _Changes = {}
    for side in _SIDES:
        lists = _lists(image, side)
        for name, found in lists.items():
            if found.old_rates:
                topics.setdefault(name, {})[_REPLICAS.format(side)] = ",".join(found.others) or None
        for node, rate in _noted_rates(lists).items():
            if node in image.brokers:
                nodes.setdefault(str(node), {})[_RATE.format(side)] = str(rate) if rate else None
    _alter(cluster, Resource.BROKER, nodes)  # First, so that the notes outlast a failure.
    _alter(cluster, Resource.TOPIC, topics)


def _replicas_to_throttle(moves: Sequence[Load], side: str) -> dict[str, list[str]]:
    wanted: dict[str, list[str]] = {}
    for move in moves:
        if new := [node for node in move.target if node not in move.replicas]:
            nodes = move.replicas if side == "leader" else new
            wanted.setdefault(move.topic, []).extend(f"{move.index}:{node}" for node in nodes)
    return wanted


def _lists(image: ClusterImage, side: str) -> dict[str, _ReplicaList]:
    key = _REPLICAS.format(side)
    return {name: _ReplicaList.parse(t.configs.get(key, "")) for name, t in image.topics.items()}


def _noted_rates(lists: Mapping[str, _ReplicaList]) -> dict[int, int]:
    return {node: rate for each in lists.values() for node, rate in each.old_rates.items()}


def _alter(cluster: Cluster, kind: Resource, changes: _Changes) -> None:
    resources = [
        AlterConfigsResource(
            kind,
            name,
            [AlterableConfig(key, DELETE if to is None else SET, to) for key, to in values.items()],
        )
        for name, values in changes.items()
    ]
    if resources:
        for result in cluster.call_any(IncrementalAlterConfigsRequest(resources)).responses:
            what = f"change the throttle of {result.resource_name}"
            check(result.error_code, what, result.error_message)
