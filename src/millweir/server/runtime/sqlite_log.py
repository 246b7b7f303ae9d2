"""The metadata log in a SQLite file, which the nodes of one machine share.

Invariants: an entry is fsynced before anyone can read it. The write lock is taken only to append,
snapshot or migrate; the lease lives in a file of its own, so an idle cluster writes nothing to the
database and a stopped controller is unlikely to hold the lock. The files are their
owner's alone, and a reserve beside them lets entries be added on a full disk.
"""

from __future__ import annotations

import fcntl
import os
import sqlite3
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec

from millweir.failure import MillweirError
from millweir.server.ports import MetadataPage, StoreUnavailable
from millweir.server.runtime.blocking_store import (
    PAGE_ENTRIES,
    StoreStatus,
    decode_status,
    require_live,
)
from millweir.server.runtime.reserve import Reserve, is_out_of_space

APPLICATION_ID = int.from_bytes(b"mlwr", "big")
BUSY_TIMEOUT_S = 5.0
OPEN_TIMEOUT_S = 60.0
PAGE_BYTES = 4 * 1024 * 1024

_TABLES = (
    "CREATE TABLE log (standing BLOB NOT NULL, head INTEGER NOT NULL)",
    "CREATE TABLE entries (position INTEGER PRIMARY KEY, entry BLOB NOT NULL)",
    "CREATE TABLE snapshots (position INTEGER PRIMARY KEY, state BLOB NOT NULL)",
)
_LEASE = struct.Struct(">qq")
_SUFFIXES = ("", "-wal", "-shm", "-lease")
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE, sqlite3.SQLITE_IOERR_WRITE)
"""Each leaves the transaction undone. The last is how SQLite reports a quota."""


class SqliteStore:
    """A `BlockingStore`."""

    def __init__(self, path: Path, *, migrating: bool = False) -> None:
        path = path.resolve()
        self.address = f"sqlite:///{path}"
        self._migrating = migrating
        self._lock = threading.Lock()
        self._path = path
        self._reserve = reserve_of(path)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):  # SQLite gives its other files the same mode
                path.touch(0o600, exist_ok=False)
            self._db = sqlite3.connect(
                path, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
            )
            try:
                self._opened = path.stat()
                self._reserve.spend_on(self._prepare_patiently)
                _close_to_others(path)
                self._lease = _LeaseFile(path.with_name(path.name + "-lease"))
            except BaseException:
                self._db.close()
                raise
        except (OSError, sqlite3.Error, StoreUnavailable) as error:
            raise MillweirError(
                f"cannot open the metadata at {self.address}: {error}; "
                "repair it, or pass another --metadata"
            ) from None

    def append(self, expected_head: int, entry: bytes) -> bool:
        return self._reserve.spend_on(partial(self._append, expected_head, entry))

    def _append(self, expected_head: int, entry: bytes) -> bool:
        with self._transaction("IMMEDIATE") as db:
            if self._head() != expected_head:
                return False
            db.execute("INSERT INTO entries VALUES (?, ?)", (expected_head + 1, entry))
            db.execute("UPDATE log SET head = head + 1")
            return True

    def read(self, after: int) -> MetadataPage:
        with self._transaction("DEFERRED") as db:
            head = self._head()
            if after >= head:
                return MetadataPage(None, [], head)
            snapshot = None
            if not db.execute("SELECT 1 FROM entries WHERE position = ?", (after + 1,)).fetchall():
                (snapshot,) = db.execute("SELECT position, state FROM snapshots").fetchall()
                after = snapshot[0]
            return MetadataPage(snapshot, self._entries(after), head)

    def save_snapshot(self, position: int, state: bytes) -> None:
        with self._transaction("IMMEDIATE") as db:
            if position > self._head():
                if not self._migrating:
                    raise ValueError(f"a snapshot at {position} is beyond the log's head")
                db.execute("UPDATE log SET head = ?", (position,))
            ((previous,),) = db.execute("SELECT coalesce(max(position), 0) FROM snapshots")
            if position > previous:
                db.execute("DELETE FROM snapshots")
                db.execute("DELETE FROM entries WHERE position <= ?", (previous,))
                db.execute("INSERT INTO snapshots VALUES (?, ?)", (position, state))

    def renew_lease(self, ttl_ms: int) -> None:
        with self._translated():
            self._check_place()
            self._reserve.spend_on(partial(self._lease.renew, ttl_ms))

    def lease_is_held(self) -> bool:
        with self._translated():
            return self._lease.is_held()

    def status(self) -> StoreStatus:
        with self._transaction("DEFERRED"):
            return self._state()[0]

    def change_status(self, old: StoreStatus, new: StoreStatus, head: int) -> bool:
        with self._transaction("IMMEDIATE") as db:
            if self._state() != (old, head):
                return False
            db.execute("UPDATE log SET standing = ?", (msgspec.json.encode(new),))
            return True

    def close(self) -> None:
        with self._lock:
            self._lease.close()
            self._db.close()

    def _prepare_patiently(self) -> None:
        # SQLite answers "busy" without waiting when two processes switch a new file to WAL.
        deadline = time.monotonic() + OPEN_TIMEOUT_S
        while True:
            try:
                self._prepare()
                return
            except sqlite3.OperationalError as error:
                busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                self._db.rollback()
                if not busy or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _prepare(self) -> None:
        db = self._db
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA fullfsync = ON")
        if self._is_new():
            db.execute("PRAGMA journal_mode = WAL").fetchall()
            db.execute("BEGIN IMMEDIATE")
            if self._is_new():
                for table in _TABLES:
                    db.execute(table)
                db.execute("INSERT INTO log VALUES (?, 0)", (msgspec.json.encode(StoreStatus()),))
                db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute("COMMIT")
        else:
            # A process killed between its write and its fsync leaves an entry that recovery
            # shows to readers. A checkpoint syncs it first.
            db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        self._head()

    def _is_new(self) -> bool:
        ((application_id, tables),) = self._db.execute(
            "SELECT application_id, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
        )
        if tables and application_id != APPLICATION_ID:
            raise MillweirError(
                f"{self.address} is another program's database; pass another --metadata"
            )
        return not tables

    def _state(self) -> tuple[StoreStatus, int]:
        ((status, head),) = self._db.execute("SELECT standing, head FROM log")
        return decode_status(self.address, status), head

    def _head(self) -> int:
        status, head = self._state()
        if not self._migrating:
            require_live(self.address, status)
        return head

    def _entries(self, after: int) -> list[bytes]:
        rows = self._db.execute(
            "SELECT entry FROM entries WHERE position > ? ORDER BY position LIMIT ?",
            (after, PAGE_ENTRIES),
        )
        entries: list[bytes] = []
        size = 0
        while size < PAGE_BYTES and (row := rows.fetchone()):
            entries.append(row[0])
            size += len(row[0])
        rows.close()
        return entries

    @contextmanager
    def _transaction(self, mode: str) -> Iterator[sqlite3.Connection]:
        with self._lock, self._translated():
            self._db.execute(f"BEGIN {mode}")
            try:
                yield self._db
                self._db.execute("COMMIT")
            finally:
                self._db.rollback()
            self._check_place()

    def _check_place(self) -> None:
        """Raise if the file was deleted or replaced: SQLite would go on writing to the old one."""
        with suppress(FileNotFoundError, NotADirectoryError):
            if os.path.samestat(self._path.stat(), self._opened):
                return
        raise MillweirError(
            f"the metadata at {self.address} was removed or replaced while in use; "
            "put it back, and start the node again"
        )

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:  # Locked, full or failing.
            raise StoreUnavailable(f"{self.address}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise MillweirError(
                f"the metadata at {self.address} is damaged ({error}); restore it from a backup"
            ) from error


