"""OffsetCommit, OffsetFetch and OffsetDelete, for classic and consumer groups alike.

An offset belongs to a topic id: a new topic under an old name starts with none.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.fields import NO_UUID
from millweir.protocol.names import KEEP_OFFSET
from millweir.server.coordination import NO_PRODUCER, ProducerIdAndEpoch
from millweir.server.groups.classic.group import ClassicGroup
from millweir.server.groups.context import Committer, GroupContext
from millweir.server.groups.offsets import CommittedOffset, TopicPartition
from millweir.server.groups.stored import OffsetKey, OffsetValue, encode
from millweir.server.metadata.image import ClusterImage
from millweir.server.metadata.settings.groups import OFFSET_METADATA_MAX_BYTES

TOMBSTONE_BATCH_BYTES = 256 * 1024
_OFFSET_STORED = -1000
"""librdkafka's OFFSET_STORED. After a change of assignment it keeps the offset that
came with UNSTABLE_OFFSET_COMMIT, and would take Kafka's -1 to mean that none was ever committed."""


class NewOffset(NamedTuple):
    topic: str
    topic_id: bytes
    partition: int
    offset: int
    leader_epoch: int
    metadata: str


class CommitRequest(NamedTuple):
    group_id: str
    committer: Committer
    offsets: Sequence[NewOffset]
    version: int
    producer: ProducerIdAndEpoch | None = None
    retention_ms: int = -1


def commit(context: GroupContext, request: CommitRequest) -> list[ErrorCode]:
    """Store the offsets as one batch, and return an error code for each."""
    group_id, committer, offsets, version, producer, retention_ms = request
    group = context.groups.get(group_id)
    if group is None:
        if committer.epoch >= 0:
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND)
        group = ClassicGroup(context, group_id)
    partitions = ((new.topic_id, new.partition) for new in offsets)
    group.validate_commit(committer, partitions, version, producer is not None)

    now = context.journal.wall_ms()
    expires = -1 if retention_ms == -1 else min(max(now + retention_ms, 0), 2**63 - 1)
    limit = context.environment.settings[OFFSET_METADATA_MAX_BYTES]
    codes, records = [], []
    # A tool that moves an offset must not drop the mark that exempts it from expiry.
    replaced = context.offsets.of(group_id) if committer.epoch < 0 else {}
    for topic, topic_id, partition, offset, leader_epoch, asked in offsets:
        old = replaced.get((topic, partition))
        metadata = asked or (
            KEEP_OFFSET if old and old.value.metadata.startswith(KEEP_OFFSET) else ""
        )
        if len(asked) > limit:
            codes.append(ErrorCode.OFFSET_METADATA_TOO_LARGE)
        else:
            codes.append(ErrorCode.NONE)
            value = OffsetValue(offset, max(leader_epoch, -1), metadata, now, expires, topic_id)
            records.append((OffsetKey(group_id, topic, partition), value))

    position = context.journal.write([encode(key, value) for key, value in records], producer)
    context.groups[group_id] = group
    producer_id = NO_PRODUCER if producer is None else producer.id
    for at, (key, value) in enumerate(records, position):
        context.offsets.put(
            group_id, (key.topic, key.partition), CommittedOffset(value, at), producer_id
        )
    return codes


class FetchedOffset(NamedTuple):
    partition: int
    offset: int = -1
    leader_epoch: int = -1
    metadata: str = ""
    error: ErrorCode = ErrorCode.NONE


def fetch(
    context: GroupContext,
    group_id: str,
    wanted: Iterable[tuple[str, list[int]]] | None,
    *,
    require_stable: bool = False,
    member_id: str | None = None,
    member_epoch: int = -1,
    among: Iterable[TopicPartition] | None = None,
) -> list[tuple[str, list[FetchedOffset]]]:
    """The offsets of the wanted topics and partitions in their order, or else all, sorted.

    `among` narrows "all", so that very many can be read in parts.
    """
    group = context.groups.get(group_id)
    if group is not None:
        group.validate_fetch(member_id, member_epoch)
    image = context.environment.image
    commits = context.offsets.of(group_id)

    def find(topic: str, index: int) -> FetchedOffset:
        if require_stable and context.offsets.pending(group_id, (topic, index)):
            return FetchedOffset(index, _OFFSET_STORED, error=ErrorCode.UNSTABLE_OFFSET_COMMIT)
        found = commits.get((topic, index))
        if found is None or is_orphan(image, topic, found.value):
            return FetchedOffset(index)
        return FetchedOffset(
            index, found.value.offset, found.value.leader_epoch, found.value.metadata
        )

    if wanted is None:
        everything: dict[str, list[int]] = {}
        for topic, index in sorted(commits if among is None else commits.keys() & among):
            if not is_orphan(image, topic, commits[topic, index].value):
                everything.setdefault(topic, []).append(index)
        wanted = everything.items()
    return [(topic, [find(topic, index) for index in indexes]) for topic, indexes in wanted]


def is_orphan(image: ClusterImage, topic_name: str, value: OffsetValue) -> bool:
    """Whether the offset's topic was deleted."""
    topic = image.topics.get(topic_name)
    return topic is None or value.topic_id not in (topic.id, NO_UUID)


def delete(context: GroupContext, group_id: str, keys: Sequence[TopicPartition]) -> list[ErrorCode]:
    group = context.groups.get(group_id)
    if group is None:
        raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND)
    group.validate_offset_deletion()
    known = [key for key in keys if context.offsets.has(group_id, key)]
    erase(context, group_id, [key for key in known if not group.is_subscribed_to(key[0])])
    return [
        ErrorCode.GROUP_SUBSCRIBED_TO_TOPIC if group.is_subscribed_to(topic) else ErrorCode.NONE
        for topic, _ in keys
    ]


def erase(context: GroupContext, group_id: str, keys: Sequence[TopicPartition]) -> None:
    """Write tombstones, in as many batches as it takes."""
    # A key is the group id, a topic's name of at most 249 bytes, and a few numbers.
    per_batch = TOMBSTONE_BATCH_BYTES // (len(group_id.encode()) + 300)
    for start in range(0, len(keys), per_batch):
        batch = keys[start : start + per_batch]
        context.journal.write([encode(OffsetKey(group_id, *key)) for key in batch])
        for key in batch:
            context.offsets.remove(group_id, key)
