"""What carries a request of the registry's REST API, and the errors that come of it."""

from __future__ import annotations

from typing import Protocol

from millweir.client.errors import Unreachable
from millweir.failure import MillweirError

RETRIED = frozenset({408, 429, 500, 502, 503, 504})
"""HTTP statuses that another try, or another node, may cure."""


class NoRegistry(MillweirError):
    """The cluster has no registry of its own, as Apache Kafka has none, and no URL was given."""


class RegistryUnavailable(Unreachable):
    """No answer came in time. A request that fails so may still have taken effect."""


class RegistryRefused(MillweirError):
    """`status` is HTTP's, and `code` the registry's own, or 0."""

    def __init__(self, message: str, status: int, code: int) -> None:
        super().__init__(message, status, code)
        self.status = status
        self.code = code

    def __str__(self) -> str:
        return str(self.args[0])


class Transport(Protocol):
    """Can be pickled, and connects on first use. `str` names the registry, without secrets."""

    def send(self, method: str, target: str, body: bytes) -> tuple[int, bytes]:
        """One attempt: the status and the body. Raises `Unreachable`."""

    def move_on(self) -> None:
        """Have the next attempt go to another node."""

    def close(self) -> None: ...
