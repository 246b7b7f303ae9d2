"""Upkeep of one partition's objects: deletes failed uploads, and uploads lost objects again.

It runs only within an `Upload`'s round, so never while a piece waits for the manifest to name it.
"""

from __future__ import annotations

import logging

from msgspec.structs import replace

from millweir.history.chain import Entry
from millweir.server.log.config import NEVER
from millweir.server.metadata.settings.history import REMOTE_STORAGE_DELETE_DELAY_MS
from millweir.server.node.history import sweep
from millweir.server.node.history.context import UploadContext
from millweir.server.node.history.leader_manifest import LeaderManifest
from millweir.server.node.history.transfer import Transfer
from millweir.server.replica.replica import Replica

_log = logging.getLogger(__name__)

_SWEEP_RETRY_MS = 60_000


class Upkeep:
    def __init__(
        self, context: UploadContext, replica: Replica, manifest: LeaderManifest, interval_ms: int
    ) -> None:
        self.broken: Entry | None = None
        """A missing or damaged object, for `mend`."""
        self.lost: Entry | None = None
        """A broken one that the local log can't replace."""
        self._context = context
        self._replica = replica
        self._manifest = manifest
        self._interval_ms = interval_ms
        self._sweep_at_ms = float(NEVER)
        self._sweep_after = ""
        """The last key that the current sweep has listed."""
        self.sweep_soon()

    @property
    def is_sweep_due(self) -> bool:
        return self._now_ms() >= self._sweep_at_ms

    @property
    def is_sweep_beginning(self) -> bool:
        return self.is_sweep_due and not self._sweep_after

    def sweep_soon(self) -> None:
        """Not at once, since a request that failed may still be on its way."""
        delay_ms = self._context.env.settings[REMOTE_STORAGE_DELETE_DELAY_MS]
        self._sweep_at_ms = min(self._sweep_at_ms, self._now_ms() + delay_ms)

    async def sweep(self) -> None:
        """Compare the next thousand objects with the manifest."""
        manifest, garbage, after = self._manifest.loaded(), self._context.garbage, self._sweep_after
        if garbage.is_full:
            self._sweep_at_ms = self._now_ms() + _SWEEP_RETRY_MS
            return
        if not after:
            self.lost = None  # It may have been put back.
        chain, writer = manifest.chain, self._manifest.writer
        found = sweep.Findings([], None, "")
        if self._manifest.exists:
            found = await self._manifest.run(
                lambda folder: sweep.compare(folder, chain, writer, after)
            )
        self.broken = found.missing
        if found.orphans and found.missing is None:
            await self._manifest.swap(manifest, manifest)
            self._manifest.discard(found.orphans)
        self._sweep_after = found.after
        if not found.after:
            self._sweep_at_ms = self._now_ms() + self._interval_ms

    def can_mend(self, entry: Entry) -> bool:
        """Whether the local log has all of it that the partition still needs."""
        manifest = self._manifest.loaded()
        first = max(entry.first, manifest.start)
        return self._replica.log.start_offset <= first < entry.end <= manifest.end

    async def mend(self, entry: Entry) -> None:
        """Upload a broken object again from the local log, or else report it as lost."""
        manifest, self.broken = self._manifest.loaded(), None
        first, key = max(entry.first, manifest.start), self._manifest.key(entry.name)
        if self.can_mend(entry):
            _log.error("%s is missing or damaged in the bucket; uploading it again", key)
            self._sweep_at_ms = 0
            transfer = Transfer(self._context, self._replica, self._manifest.writer)
            chain = await transfer.mend(manifest.chain, entry, first)
            await self._manifest.commit(replace(manifest, chain=chain))
        elif first < entry.end and entry != self.lost:
            self.lost = entry
            _log.error("%s", self.describe_loss())

    def describe_loss(self) -> str | None:
        lost = self.lost
        if lost is None or lost.end <= self._replica.start_offset:
            return None
        key = self._manifest.key(lost.name)
        return (
            f"offsets {lost.first} to {lost.end - 1} of {self._replica} are missing or damaged in "
            f"the bucket, and not on its leader's disk; put back {key}"
        )

    def _now_ms(self) -> float:
        return self._context.env.clock.monotonic_ms()
