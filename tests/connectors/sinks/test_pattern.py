"""One sink with a topic pattern keeps each matching topic as a table."""

import itertools
import json
import random
import re
import threading
import uuid

import psutil
import pytest
from pyiceberg.catalog import load_catalog

from millweir.connectors.sinks import pattern
from millweir.connectors.sinks.settings import table_name
from tests.support.iceberg_table import IcebergTable, store_properties
from tests.support.s3 import FAIL, FAIL_AFTER, LOSE_REPLY
from tests.support.sink_connector import keys_for
from tests.support.table_rows import parquet_rows
from tests.support.typed import avro
from tests.support.waiting import wait_until


def add_sink(shop, prefix, **keys):
    keys = {"topic_pattern": f"_?{prefix}.*", "interval_seconds": 0.1} | keys
    shop.add("sinks", shop.name, **keys)


def iceberg_rows(lake, topic):
    name = f"bronze.{table_name(topic)}"
    is_there = lake.catalog.table_exists(name)
    return lake.catalog.load_table(name).scan().to_arrow().to_pylist() if is_there else []


def test_no_two_topics_get_one_table():
    short = ("".join(each) for n in range(1, 7) for each in itertools.product("aA._-", repeat=n))
    topics = [*short, "x" * 249, "x" * 248, "x" * 63, "x." * 30 + "x", table_name("A")]
    names = [table_name(topic) for topic in topics]
    assert len(set(names)) == len(topics)
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9_]{0,62}", name) for name in names)
    assert table_name("shop.public.order_items") == "shop__public__order_items"
    assert table_name("page-views") == "page___views"
    assert table_name("Page.Views") == "page_views____028c7f456b0cbe21"


def test_topics_come_fail_and_go_each_on_its_own(shop, typed, request):
    lake, prefix = IcebergTable("iceberg-s3", request), typed.prefix
    first, bad, later = (f"{prefix}.{name}" for name in ("first", "bad", "Later"))
    for name in (first, bad, f"_{prefix}"):
        typed.create(2, name)
        typed.send(name, [{"n": 1}])
    letters = {"errors.deadletterqueue.source.topics": first}
    typed.send(typed.create(1, f"{prefix}.letters", **letters), [{"n": 1}])
    lake.catalog.create_namespace("bronze")
    add_sink(shop, prefix, **keys_for(lake) | {"table": "bronze.{topic}"})
    shop.start()
    wait_until(lambda: shop.until("running", "copying 2 topics").records == 2, "both rows")

    typed.send(bad, [b"no JSON"])
    shop.until("restarting", f"copying 1 of 2 topics; failing at {bad}: at offset")
    typed.send_typed(typed.create(1, later), avro(("item", "string")), [{"item": "tea"}])
    typed.send(first, [{"n": 2, "more": True}])
    wait_until(lambda: iceberg_rows(lake, later) == [{"item": "tea"}], "the new topic")
    wait_until(lambda: len(iceberg_rows(lake, first)) == 2, "the healthy topic")
    assert len(lake.catalog.list_tables("bronze")) == 3
    assert set(shop.until("restarting", "2 of 3").topics) == {first, bad, later}
    group = f"millweir-connector-{shop.name}"
    wait_until(lambda: sum(typed.committed(group, first)) == 2, "the lag")
    assert sum(typed.committed(group, bad)) == 1
    shop.stop()

    status, out, _ = shop.cli.run("connector", "verify", shop.file, shop.name, "-o", "json")
    results = {each["source"]: each["result"] for each in map(json.loads, out.splitlines())}
    expected = {first: "equal", later: "equal", bad: "undecided"}
    assert (status, results) == (4, {f"the topic {t}": result for t, result in expected.items()})
    assert "equals" in shop.do("verify", shop.file, shop.name, later)
    assert "does not copy" in shop.refusal("verify", shop.file, shop.name, f"{prefix}.letters")

    # A topic that is made again is not mixed into its old table, and the way out works.
    typed.delete(bad)
    typed.send(typed.create(1, bad), [{"fresh": 1}])
    shop.start()
    shop.until("restarting", "move this topic's table away")
    lake.catalog.rename_table(f"bronze.{table_name(bad)}", "bronze.old")
    shop.do("remove", shop.name, "--yes")
    shop.do("resume", shop.name, "--yes")
    wait_until(lambda: iceberg_rows(lake, bad) == [{"fresh": 1}], "the new table")
    shop.until("running", "copying 3 topics")
    assert len(iceberg_rows(lake, first)) == 2
    typed.delete(bad)
    shop.until("running", "copying 2 topics")
    assert iceberg_rows(lake, bad) == [{"fresh": 1}]


