"""A source's replication slot and its publication, which have one name."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from psycopg import sql

from millweir.connectors import ledger
from millweir.connectors.postgres.definition import Definition
from millweir.connectors.postgres.position import LOG, LogPosition
from millweir.connectors.postgres.session import Session, listed
from millweir.failure import MillweirError

_SLOT = """
    SELECT database, active_pid, wal_status = 'lost',
        COALESCE(confirmed_flush_lsn - '0/0', 0)::int8,
        COALESCE(pg_current_wal_lsn() - confirmed_flush_lsn, 0)::int8,
        COALESCE(pg_current_wal_lsn() - restart_lsn, 0)::int8,
        safe_wal_size,
        (SELECT extract(epoch FROM flush_lag)::float8 FROM pg_stat_replication
         WHERE pid = active_pid)
    FROM pg_replication_slots WHERE slot_name = $1
"""
_PUBLICATION = """
    SELECT oid, pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot,
        ARRAY(SELECT prrelid FROM pg_publication_rel WHERE prpubid = p.oid),
        EXISTS (SELECT FROM pg_publication_rel r WHERE prpubid = p.oid
                AND COALESCE(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL)
    FROM pg_publication p WHERE pubname = $1
"""
_OPTIONS = "(publish = 'insert, update, delete, truncate', publish_via_partition_root = true)"


class SlotState(NamedTuple):
    database: str | None
    reader: int | None
    """The process that streams from it."""
    is_lost: bool
    """Whether PostgreSQL has removed log that it needs."""
    confirmed_lsn: int
    lag_bytes: int
    """Of log that the source has not yet got past."""
    retained_bytes: int
    """Of log that PostgreSQL keeps for it."""
    spare_bytes: int | None
    """How much more log it may keep before it is lost. None if only the disk limits that."""
    lag_s: float | None
    """How long the log last took to reach the topics. None while stopped, or with nothing new."""


class Publication(NamedTuple):
    oid: int
    has_our_options: bool
    tables: list[int]
    is_filtered: bool


def slot_name(source: str) -> str:
    return "millweir_" + source.replace("-", "_")


def other_owner(entries: Mapping[str, bytes], source: str, database_id: str) -> str | None:
    """By the ledger, the source that has this one's slot, as `a-b` has that of `a_b`."""
    for key, value in entries.items():
        name = key.removeprefix(ledger.POSITION).removesuffix(f"/{LOG}")
        if name != source and slot_name(name) == slot_name(source):
            with suppress(MillweirError):  # another type of connector's
                [position] = ledger.decode_all({key: value}, "", LogPosition).values()
                if position.database_id == database_id:
                    return name
    return None


class Slot:
    def __init__(self, session: Session, source: str) -> None:
        self.name = slot_name(source)
        self._session = session
        self._identifier = sql.Identifier(self.name)

    def state(self) -> SlotState | None:
        """None if there is no slot."""
        rows = self._session.rows(_SLOT, self.name)
        state = SlotState(*rows[0]) if rows else None
        if state and state.database != self._session.database:
            raise MillweirError(
                f"the replication slot {self.name} is of the database {state.database}, not of "
                f"{self._session.database}; correct the url, or give this source another name"
            )
        return state

    def create(self, stopping: threading.Event) -> int:
        """Returns where its log starts. That waits for all open transactions, or `stopping`."""
        done = threading.Event()

        def cancel_at_stop() -> None:
            while not done.wait(0.1):
                if stopping.is_set():
                    self._session.connection.cancel_safe()

        threading.Thread(target=cancel_at_stop, daemon=True).start()
        create = "SELECT lsn - '0/0' FROM pg_create_logical_replication_slot($1, 'pgoutput')"
        try:
            with self._session.connection.transaction():
                self._session.rows("SET LOCAL lock_timeout = 0")  # nobody queues behind this wait
                return int(self._session.value(create, self.name))
        finally:
            done.set()

    def drop(self) -> bool:
        """Returns whether there was one."""
        state = self.state()
        if state and state.reader:
            raise MillweirError(
                f"the replication slot {self.name} is in use by PostgreSQL's process "
                f"{state.reader}; stop the source that runs under this name"
            )
        if state:
            self._session.rows("SELECT pg_drop_replication_slot($1)", self.name)
        return state is not None

    def publication(self) -> Publication | None:
        rows = self._session.rows(_PUBLICATION, self.name)
        return Publication(*rows[0]) if rows else None

    def publish(self, tables: Collection[Definition]) -> int:
        """Returns the publication's oid."""
        found, targets = self.publication(), listed([table.target for table in tables])
        if found is None:
            self._run(f"CREATE PUBLICATION {{}} FOR TABLE {{}} WITH {_OPTIONS}", targets)
        if found and not found.has_our_options:
            self._run(f"ALTER PUBLICATION {{}} SET {_OPTIONS}")
        if found and (found.is_filtered or set(found.tables) != {table.oid for table in tables}):
            self._run("ALTER PUBLICATION {} SET TABLE {}", targets)
        return int(self._session.value(_PUBLICATION, self.name))

    def unpublish(self, oid: int | None) -> None:
        found = self.publication()
        if found and oid in found.tables:
            table = self._session.value("SELECT $1::oid::regclass::text", oid)
            self._run("ALTER PUBLICATION {} DROP TABLE ONLY {}", sql.SQL(table))

    def drop_publication(self) -> bool:
        """Returns whether there was one."""
        found = self.publication()
        self._run("DROP PUBLICATION IF EXISTS {}")
        return found is not None

    def _run(self, statement: str, *parts: sql.Composable) -> None:
        self._session.rows(sql.SQL(statement).format(self._identifier, *parts))
