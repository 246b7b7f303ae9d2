"""Tables in a bucket, written and read back through Spark."""

import subprocess
import sys

import deltalake
import duckdb
import pyarrow as pa
import pytest

from tests.support.spark import require_spark, run_to_end
from tests.support.spark_cluster import connect_server
from tests.support.tables import KINDS

IN_A_BUCKET = [kind for kind in KINDS if kind.endswith("-s3")]
DAYS = pa.schema({"n": pa.int64(), "day": pa.string()})


def kinds(*by_default):
    marks = {kind: () if kind in by_default else pytest.mark.soak for kind in IN_A_BUCKET}
    params = [pytest.param(kind, marks=mark) for kind, mark in marks.items()]
    return pytest.mark.parametrize("table", params, indirect=True)


def reader(builder, table, **options):
    named = {name.replace("into", "from"): value for name, value in table.options.items()}
    return builder.format("millweir").options(**named, **options)


def rows_in(table):
    return sorted((row["n"], row["day"]) for row in table.read().to_pylist())


@kinds("delta-s3")
def test_a_day_is_backfilled_beside_a_running_stream(spark, table, topics, tmp_path):
    topics.send(topic := topics.create(), range(4))
    options = topics.options(subscribe=topic, startingOffsets="earliest")
    records = spark.readStream.format("millweir").options(**options).load()
    rows = records.selectExpr("offset AS n", "concat('d', offset div 2) AS day")
    writer = rows.writeStream.format("millweir").partitionBy("day")
    query = writer.start(checkpointLocation=str(tmp_path / "checkpoint"), **table.options)
    query.processAllAvailable()

    def overwrite(n, day, **options):
        one = spark.sql(f"SELECT {n}L AS n, '{day}' AS day")
        one.write.format("millweir").mode("overwrite").save(**table.options, **options)

    topics.send(topic, range(1))
    overwrite(10, "d0", replaceWhere="day = 'd0'")
    spark.conf.set("spark.sql.sources.partitionOverwriteMode", "DYNAMIC")
    try:
        overwrite(11, "d1")  # which needs the partitions that the method asked for
    finally:
        spark.conf.unset("spark.sql.sources.partitionOverwriteMode")
    topics.send(topic, range(1))
    query.processAllAvailable()
    assert rows_in(table) == [(4, "d2"), (5, "d2"), (10, "d0"), (11, "d1")]


@kinds()
def test_a_dynamic_overwrite_never_empties_a_table(spark, table):
    table.write(0, [(1, "d1"), (2, "d2")], schema=DAYS)
    writer = spark.sql("SELECT 9L AS n, 'd1' AS day").write.format("millweir").mode("overwrite")
    spark.conf.set("spark.sql.sources.partitionOverwriteMode", "dynamic")
    try:
        with pytest.raises(Exception, match=r"millweir\..*partition"):
            writer.save(**table.options)
        assert rows_in(table) == [(1, "d1"), (2, "d2")]
        writer.save(partitionOverwriteMode="static")
    finally:
        spark.conf.unset("spark.sql.sources.partitionOverwriteMode")
    assert rows_in(table) == [(9, "d1")]


@pytest.mark.parametrize("table", ["parquet"], indirect=True)
def test_a_table_that_could_take_no_dynamic_overwrite_takes_a_whole_one(spark, table):
    table.write(0, [(1,)], key="n")
    writer = spark.sql("SELECT 9L AS n").write.format("millweir").mode("overwrite")
    writer.save(key="n", **table.options)
    assert table.rows() == [(9,)]


