"""Producers and consumers on one topic: the promises of the replicated log itself."""

from collections import deque
from typing import NamedTuple

from millweir.protocol.errors import ErrorCode
from millweir.records.build import Record, build_batch
from tests.system.simulation import requests
from tests.system.simulation.ledger import Ledger
from tests.system.simulation.requests import LATEST, NONE
from tests.system.simulation.violation import Invariant
from tests.system.simulation.workloads import Workload

TOPIC = "records"
MAX_IN_FLIGHT = 5


class _Batch(NamedTuple):
    values: list
    data: bytes


class Records(Workload):
    share = 1.0

    def configure(self):
        self.ledgers = [Ledger(f"{TOPIC}-{index}") for index in range(self.random.randint(1, 2))]
        self._sent = {}

    async def prepare(self):
        configs = self.random.choice(
            ({}, {}, {}, {"min.insync.replicas": 1}, {"flush.messages": 7}, {"flush.ms": 200})
        )
        await requests.create_topic(self.client(), TOPIC, len(self.ledgers), configs)

    async def work(self):
        actors = [self._produce_unsafely()]
        for index in range(len(self.ledgers)):
            actors += [self._produce_idempotently(index), self._consume(index)]
        await self.together(*actors)

    async def check(self):
        for index, ledger in enumerate(self.ledgers):
            records = await requests.read_all(self.client(), TOPIC, index)
            ledger.check_complete(records)
            ordered = [record.value for record in records if record.value.startswith(b"once")]
            Invariant.IDEMPOTENT_WRITES_APPEAR_ONCE_IN_ORDER.require(
                ordered == self._sent[index],
                f"{ledger.name} holds {len(ordered)} of {len(self._sent[index])} records sent",
            )

    async def _produce_idempotently(self, index):
        client, sent = self.client(), self._sent.setdefault(index, [])
        producer_id = await requests.new_producer_id(client)
        for number in self.rounds():
            # A broker takes any sequence from a producer that it doesn't know, so start with one.
            batches = deque()
            for _ in range(1 if number == 1 else client.random.randint(1, MAX_IN_FLIGHT) // 2 + 1):
                values = _values(client, b"once %d" % len(sent))
                batches.append(self._batch(values, producer_id, len(sent)))
                sent += values
            while batches:
                await self._send_in_order(client, index, batches)
            await client.rest()

    async def _send_in_order(self, client, index, batches):
        leader, _ = await client.leader(TOPIC, index)
        replies = [
            client.send(leader, requests.produce_request(TOPIC, index, batch.data), 9)
            for batch in batches
        ]
        for reply in replies:
            code, offset = requests.produce_result(await reply)
            Invariant.IDEMPOTENT_WRITES_APPEAR_ONCE_IN_ORDER.require(
                code != ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER,
                f"{TOPIC}-{index} on n{leader} has forgotten {client.name}'s last batch",
            )
            if not await client.accepts(code, NONE):
                return
            self._acknowledge(index, offset, batches.popleft().values)

    async def _produce_unsafely(self):
        """With acks=1, which leaves deposed leaders with records that they must give up."""
        client = self.client()
        for number in self.rounds():
            index = client.random.randrange(len(self.ledgers))
            batch = self._batch(_values(client, b"maybe %d" % number))
            # Readers see it before its fsync, so only a second replica keeps what they saw true.
            replicated = self.world.observer.image.topics[TOPIC].partitions[index].min_isr > 1
            await requests.append(client, TOPIC, index, batch.data, acks=1 if replicated else -1)
            await client.rest()

    async def _consume(self, index):
        client, ledger, offset = self.client(), self.ledgers[index], 0
        for _ in self.rounds():
            ends = ledger.ends()
            end, epoch = await requests.offset_at(client, TOPIC, index, LATEST)
            ledger.check_end(ends, epoch, end)
            max_bytes = client.random.choice((100, 2000, 1 << 20))
            result = await requests.fetch_from(
                client, TOPIC, index, offset, max_bytes=max_bytes, wait_ms=300
            )
            if result.error_code == NONE:
                records, offset = requests.records_of(result, offset)
                for record in records:
                    ledger.witness(record.offset, record.value)
            if client.random.random() < 0.1:
                offset = client.random.randint(0, offset)
            await client.rest()

    def _acknowledge(self, index, offset, values):
        ledger = self.ledgers[index]
        ledger.acknowledge(offset, values)
        epoch = self.world.observer.image.topics[TOPIC].partitions[index].leader_epoch
        ledger.note_end(epoch, offset + len(values))

    def _batch(self, values, producer_id=-1, sequence=-1):
        data = build_batch(
            [Record(None, value) for value in values],
            timestamp=self.world.clock.wall_ms(),
            producer_id=producer_id,
            producer_epoch=min(producer_id, 0),
            base_sequence=sequence,
        )
        return _Batch(values, bytes(data))


def _values(client, label):
    padding = b"." * client.random.choice((0, 0, 40, 200))
    return [b"%s/%d%s" % (label, each, padding) for each in range(client.random.randint(1, 3))]
