"""A logical replication connection, over libpq, since psycopg has no interface of its own to it."""

from __future__ import annotations

import struct
import time
from typing import NamedTuple

from psycopg import sql

from millweir.connectors.postgres.pgoutput import EPOCH_MS
from millweir.connectors.postgres.session import Session
from millweir.failure import MillweirError

_READ_BYTES = 256 << 10


class Server(NamedTuple):
    database_id: str
    """The database system's identifier, and the database's oid in it."""
    timeline: int
    end_lsn: int
    horizon: int
    """No transaction from this id on has ended."""


class ReplicationStream(Session):
    def __init__(self, url: str) -> None:
        super().__init__(url, replication="database")

    def identify(self) -> Server:
        [(system, timeline, end, _)] = self.rows("IDENTIFY_SYSTEM")
        oid = self.value("SELECT oid FROM pg_database WHERE datname = current_database()")
        high, low = end.split("/")
        lsn = int(high, 16) << 32 | int(low, 16)
        return Server(f"{system}/{oid}", int(timeline), lsn, self.now()[0].horizon)

    def start(self, slot: str, lsn: int) -> None:
        """From the transaction that commits at `lsn`, unless the slot has got past that."""
        self.rows("SET lock_timeout = 0")  # decoding locks catalogs
        start = sql.SQL(
            "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names {})"
        )
        place = sql.SQL(f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}")
        self.start_copy(start.format(sql.Identifier(slot), place, sql.Literal(slot)))

    def receive(self, timeout_s: float) -> list[memoryview]:
        messages, has_ended = self.read_copy(_READ_BYTES, timeout_s)
        if has_ended:
            raise MillweirError("PostgreSQL ended the stream: it is shutting down")
        return messages

    def confirm(self, lsn: int) -> None:
        """Let the server drop its log before `lsn`, and ask how far it has got."""
        now_us = int((time.time() * 1000 - EPOCH_MS) * 1000)
        pg = self.connection.pgconn
        pg.put_copy_data(struct.pack(">cQQQq?", b"r", lsn, lsn, lsn, now_us, True))
        pg.flush()
