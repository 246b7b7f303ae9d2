"""`millweir sql` fetches and decodes only what a query needs, and DuckDB gives the same answers."""

import json
import time
from contextlib import closing
from datetime import UTC, datetime
from random import Random

import duckdb
import pyarrow as pa
import pytest

from millweir.pipelines.source.selection import Box, Selection
from millweir.pipelines.sql.output import json_lines
from millweir.pipelines.sql.query import run_query
from millweir.pipelines.sql.tables import QueryOptions
from millweir.pipelines.sql.usage import Usage
from tests.support.http import Http
from tests.support.spark import Topics
from tests.support.typed import avro

pytestmark = pytest.mark.spark
START_MS = 1_600_000_000_000
COLUMNS = "n bigint, name string, _partition int, _offset bigint, _timestamp timestamp"


def sql(spark, topics, query, **reading):
    lines = []
    reading = QueryOptions(topics.options(), **reading)
    run_query(spark, query, reading, lambda rows: lines.extend(json_lines(rows)), None, None)
    return [tuple(json.loads(line).values()) for line in lines]


@pytest.fixture(scope="module")
def untidy(shared_broker):
    """Times out of order, tombstones, aborted and deleted records; and DuckDB with its rows."""
    topics, random = Topics(shared_broker.bootstrap_servers, "untidy"), Random(0)
    topic = topics.create(3, "untidy")
    producer = topics.producer(transactional_id="untidy")
    producer.init_transactions(60)
    for first in range(0, 9000, 750):
        producer.begin_transaction()
        for n in range(first, first + 750):
            jump = random.randint(-3000, 3000) if random.random() < 0.003 else random.randint(-9, 9)
            value = json.dumps({"n": n, "name": random.choice(["a", ":)", None])})
            value = value if n % 50 else None
            producer.produce(topic, value, str(n % 500), timestamp=START_MS + (n + jump) * 500)
        producer.flush(60)
        (producer.commit_transaction if first % 3000 else producer.abort_transaction)(60)
    topics.delete_before(topic, 1, 400)
    rows = pa.Table.from_pylist(
        [
            json.loads(each.value())
            | {"_partition": each.partition(), "_offset": each.offset()}
            | {"_timestamp": datetime.fromtimestamp(each.timestamp()[1] / 1000, UTC)}
            for each in topics.read(topic)
            if each.value()
        ]
    )
    with closing(duckdb.connect()) as judge:
        judge.execute("SET TimeZone = 'UTC'")
        judge.register("untidy", rows)
        yield topics, judge


def condition(random, depth=2):
    if depth and random.random() < 0.75:
        left, right = condition(random, depth - 1), condition(random, depth - 1)
        return random.choice(["({} AND {})"] * 3 + ["({} OR {})", "NOT ({} OR {})"]).format(
            left, right
        )

    def time():
        at = datetime.fromtimestamp(START_MS / 1000 + random.randint(0, 9000) / 2, UTC)
        return f"TIMESTAMP '{at:%F %T.%f}'"

    column, value = random.choice(
        [
            ("_partition", lambda: random.randint(-1, 3)),
            ("_offset", lambda: random.randint(-100, 3200) + random.choice([0, 0, 0.5])),
            ("_timestamp", time),
        ]
        * 3
        + [("name", lambda: random.choice(["'a'", "':)'"]))]
    )
    first, second, third = sorted(value() for _ in range(3))
    comparisons = [f"{sign} {second}" for sign in ("=", "<>", "<", "<=", ">", ">=")]
    ranges = [f"BETWEEN {first} AND {third}", f"IN ({first}, {second}, {third})"]
    return f"{column} {random.choice([*comparisons, *ranges, *ranges, f'NOT {ranges[1]}'])}"


