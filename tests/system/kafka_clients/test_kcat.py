"""kcat, which as Debian builds it is an old librdkafka that speaks the oldest versions."""

import json
import subprocess
import time
from contextlib import contextmanager

import pytest
from kafka.partitioner import murmur2

from tests.support.programs import require, run
from tests.support.waiting import wait_until
from tests.system.kafka_clients.client import create, group_state, stored_batches

LINES = "".join(f"line {number} of some text that compresses\n" for number in range(200))


class Kcat:
    def __init__(self, bootstrap, topic):
        self.bootstrap = bootstrap
        self.topic = topic
        self._command = [require("kcat"), "-q", "-b", bootstrap, "-X", "fetch.wait.max.ms=50"]

    def __call__(self, *arguments, input=""):
        return run([*self._command, *arguments], input=input).stdout

    def produce(self, lines, *arguments):
        self("-P", "-t", self.topic, *arguments, input=lines)

    def consume(self, *arguments):
        return self("-C", "-e", "-t", self.topic, *arguments)

    @contextmanager
    def member(self, *settings):
        options = [
            word for each in ["heartbeat.interval.ms=100", *settings] for word in ("-X", each)
        ]
        command = [*self._command, *options, "-G", self.topic, self.topic]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                yield process
            finally:
                process.kill()

    def await_shares(self, *sizes):
        def settled():
            group = group_state(self.bootstrap, self.topic)
            return group.state == "Stable" and sorted(map(len, group.shares)) == list(sizes)

        wait_until(settled, f"members with {sizes} partitions")


@pytest.fixture
def kcat(bootstrap, unique_name):
    return Kcat(bootstrap, unique_name)


@pytest.mark.parametrize(
    ("number", "codec"), list(enumerate(["none", "gzip", "snappy", "lz4", "zstd"]))
)
def test_lines_are_stored_with_their_codec_and_come_back(kcat, number, codec):
    create(kcat.bootstrap, kcat.topic)
    kcat.produce(LINES, "-X", f"compression.codec={codec}", "-X", "linger.ms=200")
    batches = stored_batches(kcat.bootstrap, kcat.topic)
    assert {batch.codec for batch in batches if batch.count > 10} == {number}
    assert kcat.consume() == LINES


@pytest.mark.parametrize("setting", ["acks=0", "acks=1", "acks=all", "enable.idempotence=true"])
def test_lines_create_their_topic_and_arrive_in_order(kcat, setting):
    kcat.produce(LINES, "-X", setting)
    assert kcat("-C", "-t", kcat.topic, "-c", "200") == LINES


def test_keys_headers_and_nulls_come_back(kcat):
    create(kcat.bootstrap, kcat.topic)
    kcat.produce("a:one\nb:\n", "-K:", "-Z", "-H", "origin=shop")
    records = [json.loads(line) for line in kcat.consume("-J").splitlines()]
    assert [(each["key"], each["payload"], each["headers"]) for each in records] == [
        ("a", "one", ["origin", "shop"]),
        ("b", None, ["origin", "shop"]),
    ]


def test_a_record_goes_to_its_keys_partition_or_to_the_one_named(kcat):
    create(kcat.bootstrap, kcat.topic, 3)
    kcat.produce("".join(f"k{n}:v\n" for n in range(20)), "-K:", "-X", "partitioner=murmur2")
    kcat.produce("named:v\n", "-K:", "-p", "2")
    found = dict(line.split() for line in kcat.consume("-f", "%k %p\n").splitlines())
    hashed = {f"k{n}": str((murmur2(b"k%d" % n) & 0x7FFFFFFF) % 3) for n in range(20)}
    assert found == hashed | {"named": "2"}


def test_the_listing_names_the_broker_and_each_partitions_leader(kcat):
    create(kcat.bootstrap, kcat.topic, 2)
    listing = json.loads(kcat("-L", "-J", "-t", kcat.topic))
    [broker], [topic] = listing["brokers"], listing["topics"]
    assert broker["name"] == kcat.bootstrap
    assert [each["leader"] for each in topic["partitions"]] == [broker["id"]] * 2


def test_reading_starts_at_an_offset_from_the_end_or_at_a_time(kcat):
    create(kcat.bootstrap, kcat.topic)
    kcat.produce("a\nb\n")
    between = int(kcat.consume("-o", "1", "-f", "%T")) + 1
    wait_until(lambda: time.time() * 1000 > between, "the next millisecond")
    kcat.produce("c\nd\n")
    assert kcat.consume("-o", "-1") == "d\n"
    assert kcat.consume("-o", "end") == ""
    assert kcat.consume("-o", f"s@{between}") == "c\nd\n"


def test_a_group_goes_on_where_it_stopped(kcat):
    create(kcat.bootstrap, kcat.topic)
    member = ["-X", "auto.offset.reset=earliest", "-e", "-G", kcat.topic, kcat.topic]
    for lines in "a\nb\n", "c\n":
        kcat.produce(lines)
        assert kcat(*member) == lines


@pytest.mark.parametrize("assignor", ["range", "roundrobin", "cooperative-sticky"])
def test_members_share_the_partitions(kcat, assignor):
    create(kcat.bootstrap, kcat.topic, 4)
    strategy = f"partition.assignment.strategy={assignor}"
    with kcat.member(strategy):
        kcat.await_shares(4)
        with kcat.member(strategy):
            kcat.await_shares(2, 2)


def test_a_killed_members_partitions_move_when_its_session_ends(kcat):
    create(kcat.bootstrap, kcat.topic, 2)
    with kcat.member(), kcat.member("session.timeout.ms=6000") as doomed:
        kcat.await_shares(1, 1)
        doomed.kill()
        kcat.await_shares(2)
