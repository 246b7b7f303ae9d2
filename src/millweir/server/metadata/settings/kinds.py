"""The types a setting can have: how each is read from text and written back, as Kafka does."""

from __future__ import annotations

import enum
import math
import re
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from millweir.protocol.configs import split_list

T_co = TypeVar("T_co", covariant=True)

INT_MAX = 2**31 - 1
LONG_MAX = 2**63 - 1

_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,30}")


class WireType(enum.IntEnum):
    """The type as DescribeConfigs reports it."""

    BOOLEAN = 1
    STRING = 2
    INT = 3
    SHORT = 4
    LONG = 5
    DOUBLE = 6
    LIST = 7
    PASSWORD = 9


class SettingType(msgspec.Struct, Generic[T_co], frozen=True):
    wire_type: WireType
    parse: Callable[[str], T_co]
    """Takes stripped text. Raises `ValueError` with a phrase such as "must be at least 1"."""


def render(value: object) -> str | None:
    """A setting's value as text that its kind parses back."""
    if value is None:
        return None
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, tuple):
        return ",".join(value)
    return str(value)


def _check_range(value: float, low: float, high: float) -> None:
    if value < low:
        raise ValueError(f"must be at least {low}")
    if value > high:
        raise ValueError(f"must be no more than {high}")


def _whole(wire_type: WireType, low: int, high: int) -> SettingType[int]:
    def parse(text: str) -> int:
        if not _WHOLE_NUMBER.fullmatch(text):
            raise ValueError("must be a whole number")
        _check_range(int(text), low, high)
        return int(text)

    return SettingType(wire_type, parse)


def short(low: int = -(2**15), high: int = 2**15 - 1) -> SettingType[int]:
    return _whole(WireType.SHORT, low, high)


def integer(low: int = -INT_MAX - 1, high: int = INT_MAX) -> SettingType[int]:
    return _whole(WireType.INT, low, high)


def long(low: int = -LONG_MAX - 1, high: int = LONG_MAX) -> SettingType[int]:
    return _whole(WireType.LONG, low, high)


def double(low: float = -math.inf, high: float = math.inf) -> SettingType[float]:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if math.isnan(value):
            raise ValueError("must be a number")
        _check_range(value, low, high)
        return value

    return SettingType(WireType.DOUBLE, parse)


def boolean() -> SettingType[bool]:
    def parse(text: str) -> bool:
        if text.lower() not in ("true", "false"):
            raise ValueError("must be true or false")
        return text.lower() == "true"

    return SettingType(WireType.BOOLEAN, parse)


def text() -> SettingType[str]:
    return SettingType(WireType.STRING, str)


def password() -> SettingType[str]:
    """Text that is never shown."""
    return SettingType(WireType.PASSWORD, str)


def choice(*options: str) -> SettingType[str]:
    def parse(text: str) -> str:
        if text not in options:
            raise ValueError(f"must be one of: {', '.join(options)}")
        return text

    return SettingType(WireType.STRING, parse)


def list_of(*options: str) -> SettingType[tuple[str, ...]]:
    """Items between commas: any of `options`, or anything if none are given."""

    def parse(text: str) -> tuple[str, ...]:
        items = tuple(dict.fromkeys(split_list(text)))
        if options and any(item not in options for item in items):
            raise ValueError(f"must be a list of: {', '.join(options)}")
        return items

    return SettingType(WireType.LIST, parse)
