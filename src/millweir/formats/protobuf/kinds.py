"""What a Protobuf field holds, as both columns and objects see it. Arrow is not loaded."""

from __future__ import annotations

from typing import Any, TypeAlias

from millweir.schemas.protobuf.built_in import BUILT_IN
from millweir.schemas.protobuf.compatibility import FAMILY
from millweir.schemas.protobuf.descriptors import SCALAR_NAMES, Field

FieldType: TypeAlias = Any
"""A `FieldDescriptor` of Google's library, whose class differs between its builds."""
MessageType: TypeAlias = Any

KNOWN = {
    "google.protobuf.Timestamp": "timestamp",
    "google.protobuf.Duration": "duration",
    "google.type.Date": "date",
    "google.type.TimeOfDay": "time",
    "confluent.type.Decimal": "decimal",
    "google.protobuf.Struct": "json",
    "google.protobuf.Value": "json",
    "google.protobuf.ListValue": "json",
}
WRAPPER_OPTION = "millweir.wrapper"
"""A key of `confluent.message_meta`'s `params`: the message stands for its one field."""


def kind_of(field: FieldType) -> str:
    """A scalar type's name, `enum`, `message`, `wrapper`, or one of `KNOWN`'s kinds."""
    if field.message_type is None:
        return "enum" if field.type == Field.TYPE_ENUM else SCALAR_NAMES[field.type]
    file = field.message_type.file.name
    if file == "google/protobuf/wrappers.proto":
        return "wrapper"
    return KNOWN.get(field.message_type.full_name, "message") if file in BUILT_IN else "message"


def is_map(field: FieldType) -> bool:
    entry = field.message_type
    return entry is not None and field.is_repeated and bool(entry.GetOptions().map_entry)


def can_read(reader: FieldType, writer: FieldType) -> bool:
    """Whether the two fields' values are written alike."""
    ours, theirs = kind_of(reader), kind_of(writer)
    if is_map(reader) != is_map(writer):
        return False
    if reader.message_type is None or writer.message_type is None:
        return FAMILY.get(ours) == FAMILY.get(theirs) and (
            reader.is_repeated or not _is_numbers(writer)
        )
    return ours == theirs and (
        ours == "message" or reader.message_type.full_name == writer.message_type.full_name
    )


def _is_numbers(field: FieldType) -> bool:
    return bool(field.is_repeated) and kind_of(field) not in ("string", "bytes")
