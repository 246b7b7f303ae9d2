"""The `MetadataLog` port over a blocking store, whose calls run off the loop.

Appends and reads run in the order asked. Leases and snapshots have threads of their own, so that
neither a slow append nor a large snapshot makes a live controller look dead.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import TypeAlias, TypeVar

from millweir.server.pending import Pending
from millweir.server.ports import MetadataPage, StoreUnavailable
from millweir.server.runtime.blocking_store import BlockingStore, require_entry_size

T = TypeVar("T")

CallFromThread: TypeAlias = Callable[[Callable[[], object]], object]

MAX_QUEUED_CALLS = 256
MAX_QUEUED_S = 10.0
CLOSE_WAIT_S = 1.0


class _Lane:
    """A thread that runs jobs in order. A daemon, so that a hung store can't block an exit."""

    def __init__(self, name: str) -> None:
        self.jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.thread = threading.Thread(target=self._work, name=f"metadata-{name}", daemon=True)
        self.thread.start()

    def _work(self) -> None:
        while (job := self.jobs.get()) is not None:
            job()


class ThreadedLog:
    def __init__(self, store: BlockingStore, call_from_thread: CallFromThread) -> None:
        self._store = store
        self._call_from_thread = call_from_thread
        self._lanes: dict[str, _Lane] = {}
        self._closed = False
        self._closing = threading.Lock()

    def append(self, expected_head: int, entry: bytes) -> Pending[bool]:
        require_entry_size(entry)
        return self._run("log", partial(self._store.append, expected_head, bytes(entry)))

    def read(self, after: int) -> Pending[MetadataPage]:
        return self._run("log", partial(self._store.read, after))

    def save_snapshot(self, position: int, state: bytes) -> Pending[None]:
        return self._run("snapshot", partial(self._store.save_snapshot, position, bytes(state)))

    def renew_lease(self, ttl_ms: int) -> Pending[None]:
        return self._run("lease", partial(self._store.renew_lease, ttl_ms))

    def lease_is_held(self) -> Pending[bool]:
        return self._run("lease", self._store.lease_is_held)

    def close(self) -> None:
        """Calls still under way are never answered."""
        with self._closing:
            if self._closed:
                return
            self._closed = True
        deadline = time.monotonic() + CLOSE_WAIT_S
        for lane in self._lanes.values():
            lane.jobs.put(None)
        for lane in self._lanes.values():
            lane.thread.join(max(0.0, deadline - time.monotonic()))
        if not any(lane.thread.is_alive() for lane in self._lanes.values()):
            self._store.close()

    def _run(self, lane_name: str, call: Callable[[], T]) -> Pending[T]:
        pending: Pending[T] = Pending()
        if self._closed:
            return pending
        if lane_name not in self._lanes:
            self._lanes[lane_name] = _Lane(lane_name)
        jobs = self._lanes[lane_name].jobs
        if jobs.qsize() >= MAX_QUEUED_CALLS:
            pending.fail(self._backlog())
        else:
            jobs.put(partial(self._work, call, pending, time.monotonic() + MAX_QUEUED_S))
        return pending

    def _work(self, call: Callable[[], T], pending: Pending[T], start_by: float) -> None:
        if self._closed:
            return
        settle: Callable[[], None]
        try:
            if time.monotonic() > start_by:
                raise self._backlog()
            settle = partial(pending.resolve, call())
        except Exception as error:
            settle = partial(pending.fail, error)
        # Once `close` has begun the loop may be gone.
        with self._closing:
            if not self._closed:
                self._call_from_thread(partial(self._settle, settle))

    def _settle(self, settle: Callable[[], None]) -> None:
        if not self._closed:
            settle()

    def _backlog(self) -> StoreUnavailable:
        return StoreUnavailable(f"{self._store.address} has not answered earlier calls")
