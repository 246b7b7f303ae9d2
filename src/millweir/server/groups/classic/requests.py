"""Classic group requests: JoinGroup, SyncGroup, Heartbeat, LeaveGroup and DescribeGroups."""

from __future__ import annotations

import logging

from msgspec.structs import replace

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.describe_groups import DescribedGroup, DescribedGroupMember
from millweir.protocol.messages.heartbeat import HeartbeatRequest
from millweir.protocol.messages.join_group import JoinGroupRequest, JoinGroupResponse
from millweir.protocol.messages.leave_group import MemberIdentity
from millweir.protocol.messages.sync_group import SyncGroupRequest, SyncGroupResponse
from millweir.server.coordination import MAX_WRITE_BYTES
from millweir.server.groups.classic.group import (
    COMPLETING,
    EMPTY,
    PREPARING,
    STABLE,
    ClassicGroup,
    elect_protocol,
)
from millweir.server.groups.classic.member import ClassicMember, join_refusal, stored_size
from millweir.server.groups.context import Client
from millweir.server.groups.stored import ClassicValue
from millweir.server.metadata.settings.groups import MAX_SIZE
from millweir.server.pending import Pending

logger = logging.getLogger(__name__)

JoinAnswer = JoinGroupResponse | Pending[JoinGroupResponse]

MEMBER_ID_REQUIRED_SINCE = 4
SKIP_ASSIGNMENT_SINCE = 9
MAX_SUBSCRIPTION_BYTES = MAX_WRITE_BYTES // 2
"""The limit for a whole group. It is stored as one record, which also holds the assignments."""


def protocols_of(request: JoinGroupRequest) -> dict[str, bytes]:
    protocols: dict[str, bytes] = {}
    for protocol in request.protocols:
        protocols.setdefault(protocol.name, protocol.metadata)
    return protocols


def rebalance_timeout_of(request: JoinGroupRequest, client: Client) -> int:
    return request.session_timeout_ms if client.version == 0 else request.rebalance_timeout_ms


def needs_member_id(request: JoinGroupRequest, client: Client) -> bool:
    """Whether to hand out an id first, so that a retried join does not add a second member."""
    is_new = not request.member_id and request.group_instance_id is None
    return is_new and client.version >= MEMBER_ID_REQUIRED_SINCE


def join(group: ClassicGroup, request: JoinGroupRequest, client: Client) -> JoinAnswer:
    instance_id = request.group_instance_id
    if not _has_room(group, request) or not _fits(group, request):
        if request.member_id in group.members:
            group.remove(group.members[request.member_id])
            group.rebalance()
        return join_refusal(ErrorCode.GROUP_MAX_SIZE_REACHED, "")
    if not _is_compatible(group, request):
        raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
    if request.member_id in group.pending_members and instance_id is None:
        return _add(group, request.member_id, request, client)
    if request.member_id:
        return _rejoin(group, group.member(request.member_id, instance_id), request, client)

    member_id = group.context.new_member_id(client.id if instance_id is None else instance_id)
    if needs_member_id(request, client):
        group.add_pending(member_id, request.session_timeout_ms)
        return join_refusal(ErrorCode.MEMBER_ID_REQUIRED, member_id)
    if instance_id is not None and instance_id in group.instances:
        return _replace_static_member(
            group, group.instances[instance_id], member_id, request, client
        )
    return _add(group, member_id, request, client)


def _has_room(group: ClassicGroup, request: JoinGroupRequest) -> bool:
    limit = group.context.environment.settings[MAX_SIZE]
    if len(group.members) < limit:
        return True
    member = _joiner(group, request)
    if group.state != PREPARING:
        return member is not None
    # During a rebalance the places go to the first to come.
    joined = sum(other.joining is not None for other in group.members.values())
    return joined < limit or (member is not None and member.joining is not None)


def _fits(group: ClassicGroup, request: JoinGroupRequest) -> bool:
    member = _joiner(group, request)
    growth = stored_size(protocols_of(request)) - (stored_size(member.protocols) if member else 0)
    if growth <= 0 or group.size + growth <= MAX_SUBSCRIPTION_BYTES:
        return True
    if group.context.may_warn(group.id):
        logger.warning(
            "group %r refuses a member: its subscriptions would be too large, %d bytes where the "
            "limit is %d; split the group, or use group.protocol=consumer",
            group.id[:1000],
            group.size + growth,
            MAX_SUBSCRIPTION_BYTES,
        )
    return False


def _joiner(group: ClassicGroup, request: JoinGroupRequest) -> ClassicMember | None:
    member = group.members.get(request.member_id)
    if member is None and request.group_instance_id is not None:
        return group.instances.get(request.group_instance_id)
    return member


def _is_compatible(group: ClassicGroup, request: JoinGroupRequest) -> bool:
    if group.state == EMPTY:
        return bool(request.protocol_type and request.protocols)
    return request.protocol_type == group.protocol_type and any(
        group.supported_protocols[protocol.name] == len(group.members)
        for protocol in request.protocols
    )


def _add(
    group: ClassicGroup, member_id: str, request: JoinGroupRequest, client: Client
) -> JoinAnswer:
    joining: Pending[JoinGroupResponse] = Pending()
    member = ClassicMember(
        member_id,
        request.group_instance_id,
        client.id,
        client.host,
        rebalance_timeout_of(request, client),
        request.session_timeout_ms,
        protocols_of(request),
        is_new=True,
        joining=joining,
    )
    group.add(member, request.protocol_type)
    group.rebalance()
    return joining


