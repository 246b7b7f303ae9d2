"""Each connector's status, as its runner last wrote it to the ledger."""

from __future__ import annotations

import time
from collections.abc import Mapping
from enum import StrEnum

from millweir.client import records
from millweir.client.admin import rights
from millweir.client.cluster import Cluster
from millweir.client.librdkafka import cluster_of
from millweir.connectors import ledger

PREFIX = ledger.STATUS
HEARTBEAT_S = 10
_LOST_AFTER_S = 6 * HEARTBEAT_S


class State(StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    RESTARTING = "restarting"
    STOPPED = "stopped"
    LOST = "lost"
    """Its runner fell silent without stopping it."""


class Status(ledger.Entry):
    kind: str
    state: State
    detail: str
    records: int
    """Committed since its runner started."""
    restarts: int
    host: str
    updated: float = 0.0
    topics: tuple[str, ...] | None = None
    """Those that it reads or writes. None from a runner that did not say."""
    dead_letters: int = 0
    """The records that a sink has set aside, in all its runs."""


def statuses(bootstrap: str, client: Mapping[str, str]) -> dict[str, Status]:
    with cluster_of(bootstrap, client) as cluster:
        if not ledger.exists(cluster):
            return {}
        return as_of_now(visible(cluster, ledger.read(cluster, PREFIX, Status, committed=False)))


def read_as_visitor(cluster: Cluster) -> dict[str, Status]:
    """With no wait for open transactions."""
    entries = records.latest_by_key(cluster, ledger.TOPIC)
    return as_of_now(visible(cluster, ledger.decode_all(entries, PREFIX, Status)))


def visible(cluster: Cluster, found: Mapping[str, Status]) -> dict[str, Status]:
    """Those whose topics this user may describe."""
    denied = rights.denied_topics(
        cluster, (t for each in found.values() for t in each.topics or ())
    )
    unsaid = [each for each in found.values() if each.topics is None]
    if unsaid and not rights.may_alter_cluster(cluster):
        for each in unsaid:
            each.detail = ""  # It may name any topic.
    return {name: each for name, each in found.items() if denied.isdisjoint(each.topics or ())}


def as_of_now(found: Mapping[str, Status]) -> dict[str, Status]:
    for status in found.values():
        if status.state is not State.STOPPED and time.time() - status.updated > _LOST_AFTER_S:
            status.state = State.LOST
    return dict(sorted(found.items()))
