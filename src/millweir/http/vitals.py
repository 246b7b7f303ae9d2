"""The client of the Vitals API: asks nodes for their measurements and their groups' lag."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

import msgspec

from millweir.client.cluster import Cluster
from millweir.client.connection import Connection
from millweir.client.errors import Unreachable, check
from millweir.protocol.messages.vitals import VitalsRequest
from millweir.server.node.monitoring.reports import (
    GroupLag,
    NodeReport,
    Question,
    ReadLag,
    ReadNode,
)

T = TypeVar("T")


def ask(connection: Connection, question: Question, answer: type[T]) -> T:
    response = connection.call(VitalsRequest(msgspec.msgpack.encode(question)))
    check(response.error_code, f"read the measurements of {connection.address}")
    return msgspec.msgpack.decode(response.report, type=answer)


def ask_all(cluster: Cluster, question: Question, answer: type[T]) -> Iterator[T]:
    """Skips the nodes that can't be reached, so that a degraded cluster can still be seen."""
    for broker in cluster.metadata([]).brokers:
        try:
            yield ask(cluster.connection(broker.node_id), question, answer)
        except Unreachable:
            continue


def node_reports(cluster: Cluster, question: ReadNode) -> dict[int, NodeReport]:
    return {report.id: report for report in ask_all(cluster, question, NodeReport)}


def read_lags(cluster: Cluster, question: ReadLag) -> dict[str, GroupLag]:
    found = [lag for lags in ask_all(cluster, question, list[GroupLag]) for lag in lags]
    return {lag.group: lag for lag in sorted(found, key=lambda lag: lag.group)}


def group_lags(cluster: Cluster, group: str | None = None) -> dict[str, GroupLag] | None:
    """The lag of every group that has offsets, or of one, measured now. None from Apache Kafka."""
    if not is_millweir(cluster):
        return None
    return read_lags(cluster, ReadLag(group))


def measure_group(cluster: Cluster, group: str) -> GroupLag | None:
    """Its lag now. None if it reads no topic, or one that this user may not describe."""
    return read_lags(cluster, ReadLag(group)).get(group)


def is_millweir(cluster: Cluster) -> bool:
    """Apache Kafka hangs up on an API that it does not know, and goes on answering others."""
    nothing = VitalsRequest(msgspec.msgpack.encode(ReadLag("")))

    def attempt() -> bool:
        node_id = cluster.metadata([]).brokers[0].node_id
        connection = cluster.connection(node_id)
        try:
            connection.call(nothing)
        except Unreachable:
            cluster.connection(node_id)
            return False
        return True

    return cluster.retry(attempt)
