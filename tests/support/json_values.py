"""Python's `json` as the judge of our parser, and JSON texts that are hard to keep as they are."""

import json
import math
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
from hypothesis import strategies as st

from millweir.formats.json.inference import JsonInference

TIMES = [
    *("2030-01-02", "2030-02-30", "0000-01-01", "0001-01-01", "9999-12-31", "2030-01-02 0304"),
    *(
        "2030-01-02T03:04",
        "2030-01-02 03:04:05.5",
        "2030-01-02T03:04:05Z",
        "2030-01-02 10:00-11:00",
    ),
    *("2030-07-01T12:00:00.1234560+02:00", "2030-07-01T12:00:00.123456789+02:00"),
    *("9999-12-31T23:59:59.999999Z", "9999-12-31T23:59:59-05:00", "2016-12-31T23:59:60Z"),
]
EDGES = [
    *("-0", "-0.0", "1.50", "1E2", "3.5e20", "1e-400", "1e400", "4.9e-324", "0.30000000000000004"),
    *("0.30000000000000005", "123456789012345.68", "9007199254740992", "9007199254740993", "NaN"),
    *(str(2**63 - 1), str(2**63), str(-(2**63)), str(2**60), "1" + "0" * 38, "-Infinity", "0e99"),
]
NUMBERS = (
    st.sampled_from(EDGES)
    | st.integers().map(str)
    | st.floats().map(json.dumps)
    | st.from_regex(r"-?(0|[1-9][0-9]{0,24})(\.[0-9]{1,24})?([eE][-+]?[0-9]{1,2})?", fullmatch=True)
)
_STRINGS = st.sampled_from([*TIMES, "01067", "7", "NaN", "\0"]) | st.text(max_size=6)
STRINGS = st.builds(json.dumps, _STRINGS, ensure_ascii=st.booleans())
SCALARS = NUMBERS | STRINGS | st.sampled_from(["null", "true", "false"])


def objects_of(values):
    members = st.dictionaries(st.sampled_from("abé"), values)
    return members.map(lambda found: "{" + ", ".join(f'"{k}": {v}' for k, v in found.items()) + "}")


VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda v: f"[{' ,'.join(v)}]") | objects_of(inner)
    ),
    max_leaves=6,
)


class Spelled(str):
    """A number, as it was sent."""


def loads(text):
    return json.loads(text, parse_int=Spelled, parse_float=Spelled, parse_constant=Spelled)


def column(*values):
    return pa.array([each.encode() if isinstance(each, str) else each for each in values], "binary")


def inferred(*values, known=()):
    inference = JsonInference(known)
    inference.add(column(*values))
    return inference.fields


def is_as_sent(arrived, sent):
    """`sent` is from `loads`. What is not a string arrives in a string column as its JSON."""
    if arrived is None or sent is None:
        return arrived is sent
    match arrived:
        case str():
            return arrived == sent if type(sent) is str else loads(arrived) == sent
        case bool():
            return arrived is sent
        case float() if math.isnan(arrived):
            return type(sent) is Spelled and sent == "NaN"
        case int() | float() | Decimal():
            return type(sent) is Spelled and Decimal(str(arrived)) == Decimal(sent)
        case datetime():
            finer = sent.partition(".")[2].partition("+")[0].partition("-")[0][6:].strip("0Zz")
            return arrived == datetime.fromisoformat(sent.upper()) and len(sent) > 10 and not finer
        case date():
            return arrived.isoformat() == sent
        case list():
            return len(arrived) == len(sent) and all(map(is_as_sent, arrived, sent))
    return sent.keys() <= arrived.keys() and all(
        is_as_sent(arrived[k], sent.get(k)) for k in arrived
    )
