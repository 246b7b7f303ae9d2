"""A table's Parquet objects: rows written to a bucket by partition, and read back by ranges."""

import io
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from millweir.buckets.bucket import Bucket, NoSuchObject
from millweir.failure import MillweirError
from millweir.formats.identity import identities
from millweir.tables.sink import gathered

FILE_BYTES = 128 * 2**20
ROW_GROUP_BYTES = 64 * 2**20
"""As Arrow holds the rows."""
MAX_OPEN_BYTES = 192 * 2**20
"""In all of a task's unfinished files. Past that, the largest are finished early."""
MAX_REQUESTS = 8
_CHUNK_OVERHEAD_BYTES = 2048  # about what a writer keeps for one column of one row group
_MAX_DICTIONARY_BYTES = 128 * 2**10
"""Ids and times never repeat. With pyarrow's 1 MiB, finding that out is most of a write's time."""
_TAIL_BYTES = 256 * 2**10
_BATCH_ROWS = 65_536

Partition = tuple[Any, ...]
T = TypeVar("T")
R = TypeVar("R")


class DataFile(NamedTuple):
    key: str
    size: int
    rows: int
    partition: Partition
    footer: pq.FileMetaData


class Bounds(NamedTuple):
    """What is known of a column in a file, in Python's values. None stands for not known."""

    least: Any = None
    greatest: Any = None
    has_nulls: bool | None = None
    has_values: bool | None = None
    null_count: int | None = None

    @classmethod
    def exactly(cls, value: Any) -> "Bounds":
        """Of a partition's column, where None is null."""
        return cls(value, value, value is None, value is not None)

    @classmethod
    def counted(cls, least: Any, greatest: Any, null_count: int | None, rows: int) -> "Bounds":
        if null_count is None:
            return cls(least, greatest)
        return cls(least, greatest, null_count > 0, null_count < rows, null_count)


def write_files(
    bucket: Bucket,
    rows: Iterable[pa.RecordBatch],
    prefix: Callable[[Partition], str],
    partition_of: Callable[[pa.Table], pa.Table] | None = None,
    *,
    omit: Sequence[str] = (),
    suffix: str = ".parquet",
    file_bytes: int = FILE_BYTES,
    **options: Any,
) -> list[DataFile]:
    """A key is the partition's `prefix`, random letters and `suffix`. No rows give no file.

    `partition_of` gives each row's partition values, and `omit` names columns that are not stored.
    Fields keep their metadata, and a partition's rows their order. `options` are for pyarrow's
    `ParquetWriter`. A failure may leave objects behind, for an abort or a sweep to find.
    """
    open_files: dict[bytes, _OpenFile] = {}
    with _Uploads(bucket) as uploads:

        def finish(identity: bytes) -> None:
            file = open_files.pop(identity)
            uploads.add(f"{prefix(file.partition)}{uuid.uuid4().hex}{suffix}", file)

        for piece in gathered(_bounded(rows), ROW_GROUP_BYTES):
            for identity, partition, some in by_partition(piece, partition_of):
                stored = some.drop_columns(list(omit))
                if identity not in open_files:
                    open_files[identity] = _OpenFile(partition, stored.schema, options)
                if open_files[identity].write(stored) >= file_bytes:
                    finish(identity)
            held = sum(file.held for file in open_files.values())
            for identity in sorted(open_files, key=lambda each: -open_files[each].held):
                if held > MAX_OPEN_BYTES:
                    held -= open_files[identity].held
                    finish(identity)
        for identity in list(open_files):
            finish(identity)
    return uploads.files


def by_partition(
    rows: pa.Table, partition_of: Callable[[pa.Table], pa.Table] | None
) -> Iterator[tuple[bytes, Partition, pa.Table]]:
    """Each partition's identity, values and rows."""
    if not len(rows):
        return
    if partition_of is None or not (values := partition_of(rows)).num_columns:
        yield b"", (), rows
        return
    numbered = identities(values).dictionary_encode()
    order = pc.sort_indices(numbered.indices)
    counts = pc.value_counts(numbered.indices).field("counts").to_pylist()
    rows, start = rows.take(order) if len(counts) > 1 else rows, 0
    for identity, count in zip(numbered.dictionary.to_pylist(), counts, strict=True):
        first = order[start].as_py()
        partition = tuple(column[first].as_py() for column in values.columns)
        yield identity, partition, rows.slice(start, count)
        start += count


