import pytest

from millweir.server.pending import Pending
from millweir.server.tasks import Cancelled, Every, sleep, spawn, within
from tests.system.simulation.clock import SimClock


@pytest.fixture
def clock():
    return SimClock()


def test_only_the_first_settlement_counts():
    pending = Pending()
    pending.resolve(1)
    pending.resolve(2)
    pending.fail(ValueError())
    assert pending.result() == 1


def test_a_coroutine_never_resumes_inside_the_call_that_woke_it(clock):
    gate = Pending()

    async def wait():
        return await gate

    task = spawn(clock, wait())
    gate.resolve("through")
    assert not task.done
    clock.advance(0)
    assert task.result() == "through"


def test_an_error_that_nobody_waits_for_reaches_the_loop(clock):
    async def crash():
        raise KeyError("a bug")

    spawn(clock, crash())
    with pytest.raises(KeyError):
        clock.advance(0)


def test_an_error_before_the_first_wait_goes_to_the_spawner(clock):
    async def crash():
        raise KeyError("expected")

    errors = []
    spawn(clock, crash()).then(lambda task: errors.append(task.error))
    clock.advance(0)
    assert [type(error) for error in errors] == [KeyError]


def test_cancelling_runs_finally_blocks_and_nothing_else(clock):
    steps = []

    async def work():
        try:
            await sleep(clock, 10)
            steps.append("woke")
        finally:
            steps.append("cleaned up")

    task = spawn(clock, work())
    task.cancel()
    clock.advance(20)
    assert steps == ["cleaned up"]
    assert isinstance(task.error, Cancelled)


def test_a_timeout_leaves_the_work_running(clock):
    slow = sleep(clock, 100)
    bounded = within(clock, 10, slow)
    clock.advance(50)
    assert isinstance(bounded.error, TimeoutError)
    clock.advance(50)
    assert slow.done
    assert slow.error is None


def test_a_repeated_action_can_cancel_itself(clock):
    calls = []

    def act():
        calls.append(1)
        if len(calls) == 3:
            every.cancel()

    every = Every(clock, 10, act)
    clock.advance(1000)
    assert len(calls) == 3
