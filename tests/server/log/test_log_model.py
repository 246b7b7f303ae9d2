"""Random histories of one log, checked against a list of batches that needs no index.

The process dies between operations and inside them, recovery included, with and without power.
"""

from random import Random

import pytest

from millweir.records.batch import HEADER_SIZE, assemble, headers, read_header
from millweir.records.read import read_marker, read_records
from tests.support.logs import Rig, as_bytes, stored_batches
from tests.system.simulation.disk import Interrupted


class History:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.rig = Rig(
            seed,
            segment_bytes=random.choice([700, 2000, 50_000]),
            index_interval_bytes=random.choice([0, 150, 4096]),
            retention_bytes=random.choice([-1, 4000]),
        )
        self.batches = []  # (header, bytes) of all that the log holds or held before its start
        self.alternative = None  # what it holds if a swap that is not yet durable was lost
        self.durable_end = 0
        self.lowest_start = self.highest_start = 0
        self.cuts = 0
        # Of records before the start only snapshots tell, and some faults may cost those.
        self.exact_producers = True

    @property
    def log(self):
        return self.rig.log

    def run(self, steps):
        actions = {
            self.append: 12,
            self.send: 12,
            self.end_transaction: 5,
            self.new_epoch: 2,
            self.flush: 3,
            self.wait: 8,
            self.truncate: 1.5,
            self.advance_start: 0.7,
            self.maintain: 1,
            self.compact: 1,
            self.restart: 2,
            self.fill_disk: 0.5,
            self.light_fuse: 1.5,
            self.check: 3,
        }
        for _ in range(steps):
            try:
                self.random.choices(list(actions), actions.values())[0]()
            except Interrupted:
                self.recover(self.random.choice(["crash", "power_loss"]))
        self.rig.disk.fuse = None
        self.check()

    # Operations

    def write(self, append):
        try:
            appended = append()
        except OSError:
            assert self.rig.disk.capacity is not None
            return
        data = as_bytes(self.log.read(appended.base_offset, 0, self.log.end_offset, min_one=True))
        assert not appended.duplicate
        self.batches.append((read_header(data), data))
        if self.alternative is not None:
            self.alternative.append(self.batches[-1])

    def values(self):
        random = self.random
        return [random.randbytes(random.randint(0, 90)) for _ in range(random.randint(1, 4))]

    def append(self):
        timestamp = self.rig.clock.wall_ms() + self.random.randint(-30, 30)
        self.write(lambda: self.rig.append(*self.values(), timestamp=timestamp))

    def send(self):
        producer_id = self.random.randint(1, 4)
        known = self.log.producers.get(producer_id)
        sequence = known.last_sequence + 1 if known else 0
        values, transactional = self.values(), producer_id > 1
        self.write(
            lambda: self.rig.send(producer_id, sequence, *values, transactional=transactional)
        )

    def end_transaction(self):
        producer_id, commit = self.random.randint(2, 4), self.random.random() < 0.5
        self.write(lambda: self.rig.end_transaction(producer_id, commit=commit))

    def new_epoch(self):
        self.rig.epoch += 1
        self.log.start_epoch(self.rig.epoch)

    def flush(self):
        covered, start, log = self.batches[-1:], self.log.start_offset, self.log
        cuts = self.cuts

        def done(flush):
            flush.result()
            if covered and cuts == self.cuts:
                assert log.flushed_offset > covered[0][0].last_offset
                self.durable_end = max(self.durable_end, covered[0][0].last_offset + 1)
                self.lowest_start = max(self.lowest_start, start)

        self.log.flush().then(done)

    def wait(self):
        self.rig.world.advance(self.random.choice([0, 1, 3, 20]))

    def truncate(self):
        log = self.log
        offset = max(log.start_offset, log.end_offset - self.random.choice([1, 3, 10, 60]))
        kept = [each for each in self.batches if each[0].last_offset < offset]
        end = kept[-1][0].last_offset + 1 if kept else 0
        self.cuts += 1
        self.durable_end = min(self.durable_end, end)
        if starts_over := end < log.start_offset:
            self.lowest_start, self.durable_end, self.exact_producers = 0, 0, False
        try:
            log.truncate_to(offset)
        except OSError:
            # Starting over needs room for a directory. The records must be gone all the same.
            assert self.rig.disk.capacity is not None and starts_over
            kept, end = [], 0
        assert log.end_offset == max(end, log.start_offset)
        if self.alternative is not None:
            self.alternative = [each for each in self.alternative if each[0].last_offset < end]
        self.batches = kept
        self.rig.epoch += 1

    def advance_start(self):
        offset = self.random.randint(self.log.start_offset, self.log.end_offset)
        self.highest_start = max(self.highest_start, offset)
        self.log.advance_start(offset)
        assert self.log.start_offset == offset

    def maintain(self):
        before, self.highest_start = self.highest_start, self.log.end_offset
        self.log.maintain(self.log.end_offset)
        self.highest_start = max(before, self.log.start_offset)

    def compact(self):
        sealed = self.log.sealed_segments()
        if not sealed or self.alternative is not None or self.rig.disk.capacity is not None:
            return
        first = self.random.randrange(len(sealed))
        group = sealed[first : first + self.random.randint(1, 3)]
        base, end = group[0].base, group[-1].end
        rewrite, after = self.log.rewrite(group), []
        for header, data in self.batches:
            inside = base <= header.base_offset < end
            if inside and header.producer_id < 0 and self.random.random() < 0.7:
                if header.last_offset + 1 < end:
                    continue
                data = bytes(assemble(header._replace(count=0, max_timestamp=-1), b""))
            after.append((read_header(data), data))
            if inside:
                rewrite.append(data)
        rewrite.seal()
        self.exact_producers = False
        self.batches, self.alternative = after, self.batches
        self.log.swap(rewrite).then(lambda _: setattr(self, "alternative", None))

    def fill_disk(self):
        disk, self.exact_producers = self.rig.disk, False
        used = disk.space()[0] - disk.space()[1]
        disk.capacity = used + self.random.randint(0, 300) if disk.capacity is None else None

    def light_fuse(self):
        self.rig.disk.fuse = self.random.randint(1, 25)

    def restart(self):
        self.recover(self.random.choice(["close", "crash", "power_loss", "power_loss"]))

    def recover(self, how):
        lost_power = False
        while True:
            lost_power |= how == "power_loss"
            try:
                self.rig.stop(how)
                self.rig.disk.fuse = self.random.choice([None, None, self.random.randint(1, 12)])
                self.rig.open(clean=how == "close")
                break
            except Interrupted:
                how = self.random.choice(["crash", "power_loss"])
        self.rig.disk.fuse = None
        log = self.log
        assert log.end_offset >= self.durable_end, "flushed records were lost"
        assert self.lowest_start <= log.start_offset <= self.highest_start
        assert log.flushed_offset == log.end_offset
        if self.alternative is not None and stored_batches(log) != self.visible(log.end_offset):
            self.batches = self.alternative
        self.alternative = None
        self.batches = [each for each in self.batches if each[0].last_offset < log.end_offset]
        # Without power, the snapshot at the start may go while the segments before it are retired.
        self.exact_producers &= not (lost_power and log.start_offset)
        self.durable_end, self.lowest_start = log.end_offset, log.start_offset
        self.rig.epoch += 1
        self.check()

    # The oracle

    def visible(self, limit):
        start = self.log.start_offset
        return [each for each in self.batches if start <= each[0].last_offset < limit]

    def check(self):
        log = self.log
        assert stored_batches(log) == self.visible(1 << 62)
        for _ in range(3):
            offset = self.random.randint(log.start_offset, log.end_offset)
            limit = self.random.choice(
                [log.end_offset, self.random.randint(offset, log.end_offset)]
            )
            self.check_read(offset, limit)
            self.check_timestamps(limit)
        for header, _ in self.visible(1 << 62)[-20:]:
            assert log.epoch_at(header.last_offset) == header.leader_epoch
        if log.start_offset == 0 or self.exact_producers:
            self.check_producers()

    def check_read(self, offset, limit):
        max_bytes, min_one = self.random.choice([0, 200, 900, 10**6]), self.random.random() < 0.5
        got = as_bytes(self.log.read(offset, max_bytes, limit, min_one=min_one))
        due = [data for header, data in self.visible(limit) if header.last_offset >= offset]
        count = len(list(headers(got)))
        assert got == b"".join(due[:count])
        assert len(got) <= max_bytes or (min_one and count == 1)
        assert count or not due or (not min_one and len(due[0]) > max_bytes)

    def check_timestamps(self, limit):
        found = [
            (record.offset, record.timestamp, header.leader_epoch)
            for header, data in self.visible(limit)
            if len(data) > HEADER_SIZE
            for record in read_records(data, 0, header)
            if record.offset >= self.log.start_offset
        ]
        timestamp = self.random.choice(found)[1] + self.random.randint(-1, 1) if found else 5
        first = next((each for each in found if each[1] >= timestamp), None)
        assert self.log.offset_for_timestamp(timestamp, limit) == first
        newest = max(found, key=lambda each: each[1], default=None)
        assert self.log.offset_for_timestamp(None, limit) == newest

    def check_producers(self):
        log, sent, opened, aborted = self.log, {}, {}, []
        for header, data in self.batches:
            if header.is_control:
                first = opened.pop(header.producer_id, None)
                if first is not None and not read_marker(data, 0, header)[0]:
                    aborted.append((header.producer_id, first, header.base_offset))
            elif header.producer_id >= 0:
                sent.setdefault(header.producer_id, []).append(header.last_offset)
                if header.is_transactional:
                    opened.setdefault(header.producer_id, header.base_offset)
        remembered = {pid: [each[2] for each in state.batches] for pid, state in log.producers}
        assert {pid: last for pid, last in remembered.items() if last} == {
            pid: offsets[-5:] for pid, offsets in sent.items()
        }
        stable = max(min(opened.values(), default=log.end_offset), log.start_offset)
        assert log.first_unstable_offset(log.end_offset) == stable
        low = self.random.randint(log.start_offset, log.end_offset)
        high = self.random.randint(low, log.end_offset)
        due = [(pid, first) for pid, first, marker in aborted if first < high and marker >= low]
        assert log.aborted(low, high) == due or low == high


@pytest.mark.parametrize("first_seed", range(0, 100, 50))
def test_a_log_keeps_what_it_flushed_and_invents_nothing(first_seed):
    run_seeds(range(first_seed, first_seed + 50))


@pytest.mark.soak
@pytest.mark.parametrize("first_seed", range(100, 11_000, 500))
def test_many_more_histories(first_seed):
    run_seeds(range(first_seed, first_seed + 500))


def run_seeds(seeds):
    for seed in seeds:
        try:
            History(seed).run(250)
        except Exception as error:
            error.add_note(f"replay with History({seed}).run(250)")
            raise
