"""Uploads a range of the local log as new pieces. The caller then adds them to the manifest.

Pieces are built one after another, since each needs the producer state of the one before, and are
stored at the same time. A new piece is merged with the last ones if they are at most twice its
size. So a slow topic leaves few objects, and each byte is uploaded only a few times.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from millweir.buckets.bucket import NoSuchObject
from millweir.history.chain import Chain, Entry, extended, with_aborts
from millweir.history.folder import Folder
from millweir.history.framing import DamagedObject
from millweir.history.names import Writer
from millweir.history.piece import Abort, Piece
from millweir.server.log.config import NEVER
from millweir.server.metadata.settings.history import REMOTE_STORAGE_PIECE_BYTES
from millweir.server.metadata.settings.transactions import PRODUCER_ID_EXPIRATION_MS
from millweir.server.node.history import local_runs, pieces
from millweir.server.node.history.context import UploadContext
from millweir.server.node.history.local_runs import Extent
from millweir.server.node.history.pieces import BrokenEntry, Draft
from millweir.server.pending import Pending
from millweir.server.replica.replica import Replica

T = TypeVar("T")

MAX_PIECES_PER_ROUND = 4
_SMALL_SHARE = 256
"""A piece under this share of the full size is always merged: its request costs more than it."""


class Transfer(NamedTuple):
    context: UploadContext
    replica: Replica
    writer: Writer
    merge_from: int = NEVER
    """Pieces that begin before this offset are left as they are."""
    lost: Entry | None = None
    """A broken entry that nothing can replace."""

    async def extend(self, chain: Chain, first: int, limit: int, *, whole: bool) -> Chain:
        """Add pieces from `first` towards `limit`. If `whole`, only full-sized ones."""
        context, replica = self.context, self.replica
        disk, piece_bytes = context.env.disk, context.env.settings[REMOTE_STORAGE_PIECE_BYTES]
        state, stable = None, replica.last_stable_offset
        if chain and chain[-1] != self.lost:
            state = await self._read(chain[-1], lambda folder: pieces.state_at_end(folder, chain))
        puts: list[Pending[None]] = []
        while first < limit and len(puts) < MAX_PIECES_PER_ROUND:
            # A piece ends at the last stable offset if it can, so that local data may go sooner.
            stop = stable if first < stable < limit else limit
            extent = await local_runs.locate(disk, replica.log, first, stop, piece_bytes)
            if whole and puts and extent.end == stop:
                break
            absorbed = [] if puts else self._absorbed(chain, extent, stable)
            size = extent.size + sum(piece.size for piece in absorbed)
            await context.budget.take(size)
            try:
                draft = await self._draft(extent, state, absorbed)
            except Exception:
                context.budget.give_back(size)
                raise
            puts.append(context.run(replica, draft.store))
            puts[-1].then(partial(self._give_back, size))
            chain = extended(chain[: len(chain) - len(absorbed)], draft.piece, draft.index.aborts)
            first, state = extent.end, draft.index.producers
            del draft  # or it would stay in memory, uncounted, while the next one waits
        for put in puts:
            await put
        return chain

    async def mend(self, chain: Chain, broken: Entry, first: int) -> Chain:
        """With the broken entry's offsets, from `first` on, uploaded afresh."""
        whole = await self.context.run(
            self.replica, lambda folder: pieces.opened_to(chain, folder.page, broken)
        )
        aborts = list(map(Abort._make, self.replica.log.aborted_ranges(first, broken.end)))
        mended = tuple(entry for entry in whole if entry.end <= broken.first)
        while first < broken.end:
            mended = await self.extend(mended, first, broken.end, whole=False)
            first = mended[-1].end
        rest = (entry for entry in whole if entry.first >= broken.end)
        return (*(with_aborts(entry, aborts) for entry in mended), *rest)

    def _give_back(self, size: int, _: object) -> None:
        self.context.budget.give_back(size)

    async def _draft(self, extent: Extent, state: bytes | None, absorbed: list[Piece]) -> Draft:
        env, writer = self.context.env, self.writer
        run = await local_runs.read(env.disk, self.replica.log, extent, self.context.gently)
        parts = [await self._read(each, partial(pieces.fetch, piece=each)) for each in absorbed]
        expiration_ms = env.settings[PRODUCER_ID_EXPIRATION_MS]

        def make(_: Folder) -> Draft:
            draft = pieces.build(run, state, writer, expiration_ms)
            return pieces.merge([*parts, draft], writer) if parts else draft

        return await self.context.run(self.replica, make)

    def _absorbed(self, chain: Chain, extent: Extent, stable: int) -> list[Piece]:
        """The last pieces, which the new one replaces. Stable ones only if it is stable too."""
        config, env = self.replica.log.config, self.context.env
        piece_bytes = env.settings[REMOTE_STORAGE_PIECE_BYTES]
        # Retention takes whole pieces, so one grows no larger or older than a segment would.
        max_bytes, max_age_ms = min(piece_bytes, config.segment_bytes), config.segment_ms
        if config.deletes and config.retention_ms >= 0:
            max_age_ms = min(max_age_ms, config.retention_ms)
        now_ms = extent.spans[-1].segment.appended_ms if extent.spans else env.clock.wall_ms()
        tiered_end = chain[-1].stable if chain and isinstance(chain[-1], Piece) else NEVER
        absorbed: list[Piece] = []
        size = extent.size
        for piece in reversed(chain):
            if (
                not isinstance(piece, Piece)
                or piece.first < self.merge_from
                or piece == self.lost
                or piece.size > max(2 * size, piece_bytes // _SMALL_SHARE)
                or piece.size + size > max_bytes
                or now_ms - piece.opened_ms > max_age_ms
                or (extent.end != stable and piece.end <= tiered_end)
            ):
                break
            absorbed.insert(0, piece)
            size += piece.size
        return absorbed

    async def _read(self, entry: Entry, job: Callable[[Folder], T]) -> T:
        try:
            return await self.context.run(self.replica, job)
        except (NoSuchObject, DamagedObject) as error:
            raise BrokenEntry(entry, error) from None
