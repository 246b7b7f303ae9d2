"""The soak's faults, one at a time.

The first node is only ever paused, so that one process lives long enough to show a leak.
"""

import shutil
import time
from collections import Counter
from random import Random

KINDS = (
    *("kill", "kill", "kill_two", "restart", "wipe", "pause", "pause"),
    *("kill_etcd_leader", "stop_etcd"),
)
DURATIONS_S = (0, 0.5, 2, 5, 9)
"""To both sides of a node's session."""


class Mischief:
    def __init__(self, broker, etcd, seed):
        self.done = Counter()
        self.survivor, *self._mortals = broker.nodes
        self._etcd = etcd
        self._random = Random(f"{seed} faults")

    def strike(self):
        kind, duration_s = self._random.choice(KINDS), self._random.choice(DURATIONS_S)
        self._random.shuffle(self._mortals)
        print(time.strftime("%H:%M:%S"), kind, f"for {duration_s} s", self._mortals[0], flush=True)
        undo = getattr(self, kind)(self._mortals[0])
        time.sleep(duration_s)
        undo()
        self.done[kind] += 1

    def rest(self):
        time.sleep(self._random.uniform(2, 12))

    def kill(self, node):
        node.kill()
        return node.restart

    def kill_two(self, _):
        restarts = [self.kill(node) for node in self._mortals]
        return lambda: [restart() for restart in restarts]

    def restart(self, node):
        node.stop()
        return node.restart

    def wipe(self, node):
        node.kill()
        shutil.rmtree(node.data_dir)
        return node.restart

    def pause(self, node):
        node = self._random.choice((node, self.survivor))
        node.pause()
        return node.resume

    def kill_etcd_leader(self, _):
        self._etcd.kill_leader()
        return self._etcd.start

    def stop_etcd(self, _):
        self._etcd.kill()
        return self._etcd.start
