"""Follows one table: sends its changes, and notices those that the log does not show.

A table that needs a new snapshot is `due`. Its changes flow on until the stream has passed the
moment when that was noticed, or until one can't be told, and then the snapshot may begin.
"""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO

import psycopg

from millweir.connectors.postgres import generated, overlap, rows, shape
from millweir.connectors.postgres.catalog import Catalog
from millweir.connectors.postgres.definition import (
    Definition,
    has_new_files,
    has_unknown_order,
    new_partitions,
    unlogged_change,
    was_last_truncated_by,
    with_files_of,
)
from millweir.connectors.postgres.large_values import LargeValues
from millweir.connectors.postgres.pgoutput import Relation, Transaction
from millweir.connectors.postgres.position import TableState
from millweir.connectors.postgres.rows import HAS_NEW, IS_INCOMPLETE, SKIP_NEW, Rows
from millweir.connectors.postgres.writer import TableWriter
from millweir.failure import MillweirError

_MAX_OWED = 1000


class FollowedTable:
    def __init__(
        self,
        state: TableState,
        writer: TableWriter,
        catalog: Catalog,
        look_up: Callable[[Catalog], Definition],
    ) -> None:
        self.state = state
        self.writer = writer
        self.is_dirty = True
        """Whether the state differs from the ledger's."""
        self.relation: Relation | None = None
        self.partitions: set[int] = set()
        """Those that the log has named since the last look at the catalog."""
        self.is_suspect = False
        """Whether the log has hinted at a change in the catalog."""
        self.transaction: Transaction | None = None
        """That of the last change in `messages`."""
        self.messages: list[memoryview] = []
        self.count = 0
        """Of the changes among them. The others each begin a transaction."""
        self._catalog = catalog
        self._look_up = look_up
        self._held: IO[bytes] | None = None

    def __str__(self) -> str:
        return str(self.state.seen)

    @property
    def is_reading(self) -> bool:
        return self.state.snapshot is not None and not self.state.snapshot.is_read

    def wants(self, transaction: Transaction) -> bool:
        state = self.state
        if state.snapshot and state.snapshot.chunks[0].visibility.sees(transaction.id):
            return False
        return state.is_followed and transaction.commit_lsn >= state.from_lsn

    def need_snapshot(self, why: str, *, at_once: bool = False) -> None:
        state = self.state
        if state.due is None:
            state.due, state.seen_lsn = why, self._catalog.session.mark()
        state.is_due_to_files = False
        state.is_followed &= not at_once and not self.is_reading
        self.is_dirty = True

    def inspect(self, catalog: Catalog | None = None) -> None:
        """Look at the catalog, through a snapshot's own session if one is given."""
        old, new = self.state.seen, self._look_up(catalog or self._catalog)
        if (new.id, str(new), new.published) != (old.id, str(old), old.published):
            # The next start puts the publication right.
            raise MillweirError(f"{self} was replaced, or its publication was changed")
        self.notice(new)

    def notice(self, new: Definition) -> None:
        state, old = self.state, self.state.seen
        if new != old:
            if why := self._unlogged_change(old, new):
                is_only_cause = state.due is None or state.is_due_to_files
                self.need_snapshot(why, at_once=old.id != new.id)
                is_explained = not self._unlogged_change(with_files_of(old, new), new)
                state.is_due_to_files = is_only_cause and is_explained
            state.seen, state.seen_lsn = new, self._catalog.session.mark()
            self.is_dirty = True
        if self.partitions - new.storage.keys():
            self.need_snapshot("a partition came and went")
        self.partitions, self.is_suspect = set(), False

    def pass_to(self, lsn: int) -> None:
        """All that committed before `lsn` has been sent."""
        state = self.state
        if state.owed and min(state.owed.values()) <= lsn:
            self.need_snapshot("a large value could not be found out")
            state.owed = {}
        if state.due is None and state.settled != state.seen and lsn >= state.seen_lsn:
            state.settled, self.is_dirty = state.seen, True
            self.writer.describe()
        if snapshot := state.snapshot:
            snapshot.chunks[1:] = [each for each in snapshot.chunks[1:] if each.lsn > lsn]
            if snapshot.is_read and snapshot.chunks[-1].lsn <= lsn:
                state.snapshot, self.is_dirty = None, True

    def truncate(self, lsn: int, by: Transaction) -> None:
        self.flush(by.id)
        if not self.wants(by) or not self._describe():
            return
        state = self.state
        self.writer.begin_epoch(lsn, by)
        state.snapshot, self.is_dirty = None, True
        if state.due and state.is_due_to_files and was_last_truncated_by(state.seen, by.id):
            assert state.settled is not None
            state.due, state.settled = None, with_files_of(state.settled, state.seen)

    def flush(self, open_transaction: int | None) -> None:
        """Send the changes so far. The open transaction may have more."""
        if not self.count:
            return
        data, count = bytearray().join(self.messages), self.count
        self.messages, self.count, self.transaction = [], 0, None
        if self.is_reading and not self.state.seen.key:
            self._held = self._held or tempfile.TemporaryFile()  # noqa: SIM115
            pickle.dump((data, count), self._held)
        else:
            self._send(data, count, open_transaction)

    def send_held(self) -> Iterator[None]:
        """A batch at a time, the changes that came while a table without a key was being read."""
        if self._held:
            end = self._held.tell()
            self._held.seek(0)
            while self._held.tell() < end:
                data, count = pickle.load(self._held)
                self._send(data, count, None)
                yield
        self.drop_held()

    def drop_held(self) -> None:
        if self._held:
            self._held.close()
        self._held = None

    def _unlogged_change(self, old: Definition, new: Definition) -> str | None:
        if why := unlogged_change(old, new):
            return why
        if self.state.settled and has_unknown_order(self.state.settled, new):
            return "columns were both added and dropped"
        if self.is_reading and has_new_files(old, new):
            return "it was truncated or rewritten during its snapshot"
        added = new_partitions(old, new)
        if all(each.was_created_attached for each in added.values()):
            return None
        with suppress(psycopg.errors.LockNotAvailable):
            if self._catalog.are_empty(added):
                return None
        return "a partition was attached"

    def _describe(self) -> bool:
        """Tell the writer the columns that the log has now. Returns False if that is unknown."""
        state = self.state
        # The log does not announce a new label of an enum.
        if self.is_suspect or any(each.spelling for each in state.seen.attributes.values()):
            with suppress(psycopg.errors.LockNotAvailable):
                self.inspect()
        if not state.is_followed:
            return False
        assert self.relation is not None and state.settled is not None
        columns = shape.columns_at(self.relation, state.settled, state.seen)
        if columns is None:
            self.need_snapshot("its columns were changed", at_once=True)
        else:
            self.writer.describe(columns)
        return columns is not None

    def _send(self, data: bytearray, count: int, open_transaction: int | None) -> None:
        if not self._describe():
            return
        state, envelope, session = self.state, self.writer.envelope, self._catalog.session
        table = envelope.table
        assert state.settled is not None
        slots = [at for at, column in enumerate(table.columns) if not column.generated]
        changes = rows.of_messages(data, count, slots, len(table.columns))
        is_incomplete = any(flags & IS_INCOMPLETE for flags in set(changes.flags))
        large = LargeValues(envelope, state, session, self.writer.latest)
        self.is_dirty = True
        try:
            if state.snapshot:
                overlap.hold_back(changes, state.snapshot, table, state.settled, session)
            for part in large.complete(changes, open_transaction) if is_incomplete else [changes]:
                if len(slots) < len(table.columns):
                    generated.compute(part, table, state.settled, session)
                self.writer.send(part)
                if is_incomplete or state.owed:
                    self._note_owed(part)
        except (psycopg.ProgrammingError, psycopg.DataError) as error:
            self.need_snapshot(f"a change no longer fits its types ({error})", at_once=True)

    def _note_owed(self, sent: Rows) -> None:
        """A record that lacks a value is followed by a whole one, or else by a snapshot."""
        owed, lsn = self.state.owed, 0
        keys = self.writer.envelope.keys(sent)
        for row, (flags, (old, new)) in enumerate(zip(sent.flags, keys, strict=True)):
            owed.pop(old.decode(), None)
            is_sent = flags & (HAS_NEW | SKIP_NEW | IS_INCOMPLETE) == HAS_NEW | IS_INCOMPLETE
            if is_sent and any(sent.is_missing(row, column) for column in range(sent.width)):
                lsn = owed[new.decode()] = lsn or self._catalog.session.mark()
        if len(owed) > _MAX_OWED:
            self.need_snapshot("many large values could not be found out")
            owed.clear()
