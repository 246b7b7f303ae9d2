"""Where a Parquet table's files are: Hive's directories, and the names of millweir's files."""

import re
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from millweir.buckets.bucket import Bucket, Listed
from millweir.failure import MillweirError
from millweir.tables.data_files import Bounds, Partition, by_partition, in_parallel

NULL = "__HIVE_DEFAULT_PARTITION__"
MAX_NAME_BYTES = 255
# Spark reads each %XX as one character, so only ASCII is escaped.
_SPECIAL = re.compile(r"[^A-Za-z0-9 _.\-\x80-\U0010ffff]")
_OURS = re.compile(
    r"(?:.*/)?part-(?P<writer>[^/]+)_(?P<batch>\d{10,})_(?:(?P<order>\d{12}-\d{6,})-)?"
    r"[0-9a-f]{12}\.parquet",
    re.DOTALL,
)


class FileName(NamedTuple):
    writer: str
    batch: int
    order: str
    """Sorts as the files' rows were committed. Release 0.1 gave none."""

    @classmethod
    def of(cls, key: str) -> "FileName | None":
        """None for a file that another program wrote."""
        found = _OURS.fullmatch(key)
        return cls(found["writer"], int(found["batch"]), found["order"] or "") if found else None

    def new_key(self, directory: str) -> str:
        """No key is used again once its file is removed, so a late delete does no harm."""
        order, unique = f"{self.order}-" if self.order else "", uuid.uuid4().hex[:12]
        return f"{directory}part-{self.writer}_{self.batch:010}_{order}{unique}.parquet"


def oldest_first(key: str) -> tuple[str, str]:
    return (name.order if (name := FileName.of(key)) else "", key)


def directory_of(key: str) -> str:
    """Empty, or with a slash at its end."""
    return key[: key.rfind("/") + 1]


def is_hidden(key: str) -> bool:
    return any(part.startswith(("_", ".")) for part in key.split("/"))


def partition_texts(key: str) -> dict[str, str | None]:
    pairs = (part.partition("=") for part in key.split("/")[:-1] if "=" in part)
    return {unquote(name): None if text == NULL else unquote(text) for name, _, text in pairs}


@dataclass(frozen=True)
class Layout:
    """The partitions' columns are in the directories' names, and not in the files."""

    table: object
    fields: tuple[pa.Field, ...] = ()

    @classmethod
    def of(cls, table: object, columns: pa.Schema, names: Sequence[str]) -> "Layout":
        for name in names:
            _require_partition_column(table, columns, name)
        if names and (len(set(names)) < len(names) or len(names) == len(columns)):
            raise MillweirError("partitionBy must name a column once, and leave one for the files")
        return cls(table, tuple(map(columns.field, names)))

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    def stored(self, columns: pa.Schema) -> pa.Schema:
        return pa.schema(field for field in columns if field.name not in self.names)

    def texts(self, rows: pa.Table) -> pa.Table:
        return pa.table({name: rows[name].cast(pa.string()) for name in self.names})

    def directory(self, texts: Partition) -> str:
        return "".join(map(_directory, self.names, texts))

    def split(self, rows: pa.Table) -> dict[str, pa.Table]:
        """By directory."""
        return {self.directory(texts): some for _, texts, some in by_partition(rows, self.texts)}

    def values(self, key: str) -> dict[str, pa.Scalar]:
        texts = partition_texts(key)
        if list(texts) != self.names:
            raise MillweirError(
                f"{self.table}/{key} is not in the table's partitions"
                f" ({', '.join(self.names) or 'none'}); move it out of the table"
            )
        try:
            return {f.name: pa.scalar(texts[f.name], pa.string()).cast(f.type) for f in self.fields}
        except pa.ArrowException as error:
            raise MillweirError(
                f"the directory of {self.table}/{key} does not fit its column: {error}"
            ) from None

    def bounds(self, key: str) -> dict[str, Bounds]:
        return {name: Bounds.exactly(value.as_py()) for name, value in self.values(key).items()}

    def partition(self, key: str) -> str:
        """The directory that millweir would give the file. Others spell some values otherwise."""
        values = self.values(key).values()
        return self.directory(tuple(each.cast(pa.string()).as_py() for each in values))

    def completed(self, rows: pa.Table, key: str) -> pa.Table:
        """A file's rows with its partition's columns."""
        rows = rows.drop_columns([name for name in self.names if name in rows.column_names])
        for name, value in self.values(key).items():
            rows = rows.append_column(name, pa.repeat(value, len(rows)))
        return rows


def list_files(
    bucket: Bucket, partition_by: Sequence[str], directories: Iterable[str] | None = None
) -> list[Listed]:
    """The data files in these directories, or in the whole table, oldest first."""
    found: Iterable[Listed]
    if directories is not None:
        listings = in_parallel(lambda each: list(bucket.objects(each)), directories)
        found = (file for some in listings for file in some)
    elif partition_by:
        start = f"{_escaped(partition_by[0])}="
        found = takewhile(lambda each: each.key.startswith(start), bucket.list(after=start))
    else:
        found = bucket.objects()
    files = (each for each in found if each.key.endswith(".parquet") and not is_hidden(each.key))
    return sorted(files, key=lambda each: oldest_first(each.key))


def _directory(name: str, text: str | None) -> str:
    if text in ("", NULL):
        raise MillweirError(
            f"a row has '{text}' in the partition column {name}, which readers of Parquet"
            f" directories take for null or refuse; write nullif({name}, '{text}') or another value"
        )
    directory = f"{_escaped(name)}={NULL if text is None else _escaped(text)}"
    if len(directory.encode()) > MAX_NAME_BYTES:
        raise MillweirError(
            f"the partition {directory[:60]}... is longer than the {MAX_NAME_BYTES} bytes of a"
            " directory's name; partition by a shorter value"
        )
    return f"{directory}/"


def _escaped(text: str) -> str:
    if text.upper() == "NULL":  # which DuckDB would take for null
        return f"%{ord(text[0]):02X}{text[1:]}"
    return _SPECIAL.sub(lambda found: f"%{ord(found[0]):02X}", text)


def _require_partition_column(table: object, columns: pa.Schema, name: str) -> None:
    if name not in columns.names:
        raise MillweirError(
            f"the table {table} is partitioned by {name}, and the columns would be"
            f" {', '.join(columns.names)}; add that column, or use a new table"
        )
    if is_hidden(name):
        raise MillweirError(f"readers pass over a directory named {name}=; rename that column")
    kind, types = columns.field(name).type, pa.types
    allowed = (types.is_integer, types.is_decimal, types.is_date, types.is_timestamp)
    if kind not in (pa.string(), pa.large_string(), pa.bool_()) and not any(
        is_allowed(kind) for is_allowed in allowed
    ):
        raise MillweirError(
            f"a Parquet table cannot be partitioned by {name}, which is {kind}; use a text, an"
            " integer, a decimal, a boolean, a date or a timestamp"
        )
