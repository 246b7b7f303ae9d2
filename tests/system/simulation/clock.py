"""Simulated time: one queue of callbacks, run in order of time and then of asking.

`SimClock` is the world's clock. A `ProcessClock` is one process's view of it, which can be paused
or killed together with everything that the process has scheduled.
"""

from functools import partial
from heapq import heappop, heappush

from millweir.server.tasks import spawn

START_WALL_MS = 1_800_000_000_000
MAX_TURNS_PER_INSTANT = 200_000


class SimTimer:
    __slots__ = ("callback", "process")

    def __init__(self, callback, process):
        self.callback = callback
        self.process = process

    def cancel(self):
        self.callback = None


class SimClock:
    """A `ports.Clock` whose time moves only when a test says so."""

    def __init__(self, wall_ms=START_WALL_MS):
        self.now = 0.0
        self.wall_offset_ms = wall_ms
        self.turns = 0
        self.running = None
        """The process whose callback is running, if any."""
        self._queue = []
        self._asked = 0

    def wall_ms(self):
        return self.wall_offset_ms + int(self.now)

    def monotonic_ms(self):
        return self.now

    def call_later(self, delay_ms, callback, process=None):
        timer = SimTimer(callback, process)
        self._asked += 1
        heappush(self._queue, (self.now + max(delay_ms, 0), self._asked, timer))
        return timer

    def call_soon(self, callback):
        self.call_later(0, callback)

    def process(self, name="", on_error=None):
        """A clock for one process. `on_error` gets what its callbacks raise, if given."""
        return ProcessClock(self, name, on_error)

    def advance(self, ms=0):
        """Run everything that is due within `ms`, and move the time there."""
        self._run(self.now + ms, None)

    def run_until(self, condition, timeout_ms=60_000, what="the condition"):
        """Stop at the first turn after which `condition()` holds."""
        if not condition() and not self._run(self.now + timeout_ms, condition):
            raise AssertionError(f"waited {timeout_ms} simulated ms in vain for {what}")

    def wait(self, awaitable, timeout_ms=60_000):
        """The result of a `Pending` or a coroutine, running the world until there is one."""
        pending = awaitable if hasattr(awaitable, "then") else spawn(self, awaitable)
        pending.then(lambda _: None)  # A task that is watched leaves its error to us.
        self.run_until(lambda: pending.done, timeout_ms, "a result")
        return pending.result()

    def _run(self, end, condition):
        queue = self._queue
        instant_began = self.turns
        while queue and queue[0][0] <= end:
            due, _, timer = heappop(queue)
            if timer.callback is None:
                continue
            if due > self.now:
                self.now, instant_began = due, self.turns
            elif self.turns - instant_began > MAX_TURNS_PER_INSTANT:
                raise AssertionError(f"time stands still: {timer.callback} keeps being scheduled")
            self.turns += 1
            if timer.process is None:
                timer.callback()
            else:
                timer.process.fire(timer)
            if condition is not None and condition():
                return True
        self.now = end
        return False


class ProcessClock:
    """A `ports.Clock` for one process: `pause` is SIGSTOP and `kill` is SIGKILL."""

    def __init__(self, world, name, on_error):
        self.world = world
        self.name = name
        self.alive = True
        self.paused = False
        self.wall_skew_ms = 0
        self._on_error = on_error
        self._held = []
        self._on_kill = []

    def wall_ms(self):
        return self.world.wall_ms() + self.wall_skew_ms

    def monotonic_ms(self):
        return self.world.now

    def call_later(self, delay_ms, callback):
        return self.world.call_later(delay_ms, callback, self)

    def call_soon(self, callback):
        self.world.call_later(0, callback, self)

    def pause(self):
        self.paused = True

    def resume(self):
        """What fell due meanwhile runs late, in its order."""
        self.paused = False
        held, self._held = self._held, []
        for timer in held:
            self.world.call_soon(partial(self.fire, timer))

    def kill(self):
        if self.alive:
            self.alive = False
            for callback in self._on_kill:
                callback()

    def on_kill(self, callback):
        self._on_kill.append(callback)

    def fire(self, timer):
        if timer.callback is None:
            return
        if self.paused or not self.alive:
            # Kept for the dead too: freeing a coroutine would run its `finally` blocks.
            self._held.append(timer)
            return
        self.world.running = self
        try:
            timer.callback()
        except BaseException as error:
            if self._on_error is None:
                raise
            self._on_error(error)
        finally:
            self.world.running = None
