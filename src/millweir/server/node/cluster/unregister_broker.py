"""UnregisterBroker, decided by the controller: forget a broker that is gone for good."""

from __future__ import annotations

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.unregister_broker import (
    UnregisterBrokerRequest,
    UnregisterBrokerResponse,
)
from millweir.server.node.call import Call, serves
from millweir.server.node.cluster.forwarding import forward


@serves(UnregisterBrokerRequest, 0, 0)
async def handle(call: Call, request: UnregisterBrokerRequest) -> UnregisterBrokerResponse:
    try:
        return await forward(call, request)
    except KafkaError as error:
        return UnregisterBrokerResponse(error_code=error.code, error_message=error.message)
