"""The Arrow column of each field of a Protobuf message."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from millweir.formats.nested import parts_of, shape_of
from millweir.formats.protobuf.kinds import WRAPPER_OPTION, FieldType, MessageType, is_map, kind_of
from millweir.native.protobuf_steps import Wire
from millweir.schemas.protobuf.descriptors import Field
from millweir.schemas.protobuf.language import ProtobufSchema
from millweir.schemas.protobuf.options import with_extensions
from millweir.schemas.schema import InvalidSchema

MAX_COLUMNS = 10_000
MAX_DEPTH = 16
"""Messages that are nested deeper are JSON text, like one that is nested in itself."""
DEFAULT_DECIMAL = pa.decimal128(38, 18)

_UINT64 = pa.decimal128(20, 0)
"""Spark and PostgreSQL have no unsigned types."""
_TYPES = {
    name: kind
    for names, kind in {
        "int32 sint32 sfixed32": pa.int32(),
        "int64 sint64 sfixed64 uint32 fixed32": pa.int64(),
        "uint64 fixed64": _UINT64,
        "float": pa.float32(),
        "double": pa.float64(),
        "bool": pa.bool_(),
        "string enum json": pa.string(),
        "bytes": pa.binary(),
        "date": pa.date32(),
    }.items()
    for name in names.split()
}


@dataclass(frozen=True)
class Member:
    field: FieldType
    kind: str
    """As `kind_of` says, or `mark` for a message with no fields. `json` is any that is text."""
    type: pa.DataType
    """Of one value, also if the field is repeated."""
    members: tuple[Member, ...] = ()

    @property
    def column(self) -> pa.Field:
        kind = self.type
        if is_map(self.field):
            kind = pa.map_(self.members[0].type, self.members[1].column.type)
        elif self.field.is_repeated:
            kind = pa.list_(kind)
        return pa.field(self.field.name, kind, metadata={"number": str(self.field.number)})


def wire_type(field: FieldType) -> int:
    """Of one value."""
    kind = kind_of(field)
    if field.message_type is not None or kind in ("string", "bytes"):
        return Wire.GROUP if field.type == Field.TYPE_GROUP else Wire.SIZED
    if kind in ("double", "fixed64", "sfixed64"):
        return Wire.FIXED64
    return Wire.FIXED32 if kind in ("float", "fixed32", "sfixed32") else Wire.VARINT


def members_of(
    schema: ProtobufSchema, message: MessageType, wanted: pa.DataType | None = None
) -> tuple[Member, ...]:
    """Where a time or a decimal can be one of several types, it is the one that is `wanted`."""
    return _Mapper(schema).members(message, wanted, ())


class _Mapper:
    def __init__(self, schema: ProtobufSchema) -> None:
        self._schema = schema
        self._count = 0

    def members(
        self, message: MessageType, wanted: pa.DataType | None, outer: tuple[str, ...]
    ) -> tuple[Member, ...]:
        self._count += len(message.fields)
        outer = (*outer, message.full_name)
        if self._count > MAX_COLUMNS:
            raise InvalidSchema(
                f"the message {outer[0]} has more than {MAX_COLUMNS:,} columns, with those of its "
                "nested messages; read its values as objects or as bytes"
            )
        hints = {name: each.type for name, each in parts_of(wanted).items()} if wanted else {}
        if self._is_wrapper(message):
            hints = {message.fields[0].name: wanted}
        declared = self._schema.definitions.messages[message.full_name].field
        options = {field.name: field.options for field in declared}
        return tuple(
            self._member(field, self._params(options[field.name]), hints.get(field.name), outer)
            for field in message.fields
        )

    def _params(self, options: Any) -> Mapping[str, str]:
        if options.ByteSize():
            for field, value in with_extensions(options, self._schema.pool).ListFields():
                if field.message_type and field.file.name == "confluent/meta.proto":
                    return dict(value.params)
        return {}

    def _is_wrapper(self, message: MessageType) -> bool:
        options = self._schema.definitions.messages[message.full_name].options
        fields = message.fields
        return (
            len(fields) == 1 and fields[0].is_repeated and WRAPPER_OPTION in self._params(options)
        )

    def _member(
        self,
        field: FieldType,
        params: Mapping[str, str],
        wanted: pa.DataType | None,
        outer: tuple[str, ...],
    ) -> Member:
        kind, message = kind_of(field), field.message_type
        if is_map(field):
            key, value = message.fields
            hint = wanted.item_type if wanted and shape_of(wanted) == "map" else None
            pair = self._member(key, {}, None, outer), self._member(value, params, hint, outer)
            return Member(field, kind, pa.struct(each.column for each in pair), pair)
        if wanted and field.is_repeated and shape_of(wanted) == "list":
            wanted = wanted.value_type
        if kind == "message" and (message.full_name in outer or len(outer) >= MAX_DEPTH):
            kind = "json"
        elif message and kind not in ("json", "wrapper") and wanted and pa.types.is_struct(wanted):
            kind = "message"
        if kind not in ("message", "wrapper"):
            return Member(field, kind, _TYPES.get(kind) or _chosen_type(kind, params, wanted))
        if not message.fields:
            return Member(field, "mark", pa.bool_())
        members = self.members(message, wanted, outer)
        member = Member(field, kind, pa.struct(each.column for each in members), members)
        if kind == "wrapper" or self._is_wrapper(message):
            return replace(member, kind="wrapper", type=members[0].column.type)
        return member


def _chosen_type(kind: str, params: Mapping[str, str], wanted: pa.DataType | None) -> pa.DataType:
    def number(name: str) -> int | None:
        text = params.get(name, "")
        return int(text) if text.isascii() and text.isdigit() and len(text) < 4 else None

    if kind == "decimal":
        precision, scale = number("precision") or 38, number("scale")
        if wanted and pa.types.is_decimal(wanted):
            precision, scale = wanted.precision, wanted.scale
        if scale is None or not 0 <= scale <= precision <= 76:
            return DEFAULT_DECIMAL
        return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
    unit = "ns" if (number("precision") or 0) > 6 else "us"
    if wanted and hasattr(wanted, "unit"):
        unit = "ns" if wanted.unit == "ns" else "us"
    if kind == "timestamp":
        return pa.timestamp(unit, None if params.get("zone") == "none" else "UTC")
    return pa.duration(unit) if kind == "duration" else pa.time64(unit)
