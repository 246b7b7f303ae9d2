"""The Delta sink, through `deltalake`.

Executors write the data files, and the driver adds them in one Delta commit together with an
application transaction: the query's id and the batch's number. delta-rs stores that but does not
check it, so we do. Merges, and tables with partitions or constraints, go through delta-rs on the
driver. It cannot rename, drop or widen a column, so for that the table is written anew.
"""

import json
import logging
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable, Schema, Transaction, write_deltalake
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction

from millweir.failure import MillweirError
from millweir.formats.durations import is_span
from millweir.paths import local_path
from millweir.tables.address import TableAddress
from millweir.tables.columns import Columns, stored_as
from millweir.tables.delta.log import DeltaLog
from millweir.tables.merge import columns_after, last_of_each_key, merge_of, with_keys
from millweir.tables.sink import Batch, Mark, TaskAttempt, is_new
from millweir.tables.spec import DELETED, ForeignRows, TableSpec
from millweir.tables.staging import Staging, sync

_log = logging.getLogger("millweir.pipelines")
_TARGET_FILE_BYTES = 64 * 2**20
_SMALL_FILE_BYTES = _TARGET_FILE_BYTES // 4
_SMALL_FILES_TOLERATED = 20
_HARMLESS_FEATURES = {"appendOnly", "invariants", "timestampNtz"}
_SIGNED = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
}


