"""Whatever bit is flipped, a reader gets the batches that were written, or an error."""

import pytest

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.fetch import PartitionData
from millweir.server.log.segment import DamagedSegment, Segment
from millweir.server.log.span import WINDOW
from millweir.server.node.fetch.checks import PartitionRead, check_reads
from millweir.server.node.storage.checked_reads import read_sound
from millweir.server.node.storage.cold_reads import offset_for_timestamp
from millweir.server.tasks import spawn
from tests.server.log.test_damage import filled, flip, flips, scrub, segment_name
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


def fetch(rig, offset, size=0):
    span = rig.log.locate(offset, size, rig.log.end_offset, min_one=True)
    data = PartitionData(records=rig.log.chunk(span))
    finish(rig, check_reads(rig.clock, [PartitionRead(data, rig.log, span)]))
    return data


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_batch_is_checked_to_its_end_however_often_it_has_been_read(is_changed):
    rig = Rig()
    for _ in range(2):
        rig.append(bytes(WINDOW + 1000))
    second = stored_batches(rig.log)[1][1]
    assert as_bytes(fetch(rig, 1).records) == second
    if is_changed:
        flip(rig, 0, -100)
        assert fetch(rig, 1).error_code == ErrorCode.KAFKA_STORAGE_ERROR
    else:
        assert as_bytes(fetch(rig, 1).records) == second


def test_fresh_batches_are_sent_unread_and_checked_after_a_restart(monkeypatch):
    rig = Rig()
    rig.disk.vouches = True
    for _ in range(3):
        rig.append(bytes(2000))
    batches = [data for _, data in stored_batches(rig.log)]
    with monkeypatch.context() as patch:
        patch.delattr(SimFile, "peek")
        assert [as_bytes(fetch(rig, offset).records) for offset in range(3)] == batches
    rig.restart("close")
    flip(rig, 0, -100)
    assert fetch(rig, 2).error_code == ErrorCode.KAFKA_STORAGE_ERROR


def test_a_fresh_batch_is_checked_if_the_search_for_it_began_in_older_ones():
    rig = Rig(index_interval_bytes=10_000)
    rig.disk.vouches = True
    rig.append(bytes(2000))
    rig.restart("close")
    rig.append(bytes(2000))
    rig.append(bytes(2000))
    rig.log.roll()
    size = rig.log.size // 3
    # The first batch now seems to reach over the second, so the search ends at the third.
    rig.disk.find(segment_name(0)).data[8:12] = (2 * size - 12).to_bytes(4)
    assert fetch(rig, 1).error_code == ErrorCode.KAFKA_STORAGE_ERROR


@pytest.mark.parametrize("offset", [1, 2])
@pytest.mark.parametrize("is_fresh", [False, True])
def test_a_slice_knows_its_bytes_when_they_come_from_the_disk_again(is_fresh, offset):
    rig = Rig()
    rig.disk.vouches = is_fresh
    for _ in range(3):
        rig.append(bytes(2000))
    piece = fetch(rig, offset).records
    assert piece.is_intact(piece.read())
    for at, bit in flips(1):
        flip(rig, 0, offset * len(piece) + at, bit)
        assert not piece.is_intact(piece.read()), (at, bit)
        flip(rig, 0, offset * len(piece) + at, bit)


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
