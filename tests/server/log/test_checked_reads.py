"""Whatever bit is flipped, a reader gets the batches that were written, or an error."""

import pytest

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.fetch import PartitionData
from millweir.server.log.segment import DamagedSegment, Segment
from millweir.server.log.span import WINDOW
from millweir.server.node.fetch.checks import Checks, Read
from millweir.server.node.storage.checked_reads import read_sound
from millweir.server.node.storage.cold_reads import offset_for_timestamp
from millweir.server.tasks import spawn
from tests.server.log.test_damage import filled, flip, flips, scrub
from tests.support.compaction import CompactedRig
from tests.support.logs import DIRECTORY, Rig, as_bytes, stored_batches, stored_values
from tests.system.simulation.disk import SimFile


def finish(rig, coroutine):
    task = spawn(rig.clock, coroutine)
    task.then(lambda _: None)
    rig.world.run_until(lambda: task.done, 10_000, "the read")
    return task.result()


def read(rig, offset, size):
    try:
        return finish(rig, read_sound(rig.disk, rig.log, offset, size, 24, min_one=True))
    except (KafkaError, DamagedSegment):
        return None


@pytest.mark.parametrize("batch", [0, 5, 7, 11])
def test_no_flipped_bit_is_read_or_stepped_over_and_the_scrub_hears_of_it(batch):
    rig, alarms = filled(), []
    rig.log.on_damage = lambda: alarms.append(True)
    batches = [data for _, data in stored_batches(rig.log)]
    place = batch // 4 * 8, batch % 4 * 83
    for at, bit in flips(1):
        flip(rig, place[0], place[1] + at, bit)
        for offset in range(max(2 * batch - 2, 0), min(2 * batch + 4, 24)):
            for size in 0, 1000:
                alarms.clear()
                data = read(rig, offset, size)
                due = b"".join(batches[offset // 2 :])
                assert alarms if data is None else data and due.startswith(data), (at, bit, offset)
                assert data is None or offset // 2 != batch, (at, bit, offset)
        flip(rig, place[0], place[1] + at, bit)


@pytest.mark.parametrize("batch", [5, 7])
def test_a_search_by_time_is_right_or_refused(batch):
    rig = filled()
    search = offset_for_timestamp(rig.disk, rig.log, 1000 + batch, 24)
    assert finish(rig, search) == (2 * batch, 1000 + batch, 1)
    for at, bit in flips(1):
        flip(rig, 8, batch % 4 * 83 + at, bit)
        with pytest.raises(DamagedSegment):
            finish(rig, offset_for_timestamp(rig.disk, rig.log, 1000 + batch, 24))
        flip(rig, 8, batch % 4 * 83 + at, bit)


def test_a_search_by_time_does_not_pass_records_that_wait_for_repair():
    rig = filled()
    rig.stop("close")
    rig.disk.remove(f"{DIRECTORY}/{8:020}.log")
    with pytest.raises(KafkaError, match="wait for repair"):
        rig.open(clean=True).offset_for_timestamp(1005, 24)


def test_compaction_takes_no_old_record_for_the_latest_because_its_offset_is_damaged():
    rig = CompactedRig()
    for pair in (b"key", b"old"), (b"key", b"new"), (b"other", b"value"):
        rig.put(pair)
    rig.seal()
    flip(rig, 0, 7, 1)
    with pytest.raises(DamagedSegment):
        rig.clean()
    scrub(rig)
    rig.clean()
    assert rig.pairs() == [(b"key", b"new"), (b"other", b"value")]


def test_the_scrub_begins_where_a_reader_waits():
    rig, healthy = filled(), filled()
    flip(rig, 0, 70)
    flip(rig, 16, 70)
    assert read(rig, 16, 0) is None
    assert [hole.first for hole in scrub(rig, healthy.log)] == [16, 0]


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_check_made_ahead_counts_only_while_the_file_is_unchanged(monkeypatch, is_changed):
    def fetch(offset):
        span = rig.log.locate(offset, 0, 2, min_one=True)
        data = PartitionData(records=rig.log.chunk(span))
        finish(rig, checks.apply([Read(data, rig.log, span, 0, 2)]))
        return data

    rig = Rig()
    checks = Checks(rig.clock, rig.disk)
    for _ in range(2):
        rig.append(bytes(WINDOW + 1000))
    rig.settle()
    second = stored_batches(rig.log)[1][1]
    fetch(0)
    rig.world.advance(10)
    if is_changed:
        flip(rig, 0, -100)
        rig.disk.find(f"{DIRECTORY}/{0:020}.log").modified_ms = rig.clock.wall_ms()
        assert fetch(1).error_code == ErrorCode.KAFKA_STORAGE_ERROR
    else:
        monkeypatch.delattr(SimFile, "read_cached")
        assert as_bytes(fetch(1).records) == second


def test_a_checked_slice_knows_its_bytes_when_they_come_from_the_disk_again():
    rig = Rig()
    for _ in range(3):
        rig.append(bytes(2000))
    span = rig.log.locate(1, 0, 3, min_one=True)
    data = PartitionData(records=rig.log.chunk(span))
    finish(rig, Checks(rig.clock, rig.disk).apply([Read(data, rig.log, span, 0, 3)]))
    piece = data.records
    assert piece.is_intact(piece.read())
    for at, bit in flips(1):
        flip(rig, 0, span.position + at, bit)
        assert not piece.is_intact(piece.read()), (at, bit)
        flip(rig, 0, span.position + at, bit)


def test_lost_indexes_are_rebuilt_and_times_are_searched_in_jobs(monkeypatch):
    rig, jobs, plain = filled(), [], Segment.headers
    rig.stop("close")
    for name in rig.names("index"):
        rig.disk.remove(f"{DIRECTORY}/{name}")
    log, run = rig.open(clean=True), rig.disk.run

    def in_job(job):
        jobs.append(job)
        try:
            return job()
        finally:
            jobs.pop()

    def headers(*arguments):
        assert jobs, "a walk on the serving thread"
        return plain(*arguments)

    monkeypatch.setattr(rig.disk, "run", lambda job: run(lambda: in_job(job)))
    monkeypatch.setattr(Segment, "headers", headers)
    assert len(read(rig, 4, 0)) == 83
    assert finish(rig, offset_for_timestamp(rig.disk, log, 1006, 24)) == (12, 1006, 1)


@pytest.mark.parametrize("has_records", [False, True])
def test_somebodys_own_directory_with_a_partitions_name_does_not_go_with_the_log(has_records):
    rig = Rig()
    rig.disk.make_dir(DIRECTORY)
    rig.disk.replace_file(f"{DIRECTORY}/notes.txt", b"mine")
    rig.open(clean=False)
    if has_records:
        rig.append(b"v")
        assert stored_values(rig.log) == [b"v"]
    rig.log.delete()
    rig.settle()
    kept = f"{DIRECTORY}.kept" if has_records else DIRECTORY
    assert (rig.disk.names(""), rig.disk.read_file(f"{kept}/notes.txt")) == ([kept], b"mine")
