"""Every invariant holds for every seed with a bucket, and such a seed too replays exactly."""

import pytest

from tests.system.simulation.bucket.world import BucketWorld

SHORT_SEEDS = (6, 7, 8)
SOAK_SEEDS = 50
BLOCK = 10


@pytest.mark.parametrize("seed", SHORT_SEEDS)
def test_the_invariants_hold(seed):
    BucketWorld(seed).run()


@pytest.mark.soak
@pytest.mark.parametrize("first", range(0, SOAK_SEEDS, BLOCK))
def test_the_invariants_hold_for_many_more_seeds(first):
    for seed in range(first, first + BLOCK):
        BucketWorld(seed).run()


@pytest.mark.soak
def test_a_seed_replays_exactly():
    worlds = [BucketWorld(1, layout="abc", workloads=[], restores=0) for _ in range(2)]
    for world in worlds:
        world.run()
    assert worlds[0].trace.digest() == worlds[1].trace.digest()
    assert worlds[0].objects.bucket.objects == worlds[1].objects.bucket.objects
