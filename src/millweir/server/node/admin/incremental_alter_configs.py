"""IncrementalAlterConfigs, decided by the controller: set, delete, append or subtract.

v1: flexible.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.incremental_alter_configs import (
    AlterConfigsResourceResponse,
    IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse,
)
from millweir.security.acls import Operation
from millweir.server.node.admin.authorization import take_denied_resources
from millweir.server.node.call import Call, Reply
from millweir.server.node.cluster.forwarding import MAX_PART_ELEMENTS, Forwarder
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.guard import Guard
from millweir.server.node.request_parts import Parts


def endpoint(forwarder: Forwarder) -> Endpoint:
    return Endpoint(
        IncrementalAlterConfigsRequest,
        0,
        1,
        partial(handle, forwarder),
        authorize,
        Parts("resources", "responses", size=MAX_PART_ELEMENTS),
    )


async def handle(
    forwarder: Forwarder, call: Call, request: IncrementalAlterConfigsRequest
) -> IncrementalAlterConfigsResponse:
    try:
        return await forwarder.forward(call, request)
    except KafkaError as error:
        return IncrementalAlterConfigsResponse(
            responses=[
                AlterConfigsResourceResponse(
                    error.code, error.message, asked.resource_type, asked.resource_name
                )
                for asked in request.resources
            ]
        )


def authorize(guard: Guard, request: IncrementalAlterConfigsRequest) -> Reply:
    denied = take_denied_resources(guard, Operation.ALTER_CONFIGS, request)
    refusals = [AlterConfigsResourceResponse(*each) for each in denied]
    return guard.serve(request, lambda response: response.responses.extend(refusals))