class DeltaSink:
    def __init__(self, address: TableAddress, spec: TableSpec) -> None:
        directory = local_path(address.place, "delta:").absolute()
        if unquote(str(directory)) != str(directory):
            raise MillweirError(
                f"delta-rs would read {directory} as {unquote(str(directory))}; choose a directory"
                " without a % in its path"
            )
        self._spec = replace(spec, columns=stored_as(spec.columns, _delta_type))
        _require_delta_columns(self._spec.columns)
        self._directory = directory
        self._staging = Staging(directory)
        self._delta_log = DeltaLog(directory)

    def stage(self, rows: Iterator[pa.RecordBatch], attempt: TaskAttempt) -> str | None:
        return self._staging.write(map(self._spec.for_staging, rows), attempt.batch)

    def commit(self, staged: list[str], batch: Batch) -> None:
        with self._staging.committing(), self._explained():
            table = self._open()
            mark = self._delta_log.mark(table, batch.writer) if table else None
            first = table.version() if table else 0  # a commit that was cut short may have written
            if table and not self._spec.overwrite:
                self._delta_log.require_not_restored(table, batch.writer, mark)
            if is_new(batch, mark, self._directory):
                columns = Schema.from_arrow(self._spec.columns)
                table = table or DeltaTable.create(self._directory, columns)
                self._staging.require(staged)
                if self._spec.overwrite and self._spec.own_rows_only and table.file_uris():
                    self._require_own_rows(table, batch, mark)
                self._write_and_mark(table, staged, batch)
                self._compact()
                self._delta_log.sync_from(first)
                self._delta_log.forget_before(batch)
            else:
                self._delta_log.sync_from(first)
            self._staging.clear(batch)

    def abort(self, staged: list[str], batch: Batch) -> None:
        with self._staging.committing():
            self._staging.clear(batch)

    def marks(self, writer: str) -> dict[str, Mark]:
        if not self._directory.exists():
            return {}
        with self._staging.committing(), self._explained():
            if (table := self._open()) is None:
                return {}
            writers = {writer, *self._delta_log.writers()}
            marks = {name: mark for name in writers if (mark := self._delta_log.mark(table, name))}
            self._delta_log.require_not_restored(table, writer, marks.get(writer))
            return marks

    def count(self) -> int:
        with self._explained():
            table = self._open()
            return sum(map(len, _scan(table, _columns(table).names[:1]))) if table else 0

    def types(self) -> dict[str, pa.DataType]:
        with self._explained():
            table = self._open()
            return {field.name: field.type for field in _columns(table)} if table else {}

    def look_up(self, keys: pa.Table, columns: Sequence[str]) -> pa.Table:
        names = [*keys.column_names, *columns]
        with self._explained():
            table = self._open()
            known = [name for name in _columns(table).names if name in names] if table else []
            pieces = _scan(table, known) if table and known else ()
            wanted = pa.schema(map(self._spec.columns.field, names))
            keys = Columns(pa.schema(list(wanted)[: keys.num_columns]), {}).of_new(keys)
            return with_keys(pieces, keys, wanted)

    def refused(self, rows: pa.RecordBatch) -> dict[int, str]:
        return {}

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except DeltaError as error:
            raise MillweirError(f"cannot write to {self._directory}: {error}") from None

    def _open(self) -> DeltaTable | None:
        exists = DeltaTable.is_deltatable(str(self._directory))
        return DeltaTable(self._directory) if exists else None

    def _require_own_rows(self, table: DeltaTable, batch: Batch, mark: Mark | None) -> None:
        if mark is None or self._delta_log.has_others_rows(table, batch.writer):
            raise ForeignRows(self._directory)

    def _write_and_mark(self, table: DeltaTable, staged: list[str], batch: Batch) -> None:
        if batch.number is None:
            self._write(table, staged, CommitProperties())
            return
        self._delta_log.prove(batch, self._delta_log.mark(table, batch.writer))
        properties = CommitProperties(app_transactions=[Transaction(batch.writer, batch.number)])
        self._write(table, staged, properties)
        table.update_incremental()
        if table.transaction_version(batch.writer) != batch.number:  # no row has changed
            table.create_write_transaction(
                [],
                "append",
                table.schema(),
                table.metadata().partition_columns,
                commit_properties=properties,
            )

    def _write(self, table: DeltaTable, staged: list[str], properties: CommitProperties) -> None:
        spec, existing = self._spec, _columns(table)
        columns = columns_after(existing, spec, self._directory)
        _require_delta_columns(columns.schema)
        changes = self._staging.read(staged) if spec.changes_rows and staged else None
        if not columns.keeps(existing) or (changes and not _merges(spec, changes)):
            self._overwrite(table, columns, self._all_rows(table, columns, staged), properties)
            return
        if new := [field for field in columns.schema if field.name not in existing.names]:
            table.alter.add_columns(Schema.from_arrow(pa.schema(new)).fields)
        if not staged and not spec.overwrite:
            return
        if changes and spec.key and not spec.overwrite:
            self._merge(table, columns, changes, properties)
        elif spec.overwrite and not self._takes_staged_files(table, columns):
            self._overwrite(table, columns, self._all_rows(table, columns, staged), properties)
        elif not self._takes_staged_files(table, columns):
            rows = _reader(columns, map(columns.of_new, self._staging.pieces(staged)))
            write_deltalake(table, rows, mode="append", commit_properties=properties)
        else:
            files = [_added(self._staging.publish(name)) for name in staged]
            sync(self._directory)
            mode = "overwrite" if spec.overwrite else "append"
            table.create_write_transaction(
                [*files], mode, table.schema(), commit_properties=properties
            )

    def _takes_staged_files(self, table: DeltaTable, columns: Columns) -> bool:
        spec = self._spec
        return not spec.changes_rows and _fits(spec, columns) and _takes_plain_files(table)

    def _all_rows(
        self, table: DeltaTable, columns: Columns, staged: list[str]
    ) -> Iterator[pa.Table]:
        """Those that the table has after the batch."""
        old = () if self._spec.overwrite else map(columns.of_old, _scan(table))
        if self._spec.changes_rows and staged:
            merge = merge_of(self._spec, columns, self._staging.read(staged))
            yield from map(merge.applied, old)
            yield merge.rest()
        else:
            yield from old
            yield from map(columns.of_new, self._staging.pieces(staged))

    def _overwrite(
        self,
        table: DeltaTable,
        columns: Columns,
        rows: Iterable[pa.Table],
        properties: CommitProperties,
    ) -> None:
        """Through a file, since delta-rs would garble an error that the rows raise."""
        batch = Batch(str(uuid.uuid4()), None)
        try:
            name = self._staging.write((b for piece in rows for b in piece.to_batches()), batch)
            write_deltalake(
                table,
                _reader(columns, map(columns.of_new, self._staging.pieces([name] if name else []))),
                mode="overwrite",
                schema_mode=None if columns.equal(_columns(table)) else "overwrite",
                commit_properties=properties,
            )
        finally:
            self._staging.clear(batch)

    def _merge(
        self, table: DeltaTable, columns: Columns, changes: pa.Table, properties: CommitProperties
    ) -> None:
        spec = self._spec
        changes = last_of_each_key(changes, spec.key)
        rows = columns.of_new(changes).select(spec.columns.names)
        rows = pa.table([*rows.columns, changes[DELETED]], [*rows.column_names, DELETED])
        same_key = " AND ".join(f"old.{_quoted(n)} = new.{_quoted(n)}" for n in spec.key)
        values = {_quoted(name): f"new.{_quoted(name)}" for name in spec.columns.names}
        merge = table.merge(rows, same_key, "new", "old", commit_properties=properties)
        merge = merge.when_matched_delete(f"new.{DELETED}").when_matched_update(values)
        merge.when_not_matched_insert(values, f"NOT new.{DELETED}").execute()

    def _compact(self) -> None:
        table = DeltaTable(self._directory)
        files = pa.table(table.get_add_actions(flatten=True))
        sizes = files["size_bytes"].to_pylist() if files.num_rows else []
        partitions = max(1, len(table.partitions()))
        if sum(size < _SMALL_FILE_BYTES for size in sizes) - partitions >= _SMALL_FILES_TOLERATED:
            try:
                table.optimize.compact(target_size=_TARGET_FILE_BYTES)
            except DeltaError as error:  # the batch is committed, and the next will try again
                _log.warning("millweir: could not compact %s: %s", self._directory, error)


