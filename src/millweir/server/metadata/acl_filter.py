"""The ACL filter of DescribeAcls and DeleteAcls, and the check of the numbers in a request."""

from __future__ import annotations

from enum import IntEnum

from msgspec import Struct

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.security.acls import Acl, Operation, Pattern, Permission, ResourceType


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
