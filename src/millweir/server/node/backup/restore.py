"""A restore: builds nodes' logs and a cluster's metadata from a backup that has been taken over.

Each partition's chain is cut at the point. Its one replica gets the end of it, or all of it if the
topic is not tiered, and then the records of `repair.py`. More replicas are added as nodes join.

Invariants:
- The bucket holds the point at every step, so a restore can always begin again.
- No leader epoch or producer id is given out again: each generation skips more of them than the one
  before can have used since its last point.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing
from itertools import count, cycle
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from millweir.history import chain
from millweir.history.manifest import Manifest
from millweir.history.names import Writer
from millweir.history.point import Point
from millweir.protocol.names import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from millweir.records.batch import headers
from millweir.server.log import files
from millweir.server.log.config import LogConfig
from millweir.server.log.epochs import Epochs
from millweir.server.log.holes import empty_batch
from millweir.server.log.log import Log, Past
from millweir.server.log.producers import Producers
from millweir.server.metadata.image import ClusterImage
from millweir.server.metadata.records import Partition
from millweir.server.metadata.settings import Settings
from millweir.server.metadata.topic_config import log_config, replication_factor
from millweir.server.node.backup.repair import Commits, Repair
from millweir.server.node.backup.takeover import Backup, Part, RunAll, overtaken
from millweir.server.node.history import pieces
from millweir.server.node.history.reader import producers_after
from millweir.server.node.storage.ownership import read_ownership
from millweir.server.ports import Disk, Timer

EPOCHS_SKIPPED = 100_000
PRODUCER_IDS_SKIPPED = 1 << 40


class Restore:
    def __init__(
        self, backup: Backup, *, leave_in_bucket: bool = False, is_rehearsal: bool = False
    ) -> None:
        """With `leave_in_bucket`, topics that are not tiered are treated as if they were.

        A rehearsal downloads everything, and gets a cluster id for which the bucket is refused.
        """
        self.backup = backup
        self.defaults = _unshadowed(backup.point, backup.image.broker_configs.get("", {}))
        """The old nodes' own defaults for topics, which become the cluster's."""
        self._cluster_configs = self.defaults | backup.image.broker_configs.get("", {})
        settings = Settings()
        settings.set_dynamic(self._cluster_configs, {})
        topics = backup.image.topics.values()
        self._configs = {topic.id: log_config(settings, topic) for topic in topics}
        self._leave_in_bucket = leave_in_bucket
        self._is_rehearsal = is_rehearsal

    def stays_in_bucket(self, part: Part) -> bool:
        if self._is_rehearsal:
            return False
        config = self._configs[part.topic.id]
        may_stay = not config.compacts and not config.remote_log_delete_on_disable
        return config.is_tiered or (self._leave_in_bucket and may_stay)

    def build(
        self, disks: Mapping[int, Disk], now_ms: int, random: Random, run_all: RunAll = map
    ) -> Restored:
        """`disks` are the empty data directories of the first nodes, by id."""
        point, old, parts = self.backup
        restores = point.generation - old.generation
        assert restores > 0, "a backup that was only looked at"
        image = ClusterImage()
        image.apply([point.metadata])
        homes = dict(zip((part.name for part in parts), cycle(disks), strict=False))
        producer_ids = count(old.next_producer_id + restores * PRODUCER_IDS_SKIPPED)
        ends = {(part.topic.id, part.folder.partition): part.end for part in parts}
        commits: Commits = {}

        def build_one(part: Part) -> int:
            topic, index, node_id = part.topic, part.folder.partition, homes[part.name]
            was = topic.partitions[index]
            epoch = max(
                was.leader_epoch + restores * EPOCHS_SKIPPED, part.manifest.leader_epoch + 1
            )
            image.topics[topic.name].partitions[index] = _alone_on(node_id, was, epoch)
            stays = self.stays_in_bucket(part)
            manifest = _cut_chain(part, Writer(point.generation, epoch, random), stays)
            disk, config = disks[node_id], self._configs[topic.id]
            with closing(_download(part, manifest, stays, disk, config, now_ms)) as log:
                repair = Repair(log, epoch, now_ms)
                if topic.name == TRANSACTIONS_TOPIC:
                    commits.update(repair.fence_producers(producer_ids.__next__))
                in_cut = part.is_copied and part.stale_ms != 0
                aborted = repair.end_transactions((topic.name, index), commits if in_cut else {})
                if topic.name == OFFSETS_TOPIC:
                    repair.move_groups_back(old, ends)
            if disk.exists(log.directory):  # It has the epochs of what stays in the bucket.
                disk.sync_file(f"{log.directory}/{files.CHECKPOINT}")
                disk.sync_dir(log.directory)
            return aborted

        aborted: dict[str, int] = {}
        for are_coordinators in (True, False):
            some = [p for p in parts if (p.topic.name == TRANSACTIONS_TOPIC) == are_coordinators]
            aborted |= zip((part.name for part in some), run_all(build_one, some), strict=True)
        if self._is_rehearsal:
            image.cluster_id = f"rehearsal-{random.randbytes(6).hex()}"
        for node_id, disk in disks.items():
            ownership = read_ownership(disk, node_id, random)
            ownership.cluster_id, ownership.generation = image.cluster_id, point.generation
            ownership.save(disk)
        image.generation, image.next_producer_id = point.generation, next(producer_ids)
        image.controller, image.terms, image.brokers = None, {}, {}
        image.broker_configs = {"": self._cluster_configs} if self._cluster_configs else {}
        return Restored(image.snapshot(), aborted)


class Restored(NamedTuple):
    metadata: bytes
    """A snapshot for the new store."""
    aborted: dict[str, int]
    """By partition's name, how many transactions were open there and are now aborted."""


