"""Damage that a cluster meets in the course of its work, on the simulator."""

import pytest

from tests.system.simulation.stage import TOPIC, play

VALUES = [b"record %d" % number for number in range(6)]


async def write_all(stage, leader):
    for value in VALUES:
        assert await stage.write(leader, [value]) == 0
    stage.world.observer.look()


def segment(machine):
    return machine.disk.find(f"{TOPIC}-0/{0:020}.log").data


@pytest.mark.parametrize("at", [9, 70], ids=["length", "record"])
def test_a_follower_that_is_sent_a_damaged_batch_has_its_leader_repair_it(at):
    async def scene(stage):
        leader, healthy, late = stage.cast
        await stage.create(stage.cast)
        late.kill()
        await stage.until(lambda: late.id not in stage.partition.isr)
        await write_all(stage, leader)
        whole = bytes(segment(leader))
        segment(leader)[len(whole) // 2 + at] ^= 0x10
        late.start()
        await stage.until(lambda: late.id in stage.partition.isr)
        assert segment(leader) == segment(healthy) == segment(late) == whole
        assert await stage.values() == VALUES

    play(scene, settings={"log.segment.bytes": "1048576"})
