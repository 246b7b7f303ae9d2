"""Tellers that move money exactly once, while they and their brokers die.

A teller's transfers are numbered, and its group's committed offset is the next number. One
transaction writes a debit, a credit and that offset. A teller may abort, stall past its timeout,
or be replaced and go on as a zombie.
"""

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages import add_partitions_to_txn as add_partitions
from millweir.protocol.messages import txn_offset_commit
from millweir.protocol.messages.add_offsets_to_txn import AddOffsetsToTxnRequest
from millweir.protocol.messages.end_txn import EndTxnRequest
from millweir.protocol.messages.init_producer_id import InitProducerIdRequest
from millweir.records.build import Record, build_batch
from millweir.server.tasks import sleep, spawn
from tests.system.simulation import requests
from tests.system.simulation.client import GROUP, TRANSACTION
from tests.system.simulation.requests import LATEST, NONE, READ_COMMITTED
from tests.system.simulation.violation import Invariant
from tests.system.simulation.workloads import Workload

TOPIC = "bank"
SIDES = (0, 1)
TIMEOUT_MS = 2500
ATOMIC = Invariant.TRANSACTIONS_ARE_ATOMIC_AND_HAPPEN_ONCE
FENCED = (ErrorCode.PRODUCER_FENCED, ErrorCode.INVALID_PRODUCER_EPOCH, ErrorCode.INVALID_TXN_STATE)


class _Fenced(Exception):
    pass


class _Session:
    """One life of a teller's process."""

    def __init__(self, client, name, version2):
        self.client = client
        self.name = name
        self.version2 = version2
        self.producer = (-1, -1)
        self.sequences = dict.fromkeys(SIDES, 0)
        self.lost_a_request = False

    async def start(self):
        request = InitProducerIdRequest(self.name, TIMEOUT_MS)
        response = await self._ask(TRANSACTION, request, 4)
        self.producer = (response.producer_id, response.producer_epoch)

    async def write(self, index, value):
        client, (producer_id, epoch) = self.client, self.producer
        if not self.version2:
            topics = [add_partitions.AddPartitionsToTxnTopic(TOPIC, [index])]
            request = add_partitions.AddPartitionsToTxnRequest(
                [], self.name, *self.producer, topics
            )
            await self._ask(TRANSACTION, request, 3, _first_partition_code)
        batch = build_batch(
            [Record(None, value)],
            timestamp=client.world.clock.wall_ms(),
            producer_id=producer_id,
            producer_epoch=epoch,
            base_sequence=self.sequences[index],
            transactional=True,
        )
        request = requests.produce_request(TOPIC, index, bytes(batch), transactional_id=self.name)
        while True:
            leader, _ = await client.leader(TOPIC, index)
            response = await client.send(leader, request, 12 if self.version2 else 9)
            if await self._accepts(requests.produce_result(response)[0]):
                self.sequences[index] += 1
                return

    async def commit_offset(self, offset):
        if not self.version2:
            request = AddOffsetsToTxnRequest(self.name, *self.producer, self.name)
            await self._ask(TRANSACTION, request, 3)
        partitions = [txn_offset_commit.TxnOffsetCommitRequestPartition(0, offset)]
        topics = [txn_offset_commit.TxnOffsetCommitRequestTopic(TOPIC, partitions=partitions)]
        request = txn_offset_commit.TxnOffsetCommitRequest(
            self.name, self.name, *self.producer, topics=topics
        )
        version = 5 if self.version2 else 3
        await self._ask(GROUP, request, version, lambda r: r.topics[0].partitions[0].error_code)

    async def end(self, commit):
        request = EndTxnRequest(self.name, *self.producer, commit)
        response = await self._ask(TRANSACTION, request, 5 if self.version2 else 3)
        if self.version2:
            self.producer = (response.producer_id, response.producer_epoch)
            self.sequences = dict.fromkeys(SIDES, 0)

    async def _ask(self, key_type, request, version, code_of=lambda response: response.error_code):
        while True:
            node_id = await self.client.coordinator(self.name, key_type)
            response = await self.client.send(node_id, request, version)
            if await self._accepts(response and code_of(response)):
                return response

    async def _accepts(self, code):
        self.lost_a_request |= code is None
        if code in FENCED:
            raise _Fenced
        return await self.client.accepts(code, NONE)


def _first_partition_code(response):
    return response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code


