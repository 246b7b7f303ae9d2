"""`--latest` over the changes of a table, which PostgreSQL judges."""

import json

import pytest

from millweir.pipelines.sql.output import Into, text_rows
from millweir.pipelines.sql.query import run_query
from millweir.pipelines.sql.tables import QueryOptions
from tests.connectors.postgres.conftest import source  # noqa: F401
from tests.support.spark import Topics

pytestmark = [pytest.mark.spark, pytest.mark.millweir_only]


def latest(spark, topics, topic, columns="after.id, after.v", *, as_log=False):
    found = []
    options = QueryOptions(topics.options(), latest=frozenset([] if as_log else [topic]))
    query = f"SELECT {columns} FROM `{topic}`"
    run_query(spark, query, options, lambda rows: found.extend(text_rows(rows)), None, None)
    return sorted(found)


def test_truncations_and_new_snapshots_remove_rows(spark, source):  # noqa: F811
    run, topics = source.database.execute, Topics(source.broker.bootstrap_servers, "t")
    topics.create(3, source.topic("t"))
    run("CREATE TABLE t (id int PRIMARY KEY, v int)")
    run("INSERT INTO t SELECT n, n FROM generate_series(1, 9) n")
    source.follow("t")
    run("TRUNCATE t; INSERT INTO t VALUES (1, 10), (20, 20), (30, 30); DELETE FROM t WHERE id = 30")
    source.until(lambda: "d" in source.ops("t"), "the delete")
    assert latest(spark, topics, source.topic("t")) == [("1", "10"), ("20", "20")]
    run("ALTER TABLE t ALTER id TYPE bigint USING id + 100")
    source.until(lambda: source.ops("t").count("r") == 11, "a new snapshot")
    found = latest(spark, topics, source.topic("t"))
    assert found == run("SELECT id::text, v::text FROM t ORDER BY 1")


def test_money_is_exact_and_columns_are_as_the_table_has_them(spark, source, caplog):  # noqa: F811
    run, topics = source.database.execute, Topics(source.broker.bootstrap_servers, "t")
    topic = source.topic("t")
    run("CREATE TABLE t (id int PRIMARY KEY, v numeric(10, 2), a text, b date, gone int)")
    run("INSERT INTO t VALUES (1, 9.1, 'x', '2030-01-02', 1), (2, 10.2, 'y', NULL, 2)")
    source.follow("t")
    source.events("t", 2)
    run("ALTER TABLE t RENAME a TO name; ALTER TABLE t RENAME b TO day; ALTER TABLE t DROP gone")
    run("INSERT INTO t VALUES (3, 0.1, 'z', NULL); DELETE FROM t WHERE id = 2")
    source.until(lambda: "d" in source.ops("t"), "the delete")
    found = latest(spark, topics, topic, "after.*")
    assert (len(found), found[0]) == (2, ("1", "9.10", "x", "2030-01-02"))
    found = latest(spark, topics, topic, "sum(after.v), min(after.name), count(after.day)")
    assert found == run("SELECT sum(v)::text, min(name), count(day)::text FROM t")
    found = latest(spark, topics, topic, "sum(after.v), max(after.v)", as_log=True)
    assert found == [("19.40", "10.20")]
    assert "schema registry" not in caplog.text
    run("UPDATE t SET v = 'NaN' WHERE id = 1")
    source.until(lambda: "u" in source.ops("t"), "the update")
    with pytest.raises(Exception, match=r"the column v of \S+ is NaN, which does not fit"):
        latest(spark, topics, topic)


def change(op, lsn, id=None):
    return {"after": id and {"id": id, "v": lsn}, "source": {"lsn": lsn}, "op": op}


def test_without_epochs_a_truncation_counts_by_its_place_in_the_log(spark, topics):
    topic = topics.create(2)
    before, after = [change("c", 1, 1), change("c", 2, 2)], [change("c", 4, 2), change("c", 5, 3)]
    keyed = {"key": lambda each: json.dumps({"id": each["after"]["id"]}), "partition": 1}
    topics.send(topic, before, **keyed)
    topics.send(topic, [change("t", 3)], partition=0)
    topics.send(topic, after, **keyed)
    assert latest(spark, topics, topic) == [("2", "4"), ("3", "5")]
    topics.send(topic, [change("c", 6, 4)])
    with pytest.raises(Exception, match="the changes of a table without a key"):
        latest(spark, topics, topic)


def test_a_join_of_two_topics_does_not_pick_one_of_a_keys_rows(spark, topics, tmp_path):
    topic = topics.create()
    topics.send(topic, [{"id": 1, "v": 1}, {"id": 1, "v": 2}])
    query = f"SELECT id, a.v FROM `{topic}` a JOIN `{topic}` b USING (id)"
    into = Into(f"parquet:{tmp_path}", key="ID")
    with pytest.raises(Exception, match=r"several rows for the key \{'id': 1\}"):
        run_query(spark, query, QueryOptions(topics.options()), into, None, None)
