"""`spark.read`: the records between two bounds, fixed when Spark plans the query.

Spark plans a DataFrame of a Python source only once, also where a stream joins it in every
micro-batch. So within a stream, the last task goes on to what has come since.
"""

from collections.abc import Iterator

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql.datasource import DataSourceReader, InputPartition
from pyspark.sql.types import StructType

from millweir.client.cluster import EARLIEST, LATEST, Cluster
from millweir.client.ranges import loss
from millweir.client.ranges.offsets import Offsets, Range, list_offsets
from millweir.failure import MillweirError
from millweir.pipelines.source.bounds import Bound
from millweir.pipelines.source.settings import ReadSettings
from millweir.pipelines.source.task import Tasks


class _LastTask(InputPartition):
    def __init__(self, task: InputPartition, ends: Offsets) -> None:
        super().__init__(task.value)
        self.ends = ends


class BatchReader(DataSourceReader):
    def __init__(self, settings: ReadSettings, schema: StructType) -> None:
        if settings.start and settings.start.names(LATEST):
            raise MillweirError("a batch read cannot start at latest; did you mean readStream?")
        if settings.end and settings.end.names(EARLIEST):
            raise MillweirError("a batch read cannot end at earliest; change endingOffsets")
        if settings.group:
            raise MillweirError("the option group shows the lag of a stream; a batch read has none")
        self._settings = settings
        self._tasks = Tasks(settings, schema)

    def partitions(self) -> list[InputPartition]:
        with self._settings.brokers.connect() as cluster:
            ranges = bounded_ranges(cluster, self._settings)
            self._tasks.prepare(cluster, (each.partition for each in ranges))
            wanted = self._settings.selection.narrowed(cluster, ranges, self._settings.isolation)
            tasks = self._tasks.plan(cluster, wanted) or [InputPartition(None)]
        if self._settings.end is None or self._settings.end.everywhere == LATEST:
            tasks[-1] = _LastTask(tasks[-1], {each.partition: each.end for each in ranges})
        return tasks

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        yield from self._tasks.run(partition)
        if isinstance(partition, _LastTask) and _is_in_a_stream():
            yield from self._tasks.run(InputPartition(self._ranges_after(partition.ends)))

    def _ranges_after(self, ends: Offsets) -> list[Range]:
        settings = self._settings
        with settings.brokers.connect() as cluster:
            partitions = settings.subscription.existing(cluster)
            latest = list_offsets(cluster, dict.fromkeys(partitions, LATEST), settings.isolation)
        return [Range(each, ends.get(each, 0), latest[each], True) for each in partitions]


def _is_in_a_stream() -> bool:
    task = TaskContext.get()
    return bool(task and task.getLocalProperty("sql.streaming.queryId"))


def bounded_ranges(cluster: Cluster, settings: ReadSettings) -> list[Range]:
    partitions = settings.subscription.required(cluster)
    start = settings.start or Bound("startingOffsets", EARLIEST)
    end = settings.end or Bound("endingOffsets", LATEST)
    starts = start.resolve(cluster, partitions, settings.isolation)
    ends = end.resolve(cluster, partitions, settings.isolation)
    latest = list_offsets(cluster, dict.fromkeys(partitions, LATEST), settings.isolation)
    ranges = []
    for partition in partitions:
        first, last = starts[partition], ends[partition]
        if max(first, last) > latest[partition]:
            what = loss.beyond_the_end(partition, max(first, last), latest[partition])
            loss.report_loss(what, fail=settings.fail_on_data_loss)
        elif first > last and not start.is_time and start.at(partition) != EARLIEST:
            raise MillweirError(
                f"{start.option} ({first}) is after {end.option} ({last}) for {partition}"
            )
        from_earliest = start.at(partition) == EARLIEST
        ranges.append(Range(partition, first, min(last, latest[partition]), from_earliest))
    return ranges
