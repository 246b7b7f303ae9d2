"""The records that a sink has fetched and not yet applied, in one order over all partitions."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from millweir.client.cluster import Cluster
from millweir.client.ranges.fetching import FetchSettings, fetch
from millweir.client.ranges.offsets import Offsets, Range, TopicIdPartition
from millweir.formats.changes.generation import in_order, reached

MAX_BYTES = 32 << 20
PARTITION = "partition"


class Backlog:
    def __init__(self, cluster: Cluster, settings: FetchSettings, start: Offsets) -> None:
        self._cluster = cluster
        self._settings = settings
        self._fetched = dict(start)
        self._goal = dict(start)
        self._waiting: dict[TopicIdPartition, pa.Table] = {}
        self._open: Callable[[pa.Table], pa.Table] | None = None

    def open_with(self, open: Callable[[pa.Table], pa.Table]) -> None:
        """From now on the records are changes, and have the columns that `open` gives them."""
        if self._open is None:
            self._open = open
            self._waiting = {partition: open(each) for partition, each in self._waiting.items()}

    def fill(self, goal: Offsets) -> None:
        """Always from the partition that is furthest behind. A new one is due from offset 0."""
        self._goal, self._fetched = goal, dict.fromkeys(goal, 0) | self._fetched
        sources = {
            each: fetch(self._cluster, Range(each, self._fetched[each], end), self._settings)
            for each, end in goal.items()
            if self._fetched[each] < end
        }
        for partition in [each for each in sources if each not in self._waiting]:
            self._fetch(partition, sources)
        places = {each: reached(self._waiting[each]) for each in sources}
        while sources and sum(each.nbytes for each in self._waiting.values()) < MAX_BYTES:
            partition = min(sources, key=places.__getitem__)
            if (records := self._fetch(partition, sources)) is not None:
                places[partition] = max(places[partition], reached(records))

    def due(self) -> pa.Table | None:
        """Those that no record which is yet to be fetched must precede, or None."""
        if not self._waiting:
            return None
        unfinished = [self._fetched[each] < self._goal[each] for each in self._waiting]
        return in_order(list(self._waiting.values()), unfinished)

    def done_after(self, records: pa.Table | None = None) -> Offsets:
        """Where each partition goes on, once these first records have been applied."""
        rest = self._without(records)
        return self._fetched | {each: left["offset"][0].as_py() for each, left in rest.items()}

    def remove(self, records: pa.Table) -> None:
        self._waiting = self._without(records)

    def batches(self, goal: Offsets) -> Iterator[pa.Table]:
        while True:
            self.fill(goal)
            if (records := self.due()) is None:
                return
            yield records
            self.remove(records)

    def _without(self, records: pa.Table | None) -> dict[TopicIdPartition, pa.Table]:
        counted = [] if records is None else pc.value_counts(records[PARTITION]).to_pylist()
        counts = {each["values"]: each["counts"] for each in counted}
        rest = {each: left[counts.get(each.index, 0) :] for each, left in self._waiting.items()}
        return {each: left for each, left in rest.items() if len(left)}

    def _fetch(
        self, partition: TopicIdPartition, sources: dict[TopicIdPartition, Iterator[pa.RecordBatch]]
    ) -> pa.Table | None:
        if (fetched := next(sources[partition], None)) is None:
            self._fetched[partition] = self._goal[partition]
            del sources[partition]
            return None
        self._fetched[partition] = fetched["offset"][-1].as_py() + 1
        records = pa.table(fetched).append_column(
            PARTITION, pa.repeat(partition.index, len(fetched))
        )
        records = self._open(records) if self._open else records
        before = self._waiting.get(partition)
        self._waiting[partition] = (
            records if before is None else pa.concat_tables([before, records])
        )
        return records
