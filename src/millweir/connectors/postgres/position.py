"""What a source stores in the ledger: its place in the log, and each table's state."""

from __future__ import annotations

from typing import ClassVar, TypeAlias

from msgspec import Struct, field

from millweir.connectors.ledger import Entry
from millweir.connectors.postgres.definition import Definition
from millweir.connectors.postgres.pgoutput import Transaction
from millweir.connectors.postgres.session import Visibility
from millweir.schemas.captured import Table

LOG, TABLES = "log", "table/"

Key: TypeAlias = list[str]
"""A row's key as PostgreSQL prints it, in the index's order."""


class LogPosition(Entry, kw_only=True):
    LATEST_VERSION: ClassVar[int] = 2
    version: int = LATEST_VERSION
    lsn: int = 0
    """All that committed before this is in the topics. 0 until there is a slot."""
    database_id: str | None = None
    timeline: int = 0
    publication: int = 0
    start_lsn: int = 0
    """Where to read from until there is a `last`."""
    last: Transaction | None = None
    """The latest one that was read. A log that lacks it is not the one that was followed."""
    last_done: int | None = None
    """How many of its changes are in the topics, if not all."""
    unseen: list[int] = field(default_factory=list)
    """Transactions that were read from the log before other sessions could see them."""
    serials: dict[str, int] = field(default_factory=dict)
    """By topic. They are kept here, as the rest of a table's state seldom changes."""
    is_restored: bool = False
    """It is stored because the signs of a restore fade as the log grows."""
    snapshots: dict[int, int] = field(default_factory=dict)
    """Version 1's only state of a table: by its oid, the LSN that its snapshot stands for."""


class Chunk(Struct):
    after: Key | None
    visibility: Visibility
    lsn: int
    """No transaction that commits from here on is in it."""


class Snapshot(Struct):
    """It is kept until the stream has passed its last chunk."""

    chunks: list[Chunk]
    """The first, and the others that the stream has not passed."""
    is_marked: bool
    """Whether it began with a truncation, and so ends with markers."""
    last_key: Key | None = None
    """The highest at its start. The log alone brings higher ones."""
    reached: Key | None = None
    is_read: bool = False


class TableState(Entry, kw_only=True):
    topic_id: str
    prefix: str
    seen: Definition
    """As of the latest look at the catalog."""
    seen_lsn: int = 0
    settled: Definition | None = None
    """As of the stream's place or earlier. It becomes `seen` when the stream passes `seen_lsn`."""
    due: str | None = None
    """Why it needs a new snapshot."""
    is_due_to_files: bool = False
    """Whether that is only for new files, which a truncation in the log may yet explain."""
    is_followed: bool = False
    """False while its changes are dropped, as they can't be told until that snapshot."""
    from_lsn: int = 0
    """Earlier transactions are in the snapshot that version 1 took."""
    epoch: int = 0
    serial: int = 0
    starts: list[int] = field(default_factory=list)
    """The partitions that the epoch uses, each by the offset at which it began."""
    has_records: bool = False
    snapshot: Snapshot | None = None
    described: Table | None = None
    names: dict[int, dict[int, str]] = field(default_factory=dict)
    """By each revision in the epoch, the names of the columns' ids."""
    owed: dict[str, int] = field(default_factory=dict)
    """Keys whose last record lacks a value, and the LSN by which another should have come."""
