"""A log whose start moves, by size and on request, while followers fall behind it."""

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.delete_records import (
    DeleteRecordsPartition,
    DeleteRecordsRequest,
    DeleteRecordsTopic,
)
from millweir.records.build import Record, build_batch
from tests.system.simulation import requests
from tests.system.simulation.ledger import Ledger
from tests.system.simulation.requests import BROKER_TIMEOUT_MS, NONE
from tests.system.simulation.workloads import Workload

TOPIC = "retention"
VALUE_BYTES = 150
RETENTION_BYTES = 3000
MAX_STORED_BYTES = VALUE_BYTES + 80
"""Of one record, were it alone in its batch."""


class Retention(Workload):
    def configure(self):
        self._ledger = Ledger(f"{TOPIC}-0")
        self._by_size = self.random.random() < 0.5
        self._deletable = 0

    async def prepare(self):
        configs = {
            "segment.bytes": 1024,
            "retention.bytes": RETENTION_BYTES if self._by_size else -1,
        }
        await requests.create_topic(self.client(), TOPIC, 1, configs)

    async def work(self):
        client = self.client()
        for number in self.rounds():
            count = self.random.randint(1, 4)
            values = [(b"%d/%d" % (number, each)).ljust(VALUE_BYTES) for each in range(count)]
            records = [Record(None, value) for value in values]
            batch = build_batch(records, timestamp=self.world.clock.wall_ms())
            offset = await requests.append(client, TOPIC, 0, bytes(batch))
            self._ledger.acknowledge(offset, values)
            if self.random.random() < 0.2:
                await self._delete_before(
                    client, max(0, offset + count - self.random.randint(0, 9))
                )
            await client.rest(400)

    async def check(self):
        client = self.client()
        records = await requests.read_all(client, TOPIC, 0)
        start = self._deletable
        if self._by_size:
            end, _ = await requests.offset_at(client, TOPIC, 0, requests.LATEST)
            start = max(start, end - RETENTION_BYTES // MAX_STORED_BYTES)
        self._ledger.check_complete(records, start)

    async def _delete_before(self, client, offset):
        self._deletable = max(self._deletable, offset)
        leader, _ = await client.leader(TOPIC, 0)
        topics = [DeleteRecordsTopic(TOPIC, [DeleteRecordsPartition(0, offset)])]
        response = await client.send(leader, DeleteRecordsRequest(topics, BROKER_TIMEOUT_MS), 2)
        code = response and response.topics[0].partitions[0].error_code
        await client.accepts(code, NONE, ErrorCode.OFFSET_OUT_OF_RANGE)