def test_a_rest_catalog_from_the_environment_gets_the_tables(shop, topics, s3, monkeypatch):
    server, bucket = s3.server, f"tables-{uuid.uuid4().hex[:12]}"
    assert server.request("PUT", "/buckets", json.dumps({"name": bucket}).encode()).is_success
    monkeypatch.setenv("PYICEBERG_CATALOG__DEFAULT__URI", server.catalog_url)
    monkeypatch.setenv("PYICEBERG_CATALOG__DEFAULT__PREFIX", bucket)
    names = [topics.create(name=f"{topics.prefix}.{n}") for n in range(3)]
    for name in names:
        topics.send(name, [{"topic": name}])
    add_sink(shop, topics.prefix, type="iceberg", table="bronze.{topic}")
    shop.start()
    wait_until(lambda: shop.until("running").records == 3, "the rows")
    catalog = load_catalog(
        "rest", uri=server.catalog_url, prefix=bucket, **store_properties(server)
    )
    for name in names:
        rows = catalog.load_table(f"bronze.{table_name(name)}").scan().to_arrow()
        assert rows.to_pylist() == [{"topic": name}]


def test_a_databases_tables_are_copied_with_their_own_keys(shop, postgres):
    copies = postgres.server.new_database()
    postgres.execute(
        "CREATE TABLE a (id int PRIMARY KEY, v text); CREATE TABLE b (code text PRIMARY KEY);"
        " INSERT INTO a VALUES (1, 'x'), (2, 'y')"
    )
    shop.source("a", "b")
    keys = {"topic_pattern": f"{shop.name}[.].*", "table": "{topic}", "interval_seconds": 0.1}
    sink = shop.add("sinks", f"{shop.name}-all", type="postgres", url=copies.url, **keys)
    shop.start()

    def rows(table):
        name = f'"{table_name(f"{shop.name}.public.{table}")}"'
        is_there = copies.execute("SELECT to_regclass(%s)", [name]) != [(None,)]
        return is_there and [copies.execute(f"TABLE {name} ORDER BY 1")]

    wait_until(lambda: (rows("a"), rows("b")) == ([[(1, "x"), (2, "y")]], [[]]), "the tables")
    postgres.execute("DELETE FROM a WHERE id = 1; INSERT INTO b VALUES ('k')")
    wait_until(lambda: (rows("a"), rows("b")) == ([[(2, "y")]], [[("k",)]]), "the changes")
    assert shop.do("verify", shop.file, sink).count("equals the table public.") == 2


def test_a_table_whose_store_hangs_holds_up_no_other(shop, topics, s3):
    names = [topics.create() for _ in range(pattern.MAX_TURNS + 2)]
    for name in names:
        topics.send(name, [{"n": 1}, b"no JSON"])
    add_sink(shop, topics.prefix, type="parquet", path=f"{s3.url}/{{topic}}")
    shop.file.write_text(shop.file.read_text() + f'dead_letter_topic = "{topics.prefix}-dead"\n')
    hung, is_over = table_name(names[0]), threading.Event()
    s3.fault = lambda request: f"/{hung}/" in request.target and is_over.wait(60) and None
    shop.start()
    try:
        wait_until(lambda: shop.until("running").records == len(names) - 1, "the others' rows")
    finally:
        is_over.set()
    wait_until(lambda: shop.until("running").dead_letters == len(names), "each topic's letter")
    assert f"copying {len(names)} topics" in shop.status().detail


@pytest.mark.soak
def test_each_row_of_many_topics_comes_once_through_kills_and_a_faulty_store(
    runner, topics, request
):
    lake, chance = IcebergTable("iceberg-s3", request), random.Random(1)
    keys = keys_for(lake) | {"table": "bronze.{topic}", "topic_pattern": f"{topics.prefix}.*"}
    runner.configure("sinks", interval_seconds=0.1, **keys)
    sent, writes_left = {}, 0

    def fault(request):
        nonlocal writes_left
        if request.method == "PUT" and (writes_left := writes_left - 1) == 0:
            runner.kill()
        return chance.choice([FAIL, FAIL_AFTER, LOSE_REPLY, *[None] * 27])

    def has_died():
        start = sent[topic := chance.choice(list(sent))]
        topics.send(topic, [{"n": n} for n in range(start, start + 10)])
        sent[topic] += 10
        return runner.process.poll() is not None

    def has_all():
        group = f"millweir-connector-{runner.name}"
        return all(sum(topics.committed(group, topic)) == count for topic, count in sent.items())

    with lake.s3.faulty(fault):
        for _ in range(5):
            sent |= {topics.create(2): 0, topics.create(1): 0}
            writes_left = chance.randint(15, 50)
            runner.start()
            wait_until(has_died, "the kill", 120)
        runner.start()
        wait_until(has_all, "every row", 150)
    for topic, count in sent.items():
        assert sorted(row["n"] for row in iceberg_rows(lake, topic)) == list(range(count))


@pytest.mark.soak
def test_memory_does_not_grow_with_the_number_of_topics(runner, topics, tmp_path):
    runner.configure("sinks", type="parquet", path="{topic}", topic_pattern=f"{topics.prefix}.*")
    rows, names = [{"n": n, "text": "x" * 10_000} for n in range(400)], []

    def memory_after(count):
        for _ in range(count):
            names.append(topics.create())
            topics.send(names[-1], rows)
        wait_until(lambda: runner.status_when("running").records == 400 * len(names), "rows", 150)
        return psutil.Process(runner.process.pid).memory_info().rss

    runner.start()
    few = memory_after(15)
    assert memory_after(85) - few < 85 * 4_000_000 / 3
    assert len(parquet_rows(tmp_path / table_name(names[-1]))) == 400
