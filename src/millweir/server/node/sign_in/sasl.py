"""SaslHandshake and SaslAuthenticate, refused: the node has no SASL, or the client is signed in.

`guarded_connection` does the signing in. SaslHandshake v0 is followed by bare tokens, and v1 by
SaslAuthenticate. Only a client whose session expires may sign in twice.
"""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.sasl_authenticate import (
    SaslAuthenticateRequest,
    SaslAuthenticateResponse,
)
from millweir.protocol.messages.sasl_handshake import SaslHandshakeRequest, SaslHandshakeResponse
from millweir.server.node.call import Call
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.guard import anyone

_MAX_TOKEN_REQUEST = 16 << 10  # as before a client has signed in, so also when it renews


def handshake_endpoint() -> Endpoint:
    return Endpoint(SaslHandshakeRequest, 0, 1, handshake, anyone)


def handshake(call: Call, request: SaslHandshakeRequest) -> SaslHandshakeResponse:
    return SaslHandshakeResponse(ErrorCode.ILLEGAL_SASL_STATE)


def authenticate_endpoint() -> Endpoint:
    return Endpoint(
        SaslAuthenticateRequest, 0, 2, authenticate, anyone, max_bytes=_MAX_TOKEN_REQUEST
    )


def authenticate(call: Call, request: SaslAuthenticateRequest) -> SaslAuthenticateResponse:
    message = "SaslAuthenticate request received after successful authentication"
    return SaslAuthenticateResponse(ErrorCode.ILLEGAL_SASL_STATE, message)
