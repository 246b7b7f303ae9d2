"""Compaction reaches the bucket: the cleaned start of a log replaces its pieces, in one swap.

The bucket counts as one more replica. A tombstone or marker leaves the logs only below the
manifest's `cleaned`, so no restore brings back a record that was deleted or aborted.
"""

from __future__ import annotations

from msgspec.structs import replace

from millweir.history.chain import Chain, opened_at, pieces, with_aborts
from millweir.history.manifest import Manifest
from millweir.history.piece import Piece
from millweir.server.log.compaction.checkpoint import CleanerCheckpoint
from millweir.server.node.history.transfer import Transfer


def is_cleaner(checkpoint: CleanerCheckpoint, manifest: Manifest) -> bool:
    """Whether compaction has removed local records that the bucket's stable pieces still hold."""
    if not manifest.start < checkpoint.cleaned <= manifest.tiered_end:
        return False
    theirs, own = manifest.first_leftover, checkpoint.first_leftover
    has_expired = theirs is not None and (own is None or own > theirs)
    return checkpoint.cleaned > manifest.cleaned or (
        checkpoint.cleaned == manifest.cleaned and has_expired
    )


class Cleaning:
    """One replacement. It takes some rounds, between which new records go on being uploaded."""

    def __init__(self, checkpoint: CleanerCheckpoint, start: int, last: Piece) -> None:
        self._checkpoint = checkpoint
        self._last = last
        self._chain: Chain = ()
        self.reached = start
        self.end = last.end

    @classmethod
    async def begin(
        cls, transfer: Transfer, manifest: Manifest, checkpoint: CleanerCheckpoint
    ) -> Cleaning:
        last = await transfer.context.run(
            transfer.replica,
            lambda folder: next(pieces(manifest.chain, folder.page, checkpoint.cleaned - 1)),
        )
        return cls(checkpoint, manifest.start, last)

    async def step(self, transfer: Transfer, manifest: Manifest) -> Manifest | None:
        """The manifest with the cleaned pieces, once they are all stored."""
        self._chain = await transfer.extend(self._chain, self.reached, self.end, whole=False)
        self.reached = self._chain[-1].end
        if self.reached < self.end:
            return None
        old = await transfer.context.run(
            transfer.replica, lambda folder: opened_at(manifest.chain, folder.page, self.end - 1)
        )
        aborts = self._last.late_aborts
        new = (with_aborts(piece, aborts) for piece in self._chain if piece.end > manifest.start)
        return replace(
            manifest,
            chain=(*new, *(entry for entry in old if entry.first >= self.end)),
            cleaned=self._checkpoint.cleaned,
            first_leftover=self._checkpoint.first_leftover,
        )
