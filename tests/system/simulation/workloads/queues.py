"""Workers of a share group that accept, release, reject and sit on records, or die with them."""

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages import describe_share_group_offsets as offsets
from millweir.protocol.messages import incremental_alter_configs as configs
from millweir.protocol.messages import share_acknowledge, share_fetch
from millweir.protocol.messages.share_group_heartbeat import ShareGroupHeartbeatRequest
from millweir.records.batch import headers
from millweir.records.build import Record, build_batch
from millweir.records.read import read_records
from tests.system.simulation import requests
from tests.system.simulation.requests import NONE
from tests.system.simulation.violation import Invariant
from tests.system.simulation.workloads import Workload

TOPIC, DEAD_LETTERS, GROUP = "jobs", "dlq.jobs", "workers"
ACCEPT, RELEASE, REJECT = 1, 2, 3
LIMIT = 4
GROUP_SETTINGS = {
    "share.auto.offset.reset": "earliest",
    "errors.deadletterqueue.topic.name": DEAD_LETTERS,
    "errors.deadletterqueue.copy.record.enable": "true",
}
NO_SESSION = (ErrorCode.SHARE_SESSION_NOT_FOUND, ErrorCode.INVALID_SHARE_SESSION_EPOCH)


class Queues(Workload):
    share = 0.2

    def configure(self):
        self.settings |= requests.SMALL_OFFSETS_TOPIC | {
            "group.share.record.lock.duration.ms": "1000",
            "group.share.min.record.lock.duration.ms": "1000",
            "group.share.delivery.count.limit": str(LIMIT),
        }
        self._partitions = self.random.randint(1, 2)
        self._deliveries = set()
        self._accepted = set()
        """Those that a worker tried to accept, whether or not it heard back."""
        self._given_up = set()
        """Those that a worker tried to reject."""
        self._settled_at = {}

    async def prepare(self):
        client = self.client()
        await requests.create_topic(client, TOPIC, self._partitions)
        accepts = {"errors.deadletterqueue.group.enable": "true"}
        await requests.create_topic(client, DEAD_LETTERS, 1, accepts)
        entries = [configs.AlterableConfig(name, 0, v) for name, v in GROUP_SETTINGS.items()]
        resource = configs.AlterConfigsResource(32, GROUP, entries)
        request = configs.IncrementalAlterConfigsRequest([resource])
        response = await client.send(client.any_node(), request, 1)
        assert response.responses[0].error_code == NONE
        while self.world.observer.unsettled():
            await client.back_off()
        await self._ask_coordinator(
            client, ShareGroupHeartbeatRequest(GROUP, "w", 0, None, [TOPIC])
        )

    async def work(self):
        workers = (_Worker(self, number % self._partitions) for number in range(3))
        await self.together(self._produce(), *(worker.run(self.rounds()) for worker in workers))

    async def check(self):
        client = self.client()
        workers = [_Worker(self, index) for index in range(self._partitions)]
        while await self._lag(client):
            await self.together(*(worker.run(range(3)) for worker in workers))
        letters = {
            (int(facts["__dlq.errors.partition"]), int(facts["__dlq.errors.offset"])): letter
            for letter in await requests.read_all(client, DEAD_LETTERS, 0)
            if (facts := dict(letter.headers))
        }
        for index in range(self._partitions):
            for record in await requests.read_all(client, TOPIC, index):
                self._check_fate((index, record.offset), record, letters)

    def _check_fate(self, place, record, letters):
        letter = letters.get(place)
        if letter is None:
            is_right = place in self._accepted
        else:
            deliveries = int(dict(letter.headers)["__dlq.errors.delivery.count"])
            has_cause = place in self._given_up or deliveries == LIMIT
            is_right = has_cause and letter.value == record.value
        Invariant.EVERY_RECORD_IS_ACCEPTED_OR_A_DEAD_LETTER.require(
            is_right, f"{TOPIC} has {record.value} at {place}, and its dead letter is {letter}"
        )

    def note_delivery(self, place, count, asked_at):
        Invariant.A_SETTLED_RECORD_IS_NEVER_DELIVERED_AGAIN.require(
            self._settled_at.get(place, asked_at) >= asked_at,
            f"{place} was settled at {self._settled_at.get(place)}, and delivered after {asked_at}",
        )
        # A last attempt is repeated if its leader is lost, since it may not have been made.
        Invariant.DELIVERIES_ARE_COUNTED_AND_LIMITED.require(
            count == LIMIT or (count < LIMIT and (place, count) not in self._deliveries),
            f"{place} came again as delivery {count}",
        )
        self._deliveries.add((place, count))

    def note_acknowledged(self, place, kind):
        if kind != RELEASE:
            (self._accepted if kind == ACCEPT else self._given_up).add(place)

    def note_confirmed(self, place, kind):
        if kind != RELEASE:
            self._settled_at.setdefault(place, self.world.clock.now)

    async def _produce(self):
        client = self.client()
        for number in self.rounds():
            kinds = client.random.choices((b"good", b"bad", b"poison"), (8, 1, 1), k=number % 3 + 1)
            records = [Record(None, b"%s %d" % (kind, number)) for kind in kinds]
            batch = bytes(build_batch(records, timestamp=self.world.clock.wall_ms()))
            await requests.append(client, TOPIC, number % self._partitions, batch)
            await client.rest()

    async def _lag(self, client):
        wanted = [offsets.DescribeShareGroupOffsetsRequestGroup(GROUP, None)]
        request = offsets.DescribeShareGroupOffsetsRequest(wanted)
        group = await self._ask_coordinator(client, request, lambda reply: reply.groups[0])
        return any(partition.lag for partition in group.topics[0].partitions)

    async def _ask_coordinator(self, client, request, part=lambda reply: reply):
        while True:
            response = await client.send(await client.coordinator(GROUP), request, 1)
            if await client.accepts(response and part(response).error_code, NONE):
                return part(response)


