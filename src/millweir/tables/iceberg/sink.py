"""The Iceberg sink. Executors write the data files, and the driver commits them with the mark.

Every batch makes a snapshot, and the catalog takes it only on top of the one that the marks were
read from. So after a conflict or a lost reply, loading the table again says what is left to do.
"""

# mypy knows the fields of pyiceberg's models only by their names in JSON.
# mypy: disable-error-code="call-arg"

import random
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count

import pyarrow as pa
from pyiceberg.table.update import (
    AddSchemaUpdate,
    AssertLastAssignedFieldId,
    SetCurrentSchemaUpdate,
    SetPropertiesUpdate,
    TableUpdate,
)

from millweir.backoff import delay_after
from millweir.buckets.bucket import NoSuchObject
from millweir.buckets.opening import PATIENCE_S
from millweir.failure import MillweirError
from millweir.tables.address import TableAddress
from millweir.tables.columns import Columns
from millweir.tables.data_files import in_parallel
from millweir.tables.iceberg import marks, upkeep
from millweir.tables.iceberg.catalog import CatalogEntry, CatalogError, Conflict
from millweir.tables.iceberg.changes import Change, Staged, layout_of
from millweir.tables.iceberg.columns import Evolution, arrow_schema, evolution, new_schema, storable
from millweir.tables.iceberg.expiry import MAX_AGE, new_tables_properties
from millweir.tables.iceberg.files import place_of, write_changes, write_data, written_after
from millweir.tables.iceberg.partitions import partition_spec, require_partitions
from millweir.tables.iceberg.rows import Rows
from millweir.tables.iceberg.scan import Contents, Statistics, added_by
from millweir.tables.iceberg.snapshots import Draft, draft
from millweir.tables.iceberg.state import State, sequence_of, summary_of
from millweir.tables.merge import with_keys
from millweir.tables.sink import IN_DOUBT, MAX_CONTENTION_S, Batch, Mark, TaskAttempt, is_new
from millweir.tables.spec import Alteration, ForeignRows, TableSpec
from millweir.tables.upkeep import now_ms, only_warning, require_within_grace

_MIN_TRIES = 5


@dataclass
class _Commit:
    """The progress of one call of `commit`, kept between its tries."""

    staged: list[Staged]
    batch: Batch
    change: Change | None = None
    sent: list[Draft] = field(default_factory=list)
    added: set[str] = field(default_factory=set)
    """The files that the catalog is known to have taken."""
    upkeep: dict[str, str] = field(default_factory=dict)


