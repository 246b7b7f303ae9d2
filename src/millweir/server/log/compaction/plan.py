"""Log compaction's schedule: whether a log is due for a clean, and what that may touch.

It touches only sealed, flushed segments below the last stable offset, so every transaction in
them is decided and no clean election can take back what it does.
"""

from __future__ import annotations

from itertools import takewhile
from typing import NamedTuple

from millweir.server.log.compaction.checkpoint import CleanerCheckpoint
from millweir.server.log.log import Log
from millweir.server.log.segment import MAX_RELATIVE_OFFSET, MAX_SIZE, Segment


class Consensus(NamedTuple):
    """What a partition's replicas have agreed, through its leader."""

    floor: int = 0
    """Every replica has compacted up to here."""
    wanted: int = 0
    """Some replica has tombstones or markers below here that wait only for the others."""


class Plan(NamedTuple):
    segments: list[Segment]
    first_dirty: int
    expired: int
    """Tombstones and markers below this go."""
    urgency: float

    def groups(self, cleaned: int, segment_bytes: int) -> list[list[Segment]]:
        """The segments that begin below `cleaned`, in runs that each become one."""
        groups: list[list[Segment]] = []
        room = 0
        for segment in takewhile(lambda each: each.base < cleaned, self.segments):
            if not groups or (
                segment.size > room or segment.end - groups[-1][0].base > MAX_RELATIVE_OFFSET
            ):
                groups.append([])
                # Half the limit, since compressing again can make a batch larger.
                room = min(segment_bytes, MAX_SIZE // 2)
            groups[-1].append(segment)
            room -= segment.size
        return groups


def wanted_offset(log: Log, checkpoint: CleanerCheckpoint, now_ms: int) -> int:
    """How far the others must compact for this replica to drop its expired tombstones."""
    expired = checkpoint.cleaned_by(now_ms - log.config.delete_retention_ms)
    leftover = checkpoint.first_leftover
    return expired if leftover is not None and leftover < expired else 0


def should_roll(log: Log, stable_offset: int, consensus: Consensus, now_ms: int) -> bool:
    """Whether records that must be compacted are stuck in the active segment."""
    active = log.active_segment
    if not active.size:
        return False
    return active.base < consensus.wanted <= stable_offset or _is_overdue(log, active, now_ms)


def _is_overdue(log: Log, segment: Segment, now_ms: int) -> bool:
    return now_ms - segment.first_ms(log.config) > log.config.max_compaction_lag_ms


def make_plan(
    log: Log, checkpoint: CleanerCheckpoint, stable_offset: int, consensus: Consensus, now_ms: int
) -> Plan | None:
    config = log.config
    first_dirty = max(checkpoint.cleaned, log.start_offset)

    def is_cleanable(segment: Segment) -> bool:
        lag_ms = config.min_compaction_lag_ms
        too_young = lag_ms > 0 and segment.last_ms(config) > now_ms - lag_ms
        is_dirty = segment.base >= checkpoint.cleaned
        return segment.end <= stable_offset and not (too_young and is_dirty)

    segments = list(takewhile(is_cleanable, log.sealed_segments()))
    if not segments or segments[-1].end < first_dirty:
        return None
    dirty = [segment for segment in segments if segment.end > first_dirty]
    ratio = sum(each.size for each in dirty) / max(sum(each.size for each in segments), 1)
    expired = min(wanted_offset(log, checkpoint, now_ms), consensus.floor)
    if dirty and _is_overdue(log, dirty[0], now_ms):
        return Plan(segments, first_dirty, expired, 1 + ratio)
    if dirty and (ratio >= config.min_cleanable_dirty_ratio or consensus.wanted > first_dirty):
        return Plan(segments, first_dirty, expired, ratio)
    if checkpoint.first_leftover is not None and checkpoint.first_leftover < expired:
        return Plan(segments, first_dirty, expired, ratio)
    return None
