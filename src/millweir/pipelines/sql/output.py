"""Where a query's rows go: a sink's options and columns, or text for a terminal."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as f

from millweir.failure import MillweirError
from millweir.formats.files.paths import local_path
from millweir.pipelines.source.typed_rows import RECORD_COLUMNS
from millweir.pipelines.sql.tables import quoted
from millweir.tables.kinds import address_forms, is_directory, kind_of

Result: TypeAlias = DataFrame

_JSON = {"ignoreNullFields": "false", "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss[.SSSSSS]XXX"}


@dataclass(frozen=True)
class Into:
    address: str
    table: str | None = None
    key: str | None = None

    def __post_init__(self) -> None:
        if self.kind != "topic" and kind_of(self.address) is None:
            raise MillweirError(f"--into takes topic:NAME, {address_forms()}")
        if is_directory(self.address):
            local_path(self.address.partition(":")[2], f"--into {self.kind}:DIR")

    @property
    def kind(self) -> str:
        return self.address.partition(":")[0]

    @property
    def modes(self) -> tuple[str, ...]:
        """The output modes that leave the right rows here, the cheapest first."""
        if self.kind == "topic":
            return "append", "update"
        return ("append", "update", "complete") if self.key else ("append", "complete")

    def prepared(self, rows: DataFrame) -> tuple[DataFrame, dict[str, str]]:
        """The rows as the sink takes them, and its options."""
        if self.kind != "topic":
            options = {"into": self.address, "table": self.table, "key": self.key}
            return rows, {name: value for name, value in options.items() if value}
        fields = [name for name in rows.columns if name not in RECORD_COLUMNS]
        if not fields and "_value" not in rows.columns:
            raise MillweirError("the query has no column for a record's value; name one with AS")
        columns = [(_as_json(fields) if fields else f.col("_value")).alias("value")]
        keys = [name.strip() for name in (self.key or "_key").split(",")]
        if self.key or "_key" in rows.columns:
            key = _as_json(keys) if len(keys) > 1 else f.col(quoted(keys[0])).cast("string")
            columns.append(key.alias("key"))
        return rows.select(columns), {"topic": self.address.partition(":")[2]}

    def checkpoint_for(self, *what: str) -> Path:
        """The same command finds it again. A directory's goes when the directory does."""
        name = hashlib.sha256(repr((self.table, self.key, what)).encode())
        if is_directory(self.address):
            home = Path(self.address.partition(":")[2], "_millweir")
        else:
            name.update(self.address.encode())
            home = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "millweir")
        return (home / "checkpoints" / name.hexdigest()[:16]).expanduser().absolute()


def json_lines(rows: DataFrame) -> Iterator[str]:
    numbered = rows.toDF(*map(str, range(len(rows.columns))))  # names may repeat
    named = (f.col(str(number)).alias(name) for number, name in enumerate(rows.columns))
    for row in numbered.select(f.to_json(f.struct(*named), _JSON)).toLocalIterator():
        yield row[0]


def text_rows(rows: DataFrame) -> Iterator[tuple[str | None, ...]]:
    numbered = rows.toDF(*map(str, range(len(rows.columns))))
    texts = (f.col(name).cast("string").cast("binary") for name in numbered.columns)
    for row in numbered.select(*texts).toLocalIterator():
        yield tuple(None if cell is None else cell.decode(errors="replace") for cell in row)


def _as_json(names: list[str]) -> Column:
    return f.to_json(f.struct(*map(quoted, names)), _JSON)
