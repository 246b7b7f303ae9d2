"""A JSON Schema's values as columns and objects. `jsonschema` judges what is written."""

import json
import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import jsonschema
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from millweir.failure import MillweirError
from millweir.formats.json_schema.codec import JsonSchemaCodec
from millweir.formats.registry.codec import codec_class
from millweir.formats.value_format import BadValue
from millweir.schemas.schema import InvalidSchema, Linked, Schema
from tests.support.json_values import column

TIME = pa.timestamp("us", "UTC")
CONNECT = "org.apache.kafka.connect.data."
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
NOON = datetime(2030, 1, 31, 12, tzinfo=UTC)
COLUMNS = {
    pa.bool_(): st.booleans(),
    pa.int8(): st.integers(-128, 127),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float32(): st.floats(width=32),
    pa.float64(): st.floats(),
    pa.decimal128(38, 18): st.decimals("-1e9", "1e9", places=18),
    pa.string(): st.text(),
    pa.binary(): st.binary(),
    pa.binary(2): st.binary(min_size=2, max_size=2),
    pa.uuid(): st.uuids(),
    pa.date32(): st.dates(),
    pa.time64("us"): st.times(),
    pa.timestamp("us"): st.datetimes(),
    TIME: st.datetimes(timezones=st.just(UTC)),
    pa.duration("us"): st.timedeltas(timedelta(-9), timedelta(9)),
    pa.null(): st.none(),
    pa.list_(pa.string()): st.lists(st.none() | st.text(), max_size=2),
    pa.map_(pa.int32(), pa.date32()): st.dictionaries(st.integers(0, 9), st.none() | st.dates()),
    pa.struct([pa.field('a"b', pa.int64(), False)]): st.fixed_dictionaries({'a"b': st.just(1)}),
}


def codec_of(schema, **imports):
    linked = tuple((name, Schema("JSON", json.dumps(each))) for name, each in imports.items())
    return codec_class("JSON")(Linked(Schema("JSON", json.dumps(schema)), linked))


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def connect_decimal(scale):
    parameters = {"scale": str(scale), "connect.decimal.precision": "10"}
    said = {"title": CONNECT + "Decimal", "connect.type": "bytes", "connect.parameters": parameters}
    return {"type": "number", **said}


