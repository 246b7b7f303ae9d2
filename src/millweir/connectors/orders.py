"""What an operator has ordered a connector to do. It is kept in the ledger, and runners obey it.

    run <──> pause          any ──> remove ──> removed ──> run

A removed name keeps its order for good, so that a file which still has it does not start it anew.
"""

from __future__ import annotations

import time
import uuid
from enum import StrEnum

from millweir.client.cluster import Cluster
from millweir.connectors import ledger
from millweir.failure import MillweirError

PREFIX = "order/"


class Wanted(StrEnum):
    RUN = "run"
    PAUSE = "pause"
    REMOVE = "remove"
    """The removal has begun."""
    REMOVED = "removed"


class Order(ledger.Entry):
    wanted: Wanted = Wanted.RUN
    id: str = ""
    """A runner repeats it in the status, to show that it has heard."""
    keeps_slot: bool = False
    removed_ms: int = 0
    """When the name was last removed. Later orders keep it."""

    @property
    def is_removal(self) -> bool:
        return self.wanted in (Wanted.REMOVE, Wanted.REMOVED)


def give(cluster: Cluster, name: str, wanted: Wanted, *, keeps_slot: bool = False) -> Order:
    is_done = wanted is Wanted.REMOVED
    removed_ms = time.time_ns() // 1_000_000 if is_done else current(cluster, name).removed_ms
    order = Order(wanted, uuid.uuid4().hex, keeps_slot, removed_ms)
    ledger.write(cluster, {PREFIX + name: order})
    return order


def current(cluster: Cluster, name: str) -> Order:
    return ledger.read(cluster, PREFIX, Order, committed=False).get(name, Order())


def require_not_removed(cluster: Cluster, name: str) -> None:
    if current(cluster, name).is_removal:
        raise MillweirError(was_removed(name))


def was_removed(name: str) -> str:
    return (
        f"the connector {name} was removed; take it out of the file, or start it anew with: "
        f"millweir connector resume {name}"
    )
