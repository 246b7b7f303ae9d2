"""What takes a coordinator days, thousands of transactions or a badly timed failover to meet."""

import pytest
from msgspec.structs import replace

from millweir.failure import MillweirError
from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.server.coordination import CoordinatorRecord, ProducerIdAndEpoch
from millweir.server.metadata.settings import Settings
from millweir.server.pending import Pending
from millweir.server.tasks import MAX_STEP_WORK
from millweir.server.transactions import rules
from millweir.server.transactions.coordinator import HOLD_MS, MAX_PARTITIONS, TransactionCoordinator
from millweir.server.transactions.sinks import finish_batch
from millweir.server.transactions.state import LAST_EPOCH, VERSION, TransactionStatus, read_entry
from tests.support.journal import MemoryJournal

HOUR_MS = 3_600_000
PARTITIONS = [("t", 0), ("t", 1)]


class Rig:
    def __init__(self):
        self.journal = MemoryJournal()
        self.marked = []
        self.offline = set()
        self.fail_over()

    def fail_over(self):
        machine = TransactionCoordinator(self.journal, Settings({}), self._write_markers)
        self.machine = self.journal.load(machine, compacted=True)

    def _write_markers(self, marker, _, partitions):
        self.marked += [(each, marker.commit) for each in partitions if each not in self.offline]
        return Pending.of([each for each in partitions if each in self.offline])

    def begin(self, name="id", timeout_ms=60_000, epoch=0):
        self.machine.init_producer(name, timeout_ms, None, 7)
        producer = ProducerIdAndEpoch(7, epoch)
        self.machine.store(name, replace(self.machine.transactions[name], producer=producer))
        self.machine.add_partitions(name, producer, PARTITIONS, wait=False)
        return producer

    def state(self):
        return self.machine.transactions["id"].state


@pytest.fixture
def rig():
    return Rig()


def test_the_next_coordinator_finishes_a_commit(rig):
    rig.offline = {("t", 1)}
    rig.machine.end("id", rig.begin(), True)
    rig.journal.advance(120_000)
    assert (rig.state(), rig.marked) == (TransactionStatus.PREPARE_COMMIT, [(("t", 0), True)])
    rig.fail_over()
    rig.offline = set()
    rig.journal.advance()
    assert (rig.state(), rig.marked[-1]) == (TransactionStatus.COMPLETE_COMMIT, (("t", 1), True))


def test_a_transaction_at_its_limit_takes_no_more_partitions_and_can_still_commit(rig, caplog):
    producer = rig.begin()
    many = [("t", index) for index in range(MAX_PARTITIONS)]
    rig.machine.add_partitions("id", producer, many, wait=False)
    with pytest.raises(KafkaError, match="TRANSACTION_ABORTABLE"):
        rig.machine.add_partitions("id", producer, [("more", 0)], wait=False)
    assert "'id' may not have more partitions: the limit is 20000" in caplog.text
    rig.machine.end("id", producer, True)
    rig.journal.advance()
    assert rig.marked == [(each, True) for each in many]


def test_a_failover_does_not_restart_the_timeout(rig):
    rig.begin()
    rig.journal.advance(59_000)
    rig.fail_over()
    rig.journal.advance(999)
    assert rig.state() is TransactionStatus.ONGOING
    rig.journal.advance(1)
    assert rig.marked == [(each, False) for each in PARTITIONS]


def test_a_timeout_that_the_log_refuses_is_tried_again(rig):
    rig.begin()
    rig.journal.refuse = ErrorCode.COORDINATOR_NOT_AVAILABLE
    rig.journal.advance(70_000)
    assert rig.state() is TransactionStatus.ONGOING
    rig.journal.refuse = None
    rig.journal.advance(1000)
    assert rig.state() is TransactionStatus.COMPLETE_ABORT


def test_the_next_transaction_waits_for_the_markers_but_not_for_long(rig):
    producer, rig.offline = rig.begin(), set(PARTITIONS)
    rig.machine.end("id", producer, True)
    impatient = rig.machine.add_partitions("id", producer, PARTITIONS, wait=True)
    rig.journal.advance(HOLD_MS)
    assert impatient.error.code == ErrorCode.CONCURRENT_TRANSACTIONS
    served = rig.machine.add_partitions("id", producer, PARTITIONS, wait=True)
    rig.offline = set()
    rig.journal.advance(HOLD_MS)
    assert (served.done, served.error, rig.state()) == (True, None, TransactionStatus.ONGOING)


