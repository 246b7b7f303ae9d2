"""Spark's own reader and writer agree with millweir on a Parquet table's partitions."""

from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from millweir.tables.sink import Batch
from millweir.tables.spec import TableSpec
from tests.support.tables import in_order

TEXTS = ["a/b=c", "50%25 +x", "é 😀", "..", "a\tb:*?#'\"\\[{", "NULL", "_x", "a b", None]
COLUMNS = pa.schema(
    {"n": pa.int64(), "at": pa.timestamp("us", "UTC"), "day": pa.date32(), "text": pa.string()}
)
AT = datetime(2030, 1, 31, 12, tzinfo=UTC)
ROWS = [(n, AT, date(2030, 1, 31) if n else None, text) for n, text in enumerate(TEXTS)]


@pytest.mark.parametrize("table", ["parquet"], indirect=True)
def test_awkward_values_go_both_ways(spark, table):
    table.change(Batch("w", 0), TableSpec(COLUMNS, partition_by=("day", "text")), ROWS)
    read = spark.read.parquet(table.place)
    assert in_order(tuple(row.values()) for row in read.toArrow().to_pylist()) == ROWS
    table.directory = table.directory.with_name("sparks")
    table.options["into"] = f"parquet:{table.place}"
    read.coalesce(1).write.partitionBy("day", "text").parquet(table.place)
    assert table.read_back() == ROWS
