"""Reads of a log that wait for the disk on a thread, so that old data holds up no one else."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from millweir.server.log.log import Log
from millweir.server.log.segment import NotCached
from millweir.server.log.time_search import Found, Scans
from millweir.server.ports import Disk

T = TypeVar("T")

MAX_WARMINGS = 8
"""After so many, the cache is not keeping what it is given, and the read waits where it is."""


async def warmed(disk: Disk, attempt: Callable[[bool], T]) -> T:
    """The result of `attempt(wait)`, once jobs have fetched what it found missing."""
    warmings = 0
    while True:
        try:
            return attempt(warmings >= MAX_WARMINGS)
        except NotCached as cold:
            warm = cold.warm
        try:
            await disk.run(warm)
            warmings += 1
        except OSError:
            warmings = MAX_WARMINGS  # so that the log meets the error itself


async def read_bytes(
    disk: Disk, log: Log, offset: int, size: int, limit: int, *, min_one: bool
) -> bytes:
    """As `Log.read`, and as unchecked."""
    found = await warmed(
        disk, lambda wait: log.read(offset, size, limit, min_one=min_one, wait=wait)
    )
    return found if isinstance(found, bytes) else await disk.run(found.read)


async def offset_for_timestamp(
    disk: Disk, log: Log, timestamp: int | None, limit: int
) -> Found | None:
    scans: Scans = {}
    return await warmed(disk, lambda wait: log.offset_for_timestamp(timestamp, limit, wait, scans))
