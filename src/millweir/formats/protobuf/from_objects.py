"""Dicts, lists and the like, or JSON's spellings of them, into Protobuf messages, exactly."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal
from typing import Any

import msgspec

from millweir.failure import suggestion
from millweir.formats import spellings
from millweir.formats.protobuf.kinds import FieldType, is_map, kind_of
from millweir.formats.protobuf.to_objects import MAX_DECIMAL_BYTES, inside, new_message
from millweir.formats.value_format import BadValue
from millweir.schemas.protobuf.descriptors import integer_range

MAX_DEPTH = 64
"""Of messages. Google's libraries read none that is nested over 100 deep."""
NO_NULL = (
    "is null, which Protobuf would read as {}; only a message or an optional field can be null"
)
_NANOS = 10**9
_JSON = msgspec.json.Decoder(float_hook=Decimal)


def null_problem(field: FieldType, *, item: bool) -> str:
    if item:
        return "has a null, which a Protobuf list or map can't hold"
    if field.is_required:
        return "is required, but null or missing"
    return NO_NULL.format("empty" if field.is_repeated else "its type's default")


def from_json(text: str, field: FieldType) -> bytes:
    try:
        value = _JSON.decode(text)
    except (ValueError, ArithmeticError, RecursionError):
        raise BadValue(f"is {spellings.shown(text)}, which is not JSON") from None
    message = new_message(field.message_type)
    _set_message(message, value, field, 0)
    return bytes(message.SerializeToString(deterministic=True))


def fill(message: Any, value: Any, depth: int = 0) -> None:
    kind = message.DESCRIPTOR
    if not isinstance(value, Mapping):
        raise BadValue(f"is {spellings.shown(value)}, but a {kind.full_name} is an object")
    given: set[str] = set()
    for name, each in value.items():
        with inside(str(name)):
            field = _find(kind, name)
            if field.name in given:
                raise BadValue("is given under both of its names")
            given.add(field.name)
            if each is not None:
                oneof = field.containing_oneof
                if oneof and (other := message.WhichOneof(oneof.name)):
                    raise BadValue(f"is in the oneof {oneof.name}, where {other} is set already")
                _set_field(message, field, each, depth)
            elif not field.has_presence:
                raise BadValue(null_problem(field, item=False))
    for field in kind.fields:
        if field.is_required and not message.HasField(field.name):
            with inside(field.name):
                raise BadValue(null_problem(field, item=False))


def _find(kind: Any, name: Any) -> FieldType:
    if isinstance(name, str) and name.isascii() and name in kind.fields_by_name:
        return kind.fields_by_name[name]
    for field in kind.fields:
        if field.json_name == name:
            return field
    raise BadValue(f"is not in the schema{suggestion(str(name), kind.fields_by_name)}")


def _set_field(message: Any, field: FieldType, value: Any, depth: int) -> None:
    target = getattr(message, field.name)
    if is_map(field):
        if not isinstance(value, Mapping):
            raise BadValue(f"is {spellings.shown(value)}, but a map is an object")
        key_field, item = field.message_type.fields
        for name, each in value.items():
            is_bool = kind_of(key_field) == "bool" and name in ("true", "false")
            key = name == "true" if is_bool else _scalar(name, key_field)
            if key in target:
                raise BadValue(f"has the key {spellings.shown(key)} twice")
            if item.message_type:
                _set_message(target[key], each, item, depth + 1)
            else:
                target[key] = _scalar(each, item)
    elif field.is_repeated:
        if not isinstance(value, list | tuple | set | frozenset):
            raise BadValue(f"is {spellings.shown(value)}, which is not a list")
        for each in value:
            if field.message_type:
                _set_message(target.add(), each, field, depth)
            else:
                target.append(_scalar(each, field))
    elif field.message_type:
        target.SetInParent()
        _set_message(target, value, field, depth)
    else:
        setattr(message, field.name, _scalar(value, field))


def _misfit(value: Any, field: FieldType, error: Exception) -> BadValue:
    if value is None:
        return BadValue(null_problem(field, item=True))
    named = field.message_type or field.enum_type
    why = f": {error}" if type(error) is ValueError and str(error) else ""
    kind = named.full_name if named else kind_of(field)
    return BadValue(f"is {spellings.shown(value)}, which does not fit the type {kind}{why}")


def _scalar(value: Any, field: FieldType) -> Any:
    try:
        match kind := kind_of(field):
            case "string" | "bool":
                if not isinstance(value, str if kind == "string" else bool):
                    raise ValueError
                return value.encode().decode() if isinstance(value, str) else value
            case "bytes":
                return spellings.as_bytes(value)
            case "float" | "double":
                return _real(value, kind)
            case "enum":
                return _enum_number(value, field.enum_type)
        return _integer(value, kind)
    except (ValueError, ArithmeticError) as error:
        raise _misfit(value, field, error) from None


