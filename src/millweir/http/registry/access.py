"""Authorization: a subject has the ACLs of a topic.

`orders-key` and `orders-value` go by the topic `orders`, and any other subject by a topic of its
own name, which need not exist. Whoever may read a schema may read the versions that it refers to.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from millweir.http.registry.errors import Code, Refusal
from millweir.http.registry.state import State
from millweir.http.registry.stored import Version
from millweir.security.acls import Operation
from millweir.server.node.registry.messages import RightsWanted


def topic_of(subject: str) -> str:
    return re.sub(r"(?<=.)-(key|value)\Z", "", subject)


class Access:
    """What one request's user may do. Without `ask`, that is everything."""

    def __init__(self, ask: Callable[[RightsWanted], list[bool]] | None) -> None:
        self._ask = ask

    def require(self, operation: Operation, subject: str | None) -> None:
        """None is the registry as a whole, which goes by the cluster."""
        topics = None if subject is None else [topic_of(subject)]
        if self._ask is not None and not self._ask(RightsWanted(operation, topics, False))[0]:
            right = operation.name.lower().replace("_", "-")
            where = "the cluster" if topics is None else f"the topic {topics[0]!r}"
            raise Refusal(Code.FORBIDDEN, f"this takes the right to {right} on {where}")

    def may_create(self, subject: str) -> bool:
        """As for its topic: by a right on that, or on the cluster."""
        return self._ask is None or any(
            self._ask(RightsWanted(Operation.CREATE, topics, True))[0]
            for topics in ([topic_of(subject)], None)
        )

    def visible(self, subjects: Iterable[str]) -> set[str]:
        names = set(subjects)
        if self._ask is None or not names:
            return names
        topics = [topic_of(name) for name in names]
        allowed = self._ask(RightsWanted(Operation.DESCRIBE, topics, True))
        return {name for name, is_allowed in zip(names, allowed, strict=True) if is_allowed}

    def only_visible(self, versions: list[Version]) -> list[Version]:
        visible = self.visible(version.subject for version in versions)
        return [version for version in versions if version.subject in visible]

    def may_read_any(self, state: State, versions: list[Version]) -> bool:
        """By its own subject, or by that of a schema that needs it."""
        seen: set[tuple[str, int]] = set()
        while versions:
            if self.only_visible(versions):
                return True
            seen.update((each.subject, each.version) for each in versions)
            referrers = {
                (referrer.subject, referrer.version): referrer
                for version in versions
                for referrer in state.referrers(version)
            }
            versions = [referrer for place, referrer in referrers.items() if place not in seen]
        return False

    def require_reading(self, state: State, subject: str, number: int) -> None:
        version = state.at((subject, number))
        if version is None or not self.may_read_any(state, [version]):
            self.require(Operation.DESCRIBE, subject)
