"""Protobuf values at their edges: misfits, versions, several messages, and derived schemas."""

import json
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from google.api import distribution_pb2, monitored_resource_pb2
from google.rpc import status_pb2

from millweir.failure import MillweirError
from millweir.formats.protobuf.codec import ProtobufCodec
from millweir.formats.value_format import BadValue
from millweir.schemas.schema import InvalidSchema, Linked
from tests.formats.protobuf.examples import proto3
from tests.support.protobuf import PROTO3, linked, message_class

TIMESTAMP, DECIMAL = "google.protobuf.Timestamp", "confluent.type.Decimal"


def codec_of(body):
    return ProtobufCodec(linked(proto3(body)))


def written(body, **fields):
    return b"\0" + message_class(proto3(body), "A")(**fields).SerializeToString()


def read(codec, *values, writer=None):
    rows, problems = codec.parser(writer or codec).parse(pa.array(values, pa.binary()))
    rows.validate(full=True)
    return rows.to_pylist(), problems


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (b"", "the value does not begin with the indexes of a message of its schema"),
        (b"\2\x09", "the value does not begin with the indexes of a message of its schema"),
        (b"\2\2", "the value is a B, not a A"),
        (b"\0\x0a\x03\x0a\x01\xff", "the field lines.sku is not valid UTF-8"),
        (b"\0\x0a" + b"\xff" * 9 + b"\1", "the field lines is cut short"),
        (b"\0\x08\1", "the field lines is not written as its type is"),
        (b"\0\x10" + b"\xff" * 10, "the field n has a number of over 64 bits"),
        (b"\0\0", "the value has bytes that are no Protobuf field"),
        (b"\0" + b"\x1b" * 5000, "the value has groups nested more than 100 deep"),
    ],
)
def test_a_bad_value_is_named_by_position_and_field_and_the_rest_is_read(bad, problem):
    body = "message L { string sku = 1; } repeated L lines = 1; int32 n = 2; } message B {"
    codec, good = codec_of(body), written(body, lines=[{"sku": "a"}], n=1)
    row = {"lines": [{"sku": "a"}], "n": 1}
    assert read(codec, good, bad, None, good) == ([row, None, None, row], {1: problem})
    if "B" not in problem:
        with pytest.raises(BadValue):
            codec.to_object(bad, codec)


@pytest.mark.parametrize(
    ("kind", "parts", "expected"),
    [
        (
            TIMESTAMP,
            {"seconds": 253402300799, "nanos": 999999000},
            datetime.max.replace(tzinfo=UTC),
        ),
        (TIMESTAMP, {"seconds": 253402300800}, "is no Timestamp of the years 1 to 9999"),
        (TIMESTAMP, {"nanos": 1}, "has nanoseconds, but its column holds microseconds"),
        ("google.protobuf.Duration", {"seconds": -1, "nanos": -5000}, -timedelta(0, 1, 5)),
        ("google.protobuf.Duration", {"seconds": -1, "nanos": 5000}, "differ in sign"),
        ("google.type.Date", {"year": 2000, "month": 2, "day": 29}, date(2000, 2, 29)),
        ("google.type.Date", {"year": 9999, "month": 12, "day": 31}, date.max),
        ("google.type.Date", {"year": 1900, "month": 2, "day": 29}, "is no whole date"),
        ("google.type.Date", {"month": 2, "day": 1}, "is no whole date"),
        ("google.type.TimeOfDay", {"hours": 24}, "is no time of day before 24:00"),
        (DECIMAL, {"value": b"\xff", "scale": 2}, Decimal("-0.01")),
        (DECIMAL, {"value": b"\x64", "scale": 20}, Decimal("1e-18")),
        (DECIMAL, {"scale": -(2**31)}, Decimal(0)),
        (DECIMAL, {"value": b"\1", "scale": 19}, "has more decimal places than its column"),
        (DECIMAL, {"value": b"\1", "scale": -20}, "has more digits than its column holds"),
        (DECIMAL, {"value": b"\1", "scale": -(2**31)}, "has more digits than its column holds"),
    ],
)
def test_times_and_decimals_arrive_exactly_or_do_not_fit(kind, parts, expected):
    body = f"{kind} x = 1;"
    rows, problems = read(codec_of(body), written(body, x=parts))
    if isinstance(expected, str):
        assert problems[0].startswith("the field x ") and expected in problems[0]
    else:
        assert (rows, problems) == ([{"x": expected}], {})


