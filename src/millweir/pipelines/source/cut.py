"""Where a micro-batch ends when it may not take everything.

A batch that takes more of one partition's time than of another's moves the watermark past records
that are still to come, and Spark drops them. So the partitions are merged by time, and the batch
takes the first records of that merge. A record's time counts as the greatest timestamp up to it
in its partition: then the merge always advances, and it makes no record late that its own
partition would not.

The driver reads the timestamps itself. A broker's lookup by time is no substitute: it also finds
records before our start, aborted ones, and transaction markers, which carry the time of day.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from millweir.client.ranges.offsets import Offsets, Range, TopicIdPartition

Column: TypeAlias = NDArray[np.int64]
ReadTimes: TypeAlias = Callable[[Range], Iterator[tuple[Column, Column]]]
"""Gives the offsets and timestamps of a range's records, some at a time."""

_BEFORE_ALL = int(np.iinfo(np.int64).min)


def cut_in_proportion(ranges: Sequence[Range], limit: int) -> Offsets:
    shares = _shares({each.partition: each.size for each in ranges}, limit)
    return {each.partition: each.start + shares[each.partition] for each in ranges}


def _shares(sizes: Mapping[TopicIdPartition, int], limit: int) -> dict[TopicIdPartition, int]:
    """`limit` in all, in proportion to the sizes, or everything if that is less."""
    total = sum(sizes.values())
    if total <= limit:
        return dict(sizes)
    shares = {partition: size * limit // total for partition, size in sizes.items()}
    by_remainder = sorted(sizes, key=lambda partition: -(sizes[partition] * limit % total))
    for partition in by_remainder[: limit - sum(shares.values())]:
        shares[partition] += 1
    return shares


class _Ahead:
    """The offsets and timestamps of a partition's records from `start` to `read_to`."""

    def __init__(self, start: int) -> None:
        self.start = self.read_to = start
        self.offsets: Column = np.empty(0, np.int64)
        self.timestamps: Column = np.empty(0, np.int64)
        self.times: Column = np.empty(0, np.int64)

    @property
    def reached(self) -> int:
        return int(self.times[-1]) if len(self.times) else _BEFORE_ALL

    def read_on(self, wanted: Range, read: ReadTimes) -> None:
        some = next(read(Range(wanted.partition, self.read_to, wanted.end)), None)
        if some is None:
            self.read_to = wanted.end
            return
        offsets, timestamps = some
        self.read_to = int(offsets[-1]) + 1
        times = np.maximum(np.maximum.accumulate(timestamps), self.reached)
        self.offsets = np.concatenate([self.offsets, offsets])
        self.timestamps = np.concatenate([self.timestamps, timestamps])
        self.times = np.concatenate([self.times, times])

    def count_to(self, time: int) -> int:
        return int(np.searchsorted(self.times, time, side="right"))

    def take(self, count: int) -> int:
        """Forget the first records, and return the offset that follows them."""
        self.start = int(self.offsets[count]) if count < len(self.offsets) else self.read_to
        self.offsets, self.timestamps = self.offsets[count:], self.timestamps[count:]
        self.times = np.maximum.accumulate(self.timestamps)
        return self.start


class TimestampCut:
    """Keeps what it has read beyond one batch for the next: about one fetch for each partition."""

    def __init__(self, read: ReadTimes) -> None:
        self._read = read
        self._ahead: dict[TopicIdPartition, _Ahead] = {}

    def __call__(self, ranges: Sequence[Range], limit: int) -> Offsets:
        behind = [each for each in ranges if each.size > 0]
        if len(behind) < 2 or sum(each.size for each in behind) <= limit:
            self._ahead = {}
            return cut_in_proportion(ranges, limit)
        self._ahead = {each.partition: self._ahead_of(each) for each in behind}
        self._read_enough(behind, limit)
        ends = {each.partition: each.start for each in ranges}
        for partition, count in self._first_of_merge(limit).items():
            ends[partition] = self._ahead[partition].take(count)
        return ends

    def _ahead_of(self, wanted: Range) -> _Ahead:
        known = self._ahead.get(wanted.partition)
        usable = known and known.start == wanted.start and known.read_to <= wanted.end
        return known if known and usable else _Ahead(wanted.start)

    def _read_enough(self, ranges: Sequence[Range], limit: int) -> None:
        """Until no unread record can be among the first `limit` of the merge."""
        while unread := [each for each in ranges if self._ahead[each.partition].read_to < each.end]:
            slowest = min(unread, key=lambda each: self._ahead[each.partition].reached)
            ahead = self._ahead[slowest.partition]
            if sum(each.count_to(ahead.reached) for each in self._ahead.values()) >= limit:
                return
            ahead.read_on(slowest, self._read)

    def _first_of_merge(self, limit: int) -> dict[TopicIdPartition, int]:
        times = np.concatenate([ahead.times for ahead in self._ahead.values()])
        if len(times) <= limit:
            return {partition: len(ahead.times) for partition, ahead in self._ahead.items()}
        last = int(np.partition(times, limit - 1)[limit - 1])
        before = {partition: ahead.count_to(last - 1) for partition, ahead in self._ahead.items()}
        tied = {each: ahead.count_to(last) - before[each] for each, ahead in self._ahead.items()}
        shares = _shares(tied, limit - sum(before.values()))
        return {partition: before[partition] + shares[partition] for partition in before}
