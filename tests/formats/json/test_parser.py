"""A value arrives as it was sent, or is named as a misfit. Python's libraries are the judges."""

import base64
import json
import math
import struct
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from millweir.failure import MillweirError
from millweir.formats.json.parser import JsonParser
from millweir.formats.json.rules import Rule, with_default, with_rule
from tests.support.json_values import NUMBERS, SCALARS, VALUES, column, is_as_sent, loads

TIME, LOCAL = pa.timestamp("us", "UTC"), pa.timestamp("us")
MISFIT = "does not fit"
generated = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def read(kind, texts, rules=None):
    field = with_rule(pa.field("v", kind), rules or Rule(0))
    rows, problems = JsonParser([field], strict=True).parse(
        column(*(f'{{"v":{t}}}' for t in texts))
    )
    rows.validate(full=True)
    return [MISFIT if at in problems else row["v"] for at, row in enumerate(rows.to_pylist())]


def exactly(text):
    return Fraction(Decimal(text)) if Decimal(text).is_finite() else None


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (pa.int32(), "1.0", 1),
        (pa.int32(), '"7"', 7),
        (pa.int32(), '"01067"', MISFIT),
        (pa.int32(), '"+49"', MISFIT),
        (pa.int32(), '" 7"', MISFIT),
        (pa.int32(), "true", MISFIT),
        (pa.int32(), "1e99999999999999999999", MISFIT),
        (pa.decimal128(38, 18), "3.5e19", Decimal("35000000000000000000.000000000000000000")),
        (pa.decimal128(38, 18), "3.5e20", MISFIT),
        (pa.decimal128(5, 2), '"1.50"', Decimal("1.50")),
        (pa.float64(), "9007199254740993", MISFIT),
        (pa.float64(), str(2**64), 2.0**64),
        (pa.float64(), "123456789012345670000", 1.2345678901234567e20),
        (pa.float64(), "0.10000000000000001", 0.1),
        (pa.float64(), "-0", -0.0),
        (pa.float64(), "1e-400", MISFIT),
        (pa.float64(), '"-Infinity"', -math.inf),
        (pa.float64(), '"inf"', MISFIT),
        (pa.float32(), "3.5e38", MISFIT),
        (pa.float32(), "16777217", MISFIT),
        (pa.float32(), "2147483648", 2.0**31),
        (pa.string(), "1.50E+2", "1.50E+2"),
        (pa.string(), "-0", "-0"),
        (pa.string(), '{"a b": [1.50, "\\" \\\\"] }', '{"a b":[1.50,"\\" \\\\"]}'),
        (pa.string(), '"a\\u0000\\ud83d\\ude00"', "a\0\N{GRINNING FACE}"),
        (pa.string(), '"\\ud800"', MISFIT),
        (pa.string(), '"\\ude00\\ud83d"', MISFIT),
        (pa.binary(), '"AP8"', MISFIT),
        (pa.binary(), '"A=P8"', MISFIT),
        (pa.binary(2), '"\\/\\/8="', b"\xff\xff"),
        (pa.binary(3), '"AP8="', MISFIT),
        (pa.uuid(), f'"{UUID(int=7)}"', UUID(int=7)),
        (pa.uuid(), '"7"', MISFIT),
        (pa.bool_(), "false", False),
        (pa.bool_(), "0", MISFIT),
        (pa.null(), "0", MISFIT),
        (pa.date32(), '"2100-02-29"', MISFIT),
        (pa.date32(), '"0000-01-01"', MISFIT),
        (pa.date32(), '"2030-01-02T03:04"', MISFIT),
        (pa.time64("us"), '"00:30:00.25+02:00"', time(22, 30, 0, 250_000)),
        (pa.time32("ms"), '"24:00:00"', MISFIT),
        (TIME, "1896091200000", datetime(2030, 1, 31, 12, tzinfo=UTC)),
        (TIME, "1896091200", MISFIT),
        (TIME, "1896091200.5", MISFIT),
        (TIME, "1896091200000000", MISFIT),
        (TIME, "0", datetime(1970, 1, 1, tzinfo=UTC)),
        (TIME, '"2030-01-02"', datetime(2030, 1, 2, tzinfo=UTC)),
        (TIME, '"2030-01-02T0304\\u002B02"', datetime(2030, 1, 2, 1, 4, tzinfo=UTC)),
        (TIME, '"9999-12-31T23:59:59-05:00"', MISFIT),
        (LOCAL, '"2030-07-01T12:00:00.123456789+02:00"', datetime(2030, 7, 1, 10, 0, 0, 123456)),
        (pa.timestamp("ns"), '"9999-12-31T00:00:00"', MISFIT),
        (pa.list_(pa.int8()), "[1, null]", [1, None]),
        (pa.list_(pa.int8()), "[1, 300]", MISFIT),
        (pa.map_(pa.int8(), pa.bool_()), '{"1": true}', [(1, True)]),
        (pa.map_(pa.int8(), pa.bool_()), '{"1": true, "x": true}', MISFIT),
        (pa.map_(pa.string(), pa.bool_()), '{"a": true, "\\u0061": false}', MISFIT),
    ],
    ids=str,
)
def test_a_declared_type_takes_what_it_holds(kind, text, value):
    assert repr(read(kind, ["null", text, "null"])) == repr([None, value, None]).replace(
        "datetime.timezone.utc", "zoneinfo.ZoneInfo(key='UTC')"
    )


