"""Each connector's status: what its runner last wrote to the ledger, and what follows from it."""

from __future__ import annotations

import time
from collections.abc import Mapping
from enum import StrEnum

from millweir.client import records
from millweir.client.admin import rights
from millweir.client.cluster import Cluster
from millweir.client.librdkafka import cluster_of
from millweir.connectors import ledger, orders
from millweir.connectors.orders import Order, Wanted

PREFIX, READINGS = ledger.STATUS, "slot/"
_UNWATCHED_AFTER_S = 300
SLOT_OWNER = "postgres source"


class State(StrEnum):
    """A runner writes only the first four, which every release reads."""

    STARTING = "starting"
    RUNNING = "running"
    RESTARTING = "restarting"
    STOPPED = "stopped"
    LOST = "lost"
    """Its runner fell silent without stopping it."""
    PAUSED = "paused"
    REMOVING = "removing"


class SlotAlert(StrEnum):
    OK = "ok"
    HIGH = "high"
    UNWATCHED = "unwatched"
    """No runner measures it, and it keeps all the log that PostgreSQL writes."""
    LOST = "lost"


class Reading(ledger.Entry, kw_only=True):
    """One measurement of a source's replication slot. It has no sizes if there was no slot."""

    measured: float
    end_lsn: int = 0
    lag_bytes: int | None = None
    lag_seconds: float | None = None
    retained_bytes: int | None = None
    spare_bytes: int | None = None
    is_high: bool = False
    is_lost: bool = False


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
    order: str | None = None
    """The id of the last order that its runner has heard. None from one that takes no orders."""
    slot: Reading | None = None
    slot_alert: SlotAlert | None = None
    """Whoever reads the status adds these two, for a source that has had a slot."""

    @property
    def has_runner(self) -> bool:
        """Whether a runner is at work on it, as far as is known."""
        return self.state in (State.STARTING, State.RUNNING, State.RESTARTING)


def statuses(bootstrap: str, client: Mapping[str, str]) -> dict[str, Status]:
    with cluster_of(bootstrap, client) as cluster:
        return read_as_visitor(cluster) if ledger.exists(cluster) else {}


def read_as_visitor(cluster: Cluster) -> dict[str, Status]:
    """With no wait for open transactions."""
    return visible(cluster, as_of_now(records.latest_by_key(cluster, ledger.TOPIC)))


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


def as_of_now(entries: Mapping[str, bytes]) -> dict[str, Status]:
    """From the ledger's latest entries."""
    given = ledger.decode_all(entries, orders.PREFIX, Order)
    readings = ledger.decode_all(entries, READINGS, Reading)
    found = {}
    for name, status in sorted(ledger.decode_all(entries, PREFIX, Status).items()):
        wanted = given.get(name, Order()).wanted
        if wanted is Wanted.REMOVED:
            continue
        if status.has_runner and time.time() - status.updated > ledger.LOST_AFTER_S:
            status.state = State.LOST
        if status.kind == SLOT_OWNER:
            status.slot = readings.get(name)
            status.slot_alert = _slot_alert(status, log_position_key(name) in entries)
        if wanted is Wanted.PAUSE and not status.has_runner:
            status.state, status.detail = State.PAUSED, ""
        elif wanted is Wanted.REMOVE and not status.has_runner:
            status.state, status.detail = State.REMOVING, "if this lasts, run `remove` again"
        found[name] = status
    return found


def log_position_key(name: str) -> str:
    """A PostgreSQL source writes it before it makes its slot."""
    return f"{ledger.POSITION}{name}/log"


def alert_of(reading: Reading) -> SlotAlert:
    if reading.is_lost:
        return SlotAlert.LOST
    return SlotAlert.HIGH if reading.is_high else SlotAlert.OK


def slot_trouble(status: Status) -> str:
    """What a slot's alert means, and the way out."""
    match status.slot_alert:
        case SlotAlert.HIGH:
            held = f"{((status.slot and status.slot.retained_bytes) or 0) / 2**20:,.0f} MiB"
            return f"its slot holds back {held} of PostgreSQL's log; get it running, or remove it"
        case SlotAlert.UNWATCHED:
            return (
                "its slot keeps all of PostgreSQL's log, and no runner measures it; get it "
                "running, or remove it"
            )
        case SlotAlert.LOST:
            return "its slot is lost, so it misses changes; resnapshot it, or remove it"
    return "its slot is fine"


def _slot_alert(status: Status, has_position: bool) -> SlotAlert | None:
    reading = status.slot
    if reading and alert_of(reading) is not SlotAlert.OK:
        return alert_of(reading)
    if not has_position and (reading is None or reading.retained_bytes is None):
        return None
    if status.state is State.RUNNING and reading is None:  # under release 0.1
        return SlotAlert.OK
    is_stale = time.time() - (reading.measured if reading else status.updated) > _UNWATCHED_AFTER_S
    is_unreachable = reading is None and status.state is State.RESTARTING
    return SlotAlert.UNWATCHED if is_stale or is_unreachable else SlotAlert.OK
