"""The Delta sink, for a table in a bucket or a directory.

Tasks write data files, which no reader knows of until the driver names them in one log entry,
together with the batch's number. Rows with a key, and those that a table's rules must check, wait
in `_millweir/staged` instead, and the driver writes the files. No lock is held: the driver compares
the batch with the table's mark at the very version on which its entry builds.
"""

import json
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import pyarrow as pa

from millweir.buckets.bucket import BucketError
from millweir.tables.address import TableAddress, probe_once
from millweir.tables.columns import Columns, stored_as
from millweir.tables.data_files import StoredFile
from millweir.tables.delta import expiry, files, library, marks, upkeep
from millweir.tables.delta.change import Change, takes_files_of
from millweir.tables.delta.commit import commit, commit_info, sync_others_commits
from millweir.tables.delta.layout import Layout, delta_type
from millweir.tables.delta.log import Entry, Json, Snapshot, load, write_entry
from millweir.tables.delta.protocol import FIRST, protocol_for, require_readable, require_writable
from millweir.tables.delta.rewriter import Staged, with_room_for
from millweir.tables.delta.statistics import row_count
from millweir.tables.merge import with_keys
from millweir.tables.sink import Batch, Mark, TaskAttempt, is_new
from millweir.tables.spec import ForeignRows, TableSpec
from millweir.tables.upkeep import WEEK_MS, now_ms, only_warning


class DeltaSink:
    def __init__(self, address: TableAddress, spec: TableSpec) -> None:
        self._bucket = address.bucket()
        library.require_plain_path(self._bucket)
        self._spec = replace(spec, columns=stored_as(spec.columns, delta_type))
        self._of_new_table = Layout.of(self._spec.columns, spec.partition_by).metadata
        self._condition = spec.condition(self._spec.columns)

    def stage(self, rows: Iterator[pa.RecordBatch], attempt: TaskAttempt) -> Staged | None:
        spec, pieces = self._spec, map(self._for_staging, filter(len, rows))
        if (first := next(pieces, None)) is None:
            return None
        probe_once(self._bucket, files.STAGED)
        layout, directory = Layout.of(first.schema), files.STAGED
        if not spec.changes_rows:
            table = Layout(found.metadata if (found := load(self._bucket)) else self._of_new_table)
            if takes_files_of(table, spec):
                layout, directory = Layout.of(spec.columns, table.partition_by), ""
        added = files.write(self._bucket, layout, chain([first], pieces), attempt.batch, directory)
        return Staged(layout.metadata, added)

    def commit(self, staged: list[Staged], batch: Batch) -> None:
        spec = self._spec
        if not staged:
            probe_once(self._bucket, files.STAGED)
        change: Change | None = None
        marked: Entry | None = None

        def plan(at: Snapshot) -> Entry | None:
            nonlocal change, marked
            require_writable(at)
            if not spec.overwrite or spec.replace_where is not None or spec.replaces_partitions:
                marks.require_not_restored(at, batch.writer)
            if not is_new(batch, marks.mark_of(at, batch.writer), self._bucket):
                return None
            if spec.overwrite and spec.own_rows_only and marks.has_others_rows(at, batch.writer):
                raise ForeignRows(self._bucket)
            if change is None or not change.fits(at):
                expiry.require_in_time(at, [file for each in staged for file in each.files])
                change = Change(at, spec, batch, staged)
            actions = change.actions(at)
            marked = marked or marks.prepare(self._bucket, batch)
            return [*actions, *marked] or None

        before = load(self._bucket) or self._create(batch)
        sync_others_commits(before)
        after = commit(before, *self._operation(), plan)
        if after.version != before.version + 1:
            sync_others_commits(after)
        if spec.changes_rows or any(each.is_for_the_driver for each in staged):
            with only_warning(f"delete the staged files of {self._bucket}"):
                self.abort([], batch)
        upkeep.look_after(after, spec, batch)

    def abort(self, staged: list[Staged], batch: Batch) -> None:
        """Data files stay until a sweep, since an entry that names them may be on its way."""
        writer, number = files.plain(batch.writer), batch.number or 0
        names = {each.key: files.written_by(each.key) for each in self._bucket.list(files.STAGED)}
        self._bucket.delete(
            k for k, by in names.items() if by and by[0] == writer and by[1] <= number
        )

    def marks(self, writer: str) -> dict[str, Mark]:
        if (snapshot := load(self._bucket)) is None:
            return {}
        marks.require_not_restored(snapshot, writer)
        writers = {writer, *marks.writers(snapshot)}
        return {name: mark for name in writers if (mark := marks.mark_of(snapshot, name))}

    def count(self) -> int:
        if (snapshot := self._readable()) is None:
            return 0
        total = 0
        for file in snapshot.files:
            if (rows := row_count(file)) is None:
                key = files.key_of(file, self._bucket)
                rows = StoredFile(self._bucket, key, file["size"]).footer().num_rows
            total += rows - (file.get("deletionVector") or {}).get("cardinality", 0)
        return total

    def types(self) -> dict[str, pa.DataType]:
        snapshot = self._readable()
        return (
            {each.name: each.type for each in Layout(snapshot.metadata).columns} if snapshot else {}
        )

    def look_up(self, keys: pa.Table, columns: Sequence[str]) -> pa.Table:
        wanted = pa.schema(map(self._spec.columns.field, [*keys.column_names, *columns]))
        keys = Columns(pa.schema(list(wanted)[: keys.num_columns]), {}).of_new(keys)
        if (snapshot := self._readable()) is None or not len(keys):
            return with_keys((), keys, wanted)
        layout = Layout(snapshot.metadata)
        known = pa.schema(field for field in layout.columns if field.name in wanted.names)
        parts = files.parts_at(snapshot, with_room_for(snapshot.files, layout, keys), layout)
        pieces = (rows for part in parts for rows in files.read(self._bucket, part, known))
        return with_keys(pieces if known else (), keys, wanted)

    def refused(self, rows: pa.RecordBatch) -> dict[int, str]:
        return {}

    def _for_staging(self, rows: pa.RecordBatch) -> pa.Table:
        staged = pa.table(self._spec.for_staging(rows))
        if self._condition is not None:
            self._condition.require(self._spec.without_deletes(staged))
        return staged

    def _readable(self) -> Snapshot | None:
        if snapshot := load(self._bucket):
            require_readable(snapshot)
        return snapshot

    def _create(self, batch: Batch) -> Snapshot:
        """Makes the table, or loads it if another writer has just made it."""
        is_new(batch, None, self._bucket)  # a table that was dropped is not made again
        keep_ms = self._spec.keep_snapshots_ms
        metadata = self._of_new_table | {
            "id": str(uuid.uuid4()),
            "format": {"provider": "parquet", "options": {}},
            "createdTime": now_ms(),
            "configuration": expiry.retention(WEEK_MS if keep_ms is None else keep_ms),
        }
        protocol = protocol_for(metadata, FIRST)
        entry = [commit_info("CREATE TABLE", {}), {"protocol": protocol}, {"metaData": metadata}]
        write_entry(self._bucket, 0, entry)
        if (snapshot := load(self._bucket)) is None:
            raise BucketError(f"cannot create the table {self._bucket}; run this again")
        return snapshot

    def _operation(self) -> tuple[str, Json]:
        """For the table's history."""
        spec = self._spec
        if spec.changes_rows and not spec.overwrite:
            return "MERGE", {"key": json.dumps(spec.key)}
        where = {"predicate": self._condition.text} if self._condition else {}
        return "WRITE", {"mode": "Overwrite" if spec.overwrite else "Append", **where}