@pytest.mark.parametrize(
    ("kind", "rule", "text", "value"),
    [
        (pa.int64(), Rule.INFERRED, '"7"', MISFIT),
        (pa.float64(), Rule.INFERRED, "0.1234567890123456789", MISFIT),
        (pa.float64(), Rule.INFERRED, "1234567890123456800", MISFIT),
        (TIME, Rule.INFERRED, "1896091200000", MISFIT),
        (TIME, Rule.INFERRED, '"2030-01-02"', MISFIT),
        (TIME, Rule.INFERRED, '"2030-01-02T03:04"', MISFIT),
        (LOCAL, Rule.INFERRED, '"2030-01-02T03:04Z"', MISFIT),
        (LOCAL, Rule.EXACT_TIME, '"2030-01-02T03:04:05.0000000001"', MISFIT),
        (pa.timestamp("ms"), Rule.COUNT, "-1000", datetime(1969, 12, 31, 23, 59, 59)),
        (pa.date32(), Rule.COUNT, "-1", date(1969, 12, 31)),
        (pa.date32(), Rule.COUNT, '"2030-01-02"', date(2030, 1, 2)),
        (pa.time32("ms"), Rule.COUNT, "86400000", MISFIT),
        (pa.duration("us"), Rule.COUNT, "5", timedelta(microseconds=5)),
        (pa.decimal128(5, 2), Rule.UNSCALED, '"/2o="', Decimal("-1.50")),
        (pa.decimal128(2, 2), Rule.UNSCALED, '"/2o="', MISFIT),
        (pa.decimal256(50, 2), Rule.UNSCALED, "1.5", Decimal("1.50")),
        (pa.string(), Rule.JSON_TEXT, '"a"', '"a"'),
    ],
    ids=str,
)
def test_a_rule_changes_what_fits(kind, rule, text, value):
    assert read(kind, ["null", text], rule) == [None, value]


@generated
@given(st.lists(NUMBERS, min_size=10))
def test_integers_and_decimals_take_just_the_numbers_that_they_hold(texts):
    numbers = [exactly(text) for text in texts]
    for kind, scale, low, high in [
        (pa.int8(), 0, -128, 128),
        (pa.int64(), 0, -(2**63), 2**63),
        (pa.uint64(), 0, 0, 2**64),
        (pa.decimal128(9, 2), 2, 1 - 10**9, 10**9),
        (pa.decimal128(38, 18), 18, 1 - 10**38, 10**38),
        (pa.decimal256(76, 30), 30, 1 - 10**76, 10**76),
    ]:
        units = [Fraction(1, 3) if each is None else each * 10**scale for each in numbers]
        held = [each.denominator == 1 and low <= each < high for each in units]
        assert read(kind, texts) == [n if h else MISFIT for n, h in zip(numbers, held, strict=True)]


@generated
@given(st.lists(NUMBERS, min_size=10))
def test_a_double_is_the_nearest_and_an_inferred_one_prints_as_it_was_sent(texts):
    declared, guessed = read(pa.float64(), texts), read(pa.float64(), texts, Rule.INFERRED)
    for text, one, other in zip(texts, declared, guessed, strict=True):
        nearest, is_integer = float(text), text.lstrip("-").isdigit()
        prints_alike = is_as_sent(nearest, loads(text))
        is_equal = math.isfinite(nearest) and exactly(text) == nearest
        in_range = prints_alike or 0 < abs(nearest) < math.inf
        fits = prints_alike or is_equal if is_integer else in_range
        assert repr(one) == repr(nearest if fits else MISFIT)
        fits = prints_alike and (is_equal or not is_integer or abs(nearest) >= 1e19)
        assert repr(other) == repr(nearest if fits else MISFIT)


@generated
@given(st.lists(st.floats(width=32, allow_nan=False), min_size=5))
def test_every_float_comes_back_bit_for_bit(floats):
    arrived = read(pa.float32(), map(json.dumps, floats))
    assert [struct.pack("f", each) for each in arrived] == [struct.pack("f", f) for f in floats]


