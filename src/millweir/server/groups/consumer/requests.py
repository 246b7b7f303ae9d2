"""Consumer group requests: ConsumerGroupHeartbeat and ConsumerGroupDescribe.

A member sends only the fields that changed, and is sent its assignment only when that changed or
when it sent every field, which it does after any error.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages import consumer_group_describe as described
from millweir.protocol.messages.consumer_group_heartbeat import (
    Assignment,
    ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse,
    ResponseTopicPartitions,
)
from millweir.server.groups.consumer.group import STATIC_LEAVE_EPOCH, ConsumerGroup
from millweir.server.groups.consumer.member_assignment import (
    NO_ASSIGNMENT,
    MemberAssignment,
    by_topic,
)
from millweir.server.groups.consumer.regex import Scan
from millweir.server.groups.context import Client
from millweir.server.groups.stored import MemberValue
from millweir.server.metadata.image import ClusterImage, PartitionKey
from millweir.server.metadata.settings import Settings
from millweir.server.metadata.settings.groups import CONSUMER_ASSIGNORS, GROUP_HEARTBEAT_INTERVAL_MS

JOIN_EPOCH = 0
LEAVE_EPOCH = -1
MAX_TOPIC_NAMES = 10_000


def validate(request: ConsumerGroupHeartbeatRequest, version: int, settings: Settings) -> None:
    """Refuse what is wrong whatever the group's state."""
    problem = _problem(request, version)
    if problem is not None:
        raise KafkaError(ErrorCode.INVALID_REQUEST, problem)
    offered = settings[CONSUMER_ASSIGNORS]
    if request.server_assignor is not None and request.server_assignor not in offered:
        raise KafkaError(
            ErrorCode.UNSUPPORTED_ASSIGNOR,
            f"ServerAssignor {request.server_assignor[:1000]} is not supported. "
            f"Supported assignors: {', '.join(offered)}.",
        )
    if request.subscribed_topic_regex:
        Scan(request.subscribed_topic_regex)


def _problem(request: ConsumerGroupHeartbeatRequest, version: int) -> str | None:
    epoch = request.member_epoch
    needs_id = version >= 1 or epoch > 0 or epoch == LEAVE_EPOCH
    for name, text in (
        ("MemberId", request.member_id if needs_id else None),
        ("GroupId", request.group_id),
        ("InstanceId", request.instance_id),
        ("RackId", request.rack_id),
    ):
        if text is not None and not text.strip():
            return f"{name} can't be empty."
    if len(request.subscribed_topic_names or ()) > MAX_TOPIC_NAMES:
        return f"A member may name at most {MAX_TOPIC_NAMES} topics; use a regular expression."
    if epoch == JOIN_EPOCH:
        if request.rebalance_timeout_ms == -1:
            return "RebalanceTimeoutMs must be provided in first request."
        if request.topic_partitions != []:
            return "TopicPartitions must be empty when (re-)joining."
        if request.subscribed_topic_names is None and request.subscribed_topic_regex is None:
            return (
                "Either SubscribedTopicNames or SubscribedTopicRegex must be non-null when "
                "(re-)joining."
            )
    if epoch == STATIC_LEAVE_EPOCH and request.instance_id is None:
        return "InstanceId can't be null."
    return "MemberEpoch is invalid." if epoch < STATIC_LEAVE_EPOCH else None


def heartbeat(
    group: ConsumerGroup, request: ConsumerGroupHeartbeatRequest, client: Client
) -> ConsumerGroupHeartbeatResponse:
    if request.member_epoch < 0:
        return _leave(group, request)
    stored = group.stored
    owned = None
    if request.topic_partitions is not None:
        topics = request.topic_partitions
        owned = {(topic.topic_id, index) for topic in topics for index in topic.partitions}
    if request.member_epoch == JOIN_EPOCH:
        member_id = _admit(group, request)
    else:
        member_id = request.member_id
        group.member(member_id, request.instance_id)
        _check_epoch(stored.assignment_of(member_id), request.member_epoch, owned)

    before = stored.assignment_of(member_id).assigned
    member = _updated(stored.members.get(member_id, MemberValue()), request, client)
    resubscribed = group.update(member_id, member)
    if member.regex:
        group.assigner.resolve_regex(member.regex, client.may_describe)
    group.assigner.refresh()
    group.reconcile(member_id, owned, resubscribed, is_join=request.member_epoch == JOIN_EPOCH)

    current = stored.assignment_of(member_id)
    response = ConsumerGroupHeartbeatResponse(
        member_id=member_id,
        member_epoch=current.epoch,
        heartbeat_interval_ms=group.context.setting(group.id, GROUP_HEARTBEAT_INTERVAL_MS),
    )
    changed = current.assigned is not before and current.assigned.keys() != before.keys()
    if changed or _is_full(request):
        response.assignment = Assignment(
            [ResponseTopicPartitions(*topic) for topic in by_topic(current.assigned)]
        )
    return response


