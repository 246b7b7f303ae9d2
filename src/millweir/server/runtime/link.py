"""One TCP connection, cut into Kafka's frames.

Small frames are handed over straight from a buffer that all links share. A large one is received
into a buffer borrowed from the budget, so a link holds at most one read's worth of its own.
"""

from __future__ import annotations

import asyncio
import errno
import logging
import socket
import struct
import time
from collections.abc import Sequence

import msgspec

from millweir.records.chunks import Chunk
from millweir.server.ports import Certificate, LinkListener
from millweir.server.runtime import tcp
from millweir.server.runtime.budget import MAX_REUSED_BUFFER, InboundBudget, OutboundBudget
from millweir.server.runtime.sender import Sender, SendResult, warm

_log = logging.getLogger(__name__)

READ_SIZE = 64 << 10
_LARGE_FRAME = 16 << 10
_unpack_size = struct.Struct(">I").unpack_from
_TLS_HANDSHAKE = 0x1603
_GATHER_BYTES = 8 << 10  # replies to requests that came in one read leave in one write, up to this
_MAX_TURN_SECONDS = 0.005  # after this, the other frames of a read wait for the next turn


class LinkResources(msgspec.Struct, frozen=True):
    """What the links of one network have in common."""

    loop: asyncio.AbstractEventLoop
    inbound: InboundBudget
    outbound: OutboundBudget
    scratch: memoryview = msgspec.field(
        default_factory=lambda: memoryview(bytearray(2 * READ_SIZE))
    )


