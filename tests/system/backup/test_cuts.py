"""Backup points in the simulator: whatever the bucket holds at any moment restores consistently."""

import pytest

from millweir.history.point import POINT_KEY
from millweir.server.node.backup import takeover
from millweir.server.node.backup.cut import Cut
from millweir.server.node.backup.partitions import BackedUpPartitions
from millweir.server.tasks import sleep, spawn
from millweir.server.transactions.hold import MarkerHold
from tests.system.backup.simulated import (
    COMPACTED,
    LAG_MS,
    RestoredSource,
    Source,
    new_world,
    next_point,
    play,
    restored,
    send,
    values,
)
from tests.system.simulation import requests
from tests.system.simulation.objects import FAIL
from tests.system.simulation.violation import Violation


def busy_world(seed, layout=None, **settings):
    world = new_world(seed, layout, ["transactions"], **settings)
    world.workloads["source"] = Source(world, "source")
    return world


def go_on(old, stored, layout, name=""):
    """Restore, check the source's records, and let the tellers go on. Their check is the bank's."""
    world = restored(f"{old.seed}{name}", stored, layout, ["transactions"], len(layout) // 2 + 1)
    source = world.workloads["source"] = RestoredSource(world, "source")
    bank, old_bank = world.workloads["transactions"], old.workloads["transactions"]
    bank._asked_to_commit, bank._attempts = set(old_bank._asked_to_commit), old_bank._attempts

    async def script(_):
        await sleep(world.clock, 100)

    world.run(script=script)
    return world, source.last


def storm_and_restore(seed, copies=2):
    world, moments = busy_world(seed), []
    random, store = world.random_for("backup"), world.objects

    async def script(_):
        storm = spawn(world.clock, world.faults.storm())
        while not storm.done:
            store.available, store.failure_rate = random.random() < 0.9, random.choice((0, 0, 0.2))
            world.rush(random.choice((0, 100)))
            await sleep(world.clock, random.uniform(0, 500))
            moments.append(dict(store.bucket.objects))
        store.available, store.failure_rate = True, 0

    world.run(script=script)
    for number, stored in enumerate(random.sample(moments, min(copies, len(moments)))):
        go_on(world, stored, random.choice(("a", "a", "ab", "abc")), number)
    # Once the faults are over, the backup catches up. The second restore is of a restored cluster.
    world.clock.advance(5 * LAG_MS)
    again, last = go_on(world, store.bucket.objects, "a")
    assert last == world.workloads["source"].sent
    again.clock.advance(2 * LAG_MS)
    assert go_on(again, again.objects.bucket.objects, "a")[1] == last


@pytest.mark.parametrize("seed", range(2))
def test_a_backup_from_any_moment_of_a_storm_restores_a_consistent_cluster(seed):
    storm_and_restore(seed)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(2, 60))
def test_so_do_those_of_many_more_storms(seed):
    storm_and_restore(seed, copies=4)


def cuts_under_load(monkeypatch, seed, count):
    """The clients work flat out between the stages of each cut, which are drawn out."""
    world, points, ask = busy_world(seed, "a"), [], Cut._ask

    async def ask_late(cut, *step):
        world.rush(40)
        await sleep(world.clock, 40)
        return await ask(cut, *step)

    async def script(_):
        with monkeypatch.context() as patch:
            patch.setattr(Cut, "_ask", ask_late)
            for _ in range(count):
                await next_point(world)
                points.append(dict(world.objects.bucket.objects))

    world.run(script=script)
    for number, stored in enumerate(points):
        go_on(world, stored, "a", number)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.soak) for n in (1, 2, 3))])
def test_cuts_through_busy_transactions_leave_none_in_part(monkeypatch, seed):
    cuts_under_load(monkeypatch, seed, 8 if seed else 3)


def test_without_the_hold_on_markers_they_do(monkeypatch):
    monkeypatch.setattr(MarkerHold, "begin", lambda *_: None)
    monkeypatch.setattr(MarkerHold, "release", lambda *_: True)
    with pytest.raises(Violation, match="ATOMIC"):
        cuts_under_load(monkeypatch, 0, 3)


@pytest.mark.parametrize("is_planted", [False, True])
def test_compaction_keeps_what_the_point_needs_while_no_newer_can_be_written(
    monkeypatch, is_planted
):
    if is_planted:
        monkeypatch.setattr(BackedUpPartitions, "cleanable_end", lambda *_: 1 << 62)
    world, found = new_world(0, "a"), []

    async def write(client):
        await requests.create_topic(client, "table", 1, COMPACTED)
        await send(client, "table", b"old", key=b"key")
        await next_point(world)
        world.objects.fault = lambda host, verb, key: FAIL if key == POINT_KEY else None
        for _ in range(20):
            await send(client, "table", b"new", key=b"key")
            await sleep(world.clock, LAG_MS / 4)

    async def read(client):
        found.extend(await values(client, "table"))

    play(world, write)
    play(restored(0, world.objects.bucket.objects, "a"), read)
    assert found == ([] if is_planted else [b"old"])


def test_a_survivor_changes_nothing_that_the_restored_cluster_needs():
    world = busy_world(3, "abc", **{"remote.storage.delete.delay.ms": "500"})
    bucket, taken = world.objects.bucket, {}

    async def script(_):
        await sleep(world.clock, 2 * LAG_MS)
        world.objects.failure_rate = 0.3  # so that some of its writes arrive after the takeover
        world.rush(500)
        await sleep(world.clock, 500)
        world.objects.failure_rate = 0
        takeover.take_over(bucket, world.random_for("takeover"))
        taken.update({key: found for key, found in bucket.objects.items() if "-g" not in key})
        await sleep(world.clock, 2500)

    world.run(script=script)
    assert taken.items() <= bucket.objects.items()
    assert all(each.node.history.tenancy.is_fenced for each in world.machines)
    requests = world.objects.requests
    world.clock.advance(3 * LAG_MS)
    assert world.objects.requests == requests
    assert 0 < go_on(world, bucket.objects, "a")[1] < world.workloads["source"].sent
