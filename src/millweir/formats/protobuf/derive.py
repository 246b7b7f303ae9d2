"""A Protobuf schema for Arrow's columns. Fields are numbered by position."""

from __future__ import annotations

import re
from collections.abc import Iterable

import pyarrow as pa
from pyarrow import types

from millweir.formats.nested import shape_of
from millweir.formats.protobuf.kinds import WRAPPER_OPTION
from millweir.schemas.protobuf.built_in import DECIMAL
from millweir.schemas.protobuf.descriptors import json_name
from millweir.schemas.protobuf.language import ProtobufSchema
from millweir.schemas.schema import InvalidSchema, Linked, Schema

_NAME = re.compile("[A-Za-z_][A-Za-z0-9_]*")
_SCALARS = {
    pa.type_for_alias(alias): scalar
    for scalar, aliases in {
        "bool": "bool",
        "int32": "int8 int16 int32 uint8 uint16",
        "int64": "int64",
        "uint32": "uint32",
        "uint64": "uint64",
        "float": "float16 float32",
        "double": "float64",
        "string": "string large_string string_view null",
        "bytes": "binary large_binary binary_view",
    }.items()
    for alias in aliases.split()
} | {pa.uuid(): "string", pa.json_(): "string"}
_KNOWN = (
    (types.is_timestamp, "google.protobuf.Timestamp", "google/protobuf/timestamp.proto"),
    (types.is_duration, "google.protobuf.Duration", "google/protobuf/duration.proto"),
    (types.is_date, "google.type.Date", "google/type/date.proto"),
    (types.is_time, "google.type.TimeOfDay", "google/type/timeofday.proto"),
    (types.is_decimal, "confluent.type.Decimal", DECIMAL),
)


def schema_for(fields: Iterable[pa.Field], name: str) -> Schema:
    imports: set[str] = set()
    message = _message(re.sub(r"\W", "_", name, flags=re.ASCII), list(fields), "", imports)
    heading = "".join(f'import "{each}";' for each in sorted(imports))
    text = f'syntax = "proto3"; {heading} {message}'
    try:
        return Schema("PROTOBUF", ProtobufSchema(Linked(Schema("PROTOBUF", text))).canonical())
    except InvalidSchema as error:
        cause = str(error).removeprefix("line 1: ")
        raise InvalidSchema(f"the columns make no Protobuf schema: {cause}") from None


def _message(name: str, fields: list[pa.Field], path: str, imports: set[str], own: str = "") -> str:
    nested, lines = [own], []
    taken = {field.name for field in fields}
    for number, field in enumerate(fields, 1):
        here, kind = path + field.name, field.type
        if not _NAME.fullmatch(field.name):
            raise InvalidSchema(
                f"the column {here!r} can't be a Protobuf field; give it a name of ASCII letters, "
                "digits and underscores"
            )
        shape = shape_of(kind)
        item = kind.item_type if shape == "map" else kind.value_type if shape == "list" else kind
        item = item.value_type if types.is_dictionary(item) else item
        spelled = _plain(item, here, imports) if shape_of(item) == "scalar" else None
        if spelled is None:
            spelled = f"{json_name('_' + field.name)}Value"
            while spelled in taken or not _NAME.fullmatch(spelled):
                spelled = f"X{spelled}"
            taken.add(spelled)
            nested.append(_nested(spelled, item, f"{here}.", imports))
        if shape == "map":
            spelled = f"map<{_plain(kind.key_type, here, imports)}, {spelled}>"
        elif shape == "list":
            spelled = f"repeated {spelled}"
        elif field.nullable and spelled in _SCALARS.values():
            spelled = f"optional {spelled}"
        lines.append(f"{spelled} {field.name} = {number}{_options(item)};")
    return f"message {name} {{ {' '.join([*nested, *lines])} }}"


def _nested(name: str, kind: pa.DataType, path: str, imports: set[str]) -> str:
    """A list or map can't hold another, so that gets a message that stands for it."""
    if shape_of(kind) == "struct":
        return _message(name, list(kind), path, imports)
    mark = f'option (confluent.message_meta).params = {{key: "{WRAPPER_OPTION}" value: "true"}};'
    return _message(name, [pa.field("values", kind)], path, imports, mark)


def _plain(kind: pa.DataType, path: str, imports: set[str]) -> str:
    for is_kind, name, file in _KNOWN:
        if is_kind(kind):
            imports.add(file)
            return f".{name}"
    if scalar := "bytes" if types.is_fixed_size_binary(kind) else _SCALARS.get(kind):
        return scalar
    raise InvalidSchema(f"the column {path} has the type {kind}, which Protobuf lacks; cast it")


def _options(kind: pa.DataType) -> str:
    params: dict[str, object] = {}
    if types.is_decimal(kind):
        params = {"precision": kind.precision, "scale": kind.scale}
    if getattr(kind, "unit", None) == "ns":
        params["precision"] = 9
    if types.is_timestamp(kind) and kind.tz is None:
        params["zone"] = "none"
    pairs = " ".join(f'params {{key: "{key}" value: "{value}"}}' for key, value in params.items())
    return f" [(confluent.field_meta) = {{{pairs}}}]" if params else ""
