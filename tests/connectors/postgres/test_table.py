"""Changes that the log does not show are repaired, and those that it shows cost no snapshot."""

# ruff: noqa: E501
import json

import pytest

from millweir.schemas.captured import SNAPSHOT_END_HEADER

PLAIN = """
    CREATE TABLE {0} (id int PRIMARY KEY, n int NOT NULL, s varchar(5));
    INSERT INTO {0} VALUES (1, 1, 'a'), (2, 2, 'b');
"""
PARTED = """
    CREATE TABLE {0} (id int PRIMARY KEY, n int, s text) PARTITION BY RANGE (id);
    CREATE TABLE {0}_1 PARTITION OF {0} FOR VALUES FROM (1) TO (2);
    CREATE TABLE {0}_2 PARTITION OF {0} FOR VALUES FROM (2) TO (3);
    INSERT INTO {0} VALUES (1, 1, 'a'), (2, 2, 'b');
"""
ENUM = "CREATE TYPE {0}_e AS ENUM ('a', 'b');" + PLAIN.replace("varchar(5)", "{0}_e")
NEW_PARTITION = "CREATE TABLE {0}_3 PARTITION OF {0} FOR VALUES FROM (3) TO (4);"
ATTACH = "ALTER TABLE {0} ATTACH PARTITION {0}_3 FOR VALUES FROM (3) TO (4);"
UNLOGGED = {
    "rewritten": (PLAIN, "ALTER TABLE {0} ALTER n TYPE int USING n * 100"),
    "retyped": (PLAIN, "UPDATE {0} SET n = 3; ALTER TABLE {0} ALTER n TYPE text; UPDATE {0} SET s = ''"),
    "refilled": (PLAIN, "TRUNCATE {0}; INSERT INTO {0} VALUES (5, 5); ALTER TABLE {0} ALTER n TYPE int USING 0"),
    "defaulted": (PLAIN, "ALTER TABLE {0} ADD b bool DEFAULT true"),
    "numbered": (PLAIN, "ALTER TABLE {0} ADD b serial"),
    "generated": (PLAIN, "ALTER TABLE {0} ADD b int GENERATED ALWAYS AS (n + 1) STORED"),
    "readded": (PLAIN, "ALTER TABLE {0} DROP s; ALTER TABLE {0} ADD s varchar(5)"),
    "rekeyed": (PLAIN, "ALTER TABLE {0} DROP CONSTRAINT {0}_pkey, ADD PRIMARY KEY (n, id); INSERT INTO {0} VALUES (1, 7)"),
    "unkeyed": (PLAIN, "ALTER TABLE {0} DROP CONSTRAINT {0}_pkey, REPLICA IDENTITY FULL; INSERT INTO {0} SELECT * FROM {0}"),
    "key_renamed": (PLAIN, "ALTER TABLE {0} RENAME id TO nr; UPDATE {0} SET n = 5"),
    "swapped": (PLAIN, "DROP TABLE {0}; CREATE TABLE {0} (x int PRIMARY KEY); INSERT INTO {0} VALUES (9)"),
    "unpublished": (PLAIN, "ALTER PUBLICATION {1} DROP TABLE {0}; DELETE FROM {0} WHERE id = 1; ALTER PUBLICATION {1} ADD TABLE {0}"),
    "narrowed": (PLAIN, "UPDATE {0} SET s = 'abcde'; ALTER TABLE {0} ALTER s TYPE varchar(1) USING 'x'"),
    "relabelled": (ENUM, "ALTER TYPE {0}_e RENAME VALUE 'a' TO 'z'"),
    "part_truncated": (PARTED, "TRUNCATE {0}_1"),
    "part_dropped": (PARTED, "DROP TABLE {0}_1"),
    "part_defaulted": (PARTED, "ALTER TABLE {0} ADD b int DEFAULT 7"),
    "part_attached": (PARTED, "CREATE TABLE {0}_3 (LIKE {0}); INSERT INTO {0}_3 VALUES (3);" + ATTACH),
    "part_away": (PARTED, "ALTER TABLE {0} DETACH PARTITION {0}_1; UPDATE {0}_1 SET n = 8; ALTER TABLE {0} ATTACH PARTITION {0}_1 FOR VALUES FROM (1) TO (2)"),
    "part_passing": (PARTED, NEW_PARTITION + "INSERT INTO {0} VALUES (3); UPDATE {0} SET n = 0; DROP TABLE {0}_3"),
}  # fmt: skip
LOGGED = {
    "added": (PLAIN, "ALTER TABLE {0} ADD a int; UPDATE {0} SET a = 1; ALTER TABLE {0} ADD b int"),
    "dropped": (PLAIN, "ALTER TABLE {0} DROP n; UPDATE {0} SET s = 'c'; ALTER TABLE {0} DROP s"),
    "renamed": (PLAIN, "ALTER TABLE {0} RENAME n TO m; UPDATE {0} SET m = 3; ALTER TABLE {0} RENAME m TO k"),
    "widened": (PLAIN, "ALTER TABLE {0} ALTER s TYPE text, ALTER n DROP NOT NULL"),
    "clustered": (PLAIN, "CLUSTER {0} USING {0}_pkey"),
    "truncated": (PLAIN, "TRUNCATE {0}; INSERT INTO {0} VALUES (3, 3)"),
    "emptied": (PLAIN, "ALTER TABLE {0} ADD a int; COMMIT; TRUNCATE {0}"),
    "part_emptied": (PARTED, "TRUNCATE {0}; INSERT INTO {0} VALUES (1)"),
    "labelled": (ENUM, "ALTER TYPE {0}_e ADD VALUE 'c'"),
    "part_created": (PARTED, NEW_PARTITION + "INSERT INTO {0} VALUES (3)"),
    "part_empty": (PARTED, "CREATE TABLE {0}_3 (LIKE {0});" + ATTACH),
}  # fmt: skip


