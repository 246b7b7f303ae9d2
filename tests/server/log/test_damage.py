"""What a disk does to synced bytes is found, costs no other record, and is undone from a copy."""

from random import Random

import pytest

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.records.lost import is_stand_in
from millweir.server.log.holes import Hole
from millweir.server.log.scrub import CopyStatus, ReplicaCopy, Scrub, read_copy
from millweir.server.tasks import spawn
from tests.support.compaction import CompactedRig, committed_records, table_of
from tests.support.logs import DIRECTORY, Rig, as_bytes, stored_batches, stored_values
from tests.system.simulation.disk import Interrupted


def filled(seed=0, batches=12, **config):
    """Two records a batch and four batches a segment, in three leader epochs."""
    rig = Rig(seed, **{"segment_bytes": 400, "index_interval_bytes": 100, **config})
    for number in range(batches):
        rig.epoch = number // 5
        rig.append(b"a%02d" % number, b"b%02d" % number, timestamp=1000 + number)
    rig.log.flush()
    rig.settle()
    return rig


def segment_name(base):
    return f"{DIRECTORY}/{base:020}.log"


def flip(rig, base, position, bit=0):
    rig.disk.find(segment_name(base)).data[position] ^= 1 << bit


def batch_size(rig):
    return stored_batches(rig.log)[0][0].size


def scrub(rig, copy=None, answer=CopyStatus.LACKING):
    """One pass, with another log as the only replica, or else with one answer to everything."""

    async def source(first, end):
        return read_copy(copy, first, end) if copy else ReplicaCopy(answer, end)

    async def no_pause(_):
        pass

    async def run():
        await work.check(no_pause)
        await work.fill_holes()

    work = Scrub(rig.log, source)
    task = spawn(rig.clock, run())
    task.then(lambda _: None)
    rig.world.run_until(lambda: task.done, 1_000_000, "the scrub")
    task.result()
    return work.repaired


def without(values, first, end):
    return values[:first] + values[end:]


def test_a_sound_log_is_only_read():
    rig = filled()
    rig.disk.fuse = 1
    assert (scrub(rig), rig.log.contents.holes) == ([], ())


def flips(every):
    """Each bit of a header, and one bit of each other byte."""
    bits = [(at, bit) for at in range(83) for bit in (range(8) if at < 17 else [at % 8])]
    return bits[::every]