class IcebergSink:
    def __init__(self, address: TableAddress, spec: TableSpec) -> None:
        self._entry = CatalogEntry(address)
        self._spec = replace(spec, columns=storable(spec.columns))
        if spec.columns.names:
            partition_spec(spec.partition_by, new_schema(self._spec.columns))

    def stage(self, rows: Iterator[pa.RecordBatch], attempt: TaskAttempt) -> Staged | None:
        rows, batch, started_ms = filter(len, rows), attempt.batch, now_ms()
        if (first := next(rows, None)) is None:
            return None
        table = self._open(batch)
        plan = self._plan(table, batch)
        pieces = self._checked(map(self._spec.for_staging, chain([first], rows)), plan)
        if self._spec.changes_rows:
            files = write_changes(table, pieces, batch)
        else:
            files = write_data(
                table, plan.schema, map(plan.columns.of_new, map(pa.table, pieces)), batch
            )
        return Staged(files, plan.schema, layout_of(table), started_ms)

    def commit(self, staged: list[Staged], batch: Batch) -> None:
        commit, started = _Commit(staged, batch), time.monotonic()
        for tries in count(1):
            try:
                table = self._try(commit)
                break
            except Conflict:
                if tries >= _MIN_TRIES and time.monotonic() - started > MAX_CONTENTION_S:
                    raise
            except CatalogError as error:
                if not commit.sent:
                    raise
                if tries >= _MIN_TRIES and time.monotonic() - started > PATIENCE_S:
                    raise CatalogError(f"{error}; {IN_DOUBT}") from None
            time.sleep(random.uniform(0, delay_after(tries, 0.02, 2)))
        with only_warning(f"delete the spare files of {table}"):
            _delete_unused(table, batch, set(_files_of(table, batch)) - commit.added)
            table.io.delete_all(
                path
                for each in commit.sent
                if _is_in(table, each) is False
                for path in each.written
            )
        upkeep.keep_up(self._entry, table, commit.upkeep)

    def abort(self, staged: list[Staged], batch: Batch) -> None:
        with only_warning(f"delete the files of a failed write to {self._entry}"):
            if (table := self._entry.load()) is None:
                return
            if _has(table, batch):
                _delete_unused(table, batch, _files_of(table, batch))
            elif staged:  # The batch's other files may be those of a second run of the job.
                # A commit whose reply was lost may still arrive. After any other, it is refused.
                fence = draft(Contents(table, table.current), table.metadata.schema())
                after = self._entry.commit(table, fence.updates)
                _delete_unused(after, batch, (f.file_path for each in staged for f in each.files))

    def marks(self, writer: str) -> dict[str, Mark]:
        table = self._entry.load()
        return marks.all_marks(table, writer) if table else {}

    def count(self) -> int:
        if (table := self._entry.load()) is None:
            return 0
        first = table.metadata.schema().fields[:1]
        return sum(
            sum(map(len, Rows.of(table, file).read(first)))
            if file.deletes
            else file.data.record_count
            for file in Contents(table, table.current).files()
        )

    def types(self) -> dict[str, pa.DataType]:
        table = self._entry.load()
        return {f.name: f.type for f in arrow_schema(table.metadata.schema())} if table else {}

    def look_up(self, keys: pa.Table, columns: Sequence[str]) -> pa.Table:
        wanted = pa.schema(map(self._spec.columns.field, [*keys.column_names, *columns]))
        keys = Columns(pa.schema(list(wanted)[: keys.num_columns]), {}).of_new(keys)
        if (table := self._entry.load()) is None:
            return with_keys((), keys, wanted)
        schema = table.metadata.schema()
        fields = [field for field in schema.fields if field.name in wanted.names]
        alike = [field.name for field in arrow_schema(schema) if field in list(keys.schema)]
        files = Contents(table, table.current).files() if fields else []
        files = Statistics(table, schema, alike).with_any_of(files, keys)
        pieces = (rows for file in files for rows in Rows.of(table, file).read(fields))
        return with_keys(pieces, keys, wanted)

    def refused(self, rows: pa.RecordBatch) -> dict[int, str]:
        return {}

    def _open(self, batch: Batch) -> State:
        """Loads the table, or makes it without rows: only its catalog knows where its files go."""
        if (table := self._entry.load()) is None:
            is_new(batch, None, self._entry)
            schema = new_schema(self._spec.columns)
            partitions = partition_spec(self._spec.partition_by, schema)
            table = self._entry.create(schema, partitions, new_tables_properties())
        if (version := table.metadata.format_version) != 2:
            way_out = "set its property format-version to 2" if version < 2 else "use a new table"
            raise MillweirError(
                f"the table {table} has Iceberg's format version {version}, and millweir writes"
                f" version 2; {way_out}"
            )
        return table

    def _plan(self, table: State, batch: Batch) -> Evolution:
        spec = self._spec
        if table.current is None or _has(table, batch):  # it has the new columns already
            spec = replace(spec, alteration=Alteration())
        plan = evolution(table, spec)
        require_partitions(table, plan.schema, spec.partition_by)
        return plan

    def _checked(self, rows: Iterable[pa.RecordBatch], plan: Evolution) -> Iterator[pa.RecordBatch]:
        condition = self._spec.condition(plan.columns.schema)
        for each in rows:
            if condition:
                condition.require(plan.columns.of_new(self._spec.without_deletes(pa.table(each))))
            yield each

    def _try(self, commit: _Commit) -> State:
        """One try to commit, unless the table has the batch already. Returns the table with it."""
        table, batch = self._open(commit.batch), commit.batch
        outcomes = [_is_in(table, each) for each in commit.sent]
        if batch.number is None and None in outcomes:
            raise MillweirError(
                f"the snapshots of {table} expired while a commit to it was in doubt, so the rows"
                " may or may not be in it; look before you write them again"
            )
        if batch.number is None and any(outcomes):
            return table
        if not is_new(batch, marks.mark_of(table, batch.writer), table):
            return table
        try:
            return self._commit_on(table, commit)
        except NoSuchObject:
            # Another writer's expiry, or a second run of this job, may have deleted the file.
            if (now := self._entry.load()) and now.current == table.current:
                raise
            raise Conflict(f"other writers keep changing the table {table}") from None

    def _commit_on(self, table: State, commit: _Commit) -> State:
        spec, batch, metadata = self._spec, commit.batch, table.metadata
        if commit.change is None or commit.change.layout != layout_of(table):
            commit.change = Change(table, self._plan(table, batch), spec, commit.staged, batch)
        _require_staged(table, commit.staged)
        contents, schema = Contents(table, table.current), commit.change.plan.schema
        if spec.overwrite and spec.own_rows_only and _has_others_rows(contents, batch.writer):
            raise ForeignRows(table)
        added, removed = commit.change.files(contents)
        new = draft(contents, schema, added, removed, marks.summary_for(batch))

        updates: list[TableUpdate] = []
        if schema.schema_id != metadata.current_schema_id:
            updates += [AddSchemaUpdate(schema=schema), SetCurrentSchemaUpdate(schema_id=-1)]
        commit.upkeep = upkeep.due(table)
        properties = marks.properties_for(batch, sequence_of(new.snapshot)) | commit.upkeep
        if spec.keep_snapshots_ms is not None:  # so that the table's other writers keep them too
            properties[MAX_AGE] = str(spec.keep_snapshots_ms)
        updates += [SetPropertiesUpdate(updates=properties)] if properties else []
        same_ids = AssertLastAssignedFieldId(last_assigned_field_id=metadata.last_column_id)
        commit.sent.append(new)
        after = self._entry.commit(table, [*updates, *new.updates], [same_ids])
        commit.added = {file.file_path for file in added}
        return after


