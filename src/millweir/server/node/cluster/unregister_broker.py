"""UnregisterBroker, decided by the controller: forget a broker that is gone for good."""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.unregister_broker import (
    UnregisterBrokerRequest,
    UnregisterBrokerResponse,
)
from millweir.security.acls import Operation
from millweir.server.node.call import Call
from millweir.server.node.cluster.forwarding import Forwarder
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.guard import needs_cluster


def endpoint(forwarder: Forwarder) -> Endpoint:
    return Endpoint(
        UnregisterBrokerRequest, 0, 0, partial(handle, forwarder), needs_cluster(Operation.ALTER)
    )


async def handle(
    forwarder: Forwarder, call: Call, request: UnregisterBrokerRequest
) -> UnregisterBrokerResponse:
    try:
        return await forwarder.forward(call, request)
    except KafkaError as error:
        return UnregisterBrokerResponse(error_code=error.code, error_message=error.message)
