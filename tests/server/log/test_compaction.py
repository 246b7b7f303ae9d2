"""What a clean keeps, when it is due, and what a crash in the middle of one leaves."""

import errno
from itertools import count
from random import Random

import pytest

from millweir.records.build import Record, build_batch
from millweir.server.log.compaction.cleaner import Overtaken
from millweir.server.log.compaction.plan import Consensus, should_roll
from millweir.server.log.compaction.state import Report
from tests.support.compaction import CompactedRig, committed_records, table_of
from tests.support.logs import Rig, stored_batches, stored_values
from tests.system.simulation.disk import Interrupted


def transactional(producer_id, sequence):
    identity = {"producer_id": producer_id, "producer_epoch": 0}
    return {**identity, "base_sequence": sequence, "transactional": True}


def markers(log):
    return [header.base_offset for header, _ in stored_batches(log) if header.is_control]


def fill(rig, random, batches):
    """Writes of every kind over a few keys. Returns the table that they leave."""
    table, sequence = {}, 0
    for number in range(batches):
        pairs = [
            (b"key %d" % random.randrange(12), random.choice([None, *[b"%d" % number] * 3]))
            for _ in range(random.randint(1, 4))
        ]
        kind, codec = random.choice(["plain", "plain", "commit", "abort"]), random.randrange(5)
        if kind == "plain":
            rig.put(*pairs, codec=codec)
        else:
            rig.put(*pairs, codec=codec, **transactional(5, sequence))
            rig.end_transaction(5, commit=kind == "commit")
            sequence += len(pairs)
        if kind != "abort":
            table.update(pairs)
    rig.seal()
    return {key: value for key, value in table.items() if value is not None}


@pytest.mark.parametrize("codec", range(5))
def test_each_key_keeps_its_latest_record_as_it_was_written(codec):
    rig = CompactedRig(segment_bytes=400)
    now = rig.clock.wall_ms()
    for number in range(20):
        keys = (b"hot", b"", b"cold %d" % (number % 7))
        records = [Record(key, b"%d" % number, (("h", key),), now - number) for key in keys]
        batch = build_batch(records, timestamp=now, codec=codec)
        rig.log.append_as_leader(batch, 0, from_client=True)
    rig.seal()
    latest = {record.key: record for record in committed_records(rig.log)}
    rig.clean()
    assert committed_records(rig.log) == sorted(latest.values(), key=lambda each: each.offset)
    assert {header.codec for header, _ in stored_batches(rig.log) if header.count} == {codec}
    assert (rig.log.start_offset, rig.log.end_offset) == (0, 60)


def test_more_keys_than_the_memory_holds_take_more_passes():
    rig = CompactedRig(segment_bytes=2000)
    for value in (b"old", b"new"):
        for first in range(0, 200, 20):
            rig.put(*((b"%d" % key, value) for key in range(first, first + 20)))
    rig.seal()
    assert rig.clean(map_bytes=1024) >= 400 // (1024 // 16)
    assert rig.pairs() == [(b"%d" % key, b"new") for key in range(200)]


def test_a_tombstone_stays_for_delete_retention_ms_after_its_first_clean():
    rig = CompactedRig(delete_retention_ms=60_000)
    rig.put((b"a", b"1"), (b"b", b"2"), (b"a", None))
    rig.seal()
    rig.world.advance(100_000)
    rig.clean()
    rig.restart("close")
    rig.world.advance(59_000)
    assert rig.clean() == 0
    assert rig.pairs() == [(b"b", b"2"), (b"a", None)]
    rig.world.advance(2000)
    rig.clean()
    assert rig.pairs() == [(b"b", b"2")]


def test_a_clean_waits_for_the_dirty_ratio_or_the_longest_lag():
    rig = CompactedRig(min_cleanable_dirty_ratio=0.5, max_compaction_lag_ms=60_000)
    rig.put((b"a", bytes(1000)))
    rig.seal()
    assert rig.clean() == 1
    rig.put((b"a", b"small"))
    assert not should_roll(rig.log, 2, Consensus(), rig.clock.wall_ms())
    assert should_roll(rig.log, 2, Consensus(), rig.clock.wall_ms() + 60_001)
    rig.seal()
    assert rig.clean() == 0
    rig.world.advance(60_000)
    assert rig.clean() == 1
    assert rig.pairs() == [(b"a", b"small")]


def test_records_younger_than_the_shortest_lag_are_left_alone():
    rig = CompactedRig(min_compaction_lag_ms=60_000)
    rig.put((b"a", b"1"), (b"a", b"2"))
    rig.seal()
    assert rig.clean() == 0
    rig.world.advance(60_000)
    rig.put((b"a", b"3"), (b"a", b"4"))
    rig.seal()
    rig.clean()
    assert rig.pairs() == [(b"a", b"2"), (b"a", b"3"), (b"a", b"4")]


@pytest.mark.parametrize(("policy", "left"), [(("compact",), 1), (("compact", "delete"), 0)])
def test_only_compact_with_delete_also_drops_by_age(policy, left):
    rig = CompactedRig(cleanup_policy=policy, retention_ms=60_000)
    rig.put((b"a", b"1"), (b"a", b"2"))
    rig.seal()
    rig.clean()
    assert rig.pairs() == [(b"a", b"2")]
    rig.world.advance(60_000)
    rig.log.maintain(rig.log.end_offset)
    assert len(rig.pairs()) == left


