"""AlterClientQuotas, decided by the controller.

v1: flexible.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.alter_client_quotas import (
    AlterClientQuotasRequest,
    AlterClientQuotasResponse,
    ResponseEntityData,
    ResponseEntryData,
)
from millweir.security.acls import Operation
from millweir.server.node.call import Call, Reply
from millweir.server.node.cluster.forwarding import MAX_PART_ELEMENTS, Forwarder
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.guard import CLUSTER_DENIED, Guard
from millweir.server.node.request_parts import Parts

_MAX_ELEMENTS = 20_000
"""One entry is never cut into parts, so this bounds the work of the largest."""


def endpoint(forwarder: Forwarder) -> Endpoint:
    return Endpoint(
        AlterClientQuotasRequest,
        0,
        1,
        partial(handle, forwarder),
        authorize,
        Parts("entries", size=MAX_PART_ELEMENTS),
        max_elements=_MAX_ELEMENTS,
    )


async def handle(
    forwarder: Forwarder, call: Call, request: AlterClientQuotasRequest
) -> AlterClientQuotasResponse:
    try:
        return await forwarder.forward(call, request)
    except KafkaError as error:
        entities = [
            [ResponseEntityData(part.entity_type, part.entity_name) for part in entry.entity]
            for entry in request.entries
        ]
        return AlterClientQuotasResponse(
            entries=[ResponseEntryData(error.code, error.message, entity) for entity in entities]
        )


def authorize(guard: Guard, request: AlterClientQuotasRequest) -> Reply:
    if guard.cluster(Operation.ALTER_CONFIGS):
        return guard.serve(request)
    entities = [
        [ResponseEntityData(part.entity_type, part.entity_name) for part in entry.entity]
        for entry in request.entries
    ]
    results = [ResponseEntryData(CLUSTER_DENIED, None, entity) for entity in entities]
    return AlterClientQuotasResponse(entries=results)
