"""A replica that starts from the bucket copies only the tail, and can lead. On the simulator."""

import pytest

from millweir.records.build import Record, build_batch
from millweir.server.tasks import sleep
from tests.support.tiered_stage import fill, play_tiered, tiered_topic, until_off_disk, values
from tests.system.simulation import requests
from tests.system.simulation.objects import FAIL
from tests.system.simulation.stage import TOPIC

ALL_ON_DISK = {"remote.storage.enable": "true"}


def excuse_lost_records(stage):
    """The observer would take damage, or an unclean election, for a broken promise."""
    stage.world.observer._read_committed = lambda machine, replica: None
    stage.world.observer._committed.clear()


async def until_in_sync(stage, machine):
    await stage.until(lambda: stage.world.observer.has_recovered(machine))
    await stage.until(lambda: machine.id in stage.partition.isr)


async def on_disk_and_in_bucket(stage, machines, count):
    await stage.create(machines, ALL_ON_DISK)
    await fill(stage, 0, count)
    await sleep(stage.world.clock, 2000)


@pytest.mark.parametrize("absence", ["new", "wiped", "long"])
def test_a_replica_copies_only_the_tail_and_then_leads_with_all_the_history(absence):
    async def scene(stage):
        leader, other, late = stage.cast
        replicas = [leader, other] if absence == "new" else stage.cast
        await tiered_topic(stage, replicas, 20)
        producer_id = await requests.new_producer_id(stage.client)
        producer = {"producer_id": producer_id, "producer_epoch": 0, "base_sequence": 0}
        records = [Record(None, each) for each in values(20, 22)]
        once = bytes(build_batch(records, timestamp=stage.world.clock.wall_ms(), **producer))
        if absence != "new":
            late.kill()
            await stage.until(lambda: late.id not in stage.partition.isr)
        assert await requests.append(stage.client, TOPIC, 0, once) == 20
        await fill(stage, 22, 100)
        await stage.until(lambda: stage.replica(leader).log.start_offset >= 90)
        if absence == "wiped":
            late.disk.wipe()
        late.start()
        await requests.reassign(stage.client, TOPIC, 0, [each.id for each in stage.cast])
        await until_in_sync(stage, late)
        assert stage.replica(late).traffic.replicated_bytes < 2000
        late.kill()
        late.disk.power_loss()
        late.start()
        await until_in_sync(stage, late)
        await stage.hand_over([late, leader, other])
        assert await requests.append(stage.client, TOPIC, 0, once) == 20
        await fill(stage, 100, 110)
        assert await stage.values() == values(0, 110)

    play_tiered(scene)


def test_a_move_skips_what_is_tiered_though_the_leader_still_has_it_on_disk():
    async def scene(stage):
        leader, new, _ = stage.cast
        await on_disk_and_in_bucket(stage, [leader], 600)
        size = stage.replica(leader).log.size
        await requests.reassign(stage.client, TOPIC, 0, [new.id])
        await stage.until_leads(new)
        assert stage.replica(new).traffic.replicated_bytes < size / 3
        assert await stage.values() == values(0, 600)

    play_tiered(scene)


def test_a_move_copies_from_the_leader_while_the_bucket_is_away():
    async def scene(stage):
        leader, new, _ = stage.cast
        await on_disk_and_in_bucket(stage, [leader], 60)
        stage.world.objects.available = False
        await requests.reassign(stage.client, TOPIC, 0, [new.id])
        await stage.until_leads(new)
        assert await stage.values() == values(0, 60)
        stage.world.objects.available = True

    play_tiered(scene)


def test_a_replica_that_was_briefly_away_keeps_its_local_records():
    async def scene(stage):
        late = stage.cast[2]
        await on_disk_and_in_bucket(stage, stage.cast, 200)
        late.kill()
        await stage.until(lambda: late.id not in stage.partition.isr)
        await fill(stage, 200, 340)
        await sleep(stage.world.clock, 2000)
        late.start()
        await until_in_sync(stage, late)
        assert stage.replica(late).log.start_offset == 0

    play_tiered(scene)


def test_damage_that_no_other_replica_has_on_disk_is_repaired_from_the_bucket():
    async def scene(stage):
        leader, new, _ = stage.cast
        await on_disk_and_in_bucket(stage, [leader], 300)
        await requests.reassign(stage.client, TOPIC, 0, [leader.id, new.id])
        await until_in_sync(stage, new)
        assert stage.replica(new).log.start_offset > 10
        path = f"{TOPIC}-0/{0:020}.log"
        whole = bytes(leader.disk.find(path).data)
        excuse_lost_records(stage)
        leader.disk.find(path).data[300] ^= 0x10
        leader.kill()
        leader.start()
        await until_in_sync(stage, leader)
        await stage.hand_over([leader, new])
        assert await stage.values() == values(0, 300)
        assert leader.disk.find(path).data == whole

    play_tiered(scene)


def test_after_an_unclean_election_no_reader_gets_what_the_bucket_had_at_a_reused_offset():
    async def scene(stage):
        old, new, _ = stage.cast
        unclean = {"unclean.leader.election.enable": "true", "min.insync.replicas": "1"}
        await tiered_topic(stage, [old, new], 20, unclean)
        new.kill()
        await stage.until(lambda: new.id not in stage.partition.isr)
        excuse_lost_records(stage)
        for _ in range(10):
            assert await stage.write(old, [b"lost"] * 20) == 0
        await sleep(stage.world.clock, 2000)
        old.kill()
        stage.world.objects.fault = lambda host, verb, key: FAIL if verb == "swap" else None
        new.start()
        await stage.until_leads(new)
        assert await stage.values() == values(0, 20)
        stage.world.objects.fault = lambda host, verb, key: None
        await fill(stage, 20, 80)
        await until_off_disk(stage, [new], 70)
        assert await stage.values() == values(0, 80)
        old.start()
        await until_in_sync(stage, old)
        await stage.hand_over([old, new])
        assert await stage.values() == values(0, 80)

    play_tiered(scene)


def test_a_leader_that_has_lost_its_checkpoint_takes_the_epochs_of_its_history_from_the_bucket():
    async def scene(stage):
        leader, new, _ = stage.cast
        await tiered_topic(stage, [leader], 20)
        for end in 40, 60:
            leader.kill()
            leader.start()
            await stage.until_leads(leader)
            await fill(stage, end - 20, end)
        await until_off_disk(stage, [leader], 60)
        await sleep(stage.world.clock, 100)
        leader.kill()
        leader.disk.remove(f"{TOPIC}-0/checkpoint")
        leader.start()
        await stage.until_leads(leader)
        await fill(stage, 60, 80)
        await until_off_disk(stage, [leader], 70)
        await requests.reassign(stage.client, TOPIC, 0, [new.id])
        await stage.until_leads(new)
        assert await stage.values() == values(0, 80)

    play_tiered(scene)
