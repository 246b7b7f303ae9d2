"""One JSON text as Python's objects, with no digit of a number lost."""

import json
from decimal import Decimal
from typing import Any

import msgspec

from millweir.formats.spellings import MAX_SHOWN
from millweir.formats.value_format import BadValue

_DECODER = msgspec.json.Decoder(float_hook=Decimal)
_ENCODER = msgspec.json.Encoder(decimal_format="number")


def decode(text: bytes) -> Any:
    """A number with a fraction or an exponent is a `Decimal`."""
    try:
        try:
            return _DECODER.decode(text)
        except msgspec.DecodeError:  # Python's own encoder writes NaN, and Windows tools a BOM
            value = json.loads(text.decode("utf-8-sig"), parse_float=Decimal)
            _ENCODER.encode(value)  # refuses half a surrogate pair
            return value
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise BadValue(f"is not JSON ({error})") from None


def decode_object(text: bytes) -> dict[str, Any]:
    if not isinstance(value := decode(text), dict):
        raise BadValue(f"is {shown(value)}, not a JSON object")
    return value


def encode(value: object) -> bytes:
    """A `Decimal` is a number."""
    return _ENCODER.encode(value)


def decode_lines(lines: bytes | memoryview) -> list[Any]:
    """Raises `ValueError` unless all are plain JSON."""
    return _DECODER.decode_lines(lines)


def shown(value: object) -> str:
    try:
        text = encode(value).decode()
    except (TypeError, ValueError, RecursionError):
        return f"a {type(value).__name__}"
    return text if len(text) <= MAX_SHOWN else text[:MAX_SHOWN] + "..."
