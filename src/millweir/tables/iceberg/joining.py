"""Joins an Iceberg table's small files and manifests, in a snapshot that changes no row."""

from collections.abc import Iterable, Iterator
from typing import Any

from pyiceberg.manifest import DataFile, FileFormat, ManifestFile

from millweir.tables.iceberg.catalog import CatalogEntry, Conflict
from millweir.tables.iceberg.files import file_bytes, is_ours, write_data
from millweir.tables.iceberg.partitions import partition_of
from millweir.tables.iceberg.rows import Rows
from millweir.tables.iceberg.scan import Contents, LiveFile
from millweir.tables.iceberg.snapshots import MAX_MANIFEST_FILES, draft
from millweir.tables.iceberg.state import State
from millweir.tables.sink import Batch
from millweir.tables.upkeep import MIN_FILES_TO_JOIN, groups_to_join


def join_small_files(entry: CatalogEntry, table: State) -> None:
    """Only manifests that are not full are read, so the cost does not grow with the table."""
    contents, schema = Contents(table, table.current), table.metadata.schema()
    groups = list(_groups(table, contents.files(_unfilled(contents))))
    if not groups and len(_unfilled(contents)) < MIN_FILES_TO_JOIN + len(
        table.metadata.partition_specs
    ):
        return
    added: list[DataFile] = []
    for group in groups:
        pieces = (rows for file in group for rows in Rows.of(table, file).read(schema.fields))
        added += write_data(table, schema, pieces, Batch("upkeep", None))
    old, read = {file for group in groups for file in group}, contents.opened
    for now in entry.reloaded(table):
        contents = Contents(now, now.current)
        contents.opened |= read
        manifests = _unfilled(contents)
        if now.metadata.schema() != schema or not old <= set(contents.files(manifests)):
            break
        joined = draft(contents, schema, added, [file.data for file in old], joined=manifests)
        try:
            entry.commit(now, joined.updates)
            return
        except Conflict:  # A proxy may have sent it twice, so the refusal proves nothing by itself.
            later = next(entry.reloaded(table)).snapshots_after(now.sequence)
            if later is None or joined.snapshot.snapshot_id in [s.snapshot_id for s in later]:
                return
            table.io.delete_all(joined.written)
    table.io.delete_all(file.file_path for file in added)


def _unfilled(contents: Contents) -> list[ManifestFile]:
    return [
        each
        for each in contents.manifests
        if (each.added_files_count or 0) + (each.existing_files_count or 0) < MAX_MANIFEST_FILES
    ]


def _groups(table: State, files: Iterable[LiveFile]) -> Iterator[list[LiveFile]]:
    """Only millweir's own files are joined: another engine may have sorted or sized its own."""
    partitions: dict[Any, list[LiveFile]] = {}
    small = file_bytes(table) // 2
    for file in files:
        data = file.data
        if (
            is_ours(table, data.file_path)
            and data.file_size_in_bytes < small
            and data.spec_id == table.metadata.default_spec_id
            and all(each.file_format == FileFormat.PARQUET for each in file.deletes)
        ):
            partitions.setdefault(partition_of(data), []).append(file)
    return groups_to_join(partitions.values(), lambda file: file.data.file_size_in_bytes)
