"""One name, deleted and created again and again: no topic may inherit its namesake's records."""

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.delete_topics import DeleteTopicsRequest, DeleteTopicState
from millweir.records.build import Record, build_batch
from tests.system.simulation import requests
from tests.system.simulation.ledger import Ledger
from tests.system.simulation.requests import BROKER_TIMEOUT_MS, NONE
from tests.system.simulation.violation import Invariant
from tests.system.simulation.workloads import Workload

TOPIC = "reborn"


class Topics(Workload):
    def configure(self):
        self._topic_id = None

    async def work(self):
        client = self.client()
        for _ in self.rounds():
            if self._topic_id is not None:
                await self._delete(client)
            await self._create(client)
            self._ledger = Ledger(f"{TOPIC}-0")
            for number in range(self.random.randint(1, 4)):
                await self._append(client, b"%s %d" % (self._topic_id.hex().encode(), number))
                await client.rest()

    async def check(self):
        records = await requests.read_all(self.client(), TOPIC, 0)
        self._ledger.check_complete(records)
        for record in records:
            Invariant.DELETED_RECORDS_STAY_DELETED.require(
                record.value.startswith(self._topic_id.hex().encode()),
                f"{TOPIC} {self._topic_id.hex()} holds {record.value}",
            )

    async def _create(self, client):
        request = requests.create_request(TOPIC, 1, {})
        too_few_nodes = ErrorCode.INVALID_REPLICATION_FACTOR
        request.topics[0].replication_factor = min(3, len(self.world.machines))
        while (topic := self.world.observer.image.topics.get(TOPIC)) is None:
            response = await client.send(client.any_node(), request, 7)
            code = response and response.topics[0].error_code
            await client.accepts(code, NONE, ErrorCode.TOPIC_ALREADY_EXISTS, too_few_nodes)
            Invariant.NOTHING_ACKNOWLEDGED_IS_LOST.require(
                code != NONE or TOPIC in self.world.observer.image.topics,
                f"{TOPIC} was created, and is not in the store",
            )
            await client.rest(100)
        self._topic_id = topic.id

    async def _delete(self, client):
        request = DeleteTopicsRequest(
            [DeleteTopicState(None, self._topic_id)], [], BROKER_TIMEOUT_MS
        )
        while True:
            response = await client.send(client.any_node(), request, 6)
            code = response and response.responses[0].error_code
            if await client.accepts(code, NONE, ErrorCode.UNKNOWN_TOPIC_ID):
                break
        Invariant.DELETED_RECORDS_STAY_DELETED.require(
            self._topic_id not in self.world.observer.image.topics_by_id,
            f"{TOPIC} was deleted, and is still in the store",
        )

    async def _append(self, client, value):
        """By the topic's id, so that a late copy of the request can't reach its successor."""
        batch = build_batch([Record(None, value)], timestamp=self.world.clock.wall_ms())
        request = requests.produce_request(TOPIC, 0, bytes(batch))
        request.topic_data[0].topic_id = self._topic_id
        while True:
            leader, _ = await client.leader(TOPIC, 0)
            code, offset = requests.produce_result(await client.send(leader, request, 13))
            if await client.accepts(code, NONE):
                self._ledger.acknowledge(offset, [value])
                return
