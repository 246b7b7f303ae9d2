"""AlterClientQuotas, decided by the controller.

v1: flexible.
"""

from __future__ import annotations

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.alter_client_quotas import (
    AlterClientQuotasRequest,
    AlterClientQuotasResponse,
    ResponseEntityData,
    ResponseEntryData,
)
from millweir.server.node.call import Call, serves
from millweir.server.node.cluster.forwarding import MAX_PART_ELEMENTS, forward
from millweir.server.node.parts import Parts


@serves(AlterClientQuotasRequest, 0, 1, Parts("entries", size=MAX_PART_ELEMENTS))
async def handle(call: Call, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse:
    try:
        return await forward(call, request)
    except KafkaError as error:
        entities = [
            [ResponseEntityData(part.entity_type, part.entity_name) for part in entry.entity]
            for entry in request.entries
        ]
        return AlterClientQuotasResponse(
            entries=[ResponseEntryData(error.code, error.message, entity) for entity in entities]
        )
