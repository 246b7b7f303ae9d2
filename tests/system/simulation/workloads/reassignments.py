"""An operator who moves partitions, cancels moves and asks for preferred leaders.

The other workloads check that nothing is lost by it, and the run ends only once every move has.
"""

from tests.system.simulation import requests
from tests.system.simulation.workloads import Workload


class Reassignments(Workload):
    share = 0.5

    async def work(self):
        client = self.client()
        while not self.world.calm and len(self.world.machines) > 1:
            await client.rest(1500)
            topic = self.random.choice(list(self.world.observer.image.topics.values()))
            index = self.random.randrange(len(topic.partitions))
            await requests.reassign(client, topic.name, index, self._replicas())
            if self.random.random() < 0.25:
                await client.rest(20)
                await requests.reassign(client, topic.name, index, None)
            if self.random.random() < 0.3:
                await requests.elect_preferred_leaders(client)
            await client.back_off()

    def _replicas(self):
        """Three or more, so that a wiped disk stays survivable."""
        node_ids = [machine.id for machine in self.world.machines]
        return self.random.sample(node_ids, min(len(node_ids), self.random.choice((3, 3, 4))))
