"""The Parquet sink: a directory of plain files, which any tool can read.

The commit is one atomic write of `_millweir/state.json`, which has the batch's number and the
files to remove, replace and add. Moving them follows, and whoever commits next first finishes that.
All files have the same columns, since most readers take those of the first.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from millweir.failure import MillweirError
from millweir.paths import local_path
from millweir.tables.address import TableAddress
from millweir.tables.columns import Columns, require_same, stored_as
from millweir.tables.merge import columns_after, with_keys
from millweir.tables.parquet.rewriter import FileChanges, Rewriter
from millweir.tables.sink import Batch, Mark, OutOfStep, TaskAttempt, is_new
from millweir.tables.spec import ForeignRows, TableSpec
from millweir.tables.staging import (
    Staging,
    load,
    published_name,
    row_groups,
    store,
    sync,
)

_VERSION = 2
_OUR_FILE = re.compile(r"part-(?P<writer>.+)_(?P<batch>\d{10,})_[0-9a-f]{12}\.parquet")


class _State(msgspec.Struct):
    version: int
    last_batches: dict[str, int] = {}
    positions: dict[str, str] = {}
    remove: tuple[str, ...] = ()
    replace: dict[str, str] = {}
    """By the place that it takes, a staged file."""
    add: tuple[str, ...] = ()
    open_file: str = ""
    """The one that takes new keys."""
    owners: dict[str, str] = {}
    """Whose rows a file has, where its name no longer says. Empty for several writers'."""
    sizes: dict[str, int] = {}
    """Of our files, if the last commit had a key."""

    def mark(self, writer: str) -> Mark | None:
        number = self.last_batches.get(writer)
        return None if number is None else Mark(number, self.positions.get(writer, ""))

    def owner(self, file: str) -> str | None:
        ours = _OUR_FILE.fullmatch(file)
        return self.owners.get(file, ours["writer"]) if ours else None


def parquet_sink(address: TableAddress, spec: TableSpec) -> "ParquetSink":
    return ParquetSink(local_path(address.place, "parquet:").absolute(), spec)


