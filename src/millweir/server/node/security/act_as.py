"""ActAs, our own: hold a super user's connection to another user's ACLs and quotas from now on."""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.act_as import ActAsRequest, ActAsResponse
from millweir.server.node.call import Call, serves


@serves(ActAsRequest, 0, 0)
async def handle(call: Call, request: ActAsRequest) -> ActAsResponse:
    if call.node.realm is None:
        return ActAsResponse(ErrorCode.SECURITY_DISABLED)
    accepted = await call.connection.act_as(request.user, request.host, request.password)
    return ActAsResponse(ErrorCode.NONE if accepted else ErrorCode.SASL_AUTHENTICATION_FAILED)
