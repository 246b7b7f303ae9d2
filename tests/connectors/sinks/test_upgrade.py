"""What release 0.1's sinks stored, and the records that its source wrote."""

import json

import msgspec
import pyarrow as pa
import pytest

from millweir.client.cluster import Cluster
from millweir.client.ranges import offsets
from millweir.client.ranges.subscription import Subscription
from millweir.failure import MillweirError
from millweir.schemas import captured
from tests.connectors.sinks.test_debezium import event
from tests.connectors.sinks.test_positions import numbers, store_position
from tests.support.sink_connector import KINDS

GUESSED = pa.schema({"id": pa.int64(), "price": pa.string(), "photo": pa.string()})


def store_old_position(sink, batch, done, end=None, **layout):
    with Cluster(sink.bootstrap) as cluster:
        [partition] = Subscription((sink.keys["topic"],)).required(cluster)
    done, end = (at if at is None else offsets.encode({partition: at}) for at in (done, end))
    old = {"version": 1, "writer": "w", "batch": batch, "done": done, "end": end, "layout": layout}
    store_position(sink, msgspec.json.encode(old))


def described(topics, topic, epoch, op, **row):
    types = {
        "id": ("int4", "integer"),
        "price": ("numeric", "numeric(9,2)"),
        "photo": ("bytea",) * 2,
    }
    columns = tuple(
        captured.Column(at, name, captured.Type("base", "pg_catalog", *kind))
        for at, (name, kind) in enumerate(types.items())
    )
    table = captured.Table("1/1/1", "public", "t", (epoch, 0), ("id",), columns)
    headers = {captured.EPOCH_HEADER: str(epoch), captured.TABLE_HEADER: msgspec.json.encode(table)}
    value = {"op": op, "source": {"lsn": 99, "snapshot": "true"}, "after": row or None}
    topics.send(topic, [value], key=json.dumps({"id": row["id"]}) if row else None, headers=headers)


@pytest.mark.parametrize("kind", KINDS)
def test_guessed_columns_stay_as_they_are_until_a_new_snapshot_brings_the_catalogs(
    topics, sink_to, kind
):
    sink, row = sink_to(kind, topic := topics.create()), {"price": "1.50", "photo": "Af8="}
    event(topics, topic, "t", 5)
    event(topics, topic, "r", 10, id=1, **row)
    sink.table.write(0, [(1, *row.values())], schema=GUESSED, writer="w", key="id")
    if kind == "postgres":
        for name in GUESSED.names:
            sink.table.database.execute(f"COMMENT ON COLUMN {sink.table.sql_name}.{name} IS NULL")
    columns = GUESSED.serialize().to_pybytes()
    store_old_position(sink, 3, 2, is_envelope=True, key=["id"], columns=columns, truncated_at=5)
    event(topics, topic, "c", 11, id=2, **row)
    described(topics, topic, 0, "c", id=3, **row)
    assert sink.rows() == [(id, "1.50", "Af8=") for id in (1, 2, 3)]
    described(topics, topic, 7, "t")
    described(topics, topic, 7, "r", id=2, **row)
    assert sink.rows() == [(2, 1.5, b"\x01\xff")]
    assert sink.table.types()["id"] == "integer"


@pytest.mark.parametrize("has_it", [False, True])
def test_a_batch_that_was_begun_is_written_once(topics, sink_to, has_it):
    sink = sink_to("parquet", topic := topics.create())
    numbers(topics, topic, 1, 2)
    store_old_position(sink, 0, 0, end=1)
    if has_it:
        sink.table.write(0, [(1,)], writer="w")
    assert sink.rows() == [(1,), (2,)]
    store_position(sink, None)
    assert sink.rows() == [(1,), (2,)]


def test_a_position_that_is_older_than_its_table_stops_the_sink(topics, sink_to):
    sink = sink_to("parquet", topics.create())
    store_old_position(sink, 1, 0)
    sink.table.write(1, [(1,)], writer="w")
    with pytest.raises(MillweirError, match="_millweir_connectors is older"):
        sink.copy()


@pytest.mark.parametrize("kind", KINDS)
def test_a_sink_that_knew_its_columns_and_had_written_no_row_goes_on(topics, sink_to, kind):
    sink, dead = sink_to(kind, topic := topics.create()), topics.create()
    topics.send(topic, [{"n": "no number"}, {"n": 2}])
    columns = pa.schema({"n": pa.int64()}).serialize().to_pybytes()
    store_old_position(sink, 1, 1, is_envelope=False, columns=columns)
    assert sink.rows(columns={"n": "bigint"}, dead_letter_topic=dead) == [(2,)]


def test_rows_without_a_mark_are_not_written_again(topics, sink_to):
    sink = sink_to("parquet", topic := topics.create())
    numbers(topics, topic, 1)
    sink.table.write(None, [(1,)], writer="lost")
    store_old_position(sink, 1, 1, columns=pa.schema({"n": pa.int64()}).serialize().to_pybytes())
    with pytest.raises(MillweirError, match="no trace of this job's batch 0"):
        sink.copy()
