"""Reads a range's history straight from the cluster's bucket, as far as the brokers vouch for it.

The bucket may be behind the cluster, or ahead of it after an unclean election, and may hold what
was deleted or compacted away. So the leader says which of its offsets a fetch would give alike.

Invariants:
- Every record is one that a fetch would have given, at most `RECHECK_S` before.
- A bucket that is not the cluster's, or lacks what it must have, is an error.
- Whatever is gone is left to the brokers, which say why.
"""

import logging
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from millweir.buckets.address import FORMS
from millweir.buckets.bucket import Bucket, BucketError, NoSuchObject
from millweir.buckets.opening import open_bucket
from millweir.client.admin.configs import read_configs
from millweir.client.cluster import (
    EARLIEST,
    EARLIEST_LOCAL,
    READ_COMMITTED,
    READ_UNCOMMITTED,
    Cluster,
)
from millweir.client.errors import NoSuchPartition, Refused
from millweir.client.ranges.divergence import epoch_ends, latest_with_epochs
from millweir.client.ranges.downloads import Stretch, download
from millweir.client.ranges.offsets import Range, TopicIdPartition, list_offsets
from millweir.client.ranges.subscription import METADATA_LAG_S
from millweir.failure import MillweirError
from millweir.history.folder import Folder
from millweir.history.framing import DamagedObject
from millweir.history.manifest import Manifest
from millweir.history.owner import OWNER_KEY, decode_owner
from millweir.protocol.configs import Resource
from millweir.protocol.errors import ErrorCode

_log = logging.getLogger("millweir.pipelines")

RECHECK_S = 5.0


class History(NamedTuple):
    """Pickled, it carries the bucket's credentials."""

    bucket: Bucket
    what: str
    """The option, flag or argument that named it."""

    @classmethod
    def at(cls, url: str, what: str, options: Mapping[str, str] = {}) -> "History":
        if "://" not in url:  # A relative path would be another place on each executor.
            raise MillweirError(f"{what} takes the cluster's remote.storage.url: {FORMS}")
        return cls(open_bucket(url, what, options), what)

    def check(self, cluster: Cluster) -> int:
        """Raise unless the bucket is this cluster's. Returns its generation."""
        if (found := self.bucket.get(OWNER_KEY)) is None:
            raise self._wrong("holds no cluster's history")
        owner, own = decode_owner(found.data), cluster.metadata([]).cluster_id
        if owner.cluster_id != own:
            raise self._wrong(
                f"holds the history of cluster {owner.cluster_id}, and the brokers are of {own}"
            )
        return owner.generation

    def stretches(self, cluster: Cluster, wanted: Range, isolation: int) -> Iterator[Stretch]:
        """From the range's start, without a gap, until the brokers must take over."""
        partition, position, failure = wanted.partition, wanted.start, None
        folder = Folder(self.bucket, partition.topic_id, partition.index)
        while position < wanted.end:
            manifest, end = self._look(cluster, partition, folder, position, isolation)
            if manifest is None or end <= position:
                return
            recheck_at = time.monotonic() + RECHECK_S
            try:
                for stretch in download(folder, manifest, position, min(end, wanted.end)):
                    if time.monotonic() >= recheck_at:
                        if self._vouched(cluster, partition, manifest, position, isolation) < end:
                            break
                        recheck_at = time.monotonic() + RECHECK_S
                    position = stretch.end
                    yield stretch
            except (NoSuchObject, DamagedObject) as error:
                # A newer manifest may name another piece, and a second download may be sound.
                if failure == (position, str(error)):
                    raise BucketError(
                        f"cannot read {partition} from offset {position}: {error}; put the object"
                        f" back, or leave {self.what} out to read what the brokers have"
                    ) from None
                failure = position, str(error)

    def _look(
        self,
        cluster: Cluster,
        partition: TopicIdPartition,
        folder: Folder,
        position: int,
        isolation: int,
    ) -> tuple[Manifest | None, int]:
        """The newest manifest, and the offset up to which it may be read from `position`."""
        generation = self.check(cluster)
        # Before the manifest is read, since local data goes only once a manifest has it.
        local_start = _offset(cluster, partition, EARLIEST_LOCAL)
        stored = folder.manifest()
        manifest = stored.manifest if stored else None
        if manifest and (manifest.is_deleted or manifest.generation < generation):
            manifest = None
        if manifest and manifest.start <= position < manifest.end:
            return manifest, self._vouched(cluster, partition, manifest, position, isolation)
        is_tiered = local_start is not None and position < local_start
        if is_tiered and (manifest is None or position >= manifest.end):
            start = _offset(cluster, partition, EARLIEST)
            if start is not None and start <= position:
                raise self._wrong(
                    f"lacks offset {position} of {partition}, which has left the brokers' disks"
                )
        return None, position

    def _vouched(
        self,
        cluster: Cluster,
        partition: TopicIdPartition,
        manifest: Manifest,
        position: int,
        isolation: int,
    ) -> int:
        """The end of the offsets from `position` that the leader would serve as they are stored."""
        start = _offset(cluster, partition, EARLIEST)
        if start is None or position < start:
            return position
        if not self._agrees(cluster, partition, manifest):
            _log.warning(
                "millweir: %s has records of %s that its leader has not, as just after an unclean"
                " election; reading it from the brokers",
                *(self.bucket.url, partition),
            )
            return position
        end = manifest.stable_end if isolation == READ_COMMITTED else manifest.end
        if manifest.cleaned or _may_be_compacted(cluster, partition.topic):
            # Only the disks are cleaned. What has left them, the brokers too read from the bucket.
            return min(end, _offset(cluster, partition, EARLIEST_LOCAL) or 0)
        return end

    def _agrees(self, cluster: Cluster, partition: TopicIdPartition, manifest: Manifest) -> bool:
        """Whether the log has all of the chain: its last markers decide on earlier records."""
        started = time.monotonic()

        def require_no_later_writer() -> None:
            epoch = latest_with_epochs(cluster, [partition], READ_UNCOMMITTED)[1][partition]
            if epoch >= manifest.leader_epoch:
                return
            if time.monotonic() - started < METADATA_LAG_S:  # The leader may have been deposed.
                raise Refused(ErrorCode.NOT_LEADER_OR_FOLLOWER, f"find the leader of {partition}")
            raise self._wrong(
                "was taken over by a restore, and these are the old cluster's brokers"
            )

        cluster.retry(require_no_later_writer)
        last = manifest.epochs[-1][0]
        epoch, end = epoch_ends(cluster, {partition: last})[partition]
        return epoch == last and end >= manifest.end

    def _wrong(self, how: str) -> BucketError:
        return BucketError(
            f"{self.bucket.url} {how}; give {self.what} the remote.storage.url of the cluster that"
            " is being read, or leave it out"
        )


def _offset(cluster: Cluster, partition: TopicIdPartition, place: int) -> int | None:
    """None if the topic was deleted, whether or not another has its name."""
    try:
        offset = list_offsets(cluster, {partition: place}, READ_UNCOMMITTED)[partition]
    except NoSuchPartition:
        return None
    [topic] = cluster.metadata([partition.topic]).topics
    return offset if topic.topic_id == partition.topic_id else None


def _may_be_compacted(cluster: Cluster, topic: str) -> bool:
    """Also for a user who may not see its settings."""
    configs = read_configs(cluster, Resource.TOPIC, topic, defaults=True)
    return configs is None or "compact" in (configs.get("cleanup.policy") or "")
