"""The files that a batch adds to a table and removes from it.

Upserts and deletes are copy-on-write: a file that loses a row is written anew, so readers have no
delete files to apply. Work that a conflict has not outdated is not done again, so a slow rewrite
gets its turn beside a fast stream.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.manifest import DataFile, ManifestEntry, ManifestFile
from pyiceberg.schema import Schema

from millweir.failure import MillweirError
from millweir.tables.iceberg.columns import Evolution
from millweir.tables.iceberg.files import write_data
from millweir.tables.iceberg.partitions import comparable, partition_of, partition_values
from millweir.tables.iceberg.rows import Rows
from millweir.tables.iceberg.scan import Contents, LiveFile, Statistics
from millweir.tables.iceberg.state import State
from millweir.tables.merge import merge_of
from millweir.tables.sink import Batch
from millweir.tables.spec import DELETED, NoPartitionsToReplace, TableSpec

Layout = tuple[str, int, int]


def layout_of(table: State) -> Layout:
    return table.tag, table.metadata.default_spec_id, table.metadata.current_schema_id


@dataclass(frozen=True)
class Staged:
    """One task's files."""

    files: list[DataFile] = field(repr=False)
    schema: Schema = field(repr=False)
    """The one that the task expected the table to have after the batch."""
    layout: Layout
    started_ms: int


class Change:
    """One batch's change. It is valid while the table keeps its UUID, partitions and schema."""

    def __init__(
        self, table: State, plan: Evolution, spec: TableSpec, staged: list[Staged], batch: Batch
    ) -> None:
        self.layout = layout_of(table)
        self.plan = plan
        self._table, self._spec, self._staged, self._batch = table, spec, staged, batch
        self._condition = spec.condition(plan.columns.schema)
        self._merges = spec.changes_rows and bool(staged)
        self._opened: dict[ManifestFile, list[ManifestEntry]] = {}
        self._goes_whole: dict[LiveFile, bool] = {}
        self._loses_rows: dict[LiveFile, bool] = {}
        self._rewritten: dict[frozenset[LiveFile], tuple[list[DataFile], list[DataFile]]] = {}

    def files(self, contents: Contents) -> tuple[list[DataFile], list[DataFile]]:
        """The files to add to this snapshot, and those to remove from it."""
        self._table = contents.table
        if not (self._spec.overwrite or self._merges or self.plan.rewrites):
            return self._new_files, []
        contents.opened = self._opened
        files = contents.files()
        gone = set(self._overwritten(files))
        touched = self._touched([file for file in files if file not in gone])
        if (key := frozenset(touched)) not in self._rewritten:
            removed: list[DataFile] = []
            self._rewritten[key] = self._write(self._rewrite(touched, removed)), removed
        added, removed = self._rewritten[key]
        return [*self._new_files, *added], [*(file.data for file in gone), *removed]

    @cached_property
    def _new_files(self) -> list[DataFile]:
        """The tasks' files, rewritten if another writer has changed the schema or partitions."""
        files = []
        for each in [] if self._merges else self._staged:
            fits = all(field in self.plan.schema.fields for field in each.schema.fields)
            if fits and each.layout[:2] == self.layout[:2]:
                files += each.files
            else:
                pieces = self._staged_rows([each], self._spec.columns.names)
                files += self._write(map(self.plan.columns.of_new, pieces))
        return files

    @cached_property
    def _changes(self) -> pa.Table:
        return pa.concat_tables(self._staged_rows(self._staged, None))

    def _staged_rows(self, staged: list[Staged], names: list[str] | None) -> Iterator[pa.Table]:
        for file in (file for each in staged for file in each.files):
            stored = self._table.io.parquet(file.file_path, file.file_size_in_bytes)
            yield from stored.row_groups(names)

    def _overwritten(self, files: list[LiveFile]) -> list[LiveFile]:
        """The files whose rows are all replaced, as far as their statistics show."""
        if not self._spec.overwrite:
            return []
        if condition := self._condition:
            known = self._statistics(condition.columns)
            for file in set(files) - self._goes_whole.keys():
                self._goes_whole[file] = condition.must_match(known.bounds(file.data))
            return [file for file in files if self._goes_whole[file]]
        if not self._spec.replaces_partitions:
            return files
        spec = self._table.metadata.spec()
        if files and spec.is_unpartitioned():
            raise NoPartitionsToReplace(self._table)
        if any(file.data.spec_id != spec.spec_id for file in files):
            raise MillweirError(
                f"the table {self._table} has files from before its partitions were changed, which"
                " a dynamic overwrite would miss; use replaceWhere"
            )
        partitions = set(map(partition_of, self._new_files))
        if self._merges:
            rows = self.plan.columns.of_new(self._changes.filter(~pc.field(DELETED)))
            values = partition_values(spec, self.plan.schema, rows).to_pydict().values()
            partitions = set(map(comparable, zip(*values, strict=True)))
        return [file for file in files if partition_of(file.data) in partitions]

    def _touched(self, files: list[LiveFile]) -> list[LiveFile]:
        """The files that lose some of their rows, and so must be rewritten."""
        if self.plan.rewrites:
            return files
        if unseen := [file for file in files if file not in self._loses_rows]:
            found = {*self._meeting_the_condition(unseen), *self._with_changed_rows(unseen)}
            self._loses_rows |= {file: file in found for file in unseen}
        return [file for file in files if self._loses_rows[file]]

    def _meeting_the_condition(self, files: list[LiveFile]) -> Iterator[LiveFile]:
        if not (condition := self._condition):
            return
        known = self._statistics(condition.columns)
        for file in files:
            if condition.may_match(known.bounds(file.data)) and any(
                len(rows.filter(condition.expression))
                for rows in self._read(file, condition.columns)
            ):
                yield file

    def _with_changed_rows(self, files: list[LiveFile]) -> Iterator[LiveFile]:
        if not self._merges:
            return
        merge = merge_of(self._spec, self.plan.columns, self._changes)
        sought = self._changes if self._spec.key else self._changes.filter(pc.field(DELETED))
        keys = self.plan.columns.of_new(sought.select(merge.compared)).select(merge.compared)
        for file in self._statistics(merge.compared).with_any_of(files, keys):
            if any(map(merge.touches, self._read(file, merge.compared))):
                yield file

    def _rewrite(self, files: list[LiveFile], removed: list[DataFile]) -> Iterator[pa.Table]:
        """The remaining rows of these files, and the upserts. Notes the files in `removed`."""
        columns, condition = self.plan.columns, self._condition
        merge = merge_of(self._spec, columns, self._changes) if self._merges else None
        for file in files:
            # Without a key, an earlier file may have had the one row that a delete takes.
            if merge and not (self._spec.key or condition or self.plan.rewrites):
                pieces = self._read(file, merge.compared)
                if not any(map(merge.touches, pieces)):
                    continue
            removed.append(file.data)
            for rows in Rows.of(self._table, file).read(self._table.metadata.schema().fields):
                rows = columns.of_old(rows)
                rows = rows.filter(~condition.expression) if condition else rows
                yield merge.applied(rows) if merge else rows
        if merge:
            yield merge.rest()

    def _read(self, file: LiveFile, names: Iterable[str]) -> Iterator[pa.Table]:
        fields = [field for field in self.plan.schema.fields if field.name in names]
        return Rows.of(self._table, file).read(fields)

    def _statistics(self, names: Iterable[str]) -> Statistics:
        return Statistics(self._table, self.plan.schema, names)

    def _write(self, rows: Iterable[pa.Table]) -> list[DataFile]:
        return write_data(self._table, self.plan.schema, rows, self._batch)
