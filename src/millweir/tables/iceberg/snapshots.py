"""Writes the manifests and the manifest list of a table's next snapshot."""

# mypy knows the fields of pyiceberg's models only by their names in JSON.
# mypy: disable-error-code="call-arg"

import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from pyiceberg.manifest import (
    DataFile,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    write_manifest,
    write_manifest_list,
)
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import (
    Operation,
    Snapshot,
    Summary,
    UpdateMetrics,
    update_snapshot_summaries,
)
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate, TableUpdate
from pyiceberg.types import UUIDType

from millweir.tables.iceberg.scan import Contents
from millweir.tables.iceberg.state import State, summary_of
from millweir.tables.upkeep import now_ms

MAX_MANIFEST_FILES = 2000
VERSION = "millweir.version"
"""In the summary of each snapshot of ours."""


class Draft(NamedTuple):
    """A snapshot whose files are written, and which no catalog knows yet."""

    snapshot: Snapshot
    updates: list[TableUpdate]
    written: list[str]
    """Its manifests and their list."""


def draft(
    contents: Contents,
    schema: Schema,
    added: Sequence[DataFile] = (),
    removed: Collection[DataFile] = (),
    notes: Mapping[str, str] = {},
    joined: Collection[ManifestFile] | None = None,
) -> Draft:
    """Writes the snapshot that follows `contents`, with these files added and removed.

    Manifests that lose a file are rewritten together with the added files. `notes` go in the
    summary. Upkeep passes `joined`, more manifests to rewrite, and gets a `replace` snapshot.
    """
    table, parent = contents.table, contents.table.current
    snapshot_id, removed = table.metadata.new_snapshot_id(), set(removed)
    sequence = table.sequence + 1
    replaced = [
        manifest
        for manifest in contents.manifests
        if manifest in (joined or ())
        or any(entry.data_file in removed for entry in contents.opened.get(manifest, ()))
    ]
    entries = [_entry(ManifestEntryStatus.ADDED, snapshot_id, file, None) for file in added]
    for old in contents.entries(replaced):
        if old.data_file in removed:
            entries.append(_entry(ManifestEntryStatus.DELETED, snapshot_id, old.data_file, old))
        else:
            entries.append(
                _entry(ManifestEntryStatus.EXISTING, old.snapshot_id, old.data_file, old)
            )
    # A manifest that is full is not joined again, so the small files go last.
    entries.sort(key=lambda each: (each.data_file in removed, -each.data_file.file_size_in_bytes))
    new = list(_manifests(table, schema, snapshot_id, entries))
    data = new + [each for each in contents.manifests if each not in replaced]
    # A delete file that is older than every data file has nothing left to delete.
    numbers = [each.min_sequence_number for each in data if each.min_sequence_number >= 0]
    oldest = min(numbers, default=sequence)
    deletes = [each for each in contents.delete_manifests if each.sequence_number >= oldest]
    spent = contents.entries(each for each in contents.delete_manifests if each not in deletes)

    location = table.paths.new_metadata_location(f"snap-{snapshot_id}-0-{_name(table)}.avro")
    parent_id = parent.snapshot_id if parent else None
    output = table.io.new_output(location)
    with write_manifest_list(2, output, snapshot_id, parent_id, sequence, "deflate") as writer:
        writer.add_manifests(data + deletes)

    operation = Operation.OVERWRITE if added else Operation.DELETE
    operation = operation if removed else Operation.APPEND
    counts = _counts(parent, added, [*removed, *(each.data_file for each in spent)])
    snapshot = Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent_id,
        sequence_number=sequence,
        # Another writer's clock may be ahead, and time travel needs an order.
        timestamp_ms=max(now_ms(), parent.timestamp_ms + 1 if parent else 0),
        manifest_list=location,
        summary=Summary(
            operation if joined is None else Operation.REPLACE, **counts, **notes, **{VERSION: "1"}
        ),
        schema_id=schema.schema_id,
    )
    main = table.metadata.refs.get("main")
    retention = {"min_snapshots_to_keep", "max_snapshot_age_ms"}
    moved = SetSnapshotRefUpdate(
        ref_name="main",
        type=SnapshotRefType.BRANCH,
        snapshot_id=snapshot_id,
        **(main.model_dump(include=retention, by_alias=False) if main else {}),
    )
    written = [location, *(each.manifest_path for each in new)]
    return Draft(snapshot, [AddSnapshotUpdate(snapshot=snapshot), moved], written)


def _name(table: State) -> str:
    """A UUID that starts with the table's tag. Some stores take only names of Java's form."""
    return table.tag + str(uuid.uuid4())[len(table.tag) :]


def _entry(
    status: ManifestEntryStatus, snapshot_id: int | None, file: DataFile, old: ManifestEntry | None
) -> ManifestEntry:
    for position in range(len(file.partition)):  # pyiceberg cannot compare its UUIDs with our bytes
        if isinstance(value := file.partition[position], uuid.UUID):
            file.partition[position] = value.bytes
    return ManifestEntry.from_args(
        status=status,
        snapshot_id=snapshot_id,
        sequence_number=old.sequence_number if old else None,
        file_sequence_number=old.file_sequence_number if old else None,
        data_file=file,
    )


def _manifests(
    table: State, schema: Schema, snapshot_id: int, entries: list[ManifestEntry]
) -> Iterator[ManifestFile]:
    for spec, fitting, own in _groups(table, schema, entries):
        for start in range(0, len(own), MAX_MANIFEST_FILES):
            output = table.io.new_output(
                table.paths.new_metadata_location(f"{_name(table)}-m0.avro")
            )
            with write_manifest(2, spec, fitting, output, snapshot_id, "deflate") as writer:
                for entry in own[start : start + MAX_MANIFEST_FILES]:
                    writer.add_entry(entry)
            yield writer.to_manifest_file()


def _groups(
    table: State, schema: Schema, entries: list[ManifestEntry]
) -> Iterator[tuple[PartitionSpec, Schema, list[ManifestEntry]]]:
    """Groups the entries that may share a manifest, each with its spec and a schema for that.

    Java orders UUIDs by their signed halves, so a manifest's range must not cross a sign.
    """
    for spec in table.metadata.partition_specs:
        sources = {field.source_id for field in spec.fields}
        schemas = (schema, *reversed(table.metadata.schemas))
        fitting = next((each for each in schemas if sources <= each.field_ids), schema)
        kinds = [field.field_type for field in spec.partition_type(fitting).fields]
        positions = [number for number, kind in enumerate(kinds) if isinstance(kind, UUIDType)]
        groups: dict[object, list[ManifestEntry]] = {}
        for entry in (each for each in entries if each.data_file.spec_id == spec.spec_id):
            ids = (entry.data_file.partition[number] for number in positions)
            signs = tuple(each and (each[0] >> 7, each[8] >> 7) for each in ids)
            groups.setdefault(signs, []).append(entry)
        yield from ((spec, fitting, group) for group in groups.values())


def _counts(
    parent: Snapshot | None, added: Sequence[DataFile], removed: Sequence[DataFile]
) -> dict[str, str]:
    metrics = UpdateMetrics()
    for file in added:
        metrics.add_file(file)
    for file in removed:
        metrics.remove_file(file)
    changes = Summary(Operation.APPEND, **metrics.to_dict())
    before = summary_of(parent) if parent else None
    return update_snapshot_summaries(changes, before).additional_properties
