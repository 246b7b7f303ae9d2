"""No sequence of requests, however wrong, trips a transaction's assertions; a mistake does."""

from contextlib import suppress
from itertools import count
from random import Random

import pytest
from msgspec.structs import replace

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.server.coordination import ProducerIdAndEpoch
from millweir.server.metadata.settings import Settings
from millweir.server.pending import Pending
from millweir.server.transactions import rules
from millweir.server.transactions.coordinator import TransactionCoordinator
from millweir.server.transactions.sinks import finish_batch
from millweir.server.transactions.state import LAST_EPOCH, TransactionStatus
from tests.support.journal import MemoryJournal

SINK = "millweir-sink/job/"
NAMES = [SINK + "a", SINK + "b"]


class Story:
    def __init__(self, seed):
        self.random = Random(seed)
        self.journal = MemoryJournal()
        self.fresh_ids = count()
        self.fail_over()

    def fail_over(self):
        new = TransactionCoordinator(self.journal, Settings({}), self._write_markers)
        self.coordinator = self.journal.load(new, compacted=True)

    def _write_markers(self, marker, epoch, partitions):
        return Pending.of([each for each in partitions if self.random.random() < 0.5])

    def producer(self, name):
        """The right one, more often than not."""
        known = self.coordinator.transactions.get(name)
        right = known.producer if known else ProducerIdAndEpoch(0, 0)
        previous = (known and known.previous) or right
        return self.random.choice([right, right, right, previous, rules.next_epoch(right)])

    def near_the_last_epoch(self, name):
        known = self.coordinator.transactions.get(name)
        if known and not known.marker and known.producer.epoch < LAST_EPOCH:
            producer = known.producer._replace(epoch=LAST_EPOCH)
            self.coordinator.store(name, replace(known, producer=producer, previous=None))

    def step(self):
        pick, coordinator = self.random.choice, self.coordinator
        name, flag, fresh = pick(NAMES), pick([True, False]), pick([None, next(self.fresh_ids)])
        producer, members = self.producer(name), {each: self.producer(each) for each in NAMES}
        events = {
            lambda: coordinator.init_producer(name, 1000, pick([None, producer]), fresh): 3,
            lambda: coordinator.add_partitions(name, producer, [("t", pick([0, 1]))], wait=flag): 8,
            lambda: coordinator.end(name, producer, flag): 3,
            lambda: coordinator.end_with_new_epoch(name, producer, flag, fresh): 3,
            lambda: finish_batch(coordinator, SINK, self.random.randint(-1, 9), flag, members): 2,
            lambda: self.journal.advance(pick([0, 20, 20, 2000])): 6,
            lambda: self.near_the_last_epoch(name): 0.5,
            self.fail_over: 0.5,
        }
        self.journal.refuse = ErrorCode.NOT_COORDINATOR if self.random.random() < 0.05 else None
        with suppress(KafkaError):
            self.random.choices(list(events), list(events.values()))[0]()


def play():
    """Returns the states that transactions were seen in."""
    seen = set()
    for seed in range(30):
        story = Story(seed)
        for _ in range(400):
            story.step()
            seen |= {each.state for each in story.coordinator.transactions.values()}
        story.journal.refuse = None
        story.journal.advance(60_000)
        for each in story.coordinator.transactions.values():
            assert not (each.partitions or each.marker), "EVERY_TRANSACTION_ENDS"
    return seen


def test_no_request_breaks_an_invariant_in_any_state():
    assert play() == set(TransactionStatus)


def test_completing_an_abort_as_a_commit_trips_an_assertion(monkeypatch):
    completed = rules.completed
    committed = TransactionStatus.COMPLETE_COMMIT
    monkeypatch.setattr(rules, "completed", lambda *old: replace(completed(*old), state=committed))
    with pytest.raises(AssertionError, match="A_DECIDED_OUTCOME_STANDS"):
        play()
