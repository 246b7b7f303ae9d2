"""AlterConfigs, decided by the controller: the configs given replace all of a resource's.

v1: throttling. v2: flexible.
"""

from __future__ import annotations

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.alter_configs import (
    AlterConfigsRequest,
    AlterConfigsResourceResponse,
    AlterConfigsResponse,
)
from millweir.server.node.call import Call, serves
from millweir.server.node.cluster.forwarding import MAX_PART_ELEMENTS, forward
from millweir.server.node.parts import Parts


@serves(AlterConfigsRequest, 0, 2, Parts("resources", "responses", size=MAX_PART_ELEMENTS))
async def handle(call: Call, request: AlterConfigsRequest) -> AlterConfigsResponse:
    try:
        return await forward(call, request)
    except KafkaError as error:
        return AlterConfigsResponse(
            responses=[
                AlterConfigsResourceResponse(
                    error.code, error.message, asked.resource_type, asked.resource_name
                )
                for asked in request.resources
            ]
        )
