"""A leader's uploads of one partition (KIP-405's copy task), in rounds that never overlap.

    a round:  read the manifest ─> mend ─> retention ─> new records ─> compaction ─> sweep
              (each only if it is due; each stores its objects first, and then swaps the manifest)

Invariants, besides those of `LeaderManifest`:
- ONLY_COMMITTED_RECORDS_ARE_UPLOADED, and only once they have passed their checks.
- THE_TIERED_END_NEVER_FALLS by a round's work, since replicas have dropped what is below it.
- No sweep runs while objects are stored that a later swap is to name.
- A partition that does not change costs no requests but those of its daily sweep.
"""

from __future__ import annotations

import logging
from typing import NamedTuple

from msgspec.structs import replace

from millweir.backoff import delay_after
from millweir.buckets.bucket import BucketError
from millweir.history.manifest import Manifest
from millweir.protocol.errors import KafkaError
from millweir.records.errors import BadBatch
from millweir.server.log.config import NEVER
from millweir.server.metadata.settings.history import (
    REMOTE_STORAGE_MAX_LAG_MS,
    REMOTE_STORAGE_PIECE_BYTES,
)
from millweir.server.node.history import pieces, retention
from millweir.server.node.history.cleaning import Cleaning, is_cleaner
from millweir.server.node.history.context import UploadContext
from millweir.server.node.history.leader_manifest import LeaderManifest, Overtaken, Stuck
from millweir.server.node.history.local_runs import Backlog
from millweir.server.node.history.pieces import BrokenEntry
from millweir.server.node.history.transfer import Transfer
from millweir.server.node.history.upkeep import Upkeep
from millweir.server.replica.replica import Replica

_log = logging.getLogger(__name__)

SWEEP_INTERVAL_MS = 24 * 60 * 60 * 1000
_LAG_SHARE = 0.75
"""Of `remote.storage.max.lag.ms`, for which a record may wait for others to join it."""
_FIRST_RETRY_MS = 100
_QUIET_FAILURES = 2


class Figures(NamedTuple):
    """Of a partition, on its leader. The offsets are -1 until its manifest is read."""

    tiered_end: int
    stored_end: int
    stored_bytes: int
    unsent_bytes: int
    unsent_ms: int
    """For how long the oldest committed record that the bucket lacks has waited here."""
    error: str | None


