"""The two JSON parsers agree, and what is inferred from values fits them."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from millweir.formats.json.inference import JsonInference
from millweir.formats.json.parser import JsonParser

TIME = pa.timestamp("us", "UTC")
KINDS = [
    *(pa.bool_(), pa.int8(), pa.int64(), pa.float32(), pa.float64(), pa.decimal128(5, 2)),
    *(pa.string(), pa.binary(), pa.date32(), TIME, pa.timestamp("us"), pa.null()),
    *(pa.list_(pa.int64()), pa.struct([("a", pa.date32())]), pa.map_(pa.string(), pa.int64())),
]
TEXTS = [
    *("null", "true", "0", "-1", "300", "1.0", "1.5", "1.234", "1e2", "1e999", str(2**63), "NaN"),
    *('""', '"7"', '"1.5"', '"x"', '"AP8="', '"\\ud800"', '"2030-01-02"', '"2030-02-30"', '"2030"'),
    *('"2030-01-02 03:04"', '"2030-01-02T03:04:05.5+02:00"', '"0000-01-01"', "1234.5", '"1234.5"'),
    *("[]", "[1, null]", '["x"]', "{}", '{"a": "2030-01-02"}', '{"a": 1}', '{"b": 1}'),
]
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "x", "2030-01-02", "2030-02-30", "2030-01-02T03:04:05Z"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=8,
)


def column(*values):
    return pa.array([each.encode() if isinstance(each, str) else each for each in values], "binary")


def parse_one(kind, text, strict=True):
    return JsonParser([pa.field("v", kind)], strict=strict).parse(column(f'{{"v": {text}}}', "!"))


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_whatever_the_native_parser_takes_the_other_reads_the_same(kind):
    for text in TEXTS:
        parser = JsonParser([pa.field("v", kind)], strict=True)
        native = parser.parse_natively(column(f'{{"v": {text}}}'))
        rows, problems = parse_one(kind, text)
        if native is not None:
            assert 0 not in problems, text
            assert repr(native.to_pylist()) == repr(rows[:1].to_pylist()), text
        if 0 not in problems:
            assert rows.field("v")[0].is_valid == (text != "null"), text


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (pa.int32(), "1.0", 1),
        (pa.decimal128(5, 2), '"1.50"', Decimal("1.50")),
        (pa.string(), '{"a": 1.50}', '{"a":1.50}'),
        (pa.binary(), '"AP8="', b"\x00\xff"),
        (pa.date32(), '"2030-01-02"', date(2030, 1, 2)),
        (TIME, "1000", datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)),
        (TIME, '"2030-01-02T03:04+02:00"', datetime(2030, 1, 2, 1, 4, tzinfo=UTC)),
    ],
)
def test_a_value_is_converted_where_nothing_is_lost(kind, text, value):
    assert parse_one(kind, text).rows[0].as_py() == {"v": value}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ('{"n": 1.5}', "the field n is 1.5, which does not fit the type int64"),
        ('{"in": {"n": "x"}}', 'the field in.n is "x"'),
        ('{"in": {"m": 1}}', "the field in.m is not in the schema"),
        ("[1]", "the value is [1], not a JSON object"),
        ('{"n": 1} {"n": 2}', "the value is not JSON"),
        ("", "the value is not JSON"),
        (b'{"s": "\xff"}', "the value is not JSON"),
        ('{"s":' * 100_000 + "1" + "}" * 100_000, "the value is not JSON"),
    ],
    ids=range(8),
)
def test_a_bad_value_is_named_and_spoils_no_neighbour(value, cause):
    fields = pa.schema({"n": pa.int64(), "s": pa.string(), "in": pa.struct([("n", pa.int64())])})
    rows, problems = JsonParser(fields, strict=True).parse(
        column('{"n": 1}', value, None, '{"n": 2}')
    )
    assert [row and row["n"] for row in rows.to_pylist()] == [1, None, None, 2]
    assert list(problems) == [1]
    assert cause in problems[1]


def test_values_that_are_only_valid_together_are_refused():
    values = column('{"a": [{"n": 1}', '{"n": 2}]}', '{"n": 3}{"n": 4}')
    assert list(JsonParser([pa.field("n", pa.int64())], strict=False).parse(values).problems) == [
        0,
        1,
        2,
    ]


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(st.dictionaries(st.sampled_from("abc"), JSON, min_size=1), min_size=1, max_size=5))
def test_every_value_fits_what_was_inferred(objects):
    values, inference = column(*map(json.dumps, objects)), JsonInference()
    for position in range(len(values)):
        inference.add(values[position : position + 1])
    assert JsonParser(inference.fields, strict=True).parse(values).problems == {}


def test_the_narrowest_types_are_inferred():
    inference = JsonInference()
    inference.add(column('{"a": 1, "b": 1, "c": 1, "d": null, "e": "2030-01-02", "f": null}', "!"))
    inference.add(column('{"a": 2, "b": 2.5, "c": "x", "d": [true], "e": "2030-01-02 03:04"}'))
    kinds = [pa.int64(), pa.float64(), pa.string(), pa.list_(pa.bool_()), TIME, pa.string()]
    assert [field.type for field in inference.fields] == kinds
