"""Calls on Spark's readers and writers that the format cannot honour are refused, never ignored."""

import subprocess
import sys

import pyarrow as pa
import pytest

from millweir.failure import MillweirError
from millweir.pipelines.options import Options
from millweir.pipelines.sinks.choice import table_spec
from tests.support.repository import ROOT
from tests.support.spark import require_spark

COLUMNS = pa.schema({"id": pa.int64(), "Day": pa.date32(), "a,b": pa.string()})


@pytest.mark.parametrize(
    ("options", "partitions"),
    [
        ({"partitionBy": "day, ID"}, ("Day", "id")),
        ({"_partitionBy": '["a,b", "day"]'}, ("a,b", "Day")),
        ({"_partitionBy": '["day,id"]'}, ("Day", "id")),
        ({"into": "iceberg:a.b", "partitionBy": "bucket(16, id), day"}, ("bucket(16, id)", "Day")),
    ],
)
def test_partitions_are_named_as_spark_names_columns(options, partitions):
    assert table_spec(Options(options), COLUMNS, False).partition_by == partitions


def batch(spark):
    return spark.range(2).selectExpr("id", "'x' AS value").write.format("millweir")


def stream(spark):
    return spark.readStream.format("rate").load().writeStream.format("millweir")


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda s, o: batch(s).clusterBy("id").save(mode="append", **o), "does not cluster"),
        (lambda s, o: stream(s).clusterBy("value").start(**o), "does not cluster"),
        (lambda s, o: batch(s).bucketBy(2, "id").save(mode="append", **o), "bucketBy"),
        (lambda s, o: batch(s).sortBy("id").save(mode="append", **o), "sortBy"),
        (lambda s, o: batch(s).save(**o), "ErrorIfExists"),
        (lambda s, o: batch(s).save(mode="ignore", **o), "Ignore"),
        (lambda s, o: batch(s).saveAsTable("t", **o), "Spark's own catalog"),
        (lambda s, o: stream(s).toTable("t", **o), "Spark's own catalog"),
        (lambda s, o: s.range(1).writeTo("t").using("millweir").options(**o).create(), "catalog"),
        (lambda s, o: s.read.load(["a", "b"], "millweir"), "takes no path"),
        (lambda s, o: batch(s).partitionBy("id").save(mode="append", topic="t"), "is for a table"),
        (lambda s, o: stream(s).start(checkpointLocation="oss://x/y", **o), "takes a directory"),
    ],
)
def test_a_call_that_cannot_be_honoured_is_refused(spark, tmp_path, call, complaint):
    with pytest.raises(Exception, match=complaint):
        call(spark, {"into": f"parquet:{tmp_path}/t"})
    assert not list(tmp_path.iterdir())


def test_other_formats_keep_their_calls(spark, tmp_path):
    rows = spark.sql("SELECT 1 AS n, 2 AS day")
    rows.write.save(str(tmp_path / "t"), "json", "append", ["day"], compression="gzip")
    assert len(list(tmp_path.glob("t/day=2/*.json.gz"))) == 1


def test_other_formats_keep_sparks_own_errors(spark):
    with pytest.raises(Exception, match="S3AFileSystem not found") as error:
        stream(spark).start(format="noop", checkpointLocation="s3a://lake/none")
    assert not isinstance(error.value, MillweirError)


def test_a_pyspark_that_is_too_old_for_millweir_is_left_alone(tmp_path):
    """Like 3.5, this one has no Python data sources."""
    (streaming := tmp_path / "pyspark/sql/streaming").mkdir(parents=True)
    for package in (streaming, *streaming.parents[:2]):
        (package / "__init__.py").touch()
    (tmp_path / "pyspark/version.py").write_text("__version__ = '3.5.6'")
    (streaming / "readwriter.py").write_text(
        "class DataStreamWriter:\n"
        "    def options(self, **options): return self\n"
        "    def foreachBatch(self, func): return self\n"
        "    def start(self, **options): return 'started'\n"
    )
    program = (
        "import millweir_startup, pyspark.sql.streaming.readwriter as old\n"
        "assert old.DataStreamWriter().foreachBatch(print).start() == 'started'"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, timeout=120)


PLAIN_PROGRAM = """
import site, sys
site.addsitedir(sys.argv[1])  # as site-packages is, where millweir is installed
assert not {"millweir", "pyspark"} & sys.modules.keys()
from pyspark.sql import DataFrameWriter, SparkSession
from pyspark.sql.connect.streaming.readwriter import DataStreamWriter
assert DataFrameWriter.partitionBy.__wrapped__ and DataStreamWriter.partitionBy.__wrapped__
"""


def test_a_program_that_imports_nothing_of_ours_has_its_calls_watched():
    require_spark()
    subprocess.run([sys.executable, "-c", PLAIN_PROGRAM, ROOT / "src"], check=True, timeout=120)
