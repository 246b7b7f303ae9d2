"""Names the captured tables' topics, and makes them."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import msgspec

from millweir.client import records
from millweir.client.admin.configs import read_configs
from millweir.client.admin.own_topics import Keep, ensure_topic
from millweir.client.cluster import LATEST, Cluster
from millweir.client.errors import Refused
from millweir.protocol.configs import Resource
from millweir.protocol.errors import ErrorCode

TableName: TypeAlias = tuple[str, str]
MAX_RECORD_BYTES = 64 << 20
_FIRST_LOOK_BACK = 8


class Topic(NamedTuple):
    name: str
    id: str
    max_bytes: int | None
    """Its `max.message.bytes`, if this user may read that."""


class _Place(msgspec.Struct):
    epoch: int = 0
    serial: int = -1
    """Truncations have none, and nor have release 0.1's records."""


class _Change(msgspec.Struct):
    source: _Place


def plain_name(prefix: str, table: TableName) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "_", ".".join((prefix, *table)))


def name_topics(
    prefix: str, tables: Iterable[TableName], given: Mapping[TableName, str]
) -> dict[TableName, str]:
    """A table keeps the topic that it was `given`. One whose name is taken gets a suffix."""
    named = dict(given)
    # Those whose names need no change come first.
    for table in sorted(tables, key=lambda t: plain_name("", t) != ".".join(("", *t))):
        if table not in named:
            name = plain_name(prefix, table)
            if name.replace(".", "_") in {each.replace(".", "_") for each in named.values()}:
                name += "-" + hashlib.sha256("\0".join(table).encode()).hexdigest()[:8]
            named[table] = name
    return named


def prepare(cluster: Cluster, name: str) -> Topic:
    # Compaction would drop a delete before a stopped sink has seen it.
    room = {"max.message.bytes": str(MAX_RECORD_BYTES)}
    ensure_topic(cluster, name, Keep.UNTIL_TOLD, partitions=-1, configs=room)

    def find() -> str:
        if id := ids(cluster, [name]).get(name):
            return id
        raise Refused(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, f"find the topic {name!r}")

    id = cluster.retry(find)
    try:
        configs = read_configs(cluster, Resource.TOPIC, name, defaults=True) or {}
    except Refused:
        configs = {}
    limit = configs.get("max.message.bytes")
    return Topic(name, id, int(limit) if limit else None)


def ids(cluster: Cluster, names: Iterable[str]) -> dict[str, str]:
    """Of those that exist."""
    found = cluster.metadata(names).topics
    return {each.name or "": each.topic_id.hex() for each in found if each.partitions}


def ends(cluster: Cluster, name: str) -> list[int]:
    """Each partition's end offset."""
    cluster.metadata([name])
    count = cluster.retry(lambda: len(cluster.topic(name).partitions))
    return list(cluster.list_offsets({(name, index): LATEST for index in range(count)}).values())


def last_change(cluster: Cluster, name: str) -> tuple[int, int]:
    """Its epoch and serial, as far as the topic has it and this user may read it."""
    last = 0, -1
    with suppress(Refused):
        for partition, offsets in records.bounds(cluster, name).items():
            count, places = _FIRST_LOOK_BACK, list[tuple[int, int]]()
            while offsets and not places:  # past tombstones, and transactions that were aborted
                for record in records.read_range(cluster, name, partition, offsets[-count:]):
                    with suppress(msgspec.DecodeError):
                        place = msgspec.json.decode(record.value or b"", type=_Change).source
                        places = [(place.epoch, place.serial)]
                offsets, count = offsets[:-count], count * 8
            last = max([last, *places])
    return last
