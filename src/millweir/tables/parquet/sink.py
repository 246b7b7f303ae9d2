"""The Parquet sink: plain files in a directory or a bucket, which any tool can read.

Tasks stage files in `_millweir/staged`. `plan` decides what a batch does to the table's files, and
`commits` carries that out exactly once.
"""

import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from millweir.buckets.bucket import BucketError, Listed
from millweir.failure import MillweirError
from millweir.tables import data_files
from millweir.tables.address import TableAddress, probe_once
from millweir.tables.columns import stored_as, types_of
from millweir.tables.merge import columns_after, with_keys
from millweir.tables.parquet.changes import stage
from millweir.tables.parquet.commits import Commits, Current
from millweir.tables.parquet.layout import FileName, Layout, is_hidden, list_files, partition_texts
from millweir.tables.parquet.plan import Plan, Staged
from millweir.tables.parquet.source import NoTable, ParquetSource
from millweir.tables.parquet.state import STAGED, State, commits_after, load_state, log_recent
from millweir.tables.sink import Batch, Mark, OutOfStep, TaskAttempt, is_new
from millweir.tables.spec import OtherPartitions, TableSpec
from millweir.tables.upkeep import now_ms, only_warning

_EXPIRIES_PER_KEEP = 7


class ParquetSink:
    def __init__(self, address: TableAddress, spec: TableSpec) -> None:
        self._bucket = address.bucket()
        self._source = ParquetSource(address, for_sink=True)
        self._commits = Commits(self._bucket)
        self._spec = spec = replace(spec, columns=stored_as(spec.columns, _parquet_type))
        Layout.of(self._bucket, spec.columns, spec.partition_by)
        self._condition = spec.condition(spec.columns)
        if spec.changes_rows and (self._condition or spec.replaces_partitions):
            raise MillweirError(
                "a Parquet table is either changed by key or overwritten in part, in one write;"
                " leave out key, or replaceWhere and the dynamic partitionOverwriteMode"
            )

    def stage(self, rows: Iterator[pa.RecordBatch], attempt: TaskAttempt) -> Staged | None:
        probe_once(self._bucket, STAGED)
        spec, layout = self._spec, Layout(self._bucket)
        names = self._partition_by(load_state(self._bucket)[0])
        # The commit splits upserts, which must keep their order, and rows that lack a column.
        if not spec.changes_rows and set(names) < set(spec.columns.names):
            layout = Layout.of(self._bucket, spec.columns, names)
        checked = map(self._checked, rows)
        files = stage(self._bucket, attempt.batch, checked, layout, data_files.FILE_BYTES)
        return Staged(Layout("", layout.fields), files) if files else None

    def commit(self, staged: list[Staged], batch: Batch) -> None:
        probe_once(self._bucket, STAGED)
        commit_id, tried_after, is_expiring = uuid.uuid4().hex, sys.maxsize, False

        def decide(current: Current) -> State | None:
            nonlocal tried_after, is_expiring
            state = current.state
            since = commits_after(self._bucket, state, min(tried_after, state.commits))
            if any(each.id == commit_id for each in since):  # its reply was lost
                return None
            if not is_new(batch, state.mark(batch.writer), self._bucket):
                return None
            self._require_staged(staged, current)
            files = self._files_for(staged, state)
            if batch.number is not None:
                self._require_files(state, batch.writer, files)
            plan = Plan(self._bucket, self._spec, current, files, batch, commit_id)
            after = plan.state_after(staged)
            if is_expiring := now_ms() - after.expired_ms >= after.keep_ms / _EXPIRIES_PER_KEEP:
                after.expired_ms = now_ms()
            log_recent(self._bucket, state)
            tried_after = state.commits
            return after

        state = self._commits.change(decide)
        try:
            if state is not None:
                self._commits.finish(state)
        except BucketError as error:
            raise BucketError(
                f"{error}. The rows are committed, so do not write them again; the next write to"
                " the table puts its files in place"
            ) from None
        with only_warning(f"delete the old files of {self._bucket}"):
            self._commits.clear(batch)
            if state is not None and is_expiring:
                self._commits.expire(state)

    def abort(self, staged: list[Staged], batch: Batch) -> None:
        self._commits.abort(batch)

    def marks(self, writer: str) -> dict[str, Mark]:
        while True:
            state = (current := self._commits.recover()).state
            # A stream asks before every batch, whose commit looks at the partitions that it needs.
            directories = () if state.partition_by and not state.sizes else None
            try:
                self._require_files(state, writer, self._files(state, directories))
            except OutOfStep:
                if self._commits.is_current(current):
                    raise
            else:
                return {name: mark for name in state.last_batches if (mark := state.mark(name))}

    def count(self) -> int:
        return sum(map(len, self._rows(pa.schema([]))))

    def types(self) -> dict[str, pa.DataType]:
        try:
            return types_of(self._source.columns(self._source.now()))
        except NoTable:
            return {}

    def look_up(self, keys: pa.Table, columns: Sequence[str]) -> pa.Table:
        wanted = pa.schema(map(self._spec.columns.field, [*keys.column_names, *columns]))
        return with_keys(map(pa.table, self._rows(wanted)), keys, wanted)

    def refused(self, rows: pa.RecordBatch) -> dict[int, str]:
        return {}

    def _rows(self, columns: pa.Schema) -> Iterator[pa.RecordBatch]:
        with suppress(NoTable):
            for part in self._source.parts(self._source.now()):
                yield from self._source.read(part, columns)

    def _checked(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        rows = self._spec.for_staging(rows)
        if self._condition:
            self._condition.require(rows)
        return rows

    def _partition_by(self, state: State) -> tuple[str, ...]:
        given, own = self._spec.partition_by, state.partition_by
        if given and given != own and (state.schema or state.last_batches):
            raise OtherPartitions(self._bucket, own, given)
        return own or given

    def _files_for(self, staged: list[Staged], state: State) -> list[Listed]:
        """A plain append lists only its own partitions, so its cost does not grow with theirs."""
        spec, names = self._spec, list(state.partition_by)
        is_plain = not (spec.overwrite or spec.changes_rows or state.sizes)
        if names and is_plain and all(each.layout.names == names for each in staged):
            existing = state.columns
            if columns_after(existing, spec, self._bucket).equal(existing):
                directories = {file.directory for each in staged for file in each.files}
                return self._files(state, directories)
        if not names:
            self._require_plain_directory(state)
        return self._files(state, None)

    def _files(self, state: State, directories: Iterable[str] | None) -> list[Listed]:
        files = list_files(self._bucket, self._partition_by(state), directories)
        removed = state.recently_removed()
        self._bucket.delete(file.key for file in files if file.key in removed)
        return [file for file in files if file.key not in removed]

    def _require_staged(self, staged: list[Staged], current: Current) -> None:
        if any(file.name not in current.staged for each in staged for file in each.files):
            raise MillweirError(
                f"the driver cannot see a file that an executor wrote in {self._bucket}, so"
                " nothing was written. A directory must be one that they share; or else another"
                " run of this job has aborted the batch, or the write took over a day"
            )

    def _require_files(self, state: State, writer: str, files: list[Listed]) -> None:
        """Raises if the files and the state disagree. A user may delete only appended files."""
        if self._spec.overwrite:
            return
        for file in files:
            name = FileName.of(file.key)
            if name and name.writer == writer and name.batch > state.last_batches.get(writer, -1):
                raise OutOfStep(self._bucket, f"has {file.key}, and its state.json does not")
        sizes = {file.key: file.size for file in files}
        for key, size in state.sizes.items() if writer in state.last_batches else ():
            if sizes.get(key) != size:
                raise OutOfStep(self._bucket, f"has lost {key}, or has another copy of it")

    def _require_plain_directory(self, state: State) -> None:
        """Refuses a directory with a Delta table, or with partitions that were not named."""
        bucket, names = self._bucket, self._partition_by(state)
        for directory in bucket.directories():
            if directory == "_delta_log":
                raise MillweirError(f"{bucket} is a Delta table; write to it as delta:DIR")
            column = next(iter(partition_texts(f"{directory}/")), None)
            if column is not None and not is_hidden(directory) and (column,) != names[:1]:
                raise MillweirError(
                    f"{bucket} has partitions, such as {directory}, which millweir did not make;"
                    " name their columns in partitionBy, or use a new directory"
                )
        if names:
            layout = Layout.of(bucket, self._spec.columns, names)
            for file in (*list_files(bucket, ()), *list_files(bucket, names)):
                layout.values(file.key)


def _parquet_type(kind: pa.DataType) -> pa.DataType:
    """As it comes back from a file."""
    if pa.types.is_timestamp(kind) and kind.unit == "s":
        return pa.timestamp("ms", kind.tz)
    if pa.types.is_interval(kind):
        return pa.string()
    return pa.time32("ms") if kind == pa.time32("s") else kind
