"""DescribeUserScramCredentials, from this node's image, and AlterUserScramCredentials, decided by
the controller. The cluster's own user is in the nodes' settings, so is not among them.
"""

from __future__ import annotations

from collections import Counter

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
from millweir.server.node.call import MAX_INLINE_FRAME, Call, serves
from millweir.server.node.cluster.forwarding import forward

_MAX_DESCRIBED = 10_000
_MAX_ALTERED = 20_000  # A user's changes apply together, so the request is not cut into parts.


@serves(
    DescribeUserScramCredentialsRequest,
    0,
    0,
    max_elements=_MAX_DESCRIBED,
    max_bytes=MAX_INLINE_FRAME,
)
async def describe(
    call: Call, request: DescribeUserScramCredentialsRequest
) -> DescribeUserScramCredentialsResponse:
    users = call.node.image.users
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


@serves(AlterUserScramCredentialsRequest, 0, 0, max_elements=_MAX_ALTERED)
async def alter(
    call: Call, request: AlterUserScramCredentialsRequest
) -> AlterUserScramCredentialsResponse:
    try:
        return await forward(call, request)
    except KafkaError as error:
        return refuse_all(request, error)


def refuse_all(
    request: AlterUserScramCredentialsRequest, error: KafkaError
) -> AlterUserScramCredentialsResponse:
    names = {each.name for each in request.deletions} | {each.name for each in request.upsertions}
    results = [AlterUserScramCredentialsResult(n, error.code, error.message) for n in sorted(names)]
    return AlterUserScramCredentialsResponse(results=results)
