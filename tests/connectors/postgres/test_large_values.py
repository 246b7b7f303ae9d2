"""Large values that the log leaves out, large rows and large transactions."""

import pytest

from millweir.client.admin.topic_admin import topic_admin
from millweir.connectors.postgres import large_values
from millweir.connectors.postgres.output import Output
from millweir.connectors.postgres.writer import TableWriter
from millweir.failure import MillweirError
from millweir.schemas.captured import UNAVAILABLE

OLD, NEW = "o" * 9000, "n" * 9000


@pytest.fixture
def stopped(source, postgres):
    """A source that has sent one row with a large value."""
    source.broker.create_topic(source.topic("t"), partitions=2)
    postgres.execute(f"""
        CREATE TABLE t (id int PRIMARY KEY, n int, body text);
        ALTER TABLE t ALTER body SET STORAGE EXTERNAL; INSERT INTO t VALUES (1, 0, '{OLD}')
    """)
    source.follow("t")
    source.pause()
    return source


def bodies(source, count):
    events = sorted(source.events("t", count), key=lambda event: event["source"].get("serial", 0))
    return [[*event["after"].values()][2] for event in events if event["after"]]


@pytest.mark.parametrize(
    ("later", "then"),
    [
        (f"UPDATE t SET body = '{NEW}'; UPDATE t SET n = 3", [NEW, NEW]),
        ("UPDATE t SET body = NULL", [None]),
        ("UPDATE t SET id = 2; DELETE FROM t", [OLD]),
        ("ALTER TABLE t RENAME body TO text; UPDATE t SET n = 3; DELETE FROM t", [OLD]),
        ("ALTER TABLE t DROP body", []),
    ],
)
def test_an_untouched_value_is_the_one_as_of_its_change(stopped, postgres, later, then):
    postgres.execute("UPDATE t SET n = 1")
    postgres.execute(f"UPDATE t SET n = 2; {later}")
    stopped.start()
    assert bodies(stopped, 3 + len(then)) == [OLD, OLD, OLD, *then]


def test_values_of_every_form_are_found_in_the_topic_across_batches(source, postgres, monkeypatch):
    monkeypatch.setattr(large_values, "_MAX_PART_ROWS", 7)
    postgres.execute("""
        CREATE TABLE t (id int PRIMARY KEY, n int, b bytea, f float8[], s text[]);
        ALTER TABLE t ALTER b SET STORAGE EXTERNAL, ALTER f SET STORAGE EXTERNAL,
            ALTER s SET STORAGE EXTERNAL;
        INSERT INTO t SELECT n, 0, repeat(n::text, 3000)::bytea,
            array_fill(1e20, '{300}') || 'NaN'::numeric,
            array_fill('"\\' || n, '{20,20}') FROM generate_series(1, 20) n;
        INSERT INTO t SELECT generate_series(100, 2000)
    """)
    source.follow("t")
    source.pause()
    for statement in ("UPDATE t SET n = 1 WHERE id < 100",) * 2 + ("DELETE FROM t WHERE id < 100",):
        postgres.execute(statement)
    source.start()
    events = source.events("t", 1921 + 60)
    first = [event["after"] | {"n": 1} for event in events[:20]]
    assert [event["after"] for event in events if event["op"] == "u"] == first * 2


def test_without_the_topics_records_a_value_is_never_a_later_one(stopped, postgres, monkeypatch):
    monkeypatch.setattr(TableWriter, "latest", lambda *_: ())
    for change in ("n = 1", f"body = '{NEW}'"):
        postgres.execute(f"UPDATE t SET {change}")
    stopped.start()
    assert bodies(stopped, 3) == [OLD, UNAVAILABLE, NEW]
    assert [event["source"].get("unavailable") for event in stopped.events("t")] == [
        None,
        ["body"],
        None,
    ]
    postgres.execute("UPDATE t SET n = 2")
    assert bodies(stopped, 4)[3] == NEW, "the table has this very row"
    # A subtransaction's row can't be told for this change's, and no other change follows.
    postgres.execute("BEGIN; SAVEPOINT s; UPDATE t SET n = 3; COMMIT")
    stopped.until_equal("t")


def test_a_row_of_several_megabytes_is_delivered(source, postgres):
    postgres.execute(
        "CREATE TABLE t (id int PRIMARY KEY, body text); "
        "INSERT INTO t VALUES (1, repeat('x', 3000000))"
    )
    source.follow("t")
    postgres.execute("INSERT INTO t VALUES (2, 'a'), (3, repeat('\"', 2000000)), (4, 'b')")
    source.until_equal("t")


@pytest.mark.parametrize("codec", ["none", "lz4"])
def test_a_row_above_the_topics_own_limit_is_named_and_waits(source, postgres, codec):
    source.client = {"compression.type": codec}
    source.broker.create_topic(source.topic("t"))
    topic_admin(source.cluster).alter(source.topic("t"), {"max.message.bytes": "20000"})
    postgres.execute(
        "CREATE TABLE t (id int PRIMARY KEY, body text); "
        "INSERT INTO t SELECT generate_series(10, 500)"
    )
    source.follow("t")
    postgres.execute(
        "INSERT INTO t SELECT 1, string_agg(md5(n::text), '') FROM generate_series(1, 2000) n"
    )
    source.until_error('the row with the key {"id":1} needs a record of')
    topic_admin(source.cluster).alter(source.topic("t"), {"max.message.bytes": "200000"})
    source.until_equal("t")


def test_a_transaction_too_long_for_kafkas_is_sent_in_several_and_resumed(
    source, postgres, monkeypatch
):
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY)")
    source.follow("t")
    source.pause()
    postgres.execute(
        "INSERT INTO t SELECT generate_series(1, 8000); TRUNCATE t; "
        "INSERT INTO t SELECT generate_series(1, 12000)"
    )
    commit, sizes = Output.commit, []

    def failing(self, entries):
        if self.uncommitted:
            sizes.append(self.uncommitted)
            if len(sizes) in (2, 6):
                raise MillweirError("a crash")
        return commit(self, entries)

    monkeypatch.setattr(Output, "commit", failing)
    monkeypatch.setattr(Output, "age_s", 1000)
    source.start()
    source.until_equal("t")
    assert source.ops("t") == "c" * 8000 + "t" + "c" * 12000
    assert source.errors.count("a crash") == 2 and max(sizes) < 8000
