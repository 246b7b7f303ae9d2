"""Remote reads (KIP-405): all that a node's replicas ask of the bucket.

Invariants:
- Nothing is given out that has not matched its checksum since it was downloaded.
- An offset that can't be read is an error on which clients try again. None is ever passed over.
- The serving thread neither waits for the bucket, nor checksums or copies its records.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from millweir.buckets.bucket import BucketError
from millweir.history.chain import Chain
from millweir.history.folder import Folder
from millweir.history.framing import DamagedObject
from millweir.history.piece import Piece
from millweir.protocol.errors import KafkaError
from millweir.records.batch import NO_TIMESTAMP, headers
from millweir.records.chunks import Bytes
from millweir.records.lost import is_stand_in
from millweir.server.log import snapshot
from millweir.server.log.epochs import Epochs
from millweir.server.log.holes import empty_batch
from millweir.server.log.index import ABORTED_ENTRY
from millweir.server.log.log import Past
from millweir.server.log.producers import Producers
from millweir.server.log.scrub import CopyStatus, ReplicaCopy
from millweir.server.log.segment import MAX_RELATIVE_OFFSET
from millweir.server.log.time_search import Found
from millweir.server.metadata.settings.history import REMOTE_STORAGE_CACHE_BYTES
from millweir.server.node.environment import Environment
from millweir.server.node.history.cache import Cache
from millweir.server.node.history.catalog import Catalog, partition_key
from millweir.server.node.history.download import Download
from millweir.server.node.history.downloader import Downloader
from millweir.server.node.history.time_search import HistorySearch
from millweir.server.pending import Pending
from millweir.server.ports import ObjectStore
from millweir.server.replica.history import Batches, History, Hosted, Resumption
from millweir.server.tasks import spawn

_CATALOG_SHARE = 8  # It gets one part in so many of the cache.
_ITEMS_A_UNIT = 20
"""Batches or aborts to a unit of work, as `Steps` counts it."""


class HistoryReader(History):
    def __init__(self, env: Environment, store: ObjectStore) -> None:
        super().__init__()
        capacity = env.settings[REMOTE_STORAGE_CACHE_BYTES]
        self._clock = env.clock
        self._catalog = Catalog(env, store, capacity // _CATALOG_SHARE)
        self._cache: Cache[Download] = Cache(env.clock, capacity - capacity // _CATALOG_SHARE)
        self.downloader = Downloader(env.clock, self._catalog, self._cache)
        self.served_bytes = 0

    @property
    def cached_bytes(self) -> int:
        return self._cache.size + self._catalog.size

    def read(
        self, replica: Hosted, offset: int, max_bytes: int, limit: int, *, min_one: bool
    ) -> Batches | Pending[None]:
        log, extent = replica.log, self._cache.find(partition_key(replica), offset)
        if extent is None or (download := extent.content) is None:
            return self.downloader.demand(replica, offset, max_bytes)
        if download.local_start not in (None, log.start_offset):
            self._cache.remove(extent)
            return self.downloader.demand(replica, offset, max_bytes)
        cut = download.cut(offset, max_bytes, min(limit, extent.end), min_one)
        records: Bytes = cut.records
        if not records and cut.end > offset:  # Compaction left none, and the reader must go on.
            end = min(cut.end, offset + MAX_RELATIVE_OFFSET)
            records = empty_batch(offset, end, log.epoch_at(offset), NO_TIMESTAMP)
        aborted: list[tuple[int, int, int]] = [
            each for each in download.aborts if each.first < cut.end and each.marker >= offset
        ]
        if download.local_start is not None:
            aborted = list(dict.fromkeys(aborted + log.aborted_ranges(offset, cut.end)))
        if cut.end >= extent.end:
            self._cache.spend(extent)
        if cut.records:
            self.served_bytes += len(records)
            blocks, following = download.blocks, download.block_number(cut.end)
            next_block = blocks[following].first if following < len(blocks) else extent.end
            block = blocks[download.block_number(offset)]
            self.downloader.note_read(replica, block, next_block, len(records))
        return Batches(records, aborted, (cut.walked + len(download.aborts)) // _ITEMS_A_UNIT)

    async def offset_for_timestamp(self, replica: Hosted, timestamp: int | None) -> Found | None:
        catalog = self._catalog
        return await catalog.persist(
            replica, lambda: HistorySearch(catalog, replica).find(timestamp)
        )

    def retention_used(self, replica: Hosted, offset: int) -> float:
        used = spawn(self._clock, self._retention_used(replica, offset))
        return max(used.result() if used.done else 0.0, replica.log.retention_used(offset))

    async def _retention_used(self, replica: Hosted, offset: int) -> float:
        log, config, used = replica.log, replica.log.config, 0.0
        with suppress(BucketError):
            manifest, _ = await self._catalog.view_of(replica, offset)
            piece = await self._catalog.piece_at(replica, manifest, offset)
            if config.deletes and config.retention_ms >= 0:
                last_ms = piece.appended_ms if config.by_arrival else piece.max_timestamp
                used = (self._clock.wall_ms() - last_ms) / max(config.retention_ms, 1)
            if config.deletes and config.retention_bytes >= 0:
                later = _bytes_between(manifest.chain, piece.end, log.start_offset) + log.size
                used = max(used, later / max(config.retention_bytes, 1))
        return used

    async def tiered_end(self, replica: Hosted) -> int | None:
        log, catalog = replica.log, self._catalog
        if not log.config.is_tiered and log.partition_start == log.start_offset:
            return None
        manifest = await catalog.persist(replica, partial(catalog.newest_manifest, replica))
        return manifest.tiered_end if manifest and manifest.tiered_end > manifest.start else 0

    async def resumption(self, replica: Hosted, start: int, *, must: bool) -> Resumption | None:
        return await self._catalog.persist(replica, partial(self._resumption, replica, start, must))

    async def _resumption(self, replica: Hosted, start: int, must: bool) -> Resumption | None:
        catalog, own_end = self._catalog, replica.log.end_offset
        manifest = await catalog.newest_manifest(replica)
        if must and (manifest is None or manifest.end <= own_end):
            raise BucketError(f"neither its leader nor the bucket has offset {own_end}")
        if manifest is None or not (must or (manifest.is_tiered and manifest.start <= start)):
            return None
        # Only a restored leader's log begins beyond the tiered end.
        offset = manifest.end if must and manifest.tiered_end <= own_end else manifest.tiered_end
        if offset <= max(own_end, start):
            return None
        piece = await catalog.piece_at(replica, manifest, offset - 1)
        assert piece.end == offset
        producers = await catalog.run(replica, partial(producers_after, piece))
        past = Past(start, list(manifest.epochs), producers)
        return Resumption(offset, past, _bytes_between(manifest.chain, own_end, offset))

    async def copy(self, replica: Hosted, first: int, end: int) -> ReplicaCopy:
        if replica.log.config.compacts:  # The bucket may still have keys that were deleted.
            return ReplicaCopy(CopyStatus.LACKING, end)
        try:
            return await self._catalog.persist(replica, partial(self._copy, replica, first, end))
        except KafkaError:
            return ReplicaCopy(CopyStatus.LATER)

    async def _copy(self, replica: Hosted, first: int, end: int) -> ReplicaCopy:
        manifest = await self._catalog.newest_manifest(replica)
        if manifest is None or first >= manifest.end:
            return ReplicaCopy(CopyStatus.LACKING, end)
        if first < manifest.start:
            return ReplicaCopy(CopyStatus.LACKING, min(manifest.start, end))
        piece = await self._catalog.piece_at(replica, manifest, first)
        epochs = Epochs(replica.log.contents.epochs.entries())
        return await self._catalog.run(replica, partial(_copy_from, piece, epochs, first, end))


def producers_after(piece: Piece, folder: Folder) -> Producers:
    """The state with which a log goes on from the piece's end. Blocks."""
    if (producers := snapshot.decode(folder.piece_index(piece).producers)) is None:
        raise DamagedObject(piece.name, "its producers' state can't be read")
    return producers


