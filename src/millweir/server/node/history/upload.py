"""One leadership's care of a partition's manifest. It works in rounds, one at a time.

    unloaded ──read, and fit to the log──> loaded ──a round: store objects, then swap──> loaded
        └──────── a swap that lost or got no answer; a bucket that was replaced ─────────┘

Invariants:
- ONLY_COMMITTED_RECORDS_ARE_UPLOADED, and only once they have passed their checks.
- A_LATER_WRITER_WINS: a manifest of a later generation or leader epoch is never overwritten.
- THE_CHAIN_AGREES_WITH_THE_LOG once loaded. Its end falls only after an unclean election.
- AN_ONLY_COPY_IS_KEPT: if the log and the bucket can't be joined, nothing changes until a person
  has chosen between them.
- An object is deleted only after a swap to a manifest without it.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from millweir.backoff import delay_after
from millweir.buckets.bucket import BucketError
from millweir.history.chain import Chain, Entry, sealed
from millweir.history.folder import Folder
from millweir.history.manifest import Manifest
from millweir.history.names import Writer, partition_directory
from millweir.protocol.errors import KafkaError
from millweir.records.errors import BadBatch
from millweir.server.log.config import NEVER
from millweir.server.metadata.settings.history import (
    REMOTE_STORAGE_DELETE_DELAY_MS,
    REMOTE_STORAGE_MAX_LAG_MS,
    REMOTE_STORAGE_PIECE_BYTES,
)
from millweir.server.node.history import pieces, retention, sweep
from millweir.server.node.history.cleaning import Cleaning, is_cleaner
from millweir.server.node.history.context import UploadContext
from millweir.server.node.history.local_runs import Backlog, agreed_end
from millweir.server.node.history.pieces import BrokenEntry
from millweir.server.node.history.transfer import Transfer
from millweir.server.replica.replica import Replica

_log = logging.getLogger(__name__)

T = TypeVar("T")

SWEEP_INTERVAL_MS = 24 * 60 * 60 * 1000
MAX_UNNEEDED = 10_000
"""The objects that one swap hands over for deletion. A sweep finds the rest."""
_LAG_SHARE = 0.75
"""Of `remote.storage.max.lag.ms`, for which a record may wait for others to join it."""
_FIRST_RETRY_MS = 100
_SWEEP_RETRY_MS = 60_000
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


class Stuck(BucketError):
    """Only a person can say which records to give up."""


class _Overtaken(Exception):
    """The manifest or the leadership has changed since the round began."""


class Upload:
    def __init__(self, context: UploadContext, replica: Replica) -> None:
        env = context.env
        self._context = context
        self._replica = replica
        self._writer = Writer(env.image.generation, replica.leader_epoch, env.random)
        self._backlog = Backlog(replica.log)
        self.manifest: Manifest | None = None
        self.wanted = 0
        self._version: str | None = None
        self._revision = 0
        self._waiting_since_ms: float | None = None
        self._cleaning: Cleaning | None = None
        self._broken: Entry | None = None
        self._lost: Entry | None = None
        """A broken one that the local log can't replace."""
        self._sweep_at_ms = float(NEVER)
        self._sweep_after = ""
        self._error: str | None = None
        self._failures = 0
        self._retry_at_ms = 0.0
        self._sweep_soon()

    @property
    def is_current(self) -> bool:
        return self._replica.is_leader and self._replica.leader_epoch == self._writer.leader_epoch

    def figures(self) -> Figures:
        manifest, since_ms = self.manifest, self._waiting_since_ms
        is_behind = since_ms is not None
        return Figures(
            manifest.tiered_end if manifest else -1,
            manifest.end if manifest else -1,
            manifest.size if manifest else 0,
            self._backlog.size_from(manifest.end if manifest else 0) if is_behind else 0,
            0 if since_ms is None else round(self._now_ms() - since_ms),
            self._context.tenancy.problem or self._error or self._describe_loss(),
        )

    def cleaned_end(self) -> int:
        """Below this, tombstones and markers may go as far as the bucket is concerned."""
        if (manifest := self.manifest) is None:
            return 0
        if self._replica.log.config.remote_log_copy_disable and not manifest.chain:
            return NEVER
        return max(manifest.cleaned, manifest.start)

    def unload(self) -> None:
        self.manifest = self._cleaning = None
        self._sweep_soon()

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
            or now_ms >= self._sweep_at_ms
            or self._is_overdue(manifest)
            or self._has_full_piece(manifest)
            or self._start_for(manifest) != manifest.start
            or replica.start_offset < min(manifest.start, replica.high_watermark)
            or (replica.log.config.is_tiered and bool(manifest.chain) and not manifest.is_tiered)
            or self._opts_out(manifest)
            or self._needs_cleaning(manifest)
        )

    def _is_overdue(self, manifest: Manifest) -> bool:
        lag_ms = self._context.env.settings[REMOTE_STORAGE_MAX_LAG_MS]
        since_ms = self._waiting_since_ms
        return since_ms is not None and (
            self.wanted > manifest.end or self._now_ms() - since_ms >= _LAG_SHARE * lag_ms
        )

    def _has_full_piece(self, manifest: Manifest) -> bool:
        piece_bytes = self._context.env.settings[REMOTE_STORAGE_PIECE_BYTES]
        is_behind = self._waiting_since_ms is not None
        return is_behind and self._backlog.size_from(manifest.end) > piece_bytes

    def _start_for(self, manifest: Manifest) -> int:
        replica, log = self._replica, self._replica.log
        start = max(manifest.start, replica.start_offset)
        if replica.start_offset < log.start_offset:  # Otherwise the log applies retention itself.
            unsent = self._backlog.size_from(manifest.end)
            now_ms = self._context.env.clock.wall_ms()
            start = max(start, retention.retained_from(manifest, log.config, now_ms, unsent))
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
        except _Overtaken:
            self._retry_at_ms = self._now_ms() + _FIRST_RETRY_MS
            self._sweep_soon()
        except (BucketError, BadBatch, KafkaError, OSError) as error:
            self._note_failure(error)
        else:
            self._error, self._failures = None, 0
            if self._broken is not None:
                self._failures = 1  # so that it is mended at once

    def _note_failure(self, error: Exception) -> None:
        lag_ms = self._context.env.settings[REMOTE_STORAGE_MAX_LAG_MS]
        self._failures += 1
        delay_ms = delay_after(self._failures, _FIRST_RETRY_MS, lag_ms / 2)
        self._retry_at_ms = self._now_ms() + delay_ms
        self._sweep_soon()
        self._context.tenancy.doubt()
        is_lasting = self._failures > _QUIET_FAILURES and self.is_current
        if isinstance(error, Stuck):
            if self._error != str(error):
                _log.error("%s", error)
        elif is_lasting:
            self._context.tenancy.report(f"can't upload {self._replica}", error)
        if isinstance(error, BrokenEntry) and is_lasting:  # Once may be damage on the way.
            self._broken = error.entry
        self._error = str(error)

    async def _work(self) -> None:
        if self.manifest is None or self._is_sweep_beginning() or self._opts_out(self.manifest):
            await self._load()
        if self._broken is not None:
            await self._mend(self._broken)
        manifest, replica = self._loaded(), self._replica
        start = self._start_for(manifest)
        if (reached := min(start, replica.high_watermark)) > replica.start_offset:
            replica.delete_before(reached)
        if start > manifest.start:
            manifest = await self._run(lambda folder: pieces.trimmed(manifest, folder.page, start))
        if max(manifest.end, replica.start_offset) < replica.log.start_offset:
            self._context.garbage.forget(self._directory)
            self.unload()
            raise Stuck(self._describe_gap(manifest))
        manifest = replace(manifest, is_tiered=manifest.is_tiered or replica.log.config.is_tiered)
        is_behind = manifest.end < replica.high_watermark
        if is_behind and (self._is_overdue(manifest) or self._has_full_piece(manifest)):
            await self._append(manifest)
        else:
            await self._commit(manifest)
        await self._clean()
        if self._now_ms() >= self._sweep_at_ms and self._cleaning is None:
            await self._sweep()

    async def _load(self) -> None:
        context, replica, writer = self._context, self._replica, self._writer
        stored = await self._run(Folder.manifest)
        found = stored and stored.manifest
        if found and found.generation > writer.generation:
            context.tenancy.fence()
            raise _Overtaken
        if found is None or found.generation < writer.generation:
            found = Manifest(replica.topic, replica.topic_id, replica.index, writer.generation, -1)
        if found.is_deleted or found.leader_epoch > writer.leader_epoch:
            raise BucketError(
                f"its manifest is from leader epoch {found.leader_epoch}, and this is epoch "
                f"{writer.leader_epoch}; if the cluster's own directories were put back from a "
                "copy, use `millweir cluster restore` instead"
            )
        if found.revision < self._revision:
            _log.error("the manifest of %s was removed or put back to an older one", replica)
            context.garbage.forget(self._directory)
            self._sweep_at_ms = 0
        self.manifest, self._cleaning = None, None
        self._version, self._revision = stored.version if stored else None, found.revision
        await self._fit(found)

    async def _fit(self, found: Manifest) -> None:
        """Take the manifest for this leadership's, once it is cut to what the log agrees with."""
        replica = self._replica
        replica.log.learn_epochs(found.epochs, found.end)
        end = agreed_end(replica.log, found)
        if not found.chain or self._opts_out(found):
            # A start past the log's end is from before an unclean election.
            start = found.start if found.start <= end else replica.start_offset
            fitted = replace(found, start=start, chain=(), cleaned=0)
        elif end == found.end:
            fitted = found
        elif end > 0:
            message = "%s lost offsets %d to %d in an unclean election; the bucket drops them too"
            _log.warning(message, replica, end, found.end - 1)
            fitted = await self._run(lambda folder: pieces.cut(folder, found, end, self._writer))
            if not fitted.chain:
                fitted = replace(fitted, start=replica.start_offset)
        else:
            raise Stuck(
                f"the bucket has offsets {found.start} to {found.end - 1} of {replica}, and its "
                "leader has lost them all, so nothing more of it is uploaded; get them back with "
                "`millweir cluster restore`, or give them up with remote.log.copy.disable=true, "
                "remote.log.delete.on.disable=true and remote.storage.enable=false"
            )
        await self._commit(fitted, found)

    def _opts_out(self, manifest: Manifest) -> bool:
        """Whether the topic is not copied, and no replica needs what was."""
        config = self._replica.log.config
        is_needed = manifest.is_tiered and not retention.gives_up_history(config)
        return config.remote_log_copy_disable and bool(manifest.chain) and not is_needed

    def _describe_gap(self, manifest: Manifest) -> str:
        replica, start = self._replica, self._replica.log.start_offset
        return (
            f"offsets {manifest.end} to {start - 1} of {replica} were only in the bucket, and "
            f"{self._context.store.url} lacks them, so nothing more of it is uploaded; put back "
            f"the objects or the earlier remote.storage.url, or delete the records before {start}"
        )

    async def _mend(self, entry: Entry) -> None:
        manifest, replica, self._broken = self._loaded(), self._replica, None
        first, key = max(entry.first, manifest.start), self._directory + entry.name
        if replica.log.start_offset <= first < entry.end <= manifest.end:
            _log.error("%s is missing or damaged in the bucket; uploading it again", key)
            self._cleaning, self._sweep_at_ms = None, 0
            transfer = Transfer(self._context, replica, self._writer)
            chain = await transfer.mend(manifest.chain, entry, first)
            await self._commit(replace(manifest, chain=chain))
        elif first < entry.end and entry != self._lost:
            self._lost = entry
            _log.error("%s", self._describe_loss())

    def _describe_loss(self) -> str | None:
        lost = self._lost
        if lost is None or lost.end <= self._replica.start_offset:
            return None
        return (
            f"offsets {lost.first} to {lost.end - 1} of {self._replica} are missing or damaged in "
            f"the bucket, and not on its leader's disk; put back {self._directory}{lost.name}"
        )

    async def _append(self, manifest: Manifest) -> None:
        replica, began_ms = self._replica, self._now_ms()
        if self._version is None:
            # Objects without a manifest are taken for the remains of a deleted topic.
            if not await self._context.tenancy.confirm():
                raise _Overtaken
            manifest = await self._swap(manifest, manifest)
        limit, whole = replica.high_watermark, not self._is_overdue(manifest)
        for merge_from in (self._cleaning.end if self._cleaning else 0, NEVER):
            transfer = Transfer(self._context, replica, self._writer, merge_from, self._lost)
            chain = await transfer.extend(manifest.chain, manifest.end, limit, whole=whole)
            longer = replace(manifest, chain=chain)
            if longer.tiered_end >= manifest.tiered_end:
                break
            self._sweep_soon()  # A merge took in more than a long transaction lets it make stable.
        await self._commit(longer)
        if longer.end >= limit:
            self._waiting_since_ms = began_ms if replica.high_watermark > limit else None

    async def _clean(self) -> None:
        manifest, replica = self._loaded(), self._replica
        transfer = Transfer(self._context, replica, self._writer)
        if self._cleaning is not None and self._cleaning.reached < manifest.start:
            self._cleaning = None  # Retention has overtaken it.
            self._sweep_soon()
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
                await self._commit(cleaned)

    async def _sweep(self) -> None:
        manifest, garbage, after = self._loaded(), self._context.garbage, self._sweep_after
        if garbage.is_full:
            self._sweep_at_ms = self._now_ms() + _SWEEP_RETRY_MS
            return
        if not after:
            self._lost = None  # It may have been put back.
        chain, writer = manifest.chain, self._writer
        found = sweep.Findings([], None, "")
        if self._version is not None:
            found = await self._run(lambda folder: sweep.compare(folder, chain, writer, after))
        self._broken = found.missing
        if found.orphans and found.missing is None:
            await self._swap(manifest, manifest)
            garbage.add(self._directory + name for name in found.orphans)
        self._sweep_after = found.after
        if not found.after:
            self._sweep_at_ms = self._now_ms() + SWEEP_INTERVAL_MS

    def _is_sweep_beginning(self) -> bool:
        is_due = self._now_ms() >= self._sweep_at_ms
        return is_due and not self._sweep_after and self._cleaning is None

    def _sweep_soon(self) -> None:
        """Not at once, since a request that failed may still be on its way."""
        delay_ms = self._context.env.settings[REMOTE_STORAGE_DELETE_DELAY_MS]
        self._sweep_at_ms = min(self._sweep_at_ms, self._now_ms() + delay_ms)

    # Changing the manifest

    async def _commit(self, new: Manifest, old: Manifest | None = None) -> None:
        old = old or self._loaded()
        if new == old or not (new.chain or old.chain):
            self.manifest = new  # The bucket needs no word of a partition that it has nothing of.
        else:
            await self._swap(new, old)

    async def _swap(self, new: Manifest, old: Manifest) -> Manifest:
        context, writer, version = self._context, self._writer, self._version
        chain, pages = sealed(new.chain, new.tiered_end, writer)
        for name, data in pages.items():
            await self._run(partial(Folder.put, name=name, data=data))
        names = await self._run(partial(_unneeded, old.chain, new.chain))
        epochs = self._replica.log.contents.epochs.entries()
        manifest = replace(
            new,
            chain=chain,
            epochs=tuple(each for each in epochs if each[1] < new.end),
            leader_epoch=writer.leader_epoch,
            position=context.env.image.position,
            revision=self._revision + 1,
        )
        swapped = None
        try:
            swapped = await self._run(lambda folder: folder.swap(manifest, version))
        finally:
            if swapped is None:
                self.unload()
        if swapped is None:
            raise _Overtaken
        self.manifest, self._version, self._revision = manifest, swapped, manifest.revision
        if names is None or context.garbage.is_full:
            self._sweep_soon()
        else:
            context.garbage.add(self._directory + name for name in names)
        return manifest

    async def _run(self, job: Callable[[Folder], T]) -> T:
        self._check_current()
        result = await self._context.run(self._replica, job)
        self._check_current()
        return result

    def _check_current(self) -> None:
        if not self.is_current or self._context.tenancy.problem:
            raise _Overtaken

    def _loaded(self) -> Manifest:
        if self.manifest is None:
            raise _Overtaken
        return self.manifest

    @property
    def _directory(self) -> str:
        return partition_directory(self._replica.topic_id, self._replica.index) + "/"

    def _now_ms(self) -> float:
        return self._context.env.clock.monotonic_ms()


def _unneeded(old: Chain, new: Chain, folder: Folder) -> list[str] | None:
    """None if they are left to a sweep."""
    with suppress(BucketError):
        names = list(islice(pieces.unneeded(old, new, folder.page), MAX_UNNEEDED))
        if len(names) < MAX_UNNEEDED:
            return names
    return None
