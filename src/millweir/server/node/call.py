"""What an API's handler is given, and how it is declared."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine
from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import msgspec

from millweir.protocol.fields import Request, Response
from millweir.protocol.framing import MAX_REQUEST_ELEMENTS
from millweir.server.metadata.image import Broker
from millweir.server.node.discovery import declared_in
from millweir.server.node.parts import MAX_PART_TEXT, Parts
from millweir.server.pending import Pending
from millweir.server.tasks import Steps, spawn

if TYPE_CHECKING:
    from millweir.server.node.node import Node

RequestT = TypeVar("RequestT", bound=Request[Any])
Reply: TypeAlias = Response | Pending[Any] | None
Handler: TypeAlias = Callable[["Call", RequestT], Reply | Coroutine[Any, Any, Response]]

FIRST_OWN_API = 10_000
"""APIs from this key on are millweir's own, and ApiVersions does not list them."""
MAX_INLINE_FRAME = 2 << 20
"""A larger one is decoded on a thread. Only such a frame's memory is never reused."""
GROUP_WORK = 250
"""What to count for a whole group or transaction, whose size is not known beforehand."""
MAX_FILTERS = 1000
"""The elements of a request whose arrays only choose among a handful of states or types."""
MAX_INLINE_ELEMENTS = 5000
"""A request with more is decoded on a thread, and so is its response encoded."""


class Hangup(Exception):
    """Kafka's only answer to this request is to close the connection."""


class Caller:
    """Where requests come from. This base is the node calling itself; see `Connection`."""

    __slots__ = ("_on_close", "calls", "local_host", "peer_host", "user")

    def __init__(self, local_host: str, peer_host: str) -> None:
        self.local_host = local_host
        self.peer_host = peer_host
        self.user = "ANONYMOUS"
        self.calls = 0
        """How many requests it has sent, apart from repeated writes."""
        self._on_close: dict[Callable[[], object], None] = {}

    def on_close(self, callback: Callable[[], object]) -> None:
        """Call back, once however often it was asked, when the connection ends."""
        self._on_close[callback] = None

    def forget(self, callback: Callable[[], object]) -> None:
        self._on_close.pop(callback, None)

    async def act_as(self, user: str, host: str, password: str | None) -> bool:
        """Become another user, if there is such a one and the password, if any, is right."""
        return False

    def hang_up(self, reason: str) -> None:
        """Close the connection, and log why."""

    def reconsider(self) -> None:
        """One of its calls no longer holds back the next request."""


class Call:
    """One request being served."""

    __slots__ = (
        "_on_abandon",
        "_steps",
        "client_id",
        "connection",
        "correlation_id",
        "exclusive",
        "is_large",
        "node",
        "reply",
        "size",
        "spent",
        "throttle_ms",
        "version",
        "waits",
    )

    def __init__(
        self,
        node: Node,
        connection: Caller,
        version: int,
        client_id: str,
        correlation_id: int = 0,
        size: int = 0,
    ) -> None:
        self.node = node
        self.connection = connection
        self.version = version
        self.client_id = client_id
        self.correlation_id = correlation_id
        self.size = size
        self.throttle_ms = 0
        """For how long after the reply the connection is not read."""
        self.exclusive = True
        """Whether the connection's next request must wait for this one's reply."""
        self.is_large = False
        """Whether its response is encoded on a thread. Nothing may then change what is in it."""
        self.spent = 0
        """What a handler counts against a limit on the whole request. Parts pass it on."""
        self.waits = 0
        """For how many partitions its reply waits, if it is not exclusive."""
        self.reply: Pending[Any] | None = None
        self._steps: Steps | None = None
        self._on_abandon: tuple[Callable[[], object], ...] = ()

    @property
    def client_host(self) -> str:
        return self.connection.peer_host

    @property
    def user(self) -> str:
        return self.connection.user

    def step(self, work: int = 1) -> Pending[None]:
        """Await this in a long loop: see `Steps`. A call that had to pause counts as large."""
        if self._steps is None:
            self._steps = Steps(self.node.clock)
        pause = self._steps.take(work)
        if not pause.done:
            self.is_large = True
        return pause

    def on_abandon(self, callback: Callable[[], object]) -> None:
        """Call back if the connection closes before the reply is sent."""
        self._on_abandon += (callback,)

    def clear_abandon(self) -> None:
        """Undo `on_abandon`."""
        self._on_abandon = ()

    def abandon(self) -> None:
        for callback in self._on_abandon:
            callback()

    def charge(self, quota: str, size: int) -> int:
        """Count bytes against the client's quota, and return the throttle time."""
        quotas = self.node.quotas
        if quotas.limits:
            now_ms = self.node.clock.monotonic_ms()
            self.throttle_ms = quotas.charge(quota, self.user, self.client_id, size, now_ms)
            self.node.meters.note_throttle(quota, self.throttle_ms)
        return self.throttle_ms

    def address_of(self, broker: Broker) -> tuple[str, int]:
        """Where this client can reach a broker.

        For one on this machine that listens everywhere, that is the address it reached us by.
        """
        here = self.node.image.brokers.get(self.node.id)
        if broker.listens_everywhere and here is not None and broker.host == here.host:
            return self.connection.local_host, broker.port
        return broker.host, broker.port


class Endpoint(msgspec.Struct, frozen=True):
    request: type[Request[Any]]
    low: int
    high: int
    handler: Handler[Any]
    parts: Parts | None = None
    max_elements: int = MAX_REQUEST_ELEMENTS
    max_bytes: int | None = None
    max_inline_elements: int = MAX_INLINE_ELEMENTS
    max_inline_bytes: int = MAX_INLINE_FRAME

    def serve(self, call: Call, request: Request[Any]) -> Reply:
        reply = self.handler(call, request)
        if type(reply) is CoroutineType:
            return spawn(call.node.clock, reply)
        return reply  # type: ignore[return-value]


def serves(
    request: type[RequestT],
    low: int,
    high: int,
    parts: Parts | None = None,
    *,
    max_elements: int = MAX_REQUEST_ELEMENTS,
    max_bytes: int | None = None,
) -> Callable[[Handler[RequestT]], Endpoint]:
    """Declare the handler of an API's versions `low` to `high`, in a file of `server/node/api/`.

    No request may hold the serving thread for over 50 ms. So an API with arrays has `parts`, or a
    handler that awaits `Call.step`, or limits that no real client meets.
    """
    inline = min(MAX_INLINE_ELEMENTS if parts is None else parts.size, max_elements)
    inline_bytes = min(MAX_INLINE_FRAME, max_bytes or MAX_INLINE_FRAME)
    if parts is not None and not parts.has_records:
        inline_bytes = min(inline_bytes, MAX_PART_TEXT)
    return lambda handler: Endpoint(
        request, low, high, handler, parts, max_elements, max_bytes, inline, inline_bytes
    )


@functools.cache
def endpoints() -> dict[int, Endpoint]:
    found = [value for value in declared_in("millweir.server.node") if isinstance(value, Endpoint)]
    found.sort(key=lambda endpoint: endpoint.request.API_KEY)
    return {endpoint.request.API_KEY: endpoint for endpoint in found}
