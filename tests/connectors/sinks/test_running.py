"""Topics into tables, and a PostgreSQL table into its copies."""

import json
import random
from decimal import Decimal

import pytest

from tests.support import programs
from tests.support.spark import Topics
from tests.support.table_rows import delta_rows, parquet_rows
from tests.support.waiting import wait_until


@pytest.fixture
def topics(runner):
    return Topics(runner.broker.bootstrap_servers, runner.name)


def test_three_copies_follow_a_table_through_deletes_a_truncation_and_kills(
    runner, postgres, tmp_path
):
    copy, topic = postgres.server.new_database(), f"{runner.name}.public.item"
    runner.broker.create_topic(topic, partitions=3)
    postgres.execute("CREATE TABLE item (id int PRIMARY KEY, price numeric(9, 2), photo bytea)")
    copy.execute("CREATE TABLE item (id int PRIMARY KEY, price numeric(9, 2), photo bytea)")
    fill = "INSERT INTO item SELECT n, n / 4.0, '\\x00ff' FROM generate_series({}, {}) n"
    postgres.execute(fill.format(1, 500))
    common = f"""
        topic = "{topic}"
        interval_seconds = 0.1
    """
    types = 'columns = { price = "decimal(9, 2)", photo = "binary" }'
    runner.file.write_text(f"""
        [sources.{runner.name}]
        type = "postgres"
        url = "{postgres.url}"
        tables = ["item"]
        [sinks.p{runner.name[1:]}x]
        type = "parquet"
        path = "parquet" {common} {types}
        [sinks.d{runner.name[1:]}x]
        type = "delta"
        path = "delta" {common} {types}
        [sinks.s{runner.name[1:]}x]
        type = "postgres"
        url = "{copy.url}"
        table = "item" {common}
    """)

    def await_copies():
        expected = postgres.execute("SELECT * FROM item ORDER BY id")
        wait_until(lambda: copy.execute("SELECT * FROM item ORDER BY id") == expected, "PostgreSQL")
        wait_until(lambda: parquet_rows(tmp_path / "parquet") == expected, "Parquet")
        wait_until(lambda: delta_rows(tmp_path / "delta") == expected, "Delta")
        return expected

    runner.start()
    assert await_copies()[0] == (1, Decimal("0.25"), b"\x00\xff")
    postgres.execute("UPDATE item SET price = price + 1 WHERE id % 2 = 0")
    postgres.execute("DELETE FROM item WHERE id % 5 = 0")
    postgres.execute("UPDATE item SET id = 1000 WHERE id = 1")
    runner.kill()
    runner.start()
    assert len(await_copies()) == 400
    postgres.execute(f"{fill.format(2000, 2100)}; TRUNCATE item; {fill.format(3000, 3010)}")
    assert len(await_copies()) == 11


def test_appends_are_not_repeated_whenever_the_sink_is_killed(runner, topics, postgres):
    topic, chance = topics.create(2), random.Random(1)
    runner.configure(
        "sinks", type="postgres", url=postgres.url, table="n", topic=topic, interval_seconds=0.1
    )
    postgres.execute("CREATE TABLE n (n int)")
    sent = 0

    def send():
        nonlocal sent
        topics.send(topic, [{"n": n} for n in range(sent, sent + 50)])
        sent += 50

    def stored():
        return [n for (n,) in postgres.execute("SELECT n FROM n ORDER BY n")]

    # The hardest moment: the table has the batch, and the ledger does not know.
    send()
    with postgres.connect() as holder:
        holder.execute("LOCK TABLE n IN SHARE MODE")
        runner.start()
        wait_until(lambda: postgres.execute("SELECT 1 FROM pg_locks WHERE NOT granted"), "the sink")
        runner.broker.nodes[0].pause()
    try:
        wait_until(stored, "the first batch")
        runner.kill()
    finally:
        runner.broker.nodes[0].resume()
    for _ in range(2):
        before = len(stored())
        runner.start()
        wait_until(lambda before=before: send() or len(stored()) > before, "more rows")
        for _ in range(chance.randrange(4)):
            send()
        runner.kill()
    runner.start()
    wait_until(lambda: len(stored()) >= sent, "every row")
    assert stored() == list(range(sent))
    group = f"millweir-connector-{runner.name}"
    wait_until(lambda: sum(topics.committed(group, topic)) == sent, "its lag to be shown")


def test_a_record_that_does_not_fit_stops_the_sink_until_it_has_somewhere_to_go(
    runner, topics, tmp_path
):
    topic, dead = topics.create(), topics.create()
    keys = {"type": "parquet", "path": "t", "topic": topic, "key": ["id"], "interval_seconds": 0.1}
    runner.configure("sinks", **keys)
    topics.send(topic, [{"id": 1, "n": 1}, {"id": 2, "n": 2}])
    runner.start()
    wait_until(lambda: parquet_rows(tmp_path / "t"), "the first rows")
    topics.send(topic, [{"id": 3, "n": "many"}, {"n": 4}, {"id": 1, "n": 5}])
    topics.send(topic, [None], key="2")
    runner.status_when("restarting", f'offset 2 of {topic}-0, the field n is "many"')
    runner.stop()
    runner.configure("sinks", **keys, dead_letter_topic=dead)
    runner.start()
    wait_until(lambda: parquet_rows(tmp_path / "t") == [(1, 5)], "the upsert and the delete")
    assert [json.loads(each.value()) for each in topics.read(dead)] == [
        {"id": 3, "n": "many"},
        {"n": 4},
    ]
    wait_until(lambda: runner.status_when("running").dead_letters == 2, "the letters' count")
    address = runner.broker.bootstrap_servers
    listed = programs.millweir("connector", "list", "-b", address, "-o", "json").stdout
    [row] = (each for each in map(json.loads, listed.splitlines()) if each["name"] == runner.name)
    assert row["dead_letters"] == 2
    topics.delete(topic)
    topics.create(name=topic)
    runner.status_when("restarting", "give this sink a new name")
