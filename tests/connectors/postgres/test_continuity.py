"""The world changes under a source: it repairs its topics, or stops and says how to go on."""

import json

import pytest

from millweir.client import records
from millweir.client.admin import topics
from millweir.connectors import ledger
from millweir.failure import MillweirError
from millweir.records.build import Record
from tests.support.postgres import Postgres
from tests.support.waiting import wait_until

TABLE = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)"


def slot_of(source):
    return "millweir_" + source.name.replace("-", "_")


def stops_until_asked(source, cause):
    before = source.ops("t")
    source.start()
    source.until(lambda: sum(cause in error for error in source.errors) > 1, repr(cause))
    assert f"millweir connector resnapshot FILE {source.name}" in source.errors[-1]
    assert source.ops("t") == before
    source.settings.request_snapshot(source.cluster, source.name)
    source.until_detail("following")
    source.database.execute("INSERT INTO t VALUES (100)")
    source.until_equal("t")


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("SELECT pg_drop_replication_slot('{}')", "is gone"),
        ("SELECT pg_replication_slot_advance('{}', pg_current_wal_lsn())", "was advanced"),
    ],
)
def test_a_slot_that_lacks_changes_stops_it(source, postgres, statement, cause):
    postgres.execute(TABLE)
    source.follow("t")
    source.pause()
    postgres.execute("DELETE FROM t WHERE id = 1")
    postgres.execute(statement.format(slot_of(source)))
    stops_until_asked(source, cause)


def test_a_slot_that_postgresql_gave_up_stops_it(source):
    with Postgres() as server:
        source.database = database = server.new_database()
        database.execute(TABLE)
        source.follow("t")
        source.pause()
        database.execute("ALTER SYSTEM SET max_slot_wal_keep_size = 0")
        database.execute("SELECT pg_reload_conf()")
        database.execute("DELETE FROM t WHERE id = 1")

        def is_given_up():
            database.execute("SELECT pg_current_xact_id(), pg_switch_wal()")
            database.execute("CHECKPOINT")
            return source.settings.slot_state(source.name).is_lost

        wait_until(is_given_up, "the slot to be given up")
        database.execute("ALTER SYSTEM RESET max_slot_wal_keep_size")
        database.execute("SELECT pg_reload_conf()")
        stops_until_asked(source, "fell behind max_slot_wal_keep_size")
        source.stop()


def test_another_database_stops_it(source, postgres):
    postgres.execute(TABLE)
    source.follow("t")
    source.pause()
    source.settings.drop_slot(source.name)
    source.database = postgres.server.new_database()
    source.database.execute(TABLE.replace("(2)", "(3)"))
    source.settings.url = source.database.url
    stops_until_asked(source, "another database")


def test_a_restored_database_stops_it_however_far_its_log_has_grown(source):
    grow = (
        "CREATE TABLE IF NOT EXISTS other (n int); INSERT INTO other SELECT generate_series(1, {})"
    )
    with Postgres() as server:
        source.database = database = server.new_database()
        database.execute(TABLE)
        source.follow("t")
        for id, rows_after in ((3, 0), (4, 50_000)):
            source.pause()
            server.back_up()
            source.follow()
            database.execute(grow.format(5000) + f"; INSERT INTO t VALUES ({id})")
            source.until_equal("t")
            source.pause()
            server.restore()
            database.execute(grow.format(rows_after) + f"; INSERT INTO t VALUES ({id}0)")
            stops_until_asked(source, "the database was restored")
            database.execute("DELETE FROM t WHERE id = 100")
        source.pause()
        server.back_up()
        server.restore(on_new_timeline=True)
        stops_until_asked(source, "it is on timeline 2")
        source.stop()


def test_a_ledger_that_was_restored_with_the_database_stops_it(source):
    with Postgres() as server:
        source.database = database = server.new_database()
        database.execute(TABLE)
        source.follow("t")
        source.pause()
        server.back_up()
        entries = records.latest_by_key(source.cluster, ledger.TOPIC).items()
        own = [Record(k.encode(), v) for k, v in entries if f"position/{source.name}/" in k]
        source.follow()
        database.execute("DELETE FROM t WHERE id = 1")
        source.until_equal("t")
        source.pause()
        server.restore()
        records.write(source.cluster, ledger.TOPIC, 0, own)
        stops_until_asked(source, f"{ledger.TOPIC} was restored")
        source.stop()


@pytest.mark.parametrize(
    "statement", ["DROP PUBLICATION {}", "ALTER PUBLICATION {} SET (publish = 'insert')"]
)
def test_a_publication_that_leaves_changes_out_is_repaired(source, postgres, statement):
    postgres.execute(TABLE)
    source.follow("t")
    postgres.execute(statement.format(slot_of(source)))
    for id in (1, 2):
        postgres.execute(f"DELETE FROM t WHERE id = {id}")
        source.until_equal("t")


