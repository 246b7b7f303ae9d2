"""examples/lakehouse in a bucket. DuckDB works gold out from the sources; pyiceberg reads ours."""

import duckdb
import pyarrow as pa
import pytest
from pyiceberg.catalog import load_catalog

import millweir
from examples.lakehouse import jobs, story
from tests.support.iceberg_table import store_properties
from tests.support.postgres import postgres, postgres_server  # noqa: F401
from tests.support.tables import in_order

REVENUE = """
    SELECT placed_at[:10]::date, country, channel,
        count(*), count(*) FILTER (is_member), sum(amount)
    FROM (
        SELECT DISTINCT * FROM read_json($files, columns = {
            order_id: 'bigint', customer_id: 'int', placed_at: 'text', amount: 'decimal(9, 2)',
            channel: 'text'
        })
    ) LEFT JOIN customers ON id = customer_id
    WHERE amount > 0 GROUP BY ALL
"""


@pytest.mark.timeout(600)
def test_gold_is_what_duckdb_makes_of_the_sources(spark, postgres, s3, tmp_path):  # noqa: F811
    lake = jobs.Lake(spark, f"sqlite:///{tmp_path}/catalog.db", s3.url)
    with millweir.Broker() as broker:
        story.tell(lake, postgres.url, broker.bootstrap_servers, tmp_path)

    rows = postgres.execute("SELECT id, country, is_member FROM customers")
    judge = duckdb.connect()
    judge.register(
        "customers", pa.table([*zip(*rows, strict=True)], ["id", "country", "is_member"])
    )
    expected = judge.execute(REVENUE, {"files": f"{tmp_path}/orders-*.jsonl"}).fetchall()
    catalog = load_catalog("default", uri=lake.catalog, **store_properties(s3.server))
    gold = catalog.load_table("gold.revenue").scan().to_arrow()
    assert in_order(tuple(row.values()) for row in gold.to_pylist()) == in_order(expected)
    assert {row[1] for row in expected} == {"France", "Norway", None}
    assert {row[2] for row in expected} == {"app", "web", None}

    silver = catalog.load_table("silver.orders")
    assert [field.name for field in silver.spec().fields] == ["day"]
    assert set(silver.scan().to_arrow()["item"].to_pylist()) == {"tea", "kettle"}
    [backfill] = (s.summary for s in silver.snapshots() if s.summary.operation.value == "overwrite")
    assert 0 < int(backfill["deleted-records"]) < int(backfill["added-records"]) <= 340
