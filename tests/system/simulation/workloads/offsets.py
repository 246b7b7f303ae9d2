"""Groups that commit offsets and read them back, while their coordinators fail over."""

from millweir.protocol.messages.offset_commit import (
    OffsetCommitRequest,
    OffsetCommitRequestPartition,
    OffsetCommitRequestTopic,
)
from tests.system.simulation import requests
from tests.system.simulation.requests import NONE
from tests.system.simulation.violation import Invariant
from tests.system.simulation.workloads import Workload

TOPIC = "progress"


class _History:
    def __init__(self):
        self.acknowledged = -1
        self.metadata_position = 0
        """The store's head when that was acknowledged."""
        self.in_doubt = set()
        """Commits that got no answer. Any of them may arrive after a later one."""


class Offsets(Workload):
    def configure(self):
        self.settings |= requests.SMALL_OFFSETS_TOPIC
        self._histories = {f"committer-{number}": _History() for number in range(2)}

    async def prepare(self):
        client = self.client()
        await requests.create_topic(client, TOPIC, 1)
        await client.coordinator("committer-0")

    async def work(self):
        await self.together(*(self._commit_and_read(group) for group in self._histories))

    async def check(self):
        for group in self._histories:
            await self._read(self.client(), group)

    async def _commit_and_read(self, group):
        writer, reader = self.client(), self.client()
        for offset in self.rounds():
            await self._commit(writer, group, offset)
            await writer.rest()
            if writer.random.random() < 0.5:
                await self._read(reader, group)

    async def _commit(self, client, group, offset):
        history = self._histories[group]
        topics = [
            OffsetCommitRequestTopic(TOPIC, partitions=[OffsetCommitRequestPartition(0, offset)])
        ]
        while True:
            node_id = await client.coordinator(group)
            response = await client.send(node_id, OffsetCommitRequest(group, topics=topics), 8)
            if response is None:
                history.in_doubt.add(offset)
            if await client.accepts(response and response.topics[0].partitions[0].error_code, NONE):
                history.acknowledged = offset
                history.metadata_position = len(self.world.store.entries)
                return

    async def _read(self, client, group):
        history = self._histories[group]
        offset = await requests.committed_offset(client, group, TOPIC, history.metadata_position)
        Invariant.COMMITTED_OFFSETS_SURVIVE.require(
            offset == history.acknowledged or offset in history.in_doubt,
            f"{group} committed {history.acknowledged}, and then read {offset}",
        )
