"""A cut need not heal for writes to resume: two nodes of three that hear each other are enough."""

from itertools import combinations, permutations

import pytest

from millweir.records.build import Record, build_batch
from millweir.server.tasks import sleep
from tests.system.simulation import requests
from tests.system.simulation.stage import TOPIC, play
from tests.system.simulation.world import SESSION_MS

NODES = "cxy"
"""The controller, and the two others."""
ROUTES = ["".join(route) for route in permutations(NODES, 2)]
CUTS = [
    cuts
    for size in range(1, 5)
    for cuts in combinations(ROUTES, size)
    if any(route not in cuts and route[::-1] not in cuts for route in ROUTES)
]


@pytest.mark.parametrize("replicas", ["cxy", "xyc"])
@pytest.mark.parametrize("cuts", CUTS, ids="-".join)
def test_writes_resume_and_the_cluster_comes_to_rest(cuts, replicas):
    async def scene(stage):
        world, named = stage.world, dict(zip(NODES, [stage.controller, *stage.cast], strict=True))
        await stage.create([named[name] for name in replicas])
        for source, target in cuts:
            world.network.cut(named[source].address, named[target].address)
        batch = bytes(build_batch([Record(None, b"value")], timestamp=world.clock.wall_ms()))
        await requests.append(stage.client, TOPIC, 0, batch)
        await sleep(world.clock, 3 * SESSION_MS)
        await requests.append(stage.client, TOPIC, 0, batch)
        position = world.observer.image.position
        await sleep(world.clock, 3 * SESSION_MS)
        assert [each.node.image.position for each in world.machines] == [position] * 3
        world.network.heal()

    play(scene, layout="abc", settings={"replica.lag.time.max.ms": "1000"})
