"""The Delta sink, through `deltalake`.

Executors write the data files, and the driver adds them in one Delta commit together with an
application transaction: the query's id and the batch's number. delta-rs stores that but does not
check it, so we do. Merges, and tables with partitions or constraints, go through delta-rs on the
driver.
"""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable, Schema, Transaction, write_deltalake
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction

from millweir.failure import MillweirError
from millweir.tables.sink import Batch, TaskAttempt
from millweir.tables.spec import DELETED, ForeignRows, TableSpec
from millweir.tables.staging import Staging, sync

_log = logging.getLogger("millweir.pipelines")
_TARGET_FILE_BYTES = 64 * 2**20
_SMALL_FILE_BYTES = _TARGET_FILE_BYTES // 4
_SMALL_FILES_TOLERATED = 20
_HARMLESS_FEATURES = {"appendOnly", "invariants", "timestampNtz"}


class DeltaSink:
    def __init__(self, directory: Path, spec: TableSpec) -> None:
        if unquote(str(directory)) != str(directory):
            raise MillweirError(
                f"delta-rs would read {directory} as {unquote(str(directory))}; choose a directory"
                " without a % in its path"
            )
        _require_delta_columns(spec.columns)
        self._directory = directory
        self._spec = spec
        self._staging = Staging(directory)

    def stage(self, rows: Iterator[pa.RecordBatch], attempt: TaskAttempt) -> str | None:
        return self._staging.write(map(self._spec.for_staging, rows), attempt.batch)

    def commit(self, staged: list[str], batch: Batch) -> None:
        with self._staging.committing():
            try:
                table = self._open()
                last = table.transaction_version(batch.writer)
                is_new = batch.number is None or last is None or batch.number > last
                first = table.version()  # which a commit that was cut short may have written
                if is_new and (staged or self._spec.overwrite):
                    self._staging.require(staged)
                    if self._spec.overwrite and self._spec.own_rows_only:
                        self._require_own_rows(table, batch, has_written=last is not None)
                    self._write(table, staged, batch)
                    self._compact()
                self._sync_from(first)
            except DeltaError as error:
                raise MillweirError(f"cannot write to {self._directory}: {error}") from None
            self._staging.clear(batch)

    def abort(self, staged: list[str], batch: Batch) -> None:
        with self._staging.committing():
            self._staging.clear(batch)

    def _open(self) -> DeltaTable:
        columns = Schema.from_arrow(self._spec.columns)
        if not DeltaTable.is_deltatable(str(self._directory)):
            return DeltaTable.create(self._directory, columns)
        table = DeltaTable(self._directory)
        # Both go through Delta's types, in which some of Arrow's are the same.
        ours = TableSpec(pa.schema(columns.to_arrow()))
        ours.require_same(pa.schema(table.schema().to_arrow()), self._directory)
        return table

    def _require_own_rows(self, table: DeltaTable, batch: Batch, *, has_written: bool) -> None:
        """The table is empty, or nobody has added rows since this writer last replaced them."""
        if not table.file_uris():
            return
        if not has_written:
            raise ForeignRows(self._directory)
        version = table.version()
        while (entry := self._directory / "_delta_log" / f"{version:020}.json").exists():
            actions = [json.loads(line) for line in entry.read_bytes().splitlines()]
            if any(each.get("txn", {}).get("appId") == batch.writer for each in actions):
                return
            if any(each.get("add", {}).get("dataChange") for each in actions):
                raise ForeignRows(self._directory)
            version -= 1

    def _write(self, table: DeltaTable, staged: list[str], batch: Batch) -> None:
        spec = self._spec
        marks = [] if batch.number is None else [Transaction(batch.writer, batch.number)]
        properties = CommitProperties(app_transactions=marks)
        if spec.key and not spec.overwrite:
            self._merge(table, spec.last_of_each_key(self._staging.read(staged)), properties)
        elif spec.key or not _takes_plain_files(table):
            rows = pa.RecordBatchReader.from_batches(spec.columns, self._rows(staged))
            if spec.overwrite:
                write_deltalake(table, rows, mode="overwrite", commit_properties=properties)
            else:
                write_deltalake(table, rows, mode="append", commit_properties=properties)
        else:
            files = [_added(self._staging.publish(name)) for name in staged]
            sync(self._directory)
            mode = "overwrite" if spec.overwrite else "append"
            table.create_write_transaction(
                [*files], mode, table.schema(), commit_properties=properties
            )

    def _rows(self, staged: list[str]) -> Iterator[pa.RecordBatch]:
        if self._spec.key and staged:
            changes = self._spec.last_of_each_key(self._staging.read(staged))
            yield from self._spec.survivors(changes).to_batches()
            return
        for name in staged:
            with pq.ParquetFile(self._staging.path(name)) as file:
                yield from file.iter_batches()

    def _merge(self, table: DeltaTable, changes: pa.Table, properties: CommitProperties) -> None:
        same_key = " AND ".join(f"old.{_quoted(n)} = new.{_quoted(n)}" for n in self._spec.key)
        values = {_quoted(name): f"new.{_quoted(name)}" for name in self._spec.columns.names}
        merge = table.merge(changes, same_key, "new", "old", commit_properties=properties)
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

    def _sync_from(self, version: int) -> None:
        """delta-rs syncs nothing, and whoever hears of a commit will not repeat its batch."""
        log = self._directory / "_delta_log"
        written = {log / "_last_checkpoint"}
        while (entry := log / f"{version:020}.json").exists():
            actions = map(json.loads, entry.read_bytes().splitlines())
            files = [each[kind] for each in actions for kind in ("add", "cdc") if kind in each]
            written |= {self._directory / unquote(file["path"]) for file in files}
            written |= {entry, entry.with_suffix(".checkpoint.parquet")}
            version += 1
        parents = {each for path in written for each in path.parents}
        for path in (*written, *(each for each in parents if each.is_relative_to(self._directory))):
            with suppress(FileNotFoundError):
                sync(path)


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
