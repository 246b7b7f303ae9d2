"""One table's rows and changes as records in Debezium's envelope, without a schema."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence

import msgspec
import psycopg

from millweir.connectors.postgres.catalog import CapturedTable, Catalog
from millweir.connectors.postgres.pgoutput import Row, Unchanged
from millweir.connectors.sinks.changes import UNAVAILABLE
from millweir.connectors.writer import TransactionalWriter

_encode = msgspec.json.encode


class EnvelopeWriter:
    """For one shape of a table: a change of its columns makes a new one."""

    def __init__(
        self,
        writer: TransactionalWriter,
        catalog: Catalog,
        prefix: str,
        table: CapturedTable,
        columns: list[tuple[str, int]],
    ) -> None:
        self.table = table
        self.names = [name for name, _ in columns]
        self._writer = writer
        self._catalog = catalog
        self._topic = table.topic(prefix)
        self._converters = [catalog.converter(type_oid) for _, type_oid in columns]
        self._source = {
            "connector": "postgresql",
            "name": prefix,
            "db": catalog.connection.info.dbname,
            "schema": table.schema,
            "table": table.name,
        }

    def read(self, row: Sequence[bytes | None], origin: Mapping[str, object]) -> None:
        after = self._convert(row)
        self._send("r", self._key(after), None, after, origin)

    def change(
        self, old: Row | None, new: Row | None, op: str, origin: Mapping[str, object]
    ) -> None:
        before = None if old is None else self._convert(self._complete(old, None))
        after = None if new is None else self._convert(self._complete(new, old))
        old_key = None if before is None else self._key(before)
        new_key = None if after is None else self._key(after)
        if before is not None and (after is None or old_key != new_key):
            # A new key may be in another partition, so it is a delete and a create.
            self._send("d", old_key, before, None, origin)
            if old_key is not None:
                self._writer.send(self._topic, old_key, None)
            before, op = None, "c"
        if after is not None:
            self._send(op, new_key, before, after, origin)

    def truncate(self, origin: Mapping[str, object]) -> None:
        for partition in self._writer.partitions(self._topic):
            self._send("t", None, None, None, origin, partition)

    def _complete(self, row: Row, old: Row | None) -> Row:
        """Fill in the large values that the log leaves out, from the old row or the table.

        The table's may be newer than the change. The change that made it so follows.
        """
        known = [
            old[index] if old and isinstance(value, Unchanged) and old[index] else value
            for index, value in enumerate(row)
        ]
        return [
            self._current(name, known) if isinstance(value, Unchanged) else value
            for name, value in zip(self.names, known, strict=True)
        ]

    def _current(self, column: str, row: Row) -> bytes | Unchanged | None:
        """None if the row or the column is gone by now."""
        texts = zip(self.names, row, strict=True)
        key = {name: t for name, t in texts if name in self.table.key and isinstance(t, bytes)}
        if not key or len(key) < len(self.table.key):
            return Unchanged.VALUE
        try:
            return self._catalog.current_text(self.table, column, key)
        except psycopg.errors.UndefinedColumn:
            now = dict(self._catalog.columns(self.table)).keys()
            is_dropped = column not in now and now <= set(self.names)  # and not renamed
            return None if is_dropped else Unchanged.VALUE

    def _convert(self, row: Sequence[bytes | Unchanged | None]) -> dict[str, object]:
        return {
            name: convert(text) if isinstance(text, bytes) else text and UNAVAILABLE
            for name, convert, text in zip(self.names, self._converters, row, strict=True)
        }

    def _key(self, row: dict[str, object]) -> bytes | None:
        return _encode({name: row[name] for name in self.table.key}) if self.table.key else None

    def _send(
        self,
        op: str,
        key: bytes | None,
        before: object,
        after: object,
        origin: Mapping[str, object],
        partition: int = -1,
    ) -> None:
        source = {**self._source, **origin}
        now_ms = time.time_ns() // 1_000_000
        value = {"before": before, "after": after, "source": source, "op": op, "ts_ms": now_ms}
        self._writer.send(self._topic, key, _encode(value), partition)
