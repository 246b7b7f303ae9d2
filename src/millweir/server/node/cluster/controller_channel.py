"""The controller channel: carries questions to the controller, on this node or another.

Only the controller in this node's image is ever asked. An answer brings the entries that the
image lacks, so a node follows the cluster without reading the store.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial

import msgspec

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.cluster import ClusterRequest, ClusterResponse
from millweir.server.controller.commands import (
    Answer,
    Command,
    Heartbeat,
    LogReport,
    Question,
    Reply,
    TakeProducerIds,
)
from millweir.server.metadata.records import Controller
from millweir.server.node.cluster.metadata_loader import MetadataLoader
from millweir.server.node.cluster.timing import Timing
from millweir.server.node.peer import Peer
from millweir.server.pending import Pending
from millweir.server.ports import Clock, Network

COMMAND_TIMEOUT_MS = 30_000
WRONG_PROCESS = ErrorCode.BROKER_NOT_AVAILABLE
"""The error for a question that is meant for another incarnation."""

_decode_answer = msgspec.msgpack.Decoder(Answer).decode


class ControllerChannel:
    def __init__(
        self,
        clock: Clock,
        network: Network,
        loader: MetadataLoader,
        timing: Timing,
        incarnation: bytes,
        answer_here: Callable[[Question], Pending[Answer]],
        on_gone: Callable[[], object],
    ) -> None:
        self.controller: Controller | None = None
        self.is_gone = False
        """The controller's host answers, and its process is not there."""
        self.is_denied = False
        """The controller's last word was that this node has no right to ask."""
        self._clock = clock
        self._network = network
        self._loader = loader
        self._timing = timing
        self._incarnation = incarnation
        self._answer_here = answer_here
        self._on_gone = on_gone
        self._heard_at = clock.monotonic_ms()
        # Heartbeats are long polls, so commands have a connection of their own.
        self._heartbeats: Peer | None = None
        self._commands: Peer | None = None
        self._connections = 0
        self._pauses: list[Pending[None]] = []

    @property
    def silent_ms(self) -> float:
        return self._clock.monotonic_ms() - self._heard_at

    def follow(self, controller: Controller | None) -> None:
        self.controller, self.is_gone = controller, False
        self._heard_at = self._clock.monotonic_ms()
        for peer in (self._heartbeats, self._commands):
            if peer is not None:
                peer.close()
        self._heartbeats = self._commands = None
        for pause in self._pauses[:]:
            pause.resolve(None)

    def pause(self, failures: int) -> Pending[None]:
        """The wait before another try, cut short by a new controller."""
        pause: Pending[None] = Pending()
        self._pauses.append(pause)
        pause.then(self._pauses.remove)
        self._clock.call_later(self._timing.backoff_ms(failures), partial(pause.resolve, None))
        return pause

    async def ask(self, command: Command) -> Reply:
        """Ask until a controller decides, and return once the image shows the result."""
        for failures in itertools.count():
            if self._commands is None or self._commands.closed:
                self._commands = self._connect()
            answer = await self._put(self._commands, command, COMMAND_TIMEOUT_MS)
            if answer is not None:
                break
            await self.pause(failures)
        assert answer is not None
        await self._loader.reach(answer.position)
        return answer.reply

    async def prompt_append(self) -> bool:
        """Have the controller append an entry, without taking any from it. One try.

        Skipping a producer id is the least that a controller of any release can be made to write.
        """
        if self._commands is None or self._commands.closed:
            self._commands = self._connect()
        command = TakeProducerIds(1)
        answer = await self._put(self._commands, command, COMMAND_TIMEOUT_MS, trusted=False)
        return answer is not None and answer.reply.error == ErrorCode.NONE

    async def is_another_node_at(self, host: str, port: int) -> bool:
        """Whether a process other than this one is known to answer there."""
        peer = Peer(self._clock, self._network, host, port)
        question = Question(self._incarnation, 0, Heartbeat(-1, -1, 0, []))
        try:
            request = ClusterRequest(msgspec.msgpack.encode(question))
            response = await peer.call(request, 0, self._timing.heartbeat_ms)
        except (ConnectionError, TimeoutError):
            return False
        finally:
            peer.close()
        return response.error_code == WRONG_PROCESS

    async def beat(self, node_id: int, epoch: int, logs: list[LogReport]) -> bool:
        """Send one heartbeat, and say whether the controller took it."""
        if self._heartbeats is None or self._heartbeats.closed:
            self._heartbeats = self._connect()
            self._connections += 1
        heartbeat = Heartbeat(node_id, epoch, self._connections, logs)
        answer = await self._put(self._heartbeats, heartbeat, self._timing.session_ms)
        if answer is None and self._commands and self.silent_ms >= self._timing.session_ms:
            self._commands.close()  # It would otherwise wait out its own, longer timeout.
        return answer is not None and answer.reply.error == ErrorCode.NONE

    def _connect(self) -> Peer | None:
        controller = self.controller
        if controller is None or controller.incarnation == self._incarnation:
            return None
        on_closed = partial(self._note_gone, controller)
        return Peer(self._clock, self._network, controller.host, controller.port, on_closed)

    def _note_gone(self, controller: Controller, gone: bool) -> None:
        if gone and controller is self.controller and not self.is_gone:
            self.is_gone = True
            self._on_gone()

    async def _put(
        self,
        peer: Peer | None,
        command: Command | Heartbeat,
        timeout_ms: int,
        *,
        trusted: bool = True,
    ) -> Answer | None:
        """One try. None if no controller took the question."""
        controller = self.controller
        if controller is None:
            return None
        question = Question(controller.incarnation, self._loader.image.position, command)
        if peer is None:
            answer = await self._answer_here(question)
        else:
            try:
                request = ClusterRequest(msgspec.msgpack.encode(question))
                response: ClusterResponse = await peer.call(request, 0, timeout_ms)
            except (ConnectionError, TimeoutError):
                return None
            self.is_denied = response.error_code == ErrorCode.CLUSTER_AUTHORIZATION_FAILED
            if response.error_code != ErrorCode.NONE:
                self._note_gone(controller, response.error_code == WRONG_PROCESS)
                return None
            answer = _decode_answer(response.payload)
        if trusted:
            self._loader.accept(question.position, answer.entries)
            self._loader.expect(answer.position)
        if answer.reply.error == ErrorCode.NOT_CONTROLLER:
            return None
        if controller is self.controller:
            self._heard_at, self.is_gone = self._clock.monotonic_ms(), False
        return answer
