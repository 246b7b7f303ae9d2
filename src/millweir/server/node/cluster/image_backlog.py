"""Passes the image's changes on to the node's replicas and services, a step's worth at a time.

Only making a replica and changing its config may wait. A new role, a removal and everything that
is not about a partition go through at once, so no replica acts on a role that the image took away.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from msgspec.structs import replace

from millweir.server.metadata.image import Changes, ClusterImage, PartitionKey
from millweir.server.pending import Pending
from millweir.server.ports import Clock
from millweir.server.replica.replicas import Replicas
from millweir.server.tasks import MAX_STEP_WORK

_NEW_REPLICA_WORK = 40
_OTHER_WORK = 3


class ImageBacklog:
    def __init__(
        self,
        clock: Clock,
        node_id: int,
        image: ClusterImage,
        replicas: Replicas,
        act: Callable[[Changes, Changes], object],
    ) -> None:
        """`act` takes the changes for the replicas, and then those for the services."""
        self.drained: Pending[None] = Pending.of(None)
        self._clock = clock
        self._node_id = node_id
        self._image = image
        self._replicas = replicas
        self._act = act
        self._waiting: deque[PartitionKey] = deque()

    def add(self, changes: Changes) -> None:
        held, find = [], self._replicas.by_id
        for key in changes.partitions:
            if find(*key) is None:
                self._waiting.append(key)
            else:
                held.append(key)
        topics = self._image.topics_by_id
        for topic_id in topics if changes.settings else changes.configs:
            self._waiting += [(topic_id, i) for i in range(len(topics[topic_id].partitions))]
        # One that is held may also be waiting, for new settings.
        changes = replace(changes, partitions=list(dict.fromkeys(held + self._take())))
        self._act(replace(changes, configs=[], settings=False), changes)
        if self._waiting and self.drained.done:
            self.drained = Pending()
            self._clock.call_soon(self._go_on)

    def _go_on(self) -> None:
        changes = Changes(partitions=self._take())
        self._act(changes, changes)
        if self._waiting:
            self._clock.call_soon(self._go_on)
        else:
            self.drained.resolve(None)

    def _take(self) -> list[PartitionKey]:
        taken: dict[PartitionKey, None] = {}
        work = 0
        while self._waiting and work < MAX_STEP_WORK:
            key = self._waiting.popleft()
            work += _OTHER_WORK
            if (partition := self._image.partition(*key)) is not None:
                taken[key] = None
                if self._node_id in partition.replicas and self._replicas.by_id(*key) is None:
                    work += _NEW_REPLICA_WORK
        return list(taken)
