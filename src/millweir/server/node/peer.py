"""Inter-broker requests: one connection to another node, and a pool that reaches any node."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from millweir.protocol.errors import MalformedMessage
from millweir.protocol.fields import Request, ResponseT
from millweir.protocol.framing import decode_response, encode_request
from millweir.server.metadata.records import BrokerRegistration
from millweir.server.node.call import Call, Caller
from millweir.server.node.endpoint import Endpoints
from millweir.server.node.environment import Environment
from millweir.server.pending import Pending
from millweir.server.ports import Clock, Network, Timer
from millweir.server.tasks import within

NODE_CLIENT_ID = "millweir-node"


class _Sent(NamedTuple):
    request: type[Request[Any]]
    version: int
    correlation_id: int
    reply: Pending[Any]
    timer: Timer


class Peer:
    """One connection. The first failure ends it: make a new one."""

    def __init__(
        self,
        clock: Clock,
        network: Network,
        host: str,
        port: int,
        on_closed: Callable[[bool], object] | None = None,
    ) -> None:
        """`on_closed(refused)` hears of every end but `close`, before the calls fail."""
        self.address = (host, port)
        self.closed = False
        self._clock = clock
        self._on_closed = on_closed
        self._sent: deque[_Sent] = deque()
        self._correlation_id = 0
        self._link = network.connect(host, port, self)

    def call(
        self, request: Request[ResponseT], version: int, timeout_ms: float
    ) -> Pending[ResponseT]:
        """The response, or `TimeoutError` or `ConnectionError`.

        Its `records` are views that are valid only in the callbacks of `then`.
        """
        reply: Pending[ResponseT] = Pending()
        if self.closed:
            reply.fail(self._lost())
            return reply
        self._correlation_id = (self._correlation_id + 1) % 2**31
        self._link.send(encode_request(request, version, self._correlation_id, NODE_CLIENT_ID))
        timer = self._clock.call_later(timeout_ms, lambda: self._end(TimeoutError(), False))
        self._sent.append(_Sent(type(request), version, self._correlation_id, reply, timer))
        return reply

    def close(self) -> None:
        self._on_closed = None
        self._end(self._lost(), False)

    def on_frame(self, frame: memoryview) -> None:
        try:
            if not self._sent:
                raise MalformedMessage("a reply to nothing")
            sent = self._sent[0]
            correlation_id, response = decode_response(sent.request, sent.version, frame)
            if correlation_id != sent.correlation_id:
                raise MalformedMessage("a reply to another request")
        except MalformedMessage as error:
            self._end(ConnectionError(f"{self.address} sent {error}"), False)
        else:
            self._sent.popleft()
            sent.timer.cancel()
            sent.reply.resolve(response)

    def on_drained(self) -> None:
        pass

    def on_closed(self, refused: bool) -> None:
        self._end(ConnectionRefusedError(*self.address) if refused else self._lost(), refused)

    def _lost(self) -> ConnectionError:
        return ConnectionError(f"the connection to {self.address} is closed")

    def _end(self, error: OSError, refused: bool) -> None:
        if self.closed:
            return
        self.closed = True
        self._link.close()
        if self._on_closed is not None:
            self._on_closed(refused)
        while self._sent:
            sent = self._sent.popleft()
            sent.timer.cancel()
            sent.reply.fail(error)


class Peers:
    """Keeps one shared connection to each other node. A call to this node needs none."""

    def __init__(self, env: Environment, network: Network, endpoints: Endpoints) -> None:
        self._env = env
        self._network = network
        self._endpoints = endpoints
        self._peers: dict[int, Peer] = {}
        self._stopped = False

    def call(
        self, broker_id: int, request: Request[ResponseT], version: int, timeout_ms: float
    ) -> Pending[ResponseT]:
        """Ask any broker, this one included. Fails with `ConnectionError` or `TimeoutError`."""
        broker = self._env.image.brokers.get(broker_id)
        # In a restored copy, a fenced broker's address may be one of the original cluster's.
        if broker is None or self._stopped or (broker.fenced and broker_id != self._env.node_id):
            unknown: Pending[ResponseT] = Pending()
            unknown.fail(ConnectionError(f"there is no way to node {broker_id}"))
            return unknown
        if broker_id == self._env.node_id:
            call = Call(self._env.clock, Caller(broker.host, broker.host), version, NODE_CLIENT_ID)
            reply = self._endpoints[request.API_KEY].serve(call, request)
            if isinstance(reply, Pending):
                return within(self._env.clock, timeout_ms, reply)
            return Pending.of(cast("ResponseT", reply))
        peer = self._peers.get(broker_id)
        if peer is None or peer.closed or peer.address != (broker.host, broker.port):
            stale, peer = peer, self.connect(broker)
            self._peers[broker_id] = peer
            if stale is not None:
                stale.close()
        return peer.call(request, version, timeout_ms)

    def connect(self, broker: BrokerRegistration) -> Peer:
        """A connection that is the caller's own, for requests that would hold up others."""
        return Peer(self._env.clock, self._network, broker.host, broker.port)

    def refuse_calls(self) -> None:
        self._stopped = True

    def close(self) -> None:
        for peer in list(self._peers.values()):
            peer.close()
