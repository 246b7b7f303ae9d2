"""Parquet files that wait for their commit, in a table's directory where no reader looks."""

import fcntl
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from millweir.failure import MillweirError
from millweir.tables.sink import Batch, gathered

_ROW_GROUP_BYTES = 64 * 2**20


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

    def require(self, names: list[str]) -> None:
        if not all(self.path(name).exists() for name in names):
            raise MillweirError(
                f"the driver cannot see a file that an executor wrote in {self.table}; the"
                " directory must be one that they share"
            )

    def publish(self, name: str) -> Path:
        """Move a file into the table's directory, unless it has been."""
        published = self.table / f"part-{name}.parquet"
        if self.path(name).exists():
            self.path(name).rename(published)
        return published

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


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
