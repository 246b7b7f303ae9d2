"""The bucket's faults, some of which join every storm."""

from tests.system.simulation.faults import KINDS, Faults
from tests.system.simulation.objects import FLIP_A_BIT

BUCKET_KINDS = ("bucket_outage", "cut_bucket", "flaky_bucket", "slow_bucket", "noisy_bucket")


class BucketFaults(Faults):
    async def storm(self, kinds=None):
        random = self._random
        own = random.sample((*BUCKET_KINDS, "flaky_bucket"), random.randint(1, 3))
        await super().storm(kinds or own + random.sample(KINDS, random.randint(2, 8)))

    async def bucket_outage(self, _, duration_ms):
        await self._set("available", False, "the bucket is away", 2 * duration_ms)

    async def cut_bucket(self, machine, duration_ms):
        self._note(f"cut {machine} from the bucket", 2 * duration_ms)
        self._world.objects.unreachable_from.add(machine.address)
        await self._hold(2 * duration_ms)
        self._world.objects.unreachable_from.discard(machine.address)

    async def flaky_bucket(self, _, duration_ms):
        """Requests fail, and may have taken effect, or may yet."""
        rate = self._random.choice((0.05, 0.15, 0.4))
        await self._set("failure_rate", rate, "the bucket is flaky", 2 * duration_ms)

    async def slow_bucket(self, _, duration_ms):
        delays = 1, self._random.choice((80, 400))
        await self._set("delay_ms", delays, "the bucket is slow", duration_ms)

    async def noisy_bucket(self, _, duration_ms):
        """One way only, since the store flips the same bit each time, and twice would undo it."""
        noisy = self._random.choice(("put", "read"))

        def flip(host, verb, key):
            return FLIP_A_BIT if verb == noisy and self._random.random() < 0.3 else None

        await self._set("fault", flip, f"bits flip in the bucket's {noisy}s", duration_ms)

    async def _set(self, name, value, text, duration_ms):
        objects = self._world.objects
        self._note(text, duration_ms)
        setattr(objects, name, value)
        await self._hold(duration_ms)
        setattr(objects, name, self._world.healthy_objects[name])
