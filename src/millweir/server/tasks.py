"""Coroutines over `Pending`, scheduled by a `Clock`."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from millweir.server.pending import Pending
from millweir.server.ports import Clock

T = TypeVar("T")

MAX_STEP_WORK = 1000
_GO_ON: Pending[None] = Pending.of(None)


class Cancelled(BaseException):
    """What a cancelled task fails with."""


class Task(Pending[T]):
    """A running coroutine and its result.

    An exception that nobody waits for is a bug, so it is raised into the loop, which stops the
    node, and is never dropped.
    """

    __slots__ = ("_clock", "_coroutine", "_running")

    def __init__(self, clock: Clock, coroutine: Coroutine[Any, Any, T]) -> None:
        super().__init__()
        self._clock = clock
        self._coroutine = coroutine
        self._running = False
        self._step()

    def cancel(self) -> None:
        """Stop at the current `await`, running the coroutine's `finally` blocks."""
        if not self.done:
            self.fail(Cancelled())
            if not self._running:
                self._coroutine.close()

    def _step(self) -> None:
        if self.done:
            return
        self._running = True
        try:
            awaited = self._coroutine.send(None)
        except StopIteration as stop:
            self.resolve(stop.value)
        except Cancelled as cancelled:
            self.fail(cancelled)
        except Exception as error:
            # Failing waits a turn, since the spawner may be about to ask for the result.
            self._clock.call_soon(partial(self._fail_loudly, error))
        else:
            if self.done:
                self._coroutine.close()
            else:
                awaited.then(self._wake)
        finally:
            self._running = False

    def _wake(self, _: object) -> None:
        self._clock.call_soon(self._step)

    def _fail_loudly(self, error: Exception) -> None:
        watched = bool(self._callbacks)
        self.fail(error)
        if not watched:
            raise error


def spawn(clock: Clock, coroutine: Coroutine[Any, Any, T]) -> Task[T]:
    """Run `coroutine` now, up to its first wait, and go on with it on later turns."""
    return Task(clock, coroutine)


def sleep(clock: Clock, delay_ms: float) -> Pending[None]:
    woken: Pending[None] = Pending()
    clock.call_later(delay_ms, lambda: woken.resolve(None))
    return woken


def within(clock: Clock, timeout_ms: float, pending: Pending[T]) -> Pending[T]:
    """The result of `pending`, or `TimeoutError`. The work behind it goes on either way."""
    if pending.done:
        return pending
    bounded: Pending[T] = Pending()
    timer = clock.call_later(timeout_ms, lambda: bounded.fail(TimeoutError()))

    def settle(_: object) -> None:
        timer.cancel()
        bounded.follow(pending)

    pending.then(settle)
    return bounded


class Every:
    """Calls `action` every `interval_ms` until cancelled; the first call is one interval away."""

    def __init__(self, clock: Clock, interval_ms: float, action: Callable[[], object]) -> None:
        self._clock = clock
        self._interval_ms = interval_ms
        self._action = action
        self._timer = clock.call_later(interval_ms, self._fire)

    def cancel(self) -> None:
        self._timer.cancel()

    def _fire(self) -> None:
        self._timer = self._clock.call_later(self._interval_ms, self._fire)
        self._action()


class Steps:
    """Cuts a long loop into steps, between which the node serves others: `await steps.take()`.

    Work is counted and not timed, so that a simulated run repeats. A unit is what an array element
    usually costs: up to some ten microseconds. Any state may change during a pause.
    """

    __slots__ = ("_clock", "_left")

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._left = MAX_STEP_WORK

    def take(self, work: int = 1) -> Pending[None]:
        """Count work. The result is done already, unless the step is used up."""
        self._left -= work
        if self._left > 0:
            return _GO_ON
        self._left = MAX_STEP_WORK
        return next_turn(self._clock)


def next_turn(clock: Clock) -> Pending[None]:
    """Done once the sockets and the timers have had their turn."""
    turn: Pending[None] = Pending()
    clock.call_soon(partial(turn.resolve, None))
    return turn
