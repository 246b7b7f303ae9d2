"""Rules for the APIs that concern the cluster as a whole, millweir's own among them."""

from __future__ import annotations

import copy
from typing import Any

import msgspec

from millweir.protocol.errors import KafkaError
from millweir.protocol.fields import Request
from millweir.protocol.messages import alter_client_quotas as quotas
from millweir.protocol.messages import alter_partition_reassignments as moves
from millweir.protocol.messages import alter_replica_log_dirs as dirs
from millweir.protocol.messages import create_acls, delete_acls, elect_leaders
from millweir.protocol.messages import describe_user_scram_credentials as users
from millweir.protocol.messages.act_as import ActAsRequest
from millweir.protocol.messages.alter_user_scram_credentials import AlterUserScramCredentialsRequest
from millweir.protocol.messages.api_versions import ApiVersionsRequest
from millweir.protocol.messages.cluster import ClusterRequest, ClusterResponse
from millweir.protocol.messages.compaction import CompactionRequest
from millweir.protocol.messages.describe_acls import DescribeAclsRequest
from millweir.protocol.messages.describe_client_quotas import DescribeClientQuotasRequest
from millweir.protocol.messages.describe_cluster import (
    DescribeClusterRequest,
    DescribeClusterResponse,
)
from millweir.protocol.messages.describe_log_dirs import DescribeLogDirsRequest
from millweir.protocol.messages.describe_quorum import DescribeQuorumRequest
from millweir.protocol.messages.list_config_resources import ListConfigResourcesRequest
from millweir.protocol.messages.list_partition_reassignments import (
    ListPartitionReassignmentsRequest,
)
from millweir.protocol.messages.sasl_authenticate import SaslAuthenticateRequest
from millweir.protocol.messages.sasl_handshake import SaslHandshakeRequest
from millweir.protocol.messages.scrub import ReadCopyRequest, VerifyRequest, VerifyResponse
from millweir.protocol.messages.unregister_broker import UnregisterBrokerRequest
from millweir.security.acls import ANONYMOUS, Operation
from millweir.server.controller import commands
from millweir.server.controller.commands import Answer, ReadImage
from millweir.server.metadata.settings.security import authenticates
from millweir.server.node.admin.user_scram_credentials import refuse_all
from millweir.server.node.call import Hangup, Reply
from millweir.server.node.security.guard import CLUSTER_DENIED, Guard, Rule, guards, refusal
from millweir.server.node.security.rules.topics import cluster_operations
from millweir.server.shares.messages import ShareProgressRequest, ShareResumeRequest
from millweir.server.tasks import spawn

_READ_IMAGE = msgspec.msgpack.encode(ReadImage())


def _needs(operation: Operation, *requests: type[Request[Any]]) -> Rule:
    """For APIs whose response has one error code for the whole."""

    def check(guard: Guard, request: Request[Any]) -> Reply:
        return (
            guard.serve(request) if guard.cluster(operation) else refusal(request, CLUSTER_DENIED)
        )

    return guards(*requests)(check)


looking = _needs(
    Operation.DESCRIBE,
    DescribeAclsRequest,
    DescribeLogDirsRequest,
    DescribeQuorumRequest,
    ListPartitionReassignmentsRequest,
)
looking_at_configs = _needs(
    Operation.DESCRIBE_CONFIGS, DescribeClientQuotasRequest, ListConfigResourcesRequest
)
between_nodes = _needs(Operation.CLUSTER_ACTION, ShareProgressRequest, ShareResumeRequest)
changing = _needs(
    Operation.ALTER, moves.AlterPartitionReassignmentsRequest, UnregisterBrokerRequest
)


@guards(ApiVersionsRequest, SaslHandshakeRequest, SaslAuthenticateRequest)
def anyone(guard: Guard, request: Request[Any]) -> Reply:
    return guard.serve(request)


@guards(ActAsRequest)
def acting_for_another(guard: Guard, request: ActAsRequest) -> Reply:
    """For super users; but without authentication a console is nobody, like its visitors."""
    is_unnamed = request.user == ANONYMOUS and not authenticates(guard.call.node.settings)
    if is_unnamed and guard.cluster(Operation.CLUSTER_ACTION):
        return guard.serve(request)
    return refusal(request, CLUSTER_DENIED)


@guards(VerifyRequest)
def verifying(guard: Guard, request: VerifyRequest) -> Reply:
    if guard.cluster(Operation.CLUSTER_ACTION, quiet=True) or guard.cluster(Operation.ALTER):
        return guard.serve(request)
    return VerifyResponse(problem=f"this takes alter on the cluster ({CLUSTER_DENIED.name})")


@guards(CompactionRequest, ReadCopyRequest)
def without_an_error_code(guard: Guard, request: Request[Any]) -> Reply:
    if not guard.cluster(Operation.CLUSTER_ACTION):
        raise Hangup(f"API {request.API_KEY} is for nodes only")
    return guard.serve(request)