@pytest.mark.parametrize("every", [3, pytest.param(1, marks=pytest.mark.soak)])
@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("batch", [0, 5, 7, 11])
def test_any_flipped_bit_is_repaired_from_a_copy(batch, restart, every):
    healthy = filled()
    expected, size = stored_batches(healthy.log), batch_size(healthy)
    assert size == 83
    for at, bit in flips(every):
        rig = filled()
        if restart:
            rig.stop("close")
        flip(rig, batch // 4 * 8, batch % 4 * size + at, bit)
        if restart:
            rig.open(clean=True)
        repaired = scrub(rig, healthy.log)
        if rig.log.contents.lost_tail:  # a follower fetches that again
            rig.log.append_as_follower(expected[-1][1])
            repaired = [Hole(22, 24)]
        assert repaired == [Hole(2 * batch, 2 * batch + 2)], (at, bit)
        assert stored_batches(rig.log) == expected, (at, bit)


@pytest.mark.parametrize("at", [3, 7, 9, 11, 16, 18, 24, 70])
@pytest.mark.parametrize("lose_caches", [False, True])
def test_with_no_copy_only_the_damaged_batch_is_lost(at, lose_caches):
    rig = filled()
    values = stored_values(rig.log)
    rig.stop("close")
    flip(rig, 8, 83 + at, 2)
    for name in rig.names() if lose_caches else ():
        if not name.endswith((".log", ".metadata")):
            rig.disk.remove(f"{DIRECTORY}/{name}")
    rig.open(clean=True)
    scrub(rig)
    for how in ("crash", "close", "power_loss"):
        assert rig.log.contents.holes == (Hole(10, 12, lost=True),)
        assert stored_values(rig.log) == without(values, 10, 12)
        assert len(rig.disk.read_file(f"{DIRECTORY}/{10:020}.damaged")) == 83
        rig.settle()
        rig.restart(how)
    assert rig.append(b"next").base_offset == 24


def test_a_flipped_bit_in_what_no_checkpoint_covers_is_not_taken_for_a_torn_write():
    rig = filled(batches=3)
    values = stored_values(rig.log)
    rig.stop("crash")
    flip(rig, 0, 83 + 70)
    rig.open(clean=False)
    scrub(rig)
    assert stored_values(rig.log) == without(values, 2, 4)


@pytest.mark.parametrize("how", ["close", "power_loss"])
@pytest.mark.parametrize(("base", "kept"), [(0, None), (8, None), (8, 0), (8, 100)])
def test_readers_wait_at_a_missing_or_cut_segment_until_it_is_copied(base, kept, how):
    rig, healthy = filled(), filled()
    rig.stop(how)
    if kept is None:
        rig.disk.remove(segment_name(base))
    else:
        rig.disk.open(segment_name(base)).truncate(kept)
    log, first = rig.open(clean=how == "close"), base + (2 if kept else 0)
    scrub(rig, answer=CopyStatus.LATER)
    assert (log.contents.holes, log.end_offset) == ((Hole(first, base + 8),), 24)
    with pytest.raises(KafkaError) as refusal:
        log.read(first + 1, 1000, 24, min_one=True)
    assert refusal.value.code == ErrorCode.KAFKA_STORAGE_ERROR
    assert as_bytes(log.read(16, 1000, 24, min_one=True))
    assert scrub(rig, healthy.log) == [Hole(first, base + 8)]
    assert stored_batches(rig.restart("power_loss")) == stored_batches(healthy.log)
    assert rig.log.contents.holes == ()


def test_records_missing_from_the_end_of_a_closed_log_are_named():
    rig = filled()
    rig.stop("close")
    rig.disk.remove(segment_name(16))
    assert rig.open(clean=True).contents.lost_tail == Hole(16, 24, lost=True)


def test_two_replicas_with_overlapping_damage_lose_only_what_both_lost():
    one, two = filled(), filled()
    values = stored_values(one.log)
    for rig, batches in ((one, (0, 1, 2)), (two, (1,))):
        for batch in batches:
            flip(rig, 8, batch * 83 + 70)
    scrub(one, two.log)
    assert not any(hole.lost for hole in one.log.contents.holes)
    scrub(two, answer=CopyStatus.LATER)
    scrub(one, two.log)
    scrub(two, one.log)
    for rig in (one, two):
        assert rig.log.contents.holes == (Hole(10, 12, lost=True),)
        assert stored_values(rig.log) == without(values, 10, 12)


@pytest.mark.parametrize("has_copy", [True, False])
def test_a_transaction_whose_marker_was_in_a_missing_segment_stays_aborted_and_ended(has_copy):
    rig, healthy = Rig(), Rig()
    for each in (rig, healthy):
        each.send(5, 0, b"aborted", transactional=True)
        each.log.roll()
        each.end_transaction(5, commit=False)
        each.log.roll()
        each.append(b"after")
    rig.stop("close")
    rig.disk.remove(segment_name(1))
    log = rig.open(clean=True)
    scrub(rig, healthy.log if has_copy else None)
    assert [record.value for record in committed_records(log)] == [b"after"]
    assert log.first_unstable_offset(3) == 3


@pytest.mark.parametrize("compacted", ["ours", "theirs"])
def test_a_copy_that_is_compacted_further_or_less_gives_the_same_table(compacted):
    rigs = {"ours": CompactedRig(segment_bytes=300), "theirs": CompactedRig(segment_bytes=700)}
    for rig in rigs.values():
        for number in range(20):
            rig.put((b"%d" % (number % 3), b"%d" % number), (b"own %d" % (number // 9), b"x"))
        rig.seal()
    rigs[compacted].clean()
    rig, table = rigs["ours"], table_of(rigs["theirs"].log)
    rig.stop("close")
    rig.disk.remove(segment_name(0))
    rig.open(clean=True)
    assert scrub(rig, rigs["theirs"].log)
    assert table_of(rig.log) == table
    rig.clean()
    assert sorted(rig.pairs()) == sorted(table.items())


@pytest.mark.parametrize("how", ["crash", "power_loss"])
def test_a_crash_at_any_step_of_a_repair_loses_nothing_more(how):
    healthy = filled()
    for step in range(1, 1000):
        rig = filled(step)
        rig.stop("close")
        rig.disk.remove(segment_name(0))
        flip(rig, 8, 83 + 70)
        rig.disk.sync_dir(DIRECTORY)
        rig.disk.sync_file(f"{DIRECTORY}/checkpoint")
        rig.disk.fuse = step
        try:
            rig.open(clean=True)
            scrub(rig, healthy.log)
            break
        except Interrupted:
            rig.restart(how)
        scrub(rig, healthy.log)
        assert stored_batches(rig.log) == stored_batches(healthy.log), step
    assert 30 < step < 999


def test_a_reader_that_meets_a_damaged_header_gets_an_error_and_raises_the_alarm():
    rig, alarms = filled(), []
    rig.log.on_damage = lambda: alarms.append(True)
    flip(rig, 0, 9, 6)
    with pytest.raises(OSError, match="no batch at byte 0"):
        rig.log.read(3, 1000, 24, min_one=True)
    assert alarms


@pytest.mark.parametrize("fault", ["lost", "emptied", "flipped"])
@pytest.mark.parametrize("suffix", [".index", ".timeindex", ".txnindex", ".snapshot", "checkpoint"])
def test_lost_or_damaged_indexes_and_snapshots_are_rebuilt(suffix, fault):
    def answers(log):
        reads = [as_bytes(log.read(at, 100, 30, min_one=True)) for at in range(30)]
        times = [log.offset_for_timestamp(began + at, 30) for at in range(30)]
        producers = {id: [sent[:3] for sent in state.batches] for id, state in log.producers}
        return reads, times, producers, log.aborted_ranges(0, 30), log.end_of_epoch(1)

    def flipped(data):
        at = random.choice([0, 1, random.randrange(len(data))]) if data else 0
        return data[:at] + bytes(byte ^ 2 for byte in data[at : at + 1]) + data[at + 1 :]

    rig, random = Rig(segment_bytes=600, index_interval_bytes=100), Random(suffix)
    began = rig.clock.wall_ms()
    for number in range(15):
        rig.epoch = number // 4
        rig.send(5, number, transactional=True)
        rig.end_transaction(5, commit=number % 2 == 0)
        rig.world.advance(2)
    expected = answers(rig.log)
    rig.stop("close")
    assert rig.names(suffix)
    for name in rig.names(suffix):
        if fault == "lost":
            rig.disk.remove(f"{DIRECTORY}/{name}")
        else:
            rig.overwrite(name, flipped if fault == "flipped" else lambda _: b"")
    assert answers(rig.open(clean=True)) == expected
    assert answers(rig.restart("close")) == expected


def test_a_follower_knows_at_once_which_copied_offsets_are_lost():
    leader, follower = filled(), Rig(1)
    flip(leader, 4 * 2, 70)
    scrub(leader)
    for _, data in stored_batches(leader.log):
        follower.log.append_as_follower(data)
    assert follower.log.contents.next_lost(0) == leader.log.contents.next_lost(8) == range(8, 10)


def test_compaction_keeps_a_loss_for_as_long_as_a_tombstone():
    rig = CompactedRig(delete_retention_ms=10_000)

    def write_and_clean():
        rig.put((b"k", b"old"))
        rig.put((b"k", b"new"))
        rig.seal()
        rig.clean()

    rig.put((b"kept", b"value"))
    rig.put((b"lost", b"value"))
    rig.put((b"gone", b"value"))
    rig.seal()
    flip(rig, 0, batch_size(rig) + 70)
    scrub(rig)
    write_and_clean()
    rig.stop("close")
    rig.open(clean=True)
    assert rig.log.contents.next_lost(0) == range(1, 2)
    assert [h.base_offset for h, _ in stored_batches(rig.log) if is_stand_in(h)] == [1]
    rig.put((b"gone", None))
    write_and_clean()
    rig.world.advance(20_000)
    write_and_clean()
    assert rig.log.contents.lost_offsets == 0
