"""Cleaning a log on the simulated disk, and the table that a reader makes of it."""

from millweir.records.batch import crc_is_right
from millweir.records.build import Record, build_batch
from millweir.records.read import read_records
from millweir.server.log.compaction.cleaner import Cleaner, Limits
from millweir.server.log.compaction.state import CompactionState
from millweir.server.tasks import spawn
from tests.support.logs import Rig, stored_batches


def committed_records(log):
    """What a read_committed consumer gets from the log's start."""
    aborted, records = log.aborted_ranges(log.start_offset, log.end_offset), []
    for header, data in stored_batches(log):
        assert crc_is_right(data, 0, header)
        is_aborted = header.is_transactional and any(
            producer == header.producer_id and first <= header.base_offset <= marker
            for producer, first, marker in aborted
        )
        if not (header.is_control or is_aborted):
            records += read_records(data, 0, header)
    return records


def table_of(log):
    table = {record.key: record.value for record in committed_records(log)}
    return {key: value for key, value in table.items() if value is not None}


class CompactedRig(Rig):
    def __init__(self, seed=0, **config):
        defaults = {"cleanup_policy": ("compact",), "min_cleanable_dirty_ratio": 0.0}
        self.replicas = (1,)
        super().__init__(seed, **defaults | config)

    def open(self, **options):
        self._compaction = CompactionState(self.disk, super().open(**options))
        return self.log

    @property
    def compaction(self):
        self._compaction.refresh(0, self.replicas)
        return self._compaction

    def put(self, *pairs, **options):
        records = [Record(key, value) for key, value in pairs]
        batch = build_batch(records, **{"timestamp": self.clock.wall_ms(), **options})
        return self.log.append_as_leader(batch, self.epoch, from_client=True)

    def seal(self):
        self.log.roll()
        self.settle()

    def plan(self):
        stable = self.log.first_unstable_offset(self.log.end_offset)
        return self.compaction.plan(stable, self.clock.wall_ms())

    def start_clean(self, plan, map_bytes=1 << 16, rate=1e18):
        async def clean():
            limits = Limits(map_bytes, rate)
            outcome = await Cleaner(self.log, self.disk, self.clock, plan, limits, 7).run()
            self.compaction.record(outcome.cleaned, outcome.first_leftover, self.clock.wall_ms())

        task = spawn(self.clock, clean())
        task.then(lambda _: None)
        return task

    def clean(self, **limits):
        """Clean until nothing is due. Returns the number of passes."""
        passes = 0
        while plan := self.plan():
            task = self.start_clean(plan, **limits)
            self.world.run_until(lambda task=task: task.done, 1_000_000, "the clean")
            task.result()
            passes += 1
            assert passes < 100, "the cleaner never comes to rest"
        return passes

    def pairs(self):
        return [(record.key, record.value) for record in committed_records(self.log)]
