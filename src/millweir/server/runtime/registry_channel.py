"""The node's end of the socket to its registry process, which runs only while it is in use.

Every question gets an answer. If the process ends, or is ended for taking too long, the answer is
503, and the next question starts another process.
"""

from __future__ import annotations

import asyncio
import itertools
import logging
import socket
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import msgspec

from millweir.server.node.registry.messages import (
    HEAD,
    Answer,
    Question,
    Rights,
    RightsWanted,
    error_answer,
    frame,
)
from millweir.server.node.registry.registry import FindRights
from millweir.server.pending import Pending

_log = logging.getLogger(__name__)

MAX_OPEN_QUESTIONS = 1000
MAX_OPEN_BYTES = 64 << 20
MAX_ANSWER_S = 60


class _Open(NamedTuple):
    answer: Pending[Answer]
    find_rights: FindRights | None
    size: int
    deadline: asyncio.TimerHandle


class RegistryChannel:
    """`start` is given the process's end of the socket."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        start: Callable[[int], object],
        stop: Callable[[], object],
        idle_s: float,
    ) -> None:
        self._loop = loop
        self._start = start
        self._stop = stop
        self._idle_s = idle_s
        self._numbers = itertools.count()
        self._open: dict[int, _Open] = {}
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._running: asyncio.Task[None] | None = None
        self._idle: asyncio.TimerHandle | None = None

    def ask(self, question: Question, find_rights: FindRights | None) -> Pending[Answer]:
        size = len(question.target) + len(question.body)
        held = sum(each.size for each in self._open.values())
        if len(self._open) >= MAX_OPEN_QUESTIONS or held + size > MAX_OPEN_BYTES:
            return Pending.of(error_answer(503, "the schema registry is busy; try again"))
        if self._idle is not None:
            self._idle.cancel()
        self._running = self._running or self._loop.create_task(self._run())
        number, answer = next(self._numbers), Pending[Answer]()
        deadline = self._loop.call_later(MAX_ANSWER_S, self._give_up)
        self._open[number] = _Open(answer, find_rights, size, deadline)
        self._outbox.put_nowait(frame(number, question))
        return answer

    async def _run(self) -> None:
        try:
            ours, theirs = socket.socketpair()
            with theirs:
                self._start(theirs.fileno())
            reader, writer = await asyncio.open_unix_connection(sock=ours)
            sending = self._loop.create_task(self._send(writer, self._outbox))
            try:
                await self._receive(reader)
            finally:
                sending.cancel()
                writer.transport.abort()
        except (OSError, EOFError) as error:
            _log.warning("the schema registry's process ended: %s", error)
            self._end()

    async def _send(self, writer: asyncio.StreamWriter, outbox: asyncio.Queue[bytes]) -> None:
        while (data := await outbox.get()) and not writer.is_closing():
            writer.write(data)

    async def _receive(self, reader: asyncio.StreamReader) -> None:
        decoder = msgspec.msgpack.Decoder(RightsWanted | Answer)
        while True:
            number, size = HEAD.unpack(await reader.readexactly(HEAD.size))
            message = decoder.decode(await reader.readexactly(size))
            asked = self._open[number]
            if isinstance(message, RightsWanted):
                assert asked.find_rights is not None
                asked.find_rights(message).then(partial(self._tell_rights, number))
                continue
            del self._open[number]
            asked.deadline.cancel()
            if not self._open:
                self._idle = self._loop.call_later(self._idle_s, self._end)
            asked.answer.resolve(message)

    def _tell_rights(self, number: int, rights: Pending[Rights]) -> None:
        if number in self._open:
            self._outbox.put_nowait(frame(number, rights.result()))

    def _give_up(self) -> None:
        _log.warning("the schema registry took over %d s to answer, and is ended", MAX_ANSWER_S)
        self._end()

    def _end(self) -> None:
        for each in (self._running, self._idle):
            if each is not None:
                each.cancel()
        unanswered, self._open = self._open, {}
        self._running, self._outbox = None, asyncio.Queue()
        self._stop()
        for asked in unanswered.values():
            asked.deadline.cancel()
            asked.answer.resolve(
                error_answer(503, "the schema registry's process ended; see the node's log")
            )