@pytest.mark.parametrize(
    ("schema", "kind", "text", "value"),
    [
        (INTEGER, pa.int64(), "7", 7),
        (INTEGER | {"connect.type": "int16"}, pa.int16(), "7", 7),
        (INTEGER | {"maximum": 2**64}, pa.decimal128(38, 0), str(2**64), Decimal(2**64)),
        ({"type": ["null", "number"]}, pa.float64(), "0.1", 0.1),
        ({"oneOf": [{"type": "null"}, STRING]}, pa.string(), '"2030-01-02"', "2030-01-02"),
        ({"enum": ["a", None]}, pa.string(), '"a"', "a"),
        (STRING | {"format": "date"}, pa.date32(), '"9999-12-31"', date.max),
        (STRING | {"format": "date-time"}, TIME, '"2030-01-31T14:00:00+02:00"', NOON),
        (STRING | {"format": "uuid"}, pa.uuid(), f'"{UUID(int=7)}"', UUID(int=7)),
        (STRING | {"contentEncoding": "base64"}, pa.binary(), '"AP8="', b"\0\xff"),
        (STRING | {"connect.type": "bytes"}, pa.binary(), '"AP8="', b"\0\xff"),
        (STRING | {"millweir.type": "decimal(5,2)"}, pa.decimal128(5, 2), '"1.50"', Decimal("1.5")),
        (INTEGER | {"title": CONNECT + "Date"}, pa.date32(), "1", date(1970, 1, 2)),
        (INTEGER | {"title": CONNECT + "Time"}, pa.time32("ms"), "1000", time(0, 0, 1)),
        (
            INTEGER | {"title": CONNECT + "Timestamp"},
            pa.timestamp("ms", "UTC"),
            "1896091200000",
            NOON,
        ),
        (connect_decimal(2), pa.decimal128(10, 2), '"/2o="', Decimal("-1.5")),
        (
            {"type": "array", "items": INTEGER},
            pa.list_(pa.field("item", "int64", False)),
            "[1]",
            [1],
        ),
        (
            {"allOf": [record(a=INTEGER), record(b=STRING)]},
            pa.struct({"a": "int64", "b": "string"}),
            '{"a": 1, "b": "x"}',
            {"a": 1, "b": "x"},
        ),
    ],
    ids=lambda each: str(each)[:40],
)
def test_a_property_is_read_and_written_as_its_schema_says(schema, kind, text, value):
    codec, sent = codec_of(record(v=schema)), f'{{"v": {text}}}'
    assert codec.fields == [pa.field("v", kind)]
    rows, problems = codec.parser(codec, skip=2).parse(column("id" + sent))
    assert (rows.to_pylist(), problems) == ([{"v": value}], {})
    assert codec.to_object(sent.encode(), codec) == {"v": value}
    [by_rows] = codec.encode_rows(pa.RecordBatch.from_struct_array(rows)).values.to_pylist()
    for written in (by_rows, codec.from_object({"v": value})):
        jsonschema.validate(json.loads(written), record(v=schema))
        assert codec.to_object(written, codec) == {"v": value}


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({}, '"7"'),
        ({"type": ["string", "integer"]}, '"7"'),
        ({"type": "object"}, '{"a":1.50}'),
        ({"$ref": "#"}, '{"v":{}}'),
        ({"type": "array", "items": [INTEGER, STRING]}, '[1,"a"]'),
        (record(a=INTEGER) | {"additionalProperties": STRING}, '{"a":1,"b":"x"}'),
    ],
    ids=str,
)
def test_what_no_type_holds_stays_json(schema, text):
    codec, sent = codec_of(record(v=schema)), f'{{"v":{text}}}'
    assert codec.parser(codec).parse(column(sent)).rows.to_pylist() == [{"v": text}]
    values, problems = codec.encode_rows(pa.record_batch({"v": [text, '1,"w":2']}))
    assert values.to_pylist() == [sent.encode(), None]
    assert "the field v is not JSON" in problems[1]


def test_references_maps_and_unions_of_records_become_columns():
    money = record(["cents"], cents=INTEGER)
    prices = {"type": "object", "additionalProperties": {"$ref": "money"}}
    events = [
        record(["at"], at={"$ref": "#/definitions/day"}, prices=prices),
        record(why=STRING | {"default": "y"}),
    ]
    codec = codec_of(
        {"oneOf": events, "definitions": {"day": STRING | {"format": "date"}}}, money=money
    )
    values = column('{"at": "2030-01-02", "prices": {"a": {"cents": 5}}}', '{"why": "x"}')
    assert codec.parser(codec).parse(values).rows.to_pylist() == [
        {"at": date(2030, 1, 2), "prices": [("a", {"cents": 5})], "why": None},
        {"at": None, "prices": None, "why": "x"},
    ]


def test_a_schema_that_is_no_record_has_one_column():
    codec = codec_of(INTEGER)
    rows, problems = codec.parser(codec).parse(column("7", None, "null", "{}"))
    assert (rows.to_pylist(), list(problems)) == ([{"value": 7}, None, None, None], [2, 3])
    assert (
        codec.encode_rows(pa.record_batch({"value": [7]}), prefix=b"id").values[0].as_py() == b"id7"
    )


def test_an_older_value_gets_the_readers_default_and_keeps_its_own_scale():
    old = codec_of(record(price=connect_decimal(1), gone=STRING))
    new = codec_of(record(price=connect_decimal(2), unit=STRING | {"default": "EUR"}))
    value, wanted = b'{"price": "Dw==", "gone": "x"}', {"price": Decimal("1.5"), "unit": "EUR"}
    assert new.parser(old).parse(column(value)).rows.to_pylist() == [wanted]
    assert new.parser(old, columns=["unit"]).parse(column(value)).rows[0].as_py() == {"unit": "EUR"}
    assert new.to_object(value, old) == wanted | {"gone": "x"}


