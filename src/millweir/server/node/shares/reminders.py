"""Dead letters that a partition's last leader still owed: reminds the new leader to write them.

A leader loads a queue when a worker asks for it, and there may never be another worker. So after
every election the coordinators remind the leaders, until nothing is owed.
"""

from __future__ import annotations

from contextlib import suppress

from millweir.protocol.errors import KafkaError
from millweir.server.node.environment import Environment
from millweir.server.node.groups.service import GroupService
from millweir.server.node.peer import Peers
from millweir.server.shares.messages import ShareResumeRequest
from millweir.server.shares.stored import ProgressKey
from millweir.server.tasks import Task, sleep, spawn

_INTERVAL_MS = 2000
_TIMEOUT_MS = 10_000


class Reminders:
    def __init__(self, env: Environment, peers: Peers, groups: GroupService) -> None:
        self._env = env
        self._peers = peers
        self._groups = groups
        self._is_due = False
        self._task: Task[None] | None = None

    def begin(self) -> None:
        self._is_due = True
        if self._task is None or self._task.done:
            self._task = spawn(self._env.clock, self._run())

    def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()

    async def _run(self) -> None:
        coordinators = self._groups.coordinators
        while self._is_due:
            await sleep(self._env.clock, _INTERVAL_MS)
            self._is_due = False
            for answer in coordinators.run_all(lambda machine: machine.shares.owing_dead_letters()):
                try:
                    for key in await answer:
                        self._is_due = True
                        await self._remind(key)
                except KafkaError:  # It is still loading.
                    self._is_due = True

    async def _remind(self, key: ProgressKey) -> None:
        partition = self._env.image.partition(key.topic_id, key.index)
        if partition is not None:
            request = ShareResumeRequest(key.group_id, key.topic_id, key.index)
            with suppress(ConnectionError, TimeoutError):
                await self._peers.call(partition.leader, request, 0, _TIMEOUT_MS)
