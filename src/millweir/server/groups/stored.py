"""Group records of `__consumer_offsets`, in Kafka's formats, so that Kafka's tools can read them.

A key opens with its type and a value with its version. An unknown type or version is refused.
"""

# ruff: noqa: RUF012
from __future__ import annotations

from typing import Annotated, ClassVar, NamedTuple

from millweir.failure import MillweirError
from millweir.protocol.errors import MalformedMessage
from millweir.protocol.fields import (
    NO_UUID,
    Int8,
    Int32,
    Int64,
    Message,
    Since,
    Struct,
    Tag,
    Until,
    Uuid,
)
from millweir.protocol.framing import decode_body, encode_body, encode_versioned
from millweir.server.coordination import CoordinatorRecord


class Key(Message):
    TYPE: ClassVar[int]
    VALUE: ClassVar[type[Message]]

    group_id: str = ""


class OffsetValue(Message):
    MAX_VERSION = FLEXIBLE_SINCE = 4

    offset: Int64 = 0
    leader_epoch: Annotated[Int32, Since(3)] = -1
    metadata: str = ""
    commit_timestamp: Int64 = 0
    expire_timestamp: Annotated[Int64, Since(1), Until(1)] = -1
    topic_id: Annotated[Uuid, Since(4), Tag(0)] = NO_UUID


class OffsetKey(Key):
    TYPE, VALUE = 1, OffsetValue

    topic: str = ""
    partition: Int32 = 0


class StoredClassicMember(Struct):
    member_id: str = ""
    instance_id: Annotated[str | None, Since(3)] = None
    client_id: str = ""
    client_host: str = ""
    rebalance_timeout_ms: Annotated[Int32, Since(1)] = -1
    session_timeout_ms: Int32 = 0
    subscription: bytes = b""
    assignment: bytes = b""


class ClassicValue(Message):
    MAX_VERSION = FLEXIBLE_SINCE = 4

    protocol_type: str = ""
    generation: Int32 = 0
    protocol: str | None = None
    leader: str | None = None
    state_timestamp: Annotated[Int64, Since(2)] = -1
    members: list[StoredClassicMember] = []


class ClassicKey(Key):
    TYPE, VALUE = 2, ClassicValue


class EpochValue(Message):
    FLEXIBLE_SINCE = 0

    epoch: Int32 = 0
    topics_hash: Annotated[Int64, Tag(0)] = 0


class EpochKey(Key):
    TYPE, VALUE = 3, EpochValue


class ClassicProtocol(Struct):
    name: str = ""
    metadata: bytes = b""


class ClassicMemberMetadata(Struct):
    """What a consumer group knows of a member that still speaks the classic protocol."""

    session_timeout_ms: Int32 = 0
    protocols: list[ClassicProtocol] = []


class MemberValue(Message):
    FLEXIBLE_SINCE = 0

    instance_id: str | None = None
    rack_id: str | None = None
    client_id: str = ""
    client_host: str = ""
    topics: list[str] = []
    regex: str | None = ""
    rebalance_timeout_ms: Int32 = -1
    assignor: str | None = None
    classic: Annotated[ClassicMemberMetadata | None, Tag(0)] = None


class MemberKey(Key):
    TYPE, VALUE = 5, MemberValue

    member_id: str = ""


class TargetEpochValue(Message):
    FLEXIBLE_SINCE = 0

    epoch: Int32 = 0
    timestamp: Annotated[Int64, Tag(0)] = 0


class TargetEpochKey(Key):
    TYPE, VALUE = 6, TargetEpochValue


class TargetPartitions(Struct):
    topic_id: Uuid = NO_UUID
    partitions: list[Int32] = []


class TargetValue(Message):
    FLEXIBLE_SINCE = 0

    topics: list[TargetPartitions] = []


class TargetKey(Key):
    TYPE, VALUE = 7, TargetValue

    member_id: str = ""


class AssignedPartitions(Struct):
    topic_id: Uuid = NO_UUID
    partitions: list[Int32] = []
    epochs: Annotated[list[Int32] | None, Tag(0)] = None


class CurrentAssignmentValue(Message):
    FLEXIBLE_SINCE = 0

    epoch: Int32 = 0
    previous_epoch: Int32 = 0
    state: Int8 = 0
    assigned: list[AssignedPartitions] = []
    revoking: list[AssignedPartitions] = []


class CurrentAssignmentKey(Key):
    TYPE, VALUE = 8, CurrentAssignmentValue

    member_id: str = ""


class RegexValue(Message):
    FLEXIBLE_SINCE = 0

    topics: list[str] = []
    version: Int64 = 0
    timestamp: Int64 = 0


class RegexKey(Key):
    TYPE, VALUE = 16, RegexValue

    regex: str = ""


_KEYS: dict[int, type[Key]] = {
    key.TYPE: key
    for key in (
        OffsetKey,
        ClassicKey,
        EpochKey,
        MemberKey,
        TargetEpochKey,
        TargetKey,
        CurrentAssignmentKey,
        RegexKey,
    )
}


class Stored(NamedTuple):
    """A decoded record. A value of None deletes the key."""

    key: Key
    value: Message | None = None


def encode(key: Key, value: Message | None = None) -> CoordinatorRecord:
    key_bytes = key.TYPE.to_bytes(2) + encode_body(key, 0)
    return CoordinatorRecord(
        key_bytes, None if value is None else encode_versioned(value, _version(value))
    )


def _version(value: Message) -> int:
    if isinstance(value, OffsetValue) and value.expire_timestamp != -1:
        return 1  # The only version that can hold an expiry time.
    return 3 if isinstance(value, ClassicValue) else value.MAX_VERSION


def decode(entry: CoordinatorRecord) -> Stored:
    key_type = int.from_bytes(entry.key[:2])
    key_class = _KEYS.get(key_type)
    if key_class is None:
        raise MillweirError(f"a group record has the unknown type {key_type}; upgrade this node")
    version = int.from_bytes((entry.value or b"")[:2])
    if version > key_class.VALUE.MAX_VERSION:
        raise MillweirError(
            f"a group record of type {key_type} has the newer version {version}; upgrade this node"
        )
    try:
        key = decode_body(key_class, 0, entry.key[2:])
        if entry.value is None:
            return Stored(key)
        return Stored(key, decode_body(key_class.VALUE, version, entry.value[2:]))
    except MalformedMessage as error:
        raise MillweirError(f"a group record is damaged: {error}") from None
