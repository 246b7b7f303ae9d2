"""A simulated metadata log: linearizable, but slow, unreachable or ambiguous on demand.

A call takes effect at one instant after it is made. One that fails may have taken effect, or may
still do so after its caller has given up and read the log again, as a request stuck in etcd can.
"""

from functools import partial

from millweir.server.pending import Pending
from millweir.server.ports import MetadataPage, StoreUnavailable

MAX_ENTRY_BYTES = 512 * 1024


class SimStore:
    """The store itself. `connect` gives a process its `ports.MetadataLog`."""

    def __init__(self, clock, random, delay_ms=(0.2, 2.0), timeout_ms=2_000, page_entries=16):
        self.clock = clock
        self.random = random
        self.delay_ms = delay_ms
        self.timeout_ms = timeout_ms
        self.page_entries = page_entries
        self.available = True
        self.unreachable_from = set()
        """Hosts that can't reach the store."""
        self.failure_rate = 0.0
        """The share of calls that fail, having taken effect before, after, or not at all."""
        self.entries = []
        """Every entry there ever was, those that readers can no longer get included."""
        self.snapshot = None
        self.appended = Pending()
        """Resolves at the next append."""
        self._lease_ends = 0.0

    def connect(self, process=None, host=None):
        """`process` is the clock on which answers arrive."""
        return SimMetadataLog(self, process or self.clock, host)

    def append(self, expected_head, entry):
        if expected_head != len(self.entries):
            return False
        self.entries.append(entry)
        appended, self.appended = self.appended, Pending()
        appended.resolve(None)
        return True

    def read(self, after):
        snapshot = self.snapshot if self.snapshot and after < self.snapshot[0] else None
        start = snapshot[0] if snapshot else after
        entries = self.entries[start : start + self.page_entries]
        return MetadataPage(snapshot, entries, len(self.entries))

    def save_snapshot(self, position, state):
        assert position <= len(self.entries), "a snapshot of entries that were never appended"
        if self.snapshot is None or position > self.snapshot[0]:
            self.snapshot = (position, state)

    def renew_lease(self, ttl_ms):
        self._lease_ends = self.clock.now + ttl_ms

    def lease_is_held(self):
        return self.clock.now < self._lease_ends


class SimMetadataLog:
    def __init__(self, store, process, host):
        self._store = store
        self._process = process
        self._host = host
        self._closed = False

    def append(self, expected_head, entry):
        if len(entry) > MAX_ENTRY_BYTES:
            raise ValueError(f"a metadata entry of {len(entry)} bytes is over {MAX_ENTRY_BYTES}")
        return self._call(partial(self._store.append, expected_head, bytes(entry)))

    def read(self, after):
        return self._call(partial(self._store.read, after))

    def save_snapshot(self, position, state):
        return self._call(partial(self._store.save_snapshot, position, bytes(state)))

    def renew_lease(self, ttl_ms):
        return self._call(partial(self._store.renew_lease, ttl_ms))

    def lease_is_held(self):
        return self._call(self._store.lease_is_held)

    def close(self):
        self._closed = True

    def _call(self, operation):
        store, pending = self._store, Pending()
        delay = store.random.uniform(*store.delay_ms)
        store.clock.call_later(delay, partial(self._arrive, operation, pending))
        return pending

    def _arrive(self, operation, pending):
        store, random = self._store, self._store.random
        if not store.available or self._host in store.unreachable_from:
            self._fail(pending)
        elif store.failure_rate and random.random() < store.failure_rate:
            self._fail(pending)
            takes_effect = random.choice((None, 0, random.uniform(0, 2 * store.timeout_ms)))
            if takes_effect is not None:
                store.clock.call_later(takes_effect, operation)
        else:
            self._answer(random.uniform(*store.delay_ms), partial(pending.resolve, operation()))

    def _fail(self, pending):
        delay = self._store.random.choice((1, self._store.timeout_ms))
        error = StoreUnavailable("the simulated store did not answer")
        self._answer(delay, partial(pending.fail, error))

    def _answer(self, delay_ms, settle):
        self._process.call_later(delay_ms, lambda: self._closed or settle())
