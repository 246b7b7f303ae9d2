"""Pauses, resumes, resnapshots and removes a connector, through the ledger alone.

A removal is ordered first and recorded as done last, and each step between may be repeated.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence

from millweir.client.admin import groups
from millweir.client.cluster import Cluster
from millweir.client.producer import ArrowProducer, ProducerSettings
from millweir.connectors import ledger, orders, status
from millweir.connectors.config import kind_of
from millweir.connectors.connector import Connector, identity_of
from millweir.connectors.orders import Order, Wanted
from millweir.connectors.postgres import requests
from millweir.connectors.postgres.source import PostgresSource
from millweir.connectors.status import State, Status
from millweir.failure import MillweirError, require_extra, suggestion

_ANSWER_S = 10
"""A runner that has not heard an order by then is taken to be dead or cut off."""
_STOP_S = 120
_SLOT_FREE_S = 10
_POLL_S = 0.1


class Control:
    def __init__(self, cluster: Cluster, name: str, connector: Connector | None) -> None:
        """Without `connector`, only what the cluster knows of the name is at hand."""
        self.name = name
        self._cluster = cluster
        self._connector = connector
        self._ledger = ledger.Tail(cluster)
        entries = self._ledger.poll()
        self.order = self._ledger.get(orders.PREFIX + name, Order) or Order()
        known = status.visible(cluster, status.as_of_now(entries))
        self.status = known.get(name)
        self._is_known = bool(self.status or self.order.is_removal or _own_keys(entries, name))
        self._unknown = MillweirError(
            f"no connector {name!r} has run against this cluster{suggestion(name, known)}"
        )
        if connector is None and not (self.status or self.order.is_removal):
            raise self._unknown
        self.kind = kind_of(connector) if connector else self.status and self.status.kind
        if self.status and self.kind != self.status.kind and not self.order.is_removal:
            raise MillweirError(
                f"{name} is a {self.kind} in the file, and a {self.status.kind} in this cluster; "
                "check the file and --bootstrap"
            )

    def pause(self) -> bool:
        """Returns once it has stopped, or False if its runner does not answer."""
        self._require_not_removed()
        self._require_obedient_runner()
        # So that it is listed. It may have a status that this user is not shown.
        if self._connector and status.PREFIX + self.name not in self._ledger.entries:
            if not ledger.exists(self._cluster):
                ledger.ensure(self._cluster)
            topics = self._connector.topics(self.name)
            idle = Status(
                kind_of(self._connector), State.STOPPED, "", 0, 0, "", time.time(), topics
            )
            ledger.write(self._cluster, {status.PREFIX + self.name: idle})
        return self._until_stopped(orders.give(self._cluster, self.name, Wanted.PAUSE))

    def resume(self) -> None:
        if not self._is_known:
            raise self._unknown
        if self.order.wanted is Wanted.REMOVE:
            raise MillweirError(
                f"the removal of {self.name} was cut short; run `millweir connector remove` again"
            )
        orders.give(self._cluster, self.name, Wanted.RUN)

    def resnapshot(self, tables: Sequence[str]) -> None:
        self._require_not_removed()
        if self.kind != status.SLOT_OWNER:
            raise MillweirError(
                f"{self.name} is a {self.kind}, and only a postgres source takes snapshots"
            )
        if not self._is_known:
            raise self._unknown
        self._require_obedient_runner()
        if isinstance(self._connector, PostgresSource):
            self._connector.request_snapshot(self._cluster, self.name, tables)
        elif tables:
            raise MillweirError(
                f"name the file too, which lists the tables: resnapshot FILE {self.name} TABLE"
            )
        else:
            requests.request(self._cluster, self.name, ())

    def check_removal(self, *, keep_slot: bool) -> None:
        """Before anything is changed. A slot of this name elsewhere is someone else's."""
        if not self._is_known:
            raise self._unknown
        self._require_obedient_runner()
        if self.kind != status.SLOT_OWNER or keep_slot:
            return
        way_out = "or pass --keep-slot and drop the slot and the publication yourself"
        if not isinstance(self._connector, PostgresSource):
            raise MillweirError(
                f"name the file too, which has the database's url: remove FILE {self.name}; "
                + way_out
            )
        try:
            found = _database_id(self._connector)
        except MillweirError as error:
            raise MillweirError(f"{error}; try again, {way_out}") from None
        from millweir.connectors.postgres.position import LogPosition
        from millweir.connectors.postgres.slot import other_owner

        if owner := other_owner(self._ledger.entries, self.name, found):
            raise MillweirError(f"the slot of this name is the source {owner}'s; pass --keep-slot")
        position = self._ledger.get(status.log_position_key(self.name), LogPosition)
        if position and position.database_id not in (None, found):
            raise MillweirError(
                f"the url leads to another database ({found}) than the one that has the slot of "
                f"{self.name} ({position.database_id}); correct it, {way_out}"
            )

    def remove(self, *, keep_slot: bool) -> list[str]:
        """Returns what there was to drop."""
        order = orders.give(self._cluster, self.name, Wanted.REMOVE, keeps_slot=keep_slot)
        self._until_stopped(order)
        source = None if keep_slot else self._connector
        dropped = clear_away(self._cluster, self.name, source)
        orders.give(self._cluster, self.name, Wanted.REMOVED, keeps_slot=keep_slot)
        ledger.write(self._cluster, {status.PREFIX + self.name: None})
        # From here on, a run that had not heard in time clears away after itself.
        _drop_slot(source, self.name)
        return dropped

    def _require_not_removed(self) -> None:
        if self.order.is_removal:
            raise MillweirError(orders.was_removed(self.name))

    def _require_obedient_runner(self) -> None:
        if self.status and self.status.has_runner and self.status.order is None:
            raise MillweirError(
                f"{self.name} runs on {self.status.host} under an earlier release, which takes no "
                "orders; stop it there, or upgrade it"
            )

    def _until_stopped(self, order: Order) -> bool:
        started = time.monotonic()
        while True:
            now = status.as_of_now(self._ledger.poll()).get(self.name)
            if now is None or not now.has_runner:
                return True
            waited_s = time.monotonic() - started
            if now.order != order.id and waited_s > _ANSWER_S:
                return False
            if waited_s > _STOP_S:
                raise MillweirError(
                    f"{self.name} has the order, but is still at work on {now.host} "
                    f"({now.detail}); run this again later, or stop its runner"
                )
            time.sleep(_POLL_S)


