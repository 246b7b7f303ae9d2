"""Old segments go, by time and by size, and readers go on from what is left."""

import time

import pytest

from tests.support.waiting import wait_until
from tests.system.kafka_clients.client import offset_range, read
from tests.system.kafka_clients.drivers.records import Sent

MIB = 1 << 20
DAY_MS = 86_400_000


@pytest.fixture
def broker(start_broker, against_kafka):
    at_once = {"log.initial.task.delay.ms": 0} if against_kafka else {}
    return start_broker(settings={"log.retention.check.interval.ms": 100, **at_once})


def fill(client, count, timestamp=None):
    """Two of these records fill a segment of 1 MiB."""
    client.produce([Sent(bytes(400_000), timestamp=timestamp)] * count, {"batch.num.messages": 1})


def test_by_kafkas_rule_segments_go_once_their_newest_record_is_too_old(
    broker, client_of, against_kafka
):
    client = client_of(broker.bootstrap_servers, "events")
    kafkas_rule = {} if against_kafka else {"retention.basis": "timestamp"}
    client.create_topic(config={"segment.bytes": MIB, "retention.ms": DAY_MS, **kafkas_rule})
    fill(client, 2, int(time.time() * 1000) - 2 * DAY_MS)
    wait_until(lambda: offset_range(client.bootstrap, "events") == (2, 2), "an empty log")
    fill(client, 3)
    assert [record.offset for record in read(client.reader(), 3)] == [2, 3, 4]


@pytest.mark.millweir_only
def test_a_backfill_is_kept_for_the_retention_time_from_its_arrival(broker, client_of):
    backfill, brief = (client_of(broker.bootstrap_servers, name) for name in ("backfill", "brief"))
    for client, retention_ms in (backfill, DAY_MS), (brief, 300):
        client.create_topic(config={"segment.bytes": MIB, "retention.ms": retention_ms})
        fill(client, 3, int(time.time() * 1000) - 2 * DAY_MS)
    wait_until(lambda: offset_range(brief.bootstrap, "brief") == (3, 3), "retention")
    assert [record.offset for record in read(backfill.reader(), 3)] == [0, 1, 2]


def test_the_oldest_segments_go_while_the_rest_fill_the_size_limit(broker, client_of):
    client = client_of(broker.bootstrap_servers, "events")
    client.create_topic(config={"segment.bytes": MIB, "retention.bytes": MIB})
    client.reader().commit(0, 1)
    fill(client, 10)
    wait_until(lambda: offset_range(client.bootstrap, "events") == (6, 10), "two segments left")
    assert [record.offset for record in read(client.member(), 4)] == [6, 7, 8, 9]
    directory = broker.nodes[0].data_dir / "events-0"
    kept = [f"{6:020}.log", f"{8:020}.log"]
    wait_until(lambda: sorted(path.name for path in directory.glob("*.log")) == kept, "deletion")