def test_nanoseconds_arrive_where_the_schema_or_the_reader_asks_and_always_in_objects():
    body, at = f"repeated {TIMESTAMP} x = 1", {"seconds": -1, "nanos": 1}
    codec, value = codec_of(f"{body};"), written(f"{body};", x=[at])
    declared = codec_of(
        f'{body} [(confluent.field_meta).params = {{key: "precision" value: "9"}}];'
    )
    for reader in declared, codec.toward(pa.struct({"x": pa.list_(pa.timestamp("ns"))})):
        rows = reader.parser(codec).parse(pa.array([value])).rows
        assert rows.field("x").flatten().cast(pa.int64()).to_pylist() == [-999_999_999]
        assert codec.encode_rows(pa.RecordBatch.from_struct_array(rows)).values[0].as_py() == value
    assert "292 years" in read(declared, written(f"{body};", x=[{"seconds": 10**10}]))[1][0]
    parts = pa.struct({"x": pa.list_(pa.struct({"seconds": pa.int64()}))})
    assert read(codec.toward(parts), value) == ([{"x": [at]}], {})
    assert codec.to_object(value, codec) == {"x": ["1969-12-31T23:59:59.000000001Z"]}
    assert codec.from_object(codec.to_object(value, codec)) == value


def test_fields_are_matched_by_number_across_versions():
    old = "int64 id = 1; string gone = 2; int32 state = 3; repeated string tags = 5;"
    writer = codec_of(old)
    reader = codec_of(
        "int32 key = 1; E state = 3; enum E { N = 0; } int32 added = 4; bytes tags = 5;"
        "optional bool maybe = 6;"
    )
    values = [
        written(old, id=-5, gone="x", state=9, tags=["a"]),
        written(old, id=2**31),
        written(old, tags=["a", "b"]),
    ]
    row = {"key": -5, "state": "9", "added": 0, "tags": b"a", "maybe": None}
    problems = {
        1: "the field key is out of the range of the reader's type",
        2: "the field tags has several values, but the reader's field holds one",
    }
    assert read(reader, *values, writer=writer) == ([row, None, None], problems)
    assert reader.to_object(values[0], writer) == row
    for at, problem in problems.items():
        with pytest.raises(BadValue, match=problem):
            reader.to_object(values[at], writer)
    assert reader.fields[1].metadata == {b"number": b"3"}
    with pytest.raises(InvalidSchema, match=r"the field id \(number 1\) has a type that can't"):
        codec_of("sint64 id = 1;").parser(writer)


def test_proto2_keeps_a_new_enum_number_and_needs_its_required_fields():
    codec = ProtobufCodec(linked("message A { required E e = 1; enum E { X = 1; } }"))
    assert read(codec, b"\0\x08\5", b"\0") == (
        [{"e": "5"}, None],
        {1: "the field e is required, but missing"},
    )
    assert codec.to_object(b"\0\x08\5", codec) == {"e": "5"}
    assert codec.encode_rows(pa.record_batch({"e": ["X", "5", None]})).problems == {
        1: 'the field e is "5", which A.E lacks',
        2: "the field e is required, but null or missing",
    }


def test_an_edition_s_features_decide_presence_and_encoding():
    text = """edition = "2023"; option features.field_presence = IMPLICIT;
        message A {
          message B { int32 n = 1; }
          int32 a = 1 [features.field_presence = EXPLICIT]; int32 b = 2;
          B inner = 3 [features.message_encoding = DELIMITED];
          repeated int32 c = 4 [features.repeated_field_encoding = EXPANDED];
        }"""
    codec, row = ProtobufCodec(linked(text)), {"a": None, "b": 0, "inner": {"n": 1}, "c": [1, 2]}
    value = b"\0" + message_class(text, "A")(**row).SerializeToString()
    assert read(codec, value) == ([row], {})
    assert codec.encode_rows(pa.RecordBatch.from_pylist([row])).values.to_pylist() == [value]
    assert (codec.to_object(value, codec), codec.from_object(row)) == (row, value)


def test_only_the_columns_that_are_asked_for_are_decoded():
    codec = codec_of("string a = 1; int32 b = 2;")
    rows, _ = codec.parser(codec, skip=2, columns=["b"]).parse(pa.array([b"id\0\n\1\xff\x10\7"]))
    assert rows.to_pylist() == [{"b": 7}]


