"""A backup point: the cluster's metadata, and how far each partition reaches.

There is one, which each newer one replaces by compare-and-swap. It is written only once the bucket
holds all that it names. A restore swaps it too, so the cluster before can write no other.
"""

import msgspec

from millweir.buckets.bucket import Bucket
from millweir.history.framing import frame, unframe

POINT_KEY = "backup/point"
VERSION = 1
EMPTY = -2
_KIND = b"MWBP"


class Reach(msgspec.Struct, frozen=True, array_like=True, gc=False):
    end: int = 0
    stable: int = 0
    """The last stable offset. Compaction stays below it for as long as this point is the newest."""
    last_epoch: int = -1
    """The leader epoch of the record before `end`, or `EMPTY` if the partition starts there."""
    stale_ms: int = -1
    """For a partition that was offline: the time of the last point that had it, or else 0."""

    @property
    def is_stale(self) -> bool:
        return self.stale_ms >= 0


class Point(msgspec.Struct, frozen=True):
    cluster_id: str
    generation: int
    """Of the cluster that may write the next one."""
    taken_ms: int
    metadata: bytes
    """A snapshot of the metadata image, with the users' salted credentials."""
    defaults: dict[str, str]
    """The topics' defaults that the controller had from its command line or its file."""
    reaches: dict[bytes, list[Reach]]
    """By topic id and partition. A topic that is not copied has none, and one made after the cut
    is left out."""
    max_lag_ms: int = 60_000
    """The cluster's `remote.storage.max.lag.ms`, which is how often a node reads `cluster.json`."""

    def reach(self, topic_id: bytes, index: int) -> Reach:
        reaches = self.reaches.get(topic_id, ())
        return reaches[index] if index < len(reaches) else Reach()


def read_point(bucket: Bucket) -> tuple[Point, str] | None:
    """With its version, for `swap_point`."""
    found = bucket.get(POINT_KEY)
    return found and (unframe(_KIND, VERSION, Point, found.data, POINT_KEY), found.version)


def swap_point(bucket: Bucket, point: Point, expected: str | None) -> str | None:
    """As `Bucket.swap`."""
    return bucket.swap(POINT_KEY, frame(_KIND, VERSION, point), expected)
