"""A tiered topic that is read all over, by offset and by time, while its start moves.

One producer writes plain batches, and one transactions that stay open across several pieces. An
operator turns tiering off and on, for this topic and the other workloads' too.
"""

from millweir.protocol.messages import incremental_alter_configs as configs
from millweir.protocol.messages.end_txn import EndTxnRequest
from millweir.protocol.messages.init_producer_id import InitProducerIdRequest
from millweir.records.build import Record, build_batch
from millweir.server.tasks import sleep
from tests.system.backup.simulated import commit
from tests.system.simulation import requests
from tests.system.simulation.ledger import Ledger
from tests.system.simulation.requests import EARLIEST, LATEST, NONE, READ_COMMITTED
from tests.system.simulation.violation import Invariant
from tests.system.simulation.workloads import Workload

TOPIC = GROUP = "history"
ABORTED, COMMITTED = b"aborted", b"committed"
RETENTION_MS = 7000
MAX_SKEW_MS = 5000
READ = Invariant.HISTORY_IS_READ_AS_IT_WAS_WRITTEN


class History(Workload):
    def configure(self):
        self.settings |= requests.SMALL_OFFSETS_TOPIC
        self.settings["transaction.state.log.num.partitions"] = "2"
        self.ledger = Ledger(f"{TOPIC}-0")
        self._timestamps = {}
        self._removal = self.random.choice(("none", "none", "by request", "by time"))
        self._deletable = 0

    def removable(self, end):
        """The offset below which records may be gone by now."""
        return max(self._deletable, self.expired(self.world.clock.wall_ms() + MAX_SKEW_MS, end))

    def expired(self, now_ms, end):
        if self._removal != "by time":
            return 0
        oldest_ms = now_ms - RETENTION_MS
        return min((at for at, ms in self._timestamps.items() if ms >= oldest_ms), default=end)

    async def prepare(self):
        client = self.client()
        own = {"remote.storage.enable": "true", "local.retention.bytes": 0, "segment.bytes": 1024}
        if self._removal == "by time":
            own |= {"retention.ms": RETENTION_MS, "local.retention.ms": -2}
        await requests.create_topic(client, TOPIC, 1, own)
        await client.coordinator(GROUP)
        self._identity = await requests.next_identity(client, InitProducerIdRequest(TOPIC, 600_000))

    async def work(self):
        await self.together(
            self._produce(), self._transact(), self._replay(), self._search(), self._operate()
        )

    async def check(self):
        client = self.client()
        await self._set_tiering(client, TOPIC, "true")
        records = await requests.read_all(client, TOPIC, 0)
        end, _ = await requests.offset_at(client, TOPIC, 0, LATEST)
        self.ledger.check_complete(records, self.removable(end))

    async def write(self, client, label, identity=None, sequence=0):
        """Returns its offsets. Timestamps are a little out of order."""
        random = client.random
        values = [label.ljust(random.choice((20, 120))) for _ in range(random.randint(1, 3))]
        timestamp = self.world.clock.wall_ms() - random.choice((0, 0, 300))
        batch = build_batch(
            [Record(None, value) for value in values],
            timestamp=timestamp,
            producer_id=identity[0] if identity else -1,
            producer_epoch=identity[1] if identity else -1,
            base_sequence=sequence if identity else -1,
            transactional=bool(identity),
        )
        name = TOPIC if identity else None
        offset = await requests.append(client, TOPIC, 0, bytes(batch), transactional_id=name)
        self.ledger.acknowledge(offset, values)
        self._timestamps |= dict.fromkeys(range(offset, offset + len(values)), timestamp)
        return range(offset, offset + len(values))

    async def _produce(self):
        client = self.client()
        for number in self.rounds():
            end = (await self.write(client, b"plain %d" % number)).stop
            if client.random.random() < 0.2:
                await commit(client, GROUP, TOPIC, end)
            if self._removal == "by request" and client.random.random() < 0.1:
                self._deletable = client.random.randint(self._deletable, end)
                await requests.delete_before(client, TOPIC, self._deletable)
            await client.rest(200)

    async def _transact(self):
        client = self.client()
        for number in self.rounds():
            fate, sequence = client.random.choice((ABORTED, COMMITTED)), 0
            for _ in range(client.random.randint(1, 3)):
                label = b"%s %d" % (fate, number)
                sequence += len(await self.write(client, label, self._identity, sequence))
                await client.rest(600)
            request = EndTxnRequest(TOPIC, *self._identity, fate == COMMITTED)
            self._identity = await requests.next_identity(client, request)
            await client.rest(600)

    async def _replay(self):
        client, offset = self.client(), 0
        for _ in self.rounds():
            if client.random.random() < 0.4:
                offset = client.random.randint(0, max(self.ledger.acknowledged, default=0))
            offset = await self._read(client, offset)
            await client.rest(300)

    async def _read(self, client, offset):
        """One fetch. Returns where to go on."""
        isolation, size = client.random.randrange(2), client.random.choice((100, 1000, 1 << 20))
        end, _ = await requests.offset_at(client, TOPIC, 0, LATEST)
        result = await requests.fetch_from(
            client, TOPIC, 0, offset, max_bytes=size, isolation=isolation
        )
        if result.error_code != NONE:
            is_there = self.removable(end) <= offset <= end
            READ.require(not is_there, f"{offset} is out of range, and the end was {end}")
            return (await requests.offset_at(client, TOPIC, 0, EARLIEST))[0]
        records, after = requests.records_of(result, offset)
        found = {record.offset: record.value for record in records}
        for at in range(offset, after):
            value = self.ledger.values.get(at, found.get(at))
            if isolation == READ_COMMITTED and value and value.startswith(ABORTED):
                value = None
            READ.require(found.get(at) == value, f"{at} reads as {found.get(at)}, not {value}")
        return after

    async def _search(self):
        client = self.client()
        for _ in self.rounds():
            await client.rest(500)
            end, _ = await requests.offset_at(client, TOPIC, 0, LATEST)
            known = {at: ms for at, ms in self._timestamps.items() if at < end}
            if not known:
                continue
            wanted_ms = client.random.choice(list(known.values()))
            found, _ = await requests.offset_at(client, TOPIC, 0, wanted_ms)
            start = self.removable(end)
            due = min(
                (at for at, ms in known.items() if at >= start and ms >= wanted_ms), default=-1
            )
            READ.require(
                (due < 0 or 0 <= found <= due) and known.get(found, wanted_ms) >= wanted_ms,
                f"the time {wanted_ms} is first met at {due}, and a search gave {found}",
            )

    async def _operate(self):
        client = self.client()
        while self.random.random() < 0.8 and not self.world.calm:
            await client.rest(2000)
            topic = self.random.choice((TOPIC, "records", "bank", "retention", "jobs"))
            if topic in self.world.observer.image.topics:
                await self._set_tiering(client, topic, self.random.choice(("true", "false")))

    async def _set_tiering(self, client, topic, value):
        edits = [configs.AlterableConfig("remote.storage.enable", 0, value)]
        resources = [configs.AlterConfigsResource(2, topic, edits)]
        while True:
            request = configs.IncrementalAlterConfigsRequest(resources)
            response = await client.send(client.any_node(), request, 1)
            if await client.accepts(response and response.responses[0].error_code, NONE):
                return

    async def check_at_rest(self):
        """Once the bucket has caught up, and so has all of the topic that is left."""
        client = self.client()
        for _ in range(4):
            await self._read(client, client.random.choice(list(self.ledger.acknowledged)))
        await self._check_new_replica(client)

    async def _check_new_replica(self, client):
        def partition():
            return self.world.observer.image.topics[TOPIC].partitions[0]

        async def move_to(node_ids):
            while sorted(partition().isr) != sorted(node_ids) or self.world.observer.unsettled():
                await requests.reassign(client, TOPIC, 0, node_ids)
                await sleep(self.world.clock, 100)

        others = [each for each in partition().replicas if each != partition().leader]
        if len(others) < 2:
            return
        node = self.world.machine(others[-1]).node
        traffic = node.replicas.get(TOPIC, 0).traffic
        leader = self.world.machine(partition().leader)
        await move_to([leader.id, *others[:-1]])
        before = traffic.replicated_bytes
        await self.write(client, b"the tail")
        tail = leader.node.replicas.get(TOPIC, 0).log.size
        await move_to([leader.id, *others])
        after = node.replicas.get(TOPIC, 0).traffic
        copied = after.replicated_bytes - (before if after is traffic else 0)
        Invariant.A_NEW_REPLICA_COPIES_ONLY_THE_TAIL.require(
            copied <= tail, f"n{others[-1]} copied {copied} bytes, and the tail has {tail}"
        )
