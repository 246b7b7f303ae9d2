import duckdb
import pyarrow as pa
import pytest

from millweir.formats.changes.far_years import in_any_year


@pytest.mark.parametrize(
    ("text", "kind", "in_duckdb"),
    [
        ("20245-02-28", pa.date32(), "DATE '20245-02-28'"),
        ("0001-02-29 BC", pa.date32(), "DATE '0001-02-29 (BC)'"),
        ("2024-02-29", pa.date32(), "DATE '2024-02-29'"),
        ("10000-01-01T01:02:03.5Z", pa.timestamp("us"), "TIMESTAMP '10000-01-01 01:02:03.5'"),
        (
            "0044-03-15 12:00:00+00 BC",
            pa.timestamp("us", "UTC"),
            "DATE '0044-03-15 (BC)' + TIME '12:00'",
        ),
    ],
)
def test_a_year_outside_1_to_9999_is_read(text, kind, in_duckdb):
    values, problems = in_any_year(pa.array([text, None]), kind)
    assert not problems
    assert duckdb.sql(f"SELECT epoch_us({in_duckdb}), NULL").fetchall()[0] == tuple(
        values.cast(pa.timestamp("us")).cast(pa.int64()).to_pylist()
    )


def test_what_no_table_holds_is_named_by_its_row():
    texts = pa.array([["2030-01-01", "infinity"], [], None, ["262143-01-01"]])
    _, problems = in_any_year(texts, pa.list_(pa.date32()))
    assert {at: str(why).split('"')[1] for at, why in problems.items()} == {
        0: "infinity",
        3: "262143-01-01",
    }
