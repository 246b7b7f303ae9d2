"""Scenes with a bucket, and what it holds of their partition, as a restore would read it."""

from millweir.history.chain import Page, pieces
from millweir.history.folder import Folder
from millweir.history.piece import aborts_touching
from millweir.protocol.messages import incremental_alter_configs as configs
from millweir.protocol.messages.delete_records import (
    DeleteRecordsPartition,
    DeleteRecordsRequest,
    DeleteRecordsTopic,
)
from millweir.records.build import Record, build_batch
from millweir.records.read import read_records, visible_batches
from millweir.server.tasks import sleep
from tests.system.simulation import objects, requests, stage
from tests.system.simulation.stage import TOPIC

LAG_MS = 400
DELAY_MS = 500
SETTINGS = {
    "remote.storage.url": objects.URL,
    "remote.storage.max.lag.ms": str(LAG_MS),
    "remote.storage.piece.bytes": "2048",
    "remote.storage.delete.delay.ms": str(DELAY_MS),
    "log.retention.check.interval.ms": "200",
    "log.segment.bytes": str(1 << 30),
}
TIERED = {"remote.storage.enable": "true", "local.retention.ms": "100"}


def play(scene, *, layout="abcd", seed=0, settings=None):
    """Run the coroutine `scene(stage, shelf)`."""
    settings = SETTINGS | (settings or {})
    stage.play(lambda at: scene(at, Shelf(at)), layout=layout, seed=seed, settings=settings)


class Shelf:
    def __init__(self, stage):
        self._stage = stage
        self.objects = stage.world.objects
        self.written = []
        self._topic_id = None

    @property
    def folder(self):
        self._topic_id = self._topic_id or self._stage.world.observer.image.topics[TOPIC].id
        return Folder(self.objects.bucket, self._topic_id, 0)

    @property
    def manifest(self):
        stored = self.folder.manifest()
        return stored and stored.manifest

    @property
    def end(self):
        return self.manifest.end if self.manifest else 0

    def pieces(self):
        return list(pieces(self.manifest.chain, self.folder.page))

    def records(self):
        """The committed ones, from the manifest's start."""
        folder, start, found = self.folder, self.manifest.start, []
        for piece in self.pieces():
            index = folder.piece_index(piece)
            data = bytes(folder.batches(piece, index.blocks))
            aborted = [each[:2] for each in aborts_touching(piece, index, piece.first, piece.end)]
            for position, header, is_visible in visible_batches(data, aborted):
                found += read_records(data, position, header) if is_visible else []
        return [record for record in found if record.offset >= start]

    def values(self):
        return [record.value for record in self.records()]

    def names(self):
        return {
            each.key.rpartition("/")[2] for each in self.objects.bucket.list(self.folder.directory)
        }

    def orphans(self):
        def named(chain):
            for entry in chain:
                yield entry.name
                yield from named(self.folder.page(entry)) if isinstance(entry, Page) else ()

        return self.names() - {"manifest", *named(self.manifest.chain)}

    async def write(self, count, size=100, pause_ms=0):
        """A batch for each value, sent until it is acknowledged."""
        for _ in range(count):
            value = b"%d " % len(self.written) + b"x" * size
            await self.append(build_batch([Record(None, value)], timestamp=self.now_ms))
            self.written.append(value)
            await self.wait(pause_ms)

    async def append(self, batch):
        return await requests.append(self._stage.client, TOPIC, 0, bytes(batch))

    @property
    def now_ms(self):
        return self._stage.world.clock.wall_ms()

    def wait(self, duration_ms):
        return sleep(self._stage.world.clock, duration_ms)

    async def until(self, condition):
        while not condition():
            await self.wait(20)

    async def until_stored(self):
        end, _ = await requests.offset_at(self._stage.client, TOPIC, 0, requests.LATEST)
        await self.until(lambda: self.end >= end)

    async def alter(self, values):
        """The error's message, or None."""
        edits = [configs.AlterableConfig(name, 0, value) for name, value in values.items()]
        request = configs.IncrementalAlterConfigsRequest(
            [configs.AlterConfigsResource(2, TOPIC, edits)]
        )
        response = await self._stage.client.send(self._stage.controller.id, request, 1)
        return response.responses[0].error_message

    async def delete_before(self, offset):
        topics = [DeleteRecordsTopic(TOPIC, [DeleteRecordsPartition(0, offset)])]
        leader = self._stage.partition.leader
        response = await self._stage.client.send(leader, DeleteRecordsRequest(topics, 1000), 2)
        assert response.topics[0].partitions[0].error_code == 0

    def logged(self, text):
        return [line for line in self._stage.world.trace.lines if text in line]
