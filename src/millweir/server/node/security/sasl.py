"""SaslHandshake and SaslAuthenticate, out of turn: the node has no SASL, or the client is in.

Signing in itself is `security.login`'s. SaslHandshake v0 is followed by bare tokens, and v1 by
SaslAuthenticate. Only a client whose session expires may sign in twice.
"""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.sasl_authenticate import (
    SaslAuthenticateRequest,
    SaslAuthenticateResponse,
)
from millweir.protocol.messages.sasl_handshake import SaslHandshakeRequest, SaslHandshakeResponse
from millweir.server.node.call import Call, serves

_MAX_TOKEN_REQUEST = 16 << 10  # as before a client has signed in, so also when it renews


@serves(SaslHandshakeRequest, 0, 1)
def handshake(call: Call, request: SaslHandshakeRequest) -> SaslHandshakeResponse:
    return SaslHandshakeResponse(ErrorCode.ILLEGAL_SASL_STATE)


@serves(SaslAuthenticateRequest, 0, 2, max_bytes=_MAX_TOKEN_REQUEST)
def authenticate(call: Call, request: SaslAuthenticateRequest) -> SaslAuthenticateResponse:
    message = "SaslAuthenticate request received after successful authentication"
    return SaslAuthenticateResponse(ErrorCode.ILLEGAL_SASL_STATE, message)
