"""Tiered storage's service: copies this node's partitions to the bucket, and frees its disk."""

from __future__ import annotations

from collections.abc import Callable

from millweir.server.metadata.image import Changes
from millweir.server.node.environment import Environment
from millweir.server.node.history.reader import HistoryReader
from millweir.server.node.history.tenancy import Tenancy
from millweir.server.node.service import Service
from millweir.server.ports import ObjectStore
from millweir.server.replica.replica import Replica
from millweir.server.replica.replicas import Replicas
from millweir.server.tasks import Task, spawn


class HistoryService(Service):
    def __init__(self, env: Environment, replicas: Replicas, store: ObjectStore) -> None:
        self._env = env
        self._replicas = replicas
        self.store = store
        self.tenancy = Tenancy(env, store)
        self.reader = replicas.history = HistoryReader(env, store)
        self.is_in_point: Callable[[bytes], bool] = lambda topic_id: False
        """Whether a backup may still need a deleted topic."""
        self._tasks: list[Task[None]] = []

    def start(self) -> None:
        self._tasks = [spawn(self._env.clock, self.tenancy.watch())]

    def on_image(self, changes: Changes) -> None:
        if changes.brokers:
            self.tenancy.compare_urls()

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    def want(self, replica: Replica, offset: int) -> None:
        """Have a leader upload all below this committed offset now, however little that is."""

    def stored_end(self, replica: Replica) -> int:
        """How far the bucket holds this leader's log, or -1 while that is not known."""
        return -1