def _copy_from(piece: Piece, epochs: Epochs, first: int, end: int, folder: Folder) -> ReplicaCopy:
    """As `scrub.read_copy`, from one block. Only batches of the log's own epochs will do."""
    index = folder.piece_index(piece)
    data = folder.batches(piece, index.blocks[index.block_number(first) :][:1])
    batches, reached = bytearray(), first
    for position, header in headers(data):
        if header.last_offset < first:
            continue
        fits = header.base_offset == reached and header.last_offset < end
        if not fits or is_stand_in(header) or header.leader_epoch != epochs.at(reached):
            if not batches:
                return ReplicaCopy(CopyStatus.LACKING, min(header.last_offset + 1, end))
            break
        batches += data[position : position + header.size]
        reached = header.last_offset + 1
    if not batches:
        return ReplicaCopy(CopyStatus.LACKING, min(piece.end, end))
    # A last stable offset of 0 only makes a search for aborts read on.
    aborts = (each for each in index.aborts if first <= each.marker < reached)
    aborted = b"".join(ABORTED_ENTRY.pack(0, *each, 0) for each in aborts)
    return ReplicaCopy(CopyStatus.HELD, reached, bytes(batches), aborted)


def _bytes_between(chain: Chain, first: int, end: int) -> int:
    """An estimate, which opens no page."""
    return sum(
        each.size * max(0, min(each.end, end) - max(each.first, first)) // (each.end - each.first)
        for each in chain
    )
