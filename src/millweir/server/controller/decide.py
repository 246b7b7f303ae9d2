"""Controller dispatch: passes each command to the rule that decides it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, assert_never

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.fields import Request, Response
from millweir.protocol.framing import decode_body, encode_body
from millweir.protocol.messages.alter_client_quotas import AlterClientQuotasRequest
from millweir.protocol.messages.alter_configs import AlterConfigsRequest
from millweir.protocol.messages.alter_partition_reassignments import (
    AlterPartitionReassignmentsRequest,
)
from millweir.protocol.messages.alter_user_scram_credentials import AlterUserScramCredentialsRequest
from millweir.protocol.messages.create_acls import CreateAclsRequest
from millweir.protocol.messages.create_partitions import CreatePartitionsRequest
from millweir.protocol.messages.create_topics import CreateTopicsRequest
from millweir.protocol.messages.delete_acls import DeleteAclsRequest
from millweir.protocol.messages.delete_topics import DeleteTopicsRequest
from millweir.protocol.messages.describe_quorum import DescribeQuorumRequest
from millweir.protocol.messages.elect_leaders import ElectLeadersRequest
from millweir.protocol.messages.incremental_alter_configs import IncrementalAlterConfigsRequest
from millweir.protocol.messages.unregister_broker import (
    UnregisterBrokerRequest,
    UnregisterBrokerResponse,
)
from millweir.server.controller import brokers, elections, isr, topics
from millweir.server.controller.admin import acls, configs, quorum, quotas, reassignments, users
from millweir.server.controller.admin import topics as admin_topics
from millweir.server.controller.commands import (
    Admin,
    AlterIsr,
    Command,
    CreateMissingTopic,
    Leave,
    Register,
    Reply,
    TakeProducerIds,
)
from millweir.server.controller.decision import Decision, DecisionContext
from millweir.server.metadata.records import ProducerIdsTaken, Record

MAX_PRODUCER_ID_BLOCK = 1_000_000


def _unregister(
    context: DecisionContext, request: UnregisterBrokerRequest
) -> tuple[list[Record], UnregisterBrokerResponse]:
    return brokers.unregister(context, request.broker_id), UnregisterBrokerResponse()


_ADMIN: dict[
    type[Request[Any]], Callable[[DecisionContext, Any], tuple[list[Record], Response]]
] = {
    CreateTopicsRequest: admin_topics.create_topics,
    CreatePartitionsRequest: admin_topics.create_partitions,
    DeleteTopicsRequest: admin_topics.delete_topics,
    AlterConfigsRequest: configs.alter_configs,
    IncrementalAlterConfigsRequest: configs.incremental_alter_configs,
    AlterPartitionReassignmentsRequest: reassignments.alter_reassignments,
    ElectLeadersRequest: elections.elect_leaders,
    AlterClientQuotasRequest: quotas.alter_quotas,
    AlterUserScramCredentialsRequest: users.alter_users,
    CreateAclsRequest: acls.create_acls,
    DeleteAclsRequest: acls.delete_acls,
    UnregisterBrokerRequest: _unregister,
    DescribeQuorumRequest: quorum.describe_quorum,
}
_ADMIN_REQUESTS = {request.API_KEY: request for request in _ADMIN}


def decide(context: DecisionContext, command: Command) -> Decision:
    try:
        return _decide(context, command)
    except KafkaError as error:
        return Decision(reply=Reply(error.code, error.message))


def _decide(context: DecisionContext, command: Command) -> Decision:
    match command:
        case AlterIsr():
            return isr.alter_isr(context, command)
        case Register():
            return brokers.register(context, command)
        case Leave():
            return brokers.leave(context, command)
        case CreateMissingTopic(name):
            return topics.create_missing(context, name)
        case TakeProducerIds(count):
            if not 0 < count <= MAX_PRODUCER_ID_BLOCK:
                raise KafkaError(ErrorCode.INVALID_REQUEST, f"No block has {count} producer ids.")
            first = context.image.next_producer_id
            return Decision([ProducerIdsTaken(first + count)], Reply(number=first))
        case Admin(api_key, version, body):
            request = _ADMIN_REQUESTS.get(api_key)
            if request is None or not request.MIN_VERSION <= version <= request.MAX_VERSION:
                raise KafkaError(
                    ErrorCode.UNSUPPORTED_VERSION,
                    f"The controller does not know version {version} of API {api_key}.",
                )
            records, response = _ADMIN[request](context, decode_body(request, version, body))
            return Decision(records, Reply(body=encode_body(response, version)))
        case _:
            assert_never(command)