def _rejoin(
    group: ClassicGroup, member: ClassicMember, request: JoinGroupRequest, client: Client
) -> JoinAnswer:
    unchanged = list(member.protocols.items()) == list(protocols_of(request).items())
    # The leader of a stable group joins again to ask for a rebalance; anyone else lost our answer.
    settled = group.state == COMPLETING or (group.state == STABLE and member.id != group.leader)
    if unchanged and settled:
        return group.join_answer(member)
    _update(group, member, request, client)
    return await_rebalance(group, member)


def _update(
    group: ClassicGroup, member: ClassicMember, request: JoinGroupRequest, client: Client
) -> None:
    group.set_protocols(member, protocols_of(request))
    member.rebalance_timeout_ms = rebalance_timeout_of(request, client)
    member.session_timeout_ms = request.session_timeout_ms


def await_rebalance(group: ClassicGroup, member: ClassicMember) -> JoinAnswer:
    member.refuse(ErrorCode.REBALANCE_IN_PROGRESS)
    joining = member.joining = Pending()
    group.rebalance()
    return joining


def _replace_static_member(
    group: ClassicGroup,
    member: ClassicMember,
    member_id: str,
    request: JoinGroupRequest,
    client: Client,
) -> JoinAnswer:
    """A static member is back under a new id. A stable group need not rebalance."""
    if group.stored is not None:
        group.store(_with_new_member_id(group.stored, member_id, request, client))
    old_leader = group.leader
    member.client_id, member.client_host = client.id, client.host
    _update(group, member, request, client)
    group.rename(member, member_id)
    elected = elect_protocol(other.protocols for other in group.members.values())
    if group.state != STABLE or elected != group.protocol:
        return await_rebalance(group, member)
    answer = group.join_answer(member)
    if client.version >= SKIP_ASSIGNMENT_SINCE:
        answer.skip_assignment = member.id == group.leader
    else:
        # An older client must not learn that it leads: its assignment would be ignored.
        answer.leader, answer.members = old_leader or "", []
    return answer


def _with_new_member_id(
    value: ClassicValue, member_id: str, request: JoinGroupRequest, client: Client
) -> ClassicValue:
    """The stored generation with the new id, so that a new coordinator fences the right one."""
    value = replace(value, members=list(value.members))
    for index, stored in enumerate(value.members):
        if stored.instance_id == request.group_instance_id:
            if value.leader == stored.member_id:
                value.leader = member_id
            value.members[index] = replace(
                stored,
                member_id=member_id,
                client_id=client.id,
                client_host=client.host,
                rebalance_timeout_ms=request.rebalance_timeout_ms,
                session_timeout_ms=request.session_timeout_ms,
                subscription=protocols_of(request).get(value.protocol or "", stored.subscription),
            )
    return value


def sync(
    group: ClassicGroup, request: SyncGroupRequest
) -> SyncGroupResponse | Pending[SyncGroupResponse]:
    member = group.current_member(
        request.member_id, request.group_instance_id, request.generation_id
    )
    if request.protocol_type not in (None, group.protocol_type) or (
        group.protocol is not None and request.protocol_name not in (None, group.protocol)
    ):
        raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
    if group.state == PREPARING:
        raise KafkaError(ErrorCode.REBALANCE_IN_PROGRESS)
    group.note_sync(member)
    if group.state == STABLE:
        group.keep_alive(member)
        return group.sync_answer(member)
    member.refuse(ErrorCode.REBALANCE_IN_PROGRESS)
    syncing = member.syncing = Pending()
    if member.id == group.leader:
        group.assign({each.member_id: each.assignment for each in request.assignments})
    return syncing


def heartbeat(group: ClassicGroup, request: HeartbeatRequest) -> ErrorCode:
    group.keep_alive(
        group.current_member(request.member_id, request.group_instance_id, request.generation_id)
    )
    return ErrorCode.REBALANCE_IN_PROGRESS if group.state == PREPARING else ErrorCode.NONE


def leave(group: ClassicGroup, identities: list[MemberIdentity]) -> list[ErrorCode]:
    size = len(group.members)
    codes = [_leave_one(group, identity) for identity in identities]
    if len(group.members) < size:
        group.rebalance()
    return codes


def _leave_one(group: ClassicGroup, identity: MemberIdentity) -> ErrorCode:
    member_id, instance_id = identity.member_id, identity.group_instance_id
    if member_id in group.pending_members:
        group.remove_pending(member_id)
        return ErrorCode.NONE
    if not member_id and instance_id is not None and instance_id in group.instances:
        # An admin tool names a static member by its instance id alone.
        member_id = group.instances[instance_id].id
    try:
        group.remove(group.member(member_id, instance_id))
    except KafkaError as error:
        return error.code
    return ErrorCode.NONE


def describe(group: ClassicGroup) -> DescribedGroup:
    stable = group.state == STABLE
    return DescribedGroup(
        group_id=group.id,
        group_state=group.state,
        protocol_type=group.protocol_type,
        protocol_data=(group.protocol or "") if stable else "",
        members=[
            DescribedGroupMember(
                member.id,
                member.instance_id,
                member.client_id,
                member.client_host,
                group.subscription(member) if stable else b"",
                member.assignment,
            )
            for member in group.members.values()
        ],
    )
