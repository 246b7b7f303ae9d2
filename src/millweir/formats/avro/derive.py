"""An Avro schema that holds Arrow's columns exactly."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
from pyarrow import types

from millweir.failure import MillweirError
from millweir.formats.nested import parts_of, shape_of
from millweir.schemas.avro.parser import NAME, NAME_RULE
from millweir.schemas.avro.tree import PRIMITIVES

_UNITS = {"s": "millis", "ms": "millis", "us": "micros", "ns": "nanos"}
_PLAIN = {
    "null": [pa.null()],
    "boolean": [pa.bool_()],
    "int": [pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint16()],
    "long": [pa.int64(), pa.uint32()],
    "float": [pa.float16(), pa.float32()],
    "double": [pa.float64()],
    "string": [pa.string(), pa.large_string()],
    "bytes": [pa.binary(), pa.large_binary()],
}

Path = tuple[str, ...]


def derive_schema(fields: Iterable[pa.Field], name: str) -> dict[str, Any]:
    """The record's name is made to fit, as it is often a topic's. The columns' names are not."""
    parts = [re.sub(r"[^A-Za-z0-9_]", "_", part) for part in name.split(".")]
    parts = [
        part if NAME.fullmatch(part) and part not in PRIMITIVES else f"_{part}" for part in parts
    ]
    return _record(fields, ".".join(parts), ())


def _record(fields: Iterable[pa.Field], name: str, path: Path) -> dict[str, Any]:
    """An inner record is named for its place, so its name is unique and lasts."""
    nodes: dict[str, dict[str, Any]] = {}
    for field in fields:
        inner = (*path, field.name)
        if not NAME.fullmatch(field.name) or field.name in nodes:
            why = "it is given twice" if field.name in nodes else NAME_RULE
            raise MillweirError(f'Avro refuses the column "{".".join(inner)}", as {why}; rename it')
        own_name = f"{name}.{'_' * (field.name.lstrip('_') in PRIMITIVES)}{field.name}"
        nodes[field.name] = {"name": field.name, "type": _nullable(field, own_name, inner)}
        if field.nullable:
            nodes[field.name]["default"] = None
    return {"type": "record", "name": name, "fields": list(nodes.values())}


def _nullable(field: pa.Field, name: str, path: Path) -> Any:
    node = _type(field.type, name, path)
    return ["null", node] if field.nullable and node != "null" else node


def _type(kind: pa.DataType, name: str, path: Path) -> Any:
    parts = parts_of(kind)
    match shape_of(kind):
        case "struct":
            return _record(kind, name, path)
        case "list":
            return {"type": "array", "items": _nullable(parts["element"], name, path)}
        case "map" if kind.key_type in _PLAIN["string"]:
            return {"type": "map", "values": _nullable(parts["value"], name, path)}
    if types.is_dictionary(kind):
        return _type(kind.value_type, name, path)
    if types.is_fixed_size_binary(kind):
        return {"type": "fixed", "name": name, "size": kind.byte_width}
    node = next((plain for plain, kinds in _PLAIN.items() if kind in kinds), None) or _logical(kind)
    if node is None:
        way = "its keys to strings" if types.is_map(kind) else "it to a number or a string"
        raise MillweirError(
            f"Avro has no type for the column {'.'.join(path)}, a {kind}; cast {way}"
        )
    return node


def _logical(kind: pa.DataType) -> dict[str, Any] | None:
    if kind == pa.uint64():
        kind = pa.decimal128(20, 0)
    if types.is_decimal(kind):
        scale = max(kind.scale, 0)
        digits = {"precision": max(kind.precision + scale - kind.scale, scale), "scale": scale}
        return {"type": "bytes", "logicalType": "decimal", **digits}
    if types.is_timestamp(kind):
        zone = "" if kind.tz else "local-"
        return {"type": "long", "logicalType": f"{zone}timestamp-{_UNITS[kind.unit]}"}
    for is_it, carrier, logical in (
        (types.is_date(kind), "int", "date"),
        (types.is_time32(kind), "int", "time-millis"),
        (types.is_time64(kind), "long", "time-micros"),
        (kind == pa.uuid(), "string", "uuid"),
    ):
        if is_it:
            return {"type": carrier, "logicalType": logical}
    return None
