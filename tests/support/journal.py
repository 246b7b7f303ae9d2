"""A journal in memory, for scenario tests of a coordinator's machine without a broker."""

from millweir.protocol.errors import KafkaError
from millweir.server.coordination import NO_PRODUCER

START_MS = 1_700_000_000_000
RETRY_MS = 500


class MemoryJournal:
    """Commits at once. Set `refuse` to an error code to make writes fail."""

    partition = 0

    def __init__(self):
        self.epoch = 0
        self.now = 0
        self.refuse = None
        self.records = []
        self.timers = {}

    def wall_ms(self):
        return START_MS + int(self.now)

    def monotonic_ms(self):
        return self.now

    def write(self, entries, producer=None):
        if entries and self.refuse is not None:
            raise KafkaError(self.refuse)
        base = len(self.records)
        self.records += [(entry, producer.id if producer else NO_PRODUCER) for entry in entries]
        return base

    def write_marker(self, machine, producer_id, commit):
        self.records.append((commit, producer_id))
        machine.replay_marker(producer_id, commit)

    def after_commit(self, action):
        self.schedule(object(), 0, action)

    def schedule(self, key, delay_ms, action):
        self.cancel(key)
        self.timers[key] = (self.now + delay_ms, action)

    def cancel(self, key):
        self.timers.pop(key, None)

    def compute(self, job, action):
        self.after_commit(lambda: action(job()))

    def advance(self, ms=0):
        end = self.now + ms
        while self.timers:
            key, (due, action) = min(self.timers.items(), key=lambda item: item[1][0])
            if due > end:
                break
            self.now = max(self.now, due)
            del self.timers[key]
            try:
                action()
            except KafkaError:
                if key not in self.timers:
                    self.schedule(key, RETRY_MS, action)
        self.now = end

    def records_by_turn(self):
        """Run the timers that are due, one at a time. Returns how many records each wrote."""
        counts = []
        while due := [key for key, (at, _) in self.timers.items() if at <= self.now]:
            before = len(self.records)
            self.timers.pop(due[0])[1]()
            counts.append(len(self.records) - before)
        return counts

    def load(self, machine, *, compacted=False):
        """Fail over to `machine`, which is new. `compacted` first drops overwritten entries."""
        self.epoch += 1
        self.timers.clear()
        latest = {
            entry.key: offset
            for offset, (entry, producer_id) in enumerate(self.records)
            if producer_id == NO_PRODUCER
        }
        for offset, (entry, producer_id) in enumerate(self.records):
            if isinstance(entry, bool):
                machine.replay_marker(producer_id, entry)
            elif not compacted or offset >= latest.get(entry.key, offset):
                machine.replay(entry, offset, producer_id)
        machine.on_loaded()
        return machine
