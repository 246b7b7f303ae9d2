"""Snapshots in chunks, while the table changes and the source stops and starts."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psycopg
import pytest

from millweir.client.admin import topics
from millweir.connectors.postgres import snapshot
from millweir.connectors.postgres.output import Output
from millweir.connectors.postgres.source import PostgresSource
from millweir.failure import MillweirError
from tests.support.waiting import wait_until

KEYS = {
    "number": ("k int PRIMARY KEY", "{}"),
    # Not in the order of the bytes, nor of the table's columns.
    "collated": (
        "k citext, part int DEFAULT 0, PRIMARY KEY (part, k)",
        "chr(65 + {0} % 2 * 32) || {0}",
    ),
    "none": ("k int", "{} / 3"),
}


@contextmanager
def churning(postgres, key, rows):
    done = threading.Event()

    def write(seed):
        chance = random.Random(seed)
        with postgres.connect() as connection:
            while not done.wait(0.002):
                one, other = (key.format(chance.randrange(rows + 50)) for _ in range(2))
                statements = [
                    f"UPDATE t SET n = n + 1 WHERE k = ({one})",
                    f"UPDATE t SET k = {other} WHERE k = ({one})",
                    f"DELETE FROM t WHERE k = ({other})",
                    f"INSERT INTO t (k, body) VALUES ({other}, repeat('{seed}', 3000))",
                ]
                refusals = psycopg.errors.UniqueViolation, psycopg.errors.DeadlockDetected
                with suppress(*refusals), connection.transaction():
                    for statement in chance.choices(statements, k=2):
                        connection.execute(statement)

    with ThreadPoolExecutor() as threads:
        writers = [threads.submit(write, seed) for seed in range(2)]
        try:
            yield
        finally:
            done.set()
        for writer in writers:
            writer.result()


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(snapshot, "CHUNK_ROWS", 20)


@pytest.mark.parametrize("kind", KEYS)
def test_no_change_is_lost_or_repeated_around_the_chunks(
    source, postgres, monkeypatch, small_chunks, kind
):
    columns, key = KEYS[kind]
    source.broker.create_topic(source.topic("t"), partitions=3)
    postgres.execute(f"""
        CREATE EXTENSION citext; CREATE TABLE t ({columns}, n int DEFAULT 0, body text);
        ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
        INSERT INTO t (k, body) SELECT {key.format("n")}, repeat(n::text, n % 2 * 1000)
        FROM generate_series(1, 400) n
    """)
    if kind == "none":
        postgres.execute("ALTER TABLE t REPLICA IDENTITY FULL")
        monkeypatch.setattr(snapshot, "_CHUNK_S", 0)
        monkeypatch.setattr(snapshot, "_PIECE_BYTES", 50_000)
    commit, failures = Output.commit, iter([False] * 7 + [True] + [False] * 9 + [True])

    def failing(self, entries):
        if next(failures, False):
            raise MillweirError("a crash")
        return commit(self, entries)

    monkeypatch.setattr(Output, "commit", failing)
    with churning(postgres, key.replace("chr", "(chr").replace("|| {0}", "|| {0})::citext"), 400):
        source.follow("t")
    source.until_equal("t")
    assert "a crash" in source.errors
    assert source.serials == list(range(len(source.serials)))
    if kind != "none":
        events = sorted(source.events("t"), key=lambda event: event["source"]["serial"])
        ops = "".join(event["op"] for event in events)
        assert "t" not in ops, "it went on where it was"
        assert set(ops[: ops.rindex("r")]) > {"r"}, "changes flowed meanwhile"


def test_a_slow_chunk_is_cut_short_and_the_next_goes_on_from_there(source, postgres, monkeypatch):
    monkeypatch.setattr(snapshot, "_CHUNK_S", 0)
    monkeypatch.setattr(snapshot, "_PIECE_BYTES", 100_000)
    postgres.execute("""
        CREATE TABLE t (id int PRIMARY KEY, body text);
        INSERT INTO t SELECT n, repeat('x', 5000) FROM generate_series(1, 200) n
    """)
    source.follow("t")
    source.until_equal("t")
    assert source.ops("t") == "r" * 200


def test_a_table_without_a_key_gives_way_to_a_statement_that_waits(source, postgres, monkeypatch):
    monkeypatch.setattr(snapshot, "_CHUNK_S", 0)
    monkeypatch.setattr(snapshot, "_PIECE_BYTES", 1)
    postgres.execute("""
        CREATE TABLE t AS SELECT n FROM generate_series(1, 100000) n;
        ALTER TABLE t REPLICA IDENTITY FULL
    """)
    source.start("t")
    source.events("t", 1)
    postgres.execute("SET lock_timeout = '60s'; TRUNCATE t; INSERT INTO t VALUES (0), (0)")
    source.until_equal("t")


def test_no_timeout_cuts_the_one_transaction_of_a_table_without_a_key(
    source, postgres, monkeypatch
):
    send = snapshot.Snapshots._send
    monkeypatch.setattr(snapshot, "_CHUNK_S", 0)
    monkeypatch.setattr(snapshot, "_PIECE_BYTES", 1)
    monkeypatch.setattr(snapshot.Snapshots, "_send", lambda *given: time.sleep(0.2) or send(*given))
    postgres.execute("""
        CREATE TABLE t AS SELECT n, repeat('x', 900000) AS body FROM generate_series(1, 25) n;
        ALTER TABLE t REPLICA IDENTITY FULL
    """)
    names = "statement_timeout", "idle_in_transaction_session_timeout", "wal_sender_timeout"
    options = "%20".join(f"-c{name}%3D1000" for name in names)
    source.settings = PostgresSource(f"{postgres.url}?options={options}", ["t"], source.prefix)
    source.client = {"transaction.timeout.ms": "4000"}
    source.follow()
    source.until_equal("t")


def test_what_a_transaction_did_before_its_table_was_added_is_not_lost(source, postgres):
    postgres.execute("CREATE TABLE first (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY)")
    source.follow("first")
    source.pause()
    with postgres.connect() as early:
        early.execute("INSERT INTO t VALUES (1)")
        source.start("first", "t")
        source.until_detail(
            f"waiting for an open transaction, of the process {early.info.backend_pid}"
        )
        postgres.execute("INSERT INTO first VALUES (1)")
        source.until_equal("first")
    source.until_equal("t")


def test_a_commit_that_the_log_shows_before_the_table_does_is_not_lost(source, postgres):
    def set_standby(setting):
        postgres.execute(f"ALTER SYSTEM SET synchronous_standby_names = '{setting}'")
        postgres.execute("SELECT pg_reload_conf()")

    def is_stuck():
        with postgres.connect(autocommit=True) as other:
            return other.execute(
                "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
            ).fetchall()

    postgres.execute("""
        CREATE TABLE t (id int PRIMARY KEY, n int, body text);
        ALTER TABLE t ALTER body SET STORAGE EXTERNAL
    """)
    source.follow("t")
    with ThreadPoolExecutor() as threads:
        try:
            set_standby("absent")
            for id in range(1000):  # until the setting has taken hold
                change = f"INSERT INTO t VALUES ({id}, 0, repeat('x', 9000)); "
                change += f"UPDATE t SET n = 1 WHERE id = {id}"
                commit = threads.submit(postgres.execute, change)
                wait_until(lambda commit=commit: commit.done() or is_stuck(), "the commit")
                if not commit.done():
                    break
            assert source.events("t", 2 * id + 2)[-1]["after"]["body"] == "x" * 9000
            source.settings.request_snapshot(source.cluster, source.name)
            source.until_detail("not visible yet")
        finally:
            set_standby("")
    source.until(lambda: source.ops("t").endswith("r"), "the snapshot")
    source.until_equal("t")


def test_a_key_stays_in_its_partition_when_the_topic_grows(source, postgres):
    postgres.execute(
        "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 30)"
    )
    source.follow("t")
    topics.grow(source.cluster, source.topic("t"), 3)
    source.pause()
    source.start()
    postgres.execute("UPDATE t SET n = 1")
    source.until_equal("t")
    assert [len(each) for each in source.partitions("t")] == [60, 0, 0]
    postgres.execute("TRUNCATE t; INSERT INTO t SELECT generate_series(1, 30)")
    source.until_equal("t")
    assert all(len(each) > 1 for each in source.partitions("t"))
