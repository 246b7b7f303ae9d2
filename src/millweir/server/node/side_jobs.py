"""Runs the heavy computations of requests off the serving thread, a few at a time.

They share their threads with the disk, whose flushes must not queue behind them.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from millweir.server.node.service import Service
from millweir.server.pending import Pending
from millweir.server.ports import Disk

T = TypeVar("T")


class Lane:
    """Runs one job at a time, in the order asked. A job must not touch the node's state."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._jobs: deque[tuple[Callable[[], Any], Pending[Any]]] = deque()

    def run(self, job: Callable[[], T]) -> Pending[T]:
        result: Pending[T] = Pending()
        self._jobs.append((job, result))
        if len(self._jobs) == 1:
            self._start()
        return result

    def _start(self) -> None:
        job, result = self._jobs[0]
        self._disk.run(job).then(partial(self._finish, result))

    def _finish(self, result: Pending[Any], outcome: Pending[Any]) -> None:
        self._jobs.popleft()
        if self._jobs:
            self._start()
        result.follow(outcome)


class SideJobs(Service):
    def __init__(self, disk: Disk) -> None:
        self.messages = Lane(disk)
        """For decoding and encoding large messages."""
        self.batches = Lane(disk)
        """For checking and recompressing large batches."""
        self.is_stopped = False
        """The node is closing its logs, so a request that comes back from a wait must end."""

    def stop(self) -> None:
        self.is_stopped = True