def _is_full(request: ConsumerGroupHeartbeatRequest) -> bool:
    return (
        request.rebalance_timeout_ms != -1
        and request.topic_partitions is not None
        and (request.subscribed_topic_names, request.subscribed_topic_regex) != (None, None)
    )


def _admit(group: ConsumerGroup, request: ConsumerGroupHeartbeatRequest) -> str:
    stored, instance_id = group.stored, request.instance_id
    group.check_room(request.member_id, instance_id)
    member_id = request.member_id or group.context.new_member_id("member")
    known = stored.members.get(member_id)
    if known is not None and instance_id not in (None, known.instance_id):
        raise KafkaError(
            ErrorCode.INVALID_REQUEST, "MemberId is that of a member with another InstanceId."
        )
    owner = None if instance_id is None else stored.instances.get(instance_id)
    if owner is not None:
        # A classic member does not say when it leaves.
        gone = (
            stored.assignment_of(owner).epoch == STATIC_LEAVE_EPOCH or stored.members[owner].classic
        )
        if owner != member_id and not gone:
            raise KafkaError(
                ErrorCode.UNRELEASED_INSTANCE_ID,
                f"Static member {member_id[:1000]} with instance id {(instance_id or '')[:1000]} "
                f"cannot join the group because the instance id is owned by {owner[:1000]} "
                "member.",
            )
        group.replace_static_member(owner, member_id)
    return member_id


def _check_epoch(current: MemberAssignment, epoch: int, owned: set[PartitionKey] | None) -> None:
    if epoch == current.epoch:
        return
    missed_an_answer = epoch == current.previous_epoch and epoch < current.epoch
    if missed_an_answer and owned is not None and owned <= current.assigned.keys():
        return
    raise KafkaError(
        ErrorCode.FENCED_MEMBER_EPOCH,
        f"The consumer group member has a {'greater' if epoch > current.epoch else 'smaller'} "
        f"member epoch ({epoch}) than the one known by the group coordinator ({current.epoch}). "
        "The member must abandon all its partitions and rejoin.",
    )


def _updated(
    old: MemberValue, request: ConsumerGroupHeartbeatRequest, client: Client
) -> MemberValue:
    member = replace(old, client_id=client.id, client_host=client.host, classic=None)
    if request.member_epoch == JOIN_EPOCH and request.instance_id is not None:
        member.instance_id = request.instance_id
    if request.rack_id is not None:
        member.rack_id = request.rack_id
    if request.rebalance_timeout_ms != -1:
        member.rebalance_timeout_ms = request.rebalance_timeout_ms
    if request.subscribed_topic_names is not None:
        member.topics = sorted(set(request.subscribed_topic_names))
    if request.subscribed_topic_regex is not None:
        member.regex = request.subscribed_topic_regex
    if request.server_assignor is not None:
        member.assignor = request.server_assignor
    return member


def _leave(
    group: ConsumerGroup, request: ConsumerGroupHeartbeatRequest
) -> ConsumerGroupHeartbeatResponse:
    group.member(request.member_id, request.instance_id)
    if request.member_epoch == STATIC_LEAVE_EPOCH:
        group.leave_temporarily(request.member_id)
    else:
        group.remove([request.member_id])
    return ConsumerGroupHeartbeatResponse(
        member_id=request.member_id, member_epoch=request.member_epoch
    )


class Description(NamedTuple):
    """A group at one moment. The caller adds `members` to `group`, in steps."""

    group: described.DescribedGroup
    members: Iterable[described.Member]


def describe(group: ConsumerGroup) -> Description:
    stored, image = group.stored, group.context.environment.image
    assignments, targets = stored.assignments.copy(), stored.targets.copy()
    members = (
        described.Member(
            member_id=member_id,
            instance_id=member.instance_id,
            rack_id=member.rack_id,
            member_epoch=assignments.get(member_id, NO_ASSIGNMENT).epoch,
            client_id=member.client_id,
            client_host=member.client_host,
            subscribed_topic_names=member.topics,
            subscribed_topic_regex=member.regex,
            assignment=_named(image, assignments.get(member_id, NO_ASSIGNMENT).held),
            target_assignment=_named(image, targets.get(member_id, ())),
            member_type=int(member.classic is None),
        )
        for member_id, member in stored.members.copy().items()
    )
    head = described.DescribedGroup(
        group_id=group.id,
        group_state=group.state,
        group_epoch=stored.epoch,
        assignment_epoch=stored.target_epoch,
        assignor_name=group.assigner.assignor(),
    )
    return Description(head, members)


def _named(image: ClusterImage, partitions: Iterable[PartitionKey]) -> described.Assignment:
    return described.Assignment(
        [
            described.TopicPartitions(topic_id, image.topics_by_id[topic_id].name, indexes)
            for topic_id, indexes in by_topic(partitions)
            if topic_id in image.topics_by_id
        ]
    )
