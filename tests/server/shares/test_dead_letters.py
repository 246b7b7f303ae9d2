"""Records that a share group rejects, or gives up on, go to its dead-letter topic."""

import random
from contextlib import closing, contextmanager

import pytest

import millweir
from millweir.client.admin import topics
from millweir.client.admin.configs import read_configs
from millweir.client.cluster import Cluster
from millweir.protocol.configs import Resource
from millweir.protocol.messages.delete_records import (
    DeleteRecordsPartition,
    DeleteRecordsRequest,
    DeleteRecordsTopic,
)
from millweir.protocol.names import dead_letter_topics
from millweir.records.build import Record
from tests.support.waiting import wait_until
from tests.support.wire import WireTopic, records_in
from tests.support.wire_queue import ACCEPT, REJECT, RELEASE, WireQueue

TOPIC = "errors.deadletterqueue.topic.name"
COPY = "errors.deadletterqueue.copy.record.enable"
ACCEPTS = {"errors.deadletterqueue.group.enable": "true"}


@pytest.fixture
def graves(bootstrap, topic):
    config = ACCEPTS | {"max.message.bytes": 2000}
    with closing(WireTopic(bootstrap, f"dlq.{topic.name}", config=config)) as created:
        yield created


def letters(graves, count):
    wait_until(lambda: graves.end() >= count, f"{count} dead letters")
    return records_in(graves.fetch().records)


def fact(letter, name):
    return dict(letter.headers)[f"__dlq.errors.{name}"].decode()


def reject_all(queue, count):
    worker = queue.worker()
    worker.take(count)
    assert worker.acknowledge(0, count - 1, REJECT) == 0


@pytest.mark.millweir_only
def test_a_letter_says_where_a_rejected_record_is(topic, queue, graves):
    queue.configure({TOPIC: graves.name, COPY: "false"})
    topic.append(b"good", b"bad")
    worker = queue.worker()
    worker.take(2)
    assert worker.acknowledge(0, 1, ACCEPT, REJECT) == 0
    [letter] = letters(graves, 1)
    facts = [fact(letter, name) for name in ("topic", "partition", "offset", "group")]
    assert (letter.value, facts) == (None, [topic.name, "0", "1", queue.id])
    wait_until(lambda: queue.progress() == (2, 0), "the record to be settled")


def test_a_record_over_the_limit_is_copied(topic, queue, graves):
    queue.configure({TOPIC: graves.name, COPY: "true", "share.delivery.count.limit": 2})
    topic.append(Record(b"key", b"poison"))
    worker = queue.worker()
    for _ in range(2):
        worker.take(1)
        assert worker.acknowledge(0, 0, RELEASE) == 0
    [letter] = letters(graves, 1)
    assert (letter.key, letter.value, fact(letter, "delivery.count")) == (b"key", b"poison", "2")


@pytest.mark.millweir_only
def test_a_copy_keeps_its_headers_and_one_too_large_is_left_out(topic, queue, graves):
    queue.configure({TOPIC: graves.name, COPY: "true"})
    topic.append(Record(None, b"small", [("trace", b"7")]), b"x" * 5000, b"small too")
    reject_all(queue, 3)
    found = letters(graves, 3)
    assert [letter.value for letter in found] == [b"small", None, b"small too"]
    assert [fact(letter, "offset") for letter in found] == ["0", "1", "2"]
    assert found[0].headers[0] == ("trace", b"7")


@pytest.mark.millweir_only
def test_a_letter_waits_for_its_topic_even_across_a_crash(start_broker):
    broker = start_broker(1, {"errors.deadletterqueue.auto.create.topics.enable": "false"})
    [node] = broker.nodes
    with (
        closing(WireTopic(node.address, "jobs")) as topic,
        closing(WireQueue(topic, {TOPIC: "dlq.jobs", COPY: "true"})) as queue,
    ):
        topic.append(b"bad")
        reject_all(queue, 1)
        wait_until(lambda: "does not exist; create it" in node.log_file.read_text(), "a warning")
        assert queue.progress() == (0, 1)
        node.kill()
        node.restart()
        broker.create_topic("dlq.jobs", config=ACCEPTS)
        # No worker comes back.
        wait_until(lambda: queue.progress() == (1, 0), "the record to be settled")
        assert [letter.value for letter in broker.records("dlq.jobs")] == [b"bad"]


