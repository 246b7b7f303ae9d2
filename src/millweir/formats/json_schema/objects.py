"""One JSON value as Python's richer objects, and back, by the fields that its schema describes."""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

import pyarrow as pa
from pyarrow import types

from millweir.formats.json.parser import type_name
from millweir.formats.json.rules import Rule, default_of, rules_of
from millweir.formats.json.scalars import PER_SECOND
from millweir.formats.json.values import decode, shown
from millweir.formats.nested import shape_of
from millweir.formats.spellings import EPOCH
from millweir.formats.value_format import BadValue

Convert: TypeAlias = Callable[[Any], Any]
_Scalar: TypeAlias = Callable[[pa.DataType, Rule], Convert]

_FINER = re.compile(r"[.,]\d{6}0*[1-9]")
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def reader(field: pa.Field) -> Convert:
    """From what `values.decode` gives. A time that Python's can't hold stays as it was sent."""
    return _converter(field, _reader, lambda value: value)


def writer(field: pa.Field) -> Convert:
    """To what `values.encode` takes. What is spelled for JSON already is kept."""
    return _converter(field, _writer, _plain)


def _converter(field: pa.Field, scalar: _Scalar, untyped: Convert) -> Convert:
    kind, rules = field.type, rules_of(field)
    match shape_of(kind):
        case "struct":
            convert = _record(kind, scalar, untyped)
        case "list":
            item = _converter(kind.value_field, scalar, untyped)
            convert = lambda value: list(map(item, _only(value, list, tuple)))  # noqa: E731
        case "map":
            item = _converter(kind.item_field, scalar, untyped)
            convert = lambda value: {k: item(v) for k, v in _only(value, dict).items()}  # noqa: E731
        case _:
            convert = untyped if Rule.JSON_TEXT in rules else scalar(kind, rules)

    def checked(value: Any) -> Any:
        try:
            return None if value is None else convert(value)
        except (TypeError, ValueError, ArithmeticError):
            problem = f"is {shown(value)}, which does not fit the type {type_name(kind)}"
            raise BadValue(problem) from None

    return checked


def _record(kind: pa.StructType, scalar: _Scalar, untyped: Convert) -> Convert:
    converters = {field.name: _converter(field, scalar, untyped) for field in kind}
    defaults = {field.name: text for field in kind if (text := default_of(field))}
    optional = {field.name for field in kind if field.nullable and field.name not in defaults}
    left_out = {f.name for f in kind if f.name in optional and Rule.NEVER_NULL in rules_of(f)}

    def convert(value: Any) -> dict[str, Any]:
        record = {}
        for name, each in _only(value, dict).items():
            try:
                if each is not None or name not in left_out:
                    record[name] = converters.get(name, untyped)(each)
            except BadValue as error:
                error.path.insert(0, str(name))
                raise
        for name in [name for name in defaults if name not in value]:
            try:
                record[name] = converters[name](decode(defaults[name]))
            except BadValue:  # JSON Schema lets a default be invalid
                continue
        return record

    return convert


def _only(value: Any, *kinds: type) -> Any:
    if not isinstance(value, kinds) or (isinstance(value, bool) and bool not in kinds):
        raise TypeError
    return value


def _reader(kind: pa.DataType, rules: Rule) -> Convert:
    if types.is_temporal(kind):
        return lambda value: _time(value, kind, rules)
    if types.is_floating(kind):
        return lambda value: _float(value, rules)
    if types.is_integer(kind) or types.is_decimal(kind):
        return lambda value: _exact(value, kind, rules)
    if kind == pa.uuid():
        return lambda value: UUID(value if len(_only(value, str)) == 36 else "")
    if types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind):
        return lambda value: base64.b64decode(_only(value, str), validate=True)
    wanted = bool if types.is_boolean(kind) else str
    return lambda value: _only(value, wanted)


def _float(value: Any, rules: Rule) -> float | Decimal:
    """A number that no float prints as stays a `Decimal`, unless the schema asks for a float."""
    number = Decimal(_only(value, int, float, Decimal, str))
    if number.is_finite() and not math.isfinite(float(number)) and Rule.INFERRED not in rules:
        raise ValueError
    is_changed = number.is_finite() and Decimal(repr(float(number))) != number
    return number if is_changed and Rule.INFERRED in rules else float(number)


