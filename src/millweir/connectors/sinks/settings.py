"""The keys that every sink connector has in the TOML file."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import pyarrow as pa

from millweir.connectors.connector import Connector
from millweir.protocol.names import topic_name_problem

_TYPES = {
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "bigint": pa.int64(),
    "double": pa.float64(),
    "string": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
}


class SinkSettings(Connector, kw_only=True):
    topic: str
    key: tuple[str, ...] = ()
    """For changes in Debezium's envelope, the default is the fields of the records' keys."""
    columns: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)
    """Types that take the place of a schema's or the inferred ones."""
    envelope: Literal["auto", "debezium", "none"] = "auto"
    format: Literal["auto", "json", "registry"] = "auto"
    schema_registry_url: str | None = None
    """Someone else's registry. Without it, the cluster's own is asked."""
    allow_partial: bool = False
    """Whether to go on though the topic has lost its snapshot, damaged records or some deletes."""
    owns_table: bool = False
    """Whether a truncation empties the table, or deletes only the rows that this sink wrote."""
    dead_letter_topic: str | None = None
    interval_seconds: Annotated[float, msgspec.Meta(ge=0.1)] = 5.0

    def __post_init__(self) -> None:
        for topic in (self.topic, self.dead_letter_topic):
            if topic is not None and (problem := topic_name_problem(topic)):
                raise ValueError(problem)
        if self.dead_letter_topic == self.topic:
            raise ValueError("dead_letter_topic must be another topic")
        self.declared_types()

    def topics(self, name: str) -> tuple[str, ...]:
        return tuple(filter(None, (self.topic, self.dead_letter_topic)))

    def destination(self, directory: Path) -> tuple[str, str | None]:
        """A table sink's `into` and `table`."""
        raise NotImplementedError

    def declared_types(self) -> dict[str, pa.DataType]:
        return {name: _type(text) for name, text in self.columns.items()}


def _type(text: str) -> pa.DataType:
    if sized := re.fullmatch(r"decimal\((\d\d?), ?(\d\d?)\)", text):
        return pa.decimal128(int(sized[1]), int(sized[2]))
    if text not in _TYPES:
        raise ValueError(f"{text!r} is none of the types {', '.join(_TYPES)} and decimal(P, S)")
    return _TYPES[text]
