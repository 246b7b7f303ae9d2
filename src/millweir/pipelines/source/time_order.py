"""Reads several partitions as one, in the order of their timestamps.

Once a topic has got more partitions, a key's older records may be in one and its newer ones in
another, and a sink that keeps a key's last row needs them in order. A row's time counts as the
greatest timestamp up to it in its partition, so each partition keeps its own order.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from millweir.client.cluster import Cluster
from millweir.client.ranges.fetching import FetchSettings, fetch
from millweir.client.ranges.offsets import Range

_KEYS_A_PARTITION = 200
_TIME = "millweir time"


def merged(partitions: Sequence[Iterator[pa.RecordBatch]], time: str) -> Iterator[pa.RecordBatch]:
    """By the column `time`. It holds one fetch of each partition."""
    unread = dict(enumerate(_with_times(each, time) for each in partitions))
    waiting: dict[int, pa.RecordBatch] = {}
    while True:
        for number in [each for each in unread if each not in waiting]:
            if (rows := next(unread[number], None)) is None:
                del unread[number]
            else:
                waiting[number] = rows
        if not waiting:
            return
        horizon, due = min(rows[_TIME][-1].as_py() for rows in waiting.values()), []
        for number in sorted(waiting):
            rows = waiting.pop(number)
            count = pc.less_equal(rows[_TIME], horizon).true_count
            due.append(rows[:count])
            if count < len(rows):
                waiting[number] = rows[count:]
        yield from pa.Table.from_batches(due).sort_by(_TIME).drop_columns(_TIME).to_batches()


def _with_times(partition: Iterator[pa.RecordBatch], time: str) -> Iterator[pa.RecordBatch]:
    reached = -1
    for rows in filter(len, partition):
        timestamps = rows[time].cast(pa.int64()).fill_null(-1)
        times = pc.cumulative_max(timestamps, start=reached)
        reached = times[-1].as_py()
        yield rows.append_column(_TIME, times)


def keys_have_moved(cluster: Cluster, ranges: Sequence[Range], settings: FetchSettings) -> bool:
    """Whether the first keys of one topic's ranges lie where fewer partitions would put them.

    It knows the partitioners of the Java client and of librdkafka.
    """
    from confluent_kafka import consistent, murmur2

    count = len(cluster.topic(ranges[0].partition.topic).partitions)
    settings = replace(settings, include_headers=False, skips_damage=True)
    places = []
    for each in ranges:
        if (first := next(fetch(cluster, each, settings), None)) is not None:
            keys = first["key"].drop_null().unique()[:_KEYS_A_PARTITION].to_pylist()
            places += [(key, each.partition.index) for key in keys if key]

    def explains(partitioner: Callable[[bytes, int], int], counts: range) -> bool:
        return all(any(partitioner(key, n) == index for n in counts) for key, index in places)

    if any(explains(each, range(count, count + 1)) for each in (murmur2, consistent)):
        return False
    return any(explains(each, range(count, 0, -1)) for each in (murmur2, consistent))
