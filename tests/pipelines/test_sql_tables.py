"""`millweir sql` writes tables in a bucket, and reads them beside topics."""

import json

import pytest

from millweir.failure import MillweirError
from millweir.pipelines.sql.output import Into, text_rows
from millweir.pipelines.sql.query import run_query
from millweir.pipelines.sql.tables import QueryOptions
from tests.support.following import following

pytestmark = pytest.mark.spark


@pytest.fixture
def iceberg(s3, tmp_path):
    return {"catalog": f"sqlite:///{tmp_path}/catalog.db", "warehouse": s3.url}


@pytest.fixture
def sql(spark, topics, iceberg):
    def run(query, into=None):
        rows, reading = [], QueryOptions(topics.options(), iceberg=iceberg)
        target = into or (lambda result: rows.extend(text_rows(result)))
        run_query(spark, query, reading, target, None, None)
        return rows

    return run


@pytest.mark.parametrize(
    "kind",
    ["delta", *(pytest.param(each, marks=pytest.mark.soak) for each in ("parquet", "iceberg"))],
)
def test_a_day_is_replaced_and_the_table_is_joined_with_a_topic(sql, topics, s3, iceberg, kind):
    topic = topics.create()
    topics.send(topic, [{"day": day, "n": 1, "note": "x"} for day in (1, 2, 2)])
    table = "iceberg:shop.days" if kind == "iceberg" else f"{kind}:{s3.url}/days"
    sql(f"SELECT day, n, note FROM `{topic}`", Into(table, partition_by="day", iceberg=iceberg))
    backfill = Into(table, replace_where="day = 2", iceberg=iceberg)
    sql(f"SELECT day, 7L AS n, note FROM `{topic}` WHERE _offset = 2", backfill)
    if kind == "iceberg":
        newest = max(key for key in s3.keys("shop") if key.endswith(".metadata.json"))
        [spec] = json.loads(s3.bucket().get(newest).data)["partition-specs"]
        assert [each["name"] for each in spec["fields"]] == ["day"]
    else:
        assert "day=2/" in " ".join(s3.keys())
    query = (
        f"SELECT day, sum(t.n) FROM `{table}` t JOIN `{topic}` USING (day) GROUP BY 1 ORDER BY 1"
    )
    assert sql(query) == [("1", "1"), ("2", "14")]


@pytest.mark.soak
def test_a_stream_into_a_bucket_looks_rows_up_in_a_table(
    spark, sql, topics, s3, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    topic, prices, into = (
        topics.create(),
        f"delta:{s3.url}/p",
        Into(f"delta:{s3.url}/t", key="item"),
    )
    sql("SELECT 'tea' AS item, 2 AS price", Into(prices))
    query = (
        f"SELECT item, sum(price) AS total FROM `{topic}` JOIN `{prices}` USING (item) GROUP BY 1"
    )
    checkpoint = into.checkpoint_for(query)
    assert checkpoint.is_relative_to(tmp_path)
    for batch, total in enumerate(("2", "4")):
        topics.send(topic, [{"item": "tea"}])
        with following(spark, topics, query, into, checkpoint) as until:
            until((checkpoint / f"commits/{batch}").exists)
        assert sql(f"SELECT * FROM `{into.address}`") == [("tea", total)]


def test_a_plan_shows_its_topic_and_no_password(spark, topics):
    topic, lines = topics.create(), []
    topics.send(topic, [{"n": 1}])
    reading = QueryOptions(topics.options() | {"kafka.unused.password": "hunter2"})
    query = f"EXPLAIN EXTENDED SELECT n FROM `{topic}`"
    run_query(spark, query, reading, lambda rows: lines.extend(text_rows(rows)), None, None)
    assert "BatchScan millweir" in str(lines)
    assert "hunter2" not in str(lines)


def test_a_password_in_a_name_is_not_repeated(sql):
    with pytest.raises(MillweirError, match="a query reads topics, parquet:DIR") as refusal:
        sql("SELECT * FROM `postgresql://ann:hunter2@127.0.0.1/shop`")
    assert "hunter2" not in str(refusal.value)
