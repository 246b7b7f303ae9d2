"""Removes deleted topics from the bucket. The controller does, so it needs no replica of theirs.

    a deleted topic's manifest ──swap──> marked ──the delay──> its objects are deleted, itself last

Invariants:
- A topic counts as deleted only if this node's metadata is as new as that of the manifest's writer.
- Marking is a compare-and-swap: a deposed leader's write fails after it, and it after a restore's.
- A topic stays while the newest backup point names it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from millweir.buckets.bucket import Bucket, BucketError
from millweir.history.folder import Folder
from millweir.history.names import MANIFEST, PROBE_KEY, PROBES, TOPIC_ID, TOPICS, topic_directory
from millweir.server.metadata.image import PartitionKey
from millweir.server.metadata.settings.history import (
    REMOTE_STORAGE_DELETE_DELAY_MS,
    REMOTE_STORAGE_MAX_LAG_MS,
)
from millweir.server.node.history.context import UploadContext
from millweir.server.node.history.sweep import list_names
from millweir.server.pending import Pending

T = TypeVar("T")

SWEEP_INTERVAL_MS = 60 * 60 * 1000


class DeletedTopics:
    def __init__(self, context: UploadContext, is_in_point: Callable[[bytes], bool]) -> None:
        self._context = context
        self._is_in_point = is_in_point
        self._marked_ms: dict[PartitionKey, float] = {}
        self._due_ms = 0.0

    def look_soon(self) -> None:
        self._due_ms = 0

    async def sweep_if_due(self) -> None:
        env, tenancy = self._context.env, self._context.tenancy
        now_ms = env.clock.monotonic_ms()
        if now_ms < self._due_ms or tenancy.problem:
            return
        self._due_ms = now_ms + SWEEP_INTERVAL_MS
        try:
            is_done = await self._sweep()
        except BucketError as error:
            tenancy.report("can't remove deleted topics from the bucket", error)
            is_done = False
        if not is_done:
            self._due_ms = min(self._due_ms, now_ms + env.settings[REMOTE_STORAGE_MAX_LAG_MS])

    async def _sweep(self) -> bool:
        """Returns whether nothing was found."""
        is_done, now_ms = True, self._context.env.clock.wall_ms()
        await self._context.store.run(partial(_remove_probes, now_ms - SWEEP_INTERVAL_MS))
        for name in filter(TOPIC_ID.fullmatch, await self._directories(TOPICS)):
            topic_id = bytes.fromhex(name)
            if topic_id in self._context.env.image.topics_by_id:
                continue
            if self._is_in_point(topic_id):
                is_done = False
                continue
            for index in await self._directories(topic_directory(topic_id)):
                if index.isascii() and index.isdigit():
                    is_done &= await self._remove((topic_id, int(index)))
        return is_done

    async def _remove(self, key: PartitionKey) -> bool:
        """Take the next step for one partition. Returns whether there was none to take."""
        env, tenancy = self._context.env, self._context.tenancy
        image, now_ms = env.image, env.clock.monotonic_ms()
        delay_ms = env.settings[REMOTE_STORAGE_DELETE_DELAY_MS]
        if now_ms < self._marked_ms.get(key, -delay_ms) + delay_ms:
            return False
        # In this order, since a live partition has its manifest before any other object.
        names, _ = await self._run(key, list_names)
        stored = await self._run(key, Folder.manifest)
        if stored is not None:
            manifest, version = stored
            if manifest.generation > image.generation:
                tenancy.fence()
            is_known = manifest.generation < image.generation or manifest.position <= image.position
            if not is_known or key[0] in image.topics_by_id or tenancy.problem:
                return False
            if not manifest.is_deleted:
                mark = replace(manifest, is_deleted=True, revision=manifest.revision + 1)
                if await self._run(key, lambda folder: folder.swap(mark, version)) is None:
                    return False
            if key not in self._marked_ms:
                self._marked_ms[key] = now_ms
                return False
        while ours := [name for name, at in names.items() if at.generation <= image.generation]:
            await self._delete(key, ours)
            if stored is None:
                return False
            names, _ = await self._run(key, list_names)
        if stored is not None:
            await self._delete(key, [MANIFEST])
        self._marked_ms.pop(key, None)
        return stored is None

    async def _delete(self, key: PartitionKey, names: list[str]) -> None:
        if not await self._context.tenancy.confirm():
            raise BucketError(str(self._context.tenancy.problem))
        await self._run(key, lambda folder: folder.bucket.delete(map(folder.key, names)))

    def _directories(self, directory: str) -> Pending[list[str]]:
        store = self._context.store
        return store.run(lambda bucket: list(bucket.directories(directory)), gently=True)

    def _run(self, key: PartitionKey, job: Callable[[Folder], T]) -> Pending[T]:
        return self._context.store.run(lambda bucket: job(Folder(bucket, *key)), gently=True)


def _remove_probes(before_ms: int, bucket: Bucket) -> None:
    """Delete the test objects of nodes that died, or lost the store, while starting."""
    old = (each.key for each in bucket.list(PROBES) if each.modified_ms < before_ms)
    bucket.delete(filter(PROBE_KEY.fullmatch, old))