class Transactions(Workload):
    def configure(self):
        self.settings |= requests.SMALL_OFFSETS_TOPIC
        self.settings["transaction.state.log.num.partitions"] = "2"
        self.settings["transaction.state.log.segment.bytes"] = "1024"
        self._tellers = {f"teller-{number}": self.random.random() < 0.5 for number in range(2)}
        self._asked_to_commit = set()
        self._committed = set()
        self._seen = {side: {} for side in SIDES}
        self._attempts = 0

    async def prepare(self):
        client = self.client()
        await requests.create_topic(client, TOPIC, len(SIDES))
        await client.coordinator("teller-0", GROUP)
        await client.coordinator("teller-0", TRANSACTION)

    async def work(self):
        await self.together(*map(self._serve, self._tellers), *map(self._audit, SIDES))

    async def _serve(self, name):
        client, session, number, zombies = self.client(), None, 0, []
        while True:
            last_round = self.world.calm
            try:
                if session is None:
                    session = _Session(client, name, self._tellers[name])
                    await session.start()
                    number = await self._next_number(client, name)
                if not last_round and client.random.random() < 0.15:
                    zombies.append(spawn(self.world.clock, self._haunt(session, number)))
                    client, session = self.client(), None
                else:
                    number += await self._transfer(session, number, careful=last_round)
                    if last_round:
                        break
                    # In the older protocol only a new epoch keeps a lost EndTxn from arriving
                    # in the middle of a later transaction.
                    if session.lost_a_request and not session.version2:
                        session = None
            except _Fenced:
                session = None
            await client.rest(300 if session else 30)
        for zombie in zombies:
            await zombie

    async def _next_number(self, client, name):
        position = len(self.world.store.entries)
        return max(await requests.committed_offset(client, name, TOPIC, position), 0)

    async def _haunt(self, session, number):
        try:
            await self._transfer(session, number, careful=False)
        except _Fenced:
            return

    async def _transfer(self, session, number, careful):
        """Returns whether it committed."""
        random = session.client.random
        self._attempts += 1
        value = f"{session.name} {number} {self._attempts}".encode()
        for side in SIDES:
            await session.write(side, value)
            if not careful and random.random() < 0.02:
                await sleep(self.world.clock, random.uniform(0, 1.5 * TIMEOUT_MS))
        await session.commit_offset(number + 1)
        commit = careful or random.random() < 0.75
        if commit:
            self._asked_to_commit.add(value)
        await session.end(commit)
        if commit:
            self._committed.add(value)
        return commit

    async def _audit(self, side):
        client, offset = self.client(), 0
        for _ in self.rounds():
            max_bytes = client.random.choice((100, 1 << 20))
            result = await requests.fetch_from(
                client, TOPIC, side, offset, max_bytes=max_bytes, isolation=READ_COMMITTED
            )
            if result.error_code == NONE:
                records, offset = requests.records_of(result, offset)
                for record in records:
                    ATOMIC.require(
                        record.value in self._asked_to_commit, f"read {record.value} uncommitted"
                    )
                    self._seen[side][record.offset] = record.value
            await client.rest(200)

    async def check(self):
        client = self.client()
        await self._await_stable(client)
        sides = [await requests.read_all(client, TOPIC, side, READ_COMMITTED) for side in SIDES]
        for side, records in zip(SIDES, sides, strict=True):
            final = {record.offset: record.value for record in records}
            ATOMIC.require(self._seen[side].items() <= final.items(), "a commit was taken back")
        debits, credits = ([record.value for record in records] for records in sides)
        ATOMIC.require(sorted(debits) == sorted(credits), f"torn: {set(debits) ^ set(credits)}")
        ATOMIC.require(self._committed <= set(debits), f"lost: {self._committed - set(debits)}")
        ATOMIC.require(set(debits) <= self._asked_to_commit, "an aborted transfer is visible")
        for name in self._tellers:
            numbers = [int(each.split()[1]) for each in debits if each.startswith(name.encode())]
            due = list(range(await self._next_number(client, name)))
            ATOMIC.require(numbers == due, f"{name} made the transfers {numbers} of {len(due)}")

    async def _await_stable(self, client):
        deadline = self.world.clock.now + 4 * TIMEOUT_MS
        for side in SIDES:
            while True:
                end, _ = await requests.offset_at(client, TOPIC, side, LATEST)
                stable, _ = await requests.offset_at(client, TOPIC, side, LATEST, READ_COMMITTED)
                if stable >= end:
                    break
                Invariant.THE_LAST_STABLE_OFFSET_CATCHES_UP.require(
                    self.world.clock.now < deadline,
                    f"{TOPIC}-{side} is stable to {stable} of {end}",
                )
                await sleep(self.world.clock, 100)
