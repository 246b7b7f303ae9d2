"""What clients do during a run. A workload is one file here, with one subclass of `Workload`."""

import importlib
import pkgutil

from millweir.server.tasks import spawn
from tests.system.simulation.client import Client


class Workload:
    share = 0.3
    """The share of seeds that run it."""

    def __init__(self, world, name):
        self.world = world
        self.name = name
        self.random = world.random_for(f"workload {name}")
        self.settings = {}
        """For every node. Add to it in `configure`."""
        self._clients = 0
        self.configure()

    def configure(self):
        """Before any node starts."""

    async def prepare(self):
        """Before the faults."""

    async def work(self):
        """Through the faults. Once `world.calm`, get one more thing done and return."""

    async def check(self):
        """After every workload's work, with the cluster at rest."""

    def client(self):
        self._clients += 1
        return Client(self.world, f"{self.name}-{self._clients}")

    def rounds(self):
        """Counts until one whole round has begun after the faults stopped."""
        number = 0
        while not self.world.calm:
            yield (number := number + 1)
        yield number + 1

    async def together(self, *coroutines):
        # An error is raised into the loop at once, since only one task at a time is awaited.
        for task in [spawn(self.world.clock, each) for each in coroutines]:
            await task


def choose(world, names=None):
    """The named workloads, or else those that the seed draws."""
    chosen = {}
    for name in sorted(module.name for module in pkgutil.iter_modules(__path__)):
        module = importlib.import_module(f"{__name__}.{name}")
        (kind,) = (each for each in Workload.__subclasses__() if each.__module__ == module.__name__)
        drawn = world.random_for(f"whether {name}").random() < kind.share
        if drawn if names is None else name in names:
            chosen[name] = kind(world, name)
    return chosen
