"""Deletes objects `remote.storage.delete.delay.ms` after their manifest stopped listing them.

The queue is only in memory. What a restart or a full queue forgets, a sweep finds again.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from itertools import islice, takewhile
from operator import methodcaller

from millweir.buckets.bucket import BucketError
from millweir.server.metadata.settings.history import REMOTE_STORAGE_DELETE_DELAY_MS
from millweir.server.node.environment import Environment
from millweir.server.node.history.tenancy import Tenancy
from millweir.server.ports import ObjectStore

MAX_QUEUED = 100_000
MAX_KEYS_PER_REQUEST = 1000


class Garbage:
    def __init__(self, env: Environment, store: ObjectStore, tenancy: Tenancy) -> None:
        self._env = env
        self._store = store
        self._tenancy = tenancy
        self._queue: deque[tuple[float, str]] = deque()

    @property
    def is_full(self) -> bool:
        return len(self._queue) >= MAX_QUEUED

    def add(self, keys: Iterable[str]) -> None:
        now_ms = self._env.clock.monotonic_ms()
        self._queue.extend((now_ms, key) for key in keys)

    def forget(self, directory: str = "") -> None:
        """Cancel the deletions there: a manifest that was put back may list those objects again."""
        self._queue = deque(each for each in self._queue if not each[1].startswith(directory))

    async def delete_due(self) -> None:
        env = self._env
        due_ms = env.clock.monotonic_ms() - env.settings[REMOTE_STORAGE_DELETE_DELAY_MS]
        while self._queue and self._queue[0][0] <= due_ms:
            queue = self._queue
            if not await self._tenancy.confirm() or queue is not self._queue:
                return
            due = takewhile(lambda each: each[0] <= due_ms, queue)
            keys = [key for _, key in islice(due, MAX_KEYS_PER_REQUEST)]
            try:
                await self._store.run(methodcaller("delete", keys), gently=True)
            except BucketError as error:
                return self._tenancy.report("can't delete from the bucket", error)
            for _ in keys:
                queue.popleft()
