"""A connection's send queue: bytes and file ranges, which leave the socket in order."""

from __future__ import annotations

import os
import socket
from collections import deque
from collections.abc import Sequence
from enum import Enum

from millweir.records.chunks import Chunk
from millweir.server.runtime.local_file import DiskSlice
from millweir.server.runtime.page_cache import is_cached

_WINDOW = 2 << 20  # the most that one sendfile call, and one check of the page cache, covers
_MAX_BUFFERS = 512  # under every platform's IOV_MAX
_MSG_MORE: int = getattr(socket, "MSG_MORE", 0)


class SendResult(Enum):
    DONE = "everything is sent"
    FULL = "the socket takes no more for now"
    COLD = "the next bytes are not in the page cache: `warm` them off the loop"


class Sender:
    __slots__ = ("_done", "_queue", "_socket", "_warm_until", "in_memory", "unsent")

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._queue: deque[memoryview | DiskSlice] = deque()
        self._done = 0  # of the slice at the head of the queue
        self._warm_until = 0
        self.unsent = 0
        self.in_memory = 0

    def use(self, sock: socket.socket) -> None:
        self._socket = sock

    def add(self, chunks: Sequence[Chunk]) -> None:
        for chunk in chunks:
            size = len(chunk)
            if not size:
                continue
            self.unsent += size
            if type(chunk) is bytes:
                self._queue.append(memoryview(chunk))
                self.in_memory += size
            elif isinstance(chunk, DiskSlice):
                self._queue.append(chunk)
            else:
                data = chunk if isinstance(chunk, bytes | bytearray | memoryview) else chunk.read()
                self._queue.append(memoryview(data))
                self.in_memory += size

    def clear(self) -> None:
        self._queue.clear()
        self.unsent = self.in_memory = 0

    def flush(self) -> SendResult:
        """Send what the socket takes. Raises `OSError` if the connection is of no more use."""
        queue = self._queue
        try:
            if self.unsent == self.in_memory and 0 < len(queue) <= _MAX_BUFFERS:
                self._send_buffers(queue, 0)  # type: ignore[arg-type]
            while queue:
                head = queue[0]
                if isinstance(head, memoryview):
                    self._send_memory()
                elif not self._send_file(head):
                    return SendResult.COLD
        except BlockingIOError:
            return SendResult.FULL
        return SendResult.DONE

    def cold_range(self) -> tuple[DiskSlice, int, int]:
        """What `flush` stopped at. It is taken to be warm from here on."""
        head = self._queue[0]
        assert isinstance(head, DiskSlice)
        size = min(len(head) - self._done, _WINDOW)
        self._warm_until = self._done + size
        return head, head.position + self._done, size

    def _send_memory(self) -> None:
        buffers: list[memoryview] = []
        flags = 0
        for chunk in self._queue:
            if type(chunk) is not memoryview or len(buffers) == _MAX_BUFFERS:
                flags = _MSG_MORE
                break
            buffers.append(chunk)
        self._send_buffers(buffers, flags)

    def _send_buffers(self, buffers: Sequence[memoryview], flags: int) -> None:
        """They are the first in the queue."""
        queue = self._queue
        sent = self._socket.sendmsg(buffers, (), flags)
        self.unsent -= sent
        self.in_memory -= sent
        if not self.unsent:
            return queue.clear()
        for buffer in list(buffers):
            if sent < len(buffer):
                queue[0] = buffer[sent:]
                raise BlockingIOError
            sent -= len(buffer)
            queue.popleft()

    def _send_file(self, head: DiskSlice) -> bool:
        size = self._warm_bytes(head)
        if size:
            sent = os.sendfile(self._socket.fileno(), head.fileno, head.position + self._done, size)
            self.unsent -= sent
            self._advance(head, sent)
        return size > 0

    def _warm_bytes(self, head: DiskSlice) -> int:
        """How much of what comes next can be read without waiting for the disk."""
        size = self._warm_until - self._done
        if size <= 0:
            size = min(len(head) - self._done, _WINDOW)
            if not is_cached(head.fileno, head.position + self._done, size):
                return 0
            self._warm_until = self._done + size
        return size

    def _advance(self, head: DiskSlice, size: int) -> None:
        if not size:
            raise OSError("the log was truncated under a reply")
        self._done += size
        if self._done == len(head):
            self._queue.popleft()
            self._done = self._warm_until = 0


def warm(piece: DiskSlice, position: int, size: int) -> None:
    """Bring a range into the page cache. Blocks, so it runs in a thread."""
    if piece.is_intact is None:
        os.pread(piece.fileno, size, position)
    elif not piece.is_intact(piece.read()):
        raise OSError("a batch came back damaged from the disk")
