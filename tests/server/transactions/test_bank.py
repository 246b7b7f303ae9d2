"""Tellers post orders exactly once, while they and their brokers are killed at random."""

import random
import signal
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

import millweir
from millweir.client.cluster import LATEST, READ_COMMITTED, Cluster
from tests.support import programs
from tests.support.group_readers import QUICK_GROUPS
from tests.support.java import java_command
from tests.support.waiting import wait_until

pytestmark = pytest.mark.millweir_only

HERE = Path(__file__).parent
PARTITIONS = 4
PATIENCE_S = 120
SETTINGS = QUICK_GROUPS | {
    "group.min.session.timeout.ms": 3000,
    "group.consumer.min.session.timeout.ms": 3000,
    "group.consumer.session.timeout.ms": 3000,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
}
SIZES = {"orders": PARTITIONS, "ledger": PARTITIONS, "__consumer_offsets": 3}
ENDS = {(topic, index): LATEST for topic, size in SIZES.items() for index in range(size)}


class Teller:
    def __init__(self, command, log_file):
        self.command = command
        self.log_file = log_file
        self.process = None

    def keep_running(self):
        if self.process is None or self.process.poll() is not None:
            with self.log_file.open("ab") as log:
                self.process = subprocess.Popen(self.command, stdout=log, stderr=log)

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()


class Bank:
    """Places orders, and audits the ledger as a reader of committed records."""

    def __init__(self, bootstrap, tellers, chance):
        self.tellers = tellers
        self.expected = Counter()
        self.posted = Counter()
        self.posted_by = Counter()
        self._chance = chance
        common = {"bootstrap.servers": bootstrap, "reconnect.backoff.max.ms": 200, "log_level": 0}
        self._producer = Producer(common | {"enable.idempotence": True})
        reading = {"group.id": "auditor", "enable.auto.commit": False, "auto.offset.reset": "error"}
        self._auditor = Consumer(common | reading)
        self._auditor.assign([TopicPartition("ledger", each, 0) for each in range(PARTITIONS)])

    def __str__(self):
        offsets = [each.offset for each in self._auditor.position(self._auditor.assignment())]
        return f"{len(self._producer)} orders are unsent, and the auditor is at {offsets}"

    def close(self):
        self._auditor.close()

    def place_orders(self, count):
        for _ in range(count):
            number, amount = len(self.expected) // 2, self._chance.randint(1, 999)
            payer, payee = (f"account-{each}" for each in self._chance.sample(range(20), 2))
            self.expected.update([(number, payer, -amount), (number, payee, amount)])
            order = f"{number} {payer} {payee} {amount}"
            self._producer.produce("orders", order, partition=number % PARTITIONS)

    def audit(self):
        """How many entries are still to be posted."""
        for teller in self.tellers:
            teller.keep_running()
        self._producer.poll(0)
        for message in self._auditor.consume(10_000, 0):
            if error := message.error():
                assert error.code() != KafkaError._AUTO_OFFSET_RESET, error
            else:
                number, change, fate, client = message.value().decode().split()
                entry = (int(number), message.key().decode(), int(change))
                assert fate == "meant", f"{entry} was aborted, and was read"
                assert entry in self.expected and entry not in self.posted, f"{entry} is repeated"
                self.posted[entry] += 1
                self.posted_by[client] += 1
        return len(self.expected) - len(self.posted)

    def trade_until(self, condition, what):
        def holds():
            if self.audit() < 60:
                self.place_orders(30)
            return condition()

        wait_until(holds, what, timeout=PATIENCE_S)

    def trade(self):
        goal = len(self.posted) + self._chance.randint(10, 80)
        self.trade_until(lambda: len(self.posted) >= goal, "more transfers")


def kill_a_broker(broker, bank, chance):
    node = chance.choice(broker.nodes)
    node.kill()
    if len(broker.nodes) > 1:
        bank.trade()
    node.restart()


def kill_every_broker(broker, bank, chance):
    for node in broker.nodes:
        node.kill()
    for node in broker.nodes:
        node.restart()


def kill_a_teller(broker, bank, chance):
    chance.choice(bank.tellers).close()


def make_a_zombie(broker, bank, chance):
    """It wakes up after the others have taken over all its work."""
    process = chance.choice(bank.tellers).process
    process.send_signal(signal.SIGSTOP)
    bank.place_orders(PARTITIONS)
    wait_until(lambda: not bank.audit(), "the others to take over", timeout=PATIENCE_S)
    process.send_signal(signal.SIGCONT)


FAULTS = [kill_a_broker, kill_a_broker, kill_every_broker, *[kill_a_teller] * 2, make_a_zombie]


@pytest.mark.parametrize(
    ("nodes", "protocol", "rounds"),
    [
        (3, "classic", 1),
        pytest.param(1, "consumer", 8, marks=pytest.mark.soak),
        pytest.param(3, "consumer", 8, marks=pytest.mark.soak),
        pytest.param(3, "classic", 8, marks=pytest.mark.soak),
    ],
)
@pytest.mark.timeout(1800)
def test_no_transfer_is_aborted_torn_lost_or_repeated(nodes, protocol, rounds, tmp_path):
    print(f"the tellers' logs are in {tmp_path}")
    chance = random.Random(f"{nodes} {protocol}")
    faults = chance.sample(FAULTS * rounds, len(FAULTS) * rounds)
    with ExitStack() as stack:
        broker = stack.enter_context(millweir.Broker(nodes, settings=SETTINGS))
        address = broker.bootstrap_servers
        for topic in ("orders", "ledger"):
            broker.create_topic(topic, PARTITIONS)
        commands = {
            name: [sys.executable, HERE / "teller.py", address, name, protocol] for name in "ab"
        } | {"c": java_command(HERE / "Teller.java", address, "c", protocol)}
        tellers = [
            stack.enter_context(closing(Teller(command, tmp_path / f"{name}.log")))
            for name, command in commands.items()
        ]
        bank = stack.enter_context(closing(Bank(address, tellers, chance)))
        stack.push(lambda failed, *_: failed and print_state(broker, bank))

        bank.trade_until(lambda: len(bank.posted_by) == 2, "both kinds of teller")
        for fault in faults:
            print(fault.__name__, flush=True)
            fault(broker, bank, chance)
            bank.trade()
        wait_until(lambda: not bank.audit(), "every order to be posted", timeout=PATIENCE_S)

        for teller in tellers:
            teller.close()
        await_stable(address)
        ledger = [(each.key.decode(), each.value.split()) for each in broker.records("ledger")]
    assert Counter((int(words[0]), key, int(words[1])) for key, words in ledger) == bank.expected
    print(f"{len(ledger) // 2} transfers; entries by client: {dict(bank.posted_by)}")


def print_state(broker, bank):
    print(f"{len(bank.posted)} of {len(bank.expected)} entries are posted; {bank}")
    for node in broker.nodes:
        print(node.log_file.read_text()[-3000:])
    address = broker.bootstrap_servers
    print(programs.millweir("group", "describe", "tellers", "-b", address, check=False).stdout)
    with Cluster(address, timeout_s=10) as cluster:
        print("ends", cluster.list_offsets(ENDS))
        print("stable", cluster.list_offsets(ENDS, READ_COMMITTED))


def await_stable(address):
    with Cluster(address) as cluster:
        wait_until(
            lambda: cluster.list_offsets(ENDS, READ_COMMITTED) == cluster.list_offsets(ENDS),
            "every last stable offset to reach its end",
        )
