"""Finds the topics that hold dead letters, and sends letters back where they came from.

Queues, workers and typed topics all name a letter's origin in KIP-1191's headers.
"""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct

from millweir.client import records
from millweir.client.admin import rights
from millweir.client.cluster import LATEST, Cluster
from millweir.client.errors import NoSuchPartition, Refused
from millweir.failure import MillweirError
from millweir.http.console.overview import is_public
from millweir.http.console.queries import MAX_NAME_LENGTH, Index, Name, Number
from millweir.protocol.names import DEAD_LETTER_HEADER
from millweir.records.build import Record

_LAST_OFFSETS = 16
"""Enough to reach a record behind the markers of a few transactions."""
_MAX_COUNTING_READS = 8
_COUNTING_BYTES = 128 * 1024


class Find(Struct):
    ordinary: list[Name] = []
    """Topics that the last answer found to hold other records, which are not read again."""


class Replay(Struct):
    topic: Name
    letters: Annotated[list[tuple[Index, Number]], Meta(max_length=1000)]
    timestamps: list[int] | None = None
    """Of the letters that were shown. A topic that was made again has others at those offsets."""


def find_topics(cluster: Cluster, query: Find) -> dict[str, object]:
    ordinary, found = set(query.ordinary), []
    candidates = {
        (name, partition.partition_index): LATEST
        for topic in cluster.metadata().topics
        if is_public(name := topic.name or "") and name not in ordinary
        for partition in topic.partitions
        if partition.leader_id >= 0
    }
    for name in sorted(
        {name for (name, _), end in cluster.list_offsets(candidates).items() if end}
    ):
        try:
            offsets = records.bounds(cluster, name)
            last = _last_record(cluster, name, offsets)
            if last and "topic" in _facts(last):
                described = {"name": name, "partition_count": len(cluster.topic(name).partitions)}
                found.append(described | _count(cluster, name, offsets))
            elif last:
                ordinary.add(name)
        except (Refused, NoSuchPartition):
            continue  # not this user's to read, or deleted meanwhile
    return {"topics": found, "ordinary": sorted(ordinary)}


def replay(cluster: Cluster, query: Replay) -> dict[str, object]:
    """In order, and up to the first that fails, so the answer says exactly which were sent."""
    for done, (partition, offset) in enumerate(query.letters):
        try:
            letter = _record_at(cluster, query.topic, partition, offset)
            if query.timestamps and query.timestamps[done : done + 1] != [letter.timestamp]:
                raise MillweirError("it is not the letter that was shown; load the page again")
            _replay(cluster, letter)
        except MillweirError as error:
            return {"replayed": done, "error": f"{query.topic}-{partition} at {offset}: {error}"}
    return {"replayed": len(query.letters), "error": None}


def visible(cluster: Cluster, found: list[Record]) -> list[Record]:
    """Without the letters that name a topic or a group that the viewer may not describe."""
    facts = list(map(_facts, found))

    def named(fact: str) -> set[str]:
        return {each[fact] for each in facts if 0 < len(each.get(fact, "")) <= MAX_NAME_LENGTH}

    topics = rights.denied_topics(cluster, named("topic"))
    groups = rights.denied_groups(cluster, named("group"))
    return [
        record
        for record, each in zip(found, facts, strict=True)
        if each.get("topic") not in topics and each.get("group") not in groups
    ]


def _replay(cluster: Cluster, letter: Record) -> None:
    if not visible(cluster, [letter]):
        raise MillweirError("you need Describe on the topic and the group that it came from")
    facts = _facts(letter)
    try:
        topic, partition, offset = facts["topic"], int(facts["partition"]), int(facts["offset"])
    except (KeyError, ValueError):
        raise MillweirError("its headers do not say where it came from") from None
    if not (0 <= partition < 2**31 and 0 <= offset < 2**63 and len(topic) < 250):
        raise MillweirError("its headers name no real place")
    if letter.key is None and letter.value is None:  # a queue copies the record only if asked
        letter = _record_at(cluster, topic, partition, offset)
    headers = [header for header in letter.headers if not header[0].startswith(DEAD_LETTER_HEADER)]
    records.write(cluster, topic, partition, [Record(letter.key, letter.value, headers)])


def _facts(record: Record) -> dict[str, str]:
    return {
        name.removeprefix(DEAD_LETTER_HEADER): (value or b"").decode(errors="replace")
        for name, value in record.headers
        if name.startswith(DEAD_LETTER_HEADER)
    }


def _record_at(cluster: Cluster, topic: str, partition: int, offset: int) -> Record:
    if offset in records.bounds(cluster, topic).get(partition, ()):
        at = range(offset, offset + 1)
        for record in records.fetch(cluster, topic, partition, at, max_bytes=1).records:
            return record
    raise MillweirError(f"{topic}-{partition} no longer holds offset {offset}")


def _count(cluster: Cluster, topic: str, offsets: dict[int, range]) -> dict[str, object]:
    """Markers and aborted records take offsets too. What a few reads don't reach is a bound."""
    letters = unread = reads = 0
    for partition, held in offsets.items():
        while held and reads < _MAX_COUNTING_READS:
            fetched = records.fetch(cluster, topic, partition, held, max_bytes=_COUNTING_BYTES)
            letters, reads = letters + len(fetched.records), reads + 1
            held = range(fetched.next_offset, held.stop)
        unread += len(held)
    return {"records": letters + unread, "is_exact": not unread}


def _last_record(cluster: Cluster, topic: str, offsets: dict[int, range]) -> Record | None:
    for partition, held in offsets.items():
        if held and (found := records.fetch(cluster, topic, partition, held[-_LAST_OFFSETS:])[0]):
            return found[-1]
    return None
