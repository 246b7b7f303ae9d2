"""Simulated clusters with a bucket, a workload whose records depend on each other, and restores."""

from millweir.history.point import read_point
from millweir.protocol.messages import offset_commit
from millweir.protocol.names import CONNECTORS_TOPIC, SCHEMAS_TOPIC
from millweir.records.build import Record, build_batch
from millweir.server.node.backup import takeover
from millweir.server.node.backup.restore import Restore
from millweir.server.tasks import sleep
from tests.system.simulation import objects, requests
from tests.system.simulation.client import Client
from tests.system.simulation.workloads import Workload
from tests.system.simulation.world import World

LAG_MS = 800
SETTINGS = {
    "remote.storage.url": objects.URL,
    "remote.storage.max.lag.ms": str(LAG_MS),
    "remote.storage.piece.bytes": "512",
    "remote.storage.delete.delay.ms": "5000",
    "log.cleaner.backoff.ms": "100",
    "offsets.topic.num.partitions": "2",
}
TIERED = {"remote.storage.enable": "true", "local.retention.bytes": 0, "segment.bytes": 1024}
COMPACTED = {"cleanup.policy": "compact", "segment.bytes": 1024, "max.compaction.lag.ms": 100}
KEYS = 3


def new_world(seed, layout=None, workloads=(), **settings):
    return World(seed, layout=layout, workloads=list(workloads), settings=SETTINGS | settings)


def restored(seed, stored, layout, workloads=(), first_nodes=1, **options):
    """A world that is yet to start, on a copy of these objects."""
    world = new_world(f"{seed} restored", layout, workloads)
    world.objects.bucket.objects = dict(stored)
    random = world.random_for("restore")
    world.backup = takeover.take_over(world.objects.bucket, random)
    disks = {each.id: each.disk for each in world.machines[:first_nodes]}
    result = Restore(world.backup, **options).build(disks, world.clock.wall_ms(), random)
    for disk in disks.values():
        disk.power_loss()
    world.store.entries.append(result.metadata)
    return world


def play(world, scene):
    world.run(script=lambda _: scene(Client(world, "actor")))


def point_of(world):
    found = read_point(world.objects.bucket)
    return found and found[0]


async def next_point(world):
    """The point, once it has all that was done before this call."""
    now_ms = world.clock.wall_ms()

    def has_all(machine):
        return machine.serving and (machine.node.backups.partitions.point_ms or 0) > now_ms

    while not any(map(has_all, world.machines)):
        await sleep(world.clock, 20)
    return point_of(world)


async def send(client, topic, value, key=None, index=0):
    batch = build_batch([Record(key, value)], timestamp=client.world.clock.wall_ms())
    return await requests.append(client, topic, index, bytes(batch))


async def values(client, topic, index=0):
    found = await requests.read_all(client, topic, index, requests.READ_COMMITTED)
    return [record.value for record in found]


async def commit(client, group, topic, offset):
    partitions = [offset_commit.OffsetCommitRequestPartition(0, offset)]
    topics = [offset_commit.OffsetCommitRequestTopic(topic, partitions=partitions)]
    request = offset_commit.OffsetCommitRequest(group, topics=topics)
    while True:
        response = await client.send(await client.coordinator(group), request, 8)
        if await client.accepts(response and response.topics[0].partitions[0].error_code, 0):
            return


class Source(Workload):
    """Like a connector: a schema, then an event that needs it, then a position, and a table."""

    def configure(self):
        self.sent = 0

    async def prepare(self):
        client = self.client()
        for topic in (SCHEMAS_TOPIC, CONNECTORS_TOPIC, "table"):
            await requests.create_topic(client, topic, 1, COMPACTED)
        await requests.create_topic(client, "events", 1, TIERED)
        await next_point(self.world)

    async def work(self):
        client = self.client()
        for number in self.rounds():
            text = b"%d" % number
            await send(client, SCHEMAS_TOPIC, text, key=text)
            await send(client, "events", text)
            await send(client, CONNECTORS_TOPIC, text, key=b"position")
            await send(client, "table", text, key=b"%d" % (number % KEYS))
            self.sent = number
            await client.rest(60)


class RestoredSource(Workload):
    """Checks what a `Source` had written, and adds nothing."""

    async def prepare(self):
        client = self.client()
        schemas, events, positions, table = [
            {int(each) for each in await values(client, topic)}
            for topic in (SCHEMAS_TOPIC, "events", CONNECTORS_TOPIC, "table")
        ]
        self.last = max(events, default=0)
        assert events == set(range(1, self.last + 1))
        assert events <= schemas
        if not any(part.stale_ms >= 0 for part in self.world.backup.parts):
            assert positions <= events
            assert max(table, default=0) >= max(positions, default=0) - 1
        newest = max(table, default=0)
        assert table >= set(range(max(newest - KEYS, 0) + 1, newest + 1))