class ParquetSink:
    def __init__(self, directory: Path, spec: TableSpec) -> None:
        self._directory = directory
        self._spec = replace(spec, columns=stored_as(spec.columns, _parquet_type))
        self._staging = Staging(directory)
        self._state_file = self._staging.home / "state.json"

    def stage(self, rows: Iterator[pa.RecordBatch], attempt: TaskAttempt) -> str | None:
        return self._staging.write(map(self._spec.for_staging, rows), attempt.batch)

    def commit(self, staged: list[str], batch: Batch) -> None:
        with self._staging.committing():
            state = self._recover()
            if is_new(batch, state.mark(batch.writer), self._directory):
                if batch.number is not None:
                    self._require_files(state, batch.writer)
                self._staging.require(staged)
                self._note(state, self._changed_files(state, staged, batch), batch)
                store(self._state_file, state)
                self._move_files(state)
            self._staging.clear(batch)

    def abort(self, staged: list[str], batch: Batch) -> None:
        with self._staging.committing():
            self._recover()
            self._staging.clear(batch)

    def marks(self, writer: str) -> dict[str, Mark]:
        if not self._directory.exists():
            return {}
        with self._staging.committing():
            state = self._recover()
            self._require_files(state, writer)
        return {name: mark for name in state.last_batches if (mark := state.mark(name))}

    def count(self) -> int:
        return sum(pq.read_metadata(path).num_rows for path in self._files())

    def types(self) -> dict[str, pa.DataType]:
        return {
            field.name: field.type for path in self._files()[:1] for field in pq.read_schema(path)
        }

    def look_up(self, keys: pa.Table, columns: Sequence[str]) -> pa.Table:
        names = [*keys.column_names, *columns]
        pieces = (piece for path in self._files() for piece in row_groups(path, names))
        return with_keys(pieces, keys, pa.schema(map(self._spec.columns.field, names)))

    def refused(self, rows: pa.RecordBatch) -> dict[int, str]:
        return {}

    def _files(self) -> list[Path]:
        return sorted(path for path in self._directory.glob("[!._]*.parquet") if path.is_file())

    def _changed_files(self, state: _State, staged: list[str], batch: Batch) -> FileChanges:
        spec, files = self._spec, self._files()
        self._require_plain_directory()
        if spec.overwrite:
            self._require_replaceable(state, files, batch)
            rewriter = Rewriter(self._staging, spec, Columns(spec.columns, {}), batch)
            is_ours = all(state.owner(path.name) is not None for path in files)
            return rewriter.overwritten(files, staged, in_place=is_ours)
        existing = pq.read_schema(files[0]) if files else spec.columns
        columns = columns_after(existing, spec, self._directory) if files else Columns(existing, {})
        is_altered = bool(files) and not columns.equal(existing)
        for path in files if is_altered or (spec.changes_rows and staged) else ():
            require_same(pq.read_schema(path), existing, path)
            if is_altered and state.owner(path.name) is None:  # a user's file keeps its columns
                require_same(existing, columns.schema, path)
        rewriter = Rewriter(self._staging, spec, columns, batch)
        return rewriter.updated(files, staged, state.open_file, is_altered=is_altered)

    def _note(self, state: _State, changes: FileChanges, batch: Batch) -> None:
        state.version, state.open_file = _VERSION, changes.open_file
        state.add, state.remove = tuple(changes.add), tuple(changes.remove)
        state.replace = changes.replace
        if batch.number is not None:
            state.last_batches[batch.writer] = batch.number
            state.positions[batch.writer] = batch.position
        for file in changes.replace:
            if state.owner(file) not in (None, batch.writer):
                state.owners[file] = batch.writer if self._spec.overwrite else ""
        for file in changes.remove:
            state.owners.pop(file, None)
        state.sizes = {}
        if self._spec.key:
            now = {path.name: path for path in self._files() if path.name not in changes.remove}
            moved = changes.replace | {published_name(name): name for name in changes.add}
            now |= {file: self._staging.path(name) for file, name in moved.items()}
            ours = filter(_OUR_FILE.fullmatch, now)
            state.sizes = {file: now[file].stat().st_size for file in ours}

    def _require_files(self, state: _State, writer: str) -> None:
        """Appended files are the user's to delete. Those with a key hold rows that still count."""
        if self._spec.overwrite:
            return
        names = {path.name for path in self._directory.glob("part-*")}
        for ours in filter(None, map(_OUR_FILE.fullmatch, names)):
            if ours["writer"] == writer and int(ours["batch"]) > state.last_batches.get(writer, -1):
                raise OutOfStep(self._directory, f"has {ours[0]}, and its state.json does not")
        for file, size in state.sizes.items() if writer in state.last_batches else ():
            if file not in names or (self._directory / file).stat().st_size != size:
                raise OutOfStep(self._directory, f"has lost {file}, or has another copy of it")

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

    def _require_replaceable(self, state: _State, files: list[Path], batch: Batch) -> None:
        """Only a one-off overwrite, which a person asked for, removes files that are not ours."""
        for path in files:
            owner = state.owner(path.name)
            if self._spec.own_rows_only:
                may_go = owner == batch.writer
            else:
                may_go = owner is not None or batch.number is None
            if not may_go:
                raise ForeignRows(self._directory, f"files, such as {path.name},")

    def _recover(self) -> _State:
        if (state := load(self._state_file, _State, _VERSION)) is None:
            return _State(_VERSION)
        self._move_files(state)
        return state

    def _move_files(self, state: _State) -> None:
        """May be repeated. Files go before others come, so that no row shows twice."""
        staged = (*state.add, *state.replace.values())
        is_unfinished = any(self._staging.path(name).exists() for name in staged)
        # Once the commit is done, a name that is not one of ours may be a new file's.
        gone = [name for name in state.remove if is_unfinished or _OUR_FILE.fullmatch(name)]
        for name in gone:
            (self._directory / name).unlink(missing_ok=True)
        if gone and is_unfinished:
            sync(self._directory)
        for place, name in state.replace.items():
            self._staging.move(name, place)
        for name in state.add:
            self._staging.publish(name)
        sync(self._directory)
        if state.replace:
            sync(self._staging.home)


def _parquet_type(kind: pa.DataType) -> pa.DataType:
    """As it comes back from a file."""
    if pa.types.is_timestamp(kind) and kind.unit == "s":
        return pa.timestamp("ms", kind.tz)
    if pa.types.is_interval(kind):
        return pa.string()
    return pa.time32("ms") if kind == pa.time32("s") else kind
