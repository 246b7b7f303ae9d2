"""The threads on which the node waits for its disk, or for its bucket."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue

MAX_THREADS = 8
"""Syncs that overlap share a journal commit, so a few threads help even on one disk."""


class DiskThreads:
    """Runs jobs on threads that start only when every earlier one is busy."""

    def __init__(self, niceness: int = 0, limit: int = MAX_THREADS) -> None:
        self._limit = limit
        self._niceness = niceness
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self.unfinished = 0

    def submit(self, job: Callable[[], None]) -> None:
        self.unfinished += 1
        if len(self._threads) < min(self.unfinished, self._limit):
            thread = threading.Thread(target=self._work, name="millweir-disk", daemon=True)
            thread.start()
            self._threads.append(thread)
        self._jobs.put(job)

    def join(self) -> None:
        for _ in self._threads:
            self._jobs.put(None)
        while self._threads:
            self._threads.pop().join()

    def _work(self) -> None:
        if self._niceness and sys.platform == "linux":  # elsewhere it would be the whole process's
            with contextlib.suppress(OSError):
                os.nice(self._niceness)
        while job := self._jobs.get():
            job()
            # An idle thread must not keep the last job's descriptors and buffers alive.
            del job
