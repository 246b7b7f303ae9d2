"""What the uploads of a node's partitions share: the bucket, and a limit on their memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from millweir.history.folder import Folder
from millweir.server.log.compaction.checkpoint import CleanerCheckpoint
from millweir.server.node.environment import Environment
from millweir.server.node.history.garbage import Garbage
from millweir.server.node.history.tenancy import Tenancy
from millweir.server.pending import Pending
from millweir.server.ports import ObjectStore
from millweir.server.replica.replica import Replica

T = TypeVar("T")

MAX_UPLOAD_BYTES = 64 << 20
"""Of the batches that are on their way. Each is in memory up to three times."""


class Budget:
    """Hands out bytes in the order asked. A request for more than all of them waits to be alone."""

    def __init__(self) -> None:
        self._used = 0
        self._waiting: deque[tuple[int, Pending[None]]] = deque()

    def take(self, size: int) -> Pending[None]:
        granted: Pending[None] = Pending()
        self._waiting.append((size, granted))
        self.give_back(0)
        return granted

    def give_back(self, size: int) -> None:
        self._used -= size
        waiting = self._waiting
        while waiting and (not self._used or self._used + waiting[0][0] <= MAX_UPLOAD_BYTES):
            size, granted = waiting.popleft()
            self._used += size
            granted.resolve(None)


class UploadContext(NamedTuple):
    env: Environment
    store: ObjectStore
    tenancy: Tenancy
    garbage: Garbage
    budget: Budget
    cleaner_checkpoint: Callable[[Replica], CleanerCheckpoint]
    gently: bool = True

    def run(self, replica: Replica, job: Callable[[Folder], T]) -> Pending[T]:
        topic_id, index = replica.topic_id, replica.index
        return self.store.run(
            lambda bucket: job(Folder(bucket, topic_id, index)), gently=self.gently
        )
