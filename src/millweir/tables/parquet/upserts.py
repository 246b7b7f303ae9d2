"""Which of a Parquet table's files a batch of upserts and deletes adds and replaces.

A reader lists the files and then opens them one by one, while commits go on. It never sees a key
twice, because a key never moves to a file that could be in one listing with the key's old file:

- A changed file takes the place of the old one under the same name, in one step.
- New keys go to their partition's open file. Once that is full, one with a new name is opened.
- A row that moves to another partition goes to a file with a new name, which appears last.
- A key that is deleted and comes back returns to its file, or else gets a new one too.
  `_millweir/deleted` remembers the file until all open files are closed: a reader that may have
  seen the key does not know the names of the next.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from millweir.buckets.bucket import Listed
from millweir.formats.identity import identities
from millweir.tables.columns import no_rows, require_same
from millweir.tables.data_files import StoredFile, in_parallel
from millweir.tables.merge import MergeByKey, MergeByValue
from millweir.tables.parquet.changes import Changes
from millweir.tables.parquet.layout import FileName, directory_of
from millweir.tables.parquet.state import HOME

MAX_OPEN_FILE_BYTES = 8 * 2**20
MAX_HELD_BYTES = 256 * 2**20
"""Of open files' rows that wait for the new keys. Past that, such a file is closed."""
_DELETED_KEYS = f"{HOME}/deleted"
_DELETED = pa.schema({"key": pa.large_binary(), "file": pa.string()})

Merge = MergeByKey | MergeByValue


class Upserts:
    def __init__(self, changes: Changes, merge: Merge, existing: pa.Schema) -> None:
        self._changes = changes
        self._layout = changes.layout
        self._merge = merge
        self._existing = existing
        self._is_altered = not changes.columns.equal(existing)
        self._deleted = _DELETED.empty_table()
        self._movers: list[pa.Table] = []
        self._changed: set[str] = set()
        self._rows_before: dict[str, int] = {}

    def apply(self, files: list[Listed], open_keys: Sequence[str]) -> list[str]:
        """Returns the files that are open afterwards."""
        changes, noted = self._changes, self._changes.bucket.stat(_DELETED_KEYS)
        may_stay_open = set(open_keys) if not noted or noted.size < MAX_OPEN_FILE_BYTES else set()
        opened = {
            directory_of(file.key): file
            for file in files
            if file.key in may_stay_open and file.size < MAX_OPEN_FILE_BYTES
        }
        if noted and opened:
            pieces = StoredFile(changes.bucket, noted.key, noted.size).row_groups()
            self._deleted = pa.concat_tables([self._deleted, *pieces])
        deleted_before, starts_over = self._deleted, not opened
        returning = self._returning({file.key for file in files})
        held: dict[str, list[pa.Table]] = {}
        held_bytes = 0
        for file, is_touched in zip(files, in_parallel(self._is_touched, files), strict=True):
            is_open = opened.get(directory := directory_of(file.key)) == file
            if not (is_touched or file.key in returning):
                if starts_over and not self._rows_before[file.key] and FileName.of(file.key):
                    changes.remove_empty(file)
                continue
            merged = self._merged(file, returning.get(file.key), is_open)
            if is_open and held_bytes < MAX_HELD_BYTES:
                held[directory] = list(merged)
                held_bytes += sum(piece.nbytes for piece in held[directory])
                continue
            self._replace(file, merged)
            if is_open:
                del opened[directory]
        now_open = self._place_the_rest(opened, held)
        if self._deleted is not deleted_before or (noted and starts_over):
            changes.replaced[_DELETED_KEYS] = changes.write_one([self._deleted], "", _DELETED)[0]
        return now_open

    def _place_the_rest(
        self, opened: dict[str, Listed], held: dict[str, list[pa.Table]]
    ) -> list[str]:
        changes, nothing = self._changes, pa.table(no_rows(self._changes.columns.schema))
        movers = self._layout.split(pa.concat_tables([nothing, *self._movers]))
        new = self._layout.split(self._merge.rest())
        for directory in opened.keys() & (held.keys() | (new.keys() - movers.keys())):
            old = held[directory] if directory in held else changes.old_rows(opened[directory])
            more = [new.pop(directory)] if directory in new and directory not in movers else []
            self._replace(opened[directory], chain(old, more))
        now_open = {directory: file.key for directory, file in opened.items()}
        for key in changes.add(changes.write([*movers.values(), *new.values()])):
            now_open[directory_of(key)] = key
        return list(now_open.values())

    def _is_touched(self, file: Listed) -> bool:
        stored = StoredFile(self._changes.bucket, file.key, file.size)
        with stored.opened() as opened:
            require_same(opened.schema_arrow, self._layout.stored(self._existing), stored)
            keys = map(
                partial(opened.read_row_group, columns=self._merge.compared, use_threads=False),
                range(opened.num_row_groups),
            )
            whole = (self._layout.completed(piece, file.key) for piece in keys)
            self._rows_before[file.key] = opened.metadata.num_rows
            return self._is_altered or any(map(self._merge.touches, whole))

    def _returning(self, files: set[str]) -> dict[str, pa.Table]:
        """The rows whose keys were deleted, by the file that they were in."""
        merge, keys = self._merge, self._deleted["key"].combine_chunks()
        if not isinstance(merge, MergeByKey) or not len(rows := merge.take(keys)):
            return {}
        back = identities(rows.select(merge.compared))
        homes = self._deleted["file"].take(pc.index_in(back, keys))
        self._deleted = self._deleted.filter(~pc.field("key").isin(back))
        found = {key: rows.filter(pc.equal(homes, key)) for key in homes.unique().to_pylist()}
        self._movers += (found.pop(key) for key in found.keys() - files)
        return found

    def _merged(
        self, file: Listed, returning: pa.Table | None, is_open: bool
    ) -> Iterator[pa.Table]:
        merge = self._merge
        # Without partitions, a key that was in the open file comes back to it anyway.
        notes_deletes = isinstance(merge, MergeByKey) and (self._layout.fields or not is_open)
        for old in self._changes.old_rows(file):
            if not merge.touches(old):
                yield old
                continue
            self._changed.add(file.key)
            new = merge.applied(old)
            if notes_deletes and len(new) < len(old):
                before, after = (identities(rows.select(merge.compared)) for rows in (old, new))
                gone = before.filter(pc.invert(pc.is_in(before, after)))
                noted = pa.table([gone, pa.repeat(file.key, len(gone))], _DELETED.names)
                self._deleted = pa.concat_tables([self._deleted, noted])
            yield from self._staying(new, file)
        if returning is not None:
            yield from self._staying(returning, file)

    def _staying(self, rows: pa.Table, file: Listed) -> Iterator[pa.Table]:
        for directory, some in self._layout.split(rows).items():
            if directory == self._layout.partition(file.key):
                yield some
            else:
                self._movers.append(some)

    def _replace(self, file: Listed, pieces: Iterator[pa.Table]) -> None:
        written = self._changes.write_one(pieces, directory_of(file.key))
        is_changed = file.key in self._changed
        new_rows = written[0].rows - self._rows_before[file.key]
        self._changes.replace(file, written, changes_rows=is_changed, new_rows=new_rows)
