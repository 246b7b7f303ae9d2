"""Facts about Protobuf's descriptors that the parser, the printer and the rules share."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TypeAlias

from google.protobuf import descriptor_pb2

File: TypeAlias = descriptor_pb2.FileDescriptorProto
Message: TypeAlias = descriptor_pb2.DescriptorProto
Field: TypeAlias = descriptor_pb2.FieldDescriptorProto
Enum: TypeAlias = descriptor_pb2.EnumDescriptorProto

MAX_FIELD_NUMBER = 2**29 - 1
MAX_ENUM_NUMBER = 2**31 - 1

SCALARS = {
    name.removeprefix("TYPE_").lower(): number
    for name, number in Field.Type.items()
    if name not in ("TYPE_GROUP", "TYPE_MESSAGE", "TYPE_ENUM")
}
SCALAR_NAMES: dict[int, str] = {number: name for name, number in SCALARS.items()}


def integer_range(scalar: str) -> tuple[int, int]:
    bits = int(scalar[-2:])
    return (0, 2**bits - 1) if scalar[0] in "uf" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def joined(scope: str, name: str) -> str:
    return f"{scope}.{name}" if scope else name


def messages_in(parent: File | Message, scope: str) -> Iterator[tuple[str, Message]]:
    """With their full names, at every depth."""
    for message in parent.message_type if isinstance(parent, File) else parent.nested_type:
        yield (name := joined(scope, message.name)), message
        yield from messages_in(message, name)


def json_name(field: str) -> str:
    return re.sub("_+(.?)", lambda match: match[1].upper(), field)


def entry_name(field: str) -> str:
    """Of the message that a map field stands for."""
    return json_name(f"_{field}") + "Entry"


def oneof_of(message: Message, field: Field) -> str | None:
    """Not the one that proto3's `optional` makes."""
    if field.HasField("oneof_index") and not field.proto3_optional:
        return message.oneof_decl[field.oneof_index].name
    return None
