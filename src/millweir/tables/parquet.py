"""The Parquet sink: a directory of plain files, which any tool can read.

The commit is one atomic write of `_millweir/state.json`, which has the batch's number and the
files to add and remove. Moving them follows, and whoever commits next first finishes that.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from millweir.failure import MillweirError
from millweir.tables.sink import Batch, TaskAttempt
from millweir.tables.spec import ForeignRows, TableSpec
from millweir.tables.staging import Staging, sync

_VERSION = 1
_SMALL_FILE_BYTES = 8 * 2**20
_SMALL_FILES_TOLERATED = 8
_OUR_FILE = re.compile(r"part-(?P<writer>.+)_\d{10,}_[0-9a-f]{12}\.parquet")


class _Versioned(msgspec.Struct):
    version: int


class _State(_Versioned):
    last_batches: dict[str, int] = {}
    add: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()


class ParquetSink:
    def __init__(self, directory: Path, spec: TableSpec) -> None:
        self._directory = directory
        self._spec = spec
        self._staging = Staging(directory)
        self._state_file = self._staging.home / "state.json"

    def stage(self, rows: Iterator[pa.RecordBatch], attempt: TaskAttempt) -> str | None:
        return self._staging.write(map(self._spec.for_staging, rows), attempt.batch)

    def commit(self, staged: list[str], batch: Batch) -> None:
        with self._staging.committing():
            state = self._recover()
            is_new = batch.number is None or batch.number > state.last_batches.get(batch.writer, -1)
            if is_new:
                self._staging.require(staged)
                add, remove = self._changed_files(staged, batch)
                state.add, state.remove = tuple(add), tuple(path.name for path in remove)
                if batch.number is not None:
                    state.last_batches[batch.writer] = batch.number
                self._store(state)
                self._move_files(state)
            self._staging.clear(batch)

    def abort(self, staged: list[str], batch: Batch) -> None:
        with self._staging.committing():
            self._recover()
            self._staging.clear(batch)

    def _changed_files(self, staged: list[str], batch: Batch) -> tuple[list[str], list[Path]]:
        """The staged files to add, and the table's files to remove."""
        spec = self._spec
        files = sorted(path for path in self._directory.glob("[!._]*.parquet") if path.is_file())
        self._require_plain_directory()
        if spec.overwrite:
            self._require_replaceable(files, batch)
        elif files:
            spec.require_same(pq.read_schema(files[0]), self._directory)
        add, remove = staged, files if spec.overwrite else []
        if spec.key and staged:
            add, replaced = self._merge(staged, [] if spec.overwrite else files, batch)
            remove = remove + replaced
        if not add and len(remove) == len(files):  # an empty table still has its columns
            nothing = pa.RecordBatch.from_pylist([], spec.columns)
            add = list(filter(None, [self._staging.write([nothing], batch)]))
        return add, remove

    def _require_plain_directory(self) -> None:
        """Another kind of table has rows that a write would not see, or files that it must keep."""
        if (self._directory / "_delta_log").exists():
            raise MillweirError(f"{self._directory} is a Delta table; write to it as delta:DIR")
        for path in self._directory.glob("[!._]*=*"):
            if path.is_dir():
                raise MillweirError(
                    f"{self._directory} has partitions, such as {path.name}, which the Parquet sink"
                    " does not write; name one partition's directory, or a new one"
                )

    def _require_replaceable(self, files: list[Path], batch: Batch) -> None:
        """Only a one-off overwrite, which a person asked for, removes files that are not ours."""
        for path in files:
            ours = _OUR_FILE.fullmatch(path.name)
            if self._spec.own_rows_only:
                may_go = ours is not None and ours["writer"] == batch.writer
            else:
                may_go = ours is not None or batch.number is None
            if not may_go:
                raise ForeignRows(self._directory, f"files, such as {path.name},")

    def _merge(
        self, staged: list[str], files: list[Path], batch: Batch
    ) -> tuple[list[str], list[Path]]:
        """Rewrite the files that hold a changed key. Small ones are joined on the way."""
        spec = self._spec
        changes = spec.last_of_each_key(self._staging.read(staged))
        small = {
            path
            for path in files
            if _OUR_FILE.fullmatch(path.name) and path.stat().st_size < _SMALL_FILE_BYTES
        }
        joined, written, replaced = [spec.survivors(changes)], [], []
        for path in files:
            with pq.ParquetFile(path) as file:
                spec.require_same(file.schema_arrow, path)
                kept = spec.untouched(file.read(spec.key), changes)
                is_clutter = path in small and len(small) > _SMALL_FILES_TOLERATED
                if len(kept) == file.metadata.num_rows and not is_clutter:
                    continue
                rest = file.read().select(spec.columns.names).cast(spec.columns).take(kept)
            replaced.append(path)
            if path in small:
                joined.append(rest)
            else:
                written.append(self._staging.write(rest.to_batches(), batch))
        rows = (piece for table in joined for piece in table.to_batches() if piece.num_rows)
        written.append(self._staging.write(rows, batch))
        return list(filter(None, written)), replaced

    def _recover(self) -> _State:
        if not self._state_file.exists():
            return _State(_VERSION)
        data = self._state_file.read_bytes()
        try:
            if (version := msgspec.json.decode(data, type=_Versioned).version) > _VERSION:
                raise MillweirError(f"{self._state_file} has version {version}; upgrade millweir")
            state = msgspec.json.decode(data, type=_State)
        except msgspec.DecodeError as error:
            raise MillweirError(f"{self._state_file} is damaged: {error}") from None
        self._move_files(state)
        return state

    def _store(self, state: _State) -> None:
        unfinished = self._state_file.with_suffix(".tmp")
        unfinished.write_bytes(msgspec.json.encode(state))
        sync(unfinished)
        unfinished.replace(self._state_file)
        sync(self._staging.home)

    def _move_files(self, state: _State) -> None:
        """May be repeated, since no file's name is ever used again."""
        for name in state.add:
            self._staging.publish(name)
        for name in state.remove:
            (self._directory / name).unlink(missing_ok=True)
        sync(self._directory)
