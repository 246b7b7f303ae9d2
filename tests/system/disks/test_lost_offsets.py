"""A lone replica goes on after the offsets of the records that it has lost."""

import pytest

from millweir.failure import MillweirError
from millweir.records.checksum import crc32c
from millweir.server.log.holes import Hole
from millweir.server.replica import given_offsets
from millweir.server.tasks import sleep
from tests.support.logs import Rig
from tests.system.simulation.stage import TOPIC, play

VALUES = [b"record %d" % number for number in range(6)]
SEGMENT = f"{TOPIC}-0/{0:020}.log"
SETTINGS = {"log.segment.bytes": "1048576"}


async def filled(stage, acks=-1):
    machine = stage.controller
    await stage.create([machine])
    for value in VALUES:
        assert await stage.write(machine, [value], acks) == 0
    return machine


async def restarted(stage, machine):
    # Such damage is outside the fault model, so what the observer saw committed no longer binds.
    stage.world.observer._committed.clear()
    machine.start()
    await stage.until_leads(machine)
    assert await stage.write(machine, [b"next"]) == 0
    return stage.replica(machine).log


@pytest.mark.parametrize("kept", [4.5, 4, 0])
def test_after_a_kill_and_a_shortened_segment(kept):
    async def scene(stage):
        machine = await filled(stage)
        machine.kill()
        file = machine.disk.find(SEGMENT)
        file.truncate(int(len(file.data) // 6 * kept))
        log = await restarted(stage, machine)
        assert (log.contents.holes, log.end_offset) == ((Hole(int(kept), 6, lost=True),), 7)
        assert await stage.values() == [*VALUES[: int(kept)], b"next"]

    play(scene, layout="a", settings=SETTINGS)


def test_damage_among_committed_records_is_no_torn_write():
    async def scene(stage):
        machine = await filled(stage)
        machine.kill()
        data = machine.disk.find(SEGMENT).data
        data[len(data) // 2 + 30 : len(data) // 2 + 60] = bytes(30)
        await restarted(stage, machine)
        await stage.until(lambda: not stage.replica(machine).log.contents.awaits_repair)
        assert await stage.values() == [*VALUES[:3], *VALUES[4:], b"next"]

    play(scene, layout="a", settings=SETTINGS)


def test_after_a_power_loss_that_takes_all_that_was_not_synced():
    async def scene(stage):
        machine = await filled(stage, acks=1)
        await sleep(stage.world.clock, 100)
        assert await stage.write(machine, [b"last"], 1) == 0
        machine.kill()
        for name in SEGMENT, given_offsets.FILE:
            file = machine.disk.find(name)
            file.truncate(file.safe)
        assert (await restarted(stage, machine)).end_offset > 8

    play(scene, layout="a", settings=SETTINGS)


def test_a_kill_that_loses_nothing_leaves_no_gap():
    async def scene(stage):
        machine = await filled(stage)
        machine.kill()
        log = await restarted(stage, machine)
        assert (log.contents.holes, log.end_offset) == ((), 7)

    play(scene, layout="a", settings=SETTINGS)


def test_a_newer_file_is_refused():
    rig, head = Rig(), (given_offsets.VERSION + 1).to_bytes(2) + bytes(256)
    rig.disk.replace_file(given_offsets.FILE, head + crc32c(head).to_bytes(4))
    with pytest.raises(MillweirError, match="newer millweir"):
        given_offsets.GivenOffsets(rig.clock, rig.disk)
