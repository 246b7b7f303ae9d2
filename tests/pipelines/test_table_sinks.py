"""Parquet, Delta and PostgreSQL as Spark's options and writers reach them."""

import deltalake
import pyarrow as pa
import pytest

from millweir.failure import MillweirError
from millweir.pipelines.options import Options
from millweir.tables.sink import Batch
from millweir.tables.staging import Staging
from tests.support.spark import run_to_end
from tests.support.tables import CHANGES


@pytest.mark.parametrize("table", ["delta"], indirect=True)
def test_a_dynamic_partition_overwrite_is_refused_and_removes_nothing(spark, table):
    rows = pa.table({"n": [1, 2], "day": ["d1", "d2"]})
    deltalake.write_deltalake(table.directory, rows, partition_by=["day"])
    one_day = spark.sql("SELECT 9L AS n, 'd1' AS day")

    def overwrite(rows, **options):
        rows.write.format("millweir").mode("overwrite").save(**table.options, **options)

    spark.conf.set("spark.sql.sources.partitionOverwriteMode", "DYNAMIC")
    try:
        for rows in (one_day, one_day.where("n < 0")):
            with pytest.raises(Exception, match="can only replace a whole table"):
                overwrite(rows)
        assert table.rows() == [(1, "d1"), (2, "d2")]
        overwrite(one_day, partitionOverwriteMode="static")
    finally:
        spark.conf.unset("spark.sql.sources.partitionOverwriteMode")
    assert table.rows() == [(9, "d1")]


@pytest.mark.parametrize("table", ["parquet"], indirect=True)
def test_a_batchs_offsets_are_on_disk_before_its_rows(table, synced, tmp_path, monkeypatch):
    from pyspark.sql.types import StructType

    from millweir.pipelines.sinks import writers

    (tmp_path / "offsets").mkdir()
    (plan := tmp_path / "offsets/7").touch()
    table.directory.mkdir()
    options = Options(table.options | {"checkpointLocation": tmp_path.as_uri()})
    writer = writers.StreamWriter(options, StructType().add("n", "long"), False)
    monkeypatch.setattr(Staging, "committing", lambda *_: exit())
    with pytest.raises(SystemExit):
        writer.commit([writers._Staged(Batch("query", 7), None, "query")], 7)
    assert {plan.stat().st_ino, plan.parent.stat().st_ino} <= synced


@pytest.mark.parametrize("table", ["parquet"], indirect=True)
@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"into": "csv:/tmp/x"}, "into takes parquet:DIR"),
        ({"into": "delta:s3://bucket/x"}, "not a URL"),
        ({"into": "parquet:dbfs:/lake"}, "not a URL"),
        ({"into": "postgresql://me:secret@[/db", "table": "t"}, "^write PostgreSQL's address as"),
        ({"into": "postgresql:///db"}, "needs the option table"),
        ({"into": "postgresql:///db", "table": "é" * 32}, "over PostgreSQL's 63 bytes"),
        ({"into": "delta:/data/%41"}, "as /data/A; choose a directory"),
        ({"key": "ID"}, "no column ID, only id, Name it, gone"),
        ({"deleteWhen": "gone"}, "needs the option key"),
        ({"key": "id", "deleteWhen": "Name it"}, "takes a boolean column"),
        ({"table": "t"}, "table is for PostgreSQL"),
        ({"keys": "id"}, "did you mean key"),
    ],
)
def test_a_bad_option_is_named(table, options, complaint):
    with pytest.raises(MillweirError, match=complaint):
        table.sink(CHANGES, **options)


def test_a_replayed_stream_writes_each_row_once(spark, table, topics, tmp_path):
    topic = topics.create(2)
    topics.send(topic, range(100))

    def run():
        options = topics.options(subscribe=topic, startingOffsets="earliest")
        records = spark.readStream.format("millweir").options(**options).load()
        rows = records.selectExpr("bigint(string(value)) AS n").repartition(2)
        run_to_end(
            rows.writeStream.format("millweir").options(**table.options), tmp_path / "checkpoint"
        )

    run()
    for commit in (tmp_path / "checkpoint/commits").iterdir():  # as if the driver had died
        commit.unlink()
    topics.send(topic, range(100, 110))
    run()
    assert table.rows() == [(n,) for n in range(110)]