def _exact(value: Any, kind: pa.DataType, rules: Rule) -> int | Decimal:
    if Rule.UNSCALED in rules and isinstance(value, str):
        digits = int.from_bytes(base64.b64decode(value, validate=True), signed=True)
        value = Decimal(f"{digits}e{-kind.scale}")
    number = Decimal(_only(value, int, Decimal, str))
    if not number.is_finite() or number.adjusted() > 100:
        raise ValueError
    if types.is_decimal(kind):
        return Decimal(pa.scalar(number, kind).as_py())
    if number != number.to_integral_value():
        raise ValueError
    end = 2 ** (kind.bit_width - types.is_signed_integer(kind))
    if not (-end if types.is_signed_integer(kind) else 0) <= number < end:
        raise ValueError
    return int(number)


def _time(value: Any, kind: pa.DataType, rules: Rule) -> Any:
    if Rule.COUNT in rules and not isinstance(value, str):
        micros, rest = divmod(_only(value, int) * _unit(kind), 1000)
        span = timedelta(microseconds=micros)
        if rest or types.is_duration(kind):
            return value if rest else span
        if types.is_time(kind) and span.days:
            raise ValueError
        at = EPOCH + span
        if types.is_timestamp(kind):
            return at.replace(tzinfo=UTC) if kind.tz else at
        return at.date() if types.is_date(kind) else at.time()
    if types.is_duration(kind) or not (types.is_time(kind) or _ISO_DAY.match(value)):
        raise ValueError
    family = date if types.is_date(kind) else time if types.is_time(kind) else datetime
    parsed = family.fromisoformat(_only(value, str).upper())
    return value if _FINER.search(value) else parsed


def _unit(kind: pa.DataType) -> int:
    """In nanoseconds."""
    return 86_400 * 10**9 if types.is_date(kind) else 10**9 // PER_SECOND[kind.unit]


def _writer(kind: pa.DataType, rules: Rule) -> Convert:
    read = _reader(kind, rules & ~Rule.UNSCALED)

    def write(value: Any) -> Any:
        if types.is_floating(kind) and str(value) in _NOT_FINITE:
            return _NOT_FINITE[str(value)]
        if types.is_temporal(kind) and Rule.COUNT in rules and not isinstance(value, int):
            return _count(read(value) if isinstance(value, str) else value, kind)
        if types.is_timestamp(kind) and kind.tz and getattr(value, "tzinfo", UTC) is None:
            raise BadValue(f"is {shown(value)}, which has no time zone")
        value = _plain(Decimal(repr(value)) if isinstance(value, float) else value)
        typed = read(value)  # so that readers can
        if types.is_decimal(kind) or types.is_integer(kind):
            return str(typed) if Rule.QUOTED in rules else typed
        return str(value) if Rule.QUOTED in rules else value

    return write


def _count(value: Any, kind: pa.DataType) -> int:
    if types.is_duration(kind):
        span = _only(value, timedelta)
    elif types.is_timestamp(kind) and (_only(value, datetime).tzinfo is None) == (not kind.tz):
        span = value - EPOCH.replace(tzinfo=UTC if kind.tz else None)
    elif types.is_date(kind) and type(value) is date:
        span = value - EPOCH.date()
    elif types.is_time(kind):
        span = datetime.combine(EPOCH, _only(value, time)) - EPOCH
    else:
        raise TypeError
    count, rest = divmod(span // timedelta(microseconds=1) * 1000, _unit(kind))
    if rest:
        raise ValueError
    return int(count)


def _plain(value: Any) -> Any:
    match value:
        case dict():
            return {name: _plain(each) for name, each in value.items()}
        case list() | tuple():
            return list(map(_plain, value))
        case float() | Decimal() if not Decimal(value).is_finite():
            raise BadValue(f"is {value}, which JSON has no number for")
        case bytes() | bytearray():
            return base64.b64encode(value).decode()
        case date() | time():
            return value.isoformat()
        case UUID():
            return str(value)
    return value
