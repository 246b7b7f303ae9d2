"""Avro values as columns and as objects: exact types, and what happens to those that don't fit."""

import json
import pickle
import struct
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from millweir.failure import MillweirError
from millweir.formats.avro.codec import AvroCodec
from millweir.formats.value_format import BadValue
from tests.support.avro import array, decimal, enum, fixed, linked, logical, mapping, record
from tests.support.avro_generator import written

ID = UUID("00112233-4455-6677-8899-aabbccddeeff")
NODE = record("Node", n="int", next=["null", "Node"])
COUNTING_POOL = pa.proxy_memory_pool(pa.default_memory_pool())
"""It must outlive what it allocates."""


def long(number):
    return written("long", number)


def parsed(reader, values, writer=None, **options):
    parser = AvroCodec(linked(reader)).parser(AvroCodec(linked(writer or reader)), **options)
    rows, problems = parser.parse(pa.array(values, pa.binary()))
    rows.validate(full=True)
    return rows, problems


def as_object(reader, value, writer=None):
    return AvroCodec(linked(reader)).to_object(value, AvroCodec(linked(writer or reader)))


@pytest.mark.parametrize(
    ("kind", "data", "column", "value"),
    [
        (
            logical("long", "timestamp-nanos"),
            long(-1),
            pa.array([-1], pa.timestamp("ns", "UTC")),
            "1969-12-31T23:59:59.999999999Z",
        ),
        (
            logical("long", "local-timestamp-nanos"),
            long(10**9),
            pa.array([10**9], pa.timestamp("ns")),
            "1970-01-01T00:00:01.000000000",
        ),
        (
            logical("long", "timestamp-millis"),
            long(253402300799999),
            pa.array([253402300799999], pa.timestamp("ms", "UTC")),
            datetime(9999, 12, 31, 23, 59, 59, 999000, UTC),
        ),
        (
            logical("long", "timestamp-micros"),
            long(2**63 - 1),
            pa.array([2**63 - 1], pa.timestamp("us", "UTC")),
            2**63 - 1,
        ),
        (logical("int", "date"), long(-1), pa.array([-1], pa.date32()), date(1969, 12, 31)),
        (fixed(16, logicalType="uuid"), ID.bytes, pa.array([str(ID)]), ID),
        (
            fixed(12, logicalType="duration"),
            struct.pack("<3I", 1, 2, 2**32 - 1),
            pa.array([duration := {"months": 1, "days": 2, "milliseconds": 2**32 - 1}]),
            duration,
        ),
        (
            decimal(90, 2),
            written("bytes", (1 - 10**90).to_bytes(38, signed=True)),
            pa.array([text := "-" + "9" * 88 + ".99"]),
            Decimal(text),
        ),
        (decimal(2, 3), b"\2\7", pa.array([b"\7"]), b"\7"),
        (logical("string", "date"), b"\2x", pa.array(["x"]), "x"),
        (
            ["int", "string"],
            b"\2\2x",
            pa.array(
                [{"int": None, "string": "x"}], pa.struct({"int": "int32", "string": "string"})
            ),
            "x",
        ),
    ],
)
def test_a_type_arrives_exactly_and_is_written_back(kind, data, column, value):
    codec = AvroCodec(linked(kind))
    rows, problems = parsed(kind, [data])
    assert (rows.field("value"), problems) == (column, {})
    assert as_object(kind, data) == value
    assert codec.from_object(value) == data
    assert codec.encode_rows(pa.record_batch({"value": column})).values.to_pylist() == [data]


def test_blocks_may_be_many_and_state_their_size():
    data = long(-2) + long(2) + b"\2\4" + long(1) + b"\6" + long(0) + b"\x0e"
    schema = record(items=array("int"), after="int")
    assert as_object(schema, data) == {"items": [1, 2, 3], "after": 7}
    assert parsed(schema, [data])[0].to_pylist() == [{"items": [1, 2, 3], "after": 7}]
    assert parsed(schema, [data], columns=["after"])[0].to_pylist() == [{"after": 7}]


