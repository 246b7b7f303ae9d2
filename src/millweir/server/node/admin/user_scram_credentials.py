"""DescribeUserScramCredentials, from this node's image, and AlterUserScramCredentials, decided by
the controller. The cluster's own user is in the nodes' settings, so is not among them.
"""

from __future__ import annotations

from collections import Counter
from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.alter_user_scram_credentials import (
    AlterUserScramCredentialsRequest,
    AlterUserScramCredentialsResponse,
    AlterUserScramCredentialsResult,
)
from millweir.protocol.messages.describe_user_scram_credentials import (
    CredentialInfo,
    DescribeUserScramCredentialsRequest,
    DescribeUserScramCredentialsResponse,
    DescribeUserScramCredentialsResult,
)
from millweir.security.acls import Operation
from millweir.server.node.call import Call, Reply
from millweir.server.node.cluster.forwarding import Forwarder
from millweir.server.node.endpoint import MAX_INLINE_FRAME, Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.guard import CLUSTER_DENIED, Guard

_MAX_DESCRIBED = 10_000
_MAX_ALTERED = 20_000  # A user's changes apply together, so the request is not cut into parts.


def describe_endpoint(env: Environment) -> Endpoint:
    return Endpoint(
        DescribeUserScramCredentialsRequest,
        0,
        0,
        partial(describe, env),
        authorize_describe,
        max_elements=_MAX_DESCRIBED,
        max_bytes=MAX_INLINE_FRAME,
    )


async def describe(
    env: Environment, call: Call, request: DescribeUserScramCredentialsRequest
) -> DescribeUserScramCredentialsResponse:
    users = env.image.users
    response = DescribeUserScramCredentialsResponse()
    for name, times in Counter([user.name for user in request.users or ()] or list(users)).items():
        await call.step()
        result = DescribeUserScramCredentialsResult(name)
        response.results.append(result)
        if times > 1:
            result.error_code = ErrorCode.DUPLICATE_RESOURCE
            result.error_message = "A user can't be described twice in one request."
        elif name not in users:
            result.error_code = ErrorCode.RESOURCE_NOT_FOUND
            result.error_message = "The user has no credentials."
        else:
            result.credential_infos = [
                CredentialInfo(mechanism, credential.iterations)
                for mechanism, credential in sorted(users[name].items())
            ]
    return response


def alter_endpoint(forwarder: Forwarder) -> Endpoint:
    return Endpoint(
        AlterUserScramCredentialsRequest,
        0,
        0,
        partial(alter, forwarder),
        authorize_alter,
        max_elements=_MAX_ALTERED,
    )


async def alter(
    forwarder: Forwarder, call: Call, request: AlterUserScramCredentialsRequest
) -> AlterUserScramCredentialsResponse:
    try:
        return await forwarder.forward(call, request)
    except KafkaError as error:
        return _refuse_all(request, error)


def _refuse_all(
    request: AlterUserScramCredentialsRequest, error: KafkaError
) -> AlterUserScramCredentialsResponse:
    names = {each.name for each in request.deletions} | {each.name for each in request.upsertions}
    results = [AlterUserScramCredentialsResult(n, error.code, error.message) for n in sorted(names)]
    return AlterUserScramCredentialsResponse(results=results)


def authorize_describe(guard: Guard, request: DescribeUserScramCredentialsRequest) -> Reply:
    if guard.cluster(Operation.DESCRIBE):
        return guard.serve(request)
    results = [
        DescribeUserScramCredentialsResult(user.name, CLUSTER_DENIED)
        for user in request.users or ()
    ]
    return DescribeUserScramCredentialsResponse(0, CLUSTER_DENIED, None, results)


def authorize_alter(guard: Guard, request: AlterUserScramCredentialsRequest) -> Reply:
    if guard.cluster(Operation.ALTER):
        return guard.serve(request)
    return _refuse_all(request, KafkaError(CLUSTER_DENIED))
