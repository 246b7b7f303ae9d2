"""A Delta table's data files: rows to `add` actions, and those back to rows."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

import pyarrow as pa

from millweir.buckets.bucket import Bucket
from millweir.failure import MillweirError
from millweir.formats.nested import parts_of, put_together, shape_of, taken_apart
from millweir.tables.data_files import Partition, StoredFile, write_files
from millweir.tables.delta import library
from millweir.tables.delta.layout import FIELD_ID, NULL_DIRECTORY, Layout, partition_text
from millweir.tables.delta.log import HOME, Json, Snapshot
from millweir.tables.delta.statistics import Path, floats_with_nan, statistics
from millweir.tables.sink import Batch
from millweir.tables.upkeep import now_ms

STAGED = f"{HOME}/staged"
CHANGE_DATA = "_change_data"
_OURS = re.compile(r"(?:.*/)?part-(?P<writer>[^/]+)_(?P<number>\d{10,})_[0-9a-f]{12,32}\.parquet")
_AWKWARD = re.compile(r"[^A-Za-z0-9_.-]")
_MAX_NAME = 64


class Part(NamedTuple):
    """A live file, with all that is needed to read it."""

    file: Json
    layout: Layout
    selection: pa.BooleanArray | None = None
    """Which of its first rows a deletion vector leaves."""


def plain(text: str) -> str:
    """Text made safe for a file's name. Readers take values from the log, so it may be lossy."""
    return _AWKWARD.sub("_", text)[:_MAX_NAME]


def written_by(key: str) -> tuple[str, int] | None:
    """The writer, as `plain` has it, and its batch. None if millweir did not write the file."""
    name = _OURS.fullmatch(key)
    return (name["writer"], int(name["number"])) if name else None


def key_of(file: Json, bucket: Bucket) -> str:
    path: str = file["path"]
    if not (url := urlsplit(path)).scheme and not path.startswith("/"):
        return unquote(path)
    root = urlsplit(bucket.url)
    if url.netloc == root.netloc and (whole := unquote(url.path)).startswith(f"{root.path}/"):
        return whole.removeprefix(f"{root.path}/")
    raise MillweirError(
        f"the table {bucket} has files outside its directory, as a shallow clone has; use a deep"
        " clone of it"
    )


def write(
    bucket: Bucket, layout: Layout, pieces: Iterable[pa.Table], batch: Batch, directory: str = ""
) -> list[Json]:
    """The `add` actions of new files with these rows, which have the layout's columns."""
    stored = pa.schema(layout.stored.values())
    partition_by = [layout.stored[name].name for name in layout.partition_by]
    with_nan: set[Path] = set()

    def rows() -> Iterator[pa.RecordBatch]:
        for each in (each for piece in pieces for each in piece.to_batches()):
            columns = map(_renamed, each.columns, stored.types)
            renamed = pa.record_batch(list(columns), stored)
            with_nan.update(floats_with_nan(renamed))
            yield renamed

    def values(partition: Partition) -> dict[str, str | None]:
        return dict(
            zip(partition_by, map(partition_text, layout.partition_by, partition), strict=True)
        )

    def prefix(partition: Partition) -> str:
        parts = [f"{plain(n)}={plain(v or NULL_DIRECTORY)}" for n, v in values(partition).items()]
        name = f"part-{plain(batch.writer)}_{batch.number or 0:010}_"
        return "/".join(filter(None, [directory, *parts, name]))

    files = write_files(
        bucket, rows(), prefix, lambda each: each.select(partition_by), omit=partition_by
    )
    return [
        {
            "path": quote(file.key, safe="/="),
            "partitionValues": values(file.partition),
            "size": file.size,
            "modificationTime": now_ms(),
            "dataChange": True,
            "stats": statistics(file, stored, with_nan),
        }
        for file in files
    ]


def removal(file: Json, *, changes_data: bool = True) -> Json:
    kept = ("path", "partitionValues", "size", "deletionVector")
    return {name: file[name] for name in kept if file.get(name) is not None} | {
        "deletionTimestamp": now_ms(),
        "dataChange": changes_data,
        "extendedFileMetadata": True,
    }


def parts_at(snapshot: Snapshot, files: list[Json], layout: Layout) -> list[Part]:
    """These live files of the snapshot, each with its deletion vector read."""
    has_vectors = any(file.get("deletionVector") for file in files)
    selections = library.selections(snapshot) if has_vectors else {}
    return [
        Part(file, layout, selections[key_of(file, snapshot.bucket)])
        if file.get("deletionVector")
        else Part(file, layout)
        for file in files
    ]


def read(bucket: Bucket, part: Part, columns: pa.Schema) -> Iterator[pa.Table]:
    """A column or a field that the file lacks is null."""
    layout, start = part.layout, 0
    partition = layout.partition(part.file)
    file = StoredFile(bucket, key_of(part.file, bucket), part.file["size"])
    if layout.mapping == "id":
        _require_names(file, layout)
    stored = {
        n: layout.stored[n] for n in columns.names if n in layout.stored and n not in partition
    }
    for rows in file.batches([field.name for field in stored.values()]):
        arrays = []
        for field in columns:
            if field.name in partition:
                array = pa.repeat(partition[field.name], len(rows))
            elif field.name in stored and (name := stored[field.name].name) in rows.column_names:
                array = _cast(rows[name], stored[field.name].type)
                array = _renamed(array, layout.columns.field(field.name).type)
            else:
                array = pa.nulls(len(rows), field.type)
            try:
                arrays.append(_cast(array, field.type))
            except pa.ArrowException:
                raise MillweirError(
                    f"the column {field.name} of the table {bucket} is now {array.type}, with"
                    f" values that {field.type} cannot hold; start the reader again"
                ) from None
        piece = pa.table(arrays, columns) if arrays else pa.table(rows.select([]))
        if part.selection is not None:
            known = part.selection.slice(min(start, len(part.selection)), len(rows))
            piece = piece.filter(pa.concat_arrays([known, pa.repeat(True, len(rows) - len(known))]))
        start += len(rows)
        yield piece


def _require_names(file: StoredFile, layout: Layout) -> None:
    names = {field.metadata[FIELD_ID]: field.name for field in layout.stored.values()}
    for field in file.columns():
        if names.get((field.metadata or {}).get(FIELD_ID), field.name) != field.name:
            raise MillweirError(
                f"the table {file.bucket} finds its columns by id (delta.columnMapping.mode), and"
                f" {file.key} has other names for them; rewrite its files, as OPTIMIZE does"
            )


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Casts to another type. Nested fields are matched by name."""
    if array.type == kind:
        return array
    if shape_of(kind) == "scalar" or shape_of(kind) != shape_of(array.type):
        return array.cast(kind)
    given = taken_apart(array)
    parts = [
        _cast(given[name], part.type) if name in given else pa.nulls(len(array), part.type)
        for name, part in parts_of(kind).items()
    ]
    return put_together(array, kind, parts)


def _renamed(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Gives nested fields the names that `kind` has at their positions."""
    if array.type == kind:
        return array
    kinds = [part.type for part in parts_of(kind).values()]
    return put_together(array, kind, list(map(_renamed, taken_apart(array).values(), kinds)))
