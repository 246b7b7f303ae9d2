"""A bounded cache of manifests, pages and piece indexes, which say where an offset is stored.

A remembered manifest serves only for offsets that were tiered, and had left the disk, when it was
read: a new leader may still cut off the rest. Its objects may have been replaced since, so a reader
that misses one forgets it.
"""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import msgspec

from millweir.buckets.bucket import BucketError, NoSuchObject
from millweir.history.chain import ANY_TIME, Chain, Page, search
from millweir.history.folder import Folder
from millweir.history.framing import DamagedObject
from millweir.history.manifest import Manifest
from millweir.history.piece import Piece, PieceIndex
from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.server.node.environment import Environment
from millweir.server.pending import Pending
from millweir.server.ports import ObjectStore
from millweir.server.replica.history import Hosted
from millweir.server.tasks import sleep

T = TypeVar("T")

_log = logging.getLogger(__name__)

_ITEM_BYTES = 400
"""About what an entry of a chain, a block, an abort or an epoch takes in memory."""
_FAILURE_PAUSE_MS = 250
"""Some clients ask again at once after an error."""
_QUIET_MS = 10_000


class View(NamedTuple):
    manifest: Manifest
    local_start: int
    """The log's, when the manifest was asked for. From there on the two may disagree."""


_Sighting: TypeAlias = tuple[Manifest | None, int]


def partition_key(replica: Hosted) -> Hashable:
    """With the leader epoch, since an unclean election may give old offsets to new records."""
    return replica.topic_id, replica.index, replica.leader_epoch


class Catalog:
    def __init__(self, env: Environment, store: ObjectStore, capacity: int) -> None:
        self.size = 0
        self._env = env
        self._store = store
        self._capacity = capacity
        self._loading: dict[Hashable, Pending[Any]] = {}
        self._kept: dict[Hashable, tuple[Any, int]] = {}  # with its size, the longest unused first
        self._quiet_until_ms: dict[type, float] = {}

    def run(self, replica: Hosted, job: Callable[[Folder], T]) -> Pending[T]:
        topic_id, index = replica.topic_id, replica.index
        return self._store.run(lambda bucket: job(Folder(bucket, topic_id, index)))

    async def persist(self, replica: Hosted, attempt: Callable[[], Awaitable[T]]) -> T:
        """Try again after a missing or damaged object. Else log why, and raise `KafkaError`."""
        try:
            try:
                return await attempt()
            except (NoSuchObject, DamagedObject):
                self._forget(partition_key(replica))
                return await attempt()
        except BucketError as error:
            now_ms = self._env.clock.monotonic_ms()
            if now_ms >= self._quiet_until_ms.get(type(error), now_ms):
                self._quiet_until_ms[type(error)] = now_ms + _QUIET_MS
                _log.error("can't read the history of %s, and its readers wait: %s", replica, error)
            await sleep(self._env.clock, _FAILURE_PAUSE_MS)
            raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, str(error)) from None

    async def newest_manifest(self, replica: Hosted) -> Manifest | None:
        return (await self._newest(replica))[0]

    async def view_of(self, replica: Hosted, offset: int) -> View:
        """One that has this offset, which is below the local start."""
        manifest, local_start = await self._manifest(replica)
        if manifest is None or not manifest.start <= offset < min(manifest.tiered_end, local_start):
            manifest, local_start = await self._newest(replica)
        if manifest is None or not manifest.start <= offset < manifest.end:
            raise BucketError(
                f"{self._store.url} lacks offset {offset}; put back the objects that were removed, "
                "or give those records up with `millweir topic trim`"
            )
        return View(manifest, local_start)

    async def piece(
        self, replica: Hosted, chain: Chain, offset: int, timestamp: int = ANY_TIME
    ) -> Piece | None:
        """As `chain.search`."""
        searching = search(chain, offset, timestamp)
        try:
            page = next(searching)
            while True:
                page = searching.send(await self.page(replica, page))
        except StopIteration as end:
            found: Piece | None = end.value
            return found

    async def piece_at(self, replica: Hosted, manifest: Manifest, offset: int) -> Piece:
        piece = await self.piece(replica, manifest.chain, offset)
        assert piece is not None, "a chain has no gap"
        return piece

    def page(self, replica: Hosted, page: Page) -> Pending[Chain]:
        return self._get(replica, page.name, lambda folder: folder.page(page), len)

    def index(self, replica: Hosted, piece: Piece) -> Pending[PieceIndex]:
        """Without its producers."""

        def load(folder: Folder) -> PieceIndex:
            return msgspec.structs.replace(folder.piece_index(piece), producers=b"")

        return self._get(replica, piece.name, load, lambda it: len(it.blocks) + len(it.aborts))

    async def _newest(self, replica: Hosted) -> _Sighting:
        key = partition_key(replica)
        self._forget(key)
        self._loading.pop(key, None)  # It may have been read before the last change.
        return await self._manifest(replica)

    async def _manifest(self, replica: Hosted) -> _Sighting:
        local_start, generation = replica.log.start_offset, self._env.image.generation
        url = self._store.url

        def load(folder: Folder) -> _Sighting:
            stored = folder.manifest()
            if stored and stored.manifest.generation > generation:
                raise BucketError(f"{url} belongs to a cluster that was restored from it")
            if not stored or stored.manifest.is_deleted or stored.manifest.generation < generation:
                return None, local_start
            return stored.manifest, local_start

        def count(found: _Sighting) -> int:
            return len(found[0].chain) + len(found[0].epochs) if found[0] else 0

        return await self._get(replica, partition_key(replica), load, count)

    def _get(
        self, replica: Hosted, key: Hashable, load: Callable[[Folder], T], count: Callable[[T], int]
    ) -> Pending[T]:
        if (kept := self._kept.pop(key, None)) is not None:
            self._kept[key] = kept
            return Pending.of(kept[0])

        def keep(loaded: Pending[T]) -> None:
            if self._loading.get(key) is loaded:
                del self._loading[key]
                if loaded.error is None:
                    self._keep(key, loaded.result(), (1 + count(loaded.result())) * _ITEM_BYTES)

        if (loading := self._loading.get(key)) is None:
            loading = self._loading[key] = self.run(replica, load)
            loading.then(keep)
        return loading

    def _keep(self, key: Hashable, value: object, size: int) -> None:
        self._kept[key] = value, size
        self.size += size
        while self.size > self._capacity:
            self._forget(next(iter(self._kept)))

    def _forget(self, key: Hashable) -> None:
        self.size -= self._kept.pop(key, (None, 0))[1]
