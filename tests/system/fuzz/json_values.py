"""The fuzzer's target for our JSON parser, with Python's own as the judge."""

from functools import cache

import pyarrow as pa

from millweir.formats.json.parser import JsonParser
from millweir.formats.json.rules import Rule, with_rule
from tests.support.json_values import EDGES, TIMES, column, inferred, is_as_sent, loads

_NEIGHBOUR = b"{}"


@cache
def _declared():
    kinds = {
        "n": pa.list_(pa.int16()),
        "x": pa.list_(pa.float32()),
        "d": pa.list_(pa.decimal128(38, 9)),
        "t": pa.list_(pa.timestamp("ns", "UTC")),
        "m": pa.map_(pa.date32(), pa.time64("us")),
        "b": pa.binary(),
    }
    unscaled = with_rule(pa.field("u", pa.decimal128(9, 2)), Rule.UNSCALED)
    return JsonParser([*pa.schema(kinds), unscaled], strict=False)


def json_value(data):
    """Bytes are JSON just if Python says so, and what fits its inferred columns is unchanged."""
    values = column(_NEIGHBOUR, data, _NEIGHBOUR)
    rows, problems = _declared().parse(values)
    rows.validate(full=True)
    assert problems.keys() <= {1}
    try:
        sent = loads(data.decode("utf-8-sig"))
    except RecursionError:
        return
    except ValueError:
        assert "is not JSON" in problems[1]
        return
    assert not problems.get(1, "").startswith("the value is not JSON")
    # Inference goes on for each field, so that a large object would slow the search.
    if isinstance(sent, dict) and len(data) < 200:
        rows, problems = JsonParser(inferred(data), strict=True).parse(values)
        if problems:
            assert "twice" in problems[1] or b"\\ud" in data.lower()
        else:
            assert is_as_sent(rows[1].as_py(), sent)


def json_value_seeds():
    texts = [f'{{"n":[{each}],"x":[{each}],"d":["{each}"]}}' for each in EDGES]
    texts += [f'{{"t": ["{each}", null]}}' for each in TIMES]
    texts += [
        '{"m": {"2030-01-02": "03:04:05.6+07:00"}, "t": [1896091200000]}',
        '\ufeff{"b": "AP8=", "u": "\\/2o=", "\\u0061": [true, false, {"é": []}]}',
        '{"s": "\\ud83d\\ude00 \\n\\"€\N{GRINNING FACE}", "s2": [1, "\\\\", {}]}',
    ]
    return [text.encode() for text in texts]
