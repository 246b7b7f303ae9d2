"""A table: a compacted topic, with a copy on local disk that reads like a dict."""

import sqlite3
import threading
from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from typing import Any, TypeVar

from confluent_kafka.admin import ResourceType

from millweir.apps.clients import Clients
from millweir.apps.handling import Attempt, current_attempt
from millweir.apps.message import (
    IncomingRecord,
    OutgoingRecord,
    Reject,
    is_raw,
    key_bytes,
    key_text,
)
from millweir.apps.mirror import Mirror
from millweir.failure import MillweirError
from millweir.formats.registry.framing import framed

V = TypeVar("V")

_PAGE = 1000
# Small segments, because the active one is never compacted and a restore reads all of it.
_TOPIC_CONFIG = {"cleanup.policy": "compact", "segment.bytes": 64 * 2**20}


class _Rows:
    """`change` numbers the rows by their last change. A deleted row stays, for the watchers."""

    schema = """
    CREATE TABLE IF NOT EXISTS rows (
        change INTEGER PRIMARY KEY AUTOINCREMENT, key BLOB, partition INTEGER, value BLOB,
        UNIQUE (key, partition)
    );
    DELETE FROM rows WHERE value IS NULL;
    """

    def __init__(self, *, is_raw: bool) -> None:
        self._is_raw = is_raw

    def apply(self, database: sqlite3.Connection, record: IncomingRecord) -> None:
        value = record.value
        if value is not None and not self._is_raw:  # a header may name its schema
            value = framed(value, record.headers or (), "value") or value
        database.execute(
            "REPLACE INTO rows (key, partition, value) VALUES (?, ?, ?)",
            (record.key, record.partition, value),
        )

    def forget(self, database: sqlite3.Connection, partition: int) -> None:
        database.execute(
            "REPLACE INTO rows (key, partition) "
            "SELECT key, partition FROM rows WHERE partition = ? AND value NOT NULL",
            (partition,),
        )


