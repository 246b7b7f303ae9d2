"""IncrementalAlterConfigs, decided by the controller: set, delete, append or subtract.

v1: flexible.
"""

from __future__ import annotations

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.incremental_alter_configs import (
    AlterConfigsResourceResponse,
    IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse,
)
from millweir.server.node.call import Call, serves
from millweir.server.node.cluster.forwarding import MAX_PART_ELEMENTS, forward
from millweir.server.node.parts import Parts


@serves(
    IncrementalAlterConfigsRequest, 0, 1, Parts("resources", "responses", size=MAX_PART_ELEMENTS)
)
async def handle(
    call: Call, request: IncrementalAlterConfigsRequest
) -> IncrementalAlterConfigsResponse:
    try:
        return await forward(call, request)
    except KafkaError as error:
        return IncrementalAlterConfigsResponse(
            responses=[
                AlterConfigsResourceResponse(
                    error.code, error.message, asked.resource_type, asked.resource_name
                )
                for asked in request.resources
            ]
        )