def _unshadowed(point: Point, dynamic: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in point.defaults.items() if name not in dynamic}


def _alone_on(node_id: int, was: Partition, leader_epoch: int) -> Partition:
    """The node is elected once it has registered, and has shown its log."""
    new = Partition((node_id,), (), last_known=(node_id,), leader_epoch=leader_epoch)
    factor = replication_factor(was) if not was.removing else len(was.replicas) - len(was.removing)
    if was.grows or factor == 1:
        return replace(new, grows=was.grows, grows_to=was.grows_to)
    return replace(new, grows=True, grows_to=factor)


def _cut_chain(part: Part, writer: Writer, stays: bool) -> Manifest:
    manifest = pieces.cut(part.folder, part.manifest, part.end, writer)
    manifest = replace(manifest, is_tiered=stays)
    if manifest != part.manifest:
        manifest = replace(manifest, revision=part.manifest.revision + 1)
        if not part.folder.swap(manifest, part.version):
            raise overtaken(part.folder.bucket)
    return manifest


def _download(
    part: Part, manifest: Manifest, stays: bool, disk: Disk, config: LogConfig, now_ms: int
) -> Log:
    folder, clock = part.folder, _Instant(now_ms)
    log = Log.open(disk, clock, part.name, config, clean=False, topic_id=part.topic.id)
    first, producers = manifest.tiered_end if stays else manifest.start, Producers()
    if first > manifest.start:
        before = next(chain.pieces(manifest.chain, folder.page, first - 1))
        producers = producers_after(before, folder)
    if first:
        log.restart_at(first, Past(manifest.start, list(manifest.epochs), producers))
    for piece in chain.pieces(manifest.chain, folder.page, first):
        index = folder.piece_index(piece)
        data = folder.batches(piece, index.blocks[index.block_number(first) :])
        wanted = (at for at, header in headers(data) if header.last_offset >= first)
        log.append_as_follower(data[next(wanted, len(data)) :])
    if log.end_offset < manifest.end:  # Compaction took the last records.
        epoch = Epochs(manifest.epochs).at(manifest.end - 1)
        log.append_as_follower(empty_batch(log.end_offset, manifest.end, epoch, now_ms))
    return log


class _Instant:
    """A clock on which nothing ever comes due. Closing a log does all that it had put off."""

    def __init__(self, now_ms: int) -> None:
        self._now_ms = now_ms

    def wall_ms(self) -> int:
        return self._now_ms

    def monotonic_ms(self) -> float:
        return 0

    def call_later(self, delay_ms: float, callback: Callable[[], object]) -> Timer:
        return self

    def call_soon(self, callback: Callable[[], object]) -> None:
        pass

    def cancel(self) -> None:
        pass
