"""Reads rows of a Parquet table as they were at a commit, while later commits go on.

Those may have joined or replaced the rows' file. So a read follows the log to where the rows are
now, and afterwards checks that they were still there. It writes nothing: a file that a commit has
yet to move is read where it is staged.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from millweir.buckets.bucket import Bucket
from millweir.failure import MillweirError
from millweir.tables.data_files import StoredFile
from millweir.tables.parquet.state import (
    STAGED,
    Commit,
    Rows,
    State,
    commits_after,
    is_latest,
    load_state,
)

MAX_WHOLE_BYTES = 256 * 2**20
"""A file that the next commit is likely to replace is fetched in one request."""
MAX_ATTEMPTS = 50


class _Piece(NamedTuple):
    commit: int
    key: str
    names: list[str]
    start: int
    rows: pa.Table


class RowReader:
    def __init__(self, bucket: Bucket, commit: int) -> None:
        """For rows of this commit or later ones."""
        self.first = self._last = commit
        self._bucket = bucket
        self._state: State | None = None
        self._touching: dict[str, list[tuple[int, Commit]]] = defaultdict(list)
        self._piece: _Piece | None = None  # a joined file's rows are asked for run by run

    def pieces(self, wanted: Rows, commit: int, names: list[str]) -> Iterator[pa.Table]:
        """The rows as of `commit`. A whole file that has changed with no copy is read as it is."""
        if (held := self._held(wanted, commit, names)) is not None:
            yield held
            return
        rows, done = wanted, 0
        for _ in range(MAX_ATTEMPTS):
            state = self._latest()
            may_change = wanted.count is None and not done
            rows = self._followed(rows, commit, state.commits, wanted.key if may_change else None)
            commit = state.commits
            if done == rows.count:
                return
            stored = self._located(rows.key, state)
            try:
                with stored.opened() as file:
                    if self._is_touched(rows.key, commit):
                        continue
                    end = file.metadata.num_rows if rows.count is None else rows.start + rows.count
                    for start, piece in _row_groups(file, names, rows.start + done, end):
                        if not stored.is_whole and self._is_touched(rows.key, commit):
                            break
                        self._piece = _Piece(commit, rows.key, names, start, piece)
                        some = piece[rows.start + done - start : end - start]
                        done += len(some)
                        yield some
                    else:
                        if rows.start + done < end:
                            raise MillweirError(f"{stored} has lost rows; put the file back")
                        return
            except MillweirError:
                is_moved = self._located(rows.key, state).key != stored.key
                if not is_moved and not self._is_touched(rows.key, commit):
                    raise
        raise MillweirError(f"{self._bucket}/{rows.key} is replaced faster than it can be read")

    def _held(self, wanted: Rows, commit: int, names: list[str]) -> pa.Table | None:
        if (piece := self._piece) is None or piece.commit < commit or piece.names != names:
            return None
        may_change = wanted.key if wanted.count is None else None
        rows = self._followed(wanted, commit, piece.commit, may_change)
        start = rows.start - piece.start
        if rows.key != piece.key or rows.count is None or start < 0:
            return None
        return (
            piece.rows.slice(start, rows.count) if start + rows.count <= len(piece.rows) else None
        )

    def _latest(self) -> State:
        if self._state and is_latest(self._bucket, self._state):
            return self._state
        state, _ = load_state(self._bucket)
        if state.commits < self._last:
            raise MillweirError(f"the table {self._bucket} was dropped or put back during a read")
        for commit in commits_after(self._bucket, state, self._last):
            self._last += 1
            for key in commit.sizes_before:
                self._touching[key].append((self._last, commit))
        self._state = state
        return state

    def _is_touched(self, key: str, since: int) -> bool:
        self._latest()
        return any(number > since for number, _ in self._touching[key])

    def _followed(self, rows: Rows, number: int, until: int, may_change: str | None) -> Rows:
        while later := [each for each in self._touching[rows.key] if number < each[0] <= until]:
            (number, commit), key = later[0], rows.key
            if (moved := commit.moved.get(key)) is not None:
                count = moved.count if rows.count is None else rows.count
                rows = Rows(moved.key, moved.start + rows.start, count)
            elif key in commit.lost or (key in commit.changed and key != may_change):
                raise MillweirError(
                    f"commit {number} of the table {self._bucket} replaced rows of {key} before"
                    " they were read, and a Parquet table keeps no old versions; read it again,"
                    " and a stream with a new checkpoint. Delta and Iceberg keep them"
                )
            elif key in commit.changed:
                rows = Rows(key)
            elif rows.count is None:  # new keys may have come behind the rows
                rows = Rows(
                    key, 0, next((new.start for new in commit.added if new.key == key), None)
                )
        return rows

    def _located(self, key: str, state: State) -> StoredFile:
        name = state.replace.get(key) or state.publish.get(key)
        found = (name and self._bucket.stat(f"{STAGED}/{name}")) or self._bucket.stat(key)
        if not found:
            return StoredFile(self._bucket, key)
        is_restless = key in state.sizes or key in state.recent[-1].changed
        is_whole = found.size <= (MAX_WHOLE_BYTES if is_restless else 2**20)
        return StoredFile(self._bucket, found.key, found.size, is_whole)


def _row_groups(
    file: pq.ParquetFile, names: list[str], first: int, end: int
) -> Iterator[tuple[int, pa.Table]]:
    """Those with any of these rows, each with the number of its first."""
    start = 0
    for group in range(file.num_row_groups):
        count = file.metadata.row_group(group).num_rows
        if start < end and first < start + count:
            yield start, file.read_row_group(group, names, use_threads=False)
        start += count
