"""Dead letters: copies of records that did not parse, with their offset and cause in headers.

Spark may read a range again: for a retried task, a replayed batch or a second action. So a letter
that is among the topic's latest is not written twice. It is written before the task ends, so none
is lost.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from millweir.client.admin.letter_topics import ensure_letter_topic
from millweir.client.cluster import EARLIEST, LATEST, Cluster
from millweir.client.producer import ArrowProducer, ProducerSettings
from millweir.client.ranges.fetching import FetchSettings, fetch
from millweir.client.ranges.offsets import Range, TopicIdPartition, list_offsets
from millweir.client.ranges.subscription import Subscription
from millweir.failure import MillweirError
from millweir.protocol.names import DEAD_LETTER_HEADER
from millweir.records.arrow import HEADERS_TYPE

_REMEMBERED = 100_000
_LETTER = pa.schema({"key": pa.binary(), "value": pa.binary(), "headers": HEADERS_TYPE})


class Misfit(MillweirError):
    def __init__(self, what: str, way_out: str) -> None:
        super().__init__(f"{what}; {way_out}")
        self.what = what


class DeadLetterProducer:
    def __init__(self, cluster: Cluster, settings: FetchSettings, topic: str) -> None:
        self._cluster = cluster
        self._settings = replace(settings, include_headers=True)
        self._topic = topic
        self._sources: set[str] = set()

    def send(
        self, partition: TopicIdPartition, records: pa.RecordBatch, causes: dict[int, str]
    ) -> None:
        """`causes` has the records to send, by their position."""
        letters = records.take(list(causes)).select([*_LETTER.names, "offset"]).to_pylist()
        for letter, cause in zip(letters, causes.values(), strict=True):
            facts = {
                "topic": partition.topic,
                "partition": partition.index,
                "offset": letter["offset"],
                "message": cause,
            }
            letter["headers"] = (letter["headers"] or []) + [
                {"key": DEAD_LETTER_HEADER + name, "value": str(fact).encode()}
                for name, fact in facts.items()
            ]
        if new := [each for each in letters if _identity(each) not in self._written]:
            self._prepare(partition.topic)
            self._producer.send(self._topic, pa.Table.from_pylist(new, _LETTER))
            self._producer.flush()

    def _prepare(self, source: str) -> None:
        """The topic may be gone since the job's start, and a pattern may find new sources."""
        if source not in self._sources:
            ensure_letter_topic(self._cluster, self._topic, [source])
            self._sources.add(source)

    @cached_property
    def _producer(self) -> ArrowProducer:
        return ArrowProducer(self._cluster, ProducerSettings())

    @cached_property
    def _written(self) -> set[tuple[object, ...]]:
        return set(map(_identity, self._latest_letters()))

    def _latest_letters(self) -> Iterable[dict[str, Any]]:
        cluster, isolation = self._cluster, self._settings.isolation
        settings = replace(self._settings, skips_damage=True)
        partitions = Subscription((self._topic,)).existing(cluster)
        first = list_offsets(cluster, dict.fromkeys(partitions, EARLIEST), isolation)
        last = list_offsets(cluster, dict.fromkeys(partitions, LATEST), isolation)
        for partition, end in last.items():
            start = max(first[partition], end - _REMEMBERED // len(partitions))
            for records in fetch(cluster, Range(partition, start, end, True), settings):
                yield from records.select(_LETTER.names).to_pylist()


def set_aside(
    letters: DeadLetterProducer | None,
    partition: TopicIdPartition,
    records: pa.RecordBatch,
    causes: dict[int, str],
    way_out: str,
) -> None:
    """Without a dead-letter topic, the first record that did not fit is an error."""
    if not causes:
        return
    if letters is None:
        first = min(causes)
        raise Misfit(
            f"at offset {records['offset'][first]} of {partition}, {causes[first]}", way_out
        )
    letters.send(partition, records, causes)


def _identity(letter: dict[str, Any]) -> tuple[object, ...]:
    """The contents count too: a re-created topic uses the same offsets again."""
    facts = (header["value"] for header in (letter["headers"] or [])[-4:])
    return *facts, hash((letter["key"], letter["value"]))