def _bounded(rows: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """So that one huge batch does not become one huge file."""
    for batch in filter(len, rows):
        step = max(1, len(batch) * ROW_GROUP_BYTES // max(1, batch.nbytes))
        yield from (batch.slice(start, step) for start in range(0, len(batch), step))


class _OpenFile:
    def __init__(self, partition: Partition, columns: pa.Schema, options: dict[str, Any]) -> None:
        self.partition = partition
        self.held = 0
        self._overhead = 0
        self._data = pa.BufferOutputStream()
        self._writer = pq.ParquetWriter(
            self._data, columns, dictionary_pagesize_limit=_MAX_DICTIONARY_BYTES, **options
        )

    def write(self, rows: pa.Table) -> int:
        """Returns the file's size so far."""
        self._writer.write_table(rows)
        size: int = self._data.tell()
        self._overhead += rows.num_columns * _CHUNK_OVERHEAD_BYTES
        encoder = min(2**15 + 128 * len(rows), 2**22)  # that of the last column is kept
        self.held = size + self._overhead + encoder
        return size

    def close(self) -> pa.Buffer:
        self._writer.close()
        return self._data.getvalue()


class _Uploads(ThreadPoolExecutor):
    """Files go up while the next are encoded. Leaving the context waits for them all."""

    def __init__(self, bucket: Bucket) -> None:
        super().__init__(MAX_REQUESTS)
        self.files: list[DataFile] = []
        self._bucket = bucket
        self._waiting: deque[tuple[Future[None], int]] = deque()

    def add(self, key: str, file: _OpenFile) -> None:
        data = file.close()
        footer = pq.read_metadata(pa.BufferReader(data))
        self.files.append(DataFile(key, data.size, footer.num_rows, file.partition, footer))
        while len(self._waiting) >= MAX_REQUESTS or sum(n for _, n in self._waiting) >= FILE_BYTES:
            self._waiting.popleft()[0].result()
        upload = self.submit(self._bucket.put, key, memoryview(data).cast("B"))
        self._waiting.append((upload, data.size))

    def __enter__(self) -> "_Uploads":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.shutdown(cancel_futures=kind is not None)
        for upload, _size in self._waiting if kind is None else ():
            upload.result()


def in_parallel(request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """A store takes as long for several requests as for one."""
    if len(items := list(items)) < 2:
        return list(map(request, items))
    with ThreadPoolExecutor(MAX_REQUESTS) as pool:
        return list(pool.map(request, items))


def column_bounds(footer: pq.FileMetaData) -> dict[str, Bounds]:
    """By a leaf's path, such as `price` or `address.city`. A float's bounds leave NaN out."""
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    found: dict[str, Bounds] = {}
    for number in range(footer.num_columns):
        column = footer.schema.column(number)
        if column.path in found or column.max_repetition_level:  # a.b may name two columns
            found[column.path] = Bounds()
        else:
            chunks = [(each.column(number).statistics, each.num_rows) for each in groups]
            found[column.path] = _bounds([chunk for chunk in chunks if chunk[1]], footer.num_rows)
    return found


def _bounds(chunks: list[tuple[pq.Statistics | None, int]], rows: int) -> Bounds:
    counted = [(each, count) for each, count in chunks if each is not None and each.has_null_count]
    if len(counted) < len(chunks):
        return Bounds()
    nulls = sum(each.null_count for each, _ in counted)
    filled = [each for each, count in counted if each.null_count < count]
    if filled and all(each.has_min_max for each in filled):
        try:
            least, greatest = min(each.min for each in filled), max(each.max for each in filled)
            return Bounds.counted(least, greatest, nulls, rows)
        except (OverflowError, ValueError):  # a time that Python's types cannot hold
            pass
    return Bounds.counted(None, None, nulls, rows)


@dataclass(frozen=True)
class StoredFile:
    """A Parquet object to read. Raises `NoSuchObject` if it is gone."""

    bucket: Bucket
    key: str
    size: int | None = None
    """Saves a request."""
    is_whole: bool = False
    """Whether it is fetched in one request, which another object at its key cannot spoil."""

    def __str__(self) -> str:
        return f"{self.bucket}/{self.key}"

    def footer(self) -> pq.FileMetaData:
        with self.opened() as file:
            return file.metadata

    def columns(self) -> pa.Schema:
        with self.opened() as file:
            return file.schema_arrow

    def row_groups(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Those of the `columns` that the file lacks are left out."""
        with self.opened() as file:
            for group in range(file.num_row_groups):
                yield file.read_row_group(group, columns, use_threads=False)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """The same in smaller pieces, for row groups that are huge once they are decoded."""
        with self.opened() as file:
            for group in range(file.num_row_groups):
                yield from file.iter_batches(_BATCH_ROWS, [group], columns, use_threads=False)

    @contextmanager
    def opened(self) -> Iterator[pq.ParquetFile]:
        try:
            # Spark's INT96 times would wrap around as nanoseconds.
            with pq.ParquetFile(
                self._source(), pre_buffer=False, coerce_int96_timestamp_unit="us"
            ) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise MillweirError(f"{self} cannot be read as Parquet: {error}") from None

    def _source(self) -> "pa.BufferReader | _Ranges":
        if self.is_whole:
            if whole := self.bucket.get(self.key):
                return pa.BufferReader(whole.data)
        elif self.size is not None:
            return _Ranges(self.bucket, self.key, self.size)
        elif found := self.bucket.stat(self.key):
            return _Ranges(self.bucket, self.key, found.size)
        raise NoSuchObject(f"cannot read {self}: there is no such object")


class _Ranges(io.RawIOBase):
    """An object as a file. Its end is read once: that is the footer, or all of a small file."""

    def __init__(self, bucket: Bucket, key: str, size: int) -> None:
        self._bucket, self._key, self._size = bucket, key, size
        self._position = 0
        self._tail_start = max(0, size - _TAIL_BYTES)
        self._tail = bucket.read(key, self._tail_start, size - self._tail_start)

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> Any:
        start = self._position
        self._position = end = self._size if size < 0 else min(self._size, start + size)
        if start >= self._tail_start:
            return self._tail[start - self._tail_start : end - self._tail_start]
        return self._bucket.read(self._key, start, end - start)