class Table(MutableMapping[str, V]):
    """A dict that every process shares. `App.table` makes one.

    In the handler of a worker that lists it in `tables`, it holds the state of the message's key,
    and a change commits with the message. Anywhere else it is a copy of the whole table that
    follows the topic, and a change is in the topic and in the copy when the assignment returns.
    """

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, clients: Clients, topic: str, kind: Any, partitions: int | None) -> None:
        self._clients = clients
        self._topic = topic
        self._decoder = clients.schemas.decoder(kind)
        self._rows = _Rows(is_raw=is_raw(kind))
        self._partitions = partitions
        self._lock = threading.RLock()
        self._opened: Mirror | None = None
        self._follows_all = self._restored = False

    def __repr__(self) -> str:
        return f"<Table {self._topic}>"

    def __getitem__(self, key: str | None) -> V:
        if attempt := self._attempt(key):
            writes = attempt.effects.writes
            data = writes[self._topic] if self._topic in writes else attempt.tables[self._topic]()
        else:
            with self._whole().locked() as database:
                query = "SELECT value FROM rows WHERE key = ? ORDER BY change DESC"
                [data] = database.execute(query, (key_bytes(key),)).fetchone() or [None]
        if data is None:
            raise KeyError(key)
        return self._decode(key, data)

    def __setitem__(self, key: str | None, value: V) -> None:
        data = self._clients.schemas.encode(self._topic, value)
        if data is None:
            raise MillweirError(f"the table {self._topic!r} cannot hold None; delete the key")
        self._decode(key, data)  # or one wrong write would trip every reader
        self._write(key, data)

    def __delitem__(self, key: str | None) -> None:
        with suppress(_WrongValue):  # deleting is the way to be rid of such a value
            self[key]
        self._write(key, None)

    def __iter__(self) -> Iterator[str]:
        query = (
            "SELECT key FROM (SELECT key, value, max(change) FROM rows WHERE key >= ? GROUP BY key)"
            f" WHERE value NOT NULL ORDER BY key LIMIT {_PAGE}"
        )
        first = b""
        while True:
            with self._whole().locked() as database:
                keys = [key for (key,) in database.execute(query, (first,))]
            yield from map(key_text, keys)
            if len(keys) < _PAGE:
                return
            first = keys[-1] + b"\0"

    def __len__(self) -> int:
        query = "SELECT count(value) FROM (SELECT value, max(change) FROM rows GROUP BY key)"
        with self._whole().locked() as database:
            return int(database.execute(query).fetchone()[0])

    def sync(self) -> None:
        """Wait until this copy holds every change that any process made before the call."""
        mirror = self._whole()
        mirror.catch_up(mirror.partitions)

    def watch(self, timeout: float | None = None) -> Iterator[tuple[str, V | None]]:
        """Yield every key with its value, and then each change. A deleted key comes with None.

        A watcher that falls behind gets only the latest value of a key. This ends when the app
        is closed, or after `timeout` seconds without a change.
        """
        with self._whole().locked() as database:
            [(present,)] = database.execute("SELECT coalesce(max(change), 0) FROM rows")
        seen = 0
        while changes := self._changes(seen, timeout):
            for seen, key, data in changes:
                if data is not None:
                    yield key, self._decode(key, data)
                elif seen > present:
                    yield key, None

    def _changes(self, seen: int, timeout_s: float | None) -> list[tuple[int, str, bytes | None]]:
        query = f"SELECT change, key, value FROM rows WHERE change > ? ORDER BY 1 LIMIT {_PAGE}"
        try:
            mirror = self._whole()
            with mirror.locked() as database:
                mirror.wait_briefly(lambda: database.execute(query, (seen,)).fetchone(), timeout_s)
                return [(n, key_text(k), v) for n, k, v in database.execute(query, (seen,))]
        except MillweirError:
            if self._clients.closed.is_set():
                return []
            raise

    def _decode(self, key: str | None, data: bytes) -> V:
        try:
            value: V = self._decoder(self._topic, data, [])
        except Reject as error:
            raise _WrongValue(f"the key {key!r} of the table {self._topic!r}: {error}") from None
        return value

    def _write(self, key: str | None, data: bytes | None) -> None:
        attempt = self._attempt(key)
        record = OutgoingRecord(self._topic, key_bytes(key), data)
        if attempt:
            self._clients.check(record)
            attempt.effects.writes[self._topic] = data
        else:
            mirror = self._whole()
            with mirror.locked() as database:  # a worker may have put it in any partition
                query = "SELECT partition FROM rows WHERE key = ? ORDER BY change DESC"
                [record.partition] = database.execute(query, (record.key,)).fetchone() or [None]
            partition, offset = self._clients.write(record)
            mirror.reach({partition: offset + 1})

    def _attempt(self, key: str | None) -> Attempt | None:
        attempt = current_attempt.get()
        if (
            attempt is None
            or attempt.clients is not self._clients
            or self._topic not in attempt.tables
        ):
            return None
        if attempt.message.key is None:
            raise Reject(f"the record has no key, and the table {self._topic!r} needs one")
        if key != attempt.message.key:
            raise MillweirError(
                f"this handler may use the table {self._topic!r} only under its message's key, "
                f"not {key!r}; publish to a topic under that key, and handle it there"
            )
        return attempt

    def _match(self, source: str) -> None:
        """A worker keeps the state of each partition of its topic in the same one of the table."""
        wanted = self._clients.existing_topic(source).partitions
        self._partitions = self._partitions or wanted
        if (found := len(self._mirror().partitions)) != wanted:
            raise MillweirError(
                f"the table {self._topic!r} has {found} partitions, but its worker's topic "
                f"{source!r} has {wanted}; use a table with partitions={wanted}"
            )

    def _mirror(self) -> Mirror:
        with self._lock:
            if self._opened is None:
                topic = self._clients.ensure_topic(
                    self._topic, self._partitions or 1, _TOPIC_CONFIG
                )
                config = self._clients.config(ResourceType.TOPIC, self._topic)
                if (policy := config["cleanup.policy"].value) != "compact":
                    raise MillweirError(
                        f"the topic {self._topic!r} has cleanup.policy={policy}, so it would "
                        "forget rows; set cleanup.policy=compact, or give the table another name"
                    )
                stale_after_s = int(config["delete.retention.ms"].value) / 1000
                self._opened = Mirror(self._clients, self._topic, topic, self._rows, stale_after_s)
            return self._opened

    def _whole(self) -> Mirror:
        with self._lock:
            mirror = self._mirror()
            if not self._follows_all:
                mirror.want(mirror.partitions)
                self._follows_all = True
        if not self._restored:
            mirror.catch_up(mirror.partitions)
            self._restored = True
        return mirror

    def _close(self) -> None:
        if self._opened:
            self._opened.close()


class _WrongValue(MillweirError):
    pass
