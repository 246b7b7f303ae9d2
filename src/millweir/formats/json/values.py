"""What one JSON value becomes in a column of each type, and why it can't where it can't.

This is the definition. The native parser is only a faster way to the same result.
"""

import base64
import json
import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, TypeAlias

import msgspec
import pyarrow as pa

from millweir.failure import MillweirError
from millweir.formats.value_format import BadValue

Convert: TypeAlias = Callable[[Any], object]

_DECODER = msgspec.json.Decoder(float_hook=Decimal)
_ENCODER = msgspec.json.Encoder(decimal_format="number")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
_MAX_SHOWN = 60


def decode_object(text: bytes) -> dict[str, Any]:
    try:
        try:
            value = _DECODER.decode(text)
        except msgspec.DecodeError:  # Python's own encoder writes NaN, and Windows tools a BOM
            value = json.loads(text.decode("utf-8-sig"), parse_float=Decimal)
            _ENCODER.encode(value)  # refuses half a surrogate pair
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise BadValue(f"is not JSON ({error})") from None
    if not isinstance(value, dict):
        raise BadValue(f"is {_shown(value)}, not a JSON object")
    return value


def converter(kind: pa.DataType, *, strict: bool) -> Convert:
    """Null stays null. With `strict`, a field that the type lacks does not fit."""
    convert = _converter(kind, strict)

    def checked(value: Any) -> object:
        try:
            return None if value is None else convert(value)
        except (TypeError, ValueError, ArithmeticError):
            raise BadValue(f"is {_shown(value)}, which does not fit {_name(kind)}") from None

    return checked


def _converter(kind: pa.DataType, strict: bool) -> Convert:
    types = pa.types
    if types.is_struct(kind):
        return _struct({f.name: converter(f.type, strict=strict) for f in kind}, strict)
    if types.is_map(kind):
        key = converter(kind.key_type, strict=strict)
        item = converter(kind.item_type, strict=strict)
        return lambda value: [(key(k), item(v)) for k, v in _only(dict, value).items()]
    if types.is_list(kind):
        element = converter(kind.value_type, strict=strict)
        return lambda value: [element(each) for each in _only(list, value)]
    if types.is_integer(kind):
        return lambda value: _integer(value, 2 ** (kind.bit_width - 1))
    if types.is_decimal(kind):
        return lambda value: pa.scalar(_number(value), kind).as_py()
    if types.is_floating(kind):
        return _float
    if types.is_timestamp(kind):
        return _timestamp
    if kind in _PLAIN:
        return _PLAIN[kind]
    raise MillweirError(f"JSON can't be read as {kind}; read it as a string, and cast that")


def _struct(fields: dict[str, Convert], strict: bool) -> Convert:
    def convert(value: Any) -> object:
        given, row, name = _only(dict, value), {}, ""
        try:
            for name, field in fields.items():
                row[name] = field(given.get(name))
            for name in given if strict else ():
                if name not in fields:
                    raise BadValue("is not in the schema")
        except BadValue as error:
            error.path.insert(0, name)
            raise
        return row

    return convert


def _only(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError
    return value


def _number(value: Any) -> Decimal:
    if type(value) not in (int, float, Decimal, str) or not (number := Decimal(value)).is_finite():
        raise TypeError
    return number


def _integer(value: Any, limit: int) -> int:
    number = value if type(value) is int else _number(value)
    if not -limit <= number < limit or number != int(number):
        raise ValueError
    return int(number)


def _float(value: Any) -> float:
    if type(value) is float or value in _NOT_FINITE:
        return float(value)
    if math.isinf(number := float(_number(value))):
        raise ValueError
    return number


def _timestamp(value: Any) -> datetime:
    """ISO 8601, in UTC if it names no zone, or milliseconds since 1970."""
    if type(value) is int:
        return _EPOCH + timedelta(milliseconds=value)
    if not _ISO_DAY.match(value):
        raise ValueError
    time = datetime.fromisoformat(value)
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def _text(value: Any) -> str:
    """Anything but a string keeps its JSON spelling."""
    if type(value) is float:
        return json.dumps(value)
    return value if type(value) is str else _ENCODER.encode(value).decode()


_PLAIN: dict[pa.DataType, Convert] = {
    pa.null(): lambda value: _only(type(None), value),
    pa.string(): _text,
    pa.bool_(): lambda value: _only(bool, value),
    pa.binary(): lambda value: base64.b64decode(_only(str, value), validate=True),
    pa.date32(): date.fromisoformat,
}


def _shown(value: object) -> str:
    text = json.dumps(value) if isinstance(value, str) else _text(value)
    return text if len(text) <= _MAX_SHOWN else text[:_MAX_SHOWN] + "..."


def _name(kind: pa.DataType) -> str:
    return "the type " + str(kind).partition("<")[0].partition("[")[0]
