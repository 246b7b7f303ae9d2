"""The files that one commit adds, replaces and removes, as they are gathered and staged."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from millweir.buckets.bucket import Bucket, Listed
from millweir.tables import data_files
from millweir.tables.columns import Columns, no_rows
from millweir.tables.data_files import StoredFile, write_files
from millweir.tables.parquet.commits import staged_prefix
from millweir.tables.parquet.layout import FileName, Layout, directory_of
from millweir.tables.parquet.state import STAGED, Commit, Rows
from millweir.tables.sink import Batch


class StagedFile(NamedTuple):
    name: str
    directory: str
    size: int
    rows: int

    def stored(self, bucket: Bucket) -> StoredFile:
        return StoredFile(bucket, f"{STAGED}/{self.name}", self.size)


def stage(
    bucket: Bucket, batch: Batch, rows: Iterable[pa.RecordBatch], layout: Layout, file_bytes: int
) -> list[StagedFile]:
    """Writes staged files. Their names lack .parquet, so that no reader's glob finds them."""

    def prefix(texts: data_files.Partition) -> str:
        layout.directory(texts)  # refuses a value before its rows are sent
        return staged_prefix(batch)

    files = write_files(
        bucket, rows, prefix, layout.texts, omit=layout.names, suffix="", file_bytes=file_bytes
    )
    return [
        StagedFile(key.rpartition("/")[2], layout.directory(texts), size, count)
        for key, size, count, texts, _ in files
    ]


class Changes:
    """Builds one commit. All files get the same columns, since most readers take the first's."""

    def __init__(
        self, bucket: Bucket, layout: Layout, columns: Columns, batch: Batch, number: int, id: str
    ) -> None:
        self.bucket = bucket
        self.layout = layout
        self.columns = columns
        self.commit = Commit(id)
        self.replaced: dict[str, StagedFile] = {}
        self.published: dict[str, StagedFile] = {}
        self._batch = batch
        self._number = number

    def old_rows(self, file: Listed) -> Iterator[pa.Table]:
        """With all the columns that the table is to have."""
        for rows in StoredFile(self.bucket, file.key, file.size).row_groups():
            yield self.columns.of_old(self.layout.completed(rows, file.key))

    def write(self, pieces: Iterable[pa.Table]) -> list[StagedFile]:
        """Stages the rows, in separate files for each partition."""
        return stage(self.bucket, self._batch, _batches(pieces), self.layout, data_files.FILE_BYTES)

    def write_one(
        self, pieces: Iterable[pa.Table], directory: str, columns: pa.Schema | None = None
    ) -> list[StagedFile]:
        """One file, even for no rows. More only if it would not fit in memory."""
        columns = columns or self.layout.stored(self.columns.schema)
        rows = _batches(piece.select(columns.names) for piece in pieces)
        files = stage(self.bucket, self._batch, rows, Layout(""), data_files.MAX_OPEN_BYTES)
        if files:
            return [file._replace(directory=directory) for file in files]
        pq.write_table(pa.table(no_rows(columns)), data := pa.BufferOutputStream())
        key, empty = staged_prefix(self._batch) + uuid.uuid4().hex, data.getvalue().to_pybytes()
        self.bucket.put(key, empty)
        return [StagedFile(key.rpartition("/")[2], directory, len(empty), 0)]

    def publish(self, file: StagedFile, name: FileName | None = None) -> str:
        order = f"{self._number:012}-{len(self.published):06}"
        name = name or FileName(self._batch.writer, self._batch.number or 0, order)
        self.published[key := name.new_key(file.directory)] = file
        self.commit.created.append(key)
        return key

    def add(self, files: Iterable[StagedFile]) -> list[str]:
        """Publishes files of new rows. Returns their keys."""
        added = [Rows(self.publish(file), 0, file.rows, file.size) for file in files]
        self.commit.added += added
        return [rows.key for rows in added]

    def rewrite(self, old: Listed, pieces: Iterable[pa.Table], *, changes_rows: bool) -> None:
        self.replace(old, self.write_one(pieces, directory_of(old.key)), changes_rows=changes_rows)

    def replace(
        self, old: Listed, files: Sequence[StagedFile], *, changes_rows: bool, new_rows: int = 0
    ) -> None:
        """Puts the first file in the place of `old`, under its name, and publishes any others.

        Unless `changes_rows`, it has the old rows, and then `new_rows` more.
        """
        first, *overflow = files
        self.replaced[old.key], self.commit.sizes_before[old.key] = first, old.size
        for file in overflow:
            self.publish(file)
        if changes_rows or overflow:
            self.commit.changes_rows = True
            (self.commit.lost if overflow else self.commit.changed).append(old.key)
        elif new_rows:
            size = first.size * new_rows // first.rows
            self.commit.added.append(Rows(old.key, first.rows - new_rows, new_rows, size))

    def remove(self, old: Listed, moved: Rows | None = None) -> None:
        """`moved` is where its rows are now, if they stay."""
        self.commit.removed.append(old.key)
        self.commit.sizes_before[old.key] = old.size
        if moved is None:
            self.commit.changes_rows = True
            self.commit.lost.append(old.key)
        else:
            self.commit.moved[old.key] = moved

    def remove_empty(self, old: Listed) -> None:
        self.remove(old, Rows("", 0, 0))

    def untouched(self, files: Iterable[Listed]) -> list[Listed]:
        return [file for file in files if file.key not in self.commit.sizes_before]


def _batches(pieces: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    return (batch for piece in pieces for batch in piece.to_batches())
