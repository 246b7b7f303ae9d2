"""A worker's state: the partitions of its tables that it owns.

The local copy only ever holds what is committed. A handler's change is held here, where the next
handler of the key sees it, until the copy has read it back or the partition is given up.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from millweir.apps.backlog import Job
from millweir.apps.handling import Effects
from millweir.apps.message import IncomingRecord, OutgoingRecord
from millweir.apps.mirror import Mirror
from millweir.apps.table import Table
from millweir.failure import MillweirError


class TableChange(NamedTuple):
    record: OutgoingRecord
    cause: int
    """The offset of the record whose handler made it."""


@dataclass
class _Part:
    mirror: Mirror
    restoring: threading.Lock = field(default_factory=threading.Lock)
    restored: bool = False
    held: dict[bytes | None, TableChange] = field(default_factory=dict)
    written: deque[tuple[int, TableChange]] = field(default_factory=deque)


class TableState:
    def __init__(self, tables: Sequence[Table[Any]]) -> None:
        self._mirrors = {table._topic: table._mirror() for table in tables}
        self._parts: dict[tuple[str, int | None], _Part] = {}
        self._lock = threading.Lock()

    def take(self, partitions: Iterable[int]) -> None:
        for index in partitions:
            for name, mirror in self._mirrors.items():
                if index in mirror.partitions:
                    self._parts[name, index] = _Part(mirror)
                    mirror.want([index])

    def release(self, partitions: Iterable[int]) -> None:
        for index in partitions:
            for name in self._mirrors:
                if part := self._parts.pop((name, index), None):
                    part.mirror.unwant([index])

    def read(
        self, record: IncomingRecord, leaving: threading.Event
    ) -> dict[str, Callable[[], bytes | None]]:
        """Restores the partition first, on the handler's thread, so that polling goes on."""
        readers: dict[str, Callable[[], bytes | None]] = {}
        for name in self._mirrors:
            part = self._parts.get((name, record.partition))
            if part is None:
                raise MillweirError(
                    f"the topic {record.topic!r} has got more partitions than the table {name!r}, "
                    "so its keys have moved away from their state"
                )
            with part.restoring:
                if not part.restored:
                    part.mirror.catch_up([record.partition], leaving)
                    part.restored = True
            readers[name] = partial(self._value, part, record)
        return readers

    def hold(self, record: IncomingRecord, effects: Effects) -> None:
        with self._lock:
            for change in _changes(record, effects):
                if part := self._parts.get((change.record.topic, record.partition)):
                    part.held[record.key] = change

    def changes(self, jobs: Iterable[Job]) -> list[TableChange]:
        """The last change to each key."""
        last = {
            (change.record.topic, change.record.partition, change.record.key): change
            for job in jobs
            if job.effects
            for change in _changes(job.record, job.effects)
        }
        return list(last.values())

    def written(self, changes: list[TableChange], offsets: list[int]) -> None:
        with self._lock:
            for change, offset in zip(changes, offsets, strict=False):
                part = self._parts[change.record.topic, change.record.partition]
                part.written.append((offset, change))
            for (_, index), part in self._parts.items():
                assert index is not None
                while part.written and 0 <= part.written[0][0] < part.mirror.position(index):
                    _, change = part.written.popleft()
                    if part.held.get(change.record.key) == change:
                        del part.held[change.record.key]

    def _value(self, part: _Part, record: IncomingRecord) -> bytes | None:
        if change := part.held.get(record.key):
            return change.record.value
        with part.mirror.locked() as database:
            query = "SELECT value FROM rows WHERE key = ? AND partition = ?"
            row = database.execute(query, (record.key, record.partition)).fetchone()
        return None if row is None else row[0]


def _changes(record: IncomingRecord, effects: Effects) -> list[TableChange]:
    return [
        TableChange(OutgoingRecord(name, record.key, value, [], record.partition), record.offset)
        for name, value in effects.writes.items()
    ]