def test_any_message_of_a_file_is_found_by_its_indexes():
    many = "".join(f"message M{n} {{}}" for n in range(70))
    last = "message B { map<int32, B> m = 1; message C { bool x = 1; } }"
    text = f"{PROTO3} package p; {many} {last}"
    first, inner = ProtobufCodec(linked(text)), ProtobufCodec(linked(text), "C")
    value = inner.from_object({"x": True})
    assert value == b"\4\x8c\1\2\x08\1"
    assert first.message_of(value) == "p.B.C"
    assert first.message_of(b"\0") == first.message_of(b"\2\0") == "p.M0"
    assert read(first, b"\2\0") == ([{}], {})
    assert first.to_object(value, first) == {"x": True}
    assert read(inner, value, b"\0") == (
        [{"x": True}, None],
        {1: "the value is a p.M0, not a p.B.C"},
    )
    with pytest.raises(InvalidSchema, match=r"no message p\.B\.D; did you mean p\.B"):
        ProtobufCodec(linked(text), "p.B.D")


def test_a_message_within_itself_and_a_struct_are_json_text():
    body = "double n = 1; repeated A kids = 2; google.protobuf.Struct any = 3;"
    codec = codec_of(body)
    value = written(body, kids=[{"n": float("inf"), "kids": [{}]}], any={"a": [1, None, "b"]})
    rows, problems = read(codec, value, b"\0\x12\1\x09", value)
    assert list(problems) == [1] and problems[1].startswith("the field kids is no A")
    leaf = {"n": 0, "kids": [], "any": None}
    assert json.loads(rows[2]["kids"][0]) == leaf | {"n": "Infinity", "kids": [leaf]}
    assert rows[2]["any"] == '{"a":[1,null,"b"]}'
    batch = pa.RecordBatch.from_pylist([rows[0], rows[0] | {"kids": ['{"m": 1}']}])
    values, problems = codec.encode_rows(batch)
    assert values[0].as_py() == value
    assert problems == {1: "the field kids.m is not in the schema"}


def test_a_schema_whose_columns_double_at_each_level_is_refused_quickly():
    levels = "".join(f"message M{n} {{ M{n + 1} a = 1; M{n + 1} b = 2; }}" for n in range(40))
    codec = ProtobufCodec(linked(f"{PROTO3}{levels} message M40 {{}}"))
    assert codec.to_object(b"\0", codec) == {"a": None, "b": None}
    with pytest.raises(InvalidSchema, match="more than 10,000 columns"):
        codec.parser(codec)


WRITTEN = f"""int32 n = 1; repeated string tags = 2; uint32 u = 3; map<string, int32> m = 4;
    oneof o {{ int32 a = 5; int32 b = 6; }} E e = 7; enum E {{ X = 0; }} {TIMESTAMP} at = 8;
    float f = 9;"""


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"n": None}, "the field n is null, which Protobuf would read as its type's default"),
        ({"n": 1.5}, "the field n is 1.5, which does not fit"),
        ({"tags": None}, "the field tags is null, which Protobuf would read as empty"),
        ({"tags": ["a", None]}, "the field tags has a null, which a Protobuf list or map can't"),
        ({"m": {"k": None}}, "has a null, which a Protobuf list or map can't hold"),
        ({"u": -1}, "the field u is -1, which does not fit"),
        ({"a": 0, "b": 0}, "the oneof o"),
        ({"e": "Y"}, 'the field e is "Y", which'),
        ({"e": "2147483648"}, 'the field e is "2147483648", which'),
        ({"f": 1e300}, "the field f is 1e+300, which does not fit"),
    ],
)
def test_what_protobuf_can_not_hold_is_not_written(row, problem):
    codec = codec_of(WRITTEN)
    schema = pa.schema({"m": pa.map_(pa.string(), pa.int32())}) if "m" in row else None
    values, problems = codec.encode_rows(pa.RecordBatch.from_pylist([row], schema))
    assert values.to_pylist() == [None] and problem in problems[0]
    with pytest.raises(BadValue) as raised:
        codec.from_object(row)
    assert problem in str(raised.value)


def test_rows_around_a_bad_one_are_written_and_a_column_that_has_no_field_is_refused():
    codec = codec_of(WRITTEN)
    at = pa.array([10**6, 2**62, None], pa.timestamp("us", "UTC"))
    values, problems = codec.encode_rows(pa.record_batch({"at": at}))
    assert values.to_pylist() == [written(WRITTEN, at={"seconds": 1}), None, b"\0"]
    assert problems == {1: "the field at is beyond the range of Protobuf's timestamp"}
    assert len(codec.encode_rows(pa.record_batch({"at": at})[:0]).values) == 0
    with pytest.raises(MillweirError, match="no field tag; did you mean tags"):
        codec.encode_rows(pa.record_batch({"tag": ["a"]}))


