"""Objects, and JSON's spellings of them, as the exact numbers and bytes that a format stores.

Each function raises `ValueError`, whose text says why if that is not plain. Arrow is not loaded.
"""

import base64
import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from typing import Any
from uuid import UUID

EPOCH = datetime(1970, 1, 1)
UUID_PATTERN = "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_DAY = r"\d{4}-\d\d-\d\d"
_TIME = r"(?P<clock>\d\d:\d\d(:\d\d)?)((?<=:\d\d:\d\d)[.,](?P<fraction>\d{1,30}))?"
_MOMENT = rf"(?P<day>{_DAY})[Tt ]{_TIME}(?P<zone>[Zz]|[+-]\d\d(:?\d\d)?)?"
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
MAX_SHOWN = 60
"""The characters of a value that a message quotes."""


def shown(value: Any) -> str:
    if isinstance(value, dict | list | tuple):
        return "an object" if isinstance(value, dict) else "a list"
    if isinstance(value, int) and value.bit_length() > 1000:
        return "a huge number"
    text = "null" if value is None else f'"{value}"' if isinstance(value, str) else str(value)
    text = text[: MAX_SHOWN + 1].encode(errors="backslashreplace").decode()
    return text if len(text) <= MAX_SHOWN else text[:MAX_SHOWN] + "..."


def _spelled(pattern: str, value: Any) -> re.Match[str]:
    if isinstance(value, str) and (match := re.fullmatch(pattern, value, re.ASCII)):
        return match
    raise ValueError


def as_integer(value: Any, least: int, greatest: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise ValueError
    if (isinstance(value, Decimal) and value.is_nan()) or not least <= value <= greatest:
        raise ValueError("it is out of range")
    if value != int(value):
        raise ValueError
    return int(value)


def as_real(value: Any) -> float:
    """A fraction is taken as its nearest float. A whole number must be one."""
    if isinstance(value, float) or value in ("NaN", "Infinity", "-Infinity"):
        return float(value)
    if isinstance(value, bool) or not isinstance(value, int | Decimal):
        raise ValueError
    real = float(Decimal(value))
    if (isinstance(value, int) or abs(real) == float("inf")) and real != value:
        raise ValueError("it would be rounded")
    return real


def as_unscaled(value: Any, precision: int, scale: int) -> int:
    """The digits of a decimal. A float stands for its shortest spelling."""
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        _spelled(_NUMBER, value)
    try:
        sign, digits, exponent = Decimal(
            str(value) if isinstance(value, float) else value
        ).as_tuple()
    except InvalidOperation:
        raise ValueError from None
    if not isinstance(exponent, int):
        raise ValueError
    significant = "".join(map(str, digits)).rstrip("0")
    if not significant:
        return 0
    zeros = len(digits) - len(significant) + exponent + scale
    if zeros < 0 or len(significant) + zeros > precision:
        raise ValueError("it has too many digits")
    return int(f"{'-' * sign}{significant}{'0' * zeros}")


def as_bytes(value: Any) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if not isinstance(value, str):
        raise ValueError
    try:
        return base64.b64decode(value, validate=True)
    except ValueError:
        raise ValueError("bytes are spelled in base64") from None


def as_uuid(value: Any) -> UUID:
    return value if isinstance(value, UUID) else UUID(_spelled(UUID_PATTERN, value)[0])


def as_days(value: Any) -> int:
    """Since 1970."""
    if isinstance(value, datetime) or not isinstance(value, date):
        value = date.fromisoformat(_spelled(_DAY, value)[0])
    days: int = (value - EPOCH.date()).days
    return days


def as_time_of_day(value: Any, per_second: int) -> int:
    match = _spelled(_TIME, value.isoformat() if isinstance(value, time) else value)
    since = datetime.combine(EPOCH, time.fromisoformat(match["clock"])) - EPOCH
    return _count(since, match["fraction"], per_second)


def as_timestamp(value: Any, per_second: int, *, zoned: bool) -> int:
    """Since 1970. A moment needs a zone, and a local time must have none."""
    # A pandas timestamp is a datetime with more digits, which its text shows.
    fraction = None
    if type(value) is not datetime:
        match = _spelled(_MOMENT, value.isoformat() if isinstance(value, datetime) else value)
        zone, fraction = (match["zone"] or "").upper(), match["fraction"]
        value = datetime.fromisoformat(f"{match['day']}T{match['clock']}{zone}")
    if zoned != (value.utcoffset() is not None):
        raise ValueError("it has no time zone" if zoned else "it has a time zone")
    return _count(value - (EPOCH.replace(tzinfo=UTC) if zoned else EPOCH), fraction, per_second)


def duration_text(count: int, digits: int) -> str:
    """Of a count of seconds with so many decimals: `PT-1.500S`, as `durations.iso_text` has it."""
    whole, fraction = divmod(abs(count), 10**digits)
    return f"PT{'-' * (count < 0)}{whole}.{fraction:0{digits}}S"


def _count(since: timedelta, fraction: str | None, per_second: int) -> int:
    finest = since // timedelta(microseconds=1) * 10**24 + int((fraction or "").ljust(30, "0"))
    count, rest = divmod(finest, 10**30 // per_second)
    if rest:
        raise ValueError("it has a finer fraction of a second; round it first")
    return count