@pytest.mark.parametrize(
    ("schema", "text", "as_object"),
    [
        ({"type": "number"}, "12345678901234567.89", Decimal("12345678901234567.89")),
        (STRING | {"format": "date-time"}, '"2030-01-02T03:04:05.123456789Z"', None),
    ],
)
def test_a_value_that_the_schema_allows_is_not_rounded_to_our_type(schema, text, as_object):
    codec, sent = codec_of(record(v=schema)), f'{{"v": {text}}}'
    assert list(codec.parser(codec).parse(column(sent)).problems) == [0]
    assert codec.to_object(sent.encode(), codec) == {"v": as_object or json.loads(text)}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"n": 0}, "the field n breaks the schema: 0 is less than the minimum of 1"),
        ({"n": 1.5}, "the field n is 1.5, which does not fit"),
        ({"n": None}, '"n" is a required property'),
        ({"n": 1, "day": "2030-02-30"}, 'the field day is "2030-02-30"'),
        ({"n": 1, "x": math.nan}, "the field x breaks the schema"),
        ({"n": 1, "unit": None}, "the field unit breaks the schema"),
        ({"n": 1, "tags": ["a", "b"]}, "the field tags.1 breaks the schema"),
        ({"n": 1, "other": 1}, "'other' was unexpected"),
    ],
    ids=str,
)
def test_what_breaks_the_schema_is_not_written(row, cause):
    schema = record(
        ["n"],
        n=INTEGER | {"minimum": 1},
        x={"type": "number"},
        day=STRING | {"format": "date"},
        unit=STRING | {"default": "EUR"},
        tags={"type": "array", "items": {"const": "a"}},
    )
    codec = codec_of(schema | {"additionalProperties": False})
    values, problems = codec.encode_rows(pa.RecordBatch.from_pylist([row]))
    assert values.to_pylist() == [None]
    assert cause in problems[0]
    with pytest.raises(BadValue) as refusal:
        codec.from_object(row)
    assert cause in str(refusal.value) or row == {"n": None}
    good = {"n": 1, "day": None}
    [by_rows] = codec.encode_rows(pa.RecordBatch.from_pylist([good])).values.to_pylist()
    assert by_rows == codec.from_object(good) == b'{"n":1,"unit":"EUR"}'


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.lists(st.tuples(*(st.none() | each for each in COLUMNS.values())), max_size=5))
def test_any_columns_come_back_from_the_schema_that_is_made_for_them(rows):
    fields = [pa.field(f"c{n}", kind, metadata={"n": str(n)}) for n, kind in enumerate(COLUMNS)]
    schema = JsonSchemaCodec.schema_for(fields, "Row")
    codec = JsonSchemaCodec(Linked(schema))
    assert pa.schema(codec.fields).equals(pa.schema(fields), check_metadata=True)
    arrays = [pa.array([row[n] for row in rows], kind) for n, kind in enumerate(COLUMNS)]
    sent = pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))[1:]
    values, problems = codec.encode_rows(sent)
    assert problems == {}
    again = [codec.from_object(codec.to_object(each, codec)) for each in values.to_pylist()]
    for texts in (values.to_pylist(), again):
        for text in texts:
            jsonschema.Draft7Validator(json.loads(schema.text)).validate(json.loads(text))
        assert repr(codec.parser(codec).parse(column(*texts)).rows.to_pylist()) == repr(
            sent.to_pylist()
        )


def test_what_cannot_be_a_table_is_refused_in_words():
    with pytest.raises(InvalidSchema, match="'money' at #/properties/v is no Arrow type"):
        codec_of(record(v={"millweir.type": "money"}))
    with pytest.raises(MillweirError, match="the column v is month_day_nano_interval"):
        JsonSchemaCodec.schema_for([pa.field("v", pa.month_day_nano_interval())], "Row")
    twice = {
        f"d{n}": record(**{key: {"$ref": f"#/$defs/d{n + 1}"} for key in "ab"}) for n in range(40)
    }
    with pytest.raises(InvalidSchema, match="too many fields"):
        codec_of({"$ref": "#/$defs/d0", "$defs": twice | {"d40": STRING}})