def _integer(value: Any, kind: str) -> int:
    """Protobuf's JSON has large numbers, and a map's keys, as strings."""
    is_digits = isinstance(value, str) and re.fullmatch("0|-?[1-9][0-9]{0,19}", value)
    return spellings.as_integer(int(value) if is_digits else value, *integer_range(kind))


def _real(value: Any, kind: str) -> float:
    real = spellings.as_real(value)
    if kind == "float":
        (narrow,) = struct.unpack("<f", struct.pack("<f", real))
        if (isinstance(value, int) or narrow == 0) and narrow != real and math.isfinite(real):
            raise ValueError("it would be rounded")
    return real


def _enum_number(value: Any, enum: Any) -> int:
    if isinstance(value, str) and value.isascii() and value in enum.values_by_name:
        return int(enum.values_by_name[value].number)
    number = _integer(value, "int32")
    if enum.is_closed and number not in enum.values_by_number:
        raise ValueError
    return number


def _set_message(target: Any, value: Any, field: FieldType, depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise BadValue(f"is nested more than {MAX_DEPTH} deep")
    kind = kind_of(field)
    if value is None and kind != "json":
        raise BadValue(null_problem(field, item=True))
    if kind == "message" or (kind != "json" and isinstance(value, Mapping)):
        return fill(target, value, depth + 1)
    if kind == "wrapper":
        target.value = _scalar(value, field.message_type.fields[0])
        return None
    try:
        if kind == "json":
            return _set_json(target, value, depth)
        for name, part in _known_parts(kind, value).items():
            setattr(target, name, part)
    except (ValueError, ArithmeticError) as error:
        raise _misfit(value, field, error) from None


def _known_parts(kind: str, value: Any) -> dict[str, Any]:
    if kind == "date":
        day = spellings.EPOCH + timedelta(spellings.as_days(value))
        return {"year": day.year, "month": day.month, "day": day.day}
    if kind == "decimal":
        spellings.as_unscaled(value, 3 * MAX_DECIMAL_BYTES, MAX_DECIMAL_BYTES)
        exact = Decimal(str(value)).as_tuple()
        scale = max(0, min(-int(exact.exponent), MAX_DECIMAL_BYTES))
        unscaled = spellings.as_unscaled(value, 2 * MAX_DECIMAL_BYTES, scale)
        size = max(unscaled, ~unscaled).bit_length() // 8 + 1
        digits = len(str(abs(unscaled)))
        return {"value": unscaled.to_bytes(size, signed=True), "precision": digits, "scale": scale}
    if kind == "time":
        seconds, nanos = divmod(spellings.as_time_of_day(value, _NANOS), _NANOS)
        hours, minutes = divmod(seconds // 60, 60)
        return {"hours": hours, "minutes": minutes, "seconds": seconds % 60, "nanos": nanos}
    if kind == "timestamp":
        seconds, nanos = divmod(spellings.as_timestamp(value, _NANOS, zoned=True), _NANOS)
        spellings.as_integer(seconds, -62_135_596_800, 253_402_300_799)
        return {"seconds": seconds, "nanos": nanos}
    span = _nanoseconds(value)
    seconds, nanos = divmod(abs(span), _NANOS)
    sign = -1 if span < 0 else 1
    return {
        "seconds": sign * spellings.as_integer(seconds, 0, 315_576_000_000),
        "nanos": sign * nanos,
    }


def _nanoseconds(value: Any) -> int:
    """Of a `timedelta`, or of text such as `1.5s` or `PT1.5S`."""
    if isinstance(value, str) and (seconds := re.fullmatch(r"(.+)s|PT(-?[\d.]+)S", value)):
        return spellings.as_unscaled(seconds[1] or seconds[2], 30, 9)
    if isinstance(value, str) and re.search(r"\.\d{7}", value):
        raise ValueError("write nanoseconds as in PT1.000000001S")
    span = value if isinstance(value, timedelta) else msgspec.convert(value, timedelta)
    return span // timedelta(microseconds=1) * 1000 + int(getattr(span, "nanoseconds", 0))


def _set_json(target: Any, value: Any, depth: int) -> None:
    """`target` is a `Struct`, a `ListValue` or a `Value`."""
    if depth >= MAX_DEPTH:
        raise BadValue(f"is nested more than {MAX_DEPTH} deep")
    kind, is_object, is_list = (
        target.DESCRIPTOR.name,
        isinstance(value, Mapping),
        isinstance(value, list | tuple),
    )
    target.SetInParent()
    if kind == "Struct" and is_object and all(isinstance(name, str) for name in value):
        for name, each in value.items():
            _set_json(target.fields[name], each, depth + 2)
    elif kind == "ListValue" and is_list:
        for each in value:
            _set_json(target.values.add(), each, depth + 1)
    elif kind != "Value":
        raise ValueError
    elif is_object or is_list:
        _set_json(target.struct_value if is_object else target.list_value, value, depth + 1)
    elif value is None:
        target.null_value = 0
    elif isinstance(value, bool | str):
        setattr(target, "bool_value" if isinstance(value, bool) else "string_value", value)
    else:
        target.number_value = spellings.as_real(value)
