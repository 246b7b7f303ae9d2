"""The node's cache of what it has downloaded from the bucket.

    queued ──there is room──> downloading ──> unread ──a reader reaches its end──> spent

Invariants:
- All but the queued extents fit in the capacity, unless one alone is larger.
- Readers get room in the order in which they asked, so none starves.
- An unread extent stays for `HOLD_MS`, so a crowd of readers waits for turns, and does not
  throw out each other's downloads. Reading ahead takes only room that nobody needs.
- The extents of one partition never overlap.
"""

from __future__ import annotations

from bisect import bisect_right, insort
from collections.abc import Hashable
from operator import attrgetter
from typing import Generic, TypeVar

from millweir.server.pending import Pending
from millweir.server.ports import Clock, Timer

T = TypeVar("T")

HOLD_MS = 1000
ABANDONED_MS = 10_000
"""After this long, an unread extent gives way even to reading ahead."""
IDLE_MS = 60_000
"""After this long without a download, the cache gives its memory back."""

_FIRST = attrgetter("first")


class Extent(Generic[T]):
    """The offsets of one partition that one request downloads."""

    __slots__ = ("content", "end", "first", "loaded", "partition", "room", "size")

    def __init__(self, partition: Hashable, first: int, end: int, size: int) -> None:
        self.partition = partition
        self.first = first
        self.end = end
        self.size = size
        self.content: T | None = None
        self.room: Pending[bool] = Pending()
        """True when its download may begin, or False if it left the cache before that."""
        self.loaded: Pending[None] = Pending()
        """Settled by whoever downloads it."""


class Cache(Generic[T]):
    def __init__(self, clock: Clock, capacity: int) -> None:
        self.capacity = capacity
        self.size = 0
        self._clock = clock
        self._by_partition: dict[Hashable, list[Extent[T]]] = {}
        # Each of these has its oldest first.
        self._queued: dict[Extent[T], None] = {}
        self._unread: dict[Extent[T], float] = {}  # since when
        self._spent: dict[Extent[T], None] = {}
        self._is_timed = False
        self._idle_timer: Timer | None = None

    def find(self, partition: Hashable, offset: int) -> Extent[T] | None:
        extents = self._by_partition.get(partition, [])
        number = bisect_right(extents, offset, key=_FIRST)
        return extents[number - 1] if number and offset < extents[number - 1].end else None

    def add(self, extent: Extent[T]) -> None:
        """It waits its turn for room, and replaces any that have some of its offsets."""
        for other in list(self._by_partition.get(extent.partition, ())):
            if other.first < extent.end and extent.first < other.end:
                self._forget(other)
        insort(self._by_partition.setdefault(extent.partition, []), extent, key=_FIRST)
        self._queued[extent] = None
        if self._idle_timer is not None:
            self._idle_timer.cancel()
        self._idle_timer = self._clock.call_later(IDLE_MS, lambda: self.spares(self.capacity))
        self._admit()

    def spares(self, size: int) -> bool:
        """Whether there is room, now, to read this much ahead."""
        return not self._queued and self._make_room(size, ABANDONED_MS)

    def fill(self, extent: Extent[T], content: T) -> None:
        extent.content = content
        if self._holds(extent):
            self._unread[extent] = self._clock.monotonic_ms()
            self._admit()

    def spend(self, extent: Extent[T]) -> None:
        """It stays for other readers, until its room is needed."""
        if self._holds(extent):
            self._unread.pop(extent, None)
            self._spent.pop(extent, None)
            self._spent[extent] = None
            self._admit()

    def remove(self, extent: Extent[T]) -> None:
        if self._holds(extent):
            self._forget(extent)
            self._admit()

    def _holds(self, extent: Extent[T]) -> bool:
        return self.find(extent.partition, extent.first) is extent

    def _forget(self, extent: Extent[T]) -> None:
        extents = self._by_partition[extent.partition]
        extents.remove(extent)
        if not extents:
            del self._by_partition[extent.partition]
        self._unread.pop(extent, None)
        self._spent.pop(extent, None)
        if extent in self._queued:
            del self._queued[extent]
            extent.room.resolve(False)
        else:
            self.size -= extent.size

    def _admit(self) -> None:
        while self._queued and self._make_room((extent := next(iter(self._queued))).size, HOLD_MS):
            del self._queued[extent]
            self.size += extent.size
            extent.room.resolve(True)
        if self._queued and not self._is_timed:
            self._is_timed = True
            self._clock.call_later(HOLD_MS / 4, self._on_timer)

    def _on_timer(self) -> None:
        self._is_timed = False
        self._admit()

    def _make_room(self, size: int, hold_ms: int) -> bool:
        held_since_ms = self._clock.monotonic_ms() - hold_ms
        while self.size and self.size + size > self.capacity:
            if self._spent:
                self._forget(next(iter(self._spent)))
            elif self._unread and next(iter(self._unread.values())) <= held_since_ms:
                self._forget(next(iter(self._unread)))
            else:
                return False
        return True
