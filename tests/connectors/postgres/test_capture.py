"""Change data capture from a real PostgreSQL, by `millweir connector run`."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from millweir.client.cluster import Cluster
from tests.support.waiting import wait_until


@pytest.fixture
def capture(runner, postgres):
    def start(*tables):
        runner.configure("sources", type="postgres", url=postgres.url, tables=tables)
        runner.start()

    yield start
    runner.kill()


def events(runner, table, count):
    return [
        (record.key and json.loads(record.key), record.value and json.loads(record.value))
        for record in runner.records(f"{runner.name}.public.{table}", count)
    ]


def test_a_snapshot_then_each_kind_of_change_in_debeziums_envelope(runner, postgres, capture):
    postgres.execute("CREATE TABLE item (id int PRIMARY KEY, name text, notes text)")
    postgres.execute("ALTER TABLE item ALTER notes SET STORAGE EXTERNAL")
    long = "x" * 50_000
    postgres.execute("INSERT INTO item VALUES (1, 'tea', %s)", [long])
    capture("item")
    runner.status_when("running", "following")
    postgres.execute("UPDATE item SET name = 'green tea'")  # leaves `notes` out of the log
    events(runner, "item", 2)
    postgres.execute("INSERT INTO item VALUES (2, 'jam', NULL)")
    with postgres.connect() as rolled_back:
        rolled_back.execute("INSERT INTO item VALUES (9, 'never', NULL)")
        rolled_back.rollback()
    postgres.execute("ALTER TABLE item ADD price numeric")
    postgres.execute("UPDATE item SET id = 3, price = 1.50 WHERE id = 2")
    postgres.execute("DELETE FROM item WHERE id = 1")
    postgres.execute("TRUNCATE item")
    seen = events(runner, "item", 9)
    assert [(key, value and (value["op"], value["after"])) for key, value in seen] == [
        ({"id": 1}, ("r", {"id": 1, "name": "tea", "notes": long})),
        ({"id": 1}, ("u", {"id": 1, "name": "green tea", "notes": long})),
        ({"id": 2}, ("c", {"id": 2, "name": "jam", "notes": None})),
        ({"id": 2}, ("d", None)),
        ({"id": 2}, None),
        ({"id": 3}, ("c", {"id": 3, "name": "jam", "notes": None, "price": "1.50"})),
        ({"id": 1}, ("d", None)),
        ({"id": 1}, None),
        (None, ("t", None)),
    ]
    assert seen[6][1]["before"]["id"] == 1
    source = seen[1][1]["source"]
    assert (source["db"], source["schema"], source["table"]) == (postgres.name, "public", "item")


def test_kills_in_the_snapshot_and_in_the_stream_lose_and_repeat_nothing(runner, postgres, capture):
    rows, topic = 60_000, f"{runner.name}.public.account"
    runner.broker.create_topic(topic, partitions=3)
    postgres.execute("CREATE TABLE account (id int PRIMARY KEY, version int)")
    postgres.execute(f"INSERT INTO account SELECT n, 0 FROM generate_series(1, {rows}) n")
    done = threading.Event()

    def write():
        chance = random.Random(1)
        with postgres.connect() as connection:
            while not done.wait(0.005):
                for id in chance.sample(range(1, 200), 3):
                    connection.execute(
                        "UPDATE account SET version = version + 1 WHERE id = %s", [id]
                    )
                connection.commit()

    def await_records(cluster):
        def end():
            return cluster.list_offsets({(topic, 0): -1})[topic, 0]

        before = end()
        wait_until(lambda: end() > before + 20, "more records")

    with ThreadPoolExecutor() as threads, Cluster(runner.broker.bootstrap_servers) as cluster:
        writing = threads.submit(write)
        try:
            capture("account")
            await_records(cluster)
            runner.kill()
            runner.start()
            runner.status_when("running", "following")
            for _ in range(3):
                await_records(cluster)
                runner.kill()
                runner.start()
            await_records(cluster)
        finally:
            done.set()
        writing.result()
    postgres.server.stop()
    postgres.server.start()
    postgres.execute("UPDATE account SET version = version + 1 WHERE id = 1")
    expected = dict(postgres.execute("SELECT id, version FROM account"))

    def replayed():
        versions = {}
        for key, value in events(runner, "account", rows):
            version = value["after"]["version"]
            if value["op"] == "r":
                assert key["id"] not in versions
            else:
                assert version == versions[key["id"]] + 1
            versions[key["id"]] = version
        return versions

    wait_until(lambda: replayed() == expected, "the topic to match the table")


def test_a_table_added_later_gets_its_own_snapshot(runner, postgres, capture):
    for table in ("first", "second"):
        postgres.execute(
            f"CREATE TABLE {table} (id int PRIMARY KEY); INSERT INTO {table} VALUES (1)"
        )
    capture("first")
    runner.status_when("running", "following")
    runner.stop()
    postgres.execute("INSERT INTO first VALUES (2); INSERT INTO second VALUES (2)")
    capture("first", "second")
    runner.status_when("running", "following public.first, public.second")
    postgres.execute("INSERT INTO second VALUES (3)")
    assert [value["op"] for _, value in events(runner, "second", 3)] == ["r", "r", "c"]
    assert [value["op"] for _, value in events(runner, "first", 2)] == ["r", "c"]

    runner.stop()
    drop = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active"
    wait_until(lambda: postgres.execute(drop + " AND database = current_database()"), "the drop")
    runner.start()
    runner.status_when("restarting", "is gone, so changes are missing")
