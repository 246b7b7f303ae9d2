"""Value formats: what Kafka's deserializers do, from a column of keys or values to typed ones."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

if TYPE_CHECKING:  # apps need only objects, and should not wait for Arrow to load
    import pyarrow as pa

Records: TypeAlias = "pa.RecordBatch | pa.Table"
"""As they are fetched: with the columns `key` and `value`, and maybe `headers`."""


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


class Inference(Protocol):
    """Finds the columns of the values that it is shown."""

    @property
    def fields(self) -> list[pa.Field]: ...

    def add(self, values: pa.BinaryArray) -> None: ...


class ValueFormat(Protocol):
    needs_headers: bool
    """Whether the records must be fetched with their headers."""

    def values(self, records: Records) -> pa.BinaryArray:
        """The keys or the values, as a parser and an inference take them."""

    def parser(self, fields: Iterable[pa.Field], *, strict: bool) -> Parser:
        """Bytes to Arrow. With `strict`, a value with any other field does not fit."""

    def inference(self, known: Iterable[pa.Field] = ()) -> Inference:
        """The `known` columns stay, and may be widened."""


def whole_column(records: Records, name: str) -> pa.Array:
    column = records[name]
    return column.combine_chunks() if hasattr(column, "chunks") else column