@kinds("delta-s3")
def test_bronze_feeds_silver_once_and_a_lost_checkpoint_is_noticed(spark, table, tmp_path):
    silver = tmp_path / "silver"

    def run(checkpoint):
        bronze = reader(spark.readStream, table, maxFilesPerTrigger=2).load()
        writer = bronze.where("n > 0").writeStream.format("millweir").queryName("silver")
        run_to_end(writer.option("into", f"parquet:{silver}"), tmp_path / checkpoint)

    table.write(0, [(0,), (1,)], [(2,)], [(3,)])
    run("checkpoint")
    for commit in (tmp_path / "checkpoint/commits").glob("*1*"):  # as if the driver had died
        commit.unlink()
    table.write(1, [(4,)])
    run("checkpoint")
    with pytest.raises(Exception, match="has rows of this stream from another checkpoint"):
        run("another")
    assert duckdb.sql(f"FROM '{silver}/*.parquet' ORDER BY n").fetchall() == [
        (1,),
        (2,),
        (3,),
        (4,),
    ]


@kinds()
def test_sparks_types_come_back_as_they_were_written(spark, table):
    rows = spark.sql(
        "SELECT 1 AS i, 1.5D AS d, 1.25 AS price, 'é' AS s, X'00' AS b, true AS flag,"
        " date'2030-01-31' AS day, timestamp'2030-01-31 01:02:03.000004' AS at,"
        " timestamp_ntz'2030-01-31 01:02:03' AS local, array(1L, NULL) AS list,"
        " map('k', 1) AS pairs, named_struct('a', 'x', 'b', array(1)) AS nested"
    )
    rows.write.format("millweir").partitionBy("day", "s").save(mode="append", **table.options)
    back = reader(spark.read, table).load()
    assert dict(back.dtypes) == dict(rows.dtypes)
    assert back.select(rows.columns).collect() == rows.collect()
    # With pushFilters, the second would be the first's again.
    assert [back.where("i = 2").count(), back.count()] == [0, 1]


@kinds()
def test_a_stream_joins_a_table_as_it_is_at_each_batch(spark, table, topics):
    table.write(0, [(0, "old"), (1, "old")], schema=DAYS)
    topics.send(topic := topics.create(), [0])
    options = topics.options(subscribe=topic, startingOffsets="earliest")
    records = spark.readStream.format("millweir").options(**options).load()
    joined = records.selectExpr("offset AS n").join(reader(spark.read, table).load(), "n")
    query = joined.writeStream.start(format="memory", queryName="joined")
    query.processAllAvailable()
    table.write(1, [(1, "new")], schema=DAYS, overwrite=True)
    topics.send(topic, [1])
    query.processAllAvailable()
    assert sorted(map(tuple, spark.table("joined").collect())) == [(0, "old"), (1, "new")]


THROUGH_CONNECT = """
import sys
import pytest
from millweir.failure import MillweirError
from millweir.pipelines import session

url, lake, checkpoint = sys.argv[1:]
spark = session(master=url)
rows = spark.range(4).selectExpr("id AS n", "string(id % 2) AS day")
rows.write.format("millweir").partitionBy("day").save(mode="append", into=f"delta:{lake}/bronze")
bronze = spark.readStream.format("millweir").option("from", f"delta:{lake}/bronze").load()
writer = bronze.writeStream.format("millweir").partitionBy("day").trigger(availableNow=True)
writer.option("into", f"delta:{lake}/silver")
with pytest.raises(MillweirError, match="not through Spark Connect"):
    writer.start(checkpointLocation=f"{lake}/checkpoint")
writer.start(checkpointLocation=checkpoint).awaitTermination()
"""


@pytest.mark.soak  # it starts a JVM
@pytest.mark.spark
@pytest.mark.timeout(900)
def test_partitions_and_reading_back_work_through_spark_connect(s3, tmp_path):
    require_spark()
    with connect_server(tmp_path) as url:
        command = [sys.executable, "-c", THROUGH_CONNECT, url, s3.url, tmp_path / "checkpoint"]
        subprocess.run(command, check=True, timeout=600)
    for name in ("bronze", "silver"):
        table = deltalake.DeltaTable(f"{s3.url}/{name}", storage_options={"allow_http": "true"})
        assert table.metadata().partition_columns == ["day"]
        assert sorted(pa.table(table.scan())["n"].to_pylist()) == [0, 1, 2, 3]
