"""Columns and objects as Avro values: nothing is changed to fit, and a misfit names its field."""

import json
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from millweir.failure import MillweirError
from millweir.formats.avro.codec import AvroCodec
from millweir.formats.value_format import BadValue
from millweir.schemas.language import parse
from millweir.schemas.schema import Linked
from tests.support.avro import array, decimal, enum, fixed, linked, logical, mapping, record
from tests.support.avro_generator import read, written

ID = UUID(int=7)
MILLIS = logical("long", "timestamp-millis")
LOCAL = logical("long", "local-timestamp-micros")
NOON = datetime(2030, 1, 31, 12, tzinfo=UTC)


def encoded(schema, **columns):
    values, problems = AvroCodec(linked(schema)).encode_rows(pa.record_batch(columns), prefix=b"id")
    values.validate(full=True)
    assert all(value is None or value.startswith(b"id") for value in values.to_pylist())
    return [value and read(value[2:], schema) for value in values.to_pylist()], problems


@pytest.mark.parametrize(
    ("kind", "column", "value", "problem"),
    [
        ("int", [1, 2**31], 1, "is 2147483648, which does not fit"),
        ("int", [1, None], 1, "is null, which its schema does not allow"),
        ("long", pa.array([1, 2**63], "uint64"), 1, "does not fit"),
        ("float", [0.5, 0.123456789], 0.5, "does not fit"),
        ("null", [None, 1], None, "does not fit"),
        (decimal(3, 1), [Decimal("-12.80"), Decimal("0.01")], Decimal("-12.8"), "does not fit"),
        (MILLIS, [NOON, NOON + timedelta(microseconds=1)], NOON, "does not fit"),
        (logical("int", "time-millis"), [1000, -1], time(0, 0, 1), "is no time of day"),
        (logical("string", "uuid"), [str(ID), "7"], ID, 'is "7", which is no UUID'),
        (enum("A", "B"), pa.array(["B", "C"]).dictionary_encode(), "B", "is no symbol of E"),
        (fixed(2), [b"ab", b"abc"], b"ab", "does not fit"),
        (array("int"), [[1], [2, None]], [1], "is null"),
        (
            mapping("int"),
            pa.array([{"k": 1}, {"k": None}], pa.map_("string", "int8")),
            {"k": 1},
            "is null",
        ),
        (["int", "string"], [{"int": 1}, {"int": 1, "string": "x"}], 1, "two branches"),
        (["long", "string"], ["x", None], "x", "is null"),
    ],
)
def test_a_row_that_does_not_fit_is_reported_and_the_others_are_written(
    kind, column, value, problem
):
    column = pa.array(column).take([0, 1, 0])
    inner = pa.StructArray.from_arrays([column], ["x"])
    rows, problems = encoded(record(n="int", inner=record("S", x=kind)), inner=inner, n=[1, 2, 3])
    assert rows == [{"n": 1, "inner": {"x": value}}, None, {"n": 3, "inner": {"x": value}}]
    assert list(problems) == [1]
    assert problems[1].startswith("the field inner.x ") and problem in problems[1]


def test_a_missing_column_takes_its_default_or_null():
    schema = record(a="int", b=("string", "none"), c=["int", "null"])
    assert encoded(schema, a=[1]) == ([{"a": 1, "b": "none", "c": None}], {})
    assert read(AvroCodec(linked(schema)).from_object({"a": 1}), schema) == {
        "a": 1,
        "b": "none",
        "c": None,
    }
    assert encoded(schema, a=pa.array([], "int32")) == ([], {})


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"either": [1]}, "the column total is missing"),
        ({"totl": [1]}, "the column totl is not in the schema; did you mean total?"),
        ({"total": [[1]]}, "the column total has the type list"),
        ({"total": [1], "either": [1.5]}, "give a struct of long, string"),
    ],
)
def test_columns_that_can_never_fit_stop_the_write(columns, message):
    with pytest.raises(MillweirError, match=message):
        encoded(record(total="int", either=["null", "long", "string"]), **columns)


@pytest.mark.parametrize(
    ("kind", "given", "value"),
    [
        (MILLIS, "2030-01-31T14:00:00.000000000+02:00", NOON),
        (MILLIS, NOON.astimezone(timezone(timedelta(hours=-5))), NOON),
        (LOCAL, "2030-01-31 12:00", NOON.replace(tzinfo=None)),
        (logical("int", "date"), "9999-12-31", date.max),
        (logical("long", "time-micros"), "23:59:59.999999", time.max),
        (decimal(4, 2), "12.30", Decimal("12.3")),
        (decimal(4, 2), 0.1, Decimal("0.1")),
        (decimal(76, 0), 10**75 + 1, Decimal(10**75 + 1)),
        ("bytes", "AP8=", b"\0\xff"),
        ("long", 3.0, 3),
        ("double", Decimal("0.1"), 0.1),
        ("double", "-Infinity", float("-inf")),
        (["float", "double"], 0.1, 0.1),
        (["double", "long"], 3, 3),
        ([logical("int", "date"), "bytes", "string"], "2030-01-31", "2030-01-31"),
        (["null", MILLIS], "2030-01-31T12:00:00Z", NOON),
        (["int", "string"], {"string": "x"}, "x"),
        ([record("A", a="int"), record("B", b="int")], {"b": 1}, {"b": 1}),
    ],
)
def test_an_object_or_its_json_spelling_is_written(kind, given, value):
    found = read(AvroCodec(linked(kind)).from_object(given), kind)
    assert (found, type(found)) == (value, type(value))


