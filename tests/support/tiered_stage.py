"""A simulated cluster with a bucket, and a topic whose records leave the disks at once."""

from millweir.protocol.messages import list_offsets
from millweir.records.build import Record, build_batch
from tests.system.simulation import objects, requests
from tests.system.simulation.stage import TOPIC, play

SETTINGS = {
    "remote.storage.url": objects.URL,
    "remote.storage.piece.bytes": "1024",
    "remote.storage.max.lag.ms": "1000",
    "log.segment.bytes": "1024",
    "replica.fetch.max.bytes": "512",
}
TIERED = {"remote.storage.enable": "true", "local.retention.ms": "1"}


def play_tiered(scene, layout="abcd", settings=None):
    play(scene, layout=layout, settings=SETTINGS | (settings or {}))


def value(offset):
    return b"%06d" % offset + bytes(60)


def values(first, end):
    return [value(offset) for offset in range(first, end)]


async def fill(stage, first, end, *, topic=TOPIC, index=0, time_of=None):
    """Two records to a batch."""
    for offset in range(first, end, 2):
        time_ms = time_of(offset) if time_of else stage.world.clock.wall_ms()
        records = [Record(None, each) for each in values(offset, offset + 2)]
        batch = bytes(build_batch(records, timestamp=time_ms))
        assert await requests.append(stage.client, topic, index, batch) == offset
        stage.world.observer.look()


async def until_off_disk(stage, machines, offset, *, topic=TOPIC, index=0):
    logs = [machine.node.replicas.get(topic, index).log for machine in machines]
    await stage.until(lambda: all(log.start_offset >= offset for log in logs))


async def tiered_topic(stage, machines, count=60, configs=None, **options):
    """At least all but its last ten records are only in the bucket."""
    await stage.create(machines, TIERED | (configs or {}))
    await fill(stage, 0, count, **options)
    await until_off_disk(stage, machines, count - 10)


async def fetch_once(stage, machine, offset, max_bytes=1 << 20, **options):
    request = requests.fetch_request(TOPIC, 0, -1, offset, max_bytes, **options)
    return (await stage.client.send(machine.id, request, 12, 10_000)).responses[0].partitions[0]


async def list_offset(stage, machine, timestamp, timeout_ms=5000):
    wanted = [list_offsets.ListOffsetsPartition(0, -1, timestamp)]
    topics = [list_offsets.ListOffsetsTopic(TOPIC, wanted)]
    request = list_offsets.ListOffsetsRequest(-1, 0, topics, timeout_ms)
    return (await stage.client.send(machine.id, request, 11, 10_000)).topics[0].partitions[0]
