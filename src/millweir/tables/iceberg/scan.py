"""Scan planning: a snapshot's data files, the delete files of each, and which can be left out."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.conversions import from_bytes
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    ManifestContent,
    ManifestEntry,
    ManifestFile,
    read_manifest_list,
)
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import FixedType, NestedField

from millweir.tables.data_files import Bounds
from millweir.tables.iceberg.columns import arrow_field
from millweir.tables.iceberg.partitions import comparable, partition_of, partition_values
from millweir.tables.iceberg.state import State

DELETES_PATH_ID = 2147483546
"""The field id of `file_path` in a position delete file."""


class LiveFile(NamedTuple):
    data: DataFile
    deletes: tuple[DataFile, ...] = ()
    """Other engines write these."""


def manifests_of(table: State, snapshot: Snapshot | None) -> list[ManifestFile]:
    return list(read_manifest_list(table.io.new_input(snapshot.manifest_list))) if snapshot else []


def manifests_in(table: State, snapshots: Iterable[Snapshot]) -> set[ManifestFile]:
    return {manifest for each in snapshots for manifest in manifests_of(table, each)}


def files_in(table: State, manifests: Iterable[ManifestFile]) -> set[str]:
    return {
        e.data_file.file_path for each in manifests for e in each.fetch_manifest_entry(table.io)
    }


def added_by(table: State, snapshot: Snapshot) -> list[DataFile]:
    return [
        entry.data_file
        for manifest in manifests_of(table, snapshot)
        if manifest.added_snapshot_id == snapshot.snapshot_id and manifest.has_added_files()
        for entry in manifest.fetch_manifest_entry(table.io)
        if entry.snapshot_id == snapshot.snapshot_id
    ]


class Contents:
    """What a snapshot holds. Each manifest is read once, and only if it is needed."""

    def __init__(self, table: State, snapshot: Snapshot | None) -> None:
        self.table = table
        manifests = manifests_of(table, snapshot)
        live = [each for each in manifests if each.has_added_files() or each.has_existing_files()]
        self.manifests = [each for each in live if each.content == ManifestContent.DATA]
        self.delete_manifests = [each for each in live if each.content != ManifestContent.DATA]
        self.opened: dict[ManifestFile, list[ManifestEntry]] = {}

    def entries(self, manifests: Iterable[ManifestFile]) -> Iterator[ManifestEntry]:
        for manifest in manifests:
            if manifest not in self.opened:
                self.opened[manifest] = manifest.fetch_manifest_entry(self.table.io)
            yield from self.opened[manifest]

    def files(self, manifests: Sequence[ManifestFile] | None = None) -> list[LiveFile]:
        """Oldest first."""
        deletes: dict[Any, list[ManifestEntry]] = {}
        for entry in self.entries(self.delete_manifests):
            deletes.setdefault(_scope(entry.data_file), []).append(entry)
        entries = self.entries(self.manifests if manifests is None else manifests)
        files = []
        for entry in sorted(entries, key=lambda e: (e.sequence_number or 0, e.data_file.file_path)):
            data = entry.data_file
            scopes = (None, data.file_path, (data.spec_id, partition_of(data))) if deletes else ()
            near = (each for scope in scopes for each in deletes.get(scope, ()))
            files.append(LiveFile(data, tuple(e.data_file for e in near if _applies(e, entry))))
        return files


def _scope(deletes: DataFile) -> Any:
    """What a delete file applies to: one data file's path, a partition, or None for all files."""
    least, greatest = (
        (bounds or {}).get(DELETES_PATH_ID)
        for bounds in (deletes.lower_bounds, deletes.upper_bounds)
    )
    if least and least == greatest:
        return least.decode()
    return (deletes.spec_id, partition_of(deletes)) if len(deletes.partition) else None


def _applies(deletes: ManifestEntry, data: ManifestEntry) -> bool:
    """Position deletes apply to data of the same commit or older; equality deletes to older."""
    lead = (deletes.sequence_number or 0) - (data.sequence_number or 0)
    return lead >= (deletes.data_file.content == DataFileContent.EQUALITY_DELETES)