def test_a_branch_can_be_named_where_two_would_fit():
    schema = [record("a.A", n="int"), record("a.B", n="int")]
    for name in ("B", "a.B"):
        assert AvroCodec(linked(schema)).from_object({name: {"n": 1}}) == written(
            schema, ("a.B", {"n": 1})
        )


@pytest.mark.parametrize(
    ("kind", "given", "problem"),
    [
        ("int", True, "x is True, which does not fit int"),
        ("int", "1", 'x is "1", which does not fit int'),
        ("int", 1.5, "x is 1.5"),
        ("long", float("nan"), "out of range"),
        ("long", Decimal("1E999999999"), "out of range"),
        ("double", 2**53 + 1, "it would be rounded"),
        ("double", 10**400, "it would be rounded"),
        ("float", 1e39, "it would be rounded"),
        ("string", 7, "x is 7"),
        ("string", "\ud800", "does not fit string"),
        ("bytes", "not base64!", "base64"),
        (fixed(2), b"a", "it must have 2 bytes"),
        (enum("A", "B"), "C", "its symbols are A, B"),
        (decimal(4, 2), "1.234", "too many digits"),
        (decimal(4, 2), "1e999999999", "too many digits"),
        (decimal(4, 2), float("inf"), "does not fit decimal(4, 2)"),
        (MILLIS, datetime(2030, 1, 1), "it has no time zone"),
        (["null", MILLIS], NOON.replace(microsecond=1), "finer fraction of a second"),
        (LOCAL, NOON, "it has a time zone"),
        (LOCAL, "2030-01-01T00:00:00.0000001", "finer fraction of a second"),
        (logical("int", "date"), NOON, "does not fit date"),
        (logical("string", "uuid"), "7", "does not fit uuid"),
        (mapping("int"), {1: 1}, "x has the key 1"),
        (array("string"), "abc", "does not fit array"),
        (["int", "string"], 1.5, "does not fit [int, string]"),
        (["null", record("S", y="int")], {}, "x.y is missing, and has no default"),
        (record("S", total=("int", 0)), {"totl": 1}, "x.totl is not in the schema; did you mean"),
    ],
    ids=lambda each: each if isinstance(each, str) and each.isascii() else "",
)
def test_an_object_that_would_change_is_refused(kind, given, problem):
    with pytest.raises(BadValue) as refusal:
        AvroCodec(linked(record(x=kind))).from_object({"x": given})
    assert str(refusal.value).startswith("the field x") and problem in str(refusal.value)


def test_an_object_that_holds_itself_is_refused():
    node = {}
    node["next"] = node
    with pytest.raises(BadValue, match="over 300 levels deep"):
        AvroCodec(linked(record(next=["null", "R"]))).from_object(node)


def test_a_derived_schema_takes_types_that_avro_spells_otherwise():
    columns = {
        "big": pa.array([2**64 - 1], "uint64"),
        "small": pa.array([255], "uint8"),
        "at": pa.array([NOON], pa.timestamp("s", "Asia/Tokyo")),
        "id": pa.array([ID.bytes], pa.uuid()),
        "int": pa.array([b"ab"], pa.binary(2)),
        "tags": pa.array([["a"]], pa.large_list(pa.large_string())),
    }
    fields = [
        pa.field(name, column.type, nullable=name != "id") for name, column in columns.items()
    ]
    schema = AvroCodec.schema_for(fields, "2030.orders-value")
    parse(Linked(schema))
    document = json.loads(schema.text)
    assert document["name"] == "_2030.orders_value"
    assert document["fields"][3] == {"name": "id", "type": logical("string", "uuid")}
    row = {"big": 2**64 - 1, "small": 255, "at": NOON, "id": ID, "int": b"ab", "tags": ["a"]}
    assert encoded(document, **columns) == ([row], {})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"a": pa.struct({"unit price": "int32"})}, '"a.unit price", as a name has only letters'),
        ([("a", "int32"), ("a", "int32")], "it is given twice"),
        ({"a": pa.map_("int32", "int32")}, "cast its keys to strings"),
        ({"a": pa.duration("us")}, "no type for the column a"),
    ],
)
def test_columns_that_avro_cannot_hold_are_refused_by_name(fields, message):
    with pytest.raises(MillweirError, match=message):
        AvroCodec.schema_for(pa.schema(fields), "R")
