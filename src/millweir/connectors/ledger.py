"""The compacted topic in which connectors keep their positions and their status.

Keys are `position/NAME/PART`, `status/NAME`, `expired/NAME` and `lost/OFFSET`. Values are JSON
objects with a `version`.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Mapping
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
from millweir.protocol.names import CONNECTORS_TOPIC
from millweir.records.build import Record
from millweir.records.lost import describe_lost

TOPIC = CONNECTORS_TOPIC
STATUS, EXPIRED = "status/", "expired/"
_POSITION, _LOST = "position/", "lost/"
_log = logging.getLogger(__name__)
_CONFIG = {"segment.bytes": str(1 << 20)}
_VERSION = 1


class Entry(msgspec.Struct, kw_only=True):
    LATEST_VERSION: ClassVar[int] = _VERSION
    version: int = _VERSION


EntryT = TypeVar("EntryT", bound=Entry)


class Expired(Entry):
    """Damage may have taken this connector's positions, or retention if it was not compacted."""

    before_ms: int
    lost: tuple[int, int] = (0, 0)
    """The first offset that damage took, and the one after the last."""


def ensure(cluster: Cluster, starting: Iterable[str] = ()) -> None:
    """`starting` names connectors that may have run before, though no entry shows it."""
    if exists(cluster):
        _note_expiry(cluster)
        _note_damage(cluster, starting)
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


def lost_positions(cluster: Cluster, name: str) -> str | None:
    """After `ensure`: why a connector's positions may be old, until it has written them all."""
    note = read(cluster, EXPIRED, Expired, committed=False).get(name)
    if note is None or not note.lost[1]:
        return None
    latest, _ = _scan(cluster)
    prefix = f"{_POSITION}{name}/"
    own = [each for key, each in latest.items() if key.startswith(prefix) and each.value]
    if own and all(each.offset >= note.lost[1] for each in own):
        return None
    return f"{describe_lost(TOPIC, 0, range(*note.lost))}, which may have held this one's position"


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


def _note_damage(cluster: Cluster, starting: Iterable[str]) -> None:
    """For each connector that is known by now. One that begins later has nothing to lose."""
    latest, lost = _scan(cluster)
    if not lost or f"{_LOST}{lost.stop}" in latest:
        return
    _log.warning("%s, which may have held connectors' positions", describe_lost(TOPIC, 0, lost))
    after = [each.timestamp for each in latest.values() if each.offset >= lost.stop]
    before_ms = min(after, default=time.time_ns() // 1_000_000)
    note = msgspec.json.encode(Expired(before_ms=before_ms, lost=(lost.start, lost.stop)))
    names = {key.split("/")[1] for key in latest if key.startswith((_POSITION, STATUS))}
    notes = [Record(f"{EXPIRED}{name}".encode(), note) for name in {*names, *starting}]
    done = Record(f"{_LOST}{lost.stop}".encode(), msgspec.json.encode(Entry()))
    records.write(cluster, TOPIC, 0, [*notes, done])


def _scan(cluster: Cluster) -> tuple[dict[str, Record], range]:
    """Each key's latest committed record, and the last offsets that damage took."""
    offsets, lost = records.bounds(cluster, TOPIC).get(0, range(0)), range(0)
    latest: dict[str, Record] = {}
    while offsets:
        fetched = records.fetch(cluster, TOPIC, 0, offsets)
        latest |= {(each.key or b"").decode(errors="replace"): each for each in fetched.records}
        lost = fetched.lost or lost
        offsets = range(fetched.next_offset, offsets.stop)
    return latest, lost


def _decode(key: str, value: bytes, kind: type[EntryT]) -> EntryT:
    try:
        if msgspec.json.decode(value, type=Entry).version > kind.LATEST_VERSION:
            raise MillweirError(f"{key} in {TOPIC} was written by a newer millweir; upgrade")
        return msgspec.json.decode(value, type=kind)
    except msgspec.DecodeError as error:
        raise MillweirError(
            f"{key} in {TOPIC} belongs to another type of connector ({error}); use another name"
        ) from None
