"""How a batch of records becomes rows, in the forms that Debezium itself sends."""

import json

import pyarrow as pa

from millweir.connectors.sinks.rows import SinkState, rows_of
from millweir.connectors.sinks.settings import SinkSettings

SINK = SinkSettings(topic="t")


def event(op, id, lsn=None, **fields):
    row = {"id": id, **fields}
    images = {"before": row} if op == "d" else {} if op == "t" else {"after": row}
    return None if op == "t" else {"id": id}, {"op": op, "source": {"lsn": lsn}, **images}


def batch(layout, *records, wrap=lambda payload: payload):
    keys, values = (
        pa.array([each and json.dumps(wrap(each)).encode() for each in column], pa.binary())
        for column in zip(*records, strict=True)
    )
    return rows_of(pa.table({"key": keys, "value": values}), SINK, layout, {})


def shown(made):
    return [tuple(row.values()) for row in made.rows.to_pylist()]


def test_connects_schema_wrapper_is_taken_off_keys_and_values():
    records = event("c", 1, n=7), event("d", 1), ({"id": 2}, None)
    made = batch(SinkState(), *records, wrap=lambda payload: {"schema": {}, "payload": payload})
    assert made.spec.key == ("id",)
    assert shown(made) == [(1, 7, False), (1, None, True), (2, None, True)]


def test_a_truncation_counts_once_though_its_partitions_are_read_apart():
    first = batch(SinkState(), event("c", 1, 10), event("t", 0, 20), event("c", 2, 30))
    assert (first.spec.overwrite, shown(first)) == (True, [(2, False)])
    second = batch(first.layout, event("c", 3, 15), event("t", 0, 20), event("c", 4, 40))
    assert (second.spec.overwrite, shown(second)) == (False, [(4, False)])


def test_a_new_field_is_a_new_column_and_an_old_one_keeps_its_type():
    first = batch(SinkState(), event("c", 1, note=None))
    second = batch(first.layout, event("c", 2, note=5, size=1.5))
    assert shown(second) == [(2, "5", 1.5, False)]


def test_a_value_that_debezium_withheld_is_not_stored_as_text():
    made = batch(SinkState(), event("c", 1, a="x"), event("u", 1, a="__debezium_unavailable_value"))
    assert shown(made) == [(1, "x", False)]
    assert "REPLICA IDENTITY FULL" in made.problems[1]


def test_a_declared_column_is_there_before_any_record_has_it():
    sink = SinkSettings(topic="t", columns={"late": "date"})
    records = pa.table({"key": pa.nulls(1, pa.binary()), "value": [b'{"id": 1}']})
    made = rows_of(records, sink, SinkState(), sink.declared_types())
    assert made.spec.columns == pa.schema({"id": pa.int64(), "late": pa.date32()})
