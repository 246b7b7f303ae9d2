"""Every invariant holds for every seed, and a seed always gives the same run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.repository import ROOT
from tests.system.simulation.world import World

SEEDS = 60
SOAK_SEEDS = 5140
BLOCK = 20


def run_block(first):
    for seed in range(first, first + BLOCK):
        World(seed).run()


@pytest.mark.parametrize("first", range(0, SEEDS, BLOCK))
def test_the_invariants_hold(first):
    run_block(first)


@pytest.mark.soak
@pytest.mark.parametrize("first", range(SEEDS, SEEDS + SOAK_SEEDS, BLOCK))
def test_the_invariants_hold_for_many_more_seeds(first):
    run_block(first)


def test_a_seed_replays_exactly_in_another_process():
    directory = Path(__file__).parent
    workloads = [path.stem for path in sorted(directory.glob("workloads/[a-z]*.py"))]
    world = World(5, layout="aabbc", workloads=workloads)
    world.run()
    command = [sys.executable, "-m", "tests.system.simulation", "--seed=5", "--layout=aabbc"]
    replay = subprocess.run(
        command + [f"--workload={name}" for name in workloads],
        cwd=ROOT,
        env=os.environ | {"PYTHONHASHSEED": "12345"},
        capture_output=True,
        text=True,
    )
    assert f"digest {world.trace.digest()}" in replay.stdout, replay.stdout + replay.stderr
