"""Copies tables into topics: a snapshot of each, then every change after that snapshot.

Nothing is lost or repeated, because of three rules. The slot exists before a snapshot is taken.
Records commit with the position that they lead to, at the end of a PostgreSQL transaction. And
PostgreSQL hears of a position only after it has committed.
"""

from __future__ import annotations

import time
from contextlib import closing
from dataclasses import replace

import psycopg

from millweir.client.admin.own_topics import Keep, ensure_topic
from millweir.connectors.connector import Context
from millweir.connectors.ledger import Entry
from millweir.connectors.postgres import pgoutput, replication
from millweir.connectors.postgres.catalog import CapturedTable, Catalog
from millweir.connectors.postgres.envelope import EnvelopeWriter
from millweir.connectors.postgres.pgoutput import Begin, Commit, Relation, RowEvent, Truncate
from millweir.connectors.writer import TransactionalWriter
from millweir.failure import MillweirError

_COMMIT_INTERVAL_S = 0.1
_IDLE_COMMIT_INTERVAL_S = 5.0  # moves the slot on while only other tables change
_CHECK_INTERVAL_S = 2.0
_PART = "log"


class CapturePosition(Entry):
    lsn: int
    snapshots: dict[int, int]
    """By a table's oid, the place in the log that its snapshot stands for."""


def capture(url: str, names: list[str], prefix: str, context: Context) -> None:
    try:
        with replication.connect(url) as connection, TransactionalWriter(context) as writer:
            catalog = Catalog(connection, "millweir_" + context.name.replace("-", "_"))
            _Capture(url, names, prefix, context, catalog, writer).run()
    except psycopg.Error as error:
        raise MillweirError(f"PostgreSQL: {error}") from None


class _Capture:
    def __init__(
        self,
        url: str,
        names: list[str],
        prefix: str,
        context: Context,
        catalog: Catalog,
        writer: TransactionalWriter,
    ) -> None:
        self._url = url
        self._prefix = prefix
        self._context = context
        self._catalog = catalog
        self._writer = writer
        catalog.check_server()
        self._named = {name: catalog.table(name) for name in names}
        self._tables = {table.oid: table for table in self._named.values()}
        context.topics = tuple(table.topic(prefix) for table in self._tables.values())
        with writer.connect() as cluster:
            for topic in context.topics:
                # Compaction would drop a delete before a stopped sink has seen it.
                ensure_topic(cluster, topic, Keep.UNTIL_TOLD, partitions=-1)
                writer.partitions(topic)
        self._position = self._resume()
        self._events: dict[int, EnvelopeWriter] = {}
        self._transaction: Begin | None = None

    def run(self) -> None:
        for table in self._tables.values():
            if table.oid not in self._position.snapshots and not self._snapshot(table):
                return
        with closing(replication.connect(self._url, replication="database")) as connection:
            self._follow(
                replication.ReplicationStream(connection, self._catalog.slot, self._position.lsn)
            )

    def _resume(self) -> CapturePosition:
        catalog = self._catalog
        stored = self._writer.positions(CapturePosition).get(_PART)
        confirmed = catalog.confirmed_lsn()
        if stored is not None and (confirmed is None or confirmed > stored.lsn):
            fate = "is gone" if confirmed is None else "was read by someone else"
            raise MillweirError(
                f"the replication slot {catalog.slot} {fate}, so changes are missing from the "
                "topics; rename this source to start over with a new snapshot"
            )
        if stored is not None:
            # First: if we died after leaving the publication, its snapshot would hide the gap.
            followed = self._tables.keys() & (catalog.published() or set())
            stored.snapshots = {o: at for o, at in stored.snapshots.items() if o in followed}
            self._writer.commit({_PART: stored})
        catalog.publish(list(self._tables.values()))
        if confirmed is None:
            catalog.create_slot()
        return stored or CapturePosition(lsn=catalog.confirmed_lsn() or 0, snapshots={})

    def _snapshot(self, table: CapturedTable) -> bool:
        """Returns False if the connector was stopped first."""
        self._context.report(f"taking a snapshot of {table}")
        with replication.snapshot(self._url) as snapshot:
            events = self._events_of(table, self._catalog.columns(table))
            now_ms = time.time_ns() // 1_000_000
            origin = {"ts_ms": now_ms, "snapshot": "true", "txId": None, "lsn": snapshot.lsn}
            with closing(snapshot.rows(table, events.names)) as rows:
                for row in rows:
                    if self._context.stopping.is_set():
                        return False
                    events.read(row, origin)
        self._position.snapshots[table.oid] = snapshot.lsn
        self._context.report(f"took a snapshot of {table}", self._commit())
        return True

    def _follow(self, stream: replication.ReplicationStream) -> None:
        detail = f"following {', '.join(map(str, self._tables.values()))}"
        self._context.report(detail)
        reached = self._position.lsn
        committed_at = checked_at = time.monotonic()
        while not self._context.stopping.is_set():
            if time.monotonic() - checked_at > _CHECK_INTERVAL_S:
                self._check_tables()
                checked_at = time.monotonic()
            message = stream.receive(_COMMIT_INTERVAL_S)
            if message is not None:
                reached = max(reached, self._apply(message))
            interval_s = _COMMIT_INTERVAL_S if self._writer.uncommitted else _IDLE_COMMIT_INTERVAL_S
            is_due = time.monotonic() - committed_at > interval_s
            if is_due and self._transaction is None and reached > self._position.lsn:
                self._position.lsn = reached
                self._context.report(detail, self._commit())
                stream.confirm(reached)
                committed_at = time.monotonic()

    def _check_tables(self) -> None:
        """The log is silent about a table that was dropped, replaced or taken out."""
        published = self._catalog.published() or set()
        for name, table in self._named.items():
            if self._catalog.oid(name) != table.oid or table.oid not in published:
                raise MillweirError(
                    f"{table} was replaced, or taken out of the publication {self._catalog.slot}"
                )

    def _apply(self, message: replication.ReplicationMessage) -> int:
        """Returns the place before which everything has now been sent, or 0."""
        if message.data is None:
            return message.lsn if self._transaction is None else 0
        match event := pgoutput.decode(message.data):
            case Begin():
                self._transaction = event
            case Commit(end_lsn):
                self._transaction = None
                return end_lsn
            case Relation(oid, columns, key) if oid in self._tables:
                table = self._tables[oid]
                if key is None:
                    key = table.key if set(table.key) <= dict(columns).keys() else ()
                # The key as it was at this place in the log.
                self._events[oid] = self._events_of(replace(table, key=key), columns)
            case RowEvent(oid, old, new) if origin := self._origin(oid, message.lsn):
                self._events[oid].change(old, new, "u" if message.data[:1] == b"U" else "c", origin)
            case Truncate(oids):
                for oid in oids:
                    if origin := self._origin(oid, message.lsn):
                        self._events[oid].truncate(origin)
        return 0

    def _origin(self, oid: int, lsn: int) -> dict[str, object] | None:
        """A change's `source`, or None if the table's snapshot already shows it."""
        assert self._transaction is not None
        commit_lsn, time_ms, transaction_id = self._transaction
        if oid not in self._tables or commit_lsn < self._position.snapshots[oid]:
            return None
        return {"ts_ms": time_ms, "snapshot": "false", "txId": transaction_id, "lsn": lsn}

    def _events_of(self, table: CapturedTable, columns: list[tuple[str, int]]) -> EnvelopeWriter:
        return EnvelopeWriter(self._writer, self._catalog, self._prefix, table, columns)

    def _commit(self) -> int:
        return self._writer.commit({_PART: self._position})
