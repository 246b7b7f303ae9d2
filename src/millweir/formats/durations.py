"""Spans of time as ISO 8601 text, for tables that have no type for them."""

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.exact import INTERVAL_PARTS, convert

_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def is_span(kind: pa.DataType) -> bool:
    return bool(pa.types.is_duration(kind) or pa.types.is_interval(kind))


def iso_text(spans: pa.Array) -> pa.Array:
    """Such as `PT1.500S` or `P1M2DT-0.000000001S`. Each part has its own sign, as in PostgreSQL."""
    if pa.types.is_duration(spans.type):
        seconds = _seconds(spans.view(pa.int64()), _DIGITS[spans.type.unit])
        return pc.binary_join_element_wise("PT", seconds, "S", "")
    months, days, nanoseconds = convert(spans, INTERVAL_PARTS)[0].flatten()
    parts = "P", months.cast(pa.string()), "M", days.cast(pa.string()), "DT"
    return pc.binary_join_element_wise(*parts, _seconds(nanoseconds, 9), "S", "")


def _seconds(counts: pa.Array, digits: int) -> pa.Array:
    text = counts.cast(pa.string())
    if not digits:
        return text
    padded = pc.utf8_lpad(pc.utf8_ltrim(text, "-"), digits + 1, "0")
    whole, fraction = (pc.utf8_slice_codeunits(padded, *at) for at in ((0, -digits), (-digits,)))
    sign = pc.if_else(pc.less(counts, 0), "-", "")
    return pc.binary_join_element_wise(sign, whole, ".", fraction, "")
