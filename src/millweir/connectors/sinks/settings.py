"""The keys that every sink connector has in the TOML file."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import msgspec
import pyarrow as pa

from millweir.connectors.connector import Connector
from millweir.protocol.names import topic_name_problem
from millweir.tables.address import TableAddress
from millweir.tables.spec import TableSpec

_TOPIC = "{topic}"
_PLAIN_NAME = re.compile(r"[a-z0-9]+([._-][a-z0-9]+)*")
_MAX_NAME = 63
"""PostgreSQL's limit."""
_INTERVAL_S = 5.0
_BUCKET_INTERVAL_S = 30.0
"""Each commit is several paid requests, a small file and a snapshot."""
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
    PLACE: ClassVar[str] = "table"
    """The key that names the table. With a pattern, it has `{topic}` in it."""
    topic: str = ""
    topic_pattern: str | None = None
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
    interval_seconds: Annotated[float, msgspec.Meta(ge=0.1)] | None = None

    def __post_init__(self) -> None:
        if bool(self.topic) == (self.topic_pattern is not None):
            raise ValueError("give either topic or topic_pattern")
        if self.topic_pattern is not None:
            self._check_pattern(self.topic_pattern)
        for topic in (self.topic or None, self.dead_letter_topic):
            if topic is not None and (problem := topic_name_problem(topic)):
                raise ValueError(problem)
        if self.dead_letter_topic == self.topic:
            raise ValueError("dead_letter_topic must be another topic")
        self.declared_types()

    def topics(self, name: str) -> tuple[str, ...]:
        return tuple(filter(None, (self.topic, self.dead_letter_topic)))

    def for_topic(self, topic: str) -> Self:
        """The sink of one of the topics that match the pattern."""
        place = {self.PLACE: getattr(self, self.PLACE).replace(_TOPIC, table_name(topic))}
        return msgspec.structs.replace(self, topic=topic, topic_pattern=None, **place)

    def address(self, directory: Path) -> TableAddress:
        """Relative paths start in `directory`."""
        raise NotImplementedError

    def with_table_settings(self, spec: TableSpec) -> TableSpec:
        return spec

    @property
    def is_in_a_bucket(self) -> bool:
        return False

    def pause_s(self, *, has_written: bool) -> float:
        """Once it has caught up. A look that finds nothing costs the store nothing."""
        default = _BUCKET_INTERVAL_S if has_written and self.is_in_a_bucket else _INTERVAL_S
        return self.interval_seconds or default

    def declared_types(self) -> dict[str, pa.DataType]:
        return {name: _type(text) for name, text in self.columns.items()}

    def _check_pattern(self, pattern: str) -> None:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"topic_pattern is no regular expression: {error}") from None
        if _TOPIC not in getattr(self, self.PLACE):
            example = f"lake/{_TOPIC}" if self.PLACE == "path" else f"bronze.{_TOPIC}"
            raise ValueError(f"with topic_pattern, {self.PLACE} has {_TOPIC} in it: {example}")


def table_name(topic: str) -> str:
    """Another for each topic, also where case does not count. Stored tables depend on this rule.

    Some catalogs take only a-z, 0-9 and _. A plain name never has four underscores in a row, and
    any other has them before its hash.
    """
    name = topic.replace(".", "__").replace("-", "___")
    if _PLAIN_NAME.fullmatch(topic) and len(name) <= _MAX_NAME:
        return name
    stem = "_".join(re.findall("[a-z0-9]+", topic.lower())) or "topic"
    return f"{stem[:40]}____{hashlib.sha256(topic.encode()).hexdigest()[:16]}"


def _type(text: str) -> pa.DataType:
    if sized := re.fullmatch(r"decimal\((\d\d?), ?(\d\d?)\)", text):
        return pa.decimal128(int(sized[1]), int(sized[2]))
    if text not in _TYPES:
        raise ValueError(f"{text!r} is none of the types {', '.join(_TYPES)} and decimal(P, S)")
    return _TYPES[text]