@pytest.mark.parametrize(
    ("kind", "good", "bad", "problem"),
    [
        ("string", b"\2a", b"\4a", "is cut short"),
        ("string", b"\2a", long(2**62), "is cut short"),
        ("bytes", b"\2a", long(-1), "has a negative length"),
        *[
            ("string", b"\2a", written("bytes", text), "is not valid UTF-8")
            for text in (b"\x80", b"\xc0\x80", b"\xe0\x9f\xbf", b"\xed\xa0\x80", b"\xe2\x82")
        ],
        ("string", b"\2a", b"\x08\xf4\x90\x80\x80", "is not valid UTF-8"),
        (mapping("null"), b"\2\2a\0", b"\2\2\xff\0", "is not valid UTF-8"),
        ("double", bytes(8), bytes(7), "is cut short"),
        ("long", b"\2", b"\xff" * 9 + b"\2", "has a number of over 64 bits"),
        ("int", b"\2", long(2**31), "is out of its type's range"),
        (logical("int", "time-millis"), b"\2", long(86_400_000), "is out of its type's range"),
        ("boolean", b"\1", b"\2", "is a boolean that is neither 0 nor 1"),
        (enum("A"), b"\0", b"\2", "names a symbol that its enum lacks"),
        (["null", "int"], b"\0", b"\1", "names a branch that its union lacks"),
        (decimal(2, 0), b"\2\x63", b"\2\x64", "has more digits than its decimal's precision"),
        (decimal(2, 0), b"\2\x9d", b"\2\x9c", "has more digits than its decimal's precision"),
        (
            decimal(38, 0),
            b"\x22" + bytes(17),
            b"\x22\1" + bytes(16),
            "has more digits than its decimal's precision",
        ),
        (decimal(2, 0), b"\2\0", b"\0", "is a decimal of no bytes"),
        (array("null"), b"\6\0", long(2**40) + b"\0", "has more items than its bytes can hold"),
        (array("int"), b"\0", long(-(2**63)), "has more items than its bytes can hold"),
        (
            array(array("null")),
            b"\0",
            b"\4" + (long(1000) + b"\0") * 2 + b"\0",
            "has more items than its bytes can hold",
        ),
        (array("int"), b"\0", b"\1\x7e\2\0", "has a block whose size is not within the value"),
    ],
)
def test_a_misfit_names_its_field_and_leaves_the_other_rows_whole(kind, good, bad, problem):
    schema = record(tags=array("string"), lines=record("Line", x=kind))
    before, after, spoiled = (
        written(array("string"), tags) for tags in (["a"], ["b"], ["lost"] * 9)
    )
    rows, problems = parsed(schema, [before + good, spoiled + bad, None, after + good])
    assert problems == {1: f"the field lines.x {problem}"}
    assert rows == parsed(schema, [before + good, None, None, after + good])[0]
    assert rows.field("tags").to_pylist() == [["a"], None, None, ["b"]]
    with pytest.raises(BadValue) as refusal:
        as_object(schema, spoiled + bad)
    assert str(refusal.value) == problems[1]


def test_the_frame_is_passed_over_and_nothing_may_follow_the_value():
    values = pa.array([b"", b"frame\2", b"frame\2\0", b"fra"]).slice(1)
    codec = AvroCodec(linked(record(a="int")))
    rows, problems = codec.parser(codec, skip=5).parse(values)
    assert rows.to_pylist() == [{"a": 1}, None, None]
    assert problems == {
        1: "the value has bytes left over after its last field",
        2: "the value is cut short",
    }
    assert codec.parser(codec, skip=5).parse(values[:1]) == (rows[:1], {})
    assert len(codec.parser(codec).parse(values[:0]).rows) == 0


@pytest.mark.parametrize(
    ("reader", "writer", "values", "rule"),
    [
        ("int", ["int", "null"], [b"\0\2", b"\2"], "TYPE_MISMATCH"),
        (enum("A"), enum("A", "B"), [b"\0", b"\2"], "MISSING_ENUM_SYMBOLS"),
        (["null", decimal(4, 3)], ["null", decimal(4, 2)], [b"\0", b"\2\2\1"], "LOGICAL_TYPE"),
        (array(record("S", b="int")), array(record("S")), [b"\0", b"\2\0"], "MISSING_DEFAULT"),
    ],
)
def test_only_the_records_that_an_incompatible_reader_cannot_read_are_misfits(
    reader, writer, values, rule
):
    rows, problems = parsed(record(a=reader), values, record(a=writer))
    assert rows.is_valid().to_pylist() == [True, False]
    assert problems[1].startswith("the field a") and rule in problems[1]
    with pytest.raises(BadValue, match=rule):
        as_object(record(a=reader), values[1], record(a=writer))


def test_defaults_of_every_kind_are_filled_in():
    inner = record("S", x=("int", 1), y="string")
    reader = record(
        raw=("bytes", "\xff\0"),
        price=(decimal(4, 2), "\x04\xd2"),
        day=(logical("int", "date"), 1),
        state=(enum("A", "B"), "B"),
        inner=(inner, {"y": "z"}),
        later=(["null", "float"], "-Infinity"),
    )
    expected = {"raw": b"\xff\0", "price": Decimal("12.34"), "day": date(1970, 1, 2), "state": "B"}
    expected |= {"inner": {"x": 1, "y": "z"}, "later": float("-inf")}
    assert parsed(reader, [b"", b""], record())[0].to_pylist() == [expected] * 2
    assert as_object(reader, b"", record()) == expected


