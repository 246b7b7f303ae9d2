"""Divides ranges of offsets among Spark tasks, and runs one task.

A task costs tens of milliseconds, so small ranges share one. A partition is split only when an
option asks for it, since that gives up its order. One task merges a topic's partitions by time if
there are few records, or if a key may have records in several.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby

import pyarrow as pa
from pyspark.sql.datasource import InputPartition
from pyspark.sql.types import StructField, StructType, TimestampType

from millweir.client.admin.letter_topics import ensure_letter_topic
from millweir.client.cluster import Cluster
from millweir.client.ranges.offsets import Range, TopicIdPartition
from millweir.pipelines.source.columns import RecordColumns, TypedColumns
from millweir.pipelines.source.settings import ReadSettings
from millweir.pipelines.source.time_order import keys_have_moved, merged

_OFFSETS_WORTH_A_TASK = 20_000


def share_out(
    ranges: Sequence[Range], min_tasks: int, max_offsets: int | None
) -> list[list[Range]]:
    ranges = [each for each in ranges if each.size > 0]
    total = sum(each.size for each in ranges)
    if max_offsets is not None:
        ranges = [piece for each in ranges for piece in _split(each, -(-each.size // max_offsets))]
    if len(ranges) < min_tasks:
        ranges = [p for each in ranges for p in _split(each, -(-each.size * min_tasks // total))]
    wanted = max(min_tasks, -(-total // _OFFSETS_WORTH_A_TASK))
    if max_offsets is not None or wanted >= len(ranges):
        return [[each] for each in ranges]
    tasks: list[list[Range]] = [[] for _ in range(wanted)]
    loads = [(0, number) for number in range(wanted)]
    for each in sorted(ranges, key=lambda each: -each.size):
        load, lightest = loads[0]
        tasks[lightest].append(each)
        heapq.heapreplace(loads, (load + each.size, lightest))
    return [sorted(task, key=lambda each: each.partition) for task in tasks]


def _split(whole: Range, pieces: int) -> list[Range]:
    pieces = min(pieces, whole.size)
    edges = [whole.start + whole.size * piece // pieces for piece in range(pieces + 1)]
    return [replace(whole, start=edges[n], end=edges[n + 1]) for n in range(pieces)]


class _Merged(list[Range]):
    """Ranges that their task reads in the order of time."""


class Tasks:
    """The part of a reader that batches and streams share. Spark sends it to the executors."""

    def __init__(self, settings: ReadSettings, schema: StructType) -> None:
        self._columns: TypedColumns | RecordColumns
        self._names = schema.names
        self._time = "timestamp" if settings.values is None else "_timestamp"
        if settings.values is None:
            self._columns = RecordColumns(schema, settings.include_headers)
        else:
            if self._time not in schema.names:
                schema = StructType([*schema, StructField(self._time, TimestampType())])
            self._columns = TypedColumns(schema)
            settings = replace(settings, include_headers=True)  # one may name the value's schema
        self._settings = settings
        self._settled: set[TopicIdPartition] = set()

    def prepare(self, cluster: Cluster, partitions: Iterable[TopicIdPartition]) -> None:
        """On the driver, when a read starts."""
        if self._settings.history:
            self._settings.history.check(cluster)
        values, sources = self._settings.values, sorted({each.topic for each in partitions})
        if values and values.dead_letter_topic and sources:
            ensure_letter_topic(cluster, values.dead_letter_topic, sources)

    def plan(self, cluster: Cluster, ranges: Sequence[Range]) -> list[InputPartition]:
        settings, tasks = self._settings, []
        ranges = sorted(ranges, key=_place)
        if settings.selection.limit is not None:
            return [InputPartition(ranges)]
        if settings.merges is None and sum(each.size for each in ranges) <= _OFFSETS_WORTH_A_TASK:
            tasks, ranges = [ranges], []
        elif settings.merges is not False:
            topics = [list(each) for _, each in groupby(ranges, _topic)]
            tasks = [each for each in topics if self._needs_one_task(cluster, each)]
            ranges = list(chain.from_iterable(each for each in topics if each not in tasks))
        together = filter(None, (_Merged(each for each in task if each.size > 0) for task in tasks))
        shared = share_out(ranges, settings.min_tasks, settings.max_task_offsets)
        return [InputPartition(task) for task in (*together, *shared)]

    def _needs_one_task(self, cluster: Cluster, topic: list[Range]) -> bool:
        filled, partitions = [each for each in topic if each.size > 0], set(map(_place, topic))
        if len(filled) < 2:
            return False
        if self._settings.merges:
            return True
        if partitions <= self._settled:
            return False
        if keys_have_moved(cluster, filled, self._settings.fetching):
            return True
        self._settled |= partitions
        return False

    def run(self, task: InputPartition) -> Iterator[pa.RecordBatch]:
        if task.value is None:  # Spark makes up one task for a batch read that plans none
            return
        with self._settings.brokers.connect() as cluster:
            topics = sorted({each.partition.topic for each in task.value})
            rows = self._columns.for_task(cluster, self._settings, topics)
            fetched = self._settings.selection.records(cluster, task.value, self._settings.fetching)
            partitions = [
                map(partial(rows, each.partition), records)
                for each, records in zip(task.value, fetched, strict=True)
            ]
            is_merged = isinstance(task.value, _Merged) and len(partitions) > 1
            for some in merged(partitions, self._time) if is_merged else chain(*partitions):
                yield some.select(self._names)


def _place(each: Range) -> TopicIdPartition:
    return each.partition


def _topic(each: Range) -> str:
    return each.partition.topic
