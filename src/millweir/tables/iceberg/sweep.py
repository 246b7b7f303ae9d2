"""Deletes the files that millweir's failed commits left in an Iceberg table.

Only files with this table's tag in their names are swept, so those of other engines, and of other
tables in the same place, stay. Ages are by the store's clock, since a writer's may be wrong.
"""

import re

from pyiceberg.serializers import FromInputFile

from millweir.tables.iceberg.history import history_files
from millweir.tables.iceberg.scan import files_in, manifests_in
from millweir.tables.iceberg.state import State
from millweir.tables.upkeep import GRACE_MS

_MAX_METADATA_FILES_A_SWEEP = 1000
_COMMITS_METADATA = re.compile(r"(\d{5,}-[0-9a-f-]{36}|v\d+)(\.gz)?\.metadata\.json")


def sweep(table: State) -> None:
    snapshots, newest = list(table.metadata.snapshots), table.current
    if oldest := next(history_files(table), None):
        # Later history files are not read, so whatever may have been written for them stays.
        history = oldest.read(table)
        snapshots, newest = snapshots + history.snapshots, history.current_snapshot()
    if newest is None:
        return
    bucket, key = table.io.locate(newest.manifest_list)
    if (written := bucket.stat(key)) is None:
        return

    def old_files(directory: str, start: str = "") -> list[str]:
        listed = table.io.listed(directory, start)
        return [each.key for each in listed if written.modified_ms - each.modified_ms > GRACE_MS]

    metadata = old_files(table.paths.metadata_path)
    our_manifest = re.compile(rf"\.?(snap-\d+-0-)?{table.tag}-.*\.avro(\.\w+\.tmp)?")
    ours = [each for each in metadata if our_manifest.fullmatch(_name(each))]
    if ours := ours + old_files(table.paths.data_path, f"{table.tag}-"):
        manifests = manifests_in(table, snapshots)
        needed = files_in(table, manifests) | {each.manifest_path for each in manifests}
        # By name, since another engine may spell the same place in another way, such as s3a://.
        names = set(map(_name, needed | {each.manifest_list for each in snapshots}))
        table.io.delete_all(each for each in ours if _name(each) not in names)
    if table.deletes_old_metadata:
        _sweep_metadata(table, metadata)


def _sweep_metadata(table: State, old: list[str]) -> None:
    """Deletes this table's metadata files that are not in its metadata log."""
    log = [table.loaded.metadata_location, *(e.metadata_file for e in table.metadata.metadata_log)]
    logged = set(map(_name, log))
    unlogged = [e for e in old if _COMMITS_METADATA.fullmatch(_name(e)) and _name(e) not in logged]
    table.io.delete_all(
        each
        for each in unlogged[:_MAX_METADATA_FILES_A_SWEEP]
        if FromInputFile.table_metadata(table.io.new_input(each)).table_uuid
        == table.metadata.table_uuid
    )


def _name(location: str) -> str:
    return location.rpartition("/")[2]
