"""Hands the log's messages to their tables, and moves the position along with them."""

from __future__ import annotations

from collections.abc import Mapping

from millweir.connectors.postgres import pgoutput
from millweir.connectors.postgres.pgoutput import KEEPALIVE, KIND_AT, ROW_KINDS, Transaction
from millweir.connectors.postgres.position import LogPosition
from millweir.connectors.postgres.table import FollowedTable

_BATCH_BYTES = 512 << 10


class OtherHistory(Exception):
    """The log lacks the last transaction that was read from it."""


class Dispatcher:
    def __init__(
        self, tables: Mapping[int, FollowedTable], position: LogPosition, confirmed_lsn: int
    ) -> None:
        self.transaction: Transaction | None = None
        self.is_asked = False
        """Whether the server waits to hear how far we are."""
        self._tables = tables
        self._position = position
        last = position.last
        # The slot forgets a transaction only after it has come this far in the same log.
        self._expected = last if last and confirmed_lsn <= last.commit_lsn else None
        self._begin: memoryview | None = None
        self._done = 0
        self._to_skip: float = 0
        self._size = 0
        self._parent: FollowedTable | None = None

    @property
    def is_between(self) -> bool:
        """Whether it is between two transactions, and past all that an earlier run has sent."""
        return self.transaction is None and self._expected is None

    @property
    def may_commit(self) -> bool:
        return self._expected is None and self._done >= self._to_skip

    def apply(self, messages: list[memoryview]) -> None:
        tables, table_of = self._tables, pgoutput.table_of
        for message in messages:
            if message[0] == KEEPALIVE:
                self._keep_alive(message)
            elif message[KIND_AT] not in ROW_KINDS:
                self._apply_other(message)
            else:
                self._done += 1
                table = tables.get(table_of(message)[0])
                if (
                    table is not None
                    and self._done > self._to_skip
                    and (table.transaction is self.transaction or self._enter(table))
                ):
                    table.messages.append(message)
                    table.count += 1
                    self._size += len(message) + 64
        if self._size > _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        """Afterwards, the position stands for what has been sent."""
        for table in self._tables.values():
            table.flush(self.transaction.id if self.transaction else None)
        self._size = 0
        if self.transaction and self._done > self._to_skip:
            self._position.last, self._position.last_done = self.transaction, self._done

    def _enter(self, table: FollowedTable) -> bool:
        assert self.transaction is not None and self._begin is not None
        if is_wanted := table.wants(self.transaction):
            table.transaction = self.transaction
            table.messages.append(self._begin)
        return is_wanted

    def _keep_alive(self, message: memoryview) -> None:
        lsn = pgoutput.lsn_of(message)
        self.is_asked |= pgoutput.asks_for_reply(message)
        if self._expected and lsn > self._expected.commit_lsn:
            raise OtherHistory
        if self.is_between:
            self._position.lsn = max(self._position.lsn, lsn)

    def _apply_other(self, message: memoryview) -> None:
        position, transaction = self._position, self.transaction
        match message[KIND_AT]:
            case pgoutput.BEGIN:
                self.transaction, self._begin = pgoutput.begin(message), message
                self._parent = None
                if self._expected:
                    if self.transaction != self._expected:
                        raise OtherHistory
                    self._to_skip = position.last_done or float("inf")
                    self._expected = None
            case pgoutput.COMMIT:
                assert transaction is not None
                if self._done:
                    position.last, position.last_done = transaction, None
                    position.unseen.append(transaction.id)
                position.lsn = max(position.lsn, pgoutput.commit_end(message))
                self.transaction, self._done, self._to_skip = None, 0, 0
            case pgoutput.RELATION:
                assert transaction is not None
                self._describe(pgoutput.relation(message), transaction)
            case pgoutput.TRUNCATE:
                assert transaction is not None
                self._done += 1
                for oid in pgoutput.truncated(message) if self._done > self._to_skip else ():
                    if oid in self._tables:
                        self._tables[oid].truncate(pgoutput.lsn_of(message), transaction)

    def _describe(self, relation: pgoutput.Relation, transaction: Transaction) -> None:
        """A partition's description comes right after its table's."""
        parent, table = self._parent, self._tables.get(relation.oid)
        self._parent = table if table and table.state.seen.is_partitioned else None
        if table:
            if relation != table.relation:
                table.flush(transaction.id)
            table.relation, table.is_suspect = relation, True
        elif parent and parent.wants(transaction):
            parent.partitions.add(relation.oid)
