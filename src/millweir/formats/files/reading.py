"""The options of a file's reader, and the rows and errors that it gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from enum import StrEnum
from typing import NamedTuple, TypeAlias

from millweir.failure import MillweirError

Headers: TypeAlias = list[tuple[str, str | bytes | None]]
Place: TypeAlias = Callable[[int], str]
"""Where the row at an index of a chunk is in its file, such as "line 12". Only errors ask."""


class Format(StrEnum):
    LINES = "lines"
    JSON = "json"
    JSONL = "jsonl"
    CSV = "csv"
    TSV = "tsv"
    PARQUET = "parquet"
    RECORDS = "records"


class DateOrder(StrEnum):
    DAY_FIRST = "dmy"
    MONTH_FIRST = "mdy"


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


@dataclass(frozen=True)
class FileOptions:
    """Whatever is None is worked out from the file."""

    format: Format | None = None
    key_field: str | None = None
    timestamp_field: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_line: int | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    text_columns: Sequence[str] = ()
    say: Callable[[str], object] = lambda _: None
    """Tells the person something that is not an error."""

    @property
    def fields(self) -> list[str]:
        return [name for name in (self.key_field, self.timestamp_field) if name is not None]


class Rows(NamedTuple):
    """A chunk of records, as columns. A column that is None is left to the producer."""

    values: Sequence[bytes | None]
    place: Place
    keys: Sequence[bytes | None] | None = None
    timestamps: Sequence[int] | None = None
    """Milliseconds since 1970, or 0 for the time of sending."""
    headers: Sequence[Headers] | None = None


class BadFile(MillweirError):
    """Names a place in the file and a cause. The file's name is added by the catcher."""


def require_columns(wanted: Sequence[str], names: Sequence[str]) -> None:
    for name in wanted:
        if name not in names:
            raise BadFile(f"there is no column {name!r}; {suggestion(name, names)}")


def suggestion(name: str, names: Sequence[str]) -> str:
    by_lower = {each.lower(): each for each in names}
    if close := get_close_matches(name.lower(), by_lower, n=1):
        return f"did you mean {by_lower[close[0]]!r}?"
    return f"it has {', '.join(map(repr, names[:30])) or 'none'}"
