"""The backup's service: takes points while this node is the controller, and says how old it is."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from millweir.server.metadata.image import Changes
from millweir.server.node.backup.nodes import Nodes
from millweir.server.node.backup.partitions import BackedUpPartitions
from millweir.server.node.backup.points import Points
from millweir.server.node.cluster.membership import Membership
from millweir.server.node.environment import Environment
from millweir.server.node.history.service import HistoryService
from millweir.server.node.peer import Peers
from millweir.server.node.service import Service
from millweir.server.node.transactions.service import TransactionService
from millweir.server.replica.replicas import Replicas
from millweir.server.tasks import Task, spawn, within

LAST_POINT_TIMEOUT_MS = 5000


class BackupStatus(NamedTuple):
    age_ms: int | None
    """How far back a restore would go, or None while this node knows of no point."""
    error: str | None
    """Why the backup is behind, or lacks a partition. Only the controller knows."""


class BackupService(Service):
    def __init__(
        self,
        env: Environment,
        replicas: Replicas,
        peers: Peers,
        membership: Membership,
        transactions: TransactionService,
        history: HistoryService,
    ) -> None:
        self.partitions = BackedUpPartitions(env, replicas, transactions, history)
        self._env = env
        self._membership = membership
        self._history = history
        self._nodes = Nodes(env, peers)
        self._points: Points | None = None
        self._task: Task[None] | None = None
        history.is_in_point = lambda topic_id: not self._points or self._points.may_name(topic_id)

    def status(self) -> BackupStatus:
        point_ms = self.partitions.point_ms
        age_ms = None if point_ms is None else max(self._env.clock.wall_ms() - point_ms, 0)
        return BackupStatus(age_ms, self._points.error if self._points else None)

    async def take_last_point(self) -> None:
        """Before the controller stops, so that the backup of a stopped cluster is whole."""
        if self._points is not None and self._history.tenancy.problem is None:
            with suppress(TimeoutError):
                await within(self._env.clock, LAST_POINT_TIMEOUT_MS, self._points.take_now())

    def on_image(self, changes: Changes) -> None:
        self.partitions.on_image(changes)
        if not self._membership.is_controller:
            self.stop()
        elif self._points is None:
            self._points = Points(self._env, self._nodes, self._membership, self._history)
            self._task = spawn(self._env.clock, self._points.take_for_ever())

    def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
        self._nodes.close()
        self._points = self._task = None
