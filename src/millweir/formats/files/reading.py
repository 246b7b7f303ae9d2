"""The options of a file's reader, and the rows and errors that it gives."""

from collections.abc import Callable, Sequence
from difflib import get_close_matches
from enum import StrEnum
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import msgspec

from millweir.failure import MillweirError

Format: TypeAlias = Literal["lines", "json", "jsonl", "csv", "tsv", "parquet", "records"]
DateOrder: TypeAlias = Literal["dmy", "mdy"]
DecimalMark: TypeAlias = Literal["point", "comma"]
Headers: TypeAlias = list[tuple[str, str | bytes | None]]
Say: TypeAlias = Callable[[str], object]
Place: TypeAlias = Callable[[int], str]
"""Where the row at an index of a chunk is in its file, such as "line 12"."""


class Kind(StrEnum):
    NUMBER = "number"
    DATE = "date"
    TRUTH = "truth value"


class FileOptions(msgspec.Struct, kw_only=True):
    """The flags of `produce`, and the keys of a directory source."""

    format: Format | None = None
    key_field: str | None = None
    timestamp_field: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_line: Annotated[int, msgspec.Meta(ge=1)] | None = None
    no_header: bool = False
    short_rows: bool = False
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    first_year: Annotated[int, msgspec.Meta(ge=1000, le=9900)] | None = None
    text_columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.delimiter = given = "\t" if self.delimiter in ("\\t", "tab") else self.delimiter
        if given is not None and (len(given) != 1 or given in '"\r\n'):
            raise MillweirError(f"--delimiter takes one character, or tab, not {given!r}")
        if self.no_header and self.header_line:
            raise MillweirError("--no-header and --header-line contradict each other")
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise MillweirError(f"--encoding knows no text encoding {self.encoding!r}") from None

    @property
    def fields(self) -> list[str]:
        return [name for name in (self.key_field, self.timestamp_field) if name is not None]


class Rows(NamedTuple):
    """A chunk of records, as columns. None, or a timestamp of 0, is left to the producer."""

    values: Sequence[bytes | None]
    place: Place
    keys: Sequence[bytes | None] | None = None
    timestamps: Sequence[int] | None = None
    headers: Sequence[Headers] | None = None
    time_cells: Any = None
    """The timestamp field as an Arrow array of text, until it has become `timestamps`."""
    are_cells: bool = False
    """Whether the values come from CSV or TSV, where a null is an empty cell."""


class BadFile(MillweirError):
    """Names a place in the file and a cause. The file's name is added by the catcher."""


def on_lines(numbers: Sequence[int]) -> Place:
    return lambda index: f"line {numbers[index]}"


def require_fields(wanted: Sequence[str], names: Sequence[str]) -> None:
    by_lower = {name.lower(): name for name in names}
    for name in (name for name in wanted if name not in names):
        close = get_close_matches(name.lower(), by_lower, n=1)
        hint = f"did you mean {by_lower[close[0]]!r}?" if close else f"it has {list(names[:30])}"
        raise BadFile(f"there is no field {name!r}; {hint}")
