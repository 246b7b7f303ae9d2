"""A record ages from its arrival, whatever its timestamp, and wherever its file has been."""

import msgspec
import pytest

from millweir.records.checksum import crc32c
from millweir.server.log import checkpoint
from tests.server.log.test_damage import flip, scrub
from tests.support.compaction import CompactedRig
from tests.support.logs import DIRECTORY, Rig, stored_batches

HOUR_MS = 3_600_000
LONG_AGO = 1_300_000_000_000


def backfilled(**config):
    rig = Rig(retention_ms=HOUR_MS, segment_bytes=140, **config)
    for _ in range(3):
        rig.append(b"v", timestamp=LONG_AGO)
    rig.settle()
    return rig


def start_after(rig, ms):
    rig.world.advance(ms)
    rig.log.maintain(rig.log.end_offset)
    return rig.log.start_offset


def goes_in(rig, ms):
    return (start_after(rig, ms - 10_000), start_after(rig, 20_000)) == (0, rig.log.end_offset)


def set_file_times(rig, time_ms):
    for name in rig.names():
        rig.disk.find(f"{DIRECTORY}/{name}").modified_ms = time_ms


def without_arrivals(data):
    fields = msgspec.msgpack.decode(data[6:])
    del fields["arrivals"]
    body = checkpoint.VERSION.to_bytes(2) + msgspec.msgpack.encode(fields)
    return crc32c(body).to_bytes(4) + body


def test_a_backfill_stays_for_the_retention_time():
    rig = backfilled()
    assert rig.log.retention_used(0) < 0.01
    assert goes_in(rig, HOUR_MS)


def test_by_kafkas_rule_it_goes_at_once():
    assert start_after(backfilled(retention_basis="timestamp"), 0) == 3


def test_a_timestamp_in_the_future_keeps_its_segment_longer():
    rig = Rig(retention_ms=HOUR_MS)
    rig.append(b"v", timestamp=rig.clock.wall_ms() + HOUR_MS)
    assert goes_in(rig, 2 * HOUR_MS)


@pytest.mark.parametrize("how", ["close", "crash", "power_loss"])
def test_a_restart_neither_shortens_nor_lengthens_its_time(how):
    rig = backfilled()
    rig.log.flush()
    rig.world.advance(HOUR_MS // 2)
    rig.restart(how)
    assert goes_in(rig, HOUR_MS // 2)


@pytest.mark.parametrize("reset_to", ["now", "1970"])
def test_nor_does_a_copy_that_resets_the_files_times(reset_to):
    rig = backfilled()
    rig.stop("close")
    rig.world.advance(HOUR_MS // 2)
    set_file_times(rig, rig.clock.wall_ms() if reset_to == "now" else 0)
    rig.open(clean=True)
    assert goes_in(rig, HOUR_MS // 2)


@pytest.mark.parametrize(("has_file_times", "left_ms"), [(True, HOUR_MS // 2), (False, HOUR_MS)])
def test_without_a_note_of_arrival_the_files_time_counts_or_else_the_start(has_file_times, left_ms):
    rig = backfilled()
    rig.stop("close")
    rig.overwrite("checkpoint", without_arrivals)
    if not has_file_times:
        set_file_times(rig, 0)
    rig.world.advance(HOUR_MS // 2)
    rig.open(clean=True)
    assert start_after(rig, 0) == 0
    rig.world.advance(60_000)
    rig.restart("close")
    assert goes_in(rig, left_ms - 60_000)


def test_a_follower_counts_from_when_it_copied():
    follower = Rig(retention_ms=HOUR_MS)
    follower.world.advance(5 * HOUR_MS)
    follower.log.append_as_follower(b"".join(data for _, data in stored_batches(backfilled().log)))
    assert goes_in(follower, HOUR_MS)


def test_a_repair_keeps_the_time():
    rig = backfilled()
    rig.world.advance(HOUR_MS // 2)
    flip(rig, 0, 65)
    assert scrub(rig, backfilled().log)
    rig.restart("close")
    assert goes_in(rig, HOUR_MS // 2)


def test_a_compacted_segment_keeps_the_time_of_its_last_arrival():
    rig = CompactedRig(cleanup_policy=("compact", "delete"), retention_ms=HOUR_MS)
    for value in b"old", b"new":
        rig.put((b"key", value), timestamp=LONG_AGO)
        rig.seal()
        rig.world.advance(HOUR_MS // 4)
    assert rig.clean()
    rig.restart("close")
    assert goes_in(rig, HOUR_MS * 3 // 4)


@pytest.mark.parametrize(("basis", "segments"), [("arrival", 1), ("timestamp", 5)])
def test_years_of_event_time_make_no_more_segments_than_their_size_needs(basis, segments):
    rig = Rig(retention_basis=basis, retention_ms=-1)
    for year in range(5):
        rig.append(b"v", timestamp=LONG_AGO + year * 8760 * HOUR_MS)
    assert len(rig.names(".log")) == segments


def test_old_event_times_cut_short_neither_the_compaction_lag_nor_a_tombstones_stay():
    rig = CompactedRig(min_compaction_lag_ms=HOUR_MS, delete_retention_ms=HOUR_MS)
    pairs = [(b"key", b"value"), (b"key", None), (b"other", b"value")]
    for pair in pairs:
        rig.put(pair, timestamp=LONG_AGO)
    rig.seal()
    for gone in (0, 1, 1, 2):
        rig.world.advance(HOUR_MS * 6 // 10)
        rig.clean()
        assert rig.pairs() == pairs[gone:]
