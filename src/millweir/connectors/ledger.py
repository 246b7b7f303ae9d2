"""The compacted topic in which connectors keep their positions and their status.

Keys are `position/NAME/PART`, `status/NAME`, `order/NAME`, `slot/NAME`, `resnapshot/NAME/ID`,
`expired/NAME`, `lost/OFFSET` and, for a Spark job, `job/NAME`. Values are JSON with a `version`.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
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
POSITION, RESNAPSHOT, _LOST = "position/", "resnapshot/", "lost/"
HEARTBEAT_S = 10
"""How often a connector's or a job's status is written again."""
LOST_AFTER_S = 6 * HEARTBEAT_S
_log = logging.getLogger(__name__)
_CONFIG = {"segment.bytes": str(1 << 20)}
_VERSION = 1
_WRITE_RECORDS = 500


class Entry(msgspec.Struct, kw_only=True):
    LATEST_VERSION: ClassVar[int] = _VERSION
    version: int = _VERSION


EntryT = TypeVar("EntryT", bound=Entry)


class Expired(Entry):
    """Damage may have taken this connector's positions, or retention if it was not compacted."""

    before_ms: int
    lost: tuple[int, int] = (0, 0)
    """The first offset that damage took, and the one after the last."""


class Tail:
    """The latest entries, kept up to date by reading only what is new. Threads may share it.

    It waits for no transaction, so a position may be one that is then aborted.
    """

    def __init__(self, cluster: Cluster, wanted: Callable[[str], bool] = bool) -> None:
        self._cluster = cluster
        self._wanted = wanted
        self._lock = threading.Lock()
        self._topic_id: object = None
        self._offset = 0
        self.entries: dict[str, bytes] = {}
        """Replaced by each `poll`, and never changed."""

    def poll(self) -> dict[str, bytes]:
        with self._lock:
            topic = topics.look_up(self._cluster, TOPIC)
            if topic is None:
                return self.entries
            offsets = records.bounds(self._cluster, TOPIC, READ_UNCOMMITTED).get(0)
            if offsets is None:
                raise MillweirError(f"{TOPIC} has no leader")
            goes_on = topic.topic_id == self._topic_id and self._offset <= offsets.stop
            entries = dict(self.entries) if goes_on else {}
            new = range(max(offsets.start, self._offset if goes_on else 0), offsets.stop)
            for record in records.read_range(self._cluster, TOPIC, 0, new, READ_UNCOMMITTED):
                key = (record.key or b"").decode(errors="replace")
                if record.value is None:
                    entries.pop(key, None)
                elif self._wanted(key):
                    entries[key] = record.value
            self.entries, self._topic_id, self._offset = entries, topic.topic_id, offsets.stop
            return entries

    def get(self, key: str, kind: type[EntryT]) -> EntryT | None:
        value = self.entries.get(key)
        return None if value is None else _decode(key, value, kind)


def is_for_operators(key: str) -> bool:
    """All but the parts of positions that can be many, such as one for each file."""
    return not key.startswith(POSITION) or key.endswith("/log")


def write(cluster: Cluster, entries: Mapping[str, Entry | None]) -> None:
    """Outside any transaction. None deletes a key."""
    changes = [
        Record(key.encode(), msgspec.json.encode(entry) if entry else None)
        for key, entry in entries.items()
    ]
    for start in range(0, len(changes), _WRITE_RECORDS):
        some = changes[start : start + _WRITE_RECORDS]
        cluster.retry(partial(records.write, cluster, TOPIC, 0, some))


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
    prefix = f"{POSITION}{name}/"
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
    names = {key.split("/")[1] for key in latest if key.startswith((POSITION, STATUS))}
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
