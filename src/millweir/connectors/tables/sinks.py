"""The keys of each kind of sink."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import pyarrow as pa

from millweir.connectors.connector import Connector, Context
from millweir.formats.files.paths import local_path
from millweir.pipelines.requirements import require_extra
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


class TableSink(Connector, kw_only=True):
    topic: str
    key: tuple[str, ...] = ()
    """For changes in Debezium's envelope, the default is the fields of the records' keys."""
    columns: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)
    """Columns for which the inferred type would not do, or that only later records have."""
    envelope: Literal["auto", "debezium", "none"] = "auto"
    allow_partial: bool = False
    """Whether to go on though the topic has lost its snapshot, or perhaps some deletes."""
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

    def run(self, context: Context) -> None:
        from millweir.connectors.tables.copier import copy

        copy(self, context)

    def destination(self, directory: Path) -> tuple[str, str | None]:
        """A table sink's `into` and `table`."""
        raise NotImplementedError

    def declared_types(self) -> dict[str, pa.DataType]:
        return {name: _type(text) for name, text in self.columns.items()}

    def existing_types(self) -> dict[str, pa.DataType]:
        """What the table itself calls for, where JSON does not show it."""
        return {}


class ParquetSink(TableSink, tag="parquet", kw_only=True):
    path: str

    def __post_init__(self) -> None:
        super().__post_init__()
        local_path(self.path, "path")

    def destination(self, directory: Path) -> tuple[str, str | None]:
        return f"{self.__struct_config__.tag}:{directory / Path(self.path).expanduser()}", None


class DeltaSink(ParquetSink, tag="delta", kw_only=True):
    """Has the same keys."""


class PostgresSink(TableSink, tag="postgres", kw_only=True):
    url: Annotated[str, msgspec.Meta(pattern="^postgres(ql)?://")]
    table: str

    def destination(self, directory: Path) -> tuple[str, str | None]:
        return self.url, self.table

    def existing_types(self) -> dict[str, pa.DataType]:
        """PostgreSQL parses text by a column's type. Only base64 must be decoded first."""
        require_extra("psycopg", "postgres", "the PostgreSQL sink")
        from millweir.pipelines.sinks.postgres import Table

        table = Table.of(self.url, self.table)
        with table.transaction() as database:
            kinds = table.column_types(database)
        special = {"bytea": pa.binary(), "numeric": pa.string(), "text": pa.string()}
        special |= {"json": pa.string(), "jsonb": pa.string(), "character varying": pa.string()}
        return {name: special[kind] for name, kind in kinds.items() if kind in special}


def _type(text: str) -> pa.DataType:
    if sized := re.fullmatch(r"decimal\((\d\d?), ?(\d\d?)\)", text):
        return pa.decimal128(int(sized[1]), int(sized[2]))
    if text not in _TYPES:
        raise ValueError(f"{text!r} is none of the types {', '.join(_TYPES)} and decimal(P, S)")
    return _TYPES[text]
