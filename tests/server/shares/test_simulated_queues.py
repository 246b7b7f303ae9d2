"""The queue workload holds under faults, and its invariants catch planted ones."""

from contextlib import suppress

import pytest

from millweir.failure import MillweirError
from millweir.protocol.errors import ErrorCode
from millweir.server.node.shares import acknowledging, delayed_share_fetch
from millweir.server.node.shares.dead_letters import DeadLetterWriter
from tests.system.simulation.violation import Invariant, Violation
from tests.system.simulation.world import World


async def _assume_stored(_, saves):
    return [ErrorCode.NONE] * len(saves)


def confirming_an_acknowledgement_early(patch):
    patch.setattr(acknowledging, "stored", _assume_stored)
    return Invariant.A_SETTLED_RECORD_IS_NEVER_DELIVERED_AGAIN


def delivering_before_the_count_is_stored(patch):
    patch.setattr(delayed_share_fetch, "stored", _assume_stored)
    return Invariant.DELIVERIES_ARE_COUNTED_AND_LIMITED


def giving_up_on_a_dead_letter(patch):
    write = DeadLetterWriter._write

    async def try_once(*arguments):
        with suppress(MillweirError, OSError):
            await write(*arguments)

    patch.setattr(DeadLetterWriter, "_write", try_once)
    return Invariant.EVERY_RECORD_IS_ACCEPTED_OR_A_DEAD_LETTER


@pytest.mark.parametrize("seed", range(10))
def test_the_invariants_of_queues_hold(seed):
    World(seed, workloads=["queues"]).run()


@pytest.mark.parametrize(
    "plant",
    [
        confirming_an_acknowledgement_early,
        delivering_before_the_count_is_stored,
        giving_up_on_a_dead_letter,
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, plant):
    invariant = plant(monkeypatch)
    with pytest.raises(Violation) as caught:
        for seed in range(100):
            World(seed, layout="abc", workloads=["queues"]).run(faults=["kill", "isolate"])
    assert caught.value.invariant is invariant
