"""Rolling, retention, a torn tail and a full disk, each at its boundary."""

import errno
from contextlib import suppress

import pytest

from tests.support.logs import DIRECTORY, Rig, stored_batches, stored_values
from tests.system.simulation.disk import Interrupted

SIZE = 70
"""Of a batch of one record with a value of one byte."""


def bases(rig):
    return [int(name[:20]) for name in rig.names(".log")]


def filled(count, **config):
    rig = Rig(**config)
    for _ in range(count):
        rig.append(b"v")
    assert rig.log.size == count * SIZE
    return rig


@pytest.mark.parametrize(("room", "starts"), [(2 * SIZE, [0, 2, 4]), (2 * SIZE - 1, range(5))])
def test_a_segment_rolls_before_it_would_pass_segment_bytes(room, starts):
    assert bases(filled(5, segment_bytes=room)) == list(starts)


def test_a_segment_rolls_by_age_with_or_without_a_new_record():
    rig = filled(1, segment_ms=5000)
    rig.world.advance(5000)
    rig.append(b"v")
    assert bases(rig) == [0]
    rig.world.advance(1)
    rig.append(b"v")
    rig.world.advance(5001)
    rig.log.maintain(3)
    assert bases(rig) == [0, 2, 3]


def test_retention_by_time_takes_whole_segments_once_they_are_committed():
    rig = filled(4, segment_bytes=2 * SIZE, retention_ms=5000)
    rig.world.advance(5000)
    rig.append(b"v")
    rig.log.maintain(5)
    assert rig.log.start_offset == 0
    rig.world.advance(1)
    rig.log.maintain(3)
    assert rig.log.start_offset == 2
    rig.log.maintain(5)
    rig.settle()
    assert (bases(rig), rig.restart("power_loss").start_offset) == ([4], 4)


@pytest.mark.parametrize(("limit", "start"), [(-1, 0), (3 * SIZE + 1, 0), (3 * SIZE, 2), (0, 5)])
def test_retention_by_size_keeps_at_least_retention_bytes(limit, start):
    rig = filled(5, segment_bytes=2 * SIZE, retention_bytes=limit)
    rig.log.maintain(5)
    assert (rig.log.start_offset, rig.append(b"v").base_offset) == (start, 5)


@pytest.mark.parametrize("padding", [b"", bytes(200), b"\xff" * 200])
def test_a_tail_that_is_torn_at_any_byte_is_cut_to_whole_batches(padding):
    for kept in range(SIZE, 3 * SIZE - 1):
        rig = filled(3)
        rig.stop("crash")
        rig.overwrite(rig.names(".log")[0], lambda data, kept=kept: data[:kept] + padding)
        whole = kept // SIZE + (padding[:1] == b"\0" and kept == 2 * SIZE - 1)
        assert rig.open(clean=False).end_offset == whole
        assert rig.append(b"next").base_offset == whole
        assert stored_values(rig.restart("crash")) == [b"v"] * whole + [b"next"]


@pytest.mark.parametrize("steps", range(1, 12))
def test_a_producer_outlives_its_records_after_a_crash_at_any_step_of_a_roll(steps):
    rig = Rig()
    rig.send(7, 0, transactional=True)
    rig.settle()
    rig.disk.fuse = steps
    with suppress(Interrupted):
        rig.log.roll()
    rig.disk.fuse = None
    log = rig.restart("crash")
    log.roll()
    rig.append(b"kept")
    rig.append(b"cut")
    log.advance_start(1)
    rig.settle()
    log.truncate_to(2)  # Only the snapshot at the start can tell of the producer now.
    assert log.producers.is_in_transaction(7, 0)
    assert rig.send(7, 0, transactional=True).duplicate


