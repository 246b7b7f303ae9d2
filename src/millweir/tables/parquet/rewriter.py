"""Which of a Parquet table's files a batch adds, replaces and removes.

A reader lists the files and then opens them one by one, while commits go on. It never sees a key
twice, because a key never moves to a file that could be in one listing with the key's old file:

- A changed file takes the place of the old one under the same name, in one step.
- New keys go to one open file. Once that is full, a file with a new name is opened.
- A key that is deleted and comes back returns to its file. `_millweir/deleted` remembers which,
  until the next file is opened: a reader that may have seen the key does not know that name.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from millweir.formats.identity import identities
from millweir.tables.columns import Columns, no_rows
from millweir.tables.merge import MergeByKey, MergeByValue, merge_of
from millweir.tables.sink import Batch
from millweir.tables.spec import TableSpec
from millweir.tables.staging import Staging, published_name, row_groups

MAX_OPEN_FILE_BYTES = 8 * 2**20
_DELETED_KEYS = "_millweir/deleted"
_DELETED = pa.schema({"key": pa.large_binary(), "file": pa.string()})


@dataclass
class FileChanges:
    remove: list[str] = field(default_factory=list)
    replace: dict[str, str] = field(default_factory=dict)
    """By the place that it takes, a staged file."""
    add: list[str] = field(default_factory=list)
    open_file: str = ""


class Rewriter:
    def __init__(self, staging: Staging, spec: TableSpec, columns: Columns, batch: Batch) -> None:
        self._staging = staging
        self._spec = spec
        self._columns = columns
        self._batch = batch

    def overwritten(self, files: list[Path], staged: list[str], *, in_place: bool) -> FileChanges:
        """A stream's result is one file, so that a reader sees the old rows or the new."""
        is_stream = self._batch.number is not None and not self._batch.is_named
        if self._spec.changes_rows and staged:
            changes = self._staging.read(staged)
            staged = [self._write([merge_of(self._spec, self._columns, changes).rest()])]
        elif not staged or (is_stream and len(staged) > 1):
            staged = [self._write(map(self._columns.of_new, self._staging.pieces(staged)))]
        if in_place and len(files) == len(staged) == 1:
            return FileChanges(replace={files[0].name: staged[0]})
        return FileChanges(remove=[path.name for path in files], add=staged)

    def updated(
        self, files: list[Path], staged: list[str], open_file: str, *, is_altered: bool
    ) -> FileChanges:
        if is_altered or self._spec.alteration.old_key is not None:
            open_file = ""  # the deleted keys may be spelled otherwise now
        if self._spec.changes_rows and staged:
            merge = merge_of(self._spec, self._columns, self._staging.read(staged))
            changes = self._merged(files, merge, open_file, is_altered)
        else:
            changes = FileChanges(add=list(map(self._conformed, staged)), open_file=open_file)
            for path in files if is_altered else ():
                changes.replace[path.name] = self._write(self._old_rows(path))
        if not changes.add and len(changes.remove) == len(files):
            changes.add.append(self._write([]))  # an empty table still has its columns
        return changes

    def _merged(
        self, files: list[Path], merge: MergeByKey | MergeByValue, open_file: str, is_altered: bool
    ) -> FileChanges:
        table = self._staging.table
        is_open = table / open_file in files and not any(
            path.exists() and path.stat().st_size >= MAX_OPEN_FILE_BYTES
            for path in (table / open_file, table / _DELETED_KEYS)
        )
        changes = FileChanges(open_file=open_file if is_open else "")
        was_noted = (table / _DELETED_KEYS).exists()
        before = pq.read_table(table / _DELETED_KEYS) if is_open and was_noted else None
        deleted = _DeletedKeys(before or _DELETED.empty_table())
        for path in files:
            if path.name == changes.open_file:
                continue
            returning = deleted.returning(path.name, merge)
            if returning or is_altered or self._is_touched(path, merge):
                rows = (deleted.applied(path.name, merge, old) for old in self._old_rows(path))
                changes.replace[path.name] = self._write(chain(rows, returning))
            elif not is_open and path.name.startswith("part-") and _is_empty(path):
                changes.remove.append(path.name)
        if is_open:
            old = pa.concat_tables([self._nothing(), *self._old_rows(table / open_file)])
            is_touched, kept, new = merge.touches(old), merge.applied(old), merge.rest()
            if is_touched or len(new):
                changes.replace[open_file] = self._write([kept, new])
        elif len(new := merge.rest()):
            changes.add.append(self._write([new]))
            changes.open_file = published_name(changes.add[0])
        if deleted.has_changed or (was_noted and not is_open):
            changes.replace[_DELETED_KEYS] = self._write([deleted.all], _DELETED)
        return changes

    def _is_touched(self, path: Path, merge: MergeByKey | MergeByValue) -> bool:
        return any(map(merge.touches, row_groups(path, merge.compared)))

    def _conformed(self, staged: str) -> str:
        if self._columns.equal(self._spec.columns):
            return staged
        return self._write(map(self._columns.of_new, self._staging.pieces([staged])))

    def _old_rows(self, path: Path) -> Iterator[pa.Table]:
        return map(self._columns.of_old, row_groups(path))

    def _nothing(self) -> pa.Table:
        return pa.table(no_rows(self._columns.schema))

    def _write(self, pieces: Iterable[pa.Table], columns: pa.Schema | None = None) -> str:
        first = no_rows(columns or self._columns.schema)
        rows = chain([first], (batch for piece in pieces for batch in piece.to_batches()))
        name = self._staging.write(rows, self._batch)
        assert name is not None
        return name


class _DeletedKeys:
    """The file that each key was deleted from."""

    def __init__(self, known: pa.Table) -> None:
        self.all = known
        self.has_changed = False

    def returning(self, file: str, merge: MergeByKey | MergeByValue) -> list[pa.Table]:
        keys = self.all.filter(pc.field("file") == file)["key"].combine_chunks()
        if not isinstance(merge, MergeByKey) or not len(keys) or not len(rows := merge.take(keys)):
            return []
        back = identities(rows.select(merge.compared))
        self.all, self.has_changed = self.all.filter(~pc.field("key").isin(back)), True
        return [rows]

    def applied(self, file: str, merge: MergeByKey | MergeByValue, old: pa.Table) -> pa.Table:
        new = merge.applied(old)
        if isinstance(merge, MergeByKey) and len(new) < len(old):
            before, after = (identities(rows.select(merge.compared)) for rows in (old, new))
            gone = before.filter(pc.invert(pc.is_in(before, after)))
            noted = pa.table([gone, pa.repeat(file, len(gone))], _DELETED.names)
            self.all, self.has_changed = pa.concat_tables([self.all, noted]), True
        return new


def _is_empty(path: Path) -> bool:
    return not pq.read_metadata(path).num_rows
