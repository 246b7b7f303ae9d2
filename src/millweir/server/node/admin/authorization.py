"""The part of the ACL rules that the three APIs about configs have in common."""

from __future__ import annotations

from typing import Any

from millweir.protocol.configs import Resource
from millweir.protocol.errors import ErrorCode
from millweir.security.acls import Operation
from millweir.server.node.guard import (
    CLUSTER_DENIED,
    DENIED_MESSAGE,
    GROUP_DENIED,
    TOPIC_DENIED,
    Guard,
    split,
)

_CONFIG_DENIED: dict[int, ErrorCode] = {Resource.TOPIC: TOPIC_DENIED, Resource.GROUP: GROUP_DENIED}


def take_denied_resources(
    guard: Guard, operation: Operation, request: Any
) -> list[tuple[int, str, int, str]]:
    """Take from a request about configs what is denied, and return the fields of each refusal."""

    def is_allowed(resource: Any) -> bool:
        if resource.resource_type == Resource.TOPIC:
            return guard.topic(operation, resource.resource_name)
        if resource.resource_type == Resource.GROUP:
            return guard.group(operation, resource.resource_name)
        return guard.cluster(operation)

    request.resources, denied = split(request.resources, is_allowed)
    named = [(each.resource_type, each.resource_name) for each in denied]
    return [
        (_CONFIG_DENIED.get(kind, CLUSTER_DENIED), DENIED_MESSAGE, kind, name)
        for kind, name in named
    ]
