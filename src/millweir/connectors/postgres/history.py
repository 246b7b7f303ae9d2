"""Finds a key's latest record in a table's own topic.

The keys are indexed in a temporary file, backwards from the topic's end and only as far as a
search has needed.
"""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Collection, Iterator
from itertools import repeat

import pyarrow as pa
import pyarrow.compute as pc

from millweir.client import records
from millweir.client.cluster import READ_COMMITTED, READ_UNCOMMITTED, Cluster
from millweir.client.errors import Refused
from millweir.client.ranges.fetching import FetchSettings, fetch
from millweir.client.ranges.loss import DataLoss
from millweir.client.ranges.offsets import Range, TopicIdPartition
from millweir.connectors.postgres.topics import Topic
from millweir.protocol.errors import ErrorCode

_FIRST_STEP, _MAX_STEP = 256, 1 << 17
_MAX_SEARCH_S = 60  # a transaction is open meanwhile
_NEAR = 64  # records that are cheaper to read past than to fetch again
_NOTE = """
    INSERT INTO latest VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE SET at = excluded.at
    WHERE excluded.at > at
"""


class History:
    """For one epoch, in which a key stays in one partition."""

    def __init__(self, cluster: Cluster, topic: Topic, first_own: list[int]) -> None:
        """From `first_own` on, each partition has only this run's records, committed or not."""
        self._cluster = cluster
        self._topic = topic
        self._first_own = first_own
        self._indexed: dict[int, range] = {}
        self._index = sqlite3.connect("")
        self._index.execute("PRAGMA journal_mode = OFF")
        self._index.execute("CREATE TABLE latest (key PRIMARY KEY, part, at) WITHOUT ROWID")
        self._is_denied = False

    def close(self) -> None:
        self._index.close()

    def latest(self, keys: Collection[bytes], starts: list[int]) -> Iterator[tuple[bytes, bytes]]:
        """The values of those that it finds, from the offsets `starts` on."""
        if self._is_denied:
            return
        try:
            yield from self._latest(keys, starts)
        except DataLoss:  # retention came first
            return
        except Refused as refusal:
            if refusal.code != ErrorCode.TOPIC_AUTHORIZATION_FAILED:
                raise
            self._is_denied = True

    def _latest(self, keys: Collection[bytes], starts: list[int]) -> Iterator[tuple[bytes, bytes]]:
        bounds = records.bounds(self._cluster, self._topic.name, READ_UNCOMMITTED)
        there = {
            part: range(max(offsets.start, starts[part]), offsets.stop)
            for part, offsets in bounds.items()
            if part < len(starts)
        }
        if len(there) < len(starts):  # one has no leader just now
            return
        for part, offsets in there.items():
            known = self._indexed.get(part)
            if known is None or known.stop < offsets.start:
                self._index.execute("DELETE FROM latest WHERE part = ?", [part])
                known = range(offsets.stop, offsets.stop)
            self._add(part, range(known.stop, offsets.stop))
            self._indexed[part] = range(known.start, offsets.stop)
        step, deadline = _FIRST_STEP, time.monotonic() + _MAX_SEARCH_S
        while len(places := self._places(keys)) < len(keys) and time.monotonic() < deadline:
            if not self._go_back(there, step):
                break
            step = min(4 * step, _MAX_STEP)
        for part in there:
            wanted = sorted(at for each, at in places if each == part and at in there[part])
            yield from self._values(part, wanted)

    def _go_back(self, there: dict[int, range], step: int) -> bool:
        """Returns whether anything was left."""
        left = [part for part in there if self._indexed[part].start > there[part].start]
        for part in left:
            known = self._indexed[part]
            start = max(known.start - step, there[part].start)
            self._add(part, range(start, known.start))
            self._indexed[part] = range(start, known.stop)
        return bool(left)

    def _add(self, part: int, offsets: range) -> None:
        for batch in self._read(part, offsets):
            batch = batch.select(["key", "offset"]).drop_null()
            keys, found = batch["key"].to_pylist(), batch["offset"].to_pylist()
            self._index.executemany(_NOTE, zip(keys, repeat(part), found))

    def _places(self, keys: Collection[bytes]) -> list[tuple[int, int]]:
        marks = ", ".join("?" * len(keys))
        query = f"SELECT part, at FROM latest WHERE key IN ({marks})"
        return self._index.execute(query, list(keys)).fetchall()

    def _values(self, part: int, wanted: list[int]) -> Iterator[tuple[bytes, bytes]]:
        while wanted:
            near = [at for at in wanted if at - wanted[0] < _NEAR]
            for batch in self._read(part, range(near[0], near[-1] + 1)):
                found = batch.filter(pc.is_in(batch["offset"], pa.array(near))).drop_null()
                yield from zip(found["key"].to_pylist(), found["value"].to_pylist(), strict=True)
            wanted = wanted[len(near) :]

    def _read(self, part: int, offsets: range) -> Iterator[pa.RecordBatch]:
        partition = TopicIdPartition(self._topic.name, part, bytes.fromhex(self._topic.id))
        own = self._first_own[part] if part < len(self._first_own) else 0
        earlier = Range(partition, offsets.start, min(offsets.stop, own))
        yield from fetch(self._cluster, earlier, FetchSettings(READ_COMMITTED))
        later = Range(partition, max(offsets.start, own), offsets.stop)
        yield from fetch(self._cluster, later, FetchSettings(READ_UNCOMMITTED))
