"""Arrow columns as JSON text, with no Python for each row but where a type is nested or rare."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

_CONTROLS = {chr(code): msgspec.json.encode(chr(code))[1:-1].decode() for code in range(0x20)}
_ENCODER = msgspec.json.Encoder(decimal_format="number", enc_hook=str)


def objects(names: Sequence[str], columns: Sequence[pa.Array]) -> list[bytes]:
    """One object a row, from columns of JSON text in which a null stands for `null`."""
    parts: list[str | pa.Array] = []
    for name, column in zip(names, columns, strict=True):
        parts += (f"{',' if parts else '{'}{_ENCODER.encode(name).decode()}:", column)
    joined = pc.binary_join_element_wise(
        *parts, "}", "", null_handling="replace", null_replacement="null"
    )
    rows: list[bytes] = joined.cast(pa.binary()).to_pylist()
    return rows


def quoted(texts: pa.Array) -> pa.Array:
    texts = pc.replace_substring(pc.replace_substring(texts, "\\", "\\\\"), '"', '\\"')
    odd = texts.filter(pc.match_substring_regex(texts, r"[\x00-\x1f]"))
    for control, escape in _CONTROLS.items() if len(odd) else ():
        if pc.match_substring(odd, control).true_count:
            texts = pc.replace_substring(texts, control, escape)
    return pc.binary_join_element_wise('"', texts, '"', "")


def as_json(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return as_json(column.dictionary).take(column.indices)
    if pa.types.is_floating(kind):
        return pc.if_else(pc.is_finite(column), column.cast(pa.string()), None)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
        return column.cast(pa.string())
    if _is_text(kind) or pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return quoted(as_text(column))
    values = column.to_pylist(maps_as_pydicts="lossy")
    texts = [None if value is None else _ENCODER.encode(value) for value in values]
    return pa.array(texts, pa.string())


def as_text(column: pa.Array) -> pa.Array:
    """Each value as in `as_json`, but with no quotes or escapes around a string."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return as_text(column.dictionary).take(column.indices)
    if _is_text(kind) or pa.types.is_date(kind):
        return column.cast(pa.string())
    if not pa.types.is_timestamp(kind):
        return pc.ascii_trim(as_json(column), '"')
    text = column.cast(pa.timestamp(kind.unit)).cast(pa.string())
    if kind.unit != "s":
        text = pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
    text = pc.replace_substring(text, " ", "T")
    return pc.binary_join_element_wise(text, "Z" if kind.tz else "", "")


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())