def test_an_object_may_be_spelled_as_in_json():
    body = f"""int64 big_id = 1; bytes raw = 2; map<int32, bool> flags = 3; {TIMESTAMP} at = 4;
        google.protobuf.Duration took = 5; {DECIMAL} price = 6; google.type.Date day = 7;"""
    given = {"bigId": "9007199254740993", "raw": "/w==", "flags": {"-1": True}, "took": "-1.5s"}
    given |= {"at": "1970-01-01T01:00:01+01:00", "price": "1.280", "day": "2030-01-31"}
    assert codec_of(body).from_object(given) == written(
        body,
        big_id=2**53 + 1,
        raw=b"\xff",
        flags={-1: True},
        at={"seconds": 1},
        took={"seconds": -1, "nanos": -500_000_000},
        price={"value": b"\5\0", "precision": 4, "scale": 3},
        day={"year": 2030, "month": 1, "day": 31},
    )
    endless = {}
    endless["a"] = endless
    with pytest.raises(BadValue, match="nested more than 64 deep"):
        codec_of("A a = 1;").from_object(endless)


def test_generated_classes_are_taken_and_given():
    kind = distribution_pb2.Distribution.Range
    codec = ProtobufCodec(ProtobufCodec.linked_for(kind))
    value = codec.from_object(kind(min=1.5))
    assert codec.message_of(value) == "google.api.Distribution.Range"
    assert codec.to_message(value, kind) == kind(min=1.5)
    with pytest.raises(BadValue, match=r"Range, not a google\.rpc\.Status"):
        codec.to_message(value, status_pb2.Status)
    with pytest.raises(BadValue, match="which the schema lacks"):
        codec.from_object(status_pb2.Status())


def test_a_generated_class_brings_its_imports_in_their_order():
    found = ProtobufCodec.linked_for(monitored_resource_pb2.MonitoredResource)
    names = ["google/api/label.proto", "google/api/launch_stage.proto"]
    assert [each.name for each in found.schema.references] == list(dict(found.imports)) == names
    assert ProtobufCodec(found).fields[0].name == "name"


def test_a_derived_schema_gives_the_columns_back():
    text, entry = pa.string(), pa.struct({"n": pa.int64()})
    columns = {
        "id": pa.array([0, None], pa.int32()),
        "name": pa.array(["", None]),
        "price": pa.array([Decimal("-1.50"), None], pa.decimal128(9, 2)),
        "wide": pa.array([Decimal(-(10**75)), None], pa.decimal256(76, 0)),
        "at": pa.array([datetime.max, None], pa.timestamp("us", "UTC")),
        "local": pa.array([-1, None], pa.timestamp("ns")),
        "day": pa.array([date.min, None]),
        "clock": pa.array([time.max, None]),
        "took": pa.array([timedelta(microseconds=-1), None]),
        "grid": pa.array([[[1], []], []], pa.list_(pa.list_(pa.int64()))),
        "tags": pa.array([{"a": ["b"]}, {}], pa.map_(text, pa.list_(text))),
        "message": pa.array([{"GridValue": {"n": None}}, None], pa.struct({"GridValue": entry})),
    }
    batch = pa.record_batch(columns)
    codec = ProtobufCodec(Linked(ProtobufCodec.schema_for(batch.schema, "Row")))
    values, problems = codec.encode_rows(batch)
    assert problems == {}
    assert pa.RecordBatch.from_struct_array(codec.parser(codec).parse(values).rows).equals(batch)


@pytest.mark.parametrize(
    ("field", "message"),
    [
        (pa.field("a b", pa.int32()), "the column 'a b' can't be a Protobuf field"),
        (pa.field("a", pa.month_day_nano_interval()), "which Protobuf lacks"),
        (pa.field("a", pa.map_(pa.float64(), pa.int32())), "needs a key that is an integer"),
    ],
)
def test_columns_that_protobuf_has_no_field_for_are_named(field, message):
    with pytest.raises(InvalidSchema, match=message):
        ProtobufCodec.schema_for([field], "Row")


def test_objects_need_no_arrow():
    script = """if True:
        import sys
        from millweir.formats.protobuf.codec import Linked, ProtobufCodec, Schema
        codec = ProtobufCodec(Linked(Schema("PROTOBUF", "message A { optional bool a = 1; }")))
        assert codec.to_object(codec.from_object({"a": True}), codec) == {"a": True}
        assert "pyarrow" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)
