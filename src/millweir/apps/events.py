"""Event sourcing: an aggregate's state is computed from its events in a topic."""

import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, TypeVar

import msgspec
from confluent_kafka import murmur2

from millweir.apps.clients import Clients, TopicInfo, log
from millweir.apps.event_index import FORMAT, Append, EventIndex, latest, read_append, winner
from millweir.apps.message import (
    IncomingRecord,
    Message,
    OutgoingRecord,
    Reject,
    decoder,
    key_bytes,
)
from millweir.apps.mirror import Mirror
from millweir.failure import MillweirError

E = TypeVar("E")
S = TypeVar("S")

_SNAPSHOT_EVERY = 100


class Conflict(MillweirError):
    """The aggregate is not at the expected version. Load it again, and decide again."""


class EventStore(Generic[E, S]):
    """The aggregates of one topic. `App.event_store` makes one."""

    def __init__(
        self,
        clients: Clients,
        topic: str,
        events: Any,
        state: type[S],
        apply: Callable[[S, E], S],
        partitions: int,
        partitioner: Callable[[str, int], int] | None,
        snapshot_version: int,
    ) -> None:
        self._clients = clients
        self._topic = topic
        self._decode = decoder(events)
        self._state = state
        self._apply = apply
        self._partitions = partitions
        self._partitioner = partitioner
        self._model = f"{state.__qualname__}:{snapshot_version}"
        self._takes_snapshots = True
        self._lock = threading.Lock()
        self._opened: Mirror | None = None

    def __repr__(self) -> str:
        return f"<EventStore {self._topic}>"

    def append(self, id: str, *events: E, expected_version: int) -> int:
        """Append all the events or none, and return the new version. A new aggregate is at 0.

        Of several appends that expect the same version one succeeds, and the rest raise `Conflict`.
        """
        if not events:
            raise MillweirError("append needs at least one event")
        key, partition = key_bytes(id), self._partition(id)
        append = Append(FORMAT, uuid.uuid4().hex, expected_version, list(map(self._encode, events)))
        mirror = self._mirror()
        if self._version(key) < expected_version:
            mirror.catch_up([partition])
        if self._version(key) == expected_version:
            record = OutgoingRecord(self._topic, key, msgspec.json.encode(append), [], partition)
            self._clients.write(record)
            with mirror.locked() as database:
                mirror.wait(lambda: winner(database, key, expected_version))
                if winner(database, key, expected_version) == append.id:
                    return expected_version + len(events)
        raise Conflict(f"{id!r} is at version {self._version(key)}, not {expected_version}")

    def load(self, id: str, *, at: datetime | None = None) -> tuple[S, int]:
        """The aggregate's state and version: now, or as it was at a past time."""
        key, partition = key_bytes(id), self._partition(id)
        until_ms = 2**62 if at is None else _milliseconds(at)
        mirror = self._mirror()
        mirror.catch_up([partition])
        with mirror.locked() as database:
            [version] = database.execute(
                "SELECT version FROM events WHERE key = ? AND time <= ? ORDER BY 1 DESC LIMIT 1",
                (key, until_ms),
            ).fetchone() or [0]
            snapshot = database.execute(
                "SELECT version, state FROM snapshots WHERE key = ? AND model = ? AND version <= ? "
                "ORDER BY 1 DESC LIMIT 1",
                (key, self._model, version),
            ).fetchone()
            start, state = self._restore(snapshot)
            events = database.execute(
                "SELECT version, event FROM events WHERE key = ? AND version > ? AND version <= ? "
                "ORDER BY 1",
                (key, start, version),
            ).fetchall()
        for number, data in events:
            try:
                event = self._decode(data)
            except Reject as error:
                raise MillweirError(f"event {number} of {id!r}: {error}") from None
            state = self._apply(state, event)
            if state is None:
                raise MillweirError("an event store's apply function must return the state")
            if number % _SNAPSHOT_EVERY == 0 and self._takes_snapshots:
                self._snapshot(key, partition, number, state)
        return state, version

    def _restore(self, snapshot: tuple[int, bytes] | None) -> tuple[int, S]:
        if snapshot:
            with suppress(msgspec.DecodeError):  # the type has changed since
                return snapshot[0], msgspec.json.decode(snapshot[1], type=self._state)
        return 0, self._state()

    def _snapshot(self, key: bytes, partition: int, version: int, state: S) -> None:
        try:
            data = msgspec.json.encode(state)
            self._takes_snapshots = msgspec.json.decode(data, type=self._state) == state
        except (TypeError, ValueError, msgspec.DecodeError):
            self._takes_snapshots = False
        if not self._takes_snapshots:
            log.warning("%s takes no snapshots: its state does not survive JSON", self._topic)
            return
        with self._mirror().locked() as database, database:
            row = key, self._model, version, partition, data
            database.execute("REPLACE INTO snapshots VALUES (?, ?, ?, ?, ?)", row)

    def _encode(self, event: E) -> msgspec.Raw:
        try:
            data = msgspec.json.encode(event)
            self._decode(data)  # events are for ever, so one that cannot be read must not get in
        except (TypeError, ValueError, Reject) as error:
            raise MillweirError(f"{event!r} is no event of {self._topic!r}: {error}") from None
        return msgspec.Raw(data)

    def _version(self, key: bytes) -> int:
        with self._mirror().locked() as database:
            return latest(database, key)[0]

    def _partition(self, id: str) -> int:
        if self._partitioner is None:
            return murmur2(key_bytes(id), self._partitions)
        partition = self._partitioner(id, self._partitions)
        if partition not in range(self._partitions):
            raise MillweirError(
                f"the partitioner put {id!r} in partition {partition!r}, "
                f"but {self._topic!r} has only 0 to {self._partitions - 1}"
            )
        return partition

    def _messages(self, record: IncomingRecord, leaving: threading.Event) -> list[Message[E]]:
        """For a worker: the record's events, or none if another append came first."""
        append = read_append(record)
        mirror = self._mirror()
        mirror.reach({record.partition: record.offset + 1}, leaving)
        with mirror.locked() as database:
            if winner(database, record.key, append.after) != append.id:
                return []
        return [
            record.message(self._decode(bytes(event)), f"{append.id}:{number}")
            for number, event in enumerate(append.events)
        ]

    def _create(self) -> TopicInfo:
        config = {"message.timestamp.type": "LogAppendTime"}
        topic = self._clients.history_topic(self._topic, self._partitions, config)
        if topic.partitions != self._partitions:
            raise MillweirError(
                f"the topic {self._topic!r} has {topic.partitions} partitions, not "
                f"{self._partitions}; an aggregate must stay in its partition, so they must agree"
            )
        return topic

    def _mirror(self) -> Mirror:
        with self._lock:
            if self._opened is None:
                self._opened = Mirror(self._clients, self._topic, self._create(), EventIndex())
                self._opened.want(self._opened.partitions)
                # Until a partition is resumed, the index may be that of an earlier topic.
                self._opened.reach(dict.fromkeys(self._opened.partitions, 0))
            return self._opened

    def _close(self) -> None:
        if self._opened:
            self._opened.close()


def _milliseconds(time: datetime) -> int:
    if time.utcoffset() is None:
        raise MillweirError(f"the time {time} needs a time zone, as in datetime.now(UTC)")
    return (time - datetime.fromtimestamp(0, UTC)) // timedelta(milliseconds=1)
