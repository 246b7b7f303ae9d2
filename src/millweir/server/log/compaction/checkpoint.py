"""The cleaner checkpoint: how far a replica's log is compacted, and since when.

Below `cleaned` this replica holds no superseded record, no aborted one, and none that needs its
transaction's marker. The file is a cache, written without a sync once the work it describes is
durable: an old or lost one only means that work is done again and tombstones stay longer.
"""

from __future__ import annotations

from struct import Struct
from typing import NamedTuple

from millweir.records.checksum import crc32c
from millweir.server.log import files
from millweir.server.ports import Disk

VERSION = 0
MAX_MILESTONES = 32

_FRAME = Struct(">hI")
"""The version, and the CRC of the rest."""
_OFFSET = Struct(">q")
_MILESTONE = Struct(">qq")


class Milestone(NamedTuple):
    offset: int
    time_ms: int
    """When compaction had passed all below the offset."""


class CleanerCheckpoint(NamedTuple):
    milestones: tuple[Milestone, ...] = ()
    first_leftover: int | None = None
    """The first tombstone or marker that is waiting to expire."""

    @property
    def cleaned(self) -> int:
        return self.milestones[-1].offset if self.milestones else 0

    def cleaned_by(self, time_ms: int) -> int:
        return max((each.offset for each in self.milestones if each.time_ms <= time_ms), default=0)

    def advanced(self, cleaned: int, first_leftover: int | None, now_ms: int) -> CleanerCheckpoint:
        milestones = list(self.milestones)
        if cleaned > self.cleaned:
            milestones.append(Milestone(cleaned, now_ms))
        needed_from = cleaned if first_leftover is None else first_leftover
        milestones[:-1] = [each for each in milestones[:-1] if each.offset > needed_from]
        if len(milestones) > MAX_MILESTONES:
            # Its records then count from the next one's time: later, never sooner.
            times = [each.time_ms for each in milestones]
            del milestones[min(range(1, len(times) - 1), key=lambda n: times[n + 1] - times[n - 1])]
        return CleanerCheckpoint(tuple(milestones), first_leftover)


def read(disk: Disk, directory: str) -> CleanerCheckpoint:
    name = f"{directory}/{files.COMPACTION}"
    data = disk.read_file(name) or b""
    if len(data) < _FRAME.size + _OFFSET.size:
        return CleanerCheckpoint()
    version, crc = _FRAME.unpack_from(data)
    body = data[_FRAME.size :]
    if (version, crc) != (VERSION, crc32c(body)):
        return CleanerCheckpoint()
    (leftover,) = _OFFSET.unpack_from(body)
    milestones = map(Milestone._make, _MILESTONE.iter_unpack(body[_OFFSET.size :]))
    return CleanerCheckpoint(tuple(milestones), leftover if leftover >= 0 else None)


def write(disk: Disk, directory: str, checkpoint: CleanerCheckpoint) -> None:
    body = _OFFSET.pack(-1 if checkpoint.first_leftover is None else checkpoint.first_leftover)
    body += b"".join(_MILESTONE.pack(*each) for each in checkpoint.milestones)
    name = f"{directory}/{files.COMPACTION}"
    files.write_new(disk, name, _FRAME.pack(VERSION, crc32c(body)) + body)
