"""A queue on a damaged log: it neither settles nor copies what it could not read."""

from contextlib import closing

import pytest

from millweir.records.batch import ATTRIBUTES_AT, headers
from tests.support.waiting import wait_until
from tests.support.wire import WireTopic
from tests.support.wire_queue import REJECT, WireQueue, deliveries_in

pytestmark = pytest.mark.millweir_only

# Places in a batch, and the bits to flip there.
NO_SUCH_CODEC = ATTRIBUTES_AT + 1, 0x07
CONTROL_FLAG = ATTRIBUTES_AT + 1, 0x20
VALUE = -3, 0x01
BASE_OFFSET = 5, 0x01


@pytest.fixture
def broker(start_broker):
    return start_broker(settings={"offsets.topic.num.partitions": 1})


@pytest.fixture
def topic(broker):
    with closing(WireTopic(broker.bootstrap_servers, "jobs")) as created:
        for value in (b"first", b"second", b"third"):
            created.append(value)
        yield created


def flip(node, batch, at, bits):
    with (node.data_dir / "jobs-0" / f"{0:020}.log").open("r+b") as file:
        data = file.read()
        start, header = list(headers(data))[batch]
        position = start + at % header.size
        file.seek(position)
        file.write(bytes([data[position] ^ bits]))


def await_report(node, offset):
    report = f"offsets {offset} to {offset} of jobs-0 are damaged"
    wait_until(lambda: report in node.log_file.read_text(), "the damage to be reported")


@pytest.mark.parametrize("damage", [CONTROL_FLAG, VALUE], ids=["flag", "value"])
def test_a_damaged_batch_is_reported_and_not_delivered(broker, topic, damage):
    flip(broker.nodes[0], 1, *damage)
    with closing(WireQueue(topic)) as queue:
        assert queue.worker().take(2) == [(0, b"first", 1), (2, b"third", 1)]
    await_report(broker.nodes[0], 1)


def test_a_damaged_offset_does_not_make_the_queue_skip_ahead(broker, topic):
    flip(broker.nodes[0], 2, *BASE_OFFSET)
    with closing(WireQueue(topic)) as queue:
        worker = queue.worker()
        assert worker.take(2) == [(0, b"first", 1), (1, b"second", 1)]
        topic.append(b"fourth")
        taken = []
        wait_until(lambda: taken.extend(worker.fetch()) or (3, b"fourth", 1) in taken, "the next")


@pytest.mark.parametrize("damage", [NO_SUCH_CODEC, VALUE], ids=["codec", "value"])
def test_a_dead_letter_holds_no_copy_of_damaged_bytes(broker, topic, damage):
    broker.create_topic("dlq.jobs", config={"errors.deadletterqueue.group.enable": "true"})
    settings = {
        "errors.deadletterqueue.topic.name": "dlq.jobs",
        "errors.deadletterqueue.copy.record.enable": "true",
    }
    with closing(WireQueue(topic, settings)) as queue:
        worker = queue.worker()
        worker.take(3)
        flip(broker.nodes[0], 1, *damage)
        assert worker.acknowledge(0, 2, REJECT) == 0
        wait_until(lambda: queue.progress() == (3, 0), "the records to be settled")
    assert [letter.value for letter in broker.records("dlq.jobs")] == [b"first", None, b"third"]


def test_a_start_by_time_waits_for_the_damage_to_be_dealt_with(broker, topic):
    flip(broker.nodes[0], 0, *NO_SUCH_CODEC)
    with closing(WireQueue(topic, {"share.auto.offset.reset": "by_duration:P1D"})) as queue:
        assert queue.worker().take(2) == [(1, b"second", 1), (2, b"third", 1)]


def test_a_fetch_that_wants_more_bytes_waits_for_a_repair(start_broker):
    broker = start_broker(2, {"offsets.topic.num.partitions": 1})
    node, away = broker.nodes
    broker.create_topic("jobs")
    away.stop()
    with closing(WireTopic(node.address, "jobs", exists=True)) as topic:
        for value in (b"first", b"second"):
            topic.append(value)
        flip(node, 0, *VALUE)
        with closing(WireQueue(topic)) as queue:
            worker = queue.worker()

            def is_reported():
                request = worker.fetch_request()
                request.min_bytes = 2
                assert deliveries_in(worker.connection.call(request)) == []
                return "are damaged" in node.log_file.read_text()

            wait_until(is_reported, "the damage to be found")
            assert is_reported()
            away.restart()
            assert worker.take(1) == [(1, b"second", 1)]