def test_a_snapshot_from_before_the_start_reopens_no_transaction():
    rig, stale = Rig(), f"{DIRECTORY}/{1:020}.snapshot"
    rig.send(7, 0, transactional=True)
    log = rig.restart("close")
    while_open = rig.disk.read_file(stale)
    rig.end_transaction(7, commit=True)
    log.roll()
    rig.append(b"v")
    log.advance_start(2)
    rig.settle()
    # A power loss can undo the removal of one snapshot, and tear those that were written since.
    for name in rig.names(".snapshot"):
        rig.overwrite(name, lambda data: data[:5])
    rig.disk.replace_file(stale, while_open)
    assert rig.restart("crash").first_unstable_offset(3) == 3


def test_a_merged_segment_is_not_taken_for_one_that_retention_let_go():
    rig, leftover = filled(4, segment_bytes=SIZE), f"{DIRECTORY}/{1:020}.log"
    rig.settle()
    unmerged, rewrite = rig.disk.read_file(leftover), rig.log.rewrite(rig.log.sealed_segments())
    for _, data in stored_batches(rig.log)[:3]:
        rewrite.append(data)
    rewrite.seal()
    rig.log.swap(rewrite)
    rig.log.advance_start(2)
    rig.settle()
    rig.disk.replace_file(leftover, unmerged)  # A power loss undid one removal of the two.
    assert stored_values(rig.restart("crash")) == [b"v", b"v"]
    assert bases(rig) == [0, 3]


def test_a_full_disk_refuses_writes_and_still_serves_reads_restarts_and_retention():
    rig = filled(6, segment_bytes=2 * SIZE, retention_ms=5000)
    rig.settle()
    total, free = rig.disk.space()
    rig.disk.capacity = total - free
    for how in ("close", "crash"):
        with pytest.raises(OSError, match=str(errno.ENOSPC)):
            rig.append(bytes(60))
        assert stored_values(rig.restart(how)) == [b"v"] * 6
    rig.world.advance(5001)
    rig.log.maintain(4)
    rig.settle()
    assert rig.append(b"v").base_offset == 6


def test_after_a_failed_fsync_the_log_never_syncs_again():
    rig = filled(1)
    rig.settle()
    rig.append(b"v")
    rig.disk.fail_syncs = True
    first = rig.log.flush()
    rig.settle()
    rig.disk.fail_syncs = False
    second = rig.log.flush()
    rig.settle()
    assert first.error.errno == second.error.errno == errno.EIO
    assert rig.log.flushed_offset == 1
    assert rig.disk.find(f"{DIRECTORY}/{rig.names('.log')[0]}").safe == SIZE


@pytest.mark.parametrize("seed", range(8))
def test_a_cut_that_a_crash_left_unsynced_is_not_undone_by_a_later_power_loss(seed):
    rig = Rig(seed)
    rig.append(b"v")
    rig.restart("close")
    rig.append(b"cut")
    rig.log.flush()
    rig.settle()
    rig.log.active_segment.file.truncate(SIZE)  # as far as `truncate_to` came
    assert stored_values(rig.restart("crash")) == [b"v"]
    assert stored_values(rig.restart("power_loss")) == [b"v"]


@pytest.mark.parametrize("seed", range(8))
def test_a_swap_just_before_a_close_outlasts_a_later_power_loss(seed):
    rig = Rig(seed, segment_bytes=2 * SIZE)
    for value in (b"a", b"b", b"c"):
        rig.append(value)
    rig.log.flush()
    rig.settle()
    rewrite = rig.log.rewrite(rig.log.sealed_segments())
    rewrite.append(stored_batches(rig.log)[1][1])
    rewrite.seal()
    rig.log.swap(rewrite)
    assert stored_values(rig.restart("close")) == [b"b", b"c"]
    assert stored_values(rig.restart("power_loss")) == [b"b", b"c"]


def test_a_log_that_has_no_room_to_start_over_claims_no_offset_that_a_restart_would_forget():
    rig = filled(6)
    rig.disk.capacity = 0
    with pytest.raises(OSError, match=str(errno.ENOSPC)):
        rig.log.restart_at(40)
    rig.disk.capacity = None
    claimed = rig.log.end_offset
    assert rig.restart("close").end_offset == claimed
    rig.log.restart_at(40)
    assert rig.restart("power_loss").end_offset == 40