SHAPES = (
    "SELECT count(*), sum(n) FROM untidy WHERE {}",
    "SELECT count(*), sum(n) FROM (SELECT n FROM untidy WHERE {} UNION ALL"
    " SELECT n + 1 FROM untidy WHERE {})",
    "SELECT count(*), count(b.n) FROM (SELECT * FROM untidy WHERE {}) a LEFT JOIN untidy b"
    " ON a._offset = b._offset AND b._partition = 2",
    "SELECT count(*), sum(n) FROM untidy WHERE {} AND n > (SELECT min(n) + 9 FROM untidy WHERE {})",
    "SELECT count(*), sum(place) FROM (SELECT *, row_number() OVER (PARTITION BY _partition"
    " ORDER BY _offset) AS place FROM untidy) WHERE {}",
    "SELECT count(*) FROM (SELECT * FROM untidy WHERE {} LIMIT 700)",
)


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.soak) for n in range(3, 60))]
)
def test_a_query_gives_duckdbs_answer(spark, untidy, seed):
    (topics, judge), random = untidy, Random(seed)
    query = SHAPES[seed % len(SHAPES)].format(condition(random), condition(random))
    schemas = {"untidy": "n bigint, name string"} if random.random() < 0.5 else {}
    assert sql(spark, topics, query, schemas=schemas) == judge.sql(query).fetchall(), query


@pytest.fixture
def selection(spark):
    def of(query):
        usage = Usage(spark)
        usage.stand_in("t", spark.createDataFrame([], COLUMNS).schema).createOrReplaceTempView("t")
        try:
            usage.plan(query)
        finally:
            spark.catalog.dropTempView("t")
        return usage.selection("t")

    return of


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM t WHERE name = 'x)' OR _offset < 10",
        "SELECT * FROM t WHERE _timestamp < now()",
        "SELECT * FROM t WHERE _partition = minute(now()) % 4",
        "SELECT * FROM t WHERE year(now()) < 2000 OR _offset < 10",
        "SELECT * FROM (SELECT *, now() AS x FROM t) WHERE _offset < second(x)",
        "SELECT * FROM t WHERE n > 5 LIMIT 3",
        "SELECT * FROM t ORDER BY n LIMIT 3",
        "SELECT explode(array_repeat(1, int(n))) FROM t LIMIT 3",
        "SELECT n, (SELECT max(n) FROM t) FROM t LIMIT 3",
        "SELECT n FROM t WHERE _offset < 10 UNION ALL SELECT 1 FROM t",
    ],
    ids=range(10),
)
def test_what_may_need_any_record_reads_them_all(selection, query):
    assert selection(query) == Selection()


def test_a_limit_counts_its_offset_and_the_clock_may_bound_the_time(selection):
    assert selection("SELECT upper(name) FROM t LIMIT 3 OFFSET 2") == Selection(limit=5)
    for since in (
        "t._timestamp BETWEEN current_timestamp - INTERVAL 1 MINUTE AND now()",
        "current_date - INTERVAL 1 DAY < _timestamp",
        "to_date(_timestamp) = current_date() AND _timestamp > date_trunc('hour', now())",
    ):
        query = f"SELECT now() - _timestamp FROM t WHERE _partition = 1 AND {since} ORDER BY 1"
        [box] = selection(query).boxes
        assert box._replace(since_ms=0) == Box(1, 2)
        assert 0 <= time.time() - box.since_ms / 1000 < 3 * 86400


def test_a_narrow_query_fetches_little_of_a_long_topic(spark, shared_broker, unique_name):
    topics = Topics(shared_broker.bootstrap_servers, unique_name)
    topic, now_ms = topics.create(2), int(time.time() * 1000)
    producer = topics.producer(batch_size=32768)
    for n in range(30_000):
        value = json.dumps({"n": n, "pad": "x" * 1000} | ({"rare": 1} if n == 15_000 else {}))
        at = now_ms + (3_600_000 if n >= 29_900 else -3_600_000)
        producer.produce(topic, value, partition=n % 2, timestamp=at)
    assert producer.flush(60) == 0
    with Http(shared_broker.console_url) as http:

        def answer(columns, rest):
            before = http.scrape()("millweir_bytes_out_total", topic=topic) or 0
            rows = sql(spark, topics, f"SELECT {columns} FROM `{topic}` {rest}")
            assert http.scrape()("millweir_bytes_out_total", topic=topic) - before < 3e6
            return rows

        assert answer("min(n)", "WHERE _timestamp > now() - INTERVAL 1 MINUTE") == [(29_900,)]
        rows = answer("*", "WHERE _partition = 0 AND _offset IN (7, 7500) ORDER BY n")
        assert [(row[0], row[2]) for row in rows] == [(14, None), (15_000, 1)]
        assert answer("n", "LIMIT 3") == [(0,), (2,), (4,)]