@guards(ClusterRequest)
def asking_the_controller(guard: Guard, request: ClusterRequest) -> Reply:
    if request.payload != _READ_IMAGE:
        is_node = guard.cluster(Operation.CLUSTER_ACTION)
        return guard.serve(request) if is_node else refusal(request, CLUSTER_DENIED)
    # The topics and their configs, for `millweir cluster`.
    if not (guard.cluster(Operation.DESCRIBE) and guard.cluster(Operation.DESCRIBE_CONFIGS)):
        return refusal(request, CLUSTER_DENIED)
    if guard.cluster(Operation.ALTER, quiet=True):  # a plan of moves must cover every topic
        return guard.serve(request)
    return spawn(guard.call.node.clock, _describable_image(guard))


async def _describable_image(guard: Guard) -> ClusterResponse:
    image = copy.copy(guard.call.node.membership.image)
    image.topics, image.group_configs = dict(image.topics), dict(image.group_configs)
    for named, may in ((image.topics, guard.topic), (image.group_configs, guard.group)):
        for name in list(named):
            await guard.call.step()
            if not may(Operation.DESCRIBE, name, quiet=True):
                del named[name]
    image.acls = {}
    answer = Answer(commands.Reply(body=image.snapshot(with_users=False)), image.position, [])
    return ClusterResponse(payload=msgspec.msgpack.encode(answer))


@guards(DescribeClusterRequest)
def describing(guard: Guard, request: DescribeClusterRequest) -> Reply:
    def amend(response: DescribeClusterResponse) -> None:
        operations = response.cluster_authorized_operations
        response.cluster_authorized_operations = cluster_operations(guard, operations)

    return guard.serve(request, amend if request.include_cluster_authorized_operations else None)


@guards(elect_leaders.ElectLeadersRequest)
def electing(guard: Guard, request: elect_leaders.ElectLeadersRequest) -> Reply:
    if guard.cluster(Operation.ALTER):
        return guard.serve(request)
    results = [
        elect_leaders.ReplicaElectionResult(
            topic.topic,
            [elect_leaders.PartitionResult(i, CLUSTER_DENIED) for i in topic.partitions],
        )
        for topic in request.topic_partitions or ()
    ]
    return elect_leaders.ElectLeadersResponse(0, CLUSTER_DENIED, results)


@guards(dirs.AlterReplicaLogDirsRequest)
def moving_directories(guard: Guard, request: dirs.AlterReplicaLogDirsRequest) -> Reply:
    if guard.cluster(Operation.ALTER):
        return guard.serve(request)
    results = [
        dirs.AlterReplicaLogDirTopicResult(
            topic.name,
            [dirs.AlterReplicaLogDirPartitionResult(i, CLUSTER_DENIED) for i in topic.partitions],
        )
        for directory in request.dirs
        for topic in directory.topics
    ]
    return dirs.AlterReplicaLogDirsResponse(results=results)


@guards(quotas.AlterClientQuotasRequest)
def setting_quotas(guard: Guard, request: quotas.AlterClientQuotasRequest) -> Reply:
    if guard.cluster(Operation.ALTER_CONFIGS):
        return guard.serve(request)
    entities = [
        [quotas.ResponseEntityData(part.entity_type, part.entity_name) for part in entry.entity]
        for entry in request.entries
    ]
    results = [quotas.ResponseEntryData(CLUSTER_DENIED, None, entity) for entity in entities]
    return quotas.AlterClientQuotasResponse(entries=results)


@guards(create_acls.CreateAclsRequest)
def creating_acls(guard: Guard, request: create_acls.CreateAclsRequest) -> Reply:
    if guard.cluster(Operation.ALTER):
        return guard.serve(request)
    results = [create_acls.AclCreationResult(CLUSTER_DENIED, None)] * len(request.creations)
    return create_acls.CreateAclsResponse(results=results)


@guards(delete_acls.DeleteAclsRequest)
def deleting_acls(guard: Guard, request: delete_acls.DeleteAclsRequest) -> Reply:
    if guard.cluster(Operation.ALTER):
        return guard.serve(request)
    results = [delete_acls.DeleteAclsFilterResult(CLUSTER_DENIED, None)] * len(request.filters)
    return delete_acls.DeleteAclsResponse(filter_results=results)


@guards(users.DescribeUserScramCredentialsRequest)
def describing_users(guard: Guard, request: users.DescribeUserScramCredentialsRequest) -> Reply:
    if guard.cluster(Operation.DESCRIBE):
        return guard.serve(request)
    results = [
        users.DescribeUserScramCredentialsResult(user.name, CLUSTER_DENIED)
        for user in request.users or ()
    ]
    return users.DescribeUserScramCredentialsResponse(0, CLUSTER_DENIED, None, results)


@guards(AlterUserScramCredentialsRequest)
def altering_users(guard: Guard, request: AlterUserScramCredentialsRequest) -> Reply:
    if guard.cluster(Operation.ALTER):
        return guard.serve(request)
    return refuse_all(request, KafkaError(CLUSTER_DENIED))
