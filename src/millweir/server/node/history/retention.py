"""Retention with a bucket: what leaves the partition, and what leaves only this node's disk.

Invariants:
- NOTHING_LEAVES_BEFORE_ITS_UPLOAD: a replica, leader or not, drops local data only below the tiered
  end of a manifest that it has just read, and only where that manifest's records are its own.
- A compacted log stays whole.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator

from msgspec.structs import replace

from millweir.buckets.bucket import BucketError
from millweir.history.folder import Folder
from millweir.history.manifest import Manifest
from millweir.server.log import queries
from millweir.server.log.config import LogConfig
from millweir.server.log.log import Log
from millweir.server.node.history.context import UploadContext
from millweir.server.node.history.local_runs import agreed_end
from millweir.server.replica.replica import Replica
from millweir.server.tasks import Steps, spawn

_log = logging.getLogger(__name__)

MAX_CHECKS_AT_ONCE = 8
_FILE_WORK = 100


def retained_from(manifest: Manifest, config: LogConfig, now_ms: int, unsent: int) -> int:
    """The first offset that retention keeps, by whole entries. `unsent` bytes follow the chain."""
    start = manifest.start
    excess = manifest.size + unsent - config.retention_bytes if config.retention_bytes >= 0 else -1
    for entry in manifest.chain if config.deletes else ():
        # As for a segment: see `Segment.last_ms`.
        by_timestamp = not config.by_arrival and entry.max_timestamp >= 0
        last_ms = max(entry.max_timestamp, -1 if by_timestamp else entry.appended_ms)
        too_old = 0 <= config.retention_ms < now_ms - last_ms
        if not (too_old or excess >= entry.size):
            break
        excess -= entry.size
        start = entry.end
    return start


def gives_up_history(config: LogConfig) -> bool:
    return config.remote_log_delete_on_disable and not config.remote_storage_enable


async def free_disk(context: UploadContext, replicas: Iterator[Replica]) -> None:
    """Apply local retention to each replica."""
    clock = context.env.clock

    async def work() -> None:
        steps = Steps(clock)
        for replica in replicas:
            start = replica.log.start_offset
            try:
                await _free(context, replica)
            except BucketError as error:
                context.tenancy.report(f"can't apply local retention to {replica}", error)
            except OSError as error:
                _log.error("can't apply local retention to %s: %s", replica, error)
            await steps.take(5 if replica.log.start_offset == start else _FILE_WORK)

    workers = [spawn(clock, work()) for _ in range(MAX_CHECKS_AT_ONCE)]
    try:
        for worker in workers:
            await worker
    finally:
        for worker in workers:
            worker.cancel()


async def _free(context: UploadContext, replica: Replica) -> None:
    log, env = replica.log, context.env
    if not replica.state.replicas:
        return
    if gives_up_history(log.config) and replica.start_offset < log.start_offset:
        replica.delete_before(log.start_offset)
    now_ms, history = env.clock.wall_ms(), log.history
    is_due = _is_due_to_roll(log, now_ms) or _kept_from(log, log.end_offset) > log.start_offset
    if not is_due or context.tenancy.problem:
        return
    stored = await context.run(replica, Folder.manifest)
    if stored is None:
        return
    manifest = stored.manifest
    if manifest.generation > env.image.generation:
        context.tenancy.fence()

    def is_unchanged() -> bool:
        return bool(replica.state.replicas) and log.history == history and log.config.is_tiered

    is_ours = manifest.generation == env.image.generation and manifest.is_tiered
    if not is_ours or not is_unchanged() or manifest.start > log.start_offset:
        return
    log.learn_epochs(manifest.epochs, manifest.end)
    limit = min(manifest.tiered_end, agreed_end(log, manifest), replica.last_stable_offset)
    if _is_due_to_roll(log, now_ms) and log.active_segment.base < limit:
        log.roll()
    if _kept_from(log, limit) <= log.start_offset:
        return
    await log.flush_epochs()
    if is_unchanged() and not context.tenancy.problem:
        log.drop_local(_kept_from(log, min(limit, log.flushed_offset)))


def _kept_from(log: Log, limit: int) -> int:
    config = log.config
    if not config.is_tiered or not log.active_segment.has_file:
        return log.start_offset
    # Below 0 there is no limit of its own, and the partition's retention is applied elsewhere.
    local = replace(
        config, retention_ms=config.local_retention_ms, retention_bytes=config.local_retention_bytes
    )
    return queries.retained_from(log.contents, local, limit)


def _is_due_to_roll(log: Log, now_ms: int) -> bool:
    """Only whole segments leave, so the active one must not outgrow the local retention."""
    config, active = log.config, log.active_segment
    too_old = 0 <= config.local_retention_ms < now_ms - active.first_ms(config)
    too_large = 0 <= config.local_retention_bytes < active.size
    return config.is_tiered and active.size > 0 and (too_old or too_large)
