"""Parquet files that wait for their commit, in a table's directory where no reader looks."""

import fcntl
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TypeVar

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from millweir.failure import MillweirError
from millweir.tables.sink import Batch, gathered

_ROW_GROUP_BYTES = 64 * 2**20


class _Versioned(msgspec.Struct):
    version: int


StateT = TypeVar("StateT", bound=msgspec.Struct)


class Staging:
    def __init__(self, table: Path) -> None:
        self.table = table
        self.home = table / "_millweir"
        self._directory = self.home / "staged"

    def write(self, rows: Iterable[pa.RecordBatch], batch: Batch) -> str | None:
        """The name of a durable file of these rows, or None if there are none."""
        rows = iter(rows)
        if (first := next(rows, None)) is None:
            return None
        name = f"{batch.writer}_{batch.number or 0:010}_{uuid.uuid4().hex[:12]}"
        with self._explained():
            self._directory.mkdir(parents=True, exist_ok=True)
            try:
                with pq.ParquetWriter(self.path(name), first.schema) as file:
                    for group in gathered(chain([first], rows), _ROW_GROUP_BYTES):
                        file.write_table(group)
                sync(self.path(name))
                sync(self._directory)
            except BaseException:
                self.path(name).unlink(missing_ok=True)
                raise
        return name

    def path(self, name: str) -> Path:
        return self._directory / name

    def read(self, names: list[str]) -> pa.Table:
        return pa.concat_tables(pq.ParquetFile(self.path(name)).read() for name in names)

    def pieces(self, names: list[str]) -> Iterator[pa.Table]:
        for name in names:
            yield from row_groups(self.path(name))

    def require(self, names: list[str]) -> None:
        if not all(self.path(name).exists() for name in names):
            raise MillweirError(
                f"the driver cannot see a file that an executor wrote in {self.table}; the"
                " directory must be one that they share"
            )

    def publish(self, name: str) -> Path:
        """Move a file into the table's directory, unless it has been."""
        return self.move(name, published_name(name))

    def move(self, name: str, place: str) -> Path:
        """To a place within the table's directory. It takes that of any file there, in one step."""
        if self.path(name).exists():
            self.path(name).replace(self.table / place)
        return self.table / place

    def clear(self, batch: Batch) -> None:
        """Delete what is staged for this batch, and for earlier ones of its writer."""
        for path in self._directory.glob(f"{batch.writer}_*"):
            if int(path.name.split("_")[1]) <= (batch.number or 0):
                path.unlink(missing_ok=True)

    @contextmanager
    def committing(self) -> Iterator[None]:
        """One driver at a time. The lock ends with its process."""
        with self._explained():
            self._directory.mkdir(parents=True, exist_ok=True)
            with (self.home / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise MillweirError(
                f"cannot write to {self.table}: {error.strerror or error}"
            ) from None


def published_name(staged: str) -> str:
    return f"part-{staged}.parquet"


def row_groups(path: Path, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            yield file.read_row_group(group, columns)


def store(path: Path, state: msgspec.Struct) -> None:
    """Durably, and all or nothing."""
    unfinished = path.with_suffix(".tmp")
    unfinished.write_bytes(msgspec.json.encode(state))
    sync(unfinished)
    unfinished.replace(path)
    sync(path.parent)


def load(path: Path, kind: type[StateT], newest: int) -> StateT | None:
    if not path.exists():
        return None
    data = path.read_bytes()
    try:
        if (version := msgspec.json.decode(data, type=_Versioned).version) > newest:
            raise MillweirError(f"{path} has version {version}; upgrade millweir")
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise MillweirError(f"{path} is damaged: {error}") from None


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
