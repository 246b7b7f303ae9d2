"""Transactions in the simulator: a deposed coordinator, and faults that its workload must catch."""

import pytest

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.end_txn import EndTxnRequest
from millweir.protocol.messages.init_producer_id import InitProducerIdRequest
from millweir.protocol.names import TRANSACTIONS_TOPIC
from millweir.server.transactions import rules
from millweir.server.transactions.coordinator import TransactionCoordinator
from tests.system.simulation.client import TRANSACTION
from tests.system.simulation.stage import play
from tests.system.simulation.violation import Invariant, Violation
from tests.system.simulation.world import World


def test_a_deposed_coordinator_does_not_fence_a_producer_that_it_has_lost_sight_of():
    async def scene(stage):
        world, client = stage.world, stage.client

        def leader():
            return world.observer.image.topics[TRANSACTIONS_TOPIC].partitions[0].leader

        async def init():
            while True:
                response = await client.send(leader(), InitProducerIdRequest("t", 60_000), 4)
                if await client.accepts(response and response.error_code, ErrorCode.NONE):
                    return response

        old = world.machine(await client.coordinator("t", TRANSACTION))
        await init()
        world.store.unreachable_from.add(old.address)
        for other in world.machines:
            if other is not old:
                stage.separate([old, other])
        await stage.until(lambda: leader() not in (old.id, -1))
        producer = await init()
        request = EndTxnRequest("t", producer.producer_id, producer.producer_epoch, False)
        stale = await client.send(old.id, request, 5, timeout_ms=10_000)
        assert stale.error_code in (ErrorCode.COORDINATOR_NOT_AVAILABLE, ErrorCode.NOT_COORDINATOR)
        assert (await client.send(leader(), request, 5)).error_code == ErrorCode.NONE
        world.store.unreachable_from.clear()
        world.network.heal()

    play(scene, layout="abc", settings={"transaction.state.log.num.partitions": "1"})


def losing_a_marker(patch, world):
    """Only at the end, since the same producer's next marker would make up for it."""
    mark = TransactionCoordinator._mark

    def mark_all_but_one(coordinator, name, partitions, waited_ms):
        left = [each for each in partitions if not (world.calm and each == ("bank", 1))]
        mark(coordinator, name, left, waited_ms)

    patch.setattr(TransactionCoordinator, "_mark", mark_all_but_one)


def committing_what_was_fenced(patch, world):
    fenced = rules.fenced

    def commit_always(transaction, now_ms, *, commit, may_resume):
        return fenced(transaction, now_ms, commit=commit or not may_resume, may_resume=may_resume)

    patch.setattr(rules, "fenced", commit_always)


@pytest.mark.parametrize(
    ("plant", "invariant"),
    [
        (losing_a_marker, Invariant.THE_LAST_STABLE_OFFSET_CATCHES_UP),
        (committing_what_was_fenced, Invariant.TRANSACTIONS_ARE_ATOMIC_AND_HAPPEN_ONCE),
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, plant, invariant):
    for seed in range(10):
        world = World(seed, layout="a", workloads=["transactions"])
        monkeypatch.undo()
        plant(monkeypatch, world)
        try:
            world.run(faults=["kill"])
        except Violation as violation:
            if violation.invariant is invariant:
                return
    pytest.fail(f"10 seeds did not notice {plant.__name__}")