def test_latest_values_are_found_before_a_condition_applies(spark, topics):
    topic = topics.create()
    topics.send(topic, [{"n": n} for n in range(4)], key=lambda each: str(each["n"] % 3))
    query = f"SELECT n FROM `{topic}` WHERE _offset < 2"
    assert sql(spark, topics, query, latest=frozenset([topic])) == [(1,)]


def test_a_limit_counts_tombstones_where_they_are_rows(spark, topics):
    topics.send(topic := topics.create(), [None, {"n": 1}])
    query, schemas = f"SELECT n FROM `{topic}` LIMIT 2", {topic: "n int, _deleted boolean"}
    assert sql(spark, topics, query, schemas=schemas) == [(None,), (1,)]


def test_a_column_that_is_named_only_by_its_position_is_read(spark, topics):
    topics.send(topic := topics.create(), [{"a": 1, "b": 10}, {"a": 2, "b": 20}])
    query = f"SELECT a FROM (SELECT *, a AS x, -b AS y FROM `{topic}` ORDER BY 8 LIMIT 1)"
    assert sql(spark, topics, query) == [(2,)]


def test_a_view_reads_a_column_that_it_names_by_its_position(spark, topics):
    topics.send(topic := topics.create(), [{"a": 1, "b": 10}, {"a": 2, "b": 20}])
    inner = f"SELECT *, a AS x, -b AS y FROM `{topic}` ORDER BY 8 LIMIT 1"
    sql(spark, topics, f"CREATE TEMP VIEW by_position AS SELECT a FROM ({inner})")
    assert sql(spark, topics, "SELECT a FROM by_position") == [(2,)]
    spark.catalog.dropTempView("by_position")


def test_a_union_pairs_columns_by_their_true_positions(spark, topics):
    narrow, wide = topics.create(), topics.create()
    topics.send(narrow, [{"s": {"a": "1"}}])
    topics.send(wide, [{"s": {"a": "2", "b": "3", "c": "4"}}])
    both = f"SELECT s.*, '0' AS b, '0' AS c FROM `{narrow}` UNION ALL SELECT s.* FROM `{wide}`"
    assert sql(spark, topics, f"SELECT max(b) FROM ({both})") == [("3",)]


def test_an_unused_column_is_not_decoded_unless_misfits_are_set_aside(spark, topics):
    topic, letters = topics.create(), f"{topics.prefix}-letters"
    topics.send(topic, [None, {"n": 1, "bad": "x"}, {"n": 2, "bad": 0}, {"n": 3}])
    query, schemas = f"SELECT n FROM `{topic}` LIMIT 2", {topic: "n int, bad int"}
    assert sql(spark, topics, query, schemas=schemas) == [(1,), (2,)]
    assert sql(spark, topics, query, schemas=schemas, dead_letter_topic=letters) == [(2,), (3,)]
    assert [json.loads(each.value())["n"] for each in topics.read(letters)] == [1]


def test_an_unused_column_of_a_registered_schema_is_not_decoded(spark, typed):
    topic = typed.create()
    schema = avro(("text", "string"), ("n", "long"))
    typed.send_typed(topic, schema, [{"text": "x", "n": n} for n in range(3)])
    query = f"SELECT sum(n) FROM `{topic}` WHERE _offset > 1"
    assert sql(spark, typed, query, schemas={topic: "text int, n int"}) == [(2,)]
