"""The compacted topic in which connectors keep their positions and their status.

Keys are `position/NAME/PART`, `status/NAME` and `expired/NAME`. Values are JSON objects with a
`version`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar, TypeVar

import msgspec

from millweir.client import records
from millweir.client.admin import topics
from millweir.client.admin.configs import read_configs
from millweir.client.admin.own_topics import Keep, ensure_topic
from millweir.client.cluster import EARLIEST, LATEST, READ_COMMITTED, READ_UNCOMMITTED, Cluster
from millweir.client.errors import Refused
from millweir.failure import MillweirError
from millweir.protocol.configs import Resource
from millweir.protocol.errors import ErrorCode
from millweir.records.build import Record

TOPIC = "_millweir_connectors"
STATUS, EXPIRED = "status/", "expired/"
_CONFIG = {"segment.bytes": str(1 << 20)}
_VERSION = 1


class Entry(msgspec.Struct, kw_only=True):
    LATEST_VERSION: ClassVar[int] = _VERSION
    version: int = _VERSION


EntryT = TypeVar("EntryT", bound=Entry)


class Expired(Entry):
    """While the ledger was not compacted, retention may have taken this connector's positions."""

    before_ms: int


def ensure(cluster: Cluster) -> None:
    if exists(cluster):
        _note_expiry(cluster)
    ensure_topic(cluster, TOPIC, Keep.LATEST, configs=_CONFIG)


def read(
    cluster: Cluster, prefix: str, kind: type[EntryT], *, committed: bool
) -> dict[str, EntryT]:
    """The latest entries under a prefix, by the rest of their keys.

    With `committed`, it waits out every transaction that is open now: a position may lie past one.
    """
    start, end = (cluster.list_offsets({(TOPIC, 0): at})[TOPIC, 0] for at in (EARLIEST, LATEST))
    isolation = READ_COMMITTED if committed else READ_UNCOMMITTED
    try:
        latest = {
            (record.key or b"").decode(errors="replace"): record.value
            for record in records.read_range(cluster, TOPIC, 0, range(start, end), isolation)
        }
    except Refused as error:
        if committed and error.code == ErrorCode.OFFSET_NOT_AVAILABLE:
            cause = "behind another's open transaction"
            raise MillweirError(f"can't read {TOPIC} to its end, {cause}") from None
        raise
    return decode_all(latest, prefix, kind)


def exists(cluster: Cluster) -> bool:
    return topics.look_up(cluster, TOPIC) is not None


def decode_all(
    latest: Mapping[str, bytes | None], prefix: str, kind: type[EntryT]
) -> dict[str, EntryT]:
    return {
        key.removeprefix(prefix): _decode(key, value, kind)
        for key, value in latest.items()
        if key.startswith(prefix) and value is not None
    }


def _note_expiry(cluster: Cluster) -> None:
    """Before the settings are corrected, which hides that anything was lost."""
    configs = read_configs(cluster, Resource.TOPIC, TOPIC, defaults=True) or {}
    if "delete" not in (configs.get("cleanup.policy") or "") or configs["retention.ms"] == "-1":
        return
    offsets = records.bounds(cluster, TOPIC, READ_UNCOMMITTED).get(0)
    if not offsets or not offsets.start:
        return
    before_ms, names = None, set()
    for record in records.read_range(cluster, TOPIC, 0, offsets, READ_UNCOMMITTED):
        before_ms = before_ms or record.timestamp
        if record.key and record.key.startswith(STATUS.encode()):
            names.add(record.key.removeprefix(STATUS.encode()))
    if before_ms and names:
        note = msgspec.json.encode(Expired(before_ms=before_ms))
        records.write(cluster, TOPIC, 0, [Record(EXPIRED.encode() + name, note) for name in names])


def _decode(key: str, value: bytes, kind: type[EntryT]) -> EntryT:
    try:
        if msgspec.json.decode(value, type=Entry).version > kind.LATEST_VERSION:
            raise MillweirError(f"{key} in {TOPIC} was written by a newer millweir; upgrade")
        return msgspec.json.decode(value, type=kind)
    except msgspec.DecodeError as error:
        raise MillweirError(
            f"{key} in {TOPIC} belongs to another type of connector ({error}); use another name"
        ) from None
