"""Queries over all of a log's segments: aborted transactions and retention."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeAlias

from millweir.server.log.config import LogConfig
from millweir.server.log.contents import Contents

AbortedBetween: TypeAlias = Callable[[int, int], list[tuple[int, int, int]]]
"""Gives what `aborted_ranges` does, for a start and a limit."""


def aborted_ranges(contents: Contents, start: int, limit: int) -> Iterator[tuple[int, int, int]]:
    """Producer id, first and marker offset of the aborted transactions that touch the range."""
    for segment in islice(contents.segments, contents.number_of(start), None):
        index = segment.aborted
        if index.data:
            for _, producer_id, first, marker, stable in index.starting_at(
                index.count_below(3, start)
            ):
                if first < limit:
                    yield producer_id, first, marker
                if stable >= limit:
                    # Nothing that began in the range was still open.
                    return


def retained_from(contents: Contents, config: LogConfig, high_watermark: int) -> int:
    """The first offset that retention keeps. It lets go of whole segments, committed ones only."""
    now_ms = contents.clock.wall_ms()
    excess = sum(segment.size for segment in contents.segments) - config.retention_bytes
    start = contents.start
    for segment in contents.segments:
        too_old = 0 <= config.retention_ms < now_ms - segment.last_ms(config)
        too_much = config.retention_bytes >= 0 and excess >= segment.size
        if segment.end > high_watermark or not (too_old or too_much):
            break
        excess -= segment.size
        start = max(start, segment.end)
    return start


def retention_used(contents: Contents, config: LogConfig, offset: int) -> float:
    """How near retention is to dropping the segment that holds `offset`: at 1 it may."""
    segment, *later = contents.segments[contents.number_of(offset) :]
    used = 0.0
    if config.deletes and config.retention_ms >= 0:
        used = (contents.clock.wall_ms() - segment.last_ms(config)) / max(config.retention_ms, 1)
    if config.deletes and config.retention_bytes >= 0:
        used = max(used, sum(each.size for each in later) / max(config.retention_bytes, 1))
    return used
