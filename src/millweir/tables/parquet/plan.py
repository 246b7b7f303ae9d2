"""What a batch makes of a Parquet table: its files staged, and the state that commits them."""

import uuid
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from millweir.buckets.bucket import Bucket, Listed
from millweir.tables.columns import Columns, require_same, types_of
from millweir.tables.condition import Condition
from millweir.tables.data_files import StoredFile, column_bounds, in_parallel
from millweir.tables.merge import columns_after, merge_of
from millweir.tables.parquet import commits
from millweir.tables.parquet.changes import Changes, StagedFile
from millweir.tables.parquet.commits import Current, staged_prefix
from millweir.tables.parquet.joining import join_small_files
from millweir.tables.parquet.layout import FileName, Layout
from millweir.tables.parquet.state import COMMITS_PER_OBJECT, KEPT, Rows, State
from millweir.tables.parquet.upserts import Merge, Upserts
from millweir.tables.sink import Batch
from millweir.tables.spec import ForeignRows, NoPartitionsToReplace, TableSpec
from millweir.tables.upkeep import now_ms


class Staged(NamedTuple):
    """One task's files, and the partitions that it split them by."""

    layout: Layout
    files: list[StagedFile]


class Plan:
    """Works out one commit. `files` are all the table's, or for an append its partitions'."""

    def __init__(
        self,
        bucket: Bucket,
        spec: TableSpec,
        current: Current,
        files: list[Listed],
        batch: Batch,
        commit_id: str,
    ) -> None:
        self._bucket, self._spec, self._batch, self._files = bucket, spec, batch, files
        self._state, self._all_staged = current.state, current.staged
        self._is_partial = spec.replace_where is not None or spec.replaces_partitions
        partition_by = self._state.partition_by or spec.partition_by
        self._existing = self._existing_columns(partition_by)
        if self._existing is None or (spec.overwrite and not self._is_partial):
            columns = Columns(spec.columns, {})
        else:
            columns = columns_after(self._existing, spec, bucket)
        self._is_altered = bool(columns.sources) and not columns.equal(self._existing)
        layout = Layout.of(bucket, columns.schema, partition_by)
        self._changes = Changes(bucket, layout, columns, batch, self._state.commits + 1, commit_id)
        self._open_files = list(self._state.open_files)
        self._placeholder = self._state.placeholder
        self._joins = self._state.joins_files if spec.joins_files is None else spec.joins_files

    def state_after(self, staged: list[Staged]) -> State:
        spec, changes = self._spec, self._changes
        if self._is_altered:
            self._require_alterable()
        if self._is_altered or spec.overwrite or spec.alteration.old_key is not None:
            self._open_files = []  # the deleted keys may be spelled otherwise now
        if spec.overwrite and not self._is_partial:
            self._overwrite(staged)
        elif spec.changes_rows and staged:
            upserts = Upserts(changes, self._merge(staged), self._existing or spec.columns)
            self._open_files = upserts.apply(self._files, self._open_files)
        else:
            self._append(staged)
        self._keep_a_file()
        if self._joins and not spec.overwrite and (not spec.changes_rows or changes.layout.fields):
            still_open = set(self._open_files)
            closed = [file for file in changes.untouched(self._files) if file.key not in still_open]
            join_small_files(changes, closed, self._owner)
        alteration = spec.alteration
        if self._is_altered and (alteration.renamed or alteration.dropped or alteration.retyped):
            changes.commit.changes_rows = True
            changes.commit.lost += changes.replaced
        return self._noted()

    def _existing_columns(self, partition_by: tuple[str, ...]) -> pa.Schema | None:
        """Without partitions they come from the files, so a user may replace the files."""
        if self._state.partition_by:
            return self._state.columns
        if not self._files or (self._spec.overwrite and not self._is_partial):
            return None
        stored = StoredFile(self._bucket, *self._files[0][:2]).columns()
        kept = [field for field in stored if field.name not in partition_by]
        return pa.schema([*kept, *map(self._spec.columns.field, partition_by)])

    def _owner(self, key: str) -> str | None:
        name = FileName.of(key)
        return self._state.owners.get(key, name.writer) if name else None

    def _pieces(self, staged: list[Staged]) -> Iterator[pa.Table]:
        for layout, files in staged:
            for file in files:
                for rows in file.stored(self._bucket).row_groups():
                    yield layout.completed(rows, file.directory)

    def _merge(self, staged: list[Staged]) -> Merge:
        return merge_of(self._spec, self._changes.columns, pa.concat_tables(self._pieces(staged)))

    def _conformed(self, staged: list[Staged]) -> list[StagedFile]:
        changes = self._changes
        is_split_alike = all(each.layout.names == changes.layout.names for each in staged)
        if is_split_alike and types_of(changes.columns.schema) == types_of(self._spec.columns):
            return [file for each in staged for file in each.files]
        return changes.write(map(changes.columns.of_new, self._pieces(staged)))

    def _append(self, staged: list[Staged]) -> None:
        changes, new = self._changes, self._conformed(staged)
        if condition := self._spec.condition(changes.columns.schema):
            self._remove_where(condition)
        elif self._spec.replaces_partitions:
            self._remove_partitions({file.directory for file in new})
        for file in changes.untouched(self._files) if self._is_altered else ():
            changes.rewrite(file, changes.old_rows(file), changes_rows=False)
        changes.add(new)

    def _overwrite(self, staged: list[Staged]) -> None:
        """Without partitions, a stream's result is one file: a reader sees the old or the new."""
        changes, files = self._changes, self._files
        is_stream = self._batch.number is not None and not self._batch.is_named
        if self._spec.changes_rows and staged:
            new = changes.write([self._merge(staged).rest()])
        else:
            new = self._conformed(staged)
        if not changes.layout.fields and (not new or (is_stream and len(new) > 1)):
            new = changes.write_one(self._pieces([Staged(changes.layout, new)]), "")
        is_one_for_one = len(files) == len(new) == 1 and not changes.layout.fields
        if is_one_for_one and self._owner(files[0].key) is not None:
            self._require_replaceable(files[0])
            changes.replace(files[0], new, changes_rows=True)
            self._placeholder = ""
            return
        for file in files:
            self._remove(file)
        changes.add(new)

    def _remove_partitions(self, directories: set[str]) -> None:
        layout = self._changes.layout
        if not layout.fields and any(file.key != self._placeholder for file in self._files):
            raise NoPartitionsToReplace(self._bucket)
        for file in self._files:
            if layout.partition(file.key) in directories:
                self._remove(file)

    def _remove_where(self, condition: Condition) -> None:
        changes = self._changes
        matches = in_parallel(lambda file: self._matches(file, condition), self._files)
        for file, (some, every) in zip(self._files, matches, strict=True):
            if some and every:
                self._remove(file)
            elif some:
                self._require_replaceable(file)
                kept = (rows.filter(~condition.expression) for rows in changes.old_rows(file))
                changes.rewrite(file, kept, changes_rows=True)

    def _matches(self, file: Listed, condition: Condition) -> tuple[bool, bool]:
        """Whether some of the file's rows meet the condition, and whether all do."""
        changes, bounds = self._changes, self._changes.layout.bounds(file.key)
        if (is_all := condition.must_match(bounds)) or not condition.may_match(bounds):
            return is_all, is_all
        stored = StoredFile(self._bucket, file.key, file.size)
        with stored.opened() as opened:
            assert self._existing is not None
            require_same(opened.schema_arrow, changes.layout.stored(self._existing), stored)
            bounds, total = column_bounds(opened.metadata) | bounds, opened.metadata.num_rows
        if (is_all := condition.must_match(bounds)) or not condition.may_match(bounds):
            return is_all and total > 0, is_all
        shape = Columns(pa.schema(map(changes.columns.schema.field, condition.columns)), {})
        count = sum(
            len(shape.of_new(changes.layout.completed(rows, file.key)).filter(condition.expression))
            for rows in stored.row_groups(condition.columns)
        )
        return count > 0, count == total

    def _remove(self, file: Listed) -> None:
        self._require_replaceable(file)
        if file.key == self._placeholder:
            self._changes.remove_empty(file)
        else:
            self._changes.remove(file)

    def _require_replaceable(self, file: Listed) -> None:
        """Only a one-off overwrite, which a person asked for, removes files that are not ours."""
        owner = self._owner(file.key)
        if self._spec.own_rows_only:
            may_go = owner == self._batch.writer
        else:
            may_go = owner is not None or self._batch.number is None
        if not may_go:
            raise ForeignRows(self._bucket, f"files, such as {file.key},")

    def _require_alterable(self) -> None:
        """Refuses to change the columns of a table that has another program's files."""
        assert self._existing is not None
        stored = [StoredFile(self._bucket, file.key, file.size) for file in self._files]
        for file, columns in zip(stored, in_parallel(StoredFile.columns, stored), strict=True):
            require_same(columns, self._changes.layout.stored(self._existing), file)
            if self._owner(file.key) is None:
                require_same(self._existing, self._changes.columns.schema, file)

    def _keep_a_file(self) -> None:
        """Gives an empty table a file without rows, so that readers still see its columns."""
        changes, names = self._changes, self._changes.layout.names
        if changes.commit.added:
            is_in_the_way = names and self._placeholder not in ("", *changes.commit.sizes_before)
            if is_in_the_way and (found := self._bucket.stat(self._placeholder)):
                changes.remove_empty(found)
            self._placeholder = ""
        elif len(changes.commit.removed) == len(self._files) and (
            self._files or not self._state.partition_by
        ):
            [empty] = changes.write_one([], changes.layout.directory((None,) * len(names)))
            self._placeholder = changes.publish(empty)

    def _keep_copies(self, state: State) -> None:
        """Copies the appended files that this commit replaces, for streams that are behind."""
        commit, oldest = self._changes.commit, now_ms() - state.keep_ms
        if state.appended_ms < oldest:
            state.rewritten = ()
            return
        keys = {*commit.changed, *commit.lost} - set(state.rewritten)
        young = [file.key for file in self._files if file.key in keys and file.modified_ms > oldest]
        copies = {key: Rows(f"{KEPT}/{uuid.uuid4().hex}") for key in young}
        in_parallel(lambda key: self._bucket.copy(key, copies[key].key), copies)
        state.rewritten = tuple({*state.rewritten, *copies} - set(commit.removed))
        commit.moved |= copies
        commit.changed = [key for key in commit.changed if key not in copies]
        commit.lost = [key for key in commit.lost if key not in copies]

    def _noted(self) -> State:
        """The table's state with this commit in it."""
        spec, changes, batch = self._spec, self._changes, self._batch
        state, commit, removed = replace(self._state), changes.commit, set(changes.commit.removed)
        if spec.keep_snapshots_ms is not None:
            state.keep_ms = spec.keep_snapshots_ms
        state.joins_files = self._joins
        self._keep_copies(state)
        if commit.added and not (spec.overwrite or spec.changes_rows):
            state.appended_ms = now_ms()
        state.schema = changes.columns.schema.serialize().to_pybytes()
        state.partition_by, state.placeholder = tuple(changes.layout.names), self._placeholder
        state.open_files = tuple(key for key in self._open_files if key not in removed)
        state.commits, state.recent = state.commits + 1, (*state.recent, commit)
        state.recent = state.recent[-COMMITS_PER_OBJECT:]
        if batch.number is not None:
            state.last_batches = state.last_batches | {batch.writer: batch.number}
            state.positions = state.positions | {batch.writer: batch.position}
        state.owners = {key: owner for key, owner in state.owners.items() if key not in removed}
        for key in changes.replaced if not self._is_partial else ():
            if self._owner(key) not in (None, batch.writer):
                state.owners[key] = batch.writer if spec.overwrite else ""
        sizes = {file.key: file.size for file in self._files if file.key not in removed}
        sizes |= {key: file.size for key, file in (changes.replaced | changes.published).items()}
        state.sizes = {key: size for key, size in sizes.items() if spec.key and FileName.of(key)}
        self._note_steps(state)
        return state

    def _note_steps(self, state: State) -> None:
        changes, oldest = self._changes, now_ms() - commits.GRACE_MS
        state.remove = tuple(changes.commit.removed)
        state.replace = {key: file.name for key, file in changes.replaced.items()}
        state.publish = {key: file.name for key, file in changes.published.items()}
        discard = [name for name, file in self._all_staged.items() if file.modified_ms < oldest]
        if state.remove and not (state.replace or state.publish):
            # Only a staged file tells the next writer that steps are left.
            self._bucket.put(marker := staged_prefix(self._batch) + uuid.uuid4().hex, b"")
            discard.append(marker.rpartition("/")[2])
        state.discard = tuple(discard)