def test_promotions_that_round_or_check_do_so_in_both_readers():
    reader, writer = record(a="float", b="string"), record(a="long", b="bytes")
    good, bad = long(2**24 + 1) + b"\2a", b"\0\2\xff"
    rows, problems = parsed(reader, [good, bad], writer)
    assert rows[0].as_py() == as_object(reader, good, writer) == {"a": 2.0**24, "b": "a"}
    assert problems == {1: "the field b is not valid UTF-8"}


def test_a_record_within_itself_is_json_text_that_loses_nothing():
    schema = record("Tree", leaf=["bytes", "string", "double"], more=array("Tree"))
    leaves = [{"leaf": leaf, "more": []} for leaf in (b"abc", "YWJj", float("inf"))]
    good = written(schema, {"leaf": "top", "more": leaves})
    rows, problems = parsed(schema, [good.replace(b"YWJj", b"\xffWJj"), good])
    assert problems == {0: "the field more.leaf is not valid UTF-8"}
    assert rows[0].as_py() is None
    assert [json.loads(text)["leaf"] for text in rows[1]["more"].as_py()] == [
        {"bytes": "YWJj"},
        {"string": "YWJj"},
        {"double": "Infinity"},
    ]
    assert AvroCodec(linked(schema)).encode_rows(rows).values.to_pylist() == [None, good]
    assert as_object(schema, good)["more"] == leaves


def test_a_value_nested_past_the_limit_is_a_misfit():
    deep, deeper = (b"\2\2" * count + b"\2\0" for count in (140, 100_000))
    rows, problems = parsed(NODE, [deep, deeper])
    assert rows[0]["next"].as_py().count("next") == 140
    assert problems == {1: "the field next is nested over 300 levels deep"}
    assert AvroCodec(linked(NODE)).from_object(as_object(NODE, deep)) == deep
    with pytest.raises(BadValue, match="over 300 levels deep"):
        as_object(NODE, deeper)


def test_a_schema_that_doubles_at_each_level_is_refused_and_not_expanded():
    wide = record("T0", **{f"f{n}": "null" for n in range(2000)})
    for level in range(1, 30):
        wide = record(f"T{level}", a=wide, b=f"T{level - 1}")
    with pytest.raises(MillweirError, match="over 20,000 columns"):
        parsed(wide, [b""])
    with pytest.raises(BadValue, match="over 1,000,000 fields"):
        as_object(wide, b"")


def test_a_small_value_cannot_fill_the_memory():
    wide = record("Wide", **{f"f{n}": "long" for n in range(5000)})
    nulls = [long(count) + bytes(count + 1) for count in (2, 100_000)]
    rows, problems = parsed(array(["null", wide]), nulls)
    assert rows.to_pylist() == [{"value": [None, None]}, None]
    assert problems == {1: "the field value makes the row larger than 256 MiB"}


@pytest.mark.parametrize("in_lists", [False, True])
def test_many_small_values_cannot_fill_the_memory_either(in_lists):
    wide = ["null", record("Wide", **{f"f{n}": "long" for n in range(5000)})]
    schema, values = wide, [b"\0"] * 100_000  # 4 GB as columns, either way
    if in_lists:
        schema, values = array(wide), [long(6000) + bytes(6001)] * 17
    usual = pa.default_memory_pool()
    pa.set_memory_pool(COUNTING_POOL)
    try:
        with pytest.raises(MillweirError, match="read smaller batches"):
            parsed(schema, values)
    finally:
        pa.set_memory_pool(usual)
    assert COUNTING_POOL.max_memory() < 1 << 30


def test_columns_grow_when_later_rows_are_far_larger():
    schema = record(a=array(mapping(enum("A" * 500))), b="string")
    values = [
        {"a": [{"k": "A" * 500}] * count, "b": "é" * count} for count in (0, 1, 0, 30, 900, 2)
    ]
    rows, _ = parsed(schema, [written(schema, value) for value in values])
    assert rows.to_pylist(maps_as_pydicts="strict") == values


def test_a_batch_too_large_for_a_column_stops_and_blames_no_record(monkeypatch):
    monkeypatch.setattr("millweir.formats.columns.MAX_BATCH_BYTES", 1000)
    with pytest.raises(MillweirError, match="read smaller batches"):
        parsed("string", [written("string", "a" * 400)] * 3)


@pytest.mark.parametrize(
    "reader",
    [record(a=(["R", "null"], {})), record(a=(["R", "null"], {"a": None}), b=("string", None))],
)
def test_a_default_that_has_no_value_is_refused(reader):
    with pytest.raises(MillweirError, match="the default of the field a"):
        parsed(reader, [b""], record())


def test_an_unknown_column_is_refused_and_aliases_are_shown():
    schema = record(total="int")
    schema["fields"][0]["aliases"] = ["sum", "amount"]
    codec = pickle.loads(pickle.dumps(AvroCodec(linked(schema))))
    assert codec.fields[0].metadata == {b"aliases": b"sum,amount"}
    with pytest.raises(MillweirError, match="no field totl; did you mean total"):
        codec.parser(codec, columns=["totl"])
