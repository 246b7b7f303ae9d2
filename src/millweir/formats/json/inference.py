"""The narrowest columns that JSON objects fit. Where values disagree, the column is a string."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeAlias

import pyarrow as pa

from millweir.formats.json.parser import JsonParser
from millweir.formats.json.values import converter, decode_object
from millweir.formats.value_format import BadValue

_Kind: TypeAlias = "str | list[_Kind] | dict[str, _Kind]"
"""A name from `_TYPES`, an array as a list of its one kind of element, or an object's fields."""

_TYPES = {
    "null": pa.string(),
    "boolean": pa.bool_(),
    "long": pa.int64(),
    "double": pa.float64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "string": pa.string(),
}
_WIDER = {frozenset({"long", "double"}): "double", frozenset({"date", "timestamp"}): "timestamp"}
_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:?\d\d)?)?")
_AS_TIME = converter(_TYPES["timestamp"], strict=True)
_MAX_DEPTH = 16
_MAX_NESTED_FIELDS = 200
"""An object with more is keyed by data, such as ids, and stays JSON text."""


class JsonInference:
    def __init__(self) -> None:
        self._kind: dict[str, _Kind] = {}

    @property
    def fields(self) -> list[pa.Field]:
        return [pa.field(name, _type_of(kind)) for name, kind in self._kind.items()]

    def add(self, values: pa.BinaryArray) -> None:
        """What is not a JSON object says nothing of the columns, and is passed over."""
        # Values that fit already are the usual case, and are checked natively.
        settled = (pa.field(name, _type_of(kind, pa.null())) for name, kind in self._kind.items())
        if _fits(pa.struct(settled), values):
            return
        for text in values.drop_null().to_pylist():
            with suppress(BadValue):
                for name, value in decode_object(text).items():
                    self._kind[name] = _widened(self._kind.get(name, "null"), value, _MAX_DEPTH)


def _fits(kind: pa.StructType, values: pa.BinaryArray) -> bool:
    return JsonParser(kind, strict=True).parse_natively(values) is not None


def _widened(kind: _Kind, value: Any, depth: int) -> _Kind:
    if value is None or kind == "string":
        return kind
    if isinstance(value, dict) and depth and (kind == "null" or isinstance(kind, dict)):
        fields = kind if isinstance(kind, dict) else {}
        for name, each in value.items():
            fields[name] = _widened(fields.get(name, "null"), each, depth - 1)
        return fields if len(fields) <= _MAX_NESTED_FIELDS else "string"
    if isinstance(value, list) and depth and (kind == "null" or isinstance(kind, list)):
        element = kind[0] if isinstance(kind, list) else "null"
        for each in value:
            element = _widened(element, each, depth - 1)
        return [element]
    own = _kind_of(value)
    if kind in ("null", own):
        return own
    return _WIDER.get(frozenset({kind, own}), "string") if isinstance(kind, str) else "string"


def _kind_of(value: Any) -> str:
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int):
        return "long" if -(2**63) <= value < 2**63 else "string"
    if isinstance(value, float) or (isinstance(value, Decimal) and value.adjusted() < 308):
        return "double"
    if isinstance(value, str) and (found := _TIME.fullmatch(value)):
        with suppress(BadValue):
            _AS_TIME(value)
            return "timestamp" if found[1] else "date"
    return "string"


def _type_of(kind: _Kind, unknown: pa.DataType = _TYPES["null"]) -> pa.DataType:
    if kind in ("null", {}):
        return unknown
    if isinstance(kind, dict):
        return pa.struct([(name, _type_of(each, unknown)) for name, each in kind.items()])
    return pa.list_(_type_of(kind[0], unknown)) if isinstance(kind, list) else _TYPES[kind]
