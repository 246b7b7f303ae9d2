"""Access control entries, under Kafka's numbers, and the filters that select them."""

from __future__ import annotations

from enum import IntEnum

from msgspec import Struct

from millweir.protocol.errors import ErrorCode, KafkaError

CLUSTER_NAME = "kafka-cluster"
WILDCARD = "*"
ANONYMOUS = "ANONYMOUS"
"""The user of a caller who has not been authenticated."""
USER_PREFIX = "User:"


class ResourceType(IntEnum):
    ANY = 1
    TOPIC = 2
    GROUP = 3
    CLUSTER = 4
    TRANSACTIONAL_ID = 5
    DELEGATION_TOKEN = 6
    USER = 7


class Pattern(IntEnum):
    ANY = 1
    MATCH = 2
    LITERAL = 3
    PREFIXED = 4


class Operation(IntEnum):
    ANY = 1
    ALL = 2
    READ = 3
    WRITE = 4
    CREATE = 5
    DELETE = 6
    ALTER = 7
    DESCRIBE = 8
    CLUSTER_ACTION = 9
    DESCRIBE_CONFIGS = 10
    ALTER_CONFIGS = 11
    IDEMPOTENT_WRITE = 12
    CREATE_TOKENS = 13
    DESCRIBE_TOKENS = 14
    TWO_PHASE_COMMIT = 15


class Permission(IntEnum):
    ANY = 1
    DENY = 2
    ALLOW = 3


class Acl(Struct, frozen=True, array_like=True, order=True):
    """The fields are in the order that they have on the wire."""

    resource_type: int
    name: str
    pattern: int
    principal: str
    host: str
    operation: int
    permission: int

    def covers(self, name: str) -> bool:
        if self.pattern == Pattern.PREFIXED:
            return name.startswith(self.name)
        return self.name in (name, WILDCARD)


class AclFilter(Struct, frozen=True):
    """`ANY` and None select everything. The pattern `MATCH` selects what applies to a name."""

    resource_type: int
    name: str | None
    pattern: int
    principal: str | None
    host: str | None
    operation: int
    permission: int

    def selects(self, acl: Acl) -> bool:
        if self.pattern == Pattern.MATCH:
            named = self.name is None or acl.covers(self.name)
        else:
            named = self.name in (None, acl.name) and self.pattern in (Pattern.ANY, acl.pattern)
        return (
            named
            and self.resource_type in (ResourceType.ANY, acl.resource_type)
            and self.principal in (None, acl.principal)
            and self.host in (None, acl.host)
            and self.operation in (Operation.ANY, acl.operation)
            and self.permission in (Permission.ANY, acl.permission)
        )


def check_numbers(entry: Acl | AclFilter) -> None:
    """Raise `KafkaError` for a number that means nothing, or that only a filter may have."""
    fields: tuple[tuple[str, type[IntEnum], int], ...] = (
        ("resource type", ResourceType, entry.resource_type),
        ("pattern type", Pattern, entry.pattern),
        ("operation", Operation, entry.operation),
        ("permission type", Permission, entry.permission),
    )
    for what, kind, number in fields:
        name = next((member.name for member in kind if member == number), None)
        if name is None or (isinstance(entry, Acl) and name in ("ANY", "MATCH")):
            raise KafkaError(ErrorCode.INVALID_REQUEST, f"Invalid {what} {name or number}")
