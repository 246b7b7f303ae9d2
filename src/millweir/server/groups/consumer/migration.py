"""Online migration: turns a classic group with members into a consumer group, and back.

The classic generation becomes the group's epoch and the reverse, and members keep their ids and
their partitions.
"""

from __future__ import annotations

from collections.abc import Iterable

from millweir.protocol.errors import ErrorCode, KafkaError, MalformedMessage
from millweir.protocol.framing import decode_versioned, encode_versioned
from millweir.protocol.messages.consumer_protocol import (
    AssignmentTopicPartition,
    ConsumerProtocolAssignment,
    ConsumerProtocolSubscription,
    SubscriptionTopicPartition,
)
from millweir.server.groups.classic.group import (
    CONSUMER_PROTOCOL_TYPE,
    ClassicGroup,
    elect_protocol,
)
from millweir.server.groups.classic.member import ClassicMember
from millweir.server.groups.consumer.member_assignment import (
    MemberAssignment,
    MemberState,
    by_topic,
)
from millweir.server.groups.consumer.state import ConsumerGroupState
from millweir.server.groups.context import GroupContext
from millweir.server.groups.stored import (
    ClassicMemberMetadata,
    ClassicProtocol,
    ClassicValue,
    EpochKey,
    EpochValue,
    MemberKey,
    MemberValue,
    Stored,
    StoredClassicMember,
    TargetEpochKey,
    TargetEpochValue,
)
from millweir.server.metadata.image import ClusterImage, PartitionKey
from millweir.server.metadata.settings.groups import (
    CONSUMER_MAX_SIZE,
    CONSUMER_MIGRATION_POLICY,
    MAX_SIZE,
)

STANDARD_ASSIGNORS = ("range", "roundrobin", "sticky", "cooperative-sticky")
"""Their members lose nothing if an assignment comes without user data."""


def partitions_of(
    image: ClusterImage, topics: Iterable[AssignmentTopicPartition | SubscriptionTopicPartition]
) -> list[PartitionKey]:
    return [
        (image.topics[topic.topic].id, index)
        for topic in topics
        if topic.topic in image.topics
        for index in topic.partitions
    ]


def encode_assignment(
    image: ClusterImage, metadata: ClassicMemberMetadata, partitions: Iterable[PartitionKey]
) -> bytes:
    """An assignment in the version of the member's own subscription."""
    topics = [
        AssignmentTopicPartition(image.topics_by_id[topic_id].name, indexes)
        for topic_id, indexes in by_topic(partitions)
        if topic_id in image.topics_by_id
    ]
    version = int.from_bytes(metadata.protocols[0].metadata[:2])
    version = min(version, ConsumerProtocolAssignment.MAX_VERSION)
    return encode_versioned(ConsumerProtocolAssignment(topics), version)


def upgrade(classic: ClassicGroup) -> list[Stored]:
    """The records of the consumer group that continues a classic group with members."""
    settings = classic.context.environment.settings
    if settings[CONSUMER_MIGRATION_POLICY] not in ("bidirectional", "upgrade"):
        raise _no_upgrade(classic, "online upgrade is disabled")
    if classic.protocol_type != CONSUMER_PROTOCOL_TYPE:
        raise _no_upgrade(classic, "the group does not use the consumer embedded protocol")
    if len(classic.members) > settings[CONSUMER_MAX_SIZE]:
        raise _no_upgrade(classic, "the group size exceeds the consumer group maximum size")
    stored = ConsumerGroupState(classic.id)
    records = [
        Stored(EpochKey(classic.id), EpochValue(classic.generation)),
        Stored(TargetEpochKey(classic.id), TargetEpochValue(classic.generation)),
    ]
    taken: set[PartitionKey] = set()
    for member in classic.members.values():
        try:
            metadata, partitions = _upgrade_member(classic, member)
        except MalformedMessage:
            raise _no_upgrade(classic, "the embedded consumer protocol is malformed") from None
        # In a rebalance, assignments of different generations may overlap.
        assigned = {
            partition: classic.generation for partition in partitions if partition not in taken
        }
        taken.update(assigned)
        current = MemberAssignment(
            classic.generation, classic.generation, MemberState.STABLE, assigned, {}
        )
        records += [
            Stored(MemberKey(classic.id, member.id), metadata),
            stored.target_record(member.id, assigned),
            stored.assignment_record(member.id, current),
        ]
    return records


def _upgrade_member(
    classic: ClassicGroup, member: ClassicMember
) -> tuple[MemberValue, list[PartitionKey]]:
    protocols = [ClassicProtocol(*protocol) for protocol in member.protocols.items()]
    subscription = decode_versioned(ConsumerProtocolSubscription, protocols[0].metadata)
    assignment = ConsumerProtocolAssignment()
    if member.assignment:
        assignment = decode_versioned(ConsumerProtocolAssignment, member.assignment)
    if assignment.user_data and classic.protocol not in STANDARD_ASSIGNORS:
        raise _no_upgrade(classic, "an unsupported custom assignor is in use")
    metadata = MemberValue(
        instance_id=member.instance_id,
        rack_id=subscription.rack_id,
        client_id=member.client_id,
        client_host=member.client_host,
        topics=sorted(set(subscription.topics)),
        rebalance_timeout_ms=member.rebalance_timeout_ms,
        classic=ClassicMemberMetadata(member.session_timeout_ms, protocols),
    )
    return metadata, partitions_of(
        classic.context.environment.image, assignment.assigned_partitions
    )


def _no_upgrade(classic: ClassicGroup, cause: str) -> KafkaError:
    return KafkaError(
        ErrorCode.GROUP_ID_NOT_FOUND,
        f"Cannot upgrade classic group {classic.id[:1000]} to consumer group because {cause}.",
    )


def downgrade(
    context: GroupContext, stored: ConsumerGroupState, staying: list[str]
) -> ClassicValue | None:
    """The classic group of the members that stay, if they all speak only that protocol."""
    settings = context.environment.settings
    if settings[CONSUMER_MIGRATION_POLICY] not in ("bidirectional", "downgrade"):
        return None
    metadata = {
        member_id: classic
        for member_id in staying
        if (classic := stored.members[member_id].classic) is not None
    }
    if not 0 < len(metadata) == len(staying) <= settings[MAX_SIZE]:
        return None
    protocol = elect_protocol([offer.name for offer in own.protocols] for own in metadata.values())
    if protocol is None:
        return None
    members = []
    for member_id, own in metadata.items():
        member = stored.members[member_id]
        members.append(
            StoredClassicMember(
                member_id,
                member.instance_id,
                member.client_id,
                member.client_host,
                member.rebalance_timeout_ms,
                own.session_timeout_ms,
                next(offer.metadata for offer in own.protocols if offer.name == protocol),
                encode_assignment(
                    context.environment.image, own, stored.assignment_of(member_id).assigned
                ),
            )
        )
    now = context.journal.wall_ms()
    return ClassicValue(CONSUMER_PROTOCOL_TYPE, stored.epoch, protocol, staying[0], now, members)
