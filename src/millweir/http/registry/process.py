"""Takes the node's questions, and answers each on a thread.

Reads have threads of their own, so that consumers never queue behind slow checks.
"""

from __future__ import annotations

import logging
import queue
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import msgspec

from millweir.http.local_node import LocalNode
from millweir.http.registry.access import Access
from millweir.http.registry.api import answer
from millweir.http.registry.store import Store
from millweir.server.node.registry.messages import (
    HEAD,
    Answer,
    Question,
    Rights,
    RightsWanted,
    error_answer,
    frame,
)
from millweir.server.runtime.companion import Parent
from millweir.server.runtime.logs import start_logging

_log = logging.getLogger(__name__)

_THREADS = 8
MAX_QUEUED_S = 15


def serve(parent: Parent) -> None:
    node = LocalNode(parent)
    start_logging(node.settings, node.id, "registry")
    channel = socket.socket(fileno=parent.briefing.descriptor)
    _Process(channel, Store(node.connect(node.security))).run()


class _Process:
    def __init__(self, channel: socket.socket, store: Store) -> None:
        self._channel = channel
        self._store = store
        self._sending = threading.Lock()
        self._awaiting_rights: dict[int, queue.SimpleQueue[Rights]] = {}

    def run(self) -> None:
        reads, others = ThreadPoolExecutor(_THREADS), ThreadPoolExecutor(_THREADS)
        decoder = msgspec.msgpack.Decoder(Question | Rights)
        stream = self._channel.makefile("rb")
        while len(head := stream.read(HEAD.size)) == HEAD.size:
            number, size = HEAD.unpack(head)
            message = decoder.decode(stream.read(size))
            if isinstance(message, Rights):
                self._awaiting_rights.pop(number).put(message)
            else:
                threads = reads if message.method == "GET" else others
                threads.submit(self._serve, number, message, time.monotonic())

    def _serve(self, number: int, question: Question, since: float) -> None:
        access = Access(partial(self._rights, number) if question.is_restricted else None)
        try:
            if time.monotonic() - since > MAX_QUEUED_S:
                reply = error_answer(503, "the schema registry is busy; try again")
            else:
                reply = answer(self._store, access, question)
        except BaseException:  # A library in Rust reports its bugs with no mere `Exception`.
            _log.exception("the schema registry failed on %r", question.target[:200])
            reply = error_answer(500, "the schema registry failed; see the node's log")
        self._send(number, reply)

    def _rights(self, number: int, wanted: RightsWanted) -> list[bool]:
        reply = self._awaiting_rights[number] = queue.SimpleQueue()
        self._send(number, wanted)
        return reply.get().allowed

    def _send(self, number: int, message: RightsWanted | Answer) -> None:
        with self._sending:
            self._channel.sendall(frame(number, message))
