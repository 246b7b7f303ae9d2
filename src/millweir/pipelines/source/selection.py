"""The records that a batch read can leave out, since no condition of its query takes them.

A selection may hold more than the query wants, and never less: Spark still applies the conditions.
Timestamps need not rise with offsets, so a time can move a range's start but never its end.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec
import pyarrow as pa

from millweir.client.cluster import Cluster
from millweir.client.ranges.fetching import FetchSettings, fetch
from millweir.client.ranges.offsets import Range, list_offsets

END = 2**63
"""After every partition and every offset."""
_OFFSETS_WORTH_A_FETCH = 1000
_NOT_FOUND = -1


class Box(NamedTuple):
    """The records that are within all of these bounds. An end is not included."""

    first_partition: int = 0
    end_partition: int = END
    first_offset: int = 0
    end_offset: int = END
    since_ms: int = 0

    def overlap(self, other: Box) -> Box | None:
        box = Box(
            max(self.first_partition, other.first_partition),
            min(self.end_partition, other.end_partition),
            max(self.first_offset, other.first_offset),
            min(self.end_offset, other.end_offset),
            max(self.since_ms, other.since_ms),
        )
        is_empty = box.first_partition >= box.end_partition or box.first_offset >= box.end_offset
        return None if is_empty else box

    def covers(self, offsets: Range) -> bool:
        return self.first_partition <= offsets.partition.index < self.end_partition


@dataclass(frozen=True)
class Selection:
    boxes: tuple[Box, ...] = (Box(),)
    """A record is wanted if it is in any of them."""
    limit: int | None = None
    """Any this many values are enough."""

    @classmethod
    def from_text(cls, text: str | None) -> Selection:
        return msgspec.json.decode(text, type=cls) if text else cls()

    def as_text(self) -> str:
        return msgspec.json.encode(self).decode()

    def narrowed(self, cluster: Cluster, ranges: Sequence[Range], isolation: int) -> list[Range]:
        """Each range from its first wanted record to its last. The ranges' ends are fixed first."""
        starts: dict[int, dict[Range, int]] = {}
        for since in {box.since_ms for box in self.boxes}:
            boxes = [box for box in self.boxes if box.since_ms == since]
            asked = [each for each in ranges if any(box.covers(each) for box in boxes)]
            starts[since] = _first_since(cluster, asked, since, isolation)
        narrowed = []
        for each in ranges:
            spans = [
                (max(box.first_offset, starts[box.since_ms][each]), min(box.end_offset, each.end))
                for box in self.boxes
                if box.covers(each)
            ]
            if spans := [(start, end) for start, end in spans if start < end]:
                narrowed.append(replace(each, start=min(spans)[0], end=max(e for _, e in spans)))
        return narrowed

    def records(
        self, cluster: Cluster, ranges: Sequence[Range], settings: FetchSettings
    ) -> list[Iterator[pa.RecordBatch]]:
        """Those of each range, in order. With a limit, tombstones are left out."""
        left = self.limit

        def of(whole: Range) -> Iterator[pa.RecordBatch]:
            nonlocal left
            for piece in self._pieces(whole) if left != 0 else ():
                for records in fetch(cluster, piece, settings):
                    if left is None:
                        yield records
                        continue
                    values = records.filter(records["value"].is_valid())[:left]
                    left -= len(values)
                    yield values
                    if not left:
                        return

        return list(map(of, ranges))

    def _pieces(self, wanted: Range) -> list[Range]:
        """Without the longer stretches between the boxes' offsets."""
        pieces: list[Range] = []
        for box in sorted(self.boxes, key=lambda box: box.first_offset):
            start, end = max(box.first_offset, wanted.start), min(box.end_offset, wanted.end)
            if not box.covers(wanted) or start >= end:
                continue
            if pieces and start - pieces[-1].end < _OFFSETS_WORTH_A_FETCH:
                pieces[-1] = replace(pieces[-1], end=max(end, pieces[-1].end))
            else:
                pieces.append(replace(wanted, start=start, end=end))
        return pieces


def _first_since(
    cluster: Cluster, ranges: list[Range], time_ms: int, isolation: int
) -> dict[Range, int]:
    if not time_ms:  # which also takes the records that have no time
        return {each: each.start for each in ranges}
    found = list_offsets(cluster, {each.partition: time_ms for each in ranges}, isolation)
    return {
        each: each.end if (at := found[each.partition]) == _NOT_FOUND else max(at, each.start)
        for each in ranges
    }
