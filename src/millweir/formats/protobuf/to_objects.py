"""Protobuf messages as dicts, lists, `Decimal`, `datetime` and the like. Arrow is not loaded.

Google's library parses the bytes. A time with nanoseconds, which Python's types lack, is text.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, time, timedelta
from decimal import Decimal
from typing import Any

import msgspec
from google.protobuf import message_factory
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from millweir.formats.protobuf.kinds import FieldType, MessageType, can_read, is_map, kind_of
from millweir.formats.spellings import EPOCH, duration_text
from millweir.formats.value_format import BadValue
from millweir.schemas.protobuf.descriptors import integer_range

MAX_DECIMAL_BYTES = 1000
_MAX_DURATION_SECONDS = 315_576_000_000


@contextmanager
def inside(name: str) -> Iterator[None]:
    try:
        yield
    except BadValue as error:
        error.path.insert(0, name)
        raise


def new_message(kind: MessageType) -> Any:
    return message_factory.GetMessageClass(kind)()


def parse_into(message: Any, data: bytes) -> Any:
    try:
        message.ParseFromString(data)
    except DecodeError:
        raise BadValue(
            f"is no {message.DESCRIPTOR.full_name}: it is cut short, nested over 100 deep, or has "
            "bytes that are no field or no UTF-8"
        ) from None
    return message


def to_dict(message: Any, reader: MessageType) -> dict[str, Any]:
    """With the reader's names and types, for the fields of the same numbers."""
    written = message.DESCRIPTOR.fields_by_number
    unnamed = _unnamed_enum_numbers(message)
    result = {}
    for field in reader.fields:
        try:
            theirs = written.get(field.number)
            result[field.name] = _field(message, theirs, field, unnamed.get(field.number, []))
        except BadValue as error:
            error.path.insert(0, field.name)
            raise
    return result


def to_json(data: bytes, written: FieldType, reader: FieldType) -> bytes:
    value = _value(parse_into(new_message(written.message_type), data), reader)
    return msgspec.json.encode(_spellable(value))


def _spellable(value: Any) -> Any:
    """JSON has no infinity, and no keys but strings."""
    if isinstance(value, dict):
        return {
            str(key).lower() if isinstance(key, int) else key: _spellable(each)
            for key, each in value.items()
        }
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return list(map(_spellable, value)) if isinstance(value, list) else value


def _unnamed_enum_numbers(message: Any) -> dict[int, list[int]]:
    """Google's library sets aside what does not fit a field: in proto2, a new enum number too."""
    found: dict[int, list[int]] = {}
    for unknown in UnknownFieldSet(message):  # type: ignore[attr-defined]
        if field := message.DESCRIPTOR.fields_by_number.get(unknown.field_number):
            if not field.enum_type or unknown.wire_type != 0:
                with inside(field.name):
                    raise BadValue("is not written as its type is")
            found.setdefault(field.number, []).append((unknown.data + 2**31) % 2**32 - 2**31)
    return found


def _field(message: Any, written: FieldType | None, field: FieldType, unnamed: list[int]) -> Any:
    if written is not None and not can_read(field, written):
        raise BadValue("has a type that can't read the writer's")
    if written is None:
        values = []
    elif is_map(written):
        key, item = field.message_type.fields
        if not all(map(can_read, (key, item), written.message_type.fields)):
            raise BadValue("has a type that can't read the writer's")
        entries = getattr(message, written.name).items()
        return {_value(name, key): _value(each, item) for name, each in entries}
    elif written.is_repeated:
        values = [*getattr(message, written.name), *unnamed]
    else:
        value = getattr(message, written.name)
        is_set = message.HasField(written.name) if written.has_presence else _has_bits(value)
        values = unnamed[-1:] or ([value] if is_set else [])
    if field.is_repeated:
        return {} if is_map(field) else [_value(each, field) for each in values]
    if len(values) > 1:
        raise BadValue("has several values, but the reader's field holds one")
    if field.is_required and not values:
        raise BadValue("is required, but missing")
    if values or not field.has_presence:
        return _value(values[0] if values else field.default_value, field)
    return None


def _has_bits(value: Any) -> bool:
    return bool(value) or (isinstance(value, float) and math.copysign(1, value) < 0)


def _value(value: Any, field: FieldType) -> Any:
    match kind := kind_of(field):
        case "message":
            return to_dict(value, field.message_type)
        case "wrapper":
            return to_dict(value, field.message_type)["value"]
        case "json":
            return _json_value(value)
        case "string":
            try:
                return value.decode() if isinstance(value, bytes) else value
            except UnicodeDecodeError:
                raise BadValue("is not valid UTF-8") from None
        case "bytes":
            return value.encode() if isinstance(value, str) else value
        case "float" | "double":
            return value
        case "timestamp" | "duration" | "time" | "date" | "decimal":
            _unnamed_enum_numbers(value)
            try:
                return _known(kind, value)
            except (ValueError, ArithmeticError):
                raise BadValue(f"is no valid {field.message_type.full_name}") from None
    least, most = (0, 1) if kind == "bool" else integer_range("int32" if kind == "enum" else kind)
    if not least <= value <= most:
        raise BadValue("is out of the range of the reader's type")
    if kind == "enum":
        return _enum_name(field.enum_type, int(value))
    return bool(value) if kind == "bool" else int(value)


def _enum_name(enum: Any, number: int) -> str:
    if enum.GetOptions().allow_alias:
        return next((each.name for each in enum.values if each.number == number), str(number))
    named = enum.values_by_number.get(number)
    return str(named.name if named else number)


def _known(kind: str, value: Any) -> Any:
    if kind == "date":
        return date(value.year, value.month, value.day)
    if kind == "decimal":
        if len(value.value) > MAX_DECIMAL_BYTES:
            raise ValueError
        return Decimal(f"{int.from_bytes(value.value, signed=True)}e{-value.scale}")
    seconds, nanos = value.seconds, value.nanos
    if not (-(10**9) if kind == "duration" else -1) < nanos < 10**9:
        raise ValueError
    micros, finer = divmod(nanos, 1000)
    if kind == "time":
        clock = time(value.hours, value.minutes, seconds, micros)
        return f"{clock:%H:%M:%S}.{nanos:09}" if finer else clock
    span = timedelta(seconds=seconds, microseconds=micros)
    if kind == "timestamp":
        moment = EPOCH + span
        text = f"{moment.isoformat(timespec='seconds')}.{nanos:09}Z" if finer else None
        return text or moment.replace(tzinfo=UTC)
    if seconds * nanos < 0 or abs(seconds) > _MAX_DURATION_SECONDS:
        raise ValueError
    return duration_text(seconds * 10**9 + nanos, 9) if finer else span


def _json_value(message: Any) -> Any:
    match message.DESCRIPTOR.name:
        case "Struct":
            return {name: _json_value(message.fields[name]) for name in sorted(message.fields)}
        case "ListValue":
            return list(map(_json_value, message.values))
    chosen = message.WhichOneof("kind")
    if chosen in (None, "null_value"):
        return None
    value = getattr(message, chosen)
    if isinstance(value, float) and value.is_integer() and 0 < abs(value) <= 2**53:
        return int(value)
    return _json_value(value) if chosen in ("struct_value", "list_value") else value
