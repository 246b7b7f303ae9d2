"""Reads of a whole partition, for callers that may wait: from the bucket, and then from disk."""

from __future__ import annotations

from millweir.records.chunks import Bytes
from millweir.server.log.time_search import Found
from millweir.server.node.storage import cold_reads
from millweir.server.node.storage.checked_reads import read_sound
from millweir.server.pending import Pending
from millweir.server.ports import Disk
from millweir.server.replica.replica import Replica


async def read_partition(disk: Disk, replica: Replica, offset: int, size: int, limit: int) -> Bytes:
    """Whole and sound batches within `size` bytes, or else just the first."""
    log = replica.log
    while replica.start_offset <= offset < log.start_offset:
        found = replica.history.read(replica, offset, size, limit, min_one=True)
        if not isinstance(found, Pending):
            return found.records
        await found
    data = await read_sound(disk, log, offset, size, limit, min_one=False)
    return data or await read_sound(disk, log, offset, 0, log.end_offset, min_one=True)


async def offset_for_timestamp(
    disk: Disk, replica: Replica, timestamp: int | None, limit: int
) -> Found | None:
    """The first record below `limit` that is not before `timestamp`, or with None the newest."""
    log = replica.log
    while True:
        local_start, old = log.start_offset, None
        if replica.start_offset < local_start:
            old = await replica.history.offset_for_timestamp(replica, timestamp)
            if old is not None and old[0] >= limit:
                old = None
            if old is not None and timestamp is not None:
                return old
        new = await cold_reads.offset_for_timestamp(disk, log, timestamp, limit)
        # Or records left the disk between the two searches, and neither saw them.
        if log.start_offset in (local_start, replica.start_offset):
            return old if old and (new is None or old[1] >= new[1]) else new
