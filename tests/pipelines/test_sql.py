"""`millweir sql`. Most cases run its queries on the shared session, and two run the command."""

import json
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from millweir.failure import MillweirError
from millweir.pipelines.sql.output import Into, json_lines, text_rows
from millweir.pipelines.sql.query import run_query
from millweir.pipelines.sql.tables import QueryOptions
from tests.support.following import following
from tests.support.programs import millweir

pytestmark = pytest.mark.spark


@pytest.fixture
def sql(spark, topics):
    def run(query, into=None, show=json_lines, **reading):
        lines = []
        target = into or (lambda rows: lines.extend(show(rows)))
        run_query(spark, query, QueryOptions(topics.options(), **reading), target, None, None)
        return [json.loads(line) if show is json_lines else line for line in lines]

    return run


def test_a_topic_joins_the_latest_values_of_another_and_goes_into_a_third(sql, topics):
    orders = topics.create(2, f"{topics.prefix}.orders")
    prices, totals = topics.create(cleanup_policy="compact"), topics.create()
    topics.send(orders, [{"item": item, "n": 2} for item in ("tea", "tea", "jam", "egg")])
    for item, price in (("tea", 1), ("jam", 2), ("egg", 3), ("tea", 4), ("egg", None)):
        topics.send(prices, [price and {"price": price}], key=item)
    query = f"""
        SELECT item, sum(n * price) AS total FROM `{orders}` JOIN `{prices}` p ON item = p._key
        GROUP BY item ORDER BY item"""
    sql(query, Into(f"topic:{totals}", key="item"), latest=frozenset([prices]))
    assert sql(f"SELECT _key, total FROM `{totals}` ORDER BY 1") == [
        {"_key": "jam", "total": 4},
        {"_key": "tea", "total": 16},
    ]


def test_text_is_a_value_column_and_mistakes_are_named(sql, topics):
    topic = topics.create(name=f"{topics.prefix}.log".replace("-", "_"))
    topics.send(topic, [b"plain", b"\xff"])
    assert sql(f"SELECT _value, _offset, NULL FROM `{topic}`", show=text_rows) == [
        ("plain", "0", None),
        ("\ufffd", "1", None),
    ]
    with pytest.raises(MillweirError, match="needs backquotes"):
        sql(f"SELECT * FROM {topic}")
    with pytest.raises(MillweirError, match="there is no topic 'absent'"):
        sql("SELECT * FROM absent")
    with pytest.raises(MillweirError, match="'other', which the query does not read"):
        sql("SELECT 1", latest=frozenset(["other"]))


def test_a_followed_total_goes_on_from_its_checkpoint(spark, topics, tmp_path):
    topic, into = topics.create(), Into(f"parquet:{tmp_path}", key="item")
    query = f"SELECT item, count(*) AS n FROM `{topic}` GROUP BY item"

    def table():
        try:
            return dict(duckdb.connect().sql(f"FROM '{tmp_path}/*.parquet'").fetchall())
        except duckdb.Error:
            return None

    checkpoint, sales = into.checkpoint_for(query), [{"item": "tea"}, {"item": "jam"}]
    checkpoint.mkdir(parents=True)
    checkpoint.chmod(0o755)
    topics.send(topic, sales)
    with following(spark, topics, query, into, checkpoint) as until:
        until(lambda: table() == {"tea": 1, "jam": 1} and (checkpoint / "commits/0").exists())
    topics.delete_before(topic, 0, 2)  # so nothing is left to infer the columns from
    with following(spark, topics, query, into, checkpoint) as until:
        until(lambda: spark.streams.active)
        topics.send(topic, sales)
        until(lambda: table() == {"tea": 2, "jam": 2})
    assert [each.stat().st_mode & 0o77 for each in (checkpoint, checkpoint.parent)] == [0, 0]


def test_a_followed_total_does_not_replace_the_users_files(spark, topics, tmp_path):
    topic, into = topics.create(), Into(f"parquet:{tmp_path}")
    query = f"SELECT item, count(*) AS n FROM `{topic}` GROUP BY item"
    topics.send(topic, [{"item": "tea"}])
    duckdb.sql(f"COPY (SELECT 1 AS salary) TO '{tmp_path}/payroll.parquet'")
    with (
        pytest.raises(Exception, match=r"such as payroll\.parquet, that this job did not write"),
        following(spark, topics, query, into, into.checkpoint_for(query)) as until,
    ):
        until(lambda: list(tmp_path.glob("part-*")))
    assert [each.name for each in tmp_path.glob("*.parquet")] == ["payroll.parquet"]


def test_a_local_sessions_shuffle_files_are_its_owners_alone(spark):
    scratch = Path(spark._jvm.System.getProperty("java.io.tmpdir"))
    assert list(scratch.glob("blockmgr-*"))
    assert scratch.stat().st_mode & 0o77 == 0


def test_a_followed_window_says_how_many_rows_were_late(spark, topics, caplog):
    topic, lines = topics.create(), []
    query = f"SELECT count(*) AS n FROM `{topic}` GROUP BY window(time, '1 hour')"
    reading = {"schemas": {topic: "time timestamp"}, "watermarks": {topic: ("time", "1 minute")}}
    topics.send(topic, [{"time": f"2030-01-01 {time}"} for time in ("10:00", "10:30", "12:00")])
    with following(
        spark, topics, query, lambda rows: lines.extend(json_lines(rows)), None, **reading
    ) as until:
        until(lambda: lines == ['{"n":2}'])
        topics.send(topic, [{"time": "2030-01-01 10:45"}] * 3)
        until(lambda: f"late rows of {topic} left out: 3" in caplog.text)


@pytest.mark.usefixtures("spark")
def test_the_command_follows_a_topic_until_it_is_interrupted(topics):
    topic = topics.create()
    topics.send(topic, [{"text": "a\x1b[2J"}])
    command = [sys.executable, "-m", "millweir", "sql", f"SELECT text FROM `{topic}`", "--follow"]
    with subprocess.Popen(
        [*command, "-b", topics.bootstrap], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert [process.stdout.readline() for _ in range(2)] == ["text\n", "'a\\x1b[2J'\n"]
        finally:
            process.terminate()
        assert process.wait(60) == 0


@pytest.mark.usefixtures("spark")
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--into", "csv:x"], "--into takes topic:NAME"),
        (["--group", "g"], "need --follow"),
        (["--follow", "--into", "delta:t", "--replace-where", "n = 1"], "runs once"),
        (["--into", "topic:t", "--partition-by", "n"], "are for Parquet, Delta and Iceberg"),
        (["--follow", "--into", "delta:hdfs://lake/t"], "takes a directory"),
        (["--follow", "--checkpoint", "hdfs://lake/c"], "--checkpoint takes a directory, s3://"),
    ],
)
def test_a_wrong_flag_is_one_line(topics, flags, cause):
    done = millweir("sql", "SELECT 1", "-b", topics.bootstrap, *flags, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert cause in done.stderr
