"""A log whose start moves, by size and on request, while followers fall behind it."""

from millweir.records.build import Record, build_batch
from tests.system.simulation import requests
from tests.system.simulation.ledger import Ledger
from tests.system.simulation.workloads import Workload

TOPIC = "retention"
VALUE_BYTES = 150
RETENTION_BYTES = 3000
MAX_STORED_BYTES = VALUE_BYTES + 80
"""Of one record, were it alone in its batch."""


class Retention(Workload):
    def configure(self):
        self.ledger = Ledger(f"{TOPIC}-0")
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
            self.ledger.acknowledge(offset, values)
            if self.random.random() < 0.2:
                await self._delete_before(
                    client, max(0, offset + count - self.random.randint(0, 9))
                )
            await client.rest(400)

    async def check(self):
        client = self.client()
        records = await requests.read_all(client, TOPIC, 0)
        end = 0
        if self._by_size:
            end, _ = await requests.offset_at(client, TOPIC, 0, requests.LATEST)
        self.ledger.check_complete(records, self.removable(end))

    def removable(self, end):
        """The offset below which records may be gone, once the log has reached `end`."""
        by_size = end - RETENTION_BYTES // MAX_STORED_BYTES if self._by_size else 0
        return max(self._deletable, by_size)

    async def _delete_before(self, client, offset):
        self._deletable = max(self._deletable, offset)
        await requests.delete_before(client, TOPIC, offset)
