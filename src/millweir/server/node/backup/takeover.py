"""What a restore finds in the bucket, and how it shuts the old cluster out of it.

A takeover raises the generation in `cluster.json`, then in the point, then in the manifest of every
partition of that point. Each is a compare-and-swap, so a write that the old cluster has under way
either comes first and is seen, or fails. Of two restores, the one with the later generation wins.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from random import Random
from typing import Any, NamedTuple, Protocol, TypeVar

from msgspec.structs import replace

from millweir.buckets.bucket import Bucket
from millweir.buckets.opening import require_conditional_writes
from millweir.failure import MillweirError
from millweir.history.folder import Folder
from millweir.history.manifest import Manifest
from millweir.history.names import PROBES
from millweir.history.owner import Owner, read_owner, swap_owner
from millweir.history.point import EMPTY, Point, read_point, swap_point
from millweir.server.metadata.image import ClusterImage, Topic

T = TypeVar("T")


class RunAll(Protocol):
    """Like `map`, and maybe on several threads."""

    def __call__(self, job: Callable[[Any], T], items: Iterable[Any], /) -> Iterator[T]: ...


class Part(NamedTuple):
    """One partition, as far as it can be restored."""

    topic: Topic
    folder: Folder
    manifest: Manifest
    version: str | None
    end: int
    stale_ms: int
    """As in `Reach`."""
    is_copied: bool
    is_short: bool
    """Whether the bucket lacks records that the point names."""

    @property
    def name(self) -> str:
        return f"{self.topic.name}-{self.folder.partition}"


class Backup(NamedTuple):
    point: Point
    image: ClusterImage
    """As it was in the point, with its generation."""
    parts: list[Part]


def look(bucket: Bucket, run_all: RunAll = map) -> Backup:
    """Reads and checks the point and every manifest, and changes nothing."""
    point, _ = _point(bucket, _owner(bucket)[0])
    image = _image(point)

    def read(place: tuple[Topic, int]) -> Part:
        return _part(bucket, point, image, *place)

    return Backup(point, image, list(run_all(read, _places(image))))


def take_over(bucket: Bucket, random: Random, run_all: RunAll = map) -> Backup:
    """The result's point has the new generation."""
    require_conditional_writes(bucket, PROBES)
    old, version = _owner(bucket)
    owner = Owner(old.cluster_id, old.generation + 1, f"{random.getrandbits(64):016x}")
    while swap_owner(bucket, owner, version) is None:  # A running cluster writes it too.
        found, version = _owner(bucket)
        if (found.cluster_id, found.generation) != (old.cluster_id, old.generation):
            raise overtaken(bucket)
    while True:
        point, version = _point(bucket, owner)
        if point.generation > owner.generation:
            raise overtaken(bucket)
        point = replace(point, generation=owner.generation)
        if swap_point(bucket, point, version):
            break
    image = _image(point)

    def fence(place: tuple[Topic, int]) -> Part:
        while True:
            part = _part(bucket, point, image, *place)
            old = part.manifest
            if old.generation > point.generation:
                raise overtaken(bucket)
            # Its position was one of the old metadata log.
            new = replace(old, generation=point.generation, position=0, revision=old.revision + 1)
            if version := part.folder.swap(new, part.version):
                return part._replace(manifest=new, version=version)

    return Backup(point, image, list(run_all(fence, _places(image))))


def require_still_taken(bucket: Bucket, point: Point) -> None:
    if _owner(bucket)[0].generation != point.generation:
        raise overtaken(bucket)


def overtaken(bucket: Bucket) -> MillweirError:
    return MillweirError(
        f"another restore has taken over {bucket.url}; use its cluster, or stop that and run this "
        "restore again"
    )


def _owner(bucket: Bucket) -> tuple[Owner, str]:
    if (found := read_owner(bucket)) is None:
        raise MillweirError(
            f"there is no cluster at {bucket.url}; pass its remote.storage.url as --from"
        )
    return found


def _point(bucket: Bucket, owner: Owner) -> tuple[Point, str]:
    found = read_point(bucket)
    if found is None or found[0].cluster_id != owner.cluster_id:
        raise MillweirError(
            f"cluster {owner.cluster_id} has no backup point at {bucket.url}; if it still runs, "
            "its controller's log says why"
        )
    return found


def _image(point: Point) -> ClusterImage:
    image = ClusterImage()
    image.apply([point.metadata])
    return image


def _places(image: ClusterImage) -> list[tuple[Topic, int]]:
    return [(each, n) for each in image.topics.values() for n in range(len(each.partitions))]


def _part(bucket: Bucket, point: Point, image: ClusterImage, topic: Topic, index: int) -> Part:
    folder, reach = Folder(bucket, topic.id, index), point.reach(topic.id, index)
    manifest, version = folder.manifest() or (None, None)
    if manifest is None or manifest.is_deleted or manifest.generation < image.generation:
        generation, revision = (manifest.generation, manifest.revision) if manifest else (0, 0)
        manifest = Manifest(topic.name, topic.id, index, generation, 0, revision=revision)
    if reach.last_epoch == EMPTY and manifest.start < reach.end:
        manifest = replace(manifest, start=reach.end, chain=(), epochs=())
    is_copied, end, is_short = point.reaches.get(topic.id) != [], manifest.end, False
    if is_copied and reach.stale_ms != 0:
        # After an unclean election, a later epoch has other records below the point's offset.
        later = (first for epoch, first in manifest.epochs if epoch > reach.last_epoch >= 0)
        end = max(min(reach.end, manifest.end, *later), manifest.start)
        is_short = end < reach.end
    return Part(topic, folder, manifest, version, end, reach.stale_ms, is_copied, is_short)