def alter(source, cases, is_stopped):
    for table, (create, _) in cases.items():
        source.database.execute(create.format(table))
    source.follow(*cases)
    if is_stopped:
        source.pause()
    for table, (_, change) in cases.items():
        source.database.execute(change.format(table, "millweir_" + source.name.replace("-", "_")))
    if is_stopped:
        source.start()


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_change_that_the_log_does_not_show_gets_a_new_snapshot(source, is_stopped):
    alter(source, UNLOGGED, is_stopped)
    for table in UNLOGGED:
        source.until_equal(table)
        assert "t" in source.ops(table), table
    assert "c" not in source.ops("unkeyed")
    for record in source.partitions("narrowed")[0]:
        if b"abcde" in (record.value or b""):
            assert source.described(record).columns[2].type.modifiers == (5,)


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_change_that_leaves_the_rows_alone_gets_none(source, postgres, is_stopped):
    alter(source, LOGGED, is_stopped)
    for table in LOGGED:
        postgres.execute(f"UPDATE {table} SET id = id")
    for table in LOGGED:
        source.until_equal(table)
    source.pause()
    source.follow()
    assert {table: source.ops(table).count("r") for table in LOGGED} == dict.fromkeys(LOGGED, 2)
    ids = {
        table: [
            {each.name: each.id for each in source.described(record).columns}
            for record in source.partitions(table)[0][::2]
        ]
        for table in ("dropped", "renamed")
    }
    assert ids["dropped"] == [{"id": 1, "n": 2, "s": 3}, {"id": 1, "s": 3}, {"id": 1}]
    assert ids["renamed"] == [{"id": 1, name: 2, "s": 3} for name in "nmk"]


