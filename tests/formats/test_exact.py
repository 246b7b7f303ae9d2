"""A value arrives in another type as it is, or does not fit."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from millweir.formats.exact import INTERVAL_PARTS, convert, wider

ID = UUID("12345678-9abc-def0-1234-56789abcdef0")
NANOS, MICROS = pa.timestamp("ns", "UTC"), pa.timestamp("us", "UTC")


@pytest.mark.parametrize(
    ("own", "kind", "fits", "expected", "misfit"),
    [
        (pa.int64(), pa.int32(), 7, 7, 2**31),
        (pa.int64(), pa.float64(), 2**53, 2.0**53, 2**53 + 1),
        (pa.int64(), pa.decimal128(4, 2), 99, Decimal(99), 100),
        (pa.uint64(), pa.int64(), 2**63 - 1, 2**63 - 1, 2**63),
        (pa.float64(), pa.int64(), 2.0, 2, 2.5),
        (pa.float64(), pa.float32(), 0.1, pa.scalar(0.1, pa.float32()).as_py(), 0.123456789012),
        (pa.float64(), pa.decimal128(5, 2), 0.1, Decimal("0.1"), 0.125),
        (pa.decimal128(30, 1), pa.float64(), Decimal("0.1"), 0.1, Decimal(2**53 + 1)),
        (pa.decimal128(5, 2), pa.decimal128(5, 1), Decimal("1.5"), Decimal("1.5"), Decimal("1.55")),
        (NANOS, MICROS, 1000, datetime(1970, 1, 1, 0, 0, 0, 1, UTC), 1001),
        (pa.timestamp("ms", "UTC"), MICROS, 0, datetime(1970, 1, 1, tzinfo=UTC), 2**62),
        (pa.timestamp("ms", "UTC"), pa.string(), 1, "1970-01-01T00:00:00.001Z", 2**62),
        (MICROS, pa.date32(), 86_400_000_000, date(1970, 1, 2), 1),
        (pa.time64("us"), pa.string(), 1, "00:00:00.000001", 2**40),
        (pa.string(), pa.time32("ms"), "01:02:03.5", time(1, 2, 3, 500_000), "01:02:03.0005"),
        (pa.string(), pa.uuid(), str(ID).upper(), ID, "12345678"),
        (pa.binary(), pa.string(), b"ok", "ok", b"\xff"),
        (pa.binary(), pa.binary(2), b"ok", b"ok", b"okay"),
    ],
)
def test_a_value_that_would_change_is_the_only_misfit(own, kind, fits, expected, misfit):
    values = pa.array([misfit, *[fits] * 20, None, misfit, fits], own)[1:]
    found, problems = convert(values, kind)
    assert found.type == kind
    assert found.to_pylist() == [*[expected] * 20, None, None, expected]
    assert list(problems) == [21]


@pytest.mark.parametrize(
    ("own", "value", "kind", "expected"),
    [
        (pa.uuid(), ID.bytes, pa.string(), str(ID)),
        (NANOS, 1, pa.string(), "1970-01-01T00:00:00.000000001Z"),
        (pa.decimal256(76, 1), Decimal("9" * 75 + ".5"), pa.string(), "9" * 75 + ".5"),
        (pa.dictionary(pa.int8(), pa.string()), "RED", pa.string(), "RED"),
        (pa.duration("ns"), 5, pa.int64(), 5),
        (
            pa.month_day_nano_interval(),
            (1, 2, 3),
            INTERVAL_PARTS,
            {"months": 1, "days": 2, "nanoseconds": 3},
        ),
    ],
)
def test_rare_types_have_a_plain_spelling(own, value, kind, expected):
    found, problems = convert(pa.array([None, None, value, None], own)[1:], kind)
    assert (found.to_pylist(), problems) == ([None, expected, None], {})


def test_nested_fields_are_matched_by_name_and_a_misfit_names_its_path():
    def order(number, **more):
        line = pa.struct({"qty": number, **more})
        return pa.struct({"lines": pa.list_(line), "by": pa.map_(number, line)})

    rows = [
        {"lines": [{"qty": 9}], "by": [(9, None)]},
        {"lines": [{"qty": 1, "old": 1}, None], "by": [(1, {"qty": 2})]},
        None,
        {"lines": [{"qty": 300}], "by": []},
        {"lines": None, "by": None},
    ]
    given = pa.array(rows, order(pa.int64(), old=pa.int8()))[1:]
    found, problems = convert(given, order(pa.int8(), new=pa.string()))
    found.validate(full=True)
    assert found.to_pylist() == [
        {"lines": [{"qty": 1, "new": None}, None], "by": [(1, {"qty": 2, "new": None})]},
        None,
        None,
        {"lines": None, "by": None},
    ]
    assert {at: str(why) for at, why in problems.items()} == {
        2: "the field lines.qty is 300, which does not fit the type int8"
    }


@pytest.mark.parametrize(
    ("one", "other", "both"),
    [
        (pa.int32(), pa.uint32(), pa.int64()),
        (pa.int64(), pa.uint64(), pa.decimal128(20, 0)),
        (pa.int32(), pa.float32(), pa.float64()),
        (pa.decimal128(10, 2), pa.decimal128(6, 4), pa.decimal128(12, 4)),
        (pa.timestamp("ms", "UTC"), MICROS, MICROS),
        (pa.timestamp("us"), MICROS, None),
        (pa.string(), pa.binary(), pa.binary()),
        (pa.string(), pa.int32(), None),
    ],
)
def test_the_wider_type_is_within_a_family(one, other, both):
    assert wider(one, other) == wider(other, one) == both
