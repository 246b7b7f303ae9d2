"""Arrow's columns as the text that COPY reads, a column at a call."""

import base64
import io
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from millweir.formats.changes.source_type import source_type
from millweir.formats.durations import is_span
from millweir.formats.json.format import JSON
from millweir.formats.nested import put_together, shape_of
from millweir.schemas.captured import Type
from millweir.tables.columns import converted, json_text
from millweir.tables.postgres.target import ColumnType, RefusedRow

_DECODER = msgspec.json.Decoder(float_hook=Decimal)
_QUOTED = r'(?s)"(?:[^"\\]|\\.)*"'
_LITERAL = r"^(\{|\[-?\d+:)"
"""An array that its source left as PostgreSQL's text, and did not make a JSON list of."""


def as_csv(rows: pa.RecordBatch, fields: pa.Schema, types: Mapping[str, ColumnType]) -> memoryview:
    """A list becomes an array where the table has one. Other nested values become JSON."""
    columns = [
        _column(rows[name], source_type(fields.field(name)), types[name])
        if name in types
        else rows[name]
        for name in rows.schema.names
    ]
    text = io.BytesIO()
    # Quotes are what tells an empty string from null.
    options = csv.WriteOptions(include_header=False, quoting_style="all_valid")
    csv.write_csv(pa.record_batch(columns, rows.schema.names), text, options)
    return text.getbuffer()


def _column(column: pa.Array, source: Type | None, target: ColumnType) -> pa.Array:
    if source is not None and column.type == pa.string():  # as the source spelled it in JSON
        if source.plain.kind == "array" and target.is_array:
            return _from_json_lists(column, source.plain.of, target)
        if not target.is_array and _begins_alike(source, target):
            return _padded(column, len(target.fields))
        if source.builtin == "bytea" and target.base == "bytea":
            return _text(_from_json(column, pa.binary()))
    if shape_of(column.type) == "list" and target.is_array:
        return _array(column)
    return _text(column)


def _text(column: pa.Array) -> pa.Array:
    kind, types = column.type, pa.types
    if types.is_dictionary(kind):
        return _text(column.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType) or is_span(kind):
        return converted(column, pa.field("", pa.string()))
    if shape_of(kind) != "scalar":
        return json_text(column)
    if types.is_binary(kind) or types.is_fixed_size_binary(kind):
        return _joined("\\x", _hex(column.cast(pa.binary())))
    return column.cast(pa.string())


def _hex(column: pa.BinaryArray) -> pa.Array:
    whole = pa.concat_arrays([column])  # so that its offsets begin at 0
    valid, ends, data = whole.buffers()
    doubled = pc.multiply_checked(
        pa.Array.from_buffers(pa.int32(), len(whole) + 1, [None, ends]), pa.scalar(2, pa.int32())
    )
    digits = pa.py_buffer(memoryview(data or b"").hex().encode())
    return pa.Array.from_buffers(pa.string(), len(whole), [valid, doubled.buffers()[1], digits])


def _array(lists: pa.Array) -> pa.Array:
    elements = pc.list_flatten(lists)
    if shape_of(elements.type) == "list":
        texts = _array(elements)
    else:
        escaped = pc.replace_substring(_text(elements), "\\", "\\\\")
        texts = _joined('"', pc.replace_substring(escaped, '"', '\\"'), '"')
    parts = put_together(lists, pa.list_(pa.string()), [texts.fill_null("NULL")])
    return _joined("{", pc.binary_join(parts, ","), "}")


def _from_json_lists(texts: pa.Array, element: Type | None, target: ColumnType) -> pa.Array:
    is_bytes = element is not None and element.builtin == "bytea"
    is_literal = pc.match_substring_regex(texts, _LITERAL).fill_null(False)
    is_deep = pc.starts_with(texts, "[[").fill_null(False)
    flat = pc.if_else(pc.or_(is_literal, is_deep), None, texts)
    kind = pa.list_(pa.binary() if is_bytes else pa.string())
    lists = _from_json(flat, kind)
    if element is not None and _begins_alike(element, target):
        lists = put_together(lists, kind, [_padded(pc.list_flatten(lists), len(target.fields))])
    result = pc.if_else(is_literal, texts, _array(lists))
    if not is_deep.true_count:
        return result
    try:
        deep = [
            _deep(_DECODER.decode(text), is_bytes) for text in texts.filter(is_deep).to_pylist()
        ]
    except ValueError as error:
        raise RefusedRow(f"an array is not as its source writes them: {error}") from None
    return pc.replace_with_mask(result, is_deep, pa.array(deep, pa.string()))


def _begins_alike(source: Type, target: ColumnType) -> bool:
    """False once the source has dropped a field: padding would shift the later ones' values."""
    names = tuple(name for name, _ in source.plain.fields)
    return bool(names) and names == target.fields[: len(names)]


def _padded(composites: pa.Array, fields: int) -> pa.Array:
    """With null for the fields that their type has gained, as PostgreSQL shows its own old ones."""
    commas = pc.count_substring(pc.replace_substring_regex(composites, _QUOTED, ""), ",")
    missing = pc.max_element_wise(pc.subtract(fields - 1, commas), 0)
    padded = _joined(
        pc.utf8_slice_codeunits(composites, 0, -1), pc.binary_repeat(",", missing), ")"
    )
    return pc.if_else(pc.ends_with(composites, ")"), padded, composites)


def _deep(value: Any, is_bytes: bool) -> str:
    if isinstance(value, list):
        return "{" + ",".join(_deep(each, is_bytes) for each in value) + "}"
    if value is None:
        return "NULL"
    text = "\\x" + base64.b64decode(value).hex() if is_bytes else str(value)
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _from_json(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    quote = '"' if kind == pa.binary() else ""
    objects = _joined('{"value":' + quote, texts, quote + "}").cast(pa.binary())
    rows, problems = JSON.parser([pa.field("value", kind)], strict=True).parse(objects)
    for problem in problems.values():
        raise RefusedRow(problem)
    return rows.flatten()[0]


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")
