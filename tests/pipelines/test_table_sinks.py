"""Parquet, Delta and PostgreSQL as Spark's options and writers reach them."""

import pytest

from millweir.failure import MillweirError
from millweir.pipelines.options import Options
from millweir.tables.sink import Batch
from tests.support.spark import run_to_end
from tests.support.tables import CHANGES


@pytest.mark.parametrize("table", ["postgres"], indirect=True)
def test_a_dynamic_overwrite_of_postgres_is_refused_and_removes_nothing(spark, table):
    table.write(0, [(1,), (2,)])
    spark.conf.set("spark.sql.sources.partitionOverwriteMode", "DYNAMIC")
    try:
        with pytest.raises(Exception, match="can only replace a whole table"):
            no_rows = spark.sql("SELECT 9L AS n").where("n < 0")
            no_rows.write.format("millweir").mode("overwrite").save(**table.options)
    finally:
        spark.conf.unset("spark.sql.sources.partitionOverwriteMode")
    assert table.rows() == [(1,), (2,)]


@pytest.mark.parametrize("table", ["parquet"], indirect=True)
def test_a_batchs_offsets_are_on_disk_before_its_rows(table, synced, tmp_path, monkeypatch):
    from pyspark.sql.types import StructType

    from millweir.pipelines.sinks import writers

    (tmp_path / "offsets").mkdir()
    (plan := tmp_path / "offsets/7").touch()
    table.directory.mkdir()
    options = Options(table.options | {"checkpointLocation": tmp_path.as_uri()})
    writer = writers.StreamWriter(options, StructType().add("n", "long"), False)
    monkeypatch.setattr(type(writer._target.sink), "commit", lambda *_: exit())
    with pytest.raises(SystemExit):
        writer.commit([writers._Staged(Batch("query", 7), None, "query")], 7)
    assert {plan.stat().st_ino, plan.parent.stat().st_ino} <= synced


@pytest.mark.parametrize("table", ["parquet"], indirect=True)
@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"into": "csv:/tmp/x"}, "into takes parquet:DIR"),
        ({"into": "s3://lake/orders"}, "put the table's format first"),
        ({"into": "/data/orders"}, "put the table's format first"),
        ({"into": "delta:s3:/lake/orders"}, "two slashes after s3:"),
        ({"partitionBy": "bucket(4, id)"}, "only Iceberg takes a transform"),
        ({"path": "/data/orders"}, "takes no path; name a table in the option into"),
        ({"partitionBy": "id,day"}, "names 'day', and the rows have only the columns id, Name it"),
        (
            {"partitionBy": "id", "_partitionBy": '["gone"]'},
            "the method partitionBy and the option",
        ),
        ({"replaceWhere": "id = 1"}, "needs mode"),
        ({"overwrite": True, "replaceWhere": " "}, "takes a condition"),
        (
            {"overwrite": True, "replaceWhere": "id = 1", "partitionOverwriteMode": "dynamic"},
            "both say which rows go",
        ),
        ({"keepSnapshots": "7"}, "with its unit"),
        ({"into": "postgresql:///db", "table": "t", "partitionBy": "id"}, "are for Parquet, Delta"),
        ({"warehouse": "s3://lake"}, "are for Iceberg"),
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
