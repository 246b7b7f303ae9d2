"""Reads the tables that need a snapshot, a chunk at a time, between stretches of the log.

A chunk is a range of keys, and one short transaction in PostgreSQL. `overlap.py` sorts out the
changes that come meanwhile. Rows without a key can't be told apart later, so such a table is read
in one transaction, while its changes wait in a temporary file.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress

import psycopg
from psycopg import sql

from millweir.connectors.postgres import overlap, rows
from millweir.connectors.postgres.catalog import Catalog
from millweir.connectors.postgres.definition import Definition
from millweir.connectors.postgres.envelope import now_ms
from millweir.connectors.postgres.position import Chunk, Key, LogPosition, Snapshot
from millweir.connectors.postgres.session import listed
from millweir.connectors.postgres.table import FollowedTable

_log = logging.getLogger(__name__)

CHUNK_ROWS = 50_000
_CHUNK_S = 1.0
_PIECE_BYTES = 256 << 10
_MAX_CHUNKS_AHEAD = 64
_RETRY_S = 0.2
_IS_IN_THE_WAY = """
    SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND $1 = ANY (pg_blocking_pids(pid))
"""


class Snapshots:
    def __init__(
        self,
        tables: Sequence[FollowedTable],
        position: LogPosition,
        reader: Catalog,
        observer: Catalog,
        commit: Callable[[], None],
    ) -> None:
        """`reader` has a session of its own."""
        self.waits_for = ""
        self._tables = list(tables)
        self._position = position
        self._reader = reader
        self._session = reader.session
        self._observer = observer
        self._commit = commit
        self._writers: dict[FollowedTable, dict[str, int | None]] = {}
        self._retry_at: dict[FollowedTable, float] = {}
        self._chunk: Iterator[None] | None = None

    def pending(self) -> list[FollowedTable]:
        return [table for table in self._tables if table.state.due or table.is_reading]

    def step(self) -> bool:
        """Read a little, between two of the log's transactions. Returns False if nothing is due."""
        if self._chunk is None:
            table = next(filter(self._is_ready, self.pending()), None)
            if table is None:
                return False
            self._tables.remove(table)
            self._tables.append(table)  # in turn
            self._chunk = self._transaction(table)
        for _ in self._chunk:
            return True
        self._chunk = None
        return True

    def _is_ready(self, table: FollowedTable) -> bool:
        state = table.state
        if time.monotonic() < self._retry_at.get(table, 0):
            return False
        if state.due:
            is_passed = not state.is_followed or self._position.lsn >= state.seen_lsn
            return is_passed and self._has_no_early_writers(table)
        assert state.snapshot is not None
        return state.settled == state.seen and len(state.snapshot.chunks) <= _MAX_CHUNKS_AHEAD

    def _has_no_early_writers(self, table: FollowedTable) -> bool:
        """The log lacks what a transaction did before its table was published."""
        state = table.state
        if state.settled and state.settled.published == state.seen.published:
            return True
        now = self._observer.writers(state.seen)
        early = {id: now[id] for id in self._writers.get(table, now) if id in now}
        self._writers[table] = early
        if early:
            processes = ", ".join(str(pid or "none (it is prepared)") for pid in early.values())
            self._wait(table, f"an open transaction, of the process {processes}")
        return not early

    def _wait(self, table: FollowedTable, what: str) -> None:
        self.waits_for = what
        self._retry_at[table] = time.monotonic() + _RETRY_S

    def _transaction(self, table: FollowedTable) -> Iterator[None]:
        session, state = self._session, table.state
        session.rows("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ; SET LOCAL enable_sort = off")
        is_read = False
        if not self._lock(state.seen):
            self._wait(table, f"a lock on {table}")
        else:
            visibility, lsn = session.now()
            was_due = state.due
            table.inspect(self._reader)
            if not all(map(visibility.sees, self._position.unseen)):
                self._wait(table, "a transaction that has committed, but is not visible yet")
            elif was_due or (not state.due and state.settled == state.seen):
                self.waits_for = ""
                if was_due:
                    self._begin(table, Chunk(None, visibility, lsn))
                is_read = yield from self._read(table, Chunk(None, visibility, lsn))
        session.rows("ROLLBACK")
        if is_read:
            self._finish(table)

    def _lock(self, table: Definition) -> bool:
        """Before the first query: a table that is rewritten after that would look empty."""
        try:
            self._session.rows(sql.SQL("LOCK {} IN ACCESS SHARE MODE NOWAIT").format(table.target))
        except (psycopg.errors.LockNotAvailable, psycopg.errors.UndefinedTable):
            return False
        return True

    def _begin(self, table: FollowedTable, first: Chunk) -> None:
        state, definition = table.state, table.state.seen
        _log.info("%s gets a snapshot, because %s", table, state.due)
        table.drop_held()
        state.settled, state.due, state.is_followed = definition, None, True
        state.snapshot = Snapshot([first], table.writer.begin_epoch(first.lsn, None))
        if definition.key:
            names = [each.name for each in definition.key_attributes]
            query = sql.SQL("SELECT {} FROM {} ORDER BY {} LIMIT 1").format(
                listed(names),
                definition.target,
                listed([each + sql.SQL(" DESC") for each in names]),
            )
            for key in self._session.texts(query):
                state.snapshot.last_key = [(text or b"").decode() for text in key]

    def _read(self, table: FollowedTable, chunk: Chunk) -> Generator[None, None, bool]:
        """Returns whether that was the last of the table."""
        state, definition, snapshot = table.state, table.state.seen, table.state.snapshot
        assert snapshot is not None
        table.is_dirty = True
        if definition.key and snapshot.last_key is None:
            return True
        if chunk.visibility != snapshot.chunks[-1].visibility:
            chunk.after = snapshot.reached
            snapshot.chunks.append(chunk)
        if len(snapshot.chunks) > _MAX_CHUNKS_AHEAD:
            self._observer.session.mark()
        table.writer.describe()
        self._session.start_copy(_copy(definition, snapshot))
        count, has_ended, until = 0, False, time.monotonic() + _CHUNK_S
        while not has_ended:
            lines, has_ended = self._session.read_copy(_PIECE_BYTES, _CHUNK_S)
            if lines:
                count += len(lines)
                snapshot.reached = self._send(table, lines, chunk.lsn)
            if has_ended or time.monotonic() < until or (definition.key and not count):
                continue
            if not definition.key:
                yield
                until = time.monotonic() + _CHUNK_S
                pid = self._session.connection.info.backend_pid
                if self._observer.session.value(_IS_IN_THE_WAY, pid):
                    table.need_snapshot("its snapshot gave way to a statement that needed a lock")
            if definition.key or state.due:
                self._cancel()
                return False
        return not definition.key or count < CHUNK_ROWS

    def _send(self, table: FollowedTable, lines: list[memoryview], lsn: int) -> Key:
        """Returns the last key."""
        definition = table.state.seen
        read = rows.of_lines(lines, len(definition.attributes), lsn, now_ms())
        table.writer.send(read)
        table.is_dirty = True
        ids = list(definition.attributes)
        return [read.text(len(read) - 1, rows.NEW, ids.index(id)) or "" for id in definition.key]

    def _cancel(self) -> None:
        self._session.connection.cancel_safe()
        with suppress(psycopg.errors.QueryCanceled):
            while not self._session.read_copy(_PIECE_BYTES, _CHUNK_S)[1]:
                pass

    def _finish(self, table: FollowedTable) -> None:
        for _ in table.send_held():
            self._commit()
        snapshot = table.state.snapshot
        assert snapshot is not None
        snapshot.is_read = table.is_dirty = True
        if snapshot.is_marked and table.state.is_followed:
            table.writer.end_snapshot()
        self._observer.session.mark()


def _copy(table: Definition, snapshot: Snapshot) -> sql.Composed:
    columns = listed([each.name for each in table.attributes.values()])
    query = sql.SQL("SELECT {} FROM {}").format(columns, table.target)
    if snapshot.last_key:
        key = listed([each.name for each in table.key_attributes])
        query += sql.SQL(" WHERE ({}) <= {}").format(key, overlap.literal(table, snapshot.last_key))
        if snapshot.reached:
            query += sql.SQL(" AND ({}) > {}").format(key, overlap.literal(table, snapshot.reached))
        query += sql.SQL(" ORDER BY {} LIMIT {}").format(key, CHUNK_ROWS)
    return sql.SQL("COPY ({}) TO STDOUT").format(query)
