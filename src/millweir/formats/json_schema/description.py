"""A JSON Schema for Arrow's columns, from which `columns` gives the same ones back."""

from typing import Any

import pyarrow as pa
from pyarrow import types

from millweir.failure import MillweirError
from millweir.formats.json.rules import own_metadata
from millweir.formats.json_schema.columns import METADATA, TYPE
from millweir.formats.nested import shape_of

_PLAIN: dict[pa.DataType, dict[str, Any]] = {
    pa.bool_(): {"type": "boolean"},
    pa.int64(): {"type": "integer"},
    pa.string(): {"type": "string"},
    pa.binary(): {"type": "string", "contentEncoding": "base64"},
    pa.date32(): {"type": "string", "format": "date"},
    pa.timestamp("us", "UTC"): {"type": "string", "format": "date-time"},
    pa.uuid(): {"type": "string", "format": "uuid"},
}


def described(fields: list[pa.Field], name: str) -> dict[str, Any]:
    draft = "http://json-schema.org/draft-07/schema#"
    return {"$schema": draft, "title": name, **_of_type(pa.struct(fields), name)}


def _of_field(field: pa.Field, name: str) -> dict[str, Any]:
    schema = dict(_of_type(field.type, name))
    if field.nullable and schema.get("type", "null") != "null":
        kinds = schema["type"]
        schema["type"] = ["null", *([kinds] if isinstance(kinds, str) else kinds)]
    if metadata := own_metadata(field):
        schema[METADATA] = {
            key.decode(errors="replace"): text.decode(errors="replace")
            for key, text in metadata.items()
        }
    return schema


def _of_type(kind: pa.DataType, name: str) -> dict[str, Any]:
    match shape_of(kind):
        case "struct":
            # Closed, for only then is it a compatible change to add a field.
            return {
                "type": "object",
                "properties": {field.name: _of_field(field, field.name) for field in kind},
                "required": [field.name for field in kind if not field.nullable],
                "additionalProperties": False,
            }
        case "list":
            return {"type": "array", "items": _of_field(kind.value_field, name)}
        case "map":
            key = kind.key_type
            if shape_of(key) != "scalar" or types.is_boolean(key) or types.is_duration(key):
                raise MillweirError(f"the map {name} has keys of {key}; JSON needs them as strings")
            names = {} if key == pa.string() else {"propertyNames": {TYPE: str(key)}}
            values = _of_field(kind.item_field, name)
            return {"type": "object", **names, "additionalProperties": values}
    if kind in _PLAIN:
        return _PLAIN[kind]
    if types.is_dictionary(kind):
        return _of_type(kind.value_type, name)
    if isinstance(kind, pa.BaseExtensionType):
        return _of_type(kind.storage_type, name)
    return _spelling(kind, name) | {TYPE: str(kind)}


def _spelling(kind: pa.DataType, name: str) -> dict[str, Any]:
    if types.is_integer(kind) or types.is_duration(kind):
        return {"type": "integer"}
    if types.is_decimal(kind):
        return {"type": "number"}
    if kind in (pa.float32(), pa.float64()):
        return {"type": ["number", "string"], "pattern": "^(NaN|-?Infinity)$"}
    if types.is_large_binary(kind) or types.is_fixed_size_binary(kind):
        return _PLAIN[pa.binary()]
    if types.is_timestamp(kind) and kind.tz:
        return {"type": "string", "format": "date-time"}
    if types.is_null(kind):
        return {"type": "null"}
    if types.is_large_string(kind) or (types.is_temporal(kind) and not types.is_interval(kind)):
        return {"type": "string"}
    raise MillweirError(f"the column {name} is {kind}, which JSON can't hold; cast it to a string")
