"""The coordinators' runtime, on a real log whose commits the test decides."""

from itertools import pairwise
from types import SimpleNamespace

import pytest

from millweir.failure import MillweirError
from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.server.coordination import (
    NO_PRODUCER,
    RETRY_MS,
    CoordinatorRecord,
    ProducerIdAndEpoch,
)
from millweir.server.node.coordinator_runtime import LOAD_RECORDS_PER_TURN, WAIT_LIMIT_MS
from millweir.server.node.coordinators import Coordinators
from millweir.server.pending import Pending
from tests.support.logs import Rig


class Replica:
    topic, index = "state", 0

    def __init__(self, log):
        self.log = log
        self.is_leader, self.leader_epoch = False, 0
        self.high_watermark = 0
        self.refusal = None
        self.waits = []

    def append(self, batch):
        if self.refusal:
            raise KafkaError(self.refusal)
        return self.log.append_as_leader(batch, self.leader_epoch, from_client=False)

    def committed(self, end_offset):
        self.waits.append((end_offset, wait := Pending()))
        self.commit(self.high_watermark)
        return wait

    def commit(self, offset=None):
        self.high_watermark = self.log.end_offset if offset is None else offset
        for end_offset, wait in list(self.waits):
            if end_offset <= self.high_watermark:
                wait.resolve(ErrorCode.NONE)


class Notes:
    """A machine that remembers a value for each key."""

    def __init__(self, journal):
        self.journal = journal
        self.values = {}
        self.events = []

    def replay(self, entry, offset, producer_id):
        if entry.value == b"from the future":
            raise MillweirError("newer")
        self.values[entry.key] = entry.value
        self.events.append((offset, producer_id))

    def replay_marker(self, producer_id, commit):
        self.events.append((commit, producer_id))

    def on_loaded(self):
        self.events.append("loaded")

    def put(self, value, producer=None):
        self.journal.write([CoordinatorRecord(b"k", value)], producer)
        self.values[b"k"] = value

    def get(self):
        return self.values.get(b"k")


class Node:
    def __init__(self):
        rig = Rig()
        self.world, self.clock, self.disk = rig.world, rig.clock, rig.disk
        self.replica = Replica(rig.log)
        self.image = SimpleNamespace(topics={"state": SimpleNamespace(partitions=[None])})
        self.replicas = self
        self.machines = []
        self.coordinators = Coordinators(self, self, "state", self._build)
        self.coordinators.start()
        self.take_role(True)

    def _build(self, journal):
        self.machines.append(Notes(journal))
        return self.machines[-1]

    def __iter__(self):
        return iter([self.replica])

    def get(self, topic, index):
        return self.replica

    def on_role(self, topic, callback):
        self._on_role = callback

    def take_role(self, leads):
        self.replica.is_leader = leads
        self.replica.leader_epoch += 1
        self._on_role(self.replica)

    def run(self, operation):
        return self.coordinators.run("key", operation)

    def put(self, value, producer=None):
        return self.run(lambda notes: notes.put(value, producer))


@pytest.fixture
def node():
    return Node()


def refuse(_):
    raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID)


def test_writes_reads_and_refusals_all_wait_for_what_came_before_them(node):
    assert node.run(Notes.get).done
    replies = [node.put(b"1"), node.run(Notes.get), node.run(refuse)]
    later = node.put(b"2")
    node.world.advance(100)
    assert not any(reply.done for reply in replies)

    node.replica.commit(1)
    assert (replies[0].done, replies[1].result(), later.done) == (True, b"1", False)
    assert replies[2].error.code == ErrorCode.UNKNOWN_MEMBER_ID


def test_a_parked_caller_waits_for_the_writes_of_the_operation_that_answers_it(node):
    parked = Pending()
    reply = node.run(lambda _: parked)
    node.run(lambda notes: (parked.resolve("yours"), notes.put(b"1")))
    assert not reply.done
    node.replica.commit()
    assert reply.result() == "yours"


def test_a_new_leader_answers_only_once_its_whole_log_is_committed(node):
    node.put(b"1")
    node.take_role(True)
    early = node.run(Notes.get)
    node.world.advance(WAIT_LIMIT_MS)
    assert early.error.code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
    late = node.run(Notes.get)
    node.replica.commit()
    assert node.world.wait(late) == b"1"


def test_a_long_log_is_loaded_a_little_each_turn(node):
    entries = [CoordinatorRecord(b"k", bytes(100))] * 10
    for _ in range(500):
        node.run(lambda notes: notes.journal.write(entries))
    node.replica.commit()
    node.take_role(True)
    events, sizes = node.machines[-1].events, [0]

    def is_loaded():
        sizes.append(len(events))
        return "loaded" in events

    node.world.run_until(is_loaded)
    assert [offset for offset, _ in events[:-1]] == list(range(5000))
    assert max(b - a for a, b in pairwise(sizes)) <= LOAD_RECORDS_PER_TURN + 10


