"""What a node reports of tiered storage and the backup. Only a node with a bucket imports it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from millweir.buckets.bucket import Bucket, BucketError
from millweir.server.metadata.settings.history import REMOTE_STORAGE_MAX_LAG_MS
from millweir.server.node.backup.service import BackupService
from millweir.server.node.environment import Environment
from millweir.server.node.history.service import HistoryService
from millweir.server.node.monitoring.reports import (
    BucketReport,
    NodeReport,
    StoredPartition,
    TopicInBucket,
    Viewer,
)
from millweir.server.pending import Pending
from millweir.server.ports import ObjectStore
from millweir.server.replica.replicas import Replicas
from millweir.server.tasks import Steps

T = TypeVar("T")

BEHIND_FACTOR = 2
"""Times `remote.storage.max.lag.ms`, which a sound cluster comes close to all the time."""
_HIDDEN = "a topic that you may not describe is not fully backed up; see the node's log"


class MeteredStore:
    """An `ObjectStore` that counts its failures."""

    def __init__(self, store: ObjectStore) -> None:
        self._store = store
        self.url = store.url
        self.failures = 0

    def run(self, job: Callable[[Bucket], T], *, gently: bool = False) -> Pending[T]:
        pending = self._store.run(job, gently=gently)
        pending.then(self._count)
        return pending

    def _count(self, settled: Pending[Any]) -> None:
        self.failures += isinstance(settled.error, BucketError)


class BucketWatch:
    def __init__(
        self,
        env: Environment,
        replicas: Replicas,
        store: MeteredStore,
        history: HistoryService,
        backups: BackupService,
    ) -> None:
        self._env = env
        self._replicas = replicas
        self._store = store
        self._history = history
        self._backups = backups

    async def add_to(
        self, node: NodeReport, sizes_of: str | None, viewer: Viewer, steps: Steps
    ) -> None:
        """The node's own figures cover hidden topics too, or a sick node could look healthy."""
        env, tenancy, reader = self._env, self._history.tenancy, self._history.reader
        backup = self._backups.status()
        node.bucket = report = BucketReport(
            max_lag_ms=env.settings[REMOTE_STORAGE_MAX_LAG_MS],
            backup_age_ms=backup.age_ms,
            failed_requests=self._store.failures,
            served_bytes=reader.served_bytes,
            downloaded_bytes=reader.downloader.downloaded_bytes,
            cache_misses=reader.downloader.misses,
            cached_bytes=reader.cached_bytes,
        )
        error = await self._count_partitions(node, report, sizes_of, steps)
        report.error = tenancy.problem
        if report.error is None and (error := error or backup.error):
            names_hidden = any(t in error and not viewer.sees_topic(t) for t in env.image.topics)
            report.error = _HIDDEN if names_hidden else error
        age_ms = env.clock.wall_ms() - node.started_ms if backup.age_ms is None else backup.age_ms
        if tenancy.is_fenced:
            report.status = "fenced"
        elif max(report.unsent_ms, age_ms) > BEHIND_FACTOR * report.max_lag_ms:
            report.status = "behind"
        elif report.error is not None:
            report.status = "failing"

    async def _count_partitions(
        self, node: NodeReport, report: BucketReport, sizes_of: str | None, steps: Steps
    ) -> str | None:
        """Returns the first one's error."""
        error = None
        for replica in self._replicas:
            await steps.take()
            if self._replicas.get(replica.topic, replica.index) is not replica:
                continue
            if (figures := self._history.figures(replica)) is None:
                continue
            report.unsent_bytes += figures.unsent_bytes
            report.unsent_ms = max(report.unsent_ms, figures.unsent_ms)
            if error is None and figures.error is not None:
                error = f"{replica}: {figures.error}"
            if (topic := node.topics.get(replica.topic)) is None:
                continue
            is_known = figures.stored_end >= 0
            size = figures.stored_bytes if is_known else None
            total = topic.bucket = topic.bucket or TopicInBucket()
            total.size = None if size is None or total.size is None else total.size + size
            total.unsent_bytes += figures.unsent_bytes
            total.unsent_ms = max(total.unsent_ms, figures.unsent_ms)
            if replica.topic == sizes_of:
                local_start = max(replica.log.start_offset, replica.start_offset)
                end = figures.stored_end if is_known else None
                report.partitions.append(StoredPartition(replica.index, local_start, end, size))
        return error
