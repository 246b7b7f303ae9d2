"""Classic members of a consumer group, as in a rolling upgrade: JoinGroup, SyncGroup and so on.

Nobody leads and nobody waits. A heartbeat says "rebalance" when the member has a step to take, its
join reports what it owns and takes that step, and its sync fetches the result. The generation that
it sees is its member epoch.
"""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode, KafkaError, MalformedMessage
from millweir.protocol.framing import decode_versioned
from millweir.protocol.messages.consumer_protocol import ConsumerProtocolSubscription
from millweir.protocol.messages.heartbeat import HeartbeatRequest
from millweir.protocol.messages.join_group import JoinGroupRequest, JoinGroupResponse
from millweir.protocol.messages.leave_group import MemberIdentity
from millweir.protocol.messages.sync_group import SyncGroupRequest, SyncGroupResponse
from millweir.server.groups.classic import requests as classic
from millweir.server.groups.classic.group import CONSUMER_PROTOCOL_TYPE
from millweir.server.groups.classic.member import join_refusal
from millweir.server.groups.consumer.group import ConsumerGroup
from millweir.server.groups.consumer.member_assignment import MemberState
from millweir.server.groups.consumer.migration import encode_assignment, partitions_of
from millweir.server.groups.context import Client
from millweir.server.groups.stored import ClassicMemberMetadata, ClassicProtocol, MemberValue


def join(group: ConsumerGroup, request: JoinGroupRequest, client: Client) -> classic.JoinAnswer:
    stored, instance_id = group.stored, request.group_instance_id
    group.check_room(request.member_id, instance_id)
    subscription = _subscription(group, request)
    member_id = request.member_id or group.context.new_member_id(instance_id or client.id)
    if classic.needs_member_id(request, client):
        return join_refusal(ErrorCode.MEMBER_ID_REQUIRED, member_id)
    if instance_id is not None and request.member_id:
        group.member(member_id, instance_id)
    replaces = not request.member_id and instance_id in stored.instances
    if replaces:
        group.replace_static_member(stored.instances[instance_id or ""], member_id)

    protocols = [ClassicProtocol(*offer) for offer in classic.protocols_of(request).items()]
    member = MemberValue(
        instance_id=instance_id,
        rack_id=subscription.rack_id,
        client_id=client.id,
        client_host=client.host,
        topics=sorted(set(subscription.topics)),
        rebalance_timeout_ms=classic.rebalance_timeout_of(request, client),
        classic=ClassicMemberMetadata(request.session_timeout_ms, protocols),
    )
    resubscribed = group.update(member_id, member)
    if replaces and (downgraded := group.downgrade(list(stored.members))):
        return classic.await_rebalance(downgraded, downgraded.members[member_id])
    # It would join again and again until the assignor has run.
    group.assigner.refresh(at_once=True)
    owned = set(partitions_of(group.context.environment.image, subscription.owned_partitions))
    group.reconcile(member_id, owned, resubscribed, is_join=True)
    _restart_deadline(group, member_id)
    return JoinGroupResponse(
        generation_id=stored.assignment_of(member_id).epoch,
        protocol_type=CONSUMER_PROTOCOL_TYPE,
        protocol_name=protocols[0].name,
        member_id=member_id,
    )


def _subscription(group: ConsumerGroup, request: JoinGroupRequest) -> ConsumerProtocolSubscription:
    # The classic members need an assignor in common, for when the group turns classic again.
    common = {protocol.name for protocol in request.protocols}
    for member in group.stored.members.values():
        if member.classic is not None:
            common &= {protocol.name for protocol in member.classic.protocols}
    if request.protocol_type != CONSUMER_PROTOCOL_TYPE or not common:
        raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
    try:
        return decode_versioned(ConsumerProtocolSubscription, request.protocols[0].metadata)
    except MalformedMessage:
        raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL) from None


def _restart_deadline(group: ConsumerGroup, member_id: str) -> None:
    group.cancel_deadline("rebalance", member_id)
    group.start_rebalance_deadline(member_id)


def _classic_metadata(
    group: ConsumerGroup, request: SyncGroupRequest | HeartbeatRequest
) -> ClassicMemberMetadata:
    metadata = group.member(request.member_id, request.group_instance_id).classic
    if metadata is None:
        raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID)
    if request.generation_id != group.stored.assignment_of(request.member_id).epoch:
        raise KafkaError(ErrorCode.ILLEGAL_GENERATION)
    return metadata


def sync(group: ConsumerGroup, request: SyncGroupRequest) -> SyncGroupResponse:
    metadata = _classic_metadata(group, request)
    protocol = metadata.protocols[0].name
    if request.protocol_type not in (None, CONSUMER_PROTOCOL_TYPE) or (
        request.protocol_name not in (None, protocol)
    ):
        raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
    current = group.stored.assignment_of(request.member_id)
    if current.epoch < group.stored.target_epoch and current.state is not MemberState.UNREVOKED:
        _restart_deadline(group, request.member_id)
        raise KafkaError(ErrorCode.REBALANCE_IN_PROGRESS)
    group.cancel_deadline("rebalance", request.member_id)
    group.keep_alive(request.member_id)
    return SyncGroupResponse(
        protocol_type=request.protocol_type,
        protocol_name=request.protocol_name,
        assignment=encode_assignment(group.context.environment.image, metadata, current.assigned),
    )


def heartbeat(group: ConsumerGroup, request: HeartbeatRequest) -> ErrorCode:
    _classic_metadata(group, request)
    stored, member_id = group.stored, request.member_id
    group.keep_alive(member_id)
    group.assigner.refresh()
    current = stored.assignment_of(member_id)
    can_finish = current.state is MemberState.UNRELEASED and all(
        stored.owners.get(partition, member_id) == member_id
        for partition in stored.targets.get(member_id, ())
    )
    if current.epoch < stored.epoch or current.state is MemberState.UNREVOKED or can_finish:
        group.start_rebalance_deadline(member_id)
        return ErrorCode.REBALANCE_IN_PROGRESS
    return ErrorCode.NONE


def leave(group: ConsumerGroup, identities: list[MemberIdentity]) -> list[ErrorCode]:
    """Remove members of either protocol: admin tools use this request for both."""
    codes = []
    leaving: dict[str, None] = {}
    for identity in identities:
        instance_id = identity.group_instance_id
        member_id = identity.member_id
        if not member_id and instance_id is not None:
            member_id = group.stored.instances.get(instance_id, "")
        try:
            group.member(member_id, instance_id)
        except KafkaError as error:
            codes.append(error.code)
        else:
            codes.append(ErrorCode.NONE)
            leaving[member_id] = None
    if leaving:
        group.remove(leaving)
    return codes
