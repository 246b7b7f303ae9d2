"""Writes one table's records to its topic, and keeps the count of its epochs and revisions.

An epoch is one life of the table's contents, from empty. Within one, a key stays in one partition.
So the highest epoch's records give the table, however the partitions are interleaved.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from millweir.client.cluster import Cluster
from millweir.connectors.postgres import topics
from millweir.connectors.postgres.description import header_for
from millweir.connectors.postgres.envelope import Envelope, now_ms
from millweir.connectors.postgres.history import History
from millweir.connectors.postgres.output import Headers, Output
from millweir.connectors.postgres.pgoutput import Transaction
from millweir.connectors.postgres.position import TableState
from millweir.connectors.postgres.rows import Rows
from millweir.connectors.postgres.topics import Topic
from millweir.schemas.captured import EPOCH_HEADER, SNAPSHOT_END_HEADER, Column, Table


class TableWriter:
    def __init__(
        self, state: TableState, topic: Topic, output: Output, cluster: Cluster, database: str
    ) -> None:
        self.topic = topic
        self._state = state
        self._output = output
        self._cluster = cluster
        self._database = database
        self._first_own = topics.ends(cluster, topic.name)
        self._envelope: Envelope | None = None
        self._header: tuple[str, bytes] | None = None
        self._history: History | None = None

    @property
    def envelope(self) -> Envelope:
        """For the columns that were last described."""
        state, known = self._state, self._envelope
        assert state.described is not None
        if known is None or known.table is not state.described or known.epoch != state.epoch:
            known = Envelope(state.described, state.prefix, self._database, state.epoch)
        self._envelope = known
        return known

    def describe(self, columns: tuple[Column, ...] | None = None) -> None:
        """The next records have these columns, or the settled ones. The registry learns of it."""
        state, table = self._state, self._state.settled
        assert table is not None
        if columns is None:
            columns = tuple(each.column for each in table.attributes.values())
        old = state.described.revision if state.described else (0, 0)
        new = Table(table.id, table.schema, table.name, old, table.key_names, columns)
        if new != state.described:
            # By the clock, so that it is above one that a killed run registered.
            state.described = replace(new, revision=(state.epoch, max(old[1] + 1, now_ms())))
            self._header = None
        assert state.described is not None
        state.names.setdefault(state.described.revision[1], {c.id: c.name for c in columns})
        self._header = self._header or header_for(self._cluster, self.topic.name, state.described)

    def begin_epoch(self, lsn: int, by: Transaction | None) -> bool:
        """For a truncation, or else a snapshot. Returns False if there was nothing to truncate."""
        state = self._state
        self._output.flush()
        state.starts = topics.ends(self._cluster, self.topic.name)
        # Each earlier epoch wrote a record, so this is above those of any earlier source too.
        state.epoch = max(state.epoch, sum(state.starts)) + 1
        state.serial, state.names, state.owed, state.from_lsn = 0, {}, {}, 0
        self.close()
        self.describe(state.described.columns if by and state.described else None)
        if not by and not state.has_records:
            return False
        self._send_to_each(None, self.envelope.truncation(lsn, by), [])
        return True

    def end_snapshot(self) -> None:
        count = str(len(self._state.starts)).encode()
        self._send_to_each(self.envelope.null_key(), None, [(SNAPSHOT_END_HEADER, count)])

    def send(self, rows: Rows) -> None:
        state = self._state
        assert state.settled is not None
        keys, values, state.serial = self.envelope.records(rows, state.serial)
        spread = len(state.starts) if state.settled.is_spread else 1
        self._output.send(self.topic, keys, values, self._headers(), spread)
        state.has_records |= len(keys) > 0

    def latest(self, keys: Collection[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """Their latest records' values, as far as the topic still has them."""
        self._output.flush()
        self._history = self._history or History(self._cluster, self.topic, self._first_own)
        return self._history.latest(keys, self._state.starts)

    def close(self) -> None:
        if self._history:
            self._history.close()
        self._history = None

    def _headers(self) -> Headers:
        assert self._header is not None
        return [(EPOCH_HEADER, str(self._state.epoch).encode()), self._header]

    def _send_to_each(self, key: bytes | None, value: bytes | None, extra: Headers) -> None:
        headers = [*self._headers(), *extra]
        self._output.send_to_each(self.topic, key, value, headers, len(self._state.starts))
        self._state.has_records = True
