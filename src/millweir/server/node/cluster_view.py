"""The cluster as clients are told of it: only the nodes that they can use."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from millweir.protocol.errors import ErrorCode
from millweir.protocol.names import topic_name_problem
from millweir.server.metadata.image import Broker, ClusterImage, Partition

if TYPE_CHECKING:
    from millweir.server.node.call import Call
    from millweir.server.node.node import Node

_MAX_SORTED_AT_ONCE = 5000


def live_brokers(node: Node) -> list[Broker]:
    return [broker for _, broker in sorted(node.image.brokers.items()) if not broker.fenced]


def admin_node_id(node: Node) -> int:
    """The node named as controller. Any will do, since each forwards what it can't decide."""
    controller = node.image.brokers.get(node.image.controller_id)
    return controller.id if controller and not controller.fenced else node.id


def offline_replicas(image: ClusterImage, partition: Partition) -> list[int]:
    brokers = image.brokers
    return [each for each in partition.replicas if each not in brokers or brokers[each].fenced]


def missing_topic_error(name: str) -> ErrorCode:
    if topic_name_problem(name):
        return ErrorCode.INVALID_TOPIC_EXCEPTION
    return ErrorCode.UNKNOWN_TOPIC_OR_PARTITION


async def in_order(call: Call, names: list[str]) -> Iterator[str]:
    """The distinct names, sorted in steps."""
    runs = []
    for start in range(0, len(names), _MAX_SORTED_AT_ONCE):
        runs.append(sorted(set(names[start : start + _MAX_SORTED_AT_ONCE])))
        await call.step(min(len(names), _MAX_SORTED_AT_ONCE) // 10)
    return (name for name, _ in groupby(heapq.merge(*runs)))
