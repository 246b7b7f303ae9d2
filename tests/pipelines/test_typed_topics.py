"""JSON values as columns, and rows that are late."""

from datetime import UTC, datetime

import pytest
from pyspark.sql import functions as f
from pyspark.sql import types

from millweir.failure import MillweirError
from millweir.pipelines import is_late
from millweir.pipelines.source.columns import TypedColumns
from tests.support.spark import run_to_end


def typed(reader, topics, topic, **options):
    options = topics.options(subscribe=topic, valueFormat="json", **options)
    return reader.format("millweir").options(**options)


def test_columns_are_inferred_and_a_field_outside_the_sample_is_an_error(spark, topics):
    topic = topics.create()
    orders = [{"id": n, "at": {"city": "Oslo"}, "_key": "own"} for n in range(10)]
    orders[5]["rare"] = 1.5
    topics.send(topic, [*orders, None], key="k", timestamp=1000)
    rows = typed(spark.read, topics, topic).load()
    assert rows.schema.simpleString() == (
        "struct<id:bigint,at:struct<city:string>,_key_:string,rare:double,"
        "_key:string,_partition:int,_offset:bigint,_timestamp:timestamp>"
    )
    found = rows.collect()
    assert len(found) == 10
    assert found[5][:-1] == (5, ("Oslo",), "own", 1.5, "k", 0, 5)
    assert found[5]["_timestamp"].astimezone(UTC) == datetime.fromtimestamp(1, UTC)
    with pytest.raises(Exception, match=f"offset 5 of {topic}-0, the field rare is not in the"):
        typed(spark.read, topics, topic, sampleSize=4).load().collect()


def test_a_value_outside_the_sample_is_not_converted_to_an_inferred_type(spark, topics):
    topic = topics.create()
    topics.send(topic, [{"n": 1}, {"n": "7"}, {"n": 1}])
    with pytest.raises(Exception, match='the field n is "7", which does not fit'):
        typed(spark.read, topics, topic, sampleSize=2).load().collect()


def test_a_variant_is_refused_in_words():
    with pytest.raises(MillweirError, match="the column v can't be read as a variant"):
        TypedColumns(types.StructType().add("v", types.ArrayType(types.VariantType())))


def test_bad_values_go_to_the_dead_letter_topic_once_however_often_they_are_read(spark, topics):
    topic, dead = topics.create(), topics.create()
    values = [{"n": 1, "more": 1}, b"\xff", {"n": "x"}, None, {"n": 2}]
    topics.send(topic, values, key="k", headers={"trace": "t"})
    reader = typed(spark.read, topics, topic, deadLetterTopic=dead)
    rows = reader.schema("n int, _deleted boolean").load()
    for _ in range(2):
        assert rows.collect() == [(1, False), (None, True), (2, False)]
    letters = topics.read(dead)
    assert [(each.key(), each.value()) for each in letters] == [
        (b"k", b"\xff"),
        (b"k", b'{"n": "x"}'),
    ]
    assert dict(letters[1].headers()) == {
        "trace": b"t",
        "__dlq.errors.topic": topic.encode(),
        "__dlq.errors.partition": b"0",
        "__dlq.errors.offset": b"2",
        "__dlq.errors.message": b'the field n is "x", which does not fit the type int32',
    }


def test_counted_and_late_rows_add_up_where_sparks_own_metric_does_not(spark, topics, tmp_path):
    topic = topics.create()
    # Batches of 10. The second is as old as the third, but is judged by an older watermark.
    minutes = [0] * 9 + [60] + [1] * 10 + [2] * 7 + [55] * 3
    topics.send(topic, [{"time": 1896091200000 + minute * 60_000} for minute in minutes])
    options = {"startingOffsets": "earliest", "maxOffsetsPerTrigger": 10}
    rows = typed(spark.readStream, topics, topic, **options).schema("time timestamp").load()
    windows = rows.withWatermark("time", "3 minutes").select(f.window("time", "10 minutes"))
    marked = windows.withColumn("late", is_late("window.end", tmp_path))
    counts = marked.observe("rows", f.count_if("late").alias("late")).groupBy("window").count()
    totals = {}
    writer = counts.writeStream.outputMode("update")
    query = run_to_end(
        writer.foreachBatch(lambda batch, _: totals.update(batch.collect())), tmp_path
    )
    batches = [each for each in query.recentProgress if each.numInputRows]
    assert [each.observedMetrics["rows"]["late"] for each in batches] == [0, 0, 7]
    assert sum(totals.values()) == len(minutes) - 7
    assert sum(each.stateOperators[0].numRowsDroppedByWatermark for each in batches) == 1