def identity_values(table: State, file: DataFile) -> dict[int, Any]:
    """By field id, the columns that the file's partition gives."""
    spec = table.metadata.specs()[file.spec_id]
    return {
        field.source_id: value
        for field, value in zip(spec.fields, partition_of(file), strict=True)
        if isinstance(field.transform, IdentityTransform)
    }


def scalar_of(value: Any, kind: pa.DataType) -> pa.Scalar:
    """A partition's value or a bound, as Arrow's scalar."""
    return pa.scalar(float(value) if value == "NaN" and pa.types.is_floating(kind) else value, kind)


class Statistics:
    """What the manifests say of some top-level columns of a table's files."""

    def __init__(self, table: State, schema: Schema, names: Iterable[str]) -> None:
        self._table, self._schema = table, schema
        wanted = set(names)
        self._fields = [
            (field, arrow_field(field).type)
            for field in schema.fields
            if field.name in wanted and field.field_type.is_primitive
        ]

    def bounds(self, file: DataFile) -> dict[str, Bounds]:
        found = {}
        for name, nulls, least, greatest in self._ranges(file):
            with suppress(OverflowError, ValueError):  # a time that Python's types cannot hold
                ends = (None if end is None else end.as_py() for end in (least, greatest))
                found[name] = Bounds.counted(next(ends), next(ends), nulls, file.record_count)
        return found

    def with_any_of(self, files: Iterable[LiveFile], keys: pa.Table) -> list[LiveFile]:
        """The files that may have a row with one of the keys, which are in the schema's types."""
        spec, partitions = self._table.metadata.spec(), None
        if len(keys) and {f.source_id for f in spec.fields} <= {
            f.field_id for f, _ in self._fields
        }:
            values = partition_values(spec, self._schema, keys)
            partitions = set(map(comparable, zip(*values.to_pydict().values(), strict=True)))
        return [
            file
            for file in (files if len(keys) else ())
            if not partitions
            or file.data.spec_id != spec.spec_id
            or partition_of(file.data) in partitions
            if self._is_within(file.data, keys)
        ]

    def _is_within(self, file: DataFile, keys: pa.Table) -> bool:
        is_within = pa.scalar(True)
        for name, _, least, greatest in self._ranges(file):
            if least is None or greatest is None or pa.types.is_floating(least.type):
                continue  # A float's bounds leave NaN out.
            values = keys[name]
            if isinstance(least, pa.ExtensionScalar):
                values, least, greatest = values.cast(least.value.type), least.value, greatest.value
            between = pc.and_(pc.greater_equal(values, least), pc.less_equal(values, greatest))
            is_within = pc.and_(is_within, between.fill_null(True))
        return isinstance(is_within, pa.Scalar) or bool(pc.any(is_within).as_py())

    def _ranges(self, file: DataFile) -> Iterator[tuple[str, int | None, Any, Any]]:
        """Each column's name, count of nulls, and least and greatest scalar. None is not known."""
        exact = identity_values(self._table, file)
        for field, kind in self._fields:
            nulls = (file.null_value_counts or {}).get(field.field_id)
            ends = [_bound(field, each) for each in (file.lower_bounds, file.upper_bounds)]
            if field.field_id in exact:
                ends = [exact[field.field_id]] * 2
                nulls = file.record_count if ends[0] is None else 0
            least, greatest = (None if end is None else scalar_of(end, kind) for end in ends)
            yield field.name, nulls, least, greatest


def _bound(field: NestedField, bounds: dict[int, bytes] | None) -> Any:
    data = (bounds or {}).get(field.field_id)
    kind = field.field_type
    if data is None or (isinstance(kind, FixedType) and len(data) != len(kind)):  # cut short
        return None
    return from_bytes(kind, data)  # type: ignore[arg-type]