@pytest.fixture(scope="module")
def hasty():
    """A broker whose default would let letters expire."""
    with millweir.Broker(settings={"log.retention.ms": 3_600_000}) as broker:
        yield broker


def settings_of(broker, name):
    with Cluster(broker.bootstrap_servers) as cluster:
        return read_configs(cluster, Resource.TOPIC, name)


@contextmanager
def jobs(broker, name, group=None, config=None, **settings):
    with (
        closing(WireTopic(broker.bootstrap_servers, name, config=config or {})) as topic,
        closing(WireQueue(topic, settings, group)) as queue,
    ):
        yield topic, queue


def reject_one(broker, name, group=None, value=b"bad", **options):
    with jobs(broker, name, group, **options) as (topic, queue):
        topic.append(value)
        reject_all(queue, 1)
        wait_until(lambda: queue.progress() == (1, 0), "the record to be settled")


@pytest.mark.millweir_only
def test_by_default_a_letter_is_kept_whole_in_the_groups_own_topic(hasty, unique_name):
    large = random.Random(0).randbytes(2_000_000)
    reject_one(hasty, unique_name, value=large, config={"max.message.bytes": 2_000_200})
    assert [letter.value == large for letter in hasty.records(f"dlq.{unique_name}")] == [True]
    assert settings_of(hasty, f"dlq.{unique_name}")["retention.ms"] == "-1"


@pytest.mark.millweir_only
def test_a_group_may_choose_to_skip(hasty, unique_name):
    reject_one(hasty, unique_name, **{TOPIC: ""})
    with Cluster(hasty.bootstrap_servers) as cluster:
        assert topics.look_up(cluster, f"dlq.{unique_name}") is None


@pytest.mark.millweir_only
def test_groups_whose_names_are_illegal_or_taken_each_get_a_topic(hasty):
    hasty.create_topic("dlq.taken")
    groups = ["a.b", "a_b", "a b", "a/b", "é" * 300, "taken"]
    for number, group in enumerate(groups):
        reject_one(hasty, f"named-{number}", group, group.encode())
    names = ["dlq.a.b", *(dead_letter_topics(group)[-1] for group in groups[1:])]
    found = [[letter.value.decode() for letter in hasty.records(name)] for name in names]
    assert found == [[group] for group in groups]
    assert hasty.records("dlq.taken") == []


@pytest.mark.millweir_only
def test_jobs_that_were_deleted_unread_leave_a_letter(hasty, unique_name):
    with jobs(hasty, unique_name) as (topic, queue):
        topic.append(b"done")
        worker = queue.worker()
        worker.take(1)
        assert worker.acknowledge(0, 0, ACCEPT) == 0
        topic.append(b"gone", b"gone too")
        topic.append(b"kept")
        before = [DeleteRecordsTopic(topic.name, [DeleteRecordsPartition(0, 3)])]
        with Cluster(hasty.bootstrap_servers) as cluster:
            cluster.call_any(DeleteRecordsRequest(before, 30_000))
            assert worker.take(1) == [(3, b"kept", 1)]
            wait_until(lambda: topics.look_up(cluster, f"dlq.{unique_name}"), "the letters' topic")
    wait_until(lambda: hasty.records(f"dlq.{unique_name}"), "the letter")
    [letter] = hasty.records(f"dlq.{unique_name}")
    assert fact(letter, "message").startswith("Offsets 1 to 2 were deleted")


@pytest.mark.millweir_only
def test_a_start_lifts_the_brokers_retention_from_a_letter_topic_but_not_its_own(start_broker):
    broker = start_broker()
    broker.create_topic("dlq.chosen", config=ACCEPTS | {"retention.ms": "60000"})
    broker.create_topic("dlq.old", config=ACCEPTS)
    [node] = broker.nodes
    node.kill()
    node.restart()
    wait_until(lambda: settings_of(broker, "dlq.old").get("retention.ms") == "-1", "no retention")
    assert settings_of(broker, "dlq.chosen")["retention.ms"] == "60000"
