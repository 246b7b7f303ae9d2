"""DescribeClientQuotas: the quotas that match a filter, from this node's image.

v1: flexible.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.describe_client_quotas import (
    ComponentData,
    DescribeClientQuotasRequest,
    DescribeClientQuotasResponse,
    EntityData,
    EntryData,
    ValueData,
)
from millweir.security.acls import Operation
from millweir.server.controller.admin.quotas import ENTITY_TYPES
from millweir.server.node.call import Call
from millweir.server.node.endpoint import MAX_FILTERS, MAX_INLINE_FRAME, Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.guard import needs_cluster

EXACT, DEFAULT, ANY = range(3)


def endpoint(env: Environment) -> Endpoint:
    return Endpoint(
        DescribeClientQuotasRequest,
        0,
        1,
        partial(handle, env),
        needs_cluster(Operation.DESCRIBE_CONFIGS),
        max_elements=MAX_FILTERS,
        max_bytes=MAX_INLINE_FRAME,
    )


async def handle(
    env: Environment, call: Call, request: DescribeClientQuotasRequest
) -> DescribeClientQuotasResponse:
    try:
        _check(request.components)
    except KafkaError as error:
        return DescribeClientQuotasResponse(0, error.code, error.message, None)
    entries = []
    for entity, limits in list(env.image.quotas.items()):
        await call.step()
        parts = zip(ENTITY_TYPES, entity, strict=True)
        names = {kind: name for kind, name in parts if name is not None}
        if request.strict and len(names) != len(request.components):
            continue
        if all(_matches(part, names.get(part.entity_type)) for part in request.components):
            entries.append(
                EntryData(
                    [EntityData(kind, name or None) for kind, name in names.items()],
                    [ValueData(key, value) for key, value in limits.items()],
                )
            )
    return DescribeClientQuotasResponse(entries=entries)


def _check(components: list[ComponentData]) -> None:
    seen: set[str] = set()
    for component in components:
        kind = component.entity_type
        if not kind:
            raise _invalid("Invalid empty entity type.")
        if kind in seen:
            raise _invalid(f"Entity type {kind} cannot appear more than once in the filter.")
        # Kafka's tool lists the quotas of addresses too. There never are any.
        if kind not in (*ENTITY_TYPES, "ip"):
            raise KafkaError(ErrorCode.UNSUPPORTED_VERSION, f"Unsupported entity type {kind[:200]}")
        if component.match_type not in (EXACT, DEFAULT, ANY):
            raise _invalid(f"Unknown match type {component.match_type}")
        if (component.match is None) == (component.match_type == EXACT):
            raise _invalid("A match string goes with MATCH_TYPE_EXACT, and only with that.")
        seen.add(kind)
    if "ip" in seen and len(seen) > 1:
        raise _invalid("An IP filter cannot be combined with a user or client id filter.")


def _invalid(message: str) -> KafkaError:
    return KafkaError(ErrorCode.INVALID_REQUEST, message)


def _matches(component: ComponentData, name: str | None) -> bool:
    if component.match_type == EXACT:
        return bool(name) and name == component.match
    return name == "" if component.match_type == DEFAULT else name is not None
