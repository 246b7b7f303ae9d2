"""Samples the node's traffic: its rates, and when each partition's records arrived.

It looks only at the partitions of topics that were written to since it last looked.
"""

from __future__ import annotations

from array import array
from collections import deque
from collections.abc import Callable
from functools import cache
from itertools import compress
from typing import NamedTuple

from millweir.server.metadata.image import Changes
from millweir.server.node.environment import Environment
from millweir.server.node.monitoring.arrivals import Arrivals
from millweir.server.node.monitoring.reports import Rates
from millweir.server.replica.replica import Replica
from millweir.server.replica.replicas import Replicas
from millweir.server.tasks import Steps

INTERVAL_MS = 2000
_SAMPLES = 300
_TOPICS_AT_ONCE = 500
_ARRIVAL_WORK = 4
"""Partitions that are written together merge their spans in the same sample."""
_NOTHING = (0, 0, 0, 0)


class _Sample(NamedTuple):
    time_ms: int
    topics: list[str]
    """Those that had traffic."""
    columns: list[array[float]]
    """For each figure of `Rates`, every topic's."""


class Flow:
    def __init__(self, env: Environment, replicas: Replicas) -> None:
        self._env = env
        self._replicas = replicas
        self.rates: dict[str, Rates] = {}
        """Of the topics that had traffic in the last interval."""
        self.started_ms = self._sampled_ms = env.clock.wall_ms()
        self._samples: deque[_Sample] = deque(maxlen=_SAMPLES)
        self._counted: dict[str, tuple[int, int, int, int]] = {}
        self._found_ends: dict[tuple[bytes, int], int] = {}
        self._arrivals: dict[tuple[bytes, int], Arrivals] = {}

    def on_image(self, changes: Changes) -> None:
        for topic in changes.deleted_topics:
            self._counted.pop(topic.name, None)
            for index in range(len(topic.partitions)):
                self._forget((topic.id, index))
        for key in changes.partitions:
            replica = self._replicas.by_id(*key)
            if replica is None:
                self._forget(key)
            elif not self._is_written(replica.topic) and replica.log.end_offset:
                self._found_ends.setdefault(key, replica.log.end_offset)

    def pause_ms(self) -> float:
        """Until the wall clock's next beat, so that the samples of all nodes line up."""
        return 1.5 * INTERVAL_MS - (self._env.clock.wall_ms() + INTERVAL_MS / 2) % INTERVAL_MS

    async def sample(self) -> None:
        now_ms, steps = self._env.clock.wall_ms(), Steps(self._env.clock)
        seconds = max(now_ms - self._sampled_ms, 1) / 1000
        by_topic: dict[str, Rates] = {}
        columns = [array("f") for _ in Rates._fields[1:]]
        for name in list(self._replicas.traffic):
            await steps.take()
            if (traffic := self._replicas.traffic.get(name)) is None:
                continue
            counts = (
                traffic.records_in,
                traffic.bytes_in,
                traffic.bytes_out,
                traffic.replicated_bytes,
            )
            before = self._counted.get(name, _NOTHING)
            if counts != before:
                self._counted[name] = counts
                rates = [(new - old) / seconds for new, old in zip(counts, before, strict=True)]
                by_topic[name] = Rates(now_ms, *rates[:3])
                for column, rate in zip(columns, rates, strict=False):
                    column.append(rate)
                if rates[1] or rates[3]:
                    await self._note_arrivals(name, now_ms, steps)
        self._samples.append(_Sample(now_ms, list(by_topic), columns))
        self.rates, self._sampled_ms = by_topic, now_ms

    async def history(self, sees_topic: Callable[[str], bool], steps: Steps) -> list[Rates]:
        """The sums over the viewer's topics: sums over all would give the others' rates away."""
        sees_topic, found = cache(sees_topic), []
        for sample in list(self._samples):
            is_seen: list[bool] = []
            for first in range(0, len(sample.topics), _TOPICS_AT_ONCE):
                topics = sample.topics[first : first + _TOPICS_AT_ONCE]
                is_seen += map(sees_topic, topics)
                await steps.take(len(topics))
            sums = (sum(compress(column, is_seen)) for column in sample.columns)
            found.append(Rates(sample.time_ms, *sums))
        return found

    def arrival_of(self, replica: Replica, offset: int) -> int | None:
        """None for a record that was here before the node started."""
        key = replica.topic_id, replica.index
        lately_ms = (self._sampled_ms + self._env.clock.wall_ms()) // 2
        if key in self._arrivals:
            return self._arrivals[key].time_of(offset, lately_ms)
        is_new = self._is_written(replica.topic) and offset >= self._found_ends.get(key, 0)
        return lately_ms if is_new else None

    def _is_written(self, topic: str) -> bool:
        traffic = self._replicas.traffic[topic]
        return bool(traffic.bytes_in or traffic.replicated_bytes)

    async def _note_arrivals(self, name: str, now_ms: int, steps: Steps) -> None:
        topic = self._env.image.topics[name]
        for index in range(len(topic.partitions)):
            await steps.take(_ARRIVAL_WORK)
            key = topic.id, index
            if (replica := self._replicas.by_id(*key)) is None:
                continue
            if key not in self._arrivals:
                if replica.log.end_offset == self._found_ends.get(key, 0):
                    continue
                self._arrivals[key] = Arrivals(self._found_ends.pop(key, 0))
            self._arrivals[key].note(replica.log.end_offset, self._sampled_ms, now_ms)

    def _forget(self, key: tuple[bytes, int]) -> None:
        self._found_ends.pop(key, None)
        self._arrivals.pop(key, None)
