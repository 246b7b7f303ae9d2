"""High watermark checkpoint, `high-watermarks.json`: how far each partition was committed.

A lower value delays readers after a restart, and loses nothing. A lone replica whose log ends
below its value goes on from the value.
"""

from __future__ import annotations

import logging

import msgspec

from millweir.failure import MillweirError
from millweir.server.ports import Disk

_log = logging.getLogger(__name__)

_FILE = "high-watermarks.json"
_VERSION = 1


class _Versioned(msgspec.Struct):
    version: int = _VERSION


class HighWatermarks(_Versioned):
    topics: dict[str, bytes] = msgspec.field(default_factory=dict)
    """Each topic's id, so that a new topic under an old name does not inherit its offsets."""
    partitions: dict[str, int] = msgspec.field(default_factory=dict)


def load(disk: Disk) -> HighWatermarks:
    data = disk.read_file(_FILE)
    if data is None:
        return HighWatermarks()
    try:
        version = msgspec.json.decode(data, type=_Versioned).version
        if version > _VERSION:
            raise MillweirError(f"{_FILE} has format {version}, from a newer millweir; upgrade")
        return msgspec.json.decode(data, type=HighWatermarks)
    except msgspec.DecodeError as error:
        _log.warning("%s is damaged (%s), and will be rebuilt", _FILE, error)
        return HighWatermarks()


def save(disk: Disk, marks: HighWatermarks) -> None:
    disk.replace_file(_FILE, msgspec.json.encode(marks))
