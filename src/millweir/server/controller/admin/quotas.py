"""AlterClientQuotas: byte rates for users and client ids. A quota that would not be enforced is
refused.
"""

from __future__ import annotations

from typing import TypeAlias

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.alter_client_quotas import (
    AlterClientQuotasRequest,
    AlterClientQuotasResponse,
    OpData,
    RequestEntityData,
    ResponseEntityData,
    ResponseEntryData,
)
from millweir.server.controller.decision import DecisionContext
from millweir.server.metadata.records import QuotaChanged, Record
from millweir.server.metadata.settings.kinds import LONG_MAX

ENTITY_TYPES = ("user", "client-id")
QUOTA_KEYS = ("producer_byte_rate", "consumer_byte_rate")

_Entity: TypeAlias = tuple[str | None, str | None]


def alter_quotas(
    context: DecisionContext, request: AlterClientQuotasRequest
) -> tuple[list[Record], AlterClientQuotasResponse]:
    records: dict[_Entity, Record] = {}
    results: dict[frozenset[tuple[str, str | None]], ResponseEntryData] = {}
    for entry in request.entries:
        parts = [ResponseEntityData(part.entity_type, part.entity_name) for part in entry.entity]
        key = frozenset((part.entity_type, part.entity_name) for part in parts)
        try:
            entity = _entity(entry.entity)
            if entity in records:
                raise _invalid("Ignoring duplicate entity")
            limits = _limits(context.image.quotas.get(entity, {}), entry.ops)
            records[entity] = QuotaChanged(*entity, limits)
            results[key] = ResponseEntryData(ErrorCode.NONE, None, parts)
        except KafkaError as error:
            results[key] = ResponseEntryData(error.code, error.message, parts)
    response = AlterClientQuotasResponse(entries=list(results.values()))
    return [] if request.validate_only else list(records.values()), response


def _invalid(message: str) -> KafkaError:
    return KafkaError(ErrorCode.INVALID_REQUEST, message)


def _entity(parts: list[RequestEntityData]) -> _Entity:
    if not parts:
        raise _invalid("Invalid empty client quota entity")
    names: dict[str, str] = {}
    for part in parts:
        if part.entity_type not in ENTITY_TYPES:
            raise _invalid(f"Unhandled client quota entity type: {part.entity_type[:200]}")
        if part.entity_type in names:
            raise _invalid(f"Duplicate {part.entity_type} in a client quota entity")
        if part.entity_name == "":
            raise _invalid(f"Empty {part.entity_type} not supported")
        names[part.entity_type] = part.entity_name or ""
    return names.get("user"), names.get("client-id")


def _limits(current: dict[str, float], operations: list[OpData]) -> dict[str, float]:
    if len({operation.key for operation in operations}) < len(operations):
        raise _invalid("Duplicate quota key")
    limits = dict(current)
    for operation in operations:
        key, value = operation.key, operation.value
        if operation.remove:
            limits.pop(key, None)
            continue
        if key not in QUOTA_KEYS:
            raise _invalid(
                f"Invalid configuration key {key[:200]}; the quotas are {' and '.join(QUOTA_KEYS)}"
            )
        if not value > 0:
            raise _invalid(f"Quota {key} must be greater than 0")
        if value > LONG_MAX or not value.is_integer():
            raise _invalid(f"Configuration {key} must be a Long value")
        limits[key] = value
    return limits