def test_an_open_transaction_supersedes_nothing_and_an_aborted_one_goes():
    rig = CompactedRig()
    rig.put((b"a", b"kept"))
    rig.seal()
    rig.put((b"a", b"aborted"), **transactional(5, 0))
    rig.seal()
    rig.clean()
    assert rig.compaction.checkpoint.cleaned == 1
    rig.end_transaction(5, commit=False)
    rig.seal()
    rig.clean()
    assert rig.pairs() == [(b"a", b"kept")]
    assert sum(header.count for header, _ in stored_batches(rig.log)) == 2


def test_a_coordinators_markers_go_though_their_producer_never_changes_epoch():
    rig = CompactedRig(delete_retention_ms=10_000)
    for _ in range(2):
        for _ in range(10):
            batch = rig.batch(b"offset", **transactional(5, -1))
            rig.log.append_as_leader(batch, 0, from_client=False)
            rig.end_transaction(5, commit=True)
        rig.world.advance(20_000)
        rig.seal()
        rig.clean()
    assert markers(rig.log) == list(range(21, 40, 2))


def test_a_copy_of_a_cleaned_log_knows_its_producers_and_where_each_epoch_began():
    rig = CompactedRig()
    for rig.epoch in (0, 3, 4):
        rig.put((b"a", b"old"))
        rig.put((b"a", b"old"), producer_id=rig.epoch, producer_epoch=0, base_sequence=0)
        rig.put((b"a", b"new"))
    rig.seal()
    rig.clean()
    assert rig.pairs() == [(b"a", b"new")]
    copy = Rig().log
    copy.append_as_follower(b"".join(data for _, data in stored_batches(rig.log)))
    assert copy.contents.epochs.starts() == [0, 3, 6]
    assert {id: state.last_sequence for id, state in copy.producers} == {0: 0, 3: 0, 4: 0}


def test_tombstones_and_markers_stay_until_every_replica_has_compacted_past_them():
    rig = CompactedRig(delete_retention_ms=0)
    rig.replicas = (1, 2)
    rig.put((b"a", b"1"), (b"a", None))
    rig.put((b"b", b"aborted"), **transactional(5, 0))
    rig.end_transaction(5, commit=False)
    rig.put((b"c", b"3"))
    rig.seal()

    def poll(others):
        rig.clean()
        rig.compaction.end_round({1: rig.compaction.report(rig.clock.wall_ms()), **others})
        rig.clean()
        return rig.pairs(), markers(rig.log)

    for others in ({}, {}, {2: Report(1, 0)}, {2: Report(1, 0)}, {2: Report(5, 0)}):
        assert poll(others) == ([(b"a", None), (b"c", b"3")], [3])
    assert poll({2: Report(5, 0)}) == ([(b"c", b"3")], [])


def test_a_truncation_ends_the_clean_that_is_under_way():
    rig = CompactedRig(segment_bytes=300)
    fill(rig, Random(1), 20)
    task = rig.start_clean(rig.plan())
    rig.log.truncate_to(5)
    rig.settle()
    assert isinstance(task.error, Overtaken)
    assert not rig.names(".cleaned")


def test_a_clean_on_a_full_disk_changes_nothing_and_works_later():
    rig = CompactedRig()
    table = fill(rig, Random(1), 20)
    before, rig.disk.capacity = stored_batches(rig.log), 0
    with pytest.raises(OSError, match=str(errno.ENOSPC)):
        rig.clean()
    assert stored_batches(rig.log) == before
    assert not rig.names(".cleaned")
    rig.disk.capacity = None
    rig.clean()
    assert table_of(rig.log) == table
    assert len(stored_batches(rig.log)) < len(before)


def test_a_merge_that_a_power_loss_keeps_is_not_mistaken_for_damage():
    for seed in range(40):
        rig = Rig(seed)
        rig.append(b"superseded")
        rig.log.roll()
        rig.append(b"kept")
        rig.log.flush()
        rig.settle()
        rig.log.roll()
        rewrite = rig.log.rewrite(rig.log.sealed_segments())
        rewrite.append(stored_batches(rig.log)[1][1])
        rewrite.seal()
        rig.log.swap(rewrite)
        assert stored_values(rig.restart("power_loss"))[-1] == b"kept"
        assert not rig.names(".damaged")


def test_the_cleaner_keeps_to_its_byte_rate():
    rig = CompactedRig()
    for _ in range(10):
        rig.put((b"a", bytes(1000)))
    rig.seal()
    began = rig.clock.monotonic_ms()
    rig.clean(rate=1000)
    assert rig.clock.monotonic_ms() - began >= 20_000


def crash_at_every_step(seed, how):
    for step in count(1):
        rig = CompactedRig(seed * 1000 + step, segment_bytes=900, delete_retention_ms=0)
        table = fill(rig, Random(seed), 24)
        end, rig.disk.fuse = rig.log.end_offset, step
        try:
            rig.clean()
            rig.settle()
            return step
        except Interrupted:
            log = rig.restart(how)
        assert (table_of(log), log.end_offset) == (table, end), f"after step {step}"
        assert log.first_unstable_offset(end) == end
        rig.clean()
        assert sorted(rig.pairs()) == sorted(table.items()), f"after step {step}"


@pytest.mark.parametrize("how", ["crash", "power_loss"])
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(1, 60))]
)
def test_a_crash_at_any_step_of_a_clean_loses_nothing_and_revives_nothing(seed, how):
    assert crash_at_every_step(seed, how) > 30