def _has(table: State, batch: Batch) -> bool:
    mark = marks.mark_of(table, batch.writer)
    return batch.number is not None and mark is not None and batch.number <= mark.number


def _is_in(table: State, sent: Draft) -> bool | None:
    """Whether the catalog has taken this snapshot. None if expiry has left no way to tell."""
    if table.metadata.snapshot_by_id(sent.snapshot.snapshot_id):
        return True
    number = sequence_of(sent.snapshot)  # which only one snapshot ever has
    is_known = number > table.sequence
    return False if is_known or number in map(sequence_of, table.metadata.snapshots) else None


def _require_staged(table: State, staged: list[Staged]) -> None:
    require_within_grace(table, (each.started_ms for each in staged))
    firsts = [table.io.new_input(each.files[0].file_path) for each in staged]
    if not all(in_parallel(lambda file: file.exists(), firsts)):
        raise NoSuchObject(
            f"the driver cannot see a file that an executor wrote in {table.metadata.location};"
            " a warehouse must be a bucket, or a directory that they share"
        )


def _has_others_rows(contents: Contents, writer: str) -> bool:
    """Whether anybody has added rows since this writer's last batch."""
    table = contents.table
    if not contents.manifests or (last := marks.last_sequence(table, writer)) is None:
        return bool(contents.manifests)
    if last < sequence_of(table.lineage[-1]) - 1:  # some of what came since has expired
        return any((e.sequence_number or 0) > last for e in contents.entries(contents.manifests))
    later = (summary_of(each) for each in table.lineage if sequence_of(each) > last)
    return any(s.get("operation") != "replace" and int(s.get("added-records", 0)) for s in later)


def _files_of(table: State, batch: Batch) -> Iterator[str]:
    """The files that any attempt of the batch's tasks wrote."""
    return (each.key for each in table.io.listed(*place_of(table, batch)))


def _delete_unused(table: State, batch: Batch, files: Iterable[str]) -> None:
    """Deletes those of a batch's files that no snapshot has added.

    No commit may be able to add them any more. A file stays if a snapshot that could have added it
    is no longer listed.
    """
    sure = {file for file in files if table.snapshots_after(written_after(file)) is not None}
    if sure:
        for snapshot in table.snapshots_after(min(map(written_after, sure))) or ():
            if summary_of(snapshot).get(marks.WRITER) == batch.writer:
                sure -= {file.file_path for file in added_by(table, snapshot)}
        table.io.delete_all(sure)