def clear_away(cluster: Cluster, name: str, connector: Connector | None) -> list[str]:
    """All that a removed connector has, but its order and its status. Returns what there was."""
    # This fences a run that has not heard the order, and settles its open transaction.
    ArrowProducer(cluster, ProducerSettings(), identity_of(name))
    dropped = _drop_slot(connector, name)
    if identity_of(name) in groups.list_groups(cluster):
        groups.delete(cluster, identity_of(name))
        dropped.append(f"the group {identity_of(name)}")
    keys = _own_keys(ledger.Tail(cluster).poll(), name)
    ledger.write(cluster, dict.fromkeys(keys))
    has_position = any(key.startswith(ledger.POSITION) for key in keys)
    return [*dropped, "its position"] if has_position else dropped


def _own_keys(keys: Iterable[str], name: str) -> list[str]:
    whole = ledger.EXPIRED + name, status.READINGS + name
    prefixes = f"{ledger.POSITION}{name}/", f"{ledger.RESNAPSHOT}{name}/"
    return [key for key in keys if key in whole or key.startswith(prefixes)]


def _drop_slot(source: Connector | None, name: str) -> list[str]:
    if not isinstance(source, PostgresSource):
        return []
    # PostgreSQL takes a moment to notice that the source has gone.
    deadline = time.monotonic() + _SLOT_FREE_S
    while (slot := source.slot_state(name)) and slot.reader and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    return source.drop_slot(name)


def _database_id(source: PostgresSource) -> str:
    require_extra("psycopg", "postgres", "a PostgreSQL source")
    from millweir.connectors.postgres.replication import ReplicationStream
    from millweir.connectors.postgres.session import reported

    with reported(), ReplicationStream(source.url) as stream:
        return stream.identify().database_id
