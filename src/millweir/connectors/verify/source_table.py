"""The PostgreSQL table that feeds a sink's topic, and how far its source has sent it."""

from __future__ import annotations

import time
from typing import IO

from psycopg import errors, sql

from millweir.client.cluster import Cluster
from millweir.connectors import ledger
from millweir.connectors.postgres.catalog import Catalog
from millweir.connectors.postgres.definition import Definition
from millweir.connectors.postgres.position import TABLES, LogPosition, TableState
from millweir.connectors.postgres.replication import ReplicationStream
from millweir.connectors.postgres.session import Session, listed
from millweir.connectors.postgres.slot import Slot
from millweir.connectors.postgres.source import PostgresSource
from millweir.connectors.status import log_position_key
from millweir.connectors.verify import batches
from millweir.connectors.verify.batches import Again
from millweir.failure import MillweirError
from millweir.schemas.captured import Table

_FIRST_PAGES = 16
_CHUNK_S = 0.25
_PAGES = """
    SELECT $1::oid::regclass::text, pg_relation_size($1::oid) / current_setting('block_size')::int
"""


class SourceTable:
    def __init__(
        self,
        name: str,
        source: PostgresSource,
        topic: str,
        session: Session,
        cluster: Cluster,
        tail: ledger.Tail,
    ) -> None:
        self.name = name
        self.session = session
        self._cluster = cluster
        self._tail = tail
        self._scanned: Definition | None = None
        self._state_key = f"{ledger.POSITION}{name}/{TABLES}{topic}"
        with ReplicationStream(source.url) as stream:
            database_id = stream.identify().database_id
        self._catalog = Catalog(session, Slot(session, name).name, database_id)
        if state := tail.get(self._state_key, TableState):
            self._table = sql.Identifier(state.seen.schema, state.seen.name).as_string()
        elif topic in source.topics(name):
            self._table = source.tables[source.topics(name).index(topic)]
        else:
            raise MillweirError(f"{name} has yet to say which table {topic} is of; run it first")

    def definition(self) -> Definition:
        return self._catalog.definition(self._table)

    def has_sent(self, lsn: int) -> bool:
        """Whether the topic has the table as of `lsn` or later, and nothing that is not visible."""
        self._tail.poll()
        key = log_position_key(self.name)
        state, latest = (
            self._tail.get(self._state_key, TableState),
            self._tail.get(key, LogPosition),
        )
        if state is None or latest is None or latest.lsn < lsn:
            return False
        if state.due or state.snapshot or state.owed or state.seen != self.definition():
            return False
        position = ledger.read(self._cluster, key, LogPosition, committed=True).get("")
        visibility, _ = self.session.now()
        return bool(position and position.lsn >= lsn and all(map(visibility.sees, position.unseen)))

    def scan(self, table: Definition, file: IO[bytes]) -> None:
        """Some pages in each statement. A row that changes meanwhile may be missed, or repeated."""
        self._scanned = table
        columns = listed([each.name for each in table.attributes.values()])
        query = sql.SQL("SELECT {} FROM ONLY {} WHERE ctid >= {}::tid AND ctid < {}::tid")
        try:
            for oid in (oid for oid, storage in table.storage.items() if storage.file):
                [(relation, pages)] = self.session.rows(_PAGES, oid)
                start, count = 0, _FIRST_PAGES
                while start < (pages or 0):
                    began, end = time.monotonic(), min(start + count, pages)
                    chunk = query.format(columns, sql.SQL(relation), f"({start},0)", f"({end},0)")
                    batches.copy(self.session.connection, chunk, file)
                    is_quick = time.monotonic() - began < _CHUNK_S
                    start, count = end, count * 2 if is_quick else max(count // 2, 1)
        except errors.LockNotAvailable:
            raise Again(f"{table} is locked") from None
        except (errors.UndefinedColumn, errors.UndefinedTable):
            raise Again(f"{table} was altered") from None

    def require_unchanged(self) -> None:
        """Since the scan began."""
        if self.definition() != self._scanned:
            raise Again(f"{self._scanned} was altered, truncated or rewritten")


def described(table: Definition) -> Table:
    columns = tuple(each.column for each in table.attributes.values())
    return Table(table.id, table.schema, table.name, (0, 0), table.key_names, columns)
