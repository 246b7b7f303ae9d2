"""A source table's truncation removes a sink's own rows, and nobody else's."""

import pyarrow as pa
import pytest

from millweir.tables.kinds import table_sink
from millweir.tables.sink import Batch, TaskAttempt
from millweir.tables.spec import TableSpec
from tests.support.spark import Topics
from tests.support.tables import Table
from tests.support.waiting import wait_until


@pytest.fixture
def topics(runner):
    return Topics(runner.broker.bootstrap_servers, runner.name)


def keys_of(table, topic):
    if table.kind == "postgres":
        place = {"url": table.options["into"], "table": table.options["table"]}
    else:
        place = {"path": str(table.directory)}
    return {"type": table.kind, "topic": topic, "interval_seconds": 0.1, **place}


def send(topics, topic, lsn, op, *ids, keyed=True):
    for id in ids:
        event = {"op": op, "source": {"lsn": lsn}, "before" if op == "d" else "after": {"id": id}}
        key = f'{{"id": {id}}}' if keyed else None
        topics.send(topic, [event], key=key, partition=id % 2)


def truncate(topics, topic, lsn):
    for partition in (0, 1):
        topics.send(topic, [{"op": "t", "source": {"lsn": lsn}}], partition=partition)


def await_applied(runner, topics, topic, count):
    group = f"millweir-connector-{runner.name}"
    wait_until(lambda: sum(topics.committed(group, topic)) == count, "the sink")


@pytest.mark.parametrize("kind", ["parquet", "delta", "postgres"])
def test_a_truncation_spares_the_rows_that_others_wrote(runner, topics, request, kind):
    table, topic = Table(kind, request), topics.create(2)
    runner.configure("sinks", **keys_of(table, topic))
    send(topics, topic, 10, "c", 1, 2, 3, 4)
    send(topics, topic, 11, "d", 4)
    runner.start()
    await_applied(runner, topics, topic, 5)

    def write_as_another(id):
        rows, batch = pa.record_batch({"id": [id]}), Batch("another", None)
        sink = table_sink(table.options["into"], table.options.get("table"), TableSpec(rows.schema))
        sink.commit([sink.stage(iter([rows]), TaskAttempt(batch, 0, 0))], batch)

    write_as_another(4)  # a key that the sink once had
    truncate(topics, topic, 20)
    send(topics, topic, 30, "c", 2, 5)
    await_applied(runner, topics, topic, 9)
    assert table.rows() == [(2,), (4,), (5,)]
    write_as_another(1)
    truncate(topics, topic, 40)
    await_applied(runner, topics, topic, 11)
    assert table.rows() == [(1,), (4,)]


@pytest.mark.parametrize("cause", ["they have no key", "first records are gone"])
def test_a_sink_that_cannot_tell_its_rows_stops_until_it_owns_the_table(
    runner, topics, request, cause
):
    table, topic, keyed = Table("parquet", request), topics.create(2), "gone" in cause
    runner.configure("sinks", **keys_of(table, topic))
    send(topics, topic, 10, "c", 1, 2, keyed=keyed)
    runner.start()
    await_applied(runner, topics, topic, 2)
    if keyed:
        topics.delete_before(topic, 0, 1)
    truncate(topics, topic, 20)
    send(topics, topic, 30, "c", 3, keyed=keyed)
    assert "owns_table = true" in runner.status_when("restarting", cause).detail
    runner.stop()
    assert table.rows() == [(1,), (2,)]
    runner.configure("sinks", **keys_of(table, topic), owns_table=True)
    runner.start()
    await_applied(runner, topics, topic, 5)
    assert table.rows() == [(3,)]
