"""Tiered storage's service: copies this node's partitions to the bucket, and frees its disk.

Each partition that the node leads has an `Upload`. Those with a round due wait in one queue, first
come first served, so neither requests nor memory grow with the number of partitions.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from millweir.server.log.compaction.checkpoint import CleanerCheckpoint
from millweir.server.metadata.image import Changes
from millweir.server.metadata.settings.history import REMOTE_STORAGE_MAX_LAG_MS
from millweir.server.metadata.settings.node import LOG_RETENTION_CHECK_INTERVAL_MS
from millweir.server.node.cluster.membership import Membership
from millweir.server.node.environment import Environment
from millweir.server.node.history.context import Budget, UploadContext
from millweir.server.node.history.deleted_topics import DeletedTopics
from millweir.server.node.history.garbage import Garbage
from millweir.server.node.history.reader import HistoryReader
from millweir.server.node.history.retention import free_disk
from millweir.server.node.history.tenancy import Tenancy
from millweir.server.node.history.upload import Figures, Upload
from millweir.server.node.service import Service
from millweir.server.node.storage.cleaning import CompactionService
from millweir.server.pending import Pending
from millweir.server.ports import ObjectStore
from millweir.server.replica.replica import Replica
from millweir.server.replica.replicas import Replicas
from millweir.server.tasks import Steps, Task, next_turn, sleep, spawn

MAX_ROUNDS_AT_ONCE = 24
_MAX_TICK_MS = 1000


class HistoryService(Service):
    def __init__(
        self,
        env: Environment,
        replicas: Replicas,
        store: ObjectStore,
        membership: Membership,
        cleaner: CompactionService,
    ) -> None:
        self._env = env
        self._replicas = replicas
        self._membership = membership
        self._cleaner = cleaner
        self.store = store
        self.tenancy = tenancy = Tenancy(env, store, membership.catch_up, self._on_replaced)
        self.reader = replicas.history = HistoryReader(env, store)
        self.is_in_point: Callable[[bytes], bool] = lambda topic_id: False
        """Whether a backup may still need a deleted topic."""
        self._context = context = UploadContext(
            env, store, tenancy, Garbage(env, store, tenancy), Budget(), self._cleaner_checkpoint
        )
        self._deleted = DeletedTopics(context, lambda topic_id: self.is_in_point(topic_id))
        self._uploads: dict[Replica, Upload] = {}
        self._queue: deque[Upload] = deque()
        self._busy: set[Upload] = set()
        """In the queue, or in a round."""
        self._idle: list[Pending[None]] = []
        self._tasks: list[Task[None]] = []
        cleaner.cleaned_in_bucket = self._cleaned_end

    def start(self) -> None:
        loops = [self.tenancy.watch(), self._schedule(), self._free_disk(), self._delete()]
        loops += (self._work() for _ in range(MAX_ROUNDS_AT_ONCE))
        self.tenancy.compare_urls()
        self._tasks = [spawn(self._env.clock, loop) for loop in loops]

    def on_image(self, changes: Changes) -> None:
        if changes.brokers:
            self.tenancy.compare_urls()
        if changes.deleted_topics:
            self._deleted.look_soon()

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    def want(self, replica: Replica, offset: int) -> None:
        """Have a leader upload all below this committed offset now, however little that is."""
        if (upload := self._upload_of(replica)) is not None:
            upload.wanted = max(upload.wanted, offset)
            self._offer(upload)

    def stored_end(self, replica: Replica) -> int:
        """How far the bucket holds this leader's log, or -1 while that is not known."""
        upload = self._upload_of(replica)
        return upload.manifest.end if upload and upload.manifest else -1

    def figures(self, replica: Replica) -> Figures | None:
        """None unless it leads."""
        upload = self._upload_of(replica)
        return upload.figures() if upload else None

    def _upload_of(self, replica: Replica) -> Upload | None:
        upload = self._uploads.get(replica)
        if upload is not None and upload.is_current:
            return upload
        if not replica.is_leader:
            self._uploads.pop(replica, None)
            return None
        upload = self._uploads[replica] = Upload(self._context, replica)
        return upload

    def _cleaned_end(self, replica: Replica) -> int:
        upload = self._upload_of(replica)
        return upload.cleaned_end() if upload else 0

    def _cleaner_checkpoint(self, replica: Replica) -> CleanerCheckpoint:
        return self._cleaner.state_of(replica).checkpoint

    def _on_replaced(self) -> None:
        self._context.garbage.forget()
        for upload in self._uploads.values():
            upload.unload()

    def _tick(self) -> Pending[None]:
        lag_ms = self._env.settings[REMOTE_STORAGE_MAX_LAG_MS]
        return sleep(self._env.clock, min(lag_ms / 10, _MAX_TICK_MS))

    async def _schedule(self) -> None:
        while True:
            await self._tick()
            steps = Steps(self._env.clock)
            self._uploads = {key: each for key, each in self._uploads.items() if each.is_current}
            for replica in self._replicas:
                if (upload := self._upload_of(replica)) is not None:
                    self._offer(upload)
                await steps.take(2)

    def _offer(self, upload: Upload) -> None:
        if upload.is_due() and upload not in self._busy and not self.tenancy.problem:
            self._busy.add(upload)
            self._queue.append(upload)
            if self._idle:
                self._idle.pop().resolve(None)

    async def _work(self) -> None:
        while True:
            while not self._queue:
                self._idle.append(Pending())
                await self._idle[-1]
            upload = self._queue.popleft()
            if upload.is_current:
                await upload.round()
            await next_turn(self._env.clock)
            self._busy.remove(upload)
            if upload.is_current:
                self._offer(upload)

    async def _free_disk(self) -> None:
        while True:
            await sleep(self._env.clock, self._env.settings[LOG_RETENTION_CHECK_INTERVAL_MS])
            await free_disk(self._context, iter(self._replicas))

    async def _delete(self) -> None:
        while True:
            await self._tick()
            await self._context.garbage.delete_due()
            if self._membership.is_controller:
                await self._deleted.sweep_if_due()
            else:
                self._deleted.look_soon()  # once it is the controller
