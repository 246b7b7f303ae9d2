"""Calls a `MetadataLog` and waits for the result, standing in for a node's loop."""

import time
from queue import SimpleQueue
from random import Random

from millweir.server.ports import StoreUnavailable
from millweir.server.runtime.stores import open_store
from tests.support.waiting import wait_until
from tests.system.simulation.clock import SimClock
from tests.system.simulation.store import SimStore

PATIENCE_S = 60


class RealDriver:
    def __init__(self, url):
        self.url = url
        self._callbacks = SimpleQueue()
        self._logs = []

    def open(self, url=None):
        self._logs.append(open_store(url or self.url, self._callbacks.put))
        return self._logs[-1]

    def wait(self, pending):
        while not pending.done:
            self._callbacks.get(timeout=PATIENCE_S)()
        return pending.result()

    def until(self, condition, what):
        wait_until(condition, what)

    def close(self):
        for log in self._logs:
            log.close()


class SimulatedDriver:
    def __init__(self):
        self._clock = SimClock()
        self._store = SimStore(self._clock, Random(1))

    def open(self):
        return self._store.connect()

    def wait(self, pending):
        return self._clock.wait(pending)

    def until(self, condition, what):
        while not condition():
            assert self._clock.now < PATIENCE_S * 1000, what
            self._clock.advance(100)

    def close(self):
        pass


def retried(driver, call, *arguments):
    """A repeatable call's result. On a busy machine etcd can miss a deadline unprovoked."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        try:
            return driver.wait(call(*arguments))
        except StoreUnavailable:
            if time.monotonic() > deadline:
                raise


def append_all(driver, log, entries, head=0):
    """Append as a controller does: after a failure, look before trying again."""
    for position, entry in enumerate(entries, head):
        if not retried(driver, log.append, position, entry):
            assert retried(driver, log.read, position).entries[0] == entry


def read_all(driver, log, after=0):
    """The snapshot that a reader starts over from, if any, and the entries after it."""
    snapshot, entries = None, []
    while True:
        page = retried(driver, log.read, after)
        if page.snapshot is not None:
            snapshot, entries, after = page.snapshot, [], page.snapshot[0]
        entries += page.entries
        after += len(page.entries)
        if after >= page.head:
            return snapshot, entries


def numbered(first, last):
    return [b"entry %d" % number for number in range(first, last + 1)]
