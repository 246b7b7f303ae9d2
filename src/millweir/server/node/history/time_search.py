"""ListOffsets by time, in the bucket: pages, pieces and blocks each know their greatest timestamp.

So a search downloads one block, and scans it on the store's thread.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from millweir.history.chain import Entry, Page
from millweir.history.folder import Folder
from millweir.history.piece import Block, Piece
from millweir.records.batch import headers
from millweir.records.read import find_timestamp
from millweir.server.log.time_search import Found
from millweir.server.node.history.catalog import Catalog
from millweir.server.replica.history import Hosted


class HistorySearch:
    """Among the records from the partition's start to the local start."""

    def __init__(self, catalog: Catalog, replica: Hosted) -> None:
        self._catalog = catalog
        self._replica = replica
        self._start, self._end = replica.log.partition_start, replica.log.start_offset

    async def find(self, timestamp: int | None) -> Found | None:
        catalog, replica, offset = self._catalog, self._replica, self._start
        if offset >= self._end:
            return None
        chain = (await catalog.view_of(replica, self._end - 1)).manifest.chain
        if timestamp is None:
            timestamp = await self._greatest(chain, -1)
        if timestamp < 0:
            return None
        while offset < self._end and (
            piece := await catalog.piece(replica, chain, offset, timestamp)
        ):
            for block in filter(self._touches, (await catalog.index(replica, piece)).blocks):
                if block.max_timestamp >= timestamp:
                    scan = partial(self._first_in, piece, block, timestamp)
                    if found := await catalog.run(replica, scan):
                        return found if found[0] < self._end else None
            offset = piece.end
        return None

    async def _greatest(
        self, parts: Sequence[Entry | Block], known: int, piece: Piece | None = None
    ) -> int:
        catalog, replica = self._catalog, self._replica
        for part in parts:
            if part.max_timestamp <= known or not self._touches(part):
                continue
            if self._start <= part.first and part.end <= self._end:
                known = part.max_timestamp
            elif isinstance(part, Page):
                known = await self._greatest(await catalog.page(replica, part), known)
            elif isinstance(part, Piece):
                known = await self._greatest(
                    (await catalog.index(replica, part)).blocks, known, part
                )
            elif piece is not None:
                known = await catalog.run(replica, partial(self._greatest_in, piece, part, known))
        return known

    def _touches(self, part: Entry | Block) -> bool:
        return part.end > self._start and part.first < self._end

    def _first_in(self, piece: Piece, block: Block, timestamp: int, folder: Folder) -> Found | None:
        data = folder.batches(piece, (block,))
        for at, header in headers(data):
            if header.count and (found := find_timestamp(data, at, header, timestamp, self._start)):
                return found[0], found[1], header.leader_epoch
        return None

    def _greatest_in(self, piece: Piece, block: Block, known: int, folder: Folder) -> int:
        data = folder.batches(piece, (block,))
        for at, header in headers(data):
            # The newest record of a batch that the start cuts may be among the deleted.
            while header.count and header.base_offset < self._end:
                if not (found := find_timestamp(data, at, header, known + 1, self._start)):
                    break
                known = header.max_timestamp if header.base_offset >= self._start else found[1]
        return known
