"""A log on a simulated disk, and short ways to fill and read it."""

from random import Random

from millweir.records.batch import headers
from millweir.records.build import Record, build_batch, build_marker
from millweir.records.read import read_records
from millweir.server.log.config import LogConfig
from millweir.server.log.log import Log
from tests.system.simulation.clock import SimClock
from tests.system.simulation.disk import SimDisk

DIRECTORY = "orders-0"
TOPIC_ID = b"0123456789abcdef"


def as_bytes(chunk):
    return chunk if isinstance(chunk, bytes) else chunk.read()


def stored_batches(log):
    """Every batch from the log's start, as (header, bytes)."""
    batches, offset = [], log.start_offset
    while offset < log.end_offset:
        data = as_bytes(log.read(offset, 1 << 20, log.end_offset, min_one=True))
        batches += [(header, data[at : at + header.size]) for at, header in headers(data)]
        assert batches[-1][0].last_offset >= offset
        offset = batches[-1][0].last_offset + 1
    return batches


def stored_values(log):
    return [
        record.value
        for header, data in stored_batches(log)
        if not header.is_control
        for record in read_records(data, 0, header)
        if record.offset >= log.start_offset
    ]


class Rig:
    def __init__(self, seed=0, **config):
        self.world = SimClock()
        self.clock = self.world.process()
        self.disk = SimDisk(self.clock, Random(seed))
        self.config = LogConfig(**config)
        self.epoch = 0
        self.open(clean=False)

    def open(self, *, clean, topic_id=TOPIC_ID):
        self.log = Log.open(
            self.disk, self.clock, DIRECTORY, self.config, clean=clean, topic_id=topic_id
        )
        return self.log

    def stop(self, how):
        """End the process by "close", "crash" or "power_loss"."""
        if how == "close":
            self.log.close()
        self.clock.kill()
        self.disk.power_loss() if how == "power_loss" else self.disk.crash()
        self.clock = self.disk.clock = self.world.process()

    def restart(self, how):
        self.stop(how)
        return self.open(clean=how == "close")

    def batch(self, *values, timestamp=None, **producer):
        timestamp = self.clock.wall_ms() if timestamp is None else timestamp
        return build_batch([Record(b"k", v) for v in values], timestamp=timestamp, **producer)

    def append(self, *values, **options):
        batch = self.batch(*values, **options)
        return self.log.append_as_leader(batch, self.epoch, from_client=True)

    def send(self, producer_id, sequence, *values, epoch=0, transactional=False):
        return self.append(
            *(values or [b"v"]),
            producer_id=producer_id,
            producer_epoch=epoch,
            base_sequence=sequence,
            transactional=transactional,
        )

    def end_transaction(self, producer_id, *, commit, epoch=0, coordinator_epoch=0):
        marker = build_marker(producer_id, epoch, coordinator_epoch, commit, self.clock.wall_ms())
        return self.log.append_as_leader(marker, self.epoch, from_client=False)

    def settle(self):
        """Let all background work finish."""
        self.world.advance(1000)

    def names(self, suffix=""):
        return [name for name in self.disk.names(DIRECTORY) if name.endswith(suffix)]

    def overwrite(self, name, change):
        path = f"{DIRECTORY}/{name}"
        self.disk.replace_file(path, change(self.disk.read_file(path)))
