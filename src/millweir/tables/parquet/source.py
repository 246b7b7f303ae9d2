"""Parquet files as a table to read: any directory in a batch, and millweir's own as a stream."""

import hashlib
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from millweir.buckets.bucket import Listed
from millweir.failure import MillweirError
from millweir.tables.address import TableAddress
from millweir.tables.columns import Columns
from millweir.tables.data_files import StoredFile
from millweir.tables.parquet.layout import Layout, list_files, oldest_first
from millweir.tables.parquet.plain import plain_columns, plain_files, plain_layout, with_instants
from millweir.tables.parquet.reading import RowReader
from millweir.tables.parquet.state import (
    STAGED,
    STATE,
    Commit,
    Rows,
    State,
    commits_after,
    load_state,
)
from millweir.tables.pruning import may_meet
from millweir.tables.source import RowsChanged
from millweir.tables.versioned import decoded

_POSITION_VERSION = 1
_BATCH_ROWS = 65_536


class NoTable(MillweirError):
    pass


class _Position(msgspec.Struct):
    version: int
    commit: int | None
    """None in a directory that millweir has not written to."""
    id: str
    """The commit's, which no other table has. Or else a hash of the files' names."""


class Part(NamedTuple):
    rows: Rows
    commit: int | None
    layout: Layout


class ParquetSource:
    def __init__(self, address: TableAddress, *, for_sink: bool = False) -> None:
        """With `for_sink`, a directory without a commit has only the files that a sink takes."""
        self._bucket = address.bucket()
        self._for_sink = for_sink
        self._reader: RowReader | None = None

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_reader": None}

    def now(self) -> str:
        state, _ = load_state(self._bucket)
        if state.commits:
            position = _Position(_POSITION_VERSION, state.commits, state.recent[-1].id)
        else:
            digest = hashlib.sha256(repr(self._plain_files()).encode()).hexdigest()[:32]
            position = _Position(_POSITION_VERSION, None, digest)
        return msgspec.json.encode(position).decode()

    def columns(self, at: str) -> pa.Schema:
        """The latest, since a commit gives its columns to all files."""
        if (columns := load_state(self._bucket)[0].columns) is not None:
            return columns
        files = self._plain_files()
        return plain_columns(self._bucket, files, plain_layout(self._bucket, files))

    def parts(self, at: str, where: pc.Expression | None = None) -> list[Part]:
        position, (state, _) = _position(at), load_state(self._bucket)
        if position.commit is None:
            files = self._plain_files()
            layout, sizes = plain_layout(self._bucket, files), {f.key: f.size for f in files}
        else:
            layout, sizes = self._layout(state), self._sizes_at(position, state)
        keys = sorted(sizes, key=oldest_first)
        if where is not None and layout.fields:
            keys = [keys[n] for n in may_meet([*map(layout.bounds, keys)], self.columns(at), where)]
        return [Part(Rows(key, size=sizes[key]), position.commit, layout) for key in keys]

    def added(self, after: str, until: str, *, skip_changes: bool = False) -> list[Part]:
        first, last, (state, _) = _position(after), _position(until), load_state(self._bucket)
        if first == last:
            return []
        if first.commit is None or last.commit is None:
            raise MillweirError(
                f"the files in {self._bucket} have changed, and only a table that millweir has"
                " written to since before a stream began tells it which rows are new; read it as"
                " a batch, or start over with a new checkpoint and a new target"
            )
        self._since(last, state)  # raises if it is another table's
        parts, layout = [], self._layout(state)
        commits = islice(self._since(first, state), max(0, last.commit - first.commit))
        for number, commit in enumerate(commits, first.commit + 1):
            if not commit.changes_rows:
                parts += [Part(rows, number, layout) for rows in commit.added]
            elif not skip_changes:
                raise RowsChanged(
                    f"commit {number} of the table {self._bucket} changed or removed rows"
                )
        return parts

    def read(self, part: Part, columns: pa.Schema) -> Iterator[pa.RecordBatch]:
        shape = Columns(columns, {})
        for piece in self._pieces(part, columns.names):
            rows = part.layout.completed(piece, part.rows.key)
            yield from (shape.of_new(rows) if columns else rows.select([])).to_batches(_BATCH_ROWS)

    def size(self, part: Part) -> int:
        return part.rows.size

    def _plain_files(self) -> list[Listed]:
        is_ours = self._for_sink or self._bucket.stat(STATE)
        if not (files := list_files(self._bucket, ()) if is_ours else plain_files(self._bucket)):
            raise NoTable(f"there is no Parquet table in {self._bucket}; write to it first")
        return files

    def _layout(self, state: State) -> Layout:
        columns = state.columns or pa.schema([])
        return Layout(str(self._bucket), tuple(map(columns.field, state.partition_by)))

    def _since(self, position: _Position, state: State) -> Iterator[Commit]:
        assert position.commit is not None
        commits = commits_after(self._bucket, state, position.commit - 1)
        if position.commit > state.commits or next(commits).id != position.id:
            raise MillweirError(
                f"the table {self._bucket} does not have the commit {position.commit} that was"
                " read: it was dropped, made anew or put back to an older state; start over with a"
                " new checkpoint and a new target"
            )
        return commits

    def _sizes_at(self, position: _Position, before: State) -> dict[str, int]:
        """The files that are listed now, with the commits since undone."""
        staged = {each.key.rpartition("/")[2]: each.size for each in self._bucket.list(STAGED)}
        listed = list_files(self._bucket, before.partition_by)
        removed = before.recently_removed()
        sizes = {file.key: file.size for file in listed if file.key not in removed}
        state, _ = load_state(self._bucket)
        later = list(self._since(position, state))
        if before.commits == position.commit:
            moves = (before.replace | before.publish).items()
            waiting = {key: staged[name] for key, name in moves if name in staged}
            is_unfinished = bool(waiting) or not staged.keys().isdisjoint(before.discard)
            sizes |= {key: size for key, size in waiting.items() if key.endswith(".parquet")}
            for key in before.remove if is_unfinished else ():
                sizes.pop(key, None)
        for commit in reversed(later):
            sizes |= commit.sizes_before
            for key in commit.created:
                sizes.pop(key, None)
        return sizes

    def _pieces(self, part: Part, names: list[str]) -> Iterator[pa.Table]:
        if part.commit is None:
            with StoredFile(self._bucket, part.rows.key, part.rows.size).opened() as file:
                for group in range(file.num_row_groups):
                    for rows in file.iter_batches(_BATCH_ROWS, [group], names, use_threads=False):
                        yield with_instants(pa.Table.from_batches([rows]), file)
            return
        if self._reader is None or part.commit < self._reader.first:
            self._reader = RowReader(self._bucket, part.commit)
        yield from self._reader.pieces(part.rows, part.commit, names)


def _position(text: str) -> _Position:
    return decoded(text, _Position, _POSITION_VERSION, "a position in a Parquet table")