class Upload:
    def __init__(self, context: UploadContext, replica: Replica) -> None:
        self._context = context
        self._replica = replica
        self._manifest = LeaderManifest(context, replica, lambda: self._upkeep.sweep_soon())
        self._upkeep: Upkeep = Upkeep(context, replica, self._manifest, SWEEP_INTERVAL_MS)
        self._backlog = Backlog(replica.log)
        self.wanted = 0
        self._waiting_since_ms: float | None = None
        self._cleaning: Cleaning | None = None
        self._error: str | None = None
        self._failures = 0
        self._retry_at_ms = 0.0

    @property
    def is_current(self) -> bool:
        return self._manifest.is_current

    @property
    def manifest(self) -> Manifest | None:
        return self._manifest.value

    def figures(self) -> Figures:
        manifest, since_ms = self.manifest, self._waiting_since_ms
        is_behind = since_ms is not None
        return Figures(
            manifest.tiered_end if manifest else -1,
            manifest.end if manifest else -1,
            manifest.size if manifest else 0,
            self._backlog.size_from(manifest.end if manifest else 0) if is_behind else 0,
            0 if since_ms is None else round(self._now_ms() - since_ms),
            self._context.tenancy.problem or self._error or self._upkeep.describe_loss(),
        )

    def cleaned_end(self) -> int:
        """Below this, tombstones and markers may go as far as the bucket is concerned."""
        if (manifest := self.manifest) is None:
            return 0
        if self._replica.log.config.remote_log_copy_disable and not manifest.chain:
            return NEVER
        return max(manifest.cleaned, manifest.start)

    def unload(self) -> None:
        self._manifest.value = None
        self._upkeep.sweep_soon()

    # Whether a round is due

    def is_due(self) -> bool:
        """Also starts the clock for records that have come since the last call."""
        manifest, replica, now_ms = self.manifest, self._replica, self._now_ms()
        if replica.log.config.remote_log_copy_disable or replica.high_watermark <= (
            manifest.end if manifest else 0
        ):
            self._waiting_since_ms = None
        elif self._waiting_since_ms is None:
            self._waiting_since_ms = now_ms
        if now_ms < self._retry_at_ms:
            return False
        return (
            manifest is None
            or self._failures > 0
            or self._cleaning is not None
            or self._upkeep.is_sweep_due
            or self._is_overdue(manifest)
            or self._has_full_piece(manifest)
            or self._start_for(manifest) != manifest.start
            or replica.start_offset < min(manifest.start, replica.high_watermark)
            or (replica.log.config.is_tiered and bool(manifest.chain) and not manifest.is_tiered)
            or self._manifest.opts_out(manifest)
            or self._needs_cleaning(manifest)
        )

    def _is_overdue(self, manifest: Manifest) -> bool:
        lag_ms = self._context.env.settings[REMOTE_STORAGE_MAX_LAG_MS]
        since_ms = self._waiting_since_ms
        return since_ms is not None and (
            self.wanted > manifest.end or self._now_ms() - since_ms >= _LAG_SHARE * lag_ms
        )

    def _is_late(self) -> bool:
        """Whether half the allowed lag is gone. Until then uploads run at a low priority."""
        lag_ms = self._context.env.settings[REMOTE_STORAGE_MAX_LAG_MS]
        since_ms = self._waiting_since_ms
        return since_ms is not None and self._now_ms() - since_ms >= lag_ms / 2

    def _has_full_piece(self, manifest: Manifest) -> bool:
        piece_bytes = self._context.env.settings[REMOTE_STORAGE_PIECE_BYTES]
        is_behind = self._waiting_since_ms is not None
        return is_behind and self._backlog.size_from(manifest.end) > piece_bytes

    def _start_for(self, manifest: Manifest) -> int:
        replica, log = self._replica, self._replica.log
        start = max(manifest.start, replica.start_offset)
        if replica.start_offset < log.start_offset:  # Otherwise the log applies retention itself.
            unsent = self._backlog.size_from(manifest.end) if log.config.retention_bytes >= 0 else 0
            now_ms = self._context.env.clock.wall_ms()
            start = max(start, retention.retained_from(manifest, log.config, now_ms, unsent))
            if retention.gives_up_history(log.config):
                start = max(start, log.start_offset)
        return start

    def _needs_cleaning(self, manifest: Manifest) -> bool:
        log = self._replica.log
        if not log.config.compacts or log.config.remote_log_copy_disable:
            return False
        is_whole = bool(manifest.chain) and log.start_offset <= manifest.start
        return is_whole and is_cleaner(self._context.cleaner_checkpoint(self._replica), manifest)

    # A round

    async def round(self) -> None:
        try:
            await self._work()
        except Overtaken:
            self._retry_at_ms = self._now_ms() + _FIRST_RETRY_MS
            self._upkeep.sweep_soon()
        except (BucketError, BadBatch, KafkaError, OSError) as error:
            self._note_failure(error)
        else:
            self._error, self._failures = None, 0
            if self._upkeep.broken is not None:
                self._failures = 1  # so that it is mended at once

    def _note_failure(self, error: Exception) -> None:
        lag_ms = self._context.env.settings[REMOTE_STORAGE_MAX_LAG_MS]
        self._failures += 1
        delay_ms = delay_after(self._failures, _FIRST_RETRY_MS, lag_ms / 2)
        self._retry_at_ms = self._now_ms() + delay_ms
        self._upkeep.sweep_soon()
        self._context.tenancy.doubt()
        is_lasting = self._failures > _QUIET_FAILURES and self.is_current
        if isinstance(error, Stuck):
            if self._error != str(error):
                _log.error("%s", error)
        elif is_lasting:
            self._context.tenancy.report(f"can't upload {self._replica}", error)
        if isinstance(error, BrokenEntry) and is_lasting:  # Once may be damage on the way.
            self._upkeep.broken = error.entry
        self._error = str(error)

    async def _work(self) -> None:
        known = self.manifest
        is_sweep_beginning = self._upkeep.is_sweep_beginning and self._cleaning is None
        if known is None or is_sweep_beginning or self._manifest.opts_out(known):
            self._cleaning = None
            await self._manifest.load()
        if (broken := self._upkeep.broken) is not None:
            if self._upkeep.can_mend(broken):
                self._cleaning = None
            await self._upkeep.mend(broken)
        manifest, replica = self._manifest.loaded(), self._replica
        start = self._start_for(manifest)
        if (reached := min(start, replica.high_watermark)) > replica.start_offset:
            replica.delete_before(reached)
        if start > manifest.start:
            whole = manifest
            manifest = await self._manifest.run(lambda at: pieces.trimmed(whole, at.page, start))
        if max(manifest.end, replica.start_offset) < replica.log.start_offset:
            manifest = await self._manifest.close_gap(manifest)
        manifest = replace(manifest, is_tiered=manifest.is_tiered or replica.log.config.is_tiered)
        is_behind = manifest.end < replica.high_watermark
        if is_behind and (self._is_overdue(manifest) or self._has_full_piece(manifest)):
            await self._append(manifest)
        else:
            await self._manifest.commit(manifest)
        await self._clean()
        if self._upkeep.is_sweep_due and self._cleaning is None:
            await self._upkeep.sweep()

    async def _append(self, manifest: Manifest) -> None:
        replica, began_ms = self._replica, self._now_ms()
        if not self._manifest.exists:
            # Objects without a manifest are taken for the remains of a deleted topic.
            manifest = await self._manifest.swap(manifest, manifest)
        limit, whole = replica.high_watermark, not self._is_overdue(manifest)
        context = self._context._replace(gently=not self._is_late())
        for merge_from in (self._cleaning.end if self._cleaning else 0, NEVER):
            transfer = Transfer(
                context, replica, self._manifest.writer, merge_from, self._upkeep.lost
            )
            chain = await transfer.extend(manifest.chain, manifest.end, limit, whole=whole)
            longer = replace(manifest, chain=chain)
            if longer.tiered_end >= manifest.tiered_end:
                break
            # The merge would lower the tiered end, since a transaction is open. Try without it.
            self._upkeep.sweep_soon()
        await self._manifest.commit(longer)
        if longer.end >= limit:
            self._waiting_since_ms = began_ms if replica.high_watermark > limit else None

    async def _clean(self) -> None:
        manifest, replica = self._manifest.loaded(), self._replica
        transfer = Transfer(self._context, replica, self._manifest.writer)
        if self._cleaning is not None and self._cleaning.reached < manifest.start:
            self._cleaning = None  # Retention has overtaken it.
            self._upkeep.sweep_soon()
        if self._cleaning is None and self._needs_cleaning(manifest):
            checkpoint = self._context.cleaner_checkpoint(replica)
            self._cleaning = await Cleaning.begin(transfer, manifest, checkpoint)
        if (cleaning := self._cleaning) is not None:
            try:
                cleaned = await cleaning.step(transfer, manifest)
            finally:
                if cleaning.reached == cleaning.end or self._failures > _QUIET_FAILURES:
                    self._cleaning = None
            if cleaned is not None:
                await self._manifest.commit(cleaned)

    def _now_ms(self) -> float:
        return self._context.env.clock.monotonic_ms()
