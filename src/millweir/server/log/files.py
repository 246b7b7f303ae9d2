"""A partition's directory: the names of its files, its topic id, and its removal.

Kafka's files keep Kafka's names. Ours are `checkpoint` and `<offset>.start`. The latter is empty,
because a name changes atomically, needs no sync of its own, and fits on a full disk. If earlier
records are in the bucket, it is `<offset>.start-<the partition's start>`, so both move as one.
"""

from __future__ import annotations

import base64
import binascii
import errno
import logging
import re
from contextlib import closing
from itertools import count
from zlib import crc32

from millweir.failure import MillweirError
from millweir.records.chunks import Bytes
from millweir.server.pending import Pending
from millweir.server.ports import Disk

logger = logging.getLogger(__name__)

LOG = ".log"
OFFSET_INDEX = ".index"
TIME_INDEX = ".timeindex"
ABORTED_INDEX = ".txnindex"
INDEXES = (OFFSET_INDEX, TIME_INDEX, ABORTED_INDEX)
SNAPSHOT = ".snapshot"
START = ".start"
CLEANED = ".cleaned"
MENDED = ".mended"
DELETED = ".deleted"
DAMAGED = ".damaged"
CHECKPOINT = "checkpoint"
METADATA = "partition.metadata"
COMPACTION = "compaction"
"""How far the cleaner has come. It must not outlive the records that it speaks of."""

_NUMBERED = re.compile(r"([0-9]{20})(\..+)")
_START = re.compile(r"([0-9]{20})\.start(?:-([0-9]{20}))?")
_DISCARDED = re.compile(r"[0-9a-f]{8}\.[0-9]+\.deleted")
_METADATA = re.compile(rb"version: ([0-9]{1,9})\ntopic_id: ([\w-]{22})\n?")


def path(directory: str, offset: int, suffix: str) -> str:
    return f"{directory}/{offset:020d}{suffix}"


def offsets(names: list[str], suffix: str) -> list[int]:
    """The offsets in those of the sorted `names` that end so."""
    matches = map(_NUMBERED.fullmatch, names)
    return [int(match[1]) for match in matches if match and match[2] == suffix]


def start_path(directory: str, local_start: int, partition_start: int) -> str:
    suffix = f"{START}-{partition_start:020d}" if partition_start < local_start else START
    return path(directory, local_start, suffix)


def starts(names: list[str]) -> list[tuple[int, int]]:
    """The local start and the partition's start in each such name, the latest last."""
    matches = map(_START.fullmatch, names)
    return sorted((int(match[1]), int(match[2] or match[1])) for match in matches if match)


def write_new(disk: Disk, name: str, data: Bytes) -> None:
    """Write a small file afresh, without a sync. Its reader must detect a torn one."""
    with closing(disk.open(name)) as file:
        if file.size:
            file.truncate(0)
        file.append(data)


def write_topic_id(disk: Disk, directory: str, topic_id: bytes) -> str:
    name = f"{directory}/{METADATA}"
    text = base64.urlsafe_b64encode(topic_id).rstrip(b"=")
    write_new(disk, name, b"version: 0\ntopic_id: " + text)
    return name


def restore_topic_id(disk: Disk, directory: str, topic_id: bytes) -> None:
    """Durably write an id that was lost or damaged, if the disk has room."""
    try:
        disk.sync_file(write_topic_id(disk, directory, topic_id))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
    disk.sync_dir(directory)


def is_damaged_form(stored: bytes, topic_id: bytes) -> bool:
    """Ids are random, so two that differ by one letter of their text are one id and a fault."""
    return 0 < sum(a != b for a, b in zip(stored, topic_id, strict=True)) <= 2


def stored_topic_id(disk: Disk, directory: str) -> bytes | None:
    """The id of the topic that wrote this directory, or None if that is missing or torn."""
    name = f"{directory}/{METADATA}"
    match = _METADATA.fullmatch(disk.read_file(name) or b"")
    if match is None:
        return None
    if int(match[1]):
        raise too_new(name, int(match[1]))
    try:
        return base64.urlsafe_b64decode(match[2] + b"==")
    except binascii.Error:
        return None


def too_new(name: str, version: int) -> MillweirError:
    return MillweirError(
        f"{name} has format version {version}, which a newer millweir wrote; upgrade this one"
    )


def is_foreign(disk: Disk, directory: str) -> bool:
    """Whether a directory holds files, and none of them is a log's."""
    if disk.exists(f"{directory}/{METADATA}") or not disk.exists(directory):
        return False
    names = disk.names(directory)
    return bool(names) and not any(
        _NUMBERED.fullmatch(name) or name.startswith((CHECKPOINT, COMPACTION)) for name in names
    )


def make_way(disk: Disk, directory: str) -> None:
    """Rename somebody's own directory that has a partition's name, or it would go with the log."""
    if is_foreign(disk, directory):
        names = (f"{directory[:200]}.kept{number or ''}" for number in count())
        name = next(name for name in names if not disk.exists(name))
        logger.warning("%s holds no log, and a partition needs its name; now %s", directory, name)
        disk.rename(directory, name)


def discard(disk: Disk, directory: str) -> None:
    """Free the directory's name now, and remove its files off the loop."""
    if disk.exists(directory) and not is_foreign(disk, directory):
        # Not derived by a suffix, since a partition's name may be as long as a name can be.
        names = (f"{crc32(directory.encode()):08x}.{number}{DELETED}" for number in count())
        name = next(name for name in names if not disk.exists(name))
        disk.rename(directory, name)
        _remove_discarded(disk, [name])


def sweep(disk: Disk) -> None:
    """Finish the removals that the last run left undone."""
    if names := [name for name in disk.names("") if _DISCARDED.fullmatch(name)]:
        _remove_discarded(disk, names)


def remove_later(disk: Disk, names: list[str]) -> None:
    """Remove files that nothing refers to. Freeing a large one takes too long for the loop."""

    def remove() -> None:
        for name in names:
            disk.remove(name)

    disk.run(remove).then(_warn_of_failure)


def _remove_discarded(disk: Disk, names: list[str]) -> None:
    def remove() -> None:
        # Or a power loss could bring back the old name with some of its files gone.
        disk.sync_dir("")
        for name in names:
            disk.remove(name)

    disk.run(remove).then(_warn_of_failure)


def _warn_of_failure(removal: Pending[None]) -> None:
    if removal.error is not None:
        logger.warning("deleted files stay on disk until the next start: %s", removal.error)