def test_transactions_and_markers_are_replayed(node):
    (
        node.put(b"1", ProducerIdAndEpoch(7, 0)),
        node.put(b"2", ProducerIdAndEpoch(7, 0)),
        node.put(b"3"),
    )
    node.coordinators.write_marker(0, ProducerIdAndEpoch(7, 0), 0, commit=False)
    assert node.machines[-1].events[-1] == (False, 7)
    node.replica.commit()
    node.take_role(True)
    node.world.advance(100)
    assert node.machines[-1].events == [(0, 7), (1, 7), (2, NO_PRODUCER), (False, 7), "loaded"]


def test_resigning_answers_everyone_and_ends_the_timers(node):
    fired = []
    node.run(lambda notes: notes.journal.schedule("timer", 10, lambda: fired.append("timer")))
    replies = [node.put(b"1"), node.run(lambda _: Pending())]
    node.run(lambda notes: notes.journal.after_commit(lambda: fired.append("commit")))
    node.take_role(False)
    node.replica.commit()
    node.world.advance(100)
    replies.append(node.run(Notes.get))
    assert [reply.error.code for reply in replies] == [ErrorCode.NOT_COORDINATOR] * 3
    assert fired == []


def test_a_commit_that_takes_too_long_tells_the_caller_to_retry(node):
    slow = node.put(b"1")
    node.world.advance(WAIT_LIMIT_MS)
    assert slow.error.code == ErrorCode.COORDINATOR_NOT_AVAILABLE


def test_a_refused_write_fails_its_caller_alone_and_a_timer_tries_again(node):
    node.replica.refusal = ErrorCode.NOT_ENOUGH_REPLICAS
    assert node.put(b"1").error.code == ErrorCode.COORDINATOR_NOT_AVAILABLE
    node.run(lambda notes: notes.journal.schedule("timer", 0, lambda: notes.put(b"2")))
    node.world.advance(10 * RETRY_MS)
    assert node.run(Notes.get).result() is None
    node.replica.refusal = None
    node.world.advance(RETRY_MS)
    assert [notes.get() for notes in node.machines] == [b"2"]


def test_an_action_after_a_commit_waits_for_it(node):
    fired = []
    node.run(lambda notes: (notes.put(b"1"), notes.journal.after_commit(lambda: fired.append(1))))
    node.world.advance(100)
    assert fired == []
    node.replica.commit()
    node.world.advance()
    assert fired == [1]


def test_after_a_bug_in_an_operation_the_state_comes_from_the_log_again(node):
    node.put(b"1")
    node.replica.commit()
    with pytest.raises(ZeroDivisionError):
        node.run(lambda notes: (notes.values.clear(), 1 / 0))
    node.world.advance(RETRY_MS + 100)
    assert node.run(Notes.get).result() == b"1"


def test_a_log_that_cannot_be_understood_is_not_served(node, caplog):
    node.put(b"1"), node.put(b"from the future")
    node.replica.commit()
    node.take_role(True)
    node.world.advance(10 * RETRY_MS)
    assert node.run(Notes.get).error.code == ErrorCode.NOT_COORDINATOR
    assert "cannot coordinate state-0, whose log does not load: newer" in caplog.text


def test_the_caller_hears_before_those_that_its_operation_woke(node):
    heard, woken = [], Pending()
    node.run(lambda _: woken).then(lambda _: heard.append("member"))

    def assign(notes):
        notes.put(b"shares")
        woken.resolve(None)

    node.run(assign).then(lambda _: heard.append("leader"))
    node.replica.commit()
    assert heard == ["leader", "member"]


def test_the_log_says_now_and_then_whose_write_failed_and_why(node, caplog):
    node.replica.refusal = ErrorCode.NOT_ENOUGH_REPLICAS
    node.put(b"1"), node.put(b"2")
    assert caplog.messages == ["cannot store the record of 'k' in state-0: NOT_ENOUGH_REPLICAS"]

    node.replica.refusal = None
    node.put(b"3")
    node.world.advance(WAIT_LIMIT_MS)
    assert "state-0 has waited 5000 ms for its replicas" in caplog.messages[1]


def test_many_replies_that_become_safe_at_once_leave_in_order_over_several_turns(node):
    node.put(b"1")
    order = []
    for number in range(1000):
        node.run(Notes.get).then(lambda _, number=number: order.append(number))
    node.replica.commit()
    assert 0 < len(order) < 1000
    node.world.advance(100)
    assert order == list(range(1000))