@generated
@given(
    st.lists(st.datetimes(datetime(1, 1, 2), datetime(9999, 12, 30)), min_size=5),
    st.integers(-1439, 1439),
    st.lists(st.binary()),
)
def test_times_and_bytes_come_back_as_python_spelled_them(times, minutes, blobs):
    zoned = [each.replace(tzinfo=timezone(timedelta(minutes=minutes))) for each in times]
    days = [each.date() for each in times]
    for kind, sent in ((LOCAL, times), (TIME, zoned), (pa.date32(), days)):
        assert read(kind, [f'"{each.isoformat()}"' for each in sent], Rule.INFERRED) == sent
    assert read(pa.binary(), [f'"{base64.b64encode(each).decode()}"' for each in blobs]) == blobs


@generated
@given(st.lists(VALUES | SCALARS, min_size=5))
def test_a_string_column_takes_anything_as_it_was_spelled(texts):
    assert all(map(is_as_sent, read(pa.string(), texts), map(loads, texts)))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ('{"n": 1.5}', "the field n is 1.5, which does not fit the type int64"),
        ('{"in": {"n": "x"}}', 'the field in.n is "x"'),
        ('{"in": {"m": 1}}', "the field in.m is not in the schema"),
        ('{"in": {}}', "the field in.n has no value"),
        ('{"in": 1}', "the field in is 1, which does not fit the type struct"),
        ('{"n": 1, "\\u006e": 2}', "is there twice"),
        ('{"t": 1896091200}', "the field t is 1896091200, which as milliseconds is near 1970"),
        ('{"s": "\\ud800"}', "half of a surrogate pair"),
        ("[1]", "the value is [1], not a JSON object"),
        ("null", "the value is null, not a JSON object"),
        ('{"n": 1} {"n": 2}', "the value is not JSON (byte 9"),
        ('{"s": [{"n": 1}', "the value is not JSON (it ends too soon)"),
        ("", "the value is not JSON"),
        (b'{"s": "\xff"}', "the value is not JSON"),
        ('{"s":' * 100_000 + "1" + "}" * 100_000, "nested over 1000 deep"),
    ],
    ids=range(15),
)
def test_a_bad_value_is_named_and_spoils_no_neighbour(value, cause):
    inner = pa.struct([pa.field("n", pa.int64(), nullable=False)])
    fields = pa.schema({"n": pa.int64(), "s": pa.string(), "t": TIME, "in": inner})
    values = column("0", '\ufeff{"n": 1, "n": 1}', value, None, '{"n": 2}')[1:]
    rows, problems = JsonParser(fields, strict=True).parse(values)
    assert [row and row["n"] for row in rows.to_pylist()] == [1, None, None, 2]
    assert list(problems) == [1]
    assert cause in problems[1]


def test_a_field_without_a_column_may_hold_anything_that_is_json():
    values = column('{"x": "\\ud800", "x": 1e999, "n": 1, "y": [{"n": 2}]}', '{"x": 01, "n": 1}')
    rows, problems = JsonParser([pa.field("n", pa.int8())], strict=False).parse(values)
    assert (rows.to_pylist(), list(problems)) == ([{"n": 1}, None], [1])


def test_an_open_struct_takes_new_fields_and_anything_in_one_that_is_unread():
    inner = [with_rule(pa.field("a", pa.int8()), Rule.UNREAD), ("b", pa.struct({"n": "int8"}))]
    texts = ['{"a": "x", "a": 1, "new": 1, "b": {"n": 1}}', '{"b": {"new": 1}}']
    assert read(pa.struct(inner), texts, Rule.OPEN) == [{"a": None, "b": {"n": 1}}, MISFIT]


def test_a_default_stands_for_an_absent_field_but_not_for_null():
    field = with_default(pa.field("v", pa.list_(pa.date32())), b'["2030-01-02"]')
    rows, _ = JsonParser([field], strict=True).parse(column("{}", '{"v": null}', '{"v": []}'))
    assert rows.field("v").to_pylist() == [[date(2030, 1, 2)], None, []]


def test_a_long_column_keeps_its_order_and_its_misfits_positions():
    texts = [str(n) if n % 9999 else '"x"' for n in range(40_000)]
    assert read(pa.int32(), texts) == [n if n % 9999 else MISFIT for n in range(40_000)]


def test_a_type_that_json_has_no_spelling_for_is_refused_at_once():
    with pytest.raises(MillweirError, match="can't be read as duration"):
        JsonParser([pa.field("v", pa.list_(pa.duration("us")))], strict=False)
