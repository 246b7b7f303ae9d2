"""The committed records of one topic between two limits, which are fixed when it is made.

Timestamps may be out of order. So a time picks records by their own timestamps, and an end in time
is no reason to stop fetching.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta
from numbers import Integral
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from millweir.client.brokers import Brokers
from millweir.client.cluster import EARLIEST, LATEST, READ_COMMITTED
from millweir.client.points import Point, now_ms
from millweir.client.ranges.fetching import FetchSettings, fetch
from millweir.client.ranges.history import History
from millweir.client.ranges.offsets import Range, TopicIdPartition, list_offsets
from millweir.client.ranges.subscription import Subscription
from millweir.failure import MillweirError
from millweir.protocol.names import topic_name_problem

Limit: TypeAlias = str | int | date | timedelta | None

_PLACES = 8
"""A sample comes from about so many places, and from both ends of every partition."""


class Span:
    def __init__(
        self,
        brokers: Brokers,
        topic: str,
        start: Limit,
        end: Limit,
        *,
        skip_lost: bool,
        history: History | None = None,
    ) -> None:
        if problem := topic_name_problem(topic):
            raise MillweirError(problem)
        self.topic = topic
        self._brokers = brokers
        self._fetching = FetchSettings(
            include_headers=True, fail_on_data_loss=not skip_lost, history=history
        )
        self._start, self._end = _point(start, "start"), _point(end, "end")
        if self._start.kind == self._end.kind and self._start.number > self._end.number >= 0:
            raise MillweirError(f"start ({start}) is after end ({end})")
        with brokers.connect() as cluster:
            partitions = Subscription((topic,)).required(cluster)
            if history:
                history.check(cluster)

            def offsets(at: int) -> dict[TopicIdPartition, int]:
                return list_offsets(cluster, dict.fromkeys(partitions, at), READ_COMMITTED)

            first, last = offsets(EARLIEST), offsets(LATEST)
            timed = offsets(self._start.number) if self._start.kind == "time" else {}
        self._whole = [Range(each, first[each], last[each]) for each in partitions]
        self._ranges = []
        for each in partitions:
            begin = timed.get(each, _offset(self._start, first[each], last[each]))
            stop = min(_offset(self._end, first[each], last[each]), last[each])
            if 0 <= begin < stop:  # a time after every record has the offset -1
                from_earliest = self._start.kind != "offset" or self._start.number < 0
                self._ranges.append(Range(each, begin, stop, from_earliest))

    def records(self) -> Iterator[tuple[TopicIdPartition, pa.RecordBatch]]:
        for partition, fetched in self._fetched(self._ranges, self._fetching):
            if len(records := self._in_time(fetched)):
                yield partition, records

    def sample(self, size: int | None) -> Iterator[pa.RecordBatch]:
        """About `size` records from all over the span, or all of them if `size` is None.

        They may lie outside its times. An empty span gives a few records of the whole topic.
        """
        ranges = self._ranges
        if not ranges:
            ranges, size = [each for each in self._whole if each.size], 1000
        if size is not None and sum(each.size for each in ranges) > size:
            ranges = spread(ranges, size, places=max(2, _PLACES // len(ranges)))
        # The read itself stops at records that are lost.
        lenient = [replace(each, from_earliest=True) for each in ranges]
        fetching = replace(self._fetching, skips_damage=True)
        return (records for _, records in self._fetched(lenient, fetching))

    def _fetched(
        self, ranges: list[Range], settings: FetchSettings
    ) -> Iterator[tuple[TopicIdPartition, pa.RecordBatch]]:
        with self._brokers.connect() as cluster:
            for each in ranges:
                for records in fetch(cluster, each, settings):
                    yield each.partition, records

    def _in_time(self, records: pa.RecordBatch) -> pa.RecordBatch:
        for point, compare in ((self._start, pc.greater_equal), (self._end, pc.less)):
            if point.kind == "time":
                kept = compare(records["timestamp"].cast(pa.int64()), point.number * 1000)
                records = records if kept.true_count == len(records) else records.filter(kept)
        return records


def _point(limit: Limit, name: str) -> Point:
    if isinstance(limit, timedelta):
        return Point("time", max(now_ms() - abs(limit) // timedelta(milliseconds=1), 0))
    if isinstance(limit, date):
        return Point.parse(limit.isoformat(), name)
    if limit is None or isinstance(limit, str | Integral):
        return Point.parse(name if limit is None else str(limit), name)
    raise MillweirError(f"{name} takes a datetime, a timedelta, an offset or text, not {limit!r}")


def _offset(point: Point, first: int, last: int) -> int:
    if point.kind == "offset":
        return point.number if point.number >= 0 else max(last + point.number, first)
    return first if point.kind == "start" else last


def spread(ranges: list[Range], size: int, places: int) -> list[Range]:
    """A sample of about `size` offsets, from `places` in each range that include both its ends."""
    pieces = []
    for whole in ranges:
        share = -(-size // (places * len(ranges)))
        if whole.size <= places * share:
            pieces.append(whole)
        else:
            starts = (whole.start + (whole.size - share) * n // (places - 1) for n in range(places))
            pieces += [replace(whole, start=start, end=start + share) for start in starts]
    return pieces
