"""A node's own requests to the controller: ISR changes, producer ids and missing topics."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.server.controller.commands import (
    AlterIsr,
    CreateMissingTopic,
    IsrChange,
    TakeProducerIds,
)
from millweir.server.node.cluster.controller_channel import ControllerChannel
from millweir.server.pending import Pending

PRODUCER_ID_BLOCK = 1000
MAX_ISR_CHANGES = 2000
MAX_TOPICS_IN_CREATION = 1000

Start = Callable[[Coroutine[Any, Any, Any]], Pending[Any]]


class ControllerRequests:
    def __init__(self, channel: ControllerChannel, start: Start) -> None:
        self._channel = channel
        self._start = start
        self._isr_changes: deque[tuple[IsrChange, Pending[ErrorCode]]] = deque()
        self._isr_sender: Pending[None] = Pending.of(None)
        self._producer_ids = range(0)
        self._producer_id_refill: Pending[None] = Pending.of(None)
        self._creating: dict[str, Pending[ErrorCode]] = {}

    def alter_isr(self, node_id: int, epoch: int, change: IsrChange) -> Pending[ErrorCode]:
        answer: Pending[ErrorCode] = Pending()
        self._isr_changes.append((change, answer))
        if self._isr_sender.done:
            self._isr_sender = self._start(self._send_isr_changes(node_id, epoch))
        return answer

    async def producer_id(self) -> int:
        while not self._producer_ids:
            if self._producer_id_refill.done:
                self._producer_id_refill = self._start(self._take_producer_ids())
            await self._producer_id_refill
        taken, self._producer_ids = self._producer_ids[0], self._producer_ids[1:]
        return taken

    def create_missing_topic(self, name: str) -> Pending[ErrorCode]:
        creation = self._creating.get(name)
        if creation is None:
            if len(self._creating) >= MAX_TOPICS_IN_CREATION:
                return Pending.of(ErrorCode.LEADER_NOT_AVAILABLE)
            creation = self._creating[name] = Pending()
            self._start(self._create(name))
        return creation

    async def _send_isr_changes(self, node_id: int, epoch: int) -> None:
        waiting = self._isr_changes
        while waiting:
            batch = [waiting.popleft() for _ in range(min(len(waiting), MAX_ISR_CHANGES))]
            command = AlterIsr(node_id, epoch, [change for change, _ in batch])
            # Keep asking until the controller decides: an earlier try could still apply.
            while not (reply := await self._channel.ask(command)).codes:
                await self._channel.pause(16)
            for (_, answer), code in zip(batch, reply.codes, strict=True):
                answer.resolve(ErrorCode(code))

    async def _take_producer_ids(self) -> None:
        reply = await self._channel.ask(TakeProducerIds(PRODUCER_ID_BLOCK))
        if reply.error:
            raise KafkaError(ErrorCode(reply.error), reply.message)
        self._producer_ids = range(reply.number, reply.number + PRODUCER_ID_BLOCK)

    async def _create(self, name: str) -> None:
        reply = await self._channel.ask(CreateMissingTopic(name))
        self._creating.pop(name).resolve(ErrorCode(reply.error))
