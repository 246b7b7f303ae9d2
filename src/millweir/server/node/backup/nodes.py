"""The controller's calls to the nodes for a backup point, in small requests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from msgspec.structs import replace

from millweir.protocol.messages.backup import (
    MAX_PARTITIONS,
    BackupPartition,
    BackupRequest,
    BackupResponse,
)
from millweir.server.metadata.image import PartitionKey
from millweir.server.node.environment import Environment
from millweir.server.node.peer import Peer, Peers
from millweir.server.pending import Pending
from millweir.server.tasks import next_turn, spawn

CALL_TIMEOUT_MS = 1000

ByNode: TypeAlias = defaultdict[int, list[BackupPartition]]
Answers: TypeAlias = dict[PartitionKey, BackupPartition]


class Nodes:
    """It has connections of its own: on the shared ones, a reply may wait behind a marker's."""

    def __init__(self, env: Environment, peers: Peers) -> None:
        self.silent: set[int] = set()
        """The nodes that have failed to answer. They are not asked until this is cleared."""
        self._env = env
        self._peers = peers
        self._own: dict[int, Peer] = {}

    def close(self) -> None:
        while self._own:
            self._own.popitem()[1].close()

    async def ask(
        self, request: BackupRequest, by_node: Mapping[int, Sequence[BackupPartition]]
    ) -> Answers:
        """Put the request to each node about its partitions. What is unanswered is left out."""
        answers: Answers = {}
        clock = self._env.clock
        tasks = [spawn(clock, self._ask(request, *each, answers)) for each in by_node.items()]
        try:
            for task in tasks:
                await task
        finally:
            for task in tasks:
                task.cancel()
        return answers

    async def _ask(
        self,
        request: BackupRequest,
        node_id: int,
        partitions: Sequence[BackupPartition],
        answers: Answers,
    ) -> None:
        for start in range(0, len(partitions) or 1, MAX_PARTITIONS):
            if node_id in self.silent:
                return
            some = list(partitions[start : start + MAX_PARTITIONS])
            await next_turn(self._env.clock)
            try:
                response = await self._call(node_id, replace(request, partitions=some))
            except (ConnectionError, TimeoutError):
                self.silent.add(node_id)
            else:
                answers |= {(each.topic_id, each.partition): each for each in response.partitions}

    def _call(self, node_id: int, request: BackupRequest) -> Pending[BackupResponse]:
        broker = self._env.image.brokers.get(node_id)
        if broker is None or broker.fenced or node_id == self._env.node_id:
            return self._peers.call(node_id, request, 0, CALL_TIMEOUT_MS)
        peer = self._own.get(node_id)
        if peer is None or peer.closed or peer.address != (broker.host, broker.port):
            if peer is not None:
                peer.close()
            peer = self._own[node_id] = self._peers.connect(broker)
        return peer.call(request, 0, CALL_TIMEOUT_MS)
