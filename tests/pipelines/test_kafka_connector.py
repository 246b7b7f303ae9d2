"""Spark's own `format("kafka")`, unchanged."""

import pytest

from tests.support.programs import missing
from tests.support.spark import run_to_end
from tools.peer.jars import PeerUnavailable
from tools.peer.spark_kafka import connector_jars


@pytest.fixture
def with_connector(spark):
    try:
        jars = connector_jars()
    except PeerUnavailable as error:
        missing(str(error))
    for jar in jars:
        spark.sql(f"ADD JAR '{jar}'")
    return spark


@pytest.mark.soak
def test_sparks_connector_streams_between_topics_and_reads_the_same_rows_as_ours(
    with_connector, topics, tmp_path
):
    spark, source, target = with_connector, topics.create(2), topics.create(3)

    def copy(values):
        topics.send(source, values, key=str, headers=[("trace", b"7")])
        options = topics.options(subscribe=source, startingOffsets="earliest", includeHeaders=True)
        records = spark.readStream.format("kafka").options(**options).load()
        writer = records.select("key", "value", "headers").writeStream.format("kafka")
        run_to_end(writer.options(**topics.options(topic=target)), tmp_path)

    copy(range(50))
    copy(range(50, 60))

    assert sorted(int(message.value()) for message in topics.read(target)) == list(range(60))
    options = topics.options(subscribe=target, includeHeaders=True)
    theirs, ours = (
        spark.read.format(name).options(**options).load().sort("partition", "offset").collect()
        for name in ("kafka", "millweir")
    )
    assert (len(theirs), theirs) == (60, ours)
