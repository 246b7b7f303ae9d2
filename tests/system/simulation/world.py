"""A whole cluster, its clients and its faults, all decided by one seed.

A run has three parts: the workloads prepare on a healthy cluster, then work through a storm of
faults, then finish and check their results once the faults have stopped.
"""

import gc
from random import Random

from millweir.server.pending import Pending
from millweir.server.tasks import Every, spawn
from tests.system.simulation import workloads as all_workloads
from tests.system.simulation.clock import SimClock
from tests.system.simulation.faults import Faults
from tests.system.simulation.machine import Machine
from tests.system.simulation.network import SimNetwork
from tests.system.simulation.objects import SimObjects
from tests.system.simulation.observer import Observer
from tests.system.simulation.store import SimStore
from tests.system.simulation.trace import Trace
from tests.system.simulation.violation import Invariant, Violation

LAYOUTS = ("a", "aaa", "aab", "abc", "abc", "abc", "abc", "aabbc", "abcde")
"""A letter for each node, naming its host."""
SESSION_MS = 1200
RECOVERY_MS = 60_000
LOOK_EVERY_MS = 50
TRACE_TAIL = 60


class World:
    """What is not given is drawn from the seed. `workloads` are names of files in `workloads/`."""

    def __init__(self, seed, *, layout=None, workloads=None, settings=None, echo=None):
        self.seed = seed
        random = self.random_for("world")
        self.clock = SimClock()
        self.trace = Trace(self.clock, echo)
        window = random.choice((2048, 256 * 1024))
        self.network = SimNetwork(self.clock, self.random_for("network"), window=window)
        self.store = SimStore(self.clock, self.random_for("store"))
        self.objects = SimObjects(self.clock, self.random_for("objects"))
        """The nodes use it if the settings have a `remote.storage.url`."""
        self.observer = Observer(self)
        drawn_layout = random.choice(LAYOUTS)
        self.layout = layout or drawn_layout
        self.machines = [Machine(self, *each) for each in enumerate(self.layout, 1)]
        self.faults = Faults(self)
        self.calm = False
        """Whether the faults have stopped for good."""
        self.workloads = all_workloads.choose(self, workloads)
        self.settings = _draw_settings(random)
        for workload in self.workloads.values():
            self.settings |= workload.settings
        self.settings |= settings or {}
        self._options = [f"--seed {seed}", *(f"--workload {name}" for name in workloads or ())]
        self._options += [f"--layout {layout}"] if layout else []
        self._rush_ends = 0.0
        self._resting = {}

    def random_for(self, purpose):
        """Each part draws from its own stream, so a change in one disturbs the others less."""
        return Random(f"{self.seed} {purpose}")

    def machine(self, node_id):
        return self.machines[node_id - 1]

    def rush(self, duration_ms):
        """Have every client work flat out, so that the next fault finds requests under way."""
        self._rush_ends = self.clock.now + duration_ms
        for rest in list(self._resting):
            rest.resolve(None)

    def rest(self, random, longest_ms):
        """A client's pause between two pieces of work."""
        rest = Pending()
        rushing = self.clock.now < self._rush_ends
        delay_ms = random.uniform(0, 6 if rushing else longest_ms)
        self.clock.call_later(delay_ms, lambda: rest.resolve(None))
        self._resting[rest] = None
        rest.then(self._resting.pop)
        return rest

    def run(self, *, faults=None, script=None):
        """`faults` names the kinds to draw from. A coroutine `script(world)` replaces them."""
        # The collector would run dead nodes' `finally` blocks, at times that no seed decides.
        gc.disable()
        try:
            with self.trace:
                self._run(script or (lambda _: self.faults.storm(faults)))
        except Exception as error:
            error.add_note("\n".join(["The trace ends:", *self.trace.lines[-TRACE_TAIL:]]))
            if script is None:
                options = self._options + [f"--fault {kind}" for kind in faults or ()]
                error.add_note(
                    f"Replay: python -m tests.system.simulation {' '.join(options)} --trace"
                )
            raise
        finally:
            gc.enable()

    def _run(self, script):
        self.trace.note(f"hosts {self.layout}, workloads {list(self.workloads)}, {self.settings}")
        Every(self.clock, LOOK_EVERY_MS, self.observer.look)
        for machine in self.machines:
            machine.start()
        self._await(self.observer.unsettled)
        self._await_all({name: each.prepare() for name, each in self.workloads.items()})
        work = {name: spawn(self.clock, each.work()) for name, each in self.workloads.items()}
        faults = spawn(self.clock, script(self))
        self.clock.run_until(lambda: faults.done, RECOVERY_MS, "the faults to end")
        self.trace.note("the faults stop")
        self.faults.end()
        self.calm = True
        self.rush(0)
        self._await(lambda: _unfinished(work))
        self._await(self.observer.unsettled)
        self._await_all({name: each.check() for name, each in self.workloads.items()})
        self._await(self.observer.unsettled)
        self.observer.check_at_rest()

    def _await_all(self, coroutines):
        tasks = {name: spawn(self.clock, each) for name, each in coroutines.items()}
        self._await(lambda: _unfinished(tasks))

    def _await(self, obstacle):
        deadline = self.clock.now + RECOVERY_MS
        while (problem := obstacle()) is not None:
            if self.clock.now > deadline:
                detail = f"after {RECOVERY_MS} ms without faults, {problem}"
                if (cause := self.observer.unsettled()) not in (None, problem):
                    detail += f", and {cause}"
                raise Violation(Invariant.PROGRESS_RESUMES, detail)
            self.clock.advance(20)


def _unfinished(tasks):
    names = [name for name, task in tasks.items() if not task.done]
    return f"workloads {names} are stuck" if names else None


def _draw_settings(random):
    """Short timeouts and small limits, so that a few seconds meet them all."""
    choices = {
        "broker.heartbeat.interval.ms": (300,),
        "broker.session.timeout.ms": (SESSION_MS,),
        "replica.lag.time.max.ms": (400, 1000, 3000),
        "replica.fetch.wait.max.ms": (300,),
        "replica.fetch.max.bytes": (200, 4096, 1 << 20),
        "replica.high.watermark.checkpoint.interval.ms": (500, 5000),
        "leader.imbalance.check.interval.seconds": (1, 300),
        "metadata.log.max.record.bytes.between.snapshots": (200, 2000, 1 << 20),
        "log.retention.check.interval.ms": (500,),
        "log.segment.bytes": (1024, 4096, 1 << 20),
        "log.index.interval.bytes": (100, 4096),
        "flush.on.ack": ("auto", "auto", "auto", "always"),
    }
    return {name: str(random.choice(values)) for name, values in choices.items()}