def test_a_topic_that_is_deleted_gets_a_new_snapshot(source, postgres):
    postgres.execute(TABLE)
    source.follow("t")
    topics.delete(source.cluster, source.topic("t"))
    source.until_error("was deleted")
    source.until_equal("t")
    source.pause()
    topics.delete(source.cluster, source.topic("t"))
    source.broker.create_topic(source.topic("t"), partitions=2)
    source.start()
    source.until_equal("t")


def test_a_table_that_was_left_out_for_a_while_gets_a_new_snapshot(source, postgres):
    postgres.execute(TABLE + "; CREATE TABLE other (id int PRIMARY KEY)")
    source.follow("t", "other")
    source.pause()
    source.follow("other")
    postgres.execute("DELETE FROM t WHERE id = 1; INSERT INTO other VALUES (1)")
    source.until_equal("other")
    source.pause()
    source.start("t", "other")
    source.until_equal("t")


def test_a_position_that_damage_took_gets_new_snapshots_once(source, postgres):
    postgres.execute(TABLE)
    source.follow("t")
    source.pause()
    end = records.bounds(source.cluster, ledger.TOPIC)[0].stop
    note = json.dumps({"before_ms": 0, "lost": [end - 1, end]}).encode()
    key = (ledger.EXPIRED + source.name).encode()
    records.write(source.cluster, ledger.TOPIC, 0, [Record(key, note)])
    for _ in range(2):
        source.follow()
        source.pause()
    assert source.ops("t") == "rrtrr"


def test_a_new_source_on_an_old_topic_begins_a_higher_epoch(source, postgres):
    postgres.execute(TABLE)
    source.follow("t")
    postgres.execute("TRUNCATE t; TRUNCATE t; INSERT INTO t VALUES (3)")
    source.until_equal("t")
    source.pause()
    postgres.execute("UPDATE t SET id = 4")
    source.name = source.name[1:]
    source.start()
    source.until_equal("t")


def test_a_source_that_stored_a_version_1_position_goes_on_without_a_snapshot(source, postgres):
    slot, topic = slot_of(source), source.topic("t")
    postgres.execute("""
        CREATE TABLE t (id int PRIMARY KEY, n int, body text);
        CREATE TABLE altered (id int PRIMARY KEY);
        ALTER TABLE t ALTER body SET STORAGE EXTERNAL; INSERT INTO altered VALUES (1)
    """)
    postgres.execute(
        f"CREATE PUBLICATION {slot} FOR TABLE t, altered WITH (publish_via_partition_root)"
    )
    [(lsn,)] = postgres.execute(
        f"SELECT lsn - '0/0' FROM pg_create_logical_replication_slot('{slot}', 'pgoutput')"
    )
    postgres.execute("INSERT INTO t VALUES (1, 0, repeat('x', 9000))")  # which the snapshot has
    [(at, *oids)] = postgres.execute(
        "SELECT pg_current_wal_lsn() - '0/0', 't'::regclass::oid, 'altered'::regclass::oid"
    )
    for table, row in (("t", {"id": 1, "n": 0, "body": "x" * 9000}), ("altered", {"id": 1})):
        source.broker.create_topic(source.topic(table))
        value = {"before": None, "after": row, "source": {"lsn": int(at)}, "op": "r", "ts_ms": 0}
        records.write(
            source.cluster,
            source.topic(table),
            0,
            [Record(b'{"id":1}', json.dumps(value).encode())],
        )
    position = {"version": 1, "lsn": int(lsn), "snapshots": dict.fromkeys(oids, int(at))}
    ledger.ensure(source.cluster)
    entry = Record(f"position/{source.name}/log".encode(), json.dumps(position).encode())
    records.write(source.cluster, ledger.TOPIC, 0, [entry])
    postgres.execute(
        "UPDATE t SET n = 1; UPDATE t SET body = 'small'; ALTER TABLE altered ADD n int DEFAULT 1"
    )
    source.follow("t", "altered")
    source.until_equal("t")
    source.until_equal("altered")
    assert source.ops("t") == "ruu" and source.context.topics[0] == topic
    assert source.events("t")[1]["after"]["body"] == "x" * 9000


def test_the_slot_tells_its_lag_and_goes_with_its_publication(source, postgres):
    postgres.execute(TABLE)
    source.follow("t")
    with pytest.raises(MillweirError, match="is in use"):
        source.settings.drop_slot(source.name)
    with pytest.raises(MillweirError, match="has no table other; it has t"):
        source.settings.request_snapshot(source.cluster, source.name, ["other"])
    source.pause()
    postgres.execute("INSERT INTO t SELECT generate_series(3, 2000)")
    state = source.settings.slot_state(source.name)
    assert state.retained_bytes >= state.lag_bytes > 100_000
    source.start()
    wait_until(lambda: source.settings.slot_state(source.name).lag_bytes < 10_000, "it to catch up")
    source.pause()
    assert len(source.settings.drop_slot(source.name)) == 2
    assert source.settings.slot_state(source.name) is None
    assert postgres.execute("SELECT count(*) FROM pg_publication") == [(0,)]
