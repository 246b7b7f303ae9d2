"""The metadata loader: keeps the node's image in step with the metadata log.

Entries come from the store, from the controller's answers and from this node's own appends. They
are all the same entries, so each is applied once, in order, from whichever comes first.
"""

from __future__ import annotations

import itertools
import logging
from collections import deque
from collections.abc import Callable, Sequence

from millweir.failure import MillweirError
from millweir.server.metadata.image import Changes, ClusterImage
from millweir.server.node.cluster.timing import Timing
from millweir.server.pending import Pending
from millweir.server.ports import Clock, MetadataLog, StoreUnavailable
from millweir.server.tasks import Task, next_turn, sleep, spawn

logger = logging.getLogger(__name__)

MAX_RECENT_ENTRIES = 1024
MAX_RECENT_BYTES = 2 * 1024 * 1024
MAX_STEP_BYTES = 8192
"""Entries are applied together only up to this size, so that the node goes on serving."""


class MetadataLoader:
    def __init__(
        self,
        clock: Clock,
        store: MetadataLog,
        image: ClusterImage,
        timing: Timing,
        on_changes: Callable[[Changes], object],
        on_failure: Callable[[MillweirError], object],
    ) -> None:
        self.image = image
        self.store = store
        self.outage: StoreUnavailable | None = None
        """Why the store's last call failed, if it did."""
        self.bytes_since_snapshot = 0
        self.snapshot_bytes = 0
        self._clock = clock
        self._timing = timing
        self._on_changes = on_changes
        self._on_failure = on_failure
        self._recent: deque[bytes] = deque()
        self._recent_bytes = 0
        self._moved: Pending[None] = Pending()
        self._wanted = 0
        self._reader: Task[None] | None = None
        self._stopped = False

    def stop(self) -> None:
        self._stopped = True
        if self._reader is not None:
            self._reader.cancel()

    def moved(self) -> Pending[None]:
        """Resolves when the image next changes."""
        return self._moved

    def entries_after(self, position: int) -> list[bytes] | None:
        """All that another image at `position` lacks, or None if they are no longer at hand."""
        missing = max(self.image.position - position, 0)
        if missing > len(self._recent):
            return None
        return list(itertools.islice(reversed(self._recent), missing))[::-1]

    def accept(self, after: int, entries: Sequence[bytes]) -> None:
        """Apply the first few of the new entries among those that follow position `after`."""
        known = self.image.position - after
        if self._stopped or not 0 <= known < len(entries):
            return
        sizes = itertools.accumulate(map(len, entries[known:]))
        fresh = entries[known : known + max(sum(size <= MAX_STEP_BYTES for size in sizes), 1)]
        changes = self.image.apply(fresh)
        size = sum(map(len, fresh))
        self.bytes_since_snapshot += size
        self._recent_bytes += size
        self._recent.extend(fresh)
        while len(self._recent) > MAX_RECENT_ENTRIES or self._recent_bytes > MAX_RECENT_BYTES:
            self._recent_bytes -= len(self._recent.popleft())
        self._announce(changes)

    def expect(self, position: int) -> None:
        """The log is known to go this far: read it in the background."""
        self._wanted = max(self._wanted, position)
        idle = self._reader is None or self._reader.done
        if idle and not self._stopped and self.image.position < self._wanted:
            self._reader = spawn(self._clock, self._read_until_wanted())

    async def reach(self, position: int) -> None:
        self.expect(position)
        while self.image.position < position:
            await self._moved

    async def sync(self) -> bool:
        """Read the store to its head, and say whether it answered."""
        while not self._stopped:
            after = self.image.position
            try:
                page = await self.store.read(after)
            except StoreUnavailable as outage:
                self.note_outage(outage)
                return False
            self.note_outage(None)
            if page.head < after:
                raise MillweirError(
                    f"the metadata store ends at entry {page.head}, but it once had {after}: it "
                    "was emptied or replaced; restore it, then restart every node"
                )
            if page.snapshot is not None:
                after = page.snapshot[0]
                self._restore(*page.snapshot)
            self.accept(after, page.entries)
            while after <= self.image.position < after + len(page.entries) and not self._stopped:
                await next_turn(self._clock)
                self.accept(after, page.entries)
            if self.image.position >= page.head:
                return True
        return False

    async def append(self, entry: bytes) -> bool:
        """Add an entry at the image's position, and say whether the store confirmed it.

        Either way the image has moved on when this returns. An append that timed out may land at
        any later time, so it is repeated until one entry or another has that place.
        """
        head = self.image.position
        for failures in itertools.count():
            try:
                appended = await self.store.append(head, entry)
            except StoreUnavailable as outage:
                self.note_outage(outage)
                if self.image.position > head:
                    break
                await sleep(self._clock, self._timing.backoff_ms(failures + 4))
                continue
            self.note_outage(None)
            if appended:
                self.accept(head, [entry])
                return True
            await self.reach(head + 1)
            break
        return False

    def note_outage(self, outage: StoreUnavailable | None) -> None:
        if outage is not None and self.outage is None:
            logger.warning("the metadata store is away (%s); elections wait for it", outage)
        elif outage is None and self.outage is not None:
            logger.warning("the metadata store is back")
        self.outage = outage

    def _restore(self, position: int, state: bytes) -> None:
        if position > self.image.position and not self._stopped:
            changes = self.image.restore(position, state)
            self._recent.clear()
            self._recent_bytes = self.bytes_since_snapshot = 0
            self.snapshot_bytes = len(state)
            self._announce(changes)

    def _announce(self, changes: Changes) -> None:
        moved, self._moved = self._moved, Pending()
        self._on_changes(changes)
        moved.resolve(None)

    async def _read_until_wanted(self) -> None:
        try:
            while self.image.position < self._wanted:
                wanted = self._wanted
                if not await self.sync():
                    await sleep(self._clock, self._timing.poll_ms)
                elif self.image.position < wanted:
                    raise MillweirError(
                        f"the metadata store ends at entry {self.image.position}, but the "
                        f"controller's has {wanted}; give every node the same --metadata"
                    )
        except MillweirError as error:
            self._on_failure(error)
