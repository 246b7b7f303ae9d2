"""The soak's clients. Each is a thread that takes paced steps until it is told to stop."""

import os
import threading
import time
from collections import Counter
from concurrent.futures import Future
from random import Random

from confluent_kafka import (
    OFFSET_BEGINNING,
    AcknowledgeType,
    Consumer,
    KafkaException,
    Producer,
    ShareConsumer,
    TopicPartition,
)

from tests.system.soak.history import Entry, Fate, History

LEDGER, RELAYED, STATE = "ledger", "relayed", "state"
PARTITIONS = 3
QUEUE = "queue"
KEYS = 200
PATIENCE_S = 120
WATCHDOG_S = 40
SESSION_MS = 10_000
"""A member that closes while its coordinator is away can't leave, and holds its partitions for a
session, which starts again with each new coordinator. The default outlasts the gap between faults.
"""
NOTABLE_PAUSE_S = 20
DEBUG = os.environ.get("MILLWEIR_SOAK_DEBUG")


class Worker:
    interval_s = 0.25

    def __init__(self, bootstrap, seed, name=None):
        self.name = name or type(self).__name__
        self.random = Random(f"{seed} {self.name}")
        self.failure = None
        self.setbacks = Counter()
        self.longest_pause_s = 0
        self._progress_at = None
        self._common = {"bootstrap.servers": bootstrap, "client.id": self.name}
        self._common |= {"reconnect.backoff.max.ms": 1000}
        self._common |= {"debug": DEBUG} if DEBUG else {"log_level": 0}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._stop.set()
        self._thread.join(2 * PATIENCE_S)

    def check_alive(self):
        if self.failure is not None:
            raise AssertionError(f"{self.name} failed") from self.failure

    def note_progress(self):
        now = time.monotonic()
        pause_s, self._progress_at = now - (self._progress_at or now), now
        self.longest_pause_s = max(self.longest_pause_s, pause_s)
        if pause_s > NOTABLE_PAUSE_S:
            self._say(f"goes on after {pause_s:.0f} s")

    def note_setback(self, name):
        self.setbacks[name] += 1
        self._say(f"met {name}")

    def _say(self, text):
        print(" ", time.strftime("%H:%M:%S"), self.name, text, flush=True)

    def open(self):
        pass

    def close(self):
        pass

    def _run(self):
        try:
            self.open()
            while not self._stop.wait(self.interval_s):
                self.step()
            self.close()
        except BaseException as error:
            self.failure = error


class _Transactional(Worker):
    def open(self):
        own = {"transactional.id": self.name, "transaction.timeout.ms": 60_000}
        self.producer = Producer(self._common | own)
        self.insist(self.producer.init_transactions)

    def insist(self, call, *arguments):
        for attempts_left in reversed(range(5)):
            try:
                return call(*arguments, PATIENCE_S)
            except KafkaException as error:
                if not (error.args[0].retriable() and attempts_left):
                    raise

    def recover(self, error):
        """Abort after a failure, and say whether that is known to have worked."""
        self.note_setback(error.args[0].name())
        if error.args[0].txn_requires_abort():
            try:
                self.insist(self.producer.abort_transaction)
                return True
            except KafkaException as second:
                self.note_setback(second.args[0].name())
        _Transactional.open(self)
        return False


class Writer(_Transactional):
    """Writes transactions across the ledger's partitions, and aborts one in five."""

    def __init__(self, bootstrap, seed):
        super().__init__(bootstrap, seed)
        self.history = History()

    def step(self):
        random, transaction = self.random, len(self.history.fates)
        size = random.randint(1, 8)
        entries = [Entry(random.randrange(PARTITIONS), transaction, n) for n in range(size)]
        self.history.begin(entries)
        try:
            self.history.fates[transaction] = self._write(entries)
        except KafkaException as error:
            self.history.fates[transaction] = Fate.ABORTED if self.recover(error) else Fate.UNKNOWN

    def _write(self, entries):
        self.producer.begin_transaction()
        for entry in entries:
            self.producer.produce(LEDGER, entry.encode(), partition=entry.partition)
        self.producer.flush(PATIENCE_S)
        if self.random.random() < 0.2:
            self.insist(self.producer.abort_transaction)
            return Fate.ABORTED
        self.insist(self.producer.commit_transaction)
        self.note_progress()
        return Fate.COMMITTED


def _watched(call, *arguments):
    """librdkafka can hang, whatever its timeout, once it has dropped the group's coordinator."""
    outcome = Future()

    def run():
        try:
            outcome.set_result(call(*arguments))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result(WATCHDOG_S)


