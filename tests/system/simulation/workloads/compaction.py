"""A table in a compacted topic, with deletes and aborted transactions, read on every replica.

Tombstones expire at once, so only the replicas' agreement keeps one that was away from bringing
back what they deleted.
"""

from millweir.protocol.messages.end_txn import EndTxnRequest
from millweir.protocol.messages.init_producer_id import InitProducerIdRequest
from millweir.records.build import Record, build_batch
from millweir.server.tasks import sleep
from tests.support.compaction import committed_records, table_of
from tests.system.simulation import requests
from tests.system.simulation.violation import Invariant
from tests.system.simulation.workloads import Workload

TOPIC = "compaction"
ABORTED = b"aborted"


class Compaction(Workload):
    share = 0.2

    def configure(self):
        self.settings["log.cleaner.backoff.ms"] = "150"
        self.settings["transaction.state.log.num.partitions"] = "1"
        self._table = {}
        self.versions = [(-1, {}, False)]
        """Each change's offset, the table after it, and whether it was a transaction."""

    async def prepare(self):
        configs = {
            "cleanup.policy": "compact",
            "segment.bytes": 1024,
            "delete.retention.ms": 0,
            "max.compaction.lag.ms": self.random.choice((200, 1000)),
        }
        await requests.create_topic(self.client(), TOPIC, 1, configs)

    async def work(self):
        client, sequence = self.client(), 0
        producer_id = await requests.new_producer_id(client)
        identity = await requests.next_identity(client, InitProducerIdRequest(TOPIC, 600_000))
        for number in self.rounds():
            if self.random.random() < 0.3:
                identity = await self._transact(client, identity, number)
            records = self._records(b"%d" % number)
            batch = self._batch(records, (producer_id, 0), sequence)
            offset = await requests.append(client, TOPIC, 0, batch)
            sequence += len(records)
            self._apply(records)
            self.versions.append((offset, self._table, False))
            await client.rest(300)
            for machine, replica in self._replicas():
                if replica.last_stable_offset > offset:
                    self._compare(machine, table_of(replica.log))

    async def check(self):
        """Returns once every replica holds the table and nothing else."""
        while True:
            logs = [(machine, replica.log) for machine, replica in self._replicas()]
            for machine, log in logs:
                self._compare(machine, table_of(log))
            if all(len(committed_records(log)) == len(self._table) for _, log in logs):
                return
            await sleep(self.world.clock, 150)

    async def _transact(self, client, identity, number):
        commit = self.random.random() < 0.5
        records = self._records(b"committed %d" % number if commit else ABORTED)
        batch = self._batch(records, identity, 0, transactional=True)
        offset = await requests.append(client, TOPIC, 0, batch, transactional_id=TOPIC)
        if commit:
            self._apply(records)
            self.versions.append((offset, self._table, True))
        return await requests.next_identity(client, EndTxnRequest(TOPIC, *identity, commit))

    def _records(self, value):
        return [
            Record(b"%d" % self.random.randrange(10), self.random.choice((value, value, None)))
            for _ in range(self.random.randint(1, 3))
        ]

    def _batch(self, records, identity, sequence, transactional=False):
        batch = build_batch(
            records,
            timestamp=self.world.clock.wall_ms(),
            producer_id=identity[0],
            producer_epoch=identity[1],
            base_sequence=sequence,
            transactional=transactional,
        )
        return bytes(batch)

    def _apply(self, records):
        table = self._table | {record.key: record.value for record in records}
        self._table = {key: value for key, value in table.items() if value is not None}

    def _replicas(self):
        serving = (machine for machine in self.world.machines if machine.serving)
        return [(each, found) for each in serving if (found := each.node.replicas.get(TOPIC, 0))]

    def _compare(self, machine, table):
        detail = f"{machine} holds {table}, not {self._table}"
        atomic = Invariant.TRANSACTIONS_ARE_ATOMIC_AND_HAPPEN_ONCE
        atomic.require(ABORTED not in table.values(), detail)
        Invariant.DELETED_RECORDS_STAY_DELETED.require(table.keys() <= self._table.keys(), detail)
        Invariant.COMPACTION_KEEPS_THE_LATEST_VALUE.require(table == self._table, detail)