def _delta_type(kind: pa.DataType) -> pa.DataType:
    """What Delta has no type for is kept as text."""
    if pa.types.is_timestamp(kind) and kind.unit != "ns":
        return pa.timestamp("us", kind.tz and "UTC")
    if pa.types.is_decimal(kind):
        fits = 0 <= kind.scale <= kind.precision <= 38
        return pa.decimal128(kind.precision, kind.scale) if fits else pa.string()
    if pa.types.is_fixed_size_binary(kind) or pa.types.is_large_binary(kind):
        return pa.binary()
    is_text = isinstance(kind, pa.BaseExtensionType) or pa.types.is_large_string(kind)
    if is_text or is_span(kind) or pa.types.is_time(kind) or pa.types.is_timestamp(kind):
        return pa.string()
    return _SIGNED.get(kind, kind)


def _columns(table: DeltaTable) -> pa.Schema:
    """With nested fields nullable, as the rows' are. delta-rs checks those that are not."""
    fields = pa.schema(table.schema().to_arrow())
    plain = stored_as(fields, lambda kind: kind)
    return pa.schema(map(pa.Field.with_type, fields, plain.types))


def _fits(spec: TableSpec, columns: Columns) -> bool:
    return all(columns.schema.field(field.name).type == field.type for field in spec.columns)


def _merges(spec: TableSpec, changes: pa.Table) -> bool:
    """Whether delta-rs can apply the changes, which it compares as SQL does."""
    if not spec.key:
        return not changes[DELETED].combine_chunks().true_count
    return not any(pa.types.is_nested(changes[name].type) for name in spec.key)


def _scan(table: DeltaTable, columns: list[str] | None = None) -> Iterator[pa.Table]:
    """In the table's own types, and not in the views of them that delta-rs gives."""
    kinds = _columns(table)
    for rows in pa.RecordBatchReader.from_stream(table.scan(columns)):
        plain = [rows[name].cast(kinds.field(name).type) for name in rows.schema.names]
        yield pa.table(plain, rows.schema.names)


def _reader(columns: Columns, pieces: Iterable[pa.Table]) -> pa.RecordBatchReader:
    batches = (batch for piece in pieces for batch in piece.to_batches())
    return pa.RecordBatchReader.from_batches(columns.schema, batches)


def _require_delta_columns(columns: pa.Schema) -> None:
    names = [name.lower() for name in columns.names]
    for field in columns:
        if names.count(field.name.lower()) > 1:
            raise MillweirError(
                f"two columns are named {field.name} to Delta, which ignores case; rename one"
            )
        try:
            Schema.from_arrow(pa.schema([field]))
        except Exception:  # delta-rs raises nothing narrower
            raise MillweirError(
                f"Delta has no type for the column {field.name} ({field.type}); cast it"
            ) from None


def _takes_plain_files(table: DeltaTable) -> bool:
    """Whether the table asks nothing of a writer that only delta-rs would see to."""
    protocol = table.protocol()
    features = set(protocol.writer_features or ())
    return (
        (protocol.min_writer_version <= 2 or (bool(features) and features <= _HARMLESS_FEATURES))
        and not table.metadata().partition_columns
        and all(field.nullable and not field.metadata for field in table.schema().fields)
    )


def _added(file: Path) -> AddAction:
    status = file.stat()
    statistics = json.dumps({"numRecords": pq.read_metadata(file).num_rows})
    return AddAction(file.name, status.st_size, {}, int(status.st_mtime * 1000), True, statistics)


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"
