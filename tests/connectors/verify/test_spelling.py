"""Values are spelled alike if they are equal, and only then."""

import datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from millweir.connectors.verify import kinds
from millweir.connectors.verify.spelling import speller, values_of

NOON = datetime.datetime(2030, 1, 2, 12, tzinfo=datetime.UTC)
# A type in PostgreSQL and its text, a type in a file, the same value, and the nearest others.
CASES = [
    ("bigint", "9007199254740993", pa.int64(), 2**53 + 1, [2**53, None]),
    ("bigint", "9007199254740992", pa.decimal128(20, 2), Decimal(2**53), [Decimal(2**53 + 1)]),
    ("numeric", "0.1", pa.float64(), 0.1, [0.10000000000000002]),
    ("numeric", "1.50", pa.string(), "1.50", ["1.5"]),
    ("numeric(9,8)", "0.00000010", pa.decimal128(9, 8), Decimal("1e-7"), [Decimal(0)]),
    ("double precision", "-0", pa.float64(), -0.0, [0.0]),
    ("double precision", "9.999999999999999e+22", pa.float64(), 1e23, [1.0000000000000001e23]),
    ("real", "0.1", pa.float32(), 0.1, [0.10000001, float("nan")]),
    ("text", "", pa.string(), "", [None, " "]),
    ("text", "1.0", pa.string(), "1.0", ["1"]),
    ("jsonb", '{"a": 1}', pa.string(), '{"a": 1}', ['{"a": 1, "b": null}']),
    ("boolean", "f", pa.bool_(), False, [True, None]),
    ("bytea", "\\x00", pa.binary(), b"\0", [b"", b"\0\0"]),
    ("bytea", "\\x01ff", pa.string(), "Af8=", ["Af4="]),
    ("time without time zone", "10:00:10", pa.time64("us"), 36010 * 10**6, [36001 * 10**6]),
    ("date", "2030-01-02", pa.date32(), NOON.date(), [datetime.date(2030, 2, 1)]),
    ("date", "0044-03-15 BC", pa.date32(), -735_160, [-735_159, -735_525]),
    ("date", "100000-01-01", pa.date32(), 35_804_722, [35_804_723]),
    (
        "timestamp with time zone",
        "2030-01-02 12:00:00+00",
        pa.timestamp("us", "Asia/Kolkata"),
        NOON,
        [NOON.replace(microsecond=1), NOON.replace(hour=0)],
    ),
    ("text[]", '{"NULL",NULL}', pa.list_(pa.string()), ["NULL", None], [[None, "NULL"], ["NULL"]]),
    ("integer[]", "[0:0]={1}", pa.string(), "[0:0]={1}", ["[1]", "[[1]]", "junk"]),
]


@pytest.mark.parametrize(("sql", "text", "kind", "same", "others"), CASES)
def test_only_the_same_value_has_the_same_spelling(sql, text, kind, same, others):
    spell = speller(kinds.of_sql(sql), kinds.of_arrow(kind))
    spelled = [spell(each) for each in values_of(pa.array([same, *others], kind))]
    assert [each == spell(text) for each in spelled] == [True] + [False] * len(others)