def reserve_of(path: Path) -> Reserve:
    """The disk reserve beside the database. The store uses it up, and the nodes refill it."""
    return Reserve(f"{path.resolve()}-reserve", _found_no_room)


def _found_no_room(error: Exception) -> bool:
    cause = error.__cause__ or error
    return is_out_of_space(cause) or getattr(cause, "sqlite_errorcode", None) in _NO_ROOM


def _close_to_others(path: Path) -> None:
    for suffix in _SUFFIXES:
        with suppress(OSError):  # It is not there, or is another user's.
            file = Path(f"{path}{suffix}")
            file.chmod(file.stat().st_mode & 0o700)


class _LeaseFile:
    """Holds when the lease was renewed and for how long.

    A holder also keeps a shared lock on it, which the kernel drops when the holder dies. So a
    restarted node need not wait out its own lease.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._held: int | None = None

    def renew(self, ttl_ms: int) -> None:
        if self._held is None:
            self._held = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        with suppress(BlockingIOError):  # A reader is testing it; the next renewal gets the lock.
            fcntl.flock(self._held, fcntl.LOCK_SH | fcntl.LOCK_NB)
        os.pwrite(self._held, _LEASE.pack(_wall_ms(), ttl_ms), 0)

    def is_held(self) -> bool:
        try:
            with self._path.open("rb", buffering=0) as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return False
                except BlockingIOError:
                    data = file.read(_LEASE.size)
        except FileNotFoundError:
            return False
        if len(data) < _LEASE.size:
            return False
        renewed_ms, ttl_ms = _LEASE.unpack(data)
        return bool(abs(_wall_ms() - renewed_ms) < ttl_ms)

    def close(self) -> None:
        if self._held is not None:
            os.close(self._held)
            self._held = None


def _wall_ms() -> int:
    return time.time_ns() // 1_000_000
