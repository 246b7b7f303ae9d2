"""What a PostgreSQL table's own rules ask of a sink."""

from datetime import timedelta

import pyarrow as pa
import pytest

from millweir.failure import MillweirError
from millweir.formats.changes.source_type import with_source_type
from millweir.schemas.captured import Type
from millweir.tables.address import TableAddress
from millweir.tables.kinds import table_sink
from millweir.tables.postgres.marks import Marks
from millweir.tables.sink import Batch, RowsRefused
from millweir.tables.spec import TableSpec
from tests.support.tables import NUMBERS, table_of

EMAILS = TableSpec(pa.schema({"id": pa.int64(), "email": pa.string()}), ("id",), "gone")


@pytest.fixture
def table(request):
    table = table_of("postgres", request)
    table.options["table"] = table.sql_name = "t"
    return table


def write(table, spec, *rows):
    table.change(Batch("once", None), spec, rows)


def test_unique_values_swap_and_the_tables_own_columns_stay(table):
    table.database.execute("CREATE TABLE t (id int PRIMARY KEY, email text UNIQUE, own serial)")
    write(table, EMAILS, (1, "a", False), (2, "b", False), (3, "c", False))
    write(table, EMAILS, (1, "b", False), (2, "c", False), (3, None, True), (4, "a", False))
    assert table.rows() == [(1, "b", 1), (2, "c", 2), (4, "a", 4)]


def test_a_swap_deletes_no_row_that_another_refers_to(table):
    table.database.execute(
        "CREATE TABLE t (id int PRIMARY KEY, email text UNIQUE); INSERT INTO t VALUES (1, 'a'),"
        " (2, 'b'); CREATE TABLE child (id int REFERENCES t ON DELETE CASCADE);"
        " INSERT INTO child VALUES (1)"
    )
    write(table, EMAILS, (1, "for now", False), (2, "a", False), (1, "b", False))
    assert table.rows() == [(1, "b"), (2, "a")]
    assert table.database.execute("TABLE child") == [(1,)]


def test_domains_generated_and_identity_columns_and_a_deferrable_key(table):
    table.database.execute(
        "CREATE TYPE color AS ENUM ('red', 'blue'); CREATE DOMAIN id AS color;"
        " CREATE DOMAIN email AS varchar(3) NOT NULL; CREATE TABLE t (id id PRIMARY KEY DEFERRABLE,"
        " email email, size int GENERATED ALWAYS AS (length(email)) STORED,"
        " n int GENERATED ALWAYS AS IDENTITY)"
    )
    columns = {"id": pa.string(), "email": pa.string(), "size": pa.int32(), "n": pa.int32()}
    spec = TableSpec(pa.schema(columns), ("id",), "gone")
    write(table, spec, ("red", "a", 1, 7, False), ("blue", "b", 1, 8, False))
    write(table, spec, ("red", "aa", 2, 7, False), ("blue", None, None, None, True))
    assert table.rows() == [("red", "aa", 2, 7)]
    write(table, spec, ("red", "aa", 2, 9, False))
    assert table.rows() == [("red", "aa", 2, 9)]
    with pytest.raises(RowsRefused, match="too long"):
        write(table, spec, ("red", "long", 4, 9, False))


def test_each_refused_row_is_named_and_nothing_is_written(table):
    table.database.execute(
        "CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent SELECT generate_series(1, 8);"
        " CREATE TABLE t (id smallint PRIMARY KEY REFERENCES parent DEFERRABLE,"
        " email text NOT NULL UNIQUE CHECK (email <> ''))"
    )
    rows = [(1, "a"), (2, "\0"), (2**20, "b"), (3, None), (4, "a"), (5, ""), (9, "c"), (6, "d")]
    sink = table_sink(TableAddress(table.database.url, "t"), TableSpec(EMAILS.columns, ("id",)))
    found = sink.refused(pa.record_batch(list(zip(*rows, strict=True)), schema=EMAILS.columns))
    causes = ["0x00", "field id", "not-null", "unique", "check", "foreign key"]
    assert sorted(found) == [1, 2, 3, 4, 5, 6]
    assert [cause for at, cause in enumerate(causes, 1) if cause not in found[at]] == []
    assert table.rows() == []