class SocketLink:
    _MAX_AWAITED = tcp.MAX_AWAITED

    def __init__(
        self, shared: LinkResources, sock: socket.socket, peer_host: str, max_frame: int
    ) -> None:
        sock.setblocking(False)
        self.local_host = ""
        self.peer_host = peer_host
        self.listener: LinkListener | None = None
        self._shared = shared
        self._loop = shared.loop
        self._socket = sock
        self._max_frame = self._usual_max_frame = max_frame
        self._sender = Sender(sock)
        self._leftover = b""  # received, and not yet part of a delivered or a large frame
        self._large: memoryview | None = None
        self._large_size = 0  # not 0 from when a large frame starts, even while it waits for room
        self._is_in_use = False  # the last large frame still counts against the budget
        self._filled = 0
        self._awaited = 1
        self._closed = False
        self._paused = False
        self._reading = False
        self._gathering = False
        self._blocked = True  # a pending callback will flush, so nothing else may

    @property
    def unsent(self) -> int:
        return self._sender.unsent

    @property
    def peer_certificate(self) -> Certificate | None:
        return None

    def limit_frames(self, size: int | None) -> None:
        self._max_frame = self._usual_max_frame if size is None else size

    def on_connected(self) -> None:
        self._tune()
        self._open()

    def _tune(self) -> None:
        self.local_host = self._socket.getsockname()[0]
        tcp.tune(self._socket, self.local_host.removeprefix("::ffff:"), self.peer_host)

    def _open(self) -> None:
        self._blocked = False
        self._set_reading(True)
        if self._sender.unsent:
            self._unblock()

    def connect(self, address: tuple[str, int]) -> None:
        if not self._closed:
            code = self._socket.connect_ex(address)
            if code in (0, errno.EINPROGRESS):
                self._loop.add_writer(self._socket.fileno(), self._finish_connecting)
            else:
                self.lose(refused=code == errno.ECONNREFUSED)

    def send(self, chunks: Sequence[Chunk]) -> None:
        if self._closed:
            return
        sender = self._sender
        sender.add(chunks)
        if self._blocked:
            self._shared.outbound.hold(self, sender.in_memory)
        elif not self._gathering or sender.unsent > _GATHER_BYTES:
            self._flush()

    def pause(self) -> None:
        # To save a syscall, the socket stays watched until more bytes arrive, which is rare.
        self._paused = True

    def resume(self) -> None:
        if self._paused:
            self._paused = False
            if self._is_in_use:
                self._is_in_use = False
                self._shared.inbound.give_back(self)
            if self._leftover or not self._reading:
                self._loop.call_soon(self._catch_up)

    def close(self) -> None:
        self.listener = None
        if self._closed:
            return
        if self._gathering and not self._blocked:
            # Replies to the good requests that came before a bad one are still owed.
            self._gathering = False
            self._flush()
            if self._closed:
                return
        self._closed = True
        self._set_reading(False)
        self._loop.remove_writer(self._socket.fileno())
        self._socket.close()
        self._sender.clear()
        self._leftover = b""
        self._large = None
        self._shared.outbound.hold(self, 0)
        # Later, since the listener may be reading a frame in that buffer right now.
        self._loop.call_soon(self._shared.inbound.give_back, self)

    def lose(self, *, refused: bool = False) -> None:
        """Close, and tell the listener on a turn of its own."""
        if not self._closed:
            listener = self.listener
            self.close()
            self.listener = listener
            self._loop.call_soon(self._report_closed, refused)

    def evict(self, reason: str) -> None:
        _log.warning("closing the connection from %s: %s", self.peer_host, reason)
        self.lose()

    def on_room(self, buffer: memoryview) -> None:
        if not self._closed:
            self._start_large(buffer, self._leftover)
            self._set_reading(True)

    def _report_closed(self, refused: bool) -> None:
        listener, self.listener = self.listener, None
        if listener is not None:
            listener.on_closed(refused)

    def _finish_connecting(self) -> None:
        self._loop.remove_writer(self._socket.fileno())
        code = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            self.lose(refused=code == errno.ECONNREFUSED)
        else:
            self.on_connected()

    def _flush(self) -> None:
        try:
            result = self._sender.flush()
        except OSError:
            self.lose()
            return
        if result is SendResult.DONE:
            return
        self._blocked = True
        if result is SendResult.FULL:
            self._loop.add_writer(self._socket.fileno(), self._on_writable)
        else:
            job = self._loop.run_in_executor(None, warm, *self._sender.cold_range())
            job.add_done_callback(self._on_warmed)
        self._shared.outbound.hold(self, self._sender.in_memory)

    def _on_writable(self) -> None:
        self._loop.remove_writer(self._socket.fileno())
        self._unblock()

    def _on_warmed(self, job: asyncio.Future[None]) -> None:
        if job.exception() is not None:
            self.evict(f"its records could not be read: {job.exception()}")
        elif not self._closed:
            self._unblock()

    def _unblock(self) -> None:
        self._blocked = False
        self._flush()
        if not self._blocked and not self._closed and self.listener is not None:
            self._shared.outbound.hold(self, 0)
            self.listener.on_drained()

    def _set_reading(self, reading: bool) -> None:
        if reading != self._reading:
            self._reading = reading
            if reading:
                self._loop.add_reader(self._socket.fileno(), self._on_readable)
            else:
                self._loop.remove_reader(self._socket.fileno())

    def _catch_up(self) -> None:
        if self._closed or self._paused or (self._large_size and self._large is None):
            return
        self._set_reading(True)
        if self._leftover:
            self._cut_frames(self._restore_leftover())

    def _restore_leftover(self) -> int:
        size = len(self._leftover)
        self._shared.scratch[:size] = self._leftover
        self._leftover = b""
        return size

    def _on_readable(self) -> None:
        if self._paused:
            self._look_for_close()
        elif self._large is not None:
            self._fill_large(self._large)
        elif self._leftover:
            kept = self._restore_leftover()
            if _holds_a_frame(self._shared.scratch, kept):
                self._cut_frames(kept)  # before a close that the next read may find
            else:
                received = self._receive(self._shared.scratch[kept:], READ_SIZE)
                self._cut_frames(kept + received)
        elif received := self._receive(self._shared.scratch, READ_SIZE):
            self._cut_frames(received)

    def _receive(self, buffer: memoryview, size: int, flags: int = 0) -> int:
        try:
            received = self._socket.recv_into(buffer, size, flags)
        except BlockingIOError:
            return 0
        except OSError:
            received = 0
        if not received:
            self.lose()
        return received

    def _look_for_close(self) -> None:
        # Frames that came before a close are still delivered: acks=0 writers rely on it.
        if self._leftover or self._receive(self._shared.scratch, 1, socket.MSG_PEEK):
            self._set_reading(False)

    def _cut_frames(self, end: int) -> None:
        data = self._shared.scratch
        position = 0
        deadline = 0.0
        while end - position >= 4 and not self._paused and not self._closed:
            start = position + 4
            (size,) = _unpack_size(data, position)
            if size > self._max_frame:
                if size >> 16 == _TLS_HANDSHAKE:
                    self.evict("it speaks TLS, and this node does not; check security.protocol")
                    break
                self.evict(f"it sent a frame of {size} bytes; the limit is {self._max_frame}")
            elif start + size <= end:
                position = start + size
                self._gathering = more = position < end
                if more and not deadline:
                    deadline = time.monotonic() + _MAX_TURN_SECONDS
                assert self.listener is not None
                self.listener.on_frame(data[start:position])
                if more and time.monotonic() > deadline:
                    self._loop.call_soon(self._catch_up)
                    break
            else:
                if size > _LARGE_FRAME:
                    self._borrow(size, data[start:end])
                    position = end
                break
        self._gathering = False
        if not self._closed:
            if position < end:
                self._leftover = bytes(data[position:end])
            if self._sender.unsent and not self._blocked:
                self._flush()

    def _borrow(self, size: int, first_bytes: memoryview) -> None:
        self._large_size = size
        buffer = self._shared.inbound.borrow(self, size)
        if buffer is None:
            self._leftover = bytes(first_bytes)
            self._set_reading(False)
        else:
            self._start_large(buffer, first_bytes)

    def _start_large(self, buffer: memoryview, first_bytes: bytes | memoryview) -> None:
        self._filled = len(first_bytes)
        buffer[: self._filled] = first_bytes
        self._large = buffer
        self._leftover = b""
        self._await_rest()

    def _await_rest(self) -> None:
        """Wake only once much of a large frame has come: a wake-up costs more than a packet."""
        missing = self._large_size - self._filled
        awaited = min(missing, self._MAX_AWAITED) if missing > READ_SIZE else 1
        if awaited != self._awaited and not self._closed:
            self._awaited = awaited
            tcp.wake_at(self._socket, awaited)

    def _fill_large(self, buffer: memoryview) -> None:
        size = self._large_size
        self._filled += self._receive(buffer[self._filled :], size - self._filled)
        self._await_rest()
        if self._filled == size:
            self._large = None
            self._large_size = 0
            assert self.listener is not None
            self.listener.on_frame(buffer[:size])
            # The listener may go on working with a frame whose buffer is not reused.
            self._is_in_use = self._paused and size > MAX_REUSED_BUFFER
            if not self._is_in_use:
                self._shared.inbound.give_back(self)


def _holds_a_frame(data: memoryview, size: int) -> bool:
    return size >= 4 and int.from_bytes(data[:4], "big") <= size - 4
