"""A PostgreSQL table and its three copies, with PostgreSQL as the judge."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from millweir.connectors.sinks import backlog
from millweir.failure import MillweirError
from tests.connectors.postgres.test_values import ODD_DEFAULTS, TYPES, VALUES
from tests.support.sink_connector import KINDS
from tests.support.tables import table_of

pytestmark = pytest.mark.millweir_only


@pytest.fixture
def original(request):
    table = table_of("postgres", request)
    table.sql_name = "t"
    return table


@pytest.fixture
def copy_to(source, sink_to):
    def make(kind, **keys):
        sink = sink_to(kind, source.topic("t"), **keys)
        if kind == "postgres":
            sink.table.database = source.database.server.new_database()
            sink.keys["url"] = sink.table.database.url
        return sink

    return make


def until_equal(source, original, *sinks):
    """A source takes a moment to notice a change that its log does not show."""

    def is_equal(sink):
        sink.copy()
        return sink.table.exists() and (sink.table.rows(), [*sink.table.types()]) == expected

    expected = original.rows(), [*original.types()]
    for sink in sinks:
        source.until(lambda s=sink: is_equal(s), f"a copy in {sink.table.kind}")


def test_postgres_gets_the_very_types_and_every_edge_value(source, original, copy_to, postgres):
    columns = ", ".join(f"c{at} {kind}" for at, (kind, _, _) in enumerate(VALUES))
    custom = "CREATE TYPE span AS RANGE (subtype = float8);"
    postgres.execute(
        f"{TYPES} {custom} CREATE TABLE t (id int PRIMARY KEY, {columns}, s span_multirange)"
    )
    insert = f"INSERT INTO t VALUES (%s{', %s' * len(VALUES)}, '{{[1,2)}}')"
    postgres.execute(insert, [1, *(value for _, value, _ in VALUES)])
    source.follow("t")
    postgres.execute("ALTER TYPE mood ADD VALUE 'low' BEFORE 'so, so'")
    postgres.execute("INSERT INTO t (id) VALUES (2)")
    source.events("t", 2)
    sink = copy_to("postgres")
    target = sink.table.database
    for setting in ODD_DEFAULTS:
        target.execute(f"ALTER DATABASE {target.name} SET {setting}")
    sink.copy()
    target.execute(f"ALTER DATABASE {target.name} RESET ALL")
    query = "SELECT t::text FROM {} t ORDER BY id"
    assert target.execute(query.format(sink.table.sql_name)) == postgres.execute(query.format("t"))
    assert sink.table.types() == original.types()
    labels = "SELECT enum_range(NULL::mood)::text"
    source.until(
        lambda: sink.copy() or target.execute(labels) == postgres.execute(labels), "a label"
    )


def test_old_rows_without_a_key_go_after_their_composite_type_has_grown(source, copy_to, postgres):
    postgres.execute(
        "CREATE TYPE duo AS (n int, s text); CREATE TABLE t (one duo, many duo[]);"
        " ALTER TABLE t REPLICA IDENTITY FULL;"
        """ INSERT INTO t VALUES ((1, 'a,"b"\\'), ARRAY[(2, ',)'), NULL, (NULL, NULL)]::duo[])"""
    )
    source.follow("t")
    source.events("t", 1)
    sink = copy_to("postgres")
    sink.copy()
    for database in (postgres, sink.table.database):  # as another table's sink would
        database.execute("ALTER TYPE duo ADD ATTRIBUTE extra int")
    source.events("t", 3)
    sink.copy()
    query = "SELECT t::text FROM {} t"
    copied = sink.table.database.execute(query.format(sink.table.sql_name))
    assert copied == postgres.execute(query.format("t"))

    postgres.execute("UPDATE t SET one.extra = 7; ALTER TYPE duo DROP ATTRIBUTE s")
    source.until(lambda: source.ops("t").count("r") == 3, "a third snapshot")
    with pytest.raises(MillweirError, match="malformed record"):  # and 7 is not taken for s
        sink.copy()


def test_a_sink_in_its_sources_database_never_alters_the_sources_types(source, sink_to, postgres):
    postgres.execute(
        "CREATE TYPE size AS ENUM ('s', 'big'); CREATE TABLE t (id int PRIMARY KEY, v size);"
        " INSERT INTO t VALUES (1, 's')"
    )
    source.follow("t")
    source.events("t", 1)
    source.pause()
    postgres.execute("ALTER TYPE size RENAME VALUE 'big' TO 'l'")
    assert sink_to("postgres", source.topic("t")).rows() == [(1, "s")]
    assert postgres.execute("SELECT enum_range(NULL::size)::text") == [("{s,l}",)]


@pytest.mark.parametrize("kind", ["parquet", "delta"])
def test_a_lake_gets_types_from_the_catalog_and_text_for_what_has_none(
    source, copy_to, postgres, kind
):
    columns = {
        "smallint": ("-1", -1, "smallint"),
        "real": ("0.5", 0.5, "float"),
        "numeric(10,2)": ("9", Decimal("9.00"), "decimal(10,2)"),
        "numeric(2,-3)": ("12000", Decimal(12000), "decimal(5,0)"),
        "numeric": ("NaN", "NaN", "varchar"),
        "text": ("2020-01-01T10:00:00+02:00", "2020-01-01T10:00:00+02:00", "varchar"),
        "bigint": (None, None, "bigint"),
        "bytea[]": ('{"\\\\x01ff"}', [b"\x01\xff"], "blob[]"),
        "text[]": ("{a,NULL}", ["a", None], "varchar[]"),
        "date": ("9999-12-31", date.max, "date"),
        "timestamp": ("0001-01-01", datetime.min, "timestamp"),
        "timestamptz": ("2030-01-01 02:00+02", datetime(2030, 1, 1, tzinfo=UTC), None),
        "time": ("01:02", time(1, 2) if kind == "parquet" else "01:02:00.000000", None),
    }
    listed = ", ".join(f"c{at} {each}" for at, each in enumerate(columns))
    postgres.execute(f"CREATE TABLE t (id int PRIMARY KEY, {listed})")
    insert = f"INSERT INTO t VALUES (1{', %s' * len(columns)})"
    postgres.execute(insert, [sent for sent, _, _ in columns.values()])
    source.follow("t")
    source.events("t", 1)
    sink = copy_to(kind)
    assert sink.rows() == [(1, *(value for _, value, _ in columns.values()))]
    types = sink.table.types()
    for at, (_, _, expected) in enumerate(columns.values()):
        assert expected in (None, types[f"c{at}"])

    postgres.execute(
        "INSERT INTO t (id, c8, c9) VALUES (2, '{{a},{b}}', NULL), (3, NULL, 'infinity')"
    )
    source.events("t", 3)
    with pytest.raises(MillweirError, match=r"c8 is an array of several dimensions.*'s columns"):
        sink.copy()
    with pytest.raises(MillweirError, match='c9 is "infinity"'):
        sink.copy(columns={"c8": "string"})
    assert [row[9:11] for row in sink.rows(columns={"c8": "string", "c9": "string"})] == [
        ('["a",null]', "9999-12-31"),
        ('[["a"],["b"]]', None),
        (None, "infinity"),
    ]


@pytest.mark.parametrize("owns_table", [False, True])
def test_copies_follow_their_table_through_every_change_of_its_shape(
    source, original, copy_to, postgres, owns_table
):
    source.broker.create_topic(source.topic("t"), partitions=2)
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, a text, b text, gone int)")
    source.follow("t")
    kinds = KINDS if owns_table else ("iceberg", *KINDS)
    sinks = [copy_to(kind, owns_table=owns_table) for kind in kinds]
    for statements in (
        "",
        "INSERT INTO t SELECT n, 'a' || n, 'b' || n, n FROM generate_series(1, 9) n",
        "UPDATE t SET id = 20 WHERE id = 1; ALTER TABLE t RENAME a TO c;"
        " ALTER TABLE t RENAME b TO a;"
        " ALTER TABLE t DROP gone, ADD gone bool; INSERT INTO t VALUES (10, 'c', 'a', true)",
        "ALTER TABLE t ALTER gone TYPE int USING id * 2, ADD tenant text NOT NULL DEFAULT 'x'",
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, tenant);"
        " INSERT INTO t (id, tenant) VALUES (2, 'y')",
        "ALTER TABLE t DROP CONSTRAINT t_pkey, REPLICA IDENTITY FULL; INSERT INTO t TABLE t",
        "UPDATE t SET a = NULL WHERE id = 2; DELETE FROM t WHERE ctid = (SELECT min(ctid) FROM t)",
        "TRUNCATE t; INSERT INTO t (id) VALUES (7), (7)",
    ):
        if statements:
            postgres.execute(statements)
        until_equal(source, original, *sinks)
    assert sinks[-1].table.types() == original.types()
    late = copy_to("parquet", owns_table=owns_table)
    late.name, late.table.directory = f"late{late.name[7:]}", late.table.directory / "_late"
    late.keys["path"] = str(late.table.directory)
    until_equal(source, original, late)


def test_a_new_snapshot_removes_only_the_rows_that_vanished(
    source, original, copy_to, postgres, monkeypatch
):
    source.broker.create_topic(source.topic("t"), partitions=2)
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, email text)")
    postgres.execute("INSERT INTO t SELECT n, repeat('x', 999) || n FROM generate_series(1, 900) n")
    source.follow("t")
    sink = copy_to("postgres")
    until_equal(source, original, sink)
    target, name = sink.table.database, sink.table.sql_name
    target.execute(
        f"CREATE TABLE child (id int REFERENCES {name} ON DELETE CASCADE);"
        f" INSERT INTO {name} VALUES (0, 'of another writer'); INSERT INTO child VALUES (1), (900)"
    )
    postgres.execute(
        "CREATE TABLE new (LIKE t INCLUDING ALL); INSERT INTO new SELECT * FROM t WHERE id > 1;"
        " DROP TABLE t; ALTER TABLE new RENAME TO t"
    )
    monkeypatch.setattr(backlog, "MAX_BYTES", 1)
    expected = [(0, "of another writer"), *original.rows()]
    source.until(lambda: sink.rows() == expected, "the snapshot")
    assert target.execute("TABLE child") == [(900,)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_snapshot_mends_a_copy_without_a_key_that_lost_a_row(
    source, original, copy_to, postgres, kind
):
    postgres.execute("CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL")
    postgres.execute("INSERT INTO t VALUES (1), (2), (2)")
    source.follow("t")
    sink = copy_to(kind)
    until_equal(source, original, sink)
    if kind == "postgres":
        sink.table.database.execute(f"DELETE FROM {sink.table.sql_name} WHERE n = 1")
    elif kind == "delta":
        DeltaTable(sink.table.directory).delete("n = 1")
    else:
        [file] = sink.table.directory.glob("*.parquet")
        pq.write_table(pq.read_table(file, filters=[("n", "=", 2)]), file)
    postgres.execute("ALTER TABLE t ALTER n TYPE int USING n + 10")
    until_equal(source, original, sink)


def test_unique_values_swap_across_partitions_and_a_chosen_key_changes(
    source, original, copy_to, postgres
):
    source.broker.create_topic(source.topic("t"), partitions=3)
    create = "CREATE TABLE {} (id int PRIMARY KEY, email text UNIQUE)"
    postgres.execute(f"{create.format('t')}; ALTER TABLE t REPLICA IDENTITY FULL")
    postgres.execute("INSERT INTO t SELECT n, n FROM generate_series(1, 6) n")
    source.follow("t")
    same, by_email = copy_to("postgres"), copy_to("parquet", key=["email"])
    referred = f"CREATE TABLE child (id int REFERENCES {same.table.sql_name})"
    same.table.database.execute(f"{create.format(same.table.sql_name)}; {referred}")
    until_equal(source, original, same, by_email)
    moves = [(1, "free"), *((n, n - 1) for n in range(2, 7)), (1, 6)]
    postgres.execute(";".join(f"UPDATE t SET email = '{to}' WHERE id = {id}" for id, to in moves))
    until_equal(source, original, same, by_email)


def test_a_new_snapshot_makes_up_for_what_retention_took(
    source, original, copy_to, postgres, topics
):
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    source.follow("t")
    source.events("t", 2)
    topics.delete_before(source.topic("t"), 0, 1)
    sink = copy_to("parquet")
    with pytest.raises(MillweirError, match="have the source take a new snapshot"):
        sink.copy()
    source.settings.request_snapshot(source.cluster, source.name)
    source.events("t", 4)
    assert sink.rows(owns_table=True) == original.rows()

    postgres.execute("UPDATE t SET id = 3 WHERE id = 1")
    source.events("t", 6)
    topics.delete_before(source.topic("t"), 0, source.partitions("t")[0][-1].offset)
    with pytest.raises(MillweirError, match="deleted before they were read"):
        sink.copy()
    source.settings.request_snapshot(source.cluster, source.name)
    source.events("t", 4)
    assert sink.rows() == original.rows()
    topics.send(source.topic("t"), [{"op": "c", "source": {}, "after": {"id": 4}}])
    with pytest.raises(MillweirError, match="has no epoch"):
        sink.copy()


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_parquet_takes_an_array_of_uuids_from_an_empty_table_on(source, copy_to, postgres, key):
    postgres.execute(
        f"CREATE TABLE t (id int {key}, ids uuid[]); ALTER TABLE t REPLICA IDENTITY FULL"
    )
    source.follow("t")
    sink = copy_to("parquet")
    assert sink.rows() == []
    postgres.execute(
        "INSERT INTO t VALUES (1, '{}'); TRUNCATE t; INSERT INTO t VALUES (2, '{NULL}')"
    )
    source.events("t", 3)
    assert sink.rows() == [(2, [None])]
