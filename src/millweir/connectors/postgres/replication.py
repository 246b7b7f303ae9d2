"""A logical replication connection, over libpq, since psycopg has no interface of its own to it."""

from __future__ import annotations

import secrets
import select
import struct
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import psycopg
from psycopg import pq, sql

from millweir.connectors.postgres.catalog import CapturedTable
from millweir.connectors.postgres.pgoutput import EPOCH_MS
from millweir.connectors.postgres.values import SESSION
from millweir.failure import MillweirError

_STATUS_INTERVAL_S = 5.0
_SILENCE_S = 120.0
# The row of pg_class is the snapshot's, and the function's answer is today's.
_REWRITTEN = """
    SELECT 1 FROM pg_class WHERE relfilenode <> pg_relation_filenode(oid)
    AND (oid = {0}::oid OR oid IN (SELECT relid FROM pg_partition_tree({0}::oid)))
"""


class ReplicationMessage(NamedTuple):
    lsn: int
    data: bytes | None
    """None is a keep-alive: every transaction that committed before `lsn` has been sent."""


def connect(url: str, **parameters: Any) -> psycopg.Connection[Any]:
    connection = psycopg.connect(
        url, autocommit=True, prepare_threshold=None, connect_timeout=30, **parameters
    )
    connection.execute(SESSION)
    return connection


class Snapshot:
    """The database as of `lsn`: with every transaction that committed before it, and no other."""

    def __init__(self, connection: psycopg.Connection[Any], lsn: int) -> None:
        self.lsn = lsn
        self._connection = connection

    def rows(
        self, table: CapturedTable, columns: Sequence[str]
    ) -> Generator[Sequence[bytes | None]]:
        self._hold(table)
        names = sql.SQL(", ").join(map(sql.Identifier, columns))
        query = sql.SQL("COPY (SELECT {} FROM {}) TO STDOUT").format(names, table.target)
        with self._connection.cursor().copy(query) as copy:
            for row in copy.rows():
                yield [None if text is None else text.encode() for text in row]

    def _hold(self, table: CapturedTable) -> None:
        """A table that was rewritten after a snapshot was taken looks empty in it."""
        self._connection.execute(sql.SQL("LOCK {} IN ACCESS SHARE MODE").format(table.target))
        if self._connection.execute(sql.SQL(_REWRITTEN).format(table.oid)).fetchall():
            raise MillweirError(f"{table} was rewritten as its snapshot began; it is taken again")


@contextmanager
def snapshot(url: str) -> Iterator[Snapshot]:
    """Only the creation of a slot ties a snapshot to a place in the log, so one is borrowed."""
    with connect(url, replication="database") as connection:
        connection.execute("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ")
        create = "CREATE_REPLICATION_SLOT {} TEMPORARY LOGICAL pgoutput USE_SNAPSHOT"
        slot = sql.Identifier(f"millweir_snapshot_{secrets.token_hex(8)}")
        [(_, point, _, _)] = connection.execute(sql.SQL(create).format(slot)).fetchall()
        high, low = point.split("/")
        yield Snapshot(connection, int(high, 16) << 32 | int(low, 16))


class ReplicationStream:
    def __init__(self, connection: psycopg.Connection[Any], slot: str, lsn: int) -> None:
        self._pg = connection.pgconn
        self._confirmed = lsn
        self._told_at = self._heard_at = time.monotonic()
        start = sql.SQL(
            "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names {})"
        )
        place = sql.SQL(f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}")
        command = start.format(sql.Identifier(slot), place, sql.Literal(slot))
        result = self._pg.exec_(command.as_bytes(connection))
        if result.status != pq.ExecStatus.COPY_BOTH:
            raise MillweirError(f"PostgreSQL refused to stream: {result.get_error_message()}")

    def receive(self, timeout_s: float) -> ReplicationMessage | None:
        size, data = self._pg.get_copy_data(1)
        if size == 0:
            select.select([self._pg.socket], [], [], timeout_s)
            self._pg.consume_input()
            size, data = self._pg.get_copy_data(1)
        now = time.monotonic()
        if size < 0:
            result = self._pg.get_result()
            cause = result.get_error_message() if result else "it is shutting down"
            raise MillweirError(f"PostgreSQL ended the stream: {cause}")
        if size:
            self._heard_at = now
        elif now - self._heard_at > _SILENCE_S:
            raise MillweirError(f"PostgreSQL has been silent for {_SILENCE_S:g} s")
        is_keepalive = bytes(data[:1]) == b"k"
        if now - self._told_at > _STATUS_INTERVAL_S or (is_keepalive and data[17]):
            self.confirm(self._confirmed)
        if not size:
            return None
        return ReplicationMessage(
            int.from_bytes(data[1:9]), None if is_keepalive else bytes(data[25:])
        )

    def confirm(self, lsn: int) -> None:
        """Let the server drop its log before `lsn`, and ask for a sign of life."""
        self._confirmed = lsn
        self._told_at = time.monotonic()
        now_us = int((time.time() * 1000 - EPOCH_MS) * 1000)
        self._pg.put_copy_data(struct.pack(">cQQQq?", b"r", lsn, lsn, lsn, now_us, True))
        self._pg.flush()