class Relay(_Transactional):
    """Copies the ledger exactly once, as a group's member that commits inside transactions."""

    interval_s = 0.5

    def open(self):
        super().open()
        self._join()

    def step(self):
        messages = [each for each in self._consumer.consume(500, 0.01) if each.error() is None]
        if not messages:
            return
        try:
            self._copy(messages)
        except KafkaException as error:
            self.recover(error)
            self._rejoin()
        except TimeoutError:
            self.note_setback("a hung producer")
            _Transactional.open(self)  # This fences it, as a restart of the program would.
            self._rejoin()

    def close(self):
        self._consumer.close()

    def _copy(self, messages):
        producer = self.producer
        producer.begin_transaction()
        for message in messages:
            producer.produce(RELAYED, message.value(), partition=message.partition())
        ends = {message.partition(): message.offset() + 1 for message in messages}
        offsets = [TopicPartition(LEDGER, *end) for end in ends.items()]
        member = self._consumer.consumer_group_metadata()
        _watched(self.insist, producer.send_offsets_to_transaction, offsets, member)
        if self.random.random() < 0.02:
            self.insist(producer.abort_transaction)
            self._rejoin()
        else:
            self.insist(producer.commit_transaction)
            self.note_progress()

    def _join(self):
        own = {"group.id": "relay", "enable.auto.commit": False, "auto.offset.reset": "earliest"}
        own["group.protocol"] = self.random.choice(("classic", "consumer"))
        if own["group.protocol"] == "classic":
            own["session.timeout.ms"] = SESSION_MS
        self._consumer = Consumer(self._common | own)
        self._consumer.subscribe([LEDGER])

    def _rejoin(self):
        """A new member starts from what was committed."""
        self._consumer.close()
        self._join()


class Reader(Worker):
    """Follows a topic as it is written, with read_committed."""

    def __init__(self, bootstrap, seed, topic):
        super().__init__(bootstrap, seed, f"Reader-{topic}")
        self.read = []
        self._topic = topic

    def open(self):
        own = {"group.id": "reader", "enable.auto.commit": False, "auto.offset.reset": "error"}
        self._consumer = Consumer(self._common | own | {"fetch.min.bytes": 10_000})
        starts = [TopicPartition(self._topic, p, OFFSET_BEGINNING) for p in range(PARTITIONS)]
        self._consumer.assign(starts)

    def step(self):
        for message in self._consumer.consume(5000, 0):
            if message.error() is None:
                self.read.append(Entry.decode(message.value()))
                self.note_progress()
            else:
                self.note_setback(message.error().name())

    def close(self):
        self._consumer.close()


class QueueWorker(Worker):
    """Takes the ledger's entries as jobs. It hands a few back, for another try."""

    def __init__(self, bootstrap, seed, number, done, confirmed):
        """The sets of entries, shared between workers: accepted, and known to be stored so."""
        super().__init__(bootstrap, seed, f"QueueWorker-{number}")
        self._done = done
        self._confirmed = confirmed

    def open(self):
        own = {"group.id": QUEUE, "share.acknowledgement.mode": "explicit"}
        self._consumer = ShareConsumer(self._common | own)
        self._consumer.subscribe([LEDGER])

    def step(self):
        try:
            self._work(self._consumer.poll(0.5))
        except KafkaException as error:
            if error.args[0].fatal():
                raise
            self.note_setback(error.args[0].name())

    def close(self):
        self._consumer.close()

    def _work(self, messages):
        accepted = []
        for message in (each for each in messages if each.error() is None):
            entry = Entry.decode(message.value())
            assert entry not in self._confirmed, f"{entry} came again after it was accepted"
            if message.delivery_count() == 1 and self.random.random() < 0.05:
                self._consumer.acknowledge(message, AcknowledgeType.RELEASE)
            else:
                self._consumer.acknowledge(message, AcknowledgeType.ACCEPT)
                accepted.append(entry)
        if accepted:
            self.note_progress()
        self._done.update(accepted)
        outcomes = self._consumer.commit_sync(PATIENCE_S)
        stored = {where.partition for where, error in outcomes.items() if error is None}
        self._confirmed.update(entry for entry in accepted if entry.partition in stored)


class Updater(Worker):
    """Overwrites and deletes a few keys of a compacted topic, with an idempotent producer."""

    def __init__(self, bootstrap, seed):
        super().__init__(bootstrap, seed)
        self.sent = 0
        self.latest = {}
        """By key; None for one that was deleted."""
        self.acknowledged = {}
        """By partition and offset."""
        self.refused = []

    def open(self):
        # The backlog of an outage must not make a batch larger than the topic's small segments.
        own = {"enable.idempotence": True, "message.timeout.ms": 0, "batch.size": 8000}
        self._producer = Producer(self._common | own)

    def step(self):
        self._producer.poll(0)
        for _ in range(10 if len(self._producer) < 1000 else 0):
            self.sent += 1
            key = b"%d" % self.random.randrange(KEYS)
            value = None if self.random.random() < 0.1 else b"%0100d" % self.sent
            self.latest[key] = value
            self._producer.produce(STATE, value, key, on_delivery=self._delivered)

    def close(self):
        assert self._producer.flush(PATIENCE_S) == 0

    def _delivered(self, error, message):
        if error is not None:
            print(f"  an update was not written: {error}", flush=True)
            self.refused.append(error)
        else:
            place = message.partition(), message.offset()
            self.acknowledged[place] = message.key(), message.value()
            self.note_progress()
