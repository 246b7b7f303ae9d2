"""A table follows its writer's columns, and stops where that would change a value."""

from datetime import UTC, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from millweir.failure import MillweirError
from millweir.tables.sink import Batch
from millweir.tables.spec import Alteration, TableSpec

LAKES = pytest.mark.parametrize("table", ["parquet", "delta"], indirect=True)


def spec(key=(), alteration=Alteration(), **columns):  # noqa: B008
    return TableSpec(pa.schema(columns), key, alteration=alteration)


@pytest.mark.parametrize("key", ["", "id"])
def test_a_new_field_is_a_column_and_a_wider_type_widens_one(table, key):
    narrow = pa.schema({"id": pa.int32(), "price": pa.decimal128(4, 1)})
    wide = pa.schema({"note": pa.string(), "id": pa.int64(), "price": pa.decimal128(9, 3)})
    table.write(0, [(1, Decimal("0.5"))], schema=narrow, key=key)
    table.write(1, [("new", 2**40, Decimal("1.234"))], schema=wide, key=key)
    table.write(2, [(3, None)], schema=narrow, key=key)
    assert table.rows() == [
        (1, Decimal("0.5"), None),
        (3, None, None),
        (2**40, Decimal("1.234"), "new"),
    ]
    assert table.types()["id"] == "bigint"
    assert table.types()["price"].endswith("(9,3)")


def test_a_column_that_the_rows_lack_keeps_its_value_in_an_upsert(table):
    table.write(
        0,
        [(1, "a", "x")],
        schema=pa.schema(dict.fromkeys("ab", pa.string())).insert(0, pa.field("n", pa.int64())),
        key="n",
    )
    fewer = pa.schema({"n": pa.int64(), "b": pa.string()})
    table.write(1, [(2, "z"), (1, "y")], schema=fewer, key="n")
    assert table.rows() == [(1, "a", "y"), (2, None, "z")]


def test_without_merge_schema_a_new_field_is_refused(table):
    table.write(0, [(1,)])
    more = pa.schema({"n": pa.int64(), "m": pa.int64()})
    with pytest.raises(MillweirError, match="has no column m"):
        table.write(1, [(2, 2)], schema=more, mergeSchema="false")
    assert table.rows() == [(1,)]


def test_renames_and_drops_are_followed_once_though_the_batch_comes_twice(table):
    text = pa.string()
    table.change(Batch("w", 0), spec(("id",), id=text, a=text, b=text, c=text), [tuple("1abc")])
    altered = Alteration({"a": "b", "b": "a"}, frozenset("c"))
    for _ in range(2):
        swapped = spec(("id",), altered, id=text, b=text, a=text, c=pa.int64())
        table.change(Batch("w", 1), swapped, [("2", "A", "B", 7)])
    assert list(table.types()) == ["id", "b", "a", "c"]
    assert table.rows() == [("1", "a", "b", None), ("2", "A", "B", 7)]


def test_a_rename_does_not_take_the_place_of_another_column(table):
    table.change(Batch("w", 0), spec(a=pa.string(), b=pa.string()), [("a", "b")])
    with pytest.raises(MillweirError, match="has another of that name"):
        table.change(Batch("w", 1), spec((), Alteration({"a": "b"}), b=pa.string()))
    assert table.rows() == [("a", "b")]


def test_a_number_that_a_double_would_round_stops_the_widening(table):
    table.write(0, [(2**53 + 1,)])
    with pytest.raises(MillweirError, match="9007199254740993"):
        table.write(1, [(0.5,)], schema=pa.schema({"n": pa.float64()}))
    assert table.rows() == [(2**53 + 1,)]


@LAKES
def test_a_type_that_is_no_wider_is_refused(table):
    table.write(0, [(1,)])
    with pytest.raises(MillweirError, match="has n as int64, and the rows have it as string"):
        table.write(1, [("1",)], schema=pa.schema({"n": pa.string()}))


@LAKES
def test_a_struct_gains_fields_at_any_depth(table):
    def lines(**fields):
        return pa.schema({"n": pa.int64(), "lines": pa.list_(pa.struct(fields))})

    table.write(0, [(1, [{"a": 1}])], schema=lines(a=pa.int32()))
    table.write(1, [(2, [{"b": "x", "a": 2**40}])], schema=lines(b=pa.string(), a=pa.int64()))
    assert table.rows() == [(1, [{"a": 1, "b": None}]), (2, [{"a": 2**40, "b": "x"}])]


@pytest.mark.parametrize("table", ["parquet"], indirect=True)
def test_a_users_own_file_is_not_given_a_column(table):
    table.write(0, [(1,)])
    pq.write_table(pa.table({"n": [2]}), table.directory / "mine.parquet")
    with pytest.raises(MillweirError, match=r"mine\.parquet has no column m"):
        table.write(1, [(3, 3)], schema=pa.schema({"n": pa.int64(), "m": pa.int64()}))


def test_the_types_of_schemas_arrive_exactly(table):
    values = {
        pa.uuid(): UUID(int=5),
        pa.uint64(): 2**64 - 1,
        pa.time64("us"): time(1, 2, 3, 4),
        pa.timestamp("ms", "UTC"): datetime(9999, 12, 31, tzinfo=UTC),
        pa.dictionary(pa.int32(), pa.string()): "red",
        pa.binary(2): b"\0\1",
    }
    schema = pa.schema({f"c{n}": kind for n, kind in enumerate(values)})
    for number in range(2):
        table.write(number, [tuple(values.values())], schema=schema, key="c0")
    [row] = table.rows()
    assert list(map(str, row)) == list(map(str, values.values()))