def test_a_key_that_is_equal_and_spelled_otherwise_takes_the_new_spelling(table):
    table.database.execute("CREATE TABLE t (id numeric PRIMARY KEY)")
    spec = TableSpec(pa.schema({"id": pa.string()}), ("id",), "gone")
    write(table, spec, ("1.0", False))
    write(table, spec, ("1.0", True), ("1.00", False))
    assert table.database.execute("SELECT id::text FROM t") == [("1.00",)]


def test_a_type_that_a_person_chose_is_not_widened(table):
    table.database.execute("CREATE TABLE t (id smallint, email varchar(9))")
    write(table, TableSpec(EMAILS.columns), (1, "a"))
    assert table.types() == {"id": "smallint", "email": "character varying(9)"}


def test_text_and_lists_are_read_by_the_columns_types(table):
    table.database.execute(
        "CREATE TABLE t (at timestamp, took interval[], data bytea[], doc jsonb)"
    )
    kinds = [pa.duration("ms"), pa.list_(pa.binary()), pa.float64()]
    columns = pa.schema(
        zip(("at", "took", "data", "doc"), [pa.string(), *map(pa.list_, kinds)], strict=True)
    )
    spans = [timedelta(0), timedelta(milliseconds=-1), None, timedelta(days=2)]
    row = "2030-07-01T12:00:00.123456000+02:00", spans, [[b"\1"], [None]], [float("nan")]
    write(table, TableSpec(columns), row)
    assert table.database.execute("SELECT at::text, took, data::text, doc FROM t") == [
        ("2030-07-01 10:00:00.123456", spans, '{{"\\\\x01"},{NULL}}', ["NaN"])
    ]


@pytest.mark.parametrize(
    "sql", ["int); DROP TABLE other; --", "int -- x", "int NOT NULL", "citext"]
)
def test_a_type_that_a_record_names_is_a_known_type_or_becomes_text(table, sql):
    field = with_source_type(pa.field("a", pa.string()), Type("base", "public", "x", sql))
    write(table, TableSpec(pa.schema([field])), ("1",))
    assert table.types() == {"a": "text"}


def test_a_types_name_from_a_record_is_not_run_nor_long_pondered(table):
    name = "x" * 60 + '"a""b""c"' * 30 + "); DROP TABLE t; --"
    field = with_source_type(pa.field("v", pa.string()), Type("base", "public", "x", name))
    write(table, TableSpec(pa.schema([field])), ("a",))
    assert (table.types(), table.rows()) == ({"v": "text"}, [("a",)])


def test_a_policy_refuses_a_row_and_a_missing_privilege_does_not(table):
    role = f"writer_{table.database.name}"
    table.database.execute(f"""
        CREATE ROLE {role} LOGIN; GRANT ALL ON SCHEMA public TO {role};
        CREATE TABLE t (id bigint PRIMARY KEY, email text); GRANT ALL ON t TO {role};
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id < 2)
    """)
    sink = table_sink(
        TableAddress(table.database.url.replace("postgres@", f"{role}@"), "t"), EMAILS
    )
    rows = pa.record_batch({"id": [1, 2], "email": ["a", "b"], "gone": [False, False]})
    [(position, cause)] = sink.refused(rows).items()
    assert position == 1
    assert "row-level security" in cause
    table.database.execute(f"REVOKE INSERT ON t FROM {role}")
    with pytest.raises(MillweirError, match="permission denied"):
        sink.refused(rows)


def test_a_commit_while_the_marks_are_read_is_not_taken_for_a_restore(table, monkeypatch):
    def commit_first(*arguments):
        monkeypatch.undo()
        table.write(1, [(2,)])
        return Marks._checked(*arguments)

    table.write(0, [(1,)])
    monkeypatch.setattr(Marks, "_checked", commit_first)
    assert table.sink(NUMBERS).marks("query")["query"].number == 0
