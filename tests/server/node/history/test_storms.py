"""The usual workloads and faults, on a cluster whose records leave the disks at once."""

import pytest

from tests.support.tiered_stage import SETTINGS
from tests.system.simulation.world import World

ALL_TIERED = {
    "remote.storage.url": SETTINGS["remote.storage.url"],
    "remote.storage.piece.bytes": "512",
    "remote.storage.max.lag.ms": "400",
    "remote.storage.cache.bytes": "6000",
    "remote.storage.delete.delay.ms": "500",
    "log.remote.storage.enable": "true",
    "log.local.retention.ms": "1",
}


@pytest.mark.parametrize("workloads", ["records reassignments", "transactions", "queues"])
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(1, 30))]
)
def test_the_invariants_hold_for_clients_that_read_from_the_bucket(seed, workloads):
    world = World(seed, workloads=workloads.split(), settings=ALL_TIERED)
    world.objects.failure_rate = 0.03 * (seed % 2)
    world.run()
