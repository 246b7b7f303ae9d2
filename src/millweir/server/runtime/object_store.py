"""The `ObjectStore` port: a real bucket, and the threads that wait for it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from millweir.buckets.address import FORMS, is_remote
from millweir.buckets.bucket import Bucket
from millweir.buckets.opening import open_bucket
from millweir.failure import MillweirError
from millweir.server.metadata.settings.history import REMOTE_STORAGE_URL
from millweir.server.pending import Pending
from millweir.server.runtime.disk_threads import DiskThreads

T = TypeVar("T")

MAX_THREADS = 32
"""For each priority. Most of a request's time is spent waiting."""
PATIENCE_S = 5
"""How long a failing request is repeated. The node has back-offs of its own."""
_NICENESS = 10
_M_ARENA_MAX = -8


class ThreadedObjects:
    """Its threads are never joined, so a store that hangs can't hold up a stop."""

    def __init__(
        self, url: str, call_from_thread: Callable[[Callable[[], object]], object]
    ) -> None:
        if "://" not in url:  # A relative path would be another place on each node.
            raise MillweirError(f"{REMOTE_STORAGE_URL.name} takes {FORMS}")
        _share_one_heap()
        self._bucket = open_bucket(
            url, REMOTE_STORAGE_URL.name, patience_s=PATIENCE_S, reads_back=True
        )
        self.url = self._bucket.url
        if not is_remote(url):  # It will hold every record, and the users' credentials.
            with suppress(OSError):  # The uploads say what is wrong with it.
                Path(self.url).mkdir(0o700, parents=True, exist_ok=True)
        self._call_from_thread = call_from_thread
        self._threads = DiskThreads(limit=MAX_THREADS)
        self._gentle_threads = DiskThreads(_NICENESS, MAX_THREADS)

    def run(self, job: Callable[[Bucket], T], *, gently: bool = False) -> Pending[T]:
        pending: Pending[T] = Pending()
        threads = self._gentle_threads if gently else self._threads

        def finish(settle: Callable[[], None]) -> None:
            threads.unfinished -= 1
            settle()

        def work() -> None:
            try:
                settle = partial(pending.resolve, job(self._bucket))
            except Exception as error:
                settle = partial(pending.fail, error)
            self._call_from_thread(partial(finish, settle))

        threads.submit(work)
        return pending


def _share_one_heap() -> None:
    """glibc gives each thread a heap, in which the buffers of its last piece would stay unused."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
