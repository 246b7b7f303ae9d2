"""Authorizer: whether a user may do something, by the rules of Kafka's StandardAuthorizer.

A DENY that applies beats every ALLOW, and without an ALLOW the answer is no. A decision costs a
few look-ups, however many ACLs there are.
"""

from __future__ import annotations

import functools
import ipaddress
from collections.abc import Iterable, Iterator

from millweir.security.acls import (
    USER_PREFIX,
    WILDCARD,
    Acl,
    Operation,
    Pattern,
    Permission,
    ResourceType,
)

_EVERYONE = USER_PREFIX + WILDCARD
_IMPLIED_BY = {
    Operation.DESCRIBE: (Operation.READ, Operation.WRITE, Operation.DELETE, Operation.ALTER),
    Operation.DESCRIBE_CONFIGS: (Operation.ALTER_CONFIGS,),
}


class Authorizer:
    """The ACLs, indexed. Super users are the caller's concern."""

    def __init__(self, acls: Iterable[Acl], allows_unmentioned: bool = False) -> None:
        self._allows_unmentioned = allows_unmentioned
        self._by_resource: dict[tuple[int, int, str], dict[str, dict[Acl, None]]] = {}
        self._by_principal: dict[str, dict[Acl, None]] = {}
        self._prefix_lengths: dict[int, set[int]] = {}
        for acl in acls:
            self.add(acl)

    def add(self, acl: Acl) -> None:
        key = (acl.resource_type, acl.pattern, acl.name)
        self._by_resource.setdefault(key, {}).setdefault(acl.principal, {})[acl] = None
        self._by_principal.setdefault(acl.principal, {})[acl] = None
        if acl.pattern == Pattern.PREFIXED:
            self._prefix_lengths.setdefault(acl.resource_type, set()).add(len(acl.name))

    def remove(self, acl: Acl) -> None:
        if acl not in self._by_principal.get(acl.principal, ()):
            return
        key = (acl.resource_type, acl.pattern, acl.name)
        for holder in (self._by_principal, self._by_resource[key]):
            del holder[acl.principal][acl]
            if not holder[acl.principal]:
                del holder[acl.principal]
        if not self._by_resource[key]:
            del self._by_resource[key]

    def allows(
        self, user: str, host: str, operation: Operation, kind: ResourceType, name: str
    ) -> bool:
        allowed = mentioned = False
        for by_principal in self._covering(kind, name):
            mentioned = True
            for principal in (USER_PREFIX + user, _EVERYONE):
                for acl in by_principal.get(principal, ()):
                    if _applies(acl, host, operation):
                        if acl.permission == Permission.DENY:
                            return False
                        allowed = True
        return allowed if mentioned else self._allows_unmentioned

    def allows_by_name(
        self, user: str, host: str, operation: Operation, kind: ResourceType, name: str
    ) -> bool:
        """Whether an ACL on this very name allows it. Denials are not looked at."""
        by_principal = self._by_resource.get((kind, Pattern.LITERAL, name), {})
        return any(
            acl.permission == Permission.ALLOW and _applies(acl, host, operation)
            for principal in (USER_PREFIX + user, _EVERYONE)
            for acl in by_principal.get(principal, ())
        )

    def allows_some(self, user: str, host: str, operation: Operation, kind: ResourceType) -> bool:
        """Whether there is any name of this kind for which the answer is yes."""
        names = [
            acl.name + "\0" * (acl.pattern == Pattern.PREFIXED)
            for principal in (USER_PREFIX + user, _EVERYONE)
            for acl in self._by_principal.get(principal, ())
            if acl.resource_type == kind and acl.permission == Permission.ALLOW
        ]
        return any(self.allows(user, host, operation, kind, name) for name in [*names, "\0"])

    def _covering(self, kind: ResourceType, name: str) -> Iterator[dict[str, dict[Acl, None]]]:
        keys = [(kind, Pattern.LITERAL, name), (kind, Pattern.LITERAL, WILDCARD)]
        keys += [(kind, Pattern.PREFIXED, name[:n]) for n in self._prefix_lengths.get(kind, ())]
        return filter(None, map(self._by_resource.get, keys))


@functools.lru_cache(maxsize=4096)
def _is_among(host: str, addresses: str) -> bool:
    """Whether the host is in a CIDR range, or is an IPv6 address that is spelled another way."""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(addresses)
    except ValueError:
        return False


def _applies(acl: Acl, host: str, operation: Operation) -> bool:
    if acl.host not in (WILDCARD, host) and not _is_among(host, acl.host):
        return False
    if acl.operation in (operation, Operation.ALL):
        return True
    return acl.permission == Permission.ALLOW and acl.operation in _IMPLIED_BY.get(operation, ())