class _Worker:
    def __init__(self, workload, index):
        self._workload = workload
        self._client = workload.client()
        self._index = index
        self._topic_id = workload.world.observer.image.topics[TOPIC].id
        self._leader = None
        self._epoch = 0

    async def run(self, rounds):
        client = self._client
        for _ in rounds:
            held = await self._fetch()
            await client.rest(300)
            fate = client.random.random()
            if fate < 0.05:
                client.disconnect()
            elif fate < 0.1:
                continue  # Its locks run out.
            elif held:
                await self._acknowledge(
                    {offset: self._acknowledge_type(v) for offset, v in held.items()}
                )

    def _acknowledge_type(self, value):
        if value.startswith(b"good"):
            return RELEASE if self._client.random.random() < 0.15 else ACCEPT
        return REJECT if value.startswith(b"bad") else RELEASE

    async def _fetch(self):
        client, random = self._client, self._client.random
        leader, _ = await client.leader(TOPIC, self._index)
        if leader != self._leader:
            self._leader, self._epoch = leader, 0
        request = share_fetch.ShareFetchRequest(
            max_wait_ms=200,
            min_bytes=1,
            max_records=random.choice((1, 3, 100)),
            share_acquire_mode=random.randrange(2),
            topics=[
                share_fetch.FetchTopic(self._topic_id, [share_fetch.FetchPartition(self._index)])
            ],
        )
        asked_at = client.world.clock.now
        result = await self._send(request)
        if result is None:
            return {}
        data, held = result.records or b"", {}
        values = {
            record.offset: record.value
            for position, header in headers(data)
            for record in read_records(data, position, header)
        }
        for run in result.acquired_records:
            for offset in range(run.first_offset, run.last_offset + 1):
                self._workload.note_delivery((self._index, offset), run.delivery_count, asked_at)
                held[offset] = values[offset]
        return held

    async def _acknowledge(self, types):
        batches = []
        for offset, kind in sorted(types.items()):
            self._workload.note_acknowledged((self._index, offset), kind)
            batches.append(share_acknowledge.AcknowledgementBatch(offset, offset, [kind]))
        partitions = [share_acknowledge.AcknowledgePartition(self._index, batches)]
        topics = [share_acknowledge.AcknowledgeTopic(self._topic_id, partitions)]
        result = await self._send(share_acknowledge.ShareAcknowledgeRequest(topics=topics))
        if result is not None and result.error_code == NONE:
            for offset, kind in types.items():
                self._workload.note_confirmed((self._index, offset), kind)

    async def _send(self, request):
        """The partition's part of the reply, or None if there is none to use."""
        client = self._client
        request.group_id, request.member_id = GROUP, client.name
        request.share_session_epoch = self._epoch
        response = await client.send(self._leader, request, 2)
        if response is None or response.error_code:
            self._epoch = 0
            await client.accepts(response and response.error_code, *NO_SESSION)
            return None
        self._epoch += 1
        result = response.responses[0].partitions[0]
        usable = await client.accepts(result.error_code, NONE, ErrorCode.INVALID_RECORD_STATE)
        return result if usable else None
