"""A simulated object store: slow, away, failing, losing replies and acting late, all by the seed.

A job runs at one instant, and each of its requests draws its own fault. A write that fails may
have happened, or may still happen after its caller has given up and read the object again.
"""

from functools import partial
from hashlib import sha256

from millweir.buckets.bucket import BucketError, Listed, NoSuchObject, Versioned
from millweir.server.pending import Pending

URL = "s3://simulated/history"

FAIL = "fail, and do nothing"
LOSE_REPLY = "carry it out, and fail"
LATE = "fail, and carry it out later"
FLIP_A_BIT = "change a byte of what is stored by a put, or returned by a read"


class SimBucket:
    """The objects themselves, as a `Bucket` without faults."""

    url = URL

    def __init__(self, clock):
        self._clock = clock
        self.objects = {}
        """By key: the bytes, and when they were written."""

    def get(self, key):
        if key not in self.objects:
            return None
        data = self.objects[key][0]
        return Versioned(data, sha256(data).hexdigest())

    def read(self, key, start, size):
        if key not in self.objects:
            raise NoSuchObject(f"cannot read {URL}/{key}: there is no such object")
        return memoryview(self.objects[key][0])[start : start + size]

    def stat(self, key):
        found = self.objects.get(key)
        return found and Listed(key, len(found[0]), found[1])

    def put(self, key, data):
        self.objects[key] = bytes(data), self._clock.wall_ms()

    def swap(self, key, data, expected):
        found = self.get(key)
        if (found and found.version) != expected:
            return found.version if found and found.data == data else None
        self.put(key, data)
        return self.get(key).version

    def list(self, directory="", after=""):
        prefix = f"{directory.rstrip('/')}/".lstrip("/")
        keys = sorted(key for key in self.objects if key.startswith(prefix) and key > after)
        return iter([self.stat(key) for key in keys])

    def directories(self, directory=""):
        prefix = f"{directory.rstrip('/')}/".lstrip("/")
        rests = (key.removeprefix(prefix) for key in self.objects if key.startswith(prefix))
        return iter(sorted({rest.partition("/")[0] for rest in rests if "/" in rest}))

    def delete(self, keys):
        for key in keys:
            self.objects.pop(key, None)


class SimObjects:
    """The store. `connect` gives a process its `ports.ObjectStore`."""

    def __init__(self, clock, random, delay_ms=(1.0, 15.0), timeout_ms=2_000):
        self.clock = clock
        self.random = random
        self.bucket = SimBucket(clock)
        self.delay_ms = delay_ms
        self.timeout_ms = timeout_ms
        self.available = True
        self.unreachable_from = set()
        """Hosts that can't reach the store."""
        self.failure_rate = 0.0
        """The share of requests that get `FAIL`, `LOSE_REPLY` or `LATE`."""
        self.fault = lambda host, verb, key: None
        """Gives one of the faults above, or None. It sees every request that arrives."""
        self.requests = 0

    def connect(self, process=None, host=None):
        """`process` is the clock on which answers arrive."""
        return SimObjectStore(self, process or self.clock, host)


class SimObjectStore:
    url = URL

    def __init__(self, objects, process, host):
        self._objects = objects
        self._process = process
        self._host = host

    def run(self, job, gently=False):
        objects, pending = self._objects, Pending()

        def arrive():  # on the world's clock: a request outlives the process that sent it
            delay_ms = objects.random.uniform(*objects.delay_ms)
            try:
                settle = partial(pending.resolve, job(_FaultyBucket(objects, self._host)))
            except Exception as error:
                settle = partial(pending.fail, error)
                if isinstance(error, _NoAnswer):
                    delay_ms = objects.random.choice((delay_ms, objects.timeout_ms))
            self._process.call_later(delay_ms, settle)

        objects.clock.call_later(objects.random.uniform(*objects.delay_ms), arrive)
        return pending


class _NoAnswer(BucketError):
    pass


class _FaultyBucket:
    url = URL

    def __init__(self, objects, host):
        self._objects = objects
        self._host = host

    def __getattr__(self, verb):
        return partial(self._request, verb)

    def delete(self, keys):
        for key in list(keys):
            self._request("delete", key)

    def _request(self, verb, key="", *rest, **named):
        objects = self._objects
        fault = self._draw_fault(verb, key)
        if fault == FLIP_A_BIT and verb == "put":
            rest = (_flipped(rest[0]),)
        subject = [key] if verb == "delete" else key
        operation = partial(getattr(objects.bucket, verb), subject, *rest, **named)
        if fault in (None, FLIP_A_BIT):
            result = operation()
            return memoryview(_flipped(result)) if fault and verb == "read" else result
        if verb in ("put", "swap", "delete"):
            if fault == LOSE_REPLY:
                operation()
            elif fault == LATE:
                delay_ms = objects.random.uniform(0, 2 * objects.timeout_ms)
                objects.clock.call_later(delay_ms, operation)
        shown = key.partition("/probe-")[0]  # A probe's name is not drawn from the seed.
        raise _NoAnswer(f"cannot {verb} {URL}/{shown}: the simulated store did not answer")

    def _draw_fault(self, verb, key):
        objects = self._objects
        objects.requests += 1
        if not objects.available or self._host in objects.unreachable_from:
            return FAIL
        if objects.failure_rate and objects.random.random() < objects.failure_rate:
            return objects.random.choice((FAIL, LOSE_REPLY, LATE))
        return objects.fault(self._host, verb, key)


def _flipped(data):
    data = bytearray(data)
    if data:
        data[len(data) // 2] ^= 1
    return bytes(data)