def test_a_new_snapshot_has_a_truncation_and_an_end_in_each_partition(source, postgres):
    source.broker.create_topic(source.topic("t"), partitions=3)
    postgres.execute(PLAIN.format("t") + PLAIN.format("other"))
    source.follow("t", "other")
    source.settings.request_snapshot(source.cluster, source.name, ["public.t"])
    source.until(lambda: all(p and not p[-1].value for p in source.partitions("t")), "the ends")
    for records in source.partitions("t"):
        [start] = [json.loads(each.value) for each in records if each.key is None]
        assert (start["op"], start["source"]["snapshot"]) == ("t", "true")
        assert records[-1].key == b'{"id":null}'
        assert dict(records[-1].headers)[SNAPSHOT_END_HEADER] == b"3"
    source.until_equal("t")
    source.pause()
    source.follow()
    assert (sorted(source.ops("t")), source.ops("other")) == (list("rrrrttt"), "rr")


def test_changes_from_before_an_unlogged_one_are_still_sent(source, postgres):
    postgres.execute(PLAIN.format("t"))
    source.follow("t")
    source.pause()
    postgres.execute("INSERT INTO t VALUES (3, 3); DELETE FROM t WHERE id = 3")
    postgres.execute("ALTER TABLE t ALTER n TYPE text")
    source.start()
    assert source.ops("t", 7) == "rrcdtrr"


@pytest.mark.parametrize(
    ("create", "advice"),
    [
        ("CREATE TABLE t (n int)", "ALTER TABLE t REPLICA IDENTITY FULL"),
        (
            """CREATE TABLE t (n int) PARTITION BY LIST (n); ALTER TABLE t REPLICA IDENTITY FULL;
            CREATE TABLE part PARTITION OF t DEFAULT""",
            "ALTER TABLE part REPLICA IDENTITY FULL",
        ),
        ("CREATE UNLOGGED TABLE t (n int PRIMARY KEY)", "ALTER TABLE t SET LOGGED"),
    ],
)
def test_an_unfit_table_is_refused_before_its_users_updates_break(source, postgres, create, advice):
    postgres.execute(f"{create}; INSERT INTO t VALUES (1)")
    source.start("t")
    source.until_error(advice)
    postgres.execute(f"UPDATE t SET n = 2; {advice}")
    source.until_detail("following")
    postgres.execute("UPDATE t SET n = 3")
    source.until_equal("t")
    assert source.events("t")[0]["after"] == {"n": 2}


def test_a_generated_column_cannot_identify_a_row(source, postgres):
    postgres.execute(
        "CREATE TABLE t (n int, twice int GENERATED ALWAYS AS (2 * n) STORED PRIMARY KEY)"
    )
    source.start("t")
    source.until_error("has the generated column twice")
    assert postgres.execute("SELECT count(*) FROM pg_publication") == [(0,)]


def test_a_table_that_loses_its_key_leaves_the_publication_so_that_updates_work(source, postgres):
    postgres.execute(PLAIN.format("t"))
    source.follow("t")
    postgres.execute("ALTER TABLE t DROP CONSTRAINT t_pkey")
    source.until_error("has no primary key")
    postgres.execute("UPDATE t SET id = 1, n = 1, s = 'a'; ALTER TABLE t REPLICA IDENTITY FULL")
    source.until_equal("t")


def test_tables_whose_names_differ_only_in_odd_characters_get_topics_of_their_own(source, postgres):
    tables = ["订单", "用户", '"a b"', '"a.b"', "a_b"]
    for number, table in enumerate(tables):
        postgres.execute(
            f"CREATE TABLE {table} (id int PRIMARY KEY); INSERT INTO {table} VALUES ({number})"
        )
    source.follow(*tables)
    named = [topic.removeprefix(source.topic("")) for topic in source.context.topics]
    assert (named[0], named[3]) == ("__", "a.b")
    source.pause()
    source.follow(*reversed(tables))
    assert [source.replay(name) for name in named] == [[{"id": n}] for n in range(5)]
    assert [source.ops(name) for name in named] == ["r"] * 5
