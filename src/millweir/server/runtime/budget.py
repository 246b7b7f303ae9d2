"""Limits on the memory that all connections together hold, for requests and for replies.

A request over the limit waits its turn. A reply already exists, so over that limit the connection
that has been stuck longest is closed instead. Neither lets a stalled peer starve the others.
"""

from __future__ import annotations

import asyncio
import mmap
from typing import Protocol

STALL_SECONDS = 5.0
"""How long a half-received frame may keep its room while other frames wait for it."""

_MAX_SPARE_BUFFERS = 8
MAX_REUSED_BUFFER = 2 << 20


class BufferHolder(Protocol):
    def on_room(self, buffer: memoryview) -> None: ...

    def evict(self, reason: str) -> None: ...


class InboundBudget:
    """Lends buffers for large frames, first come first served."""

    def __init__(self, loop: asyncio.AbstractEventLoop, limit: int) -> None:
        self._loop = loop
        self._limit = limit
        self._used = 0
        self._lent: dict[BufferHolder, tuple[memoryview, float]] = {}
        self._waiting: dict[BufferHolder, int] = {}
        # Fresh memory costs a page fault every 4 KB, more than the copy from the socket does.
        self._spare: list[memoryview] = []
        self._watching = False

    def borrow(self, holder: BufferHolder, size: int) -> memoryview | None:
        """A buffer of at least `size` bytes, or None now and `on_room` later."""
        capacity = 1 << (size - 1).bit_length() if size <= MAX_REUSED_BUFFER else size
        if not self._waiting and self._fits(capacity):
            return self._lend(holder, capacity)
        self._waiting[holder] = capacity
        self._watch()
        return None

    def give_back(self, holder: BufferHolder) -> None:
        """Return the holder's buffer, or give up its place in the queue."""
        self._waiting.pop(holder, None)
        loan = self._lent.pop(holder, None)
        if loan is not None:
            buffer = loan[0]
            self._used -= len(buffer)
            if len(buffer) <= MAX_REUSED_BUFFER:
                self._spare.append(buffer)
                del self._spare[:-_MAX_SPARE_BUFFERS]
        while self._waiting:
            waiter, capacity = next(iter(self._waiting.items()))
            if not self._fits(capacity):
                break
            del self._waiting[waiter]
            waiter.on_room(self._lend(waiter, capacity))

    def _fits(self, capacity: int) -> bool:
        return self._used + capacity <= self._limit or not self._used

    def _lend(self, holder: BufferHolder, capacity: int) -> memoryview:
        for index in range(len(self._spare) - 1, -1, -1):
            if len(self._spare[index]) == capacity:
                buffer = self._spare.pop(index)
                break
        else:
            # Unlike a bytearray, a mapping takes memory only as bytes arrive, and gives it back.
            buffer = memoryview(mmap.mmap(-1, capacity, flags=mmap.MAP_PRIVATE))
        self._used += capacity
        self._lent[holder] = (buffer, self._loop.time())
        return buffer

    def _watch(self) -> None:
        if not self._watching:
            self._watching = True
            self._loop.call_later(STALL_SECONDS / 5, self._evict_stalled)

    def _evict_stalled(self) -> None:
        self._watching = False
        stalled_since = self._loop.time() - STALL_SECONDS
        for holder, (_, since) in list(self._lent.items()):
            if self._waiting and since < stalled_since:
                holder.evict("its request stalled while others waited for memory")
        if self._waiting:
            self._watch()


class OutboundBudget:
    """Counts the replies that sit in memory because their readers are slow."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._used = 0
        self._held: dict[BufferHolder, int] = {}  # the longest without progress comes first

    def hold(self, holder: BufferHolder, size: int) -> None:
        """Note that `holder` now keeps `size` bytes; 0 forgets it."""
        self._used += size - self._held.pop(holder, 0)
        if size:
            self._held[holder] = size
            while self._used > self._limit and len(self._held) > 1:
                next(iter(self._held)).evict("it does not read its replies, and memory ran out")