def test_a_producer_whose_epochs_run_out_gets_a_new_id(rig):
    last = rig.begin(epoch=LAST_EPOCH)
    assert rig.machine.end_with_new_epoch("id", last, True, None) is None
    assert rig.machine.end_with_new_epoch("id", last, True, 8) == ProducerIdAndEpoch(8, 0)
    assert rig.machine.transactions["id"].marker.producer == ProducerIdAndEpoch(7, LAST_EPOCH + 1)
    rig.fail_over()
    rig.journal.advance()
    assert rig.machine.end_with_new_epoch("id", last, True, None) == ProducerIdAndEpoch(8, 0)


def test_fencing_the_last_epoch_gives_a_new_id(rig):
    rig.begin(epoch=LAST_EPOCH)
    successor = rig.machine.init_producer("id", 60_000, None, 8)
    rig.journal.advance()
    assert (successor.result(), len(rig.marked)) == (ProducerIdAndEpoch(8, 0), 2)


def test_an_id_is_forgotten_after_a_week_without_use(rig):
    rig.begin("old")
    rig.journal.advance(24 * HOUR_MS)
    rig.begin("newer")
    rig.machine.prove_leadership()
    rig.journal.advance((6 * 24 + 2) * HOUR_MS)
    assert list(rig.machine.transactions) == ["newer"]
    rig.fail_over()
    assert list(rig.machine.transactions) == ["newer"]


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (CoordinatorRecord(b"Tid", bytes([VERSION + 1])), "newer millweir"),
        (CoordinatorRecord(b"Xid", bytes([VERSION])), "newer millweir"),
        (CoordinatorRecord(b"Tid", bytes([VERSION, 0xC1])), "damaged"),
    ],
)
def test_state_that_cannot_be_understood_is_refused(entry, words):
    with pytest.raises(MillweirError, match=words):
        read_entry(entry)


SINK = "millweir-sink/job/"


@pytest.fixture
def tasks(rig):
    return {name: rig.begin(name) for name in (f"{SINK}{task}" for task in range(600))}


def outcomes(rig):
    return {transaction.outcome for transaction in rig.machine.transactions.values()}


def take_a_turn(rig):
    timers = rig.journal.timers
    timers.pop(min(timers, key=lambda key: timers[key][0]))[1]()


def test_a_sinks_many_tasks_are_ended_in_steps_and_committed_in_one_write(rig, tasks, monkeypatch):
    ended, fenced = [], rules.fenced
    monkeypatch.setattr(rules, "fenced", lambda *a, **k: ended.append(a) or fenced(*a, **k))
    answer = finish_batch(rig.machine, SINK, 0, True, tasks)
    while not answer.done:
        assert len(ended) <= MAX_STEP_WORK // 4
        assert outcomes(rig) in ({None}, {True})
        ended.clear()
        take_a_turn(rig)
    assert (answer.result(), len(rig.marked)) == (0, len(tasks) * len(PARTITIONS))


def test_a_task_that_is_fenced_between_two_steps_aborts_the_sinks_batch(rig, tasks):
    answer = finish_batch(rig.machine, SINK, 0, True, tasks)
    rig.machine.init_producer(SINK + "0", 60_000, None, 8)
    rig.journal.advance()
    assert answer.error.code == ErrorCode.PRODUCER_FENCED
    assert {commit for _, commit in rig.marked} == {False}
    assert rig.machine.sinks == {}


def test_a_timeout_just_after_a_sinks_commit_aborts_nothing(rig, tasks):
    finish_batch(rig.machine, SINK, 0, True, tasks)
    while outcomes(rig) == {None}:
        take_a_turn(rig)
    for name in tasks:
        rig.journal.timers.pop(("timeout", name))[1]()
    rig.journal.advance()
    assert outcomes(rig) == {True}
    assert len(rig.marked) == len(tasks) * len(PARTITIONS)
