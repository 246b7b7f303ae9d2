"""Fills the cache: with what a reader waits for, and with what it is about to ask for.

A reader is known only by the block at which its last read ended. The more it has read in a row,
the further ahead are its downloads, within an equal share of half of the cache.
"""

from __future__ import annotations

import logging
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from functools import partial

from millweir.buckets.bucket import BucketError
from millweir.history.framing import DamagedObject
from millweir.history.piece import Block, Piece, PieceIndex, aborts_touching
from millweir.protocol.errors import KafkaError
from millweir.server.node.history.cache import Cache, Extent
from millweir.server.node.history.catalog import Catalog, partition_key
from millweir.server.node.history.download import Download
from millweir.server.pending import Pending
from millweir.server.ports import Clock
from millweir.server.replica.history import Hosted
from millweir.server.tasks import spawn

_log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 20 << 20
"""A whole piece of the default size: a store spends much less on one request than on many."""
MAX_AHEAD_BYTES = 4 * MAX_REQUEST_BYTES
MAX_DOWNLOADS = 16
"""Beyond these none is made ahead, so that the store has threads for readers that wait."""
_AHEAD_FACTOR = 12
_FORGET_READER_MS = 5000


class _Reader:
    __slots__ = ("bytes_read", "is_looking_ahead", "offset", "seen_ms")

    def __init__(self) -> None:
        self.bytes_read = self.offset = 0
        self.seen_ms = 0.0
        self.is_looking_ahead = False


class Downloader:
    def __init__(self, clock: Clock, catalog: Catalog, cache: Cache[Download]) -> None:
        self._clock = clock
        self._catalog = catalog
        self._cache = cache
        self._readers: OrderedDict[tuple[Hashable, int], _Reader] = OrderedDict()
        self._demands: dict[tuple[Hashable, int], Pending[None]] = {}
        self._downloads = 0
        self.downloaded_bytes = self.misses = 0

    @property
    def _share(self) -> int:
        return self._cache.capacity // (2 * max(1, len(self._readers) + len(self._demands)))

    def demand(self, replica: Hosted, offset: int, size: int) -> Pending[None]:
        """Resolves when it is worth looking in the cache again, or fails with `KafkaError`."""
        key = partition_key(replica), offset

        async def meet(met: Pending[None]) -> None:
            try:
                await self._catalog.persist(replica, partial(self._load, replica, offset, size))
            except KafkaError as error:
                met.fail(error)
            del self._demands[key]
            met.resolve(None)

        if (met := self._demands.get(key)) is None:
            self.misses += 1
            met = self._demands[key] = Pending()
            spawn(self._clock, meet(met))
        return met

    def note_read(self, replica: Hosted, block: Block, next_block: int, size: int) -> None:
        """A read began in `block`, and the next is due in the one that starts at `next_block`."""
        readers, partition, now_ms = (
            self._readers,
            partition_key(replica),
            self._clock.monotonic_ms(),
        )
        while readers and next(iter(readers.values())).seen_ms < now_ms - _FORGET_READER_MS:
            readers.popitem(last=False)
        reader = readers.pop((partition, block.first), None) or _Reader()
        readers.pop((partition, next_block), None)
        readers[partition, next_block] = reader
        reader.offset, reader.seen_ms = next_block, now_ms
        reader.bytes_read += size
        if reader.bytes_read >= block.size and not reader.is_looking_ahead:
            spawn(self._clock, self._look_ahead(replica, reader))

    async def _load(self, replica: Hosted, offset: int, size: int) -> None:
        size = min(size, self._share, MAX_REQUEST_BYTES)
        try:
            extent = self._cache.find(partition_key(replica), offset)
            if extent := extent or await self._begin(replica, offset, size):
                await extent.loaded
        except BucketError:
            if offset >= replica.log.partition_start:  # or else retention has just taken it
                raise

    async def _look_ahead(self, replica: Hosted, reader: _Reader) -> None:
        reader.is_looking_ahead = True
        with suppress(BucketError):  # The reader will meet it again, if it gets that far.
            while self._downloads < MAX_DOWNLOADS:
                window = min(_AHEAD_FACTOR * reader.bytes_read, self._share, MAX_AHEAD_BYTES)
                offset, held, size = reader.offset, 0, min(window // 2, MAX_REQUEST_BYTES)
                while held <= window and (
                    extent := self._cache.find(partition_key(replica), offset)
                ):
                    offset, held = extent.end, held + extent.size
                if held + size > window or offset >= replica.log.start_offset:
                    break
                if not await self._begin(replica, offset, size, spare=window - held):
                    break
        reader.is_looking_ahead = False

    async def _begin(
        self, replica: Hosted, offset: int, size: int, spare: int | None = None
    ) -> Extent[Download] | None:
        """Start to download from the block that holds `offset`: that one, or as many as fit.

        With `spare`, it is ahead of the reader, and is left out if it takes more than that.
        """
        partition = partition_key(replica)
        manifest, local_start = await self._catalog.view_of(replica, offset)
        if offset >= local_start:  # The log was started over.
            return None
        piece = await self._catalog.piece_at(replica, manifest, offset)
        index = await self._catalog.index(replica, piece)
        if extent := self._cache.find(partition, offset):
            return extent
        blocks = self._missing_blocks(partition, index, offset, size, local_start)
        first, end = (
            (min(offset, blocks[0].first), blocks[-1].end) if blocks else (offset, piece.end)
        )
        extent = Extent(
            partition, first, min(end, local_start), max(sum(each.size for each in blocks), 1)
        )
        if spare is not None and (extent.size > spare or not self._cache.spares(extent.size)):
            return None
        aborts = aborts_touching(piece, index, first, end)
        is_final = piece.end <= manifest.tiered_end
        self._cache.add(extent)
        make = partial(
            Download, blocks, aborts=aborts, local_start=None if is_final else local_start
        )
        spawn(self._clock, self._download(replica, extent, piece, blocks, make))
        return extent

    def _missing_blocks(
        self, partition: Hashable, index: PieceIndex, offset: int, size: int, limit: int
    ) -> tuple[Block, ...]:
        blocks = index.blocks[index.block_number(offset) :]
        for count, block in enumerate(blocks[1:], 1):
            is_too_far = block.position + block.size - blocks[0].position > size
            if is_too_far or block.first >= limit or self._cache.find(partition, block.first):
                return blocks[:count]
        return blocks

    async def _download(
        self,
        replica: Hosted,
        extent: Extent[Download],
        piece: Piece,
        blocks: tuple[Block, ...],
        make: partial[Download],
    ) -> None:
        if await extent.room:
            self._downloads += 1
            try:
                data = await self._catalog.run(
                    replica, lambda folder: folder.batches(piece, blocks)
                )
                self.downloaded_bytes += len(data)
                self._cache.fill(extent, make(data))
            except BucketError as error:
                if isinstance(error, DamagedObject):
                    _log.warning("a download for %s was discarded: %s", replica, error)
                self._cache.remove(extent)
                extent.loaded.fail(error)
            self._downloads -= 1
        extent.loaded.resolve(None)
