"""Value formats: what Kafka's serializers and deserializers do, for Arrow columns and for objects.

A new format is a class like `JsonFormat` and a line in `VALUE_FORMATS`. Spark then takes its name
as `valueFormat`, and `millweir sql` and the sink connectors use it on topics that it recognizes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from itertools import islice
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:  # apps need only objects, and should not wait for Arrow to load
    import pyarrow as pa

VALUE_FORMATS = {
    "json": "millweir.formats.json.format:JsonFormat",
}
DEFAULT_FORMAT = "json"
_SAMPLE_SIZE = 100


class BadValue(Exception):
    """A value does not fit its columns. `problem` completes "the value ..." or "the field ..."."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[str] = []

    def __str__(self) -> str:
        subject = f"the field {'.'.join(self.path)}" if self.path else "the value"
        return f"{subject} {self.problem}"


class Parsed(NamedTuple):
    rows: pa.StructArray
    """Null where the value was null, or did not fit."""
    problems: dict[int, str]
    """Why, by position, for each value that did not fit."""


class Parser(Protocol):
    def parse(self, values: pa.BinaryArray) -> Parsed: ...

    def parse_natively(self, values: pa.BinaryArray) -> pa.StructArray | None:
        """The fast way alone: None if any value does not fit, or needs a closer look."""


class Inference(Protocol):
    """Finds the columns of the values that it is shown."""

    @property
    def fields(self) -> list[pa.Field]: ...

    def add(self, values: pa.BinaryArray) -> None: ...


class ValueFormat(Protocol):
    def recognizes(self, value: bytes) -> bool:
        """Whether the value looks like one in this format."""

    def parser(self, fields: Iterable[pa.Field], *, strict: bool) -> Parser:
        """Bytes to Arrow. With `strict`, a value with any other field does not fit."""

    def inference(self) -> Inference: ...

    def decoder(self, kind: Any) -> Callable[[bytes], Any]:
        """Bytes to an object of this type. The function raises `ValueError` for any other."""

    def encode(self, value: object) -> bytes: ...


@cache
def value_format(name: str) -> ValueFormat:
    found: ValueFormat = resolve_name(VALUE_FORMATS[name])()
    return found


def detect_format(values: Iterable[bytes | None]) -> str:
    """The name of the format that most of a topic's first values have."""
    others = [name for name in VALUE_FORMATS if name != DEFAULT_FORMAT]
    if others:  # or else `values` is not read, which may save a fetch
        sample = list(islice(filter(None, values), _SAMPLE_SIZE))
        for name in others:
            if 2 * sum(map(value_format(name).recognizes, sample)) > len(sample):
                return name
    return DEFAULT_FORMAT
