"""Scripted scenarios: one partition on a simulated cluster, taken through chosen steps.

The observer's invariants hold throughout, and the cluster must be whole again afterwards.
"""

from itertools import permutations

from millweir.records.build import Record, build_batch
from millweir.server.tasks import sleep
from tests.system.simulation import requests
from tests.system.simulation.client import Client
from tests.system.simulation.world import World

TOPIC = "scene"
PATIENT = {"replica.lag.time.max.ms": "30000", "leader.imbalance.check.interval.seconds": "300"}


def play(scene, *, layout="abcd", seed=0, settings=None):
    """Run the coroutine `scene(stage)`."""
    settings = PATIENT | {"flush.on.ack": "auto"} | (settings or {})
    World(seed, layout=layout, workloads=[], settings=settings).run(
        script=lambda world: scene(Stage(world))
    )


class Stage:
    def __init__(self, world):
        self.world = world
        self.client = Client(world, "actor")
        controller_id = world.observer.image.controller_id
        self.controller = world.machine(controller_id)
        self.cast = [machine for machine in world.machines if machine.id != controller_id]
        """The nodes whose troubles leave the controller alone."""

    @property
    def partition(self):
        return self.world.observer.image.topics[TOPIC].partitions[0]

    def replica(self, machine):
        return machine.node.replicas.get(TOPIC, 0) if machine.serving else None

    async def create(self, machines, configs=None):
        await requests.create_topic(self.client, TOPIC, 1, configs, [each.id for each in machines])
        await self.until_leads(machines[0])

    async def until(self, condition):
        while not condition():
            await sleep(self.world.clock, 1)

    async def until_leads(self, machine):
        await self.until(lambda: (replica := self.replica(machine)) and replica.is_leader)

    async def write(self, machine, values, acks=-1):
        """The error code from that node, or None if it does not answer."""
        records = [Record(None, value) for value in values]
        batch = bytes(build_batch(records, timestamp=self.world.clock.wall_ms()))
        request = requests.produce_request(TOPIC, 0, batch, acks=acks)
        return requests.produce_result(await self.client.send(machine.id, request, 9))[0]

    async def values(self):
        return [record.value for record in await requests.read_all(self.client, TOPIC, 0)]

    async def hand_over(self, machines):
        """Make the first of these replicas the leader."""
        await requests.reassign(self.client, TOPIC, 0, [each.id for each in machines])
        await requests.elect_preferred_leaders(self.client)
        await self.until_leads(machines[0])

    def separate(self, machines):
        for source, target in permutations(machines, 2):
            self.world.network.cut(source.address, target.address)
