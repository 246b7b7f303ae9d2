"""The comparison finds the smallest differences."""

import pytest

from tests.system.copies import comparison


@pytest.mark.parametrize(
    ("source", "copy"),
    [
        ("(1), (1), (2)", "(1), (2), (2)"),
        ("(1)", "(1::int8)"),
        ("(1.0)", "(1.00)"),
        ("(0::float8)", "('-0'::float8)"),
        ("(0.3::float8)", "(0.1::float8 + 0.2)"),
        ("('')", "(NULL)"),
        ("('a '::bpchar)", "('a'::bpchar)"),
        ("(interval '1 day')", "(interval '24 hours')"),
        ("('[0:0]={1}'::int4[])", "('{1}'::int4[])"),
    ],
)
def test_tables_that_are_nearly_equal_differ(postgres_server, source, copy):
    with comparison.connect(postgres_server.url()) as database:
        database.execute(f"CREATE TEMPORARY TABLE source AS VALUES {source}")
        database.execute(f"CREATE TEMPORARY TABLE copy AS VALUES {copy}")
        wanted = comparison.expected(database, "source", "postgres")
        assert comparison.difference(wanted, comparison.in_postgres(database, "source")) is None
        assert comparison.difference(wanted, comparison.in_postgres(database, "copy"))
