"""Snapshot expiry, and the sweep for the files of commits that failed.

A snapshot first moves to a history file, and its files are deleted before that one is, so a kill
loses track of nothing. What is still needed is judged by the table as it is after that move.
"""

# mypy knows the fields of pyiceberg's models only by their names in JSON.
# mypy: disable-error-code="call-arg"

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any

from pydantic import PrivateAttr
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.manifest import ManifestFile
from pyiceberg.serializers import FromInputFile
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Snapshot, ancestors_of
from pyiceberg.table.update import AssertTableUUID, RemoveSnapshotsUpdate, SetPropertiesUpdate
from pyiceberg.utils.properties import property_as_int

from millweir.buckets.bucket import NoSuchObject
from millweir.tables.iceberg.catalog import CatalogEntry, State, sequence_of, summary_of
from millweir.tables.iceberg.history import HistoryFile, history_files, write_history
from millweir.tables.iceberg.marks import settled
from millweir.tables.iceberg.scan import manifests_of
from millweir.tables.iceberg.snapshots import VERSION, now_ms

DAY_MS = 24 * 3600 * 1000
MAX_AGE = "history.expire.max-snapshot-age-ms"
MAX_LISTED_SNAPSHOTS = 100
GRACE_MS = 3 * DAY_MS
"""A file that no snapshot has is left this long, since its commit may be yet to come."""
_MAX_HISTORY_FILES_A_ROUND = 10
_MAX_METADATA_FILES_A_SWEEP = 1000
_COMMITS_METADATA = re.compile(r"(\d{5,}-[0-9a-f-]{36}|v\d+)(\.gz)?\.metadata\.json")


def max_age_ms(table: State) -> int:
    age = property_as_int(table.metadata.properties, MAX_AGE)
    return 7 * DAY_MS if age is None else age


def _retention(table: State, branch: str) -> tuple[int, int]:
    """The least number of snapshots that a branch keeps, and the time before which others go."""
    ref, properties = table.metadata.refs[branch], table.metadata.properties
    least = property_as_int(properties, "history.expire.min-snapshots-to-keep") or 1
    age = ref.max_snapshot_age_ms or max_age_ms(table)
    return ref.min_snapshots_to_keep or least, now_ms() - age


def retire(entry: CatalogEntry, table: State) -> None:
    """Moves snapshots to a history file. Those that stay in a branch have no gaps between them."""
    metadata, kept, oldest = table.metadata, set(), {}
    for name, ref in metadata.refs.items():
        lineage = list(ancestors_of(metadata.snapshot_by_id(ref.snapshot_id), metadata))
        least, before_ms = _retention(table, name)
        # A state's time is counted from when it was replaced, so one more stays than are young.
        count = 1 + len(list(takewhile(before_ms.__lt__, (s.timestamp_ms for s in lineage))))
        count = max(least, min(count, MAX_LISTED_SNAPSHOTS) if name == "main" else count)
        own = lineage[: count if ref.snapshot_ref_type == SnapshotRefType.BRANCH else 1]
        kept |= {each.snapshot_id for each in own}
        oldest[name] = own[-1]
    main = {each.snapshot_id for each in table.lineage}
    if main <= kept:
        return
    before_ms = _retention(table, "main")[1]
    leaving = [
        each
        for each in metadata.snapshots
        if each.snapshot_id not in kept
        and (each.snapshot_id in main or each.timestamp_ms <= before_ms)
    ]
    # With those that a tag keeps, since a catalog may now forget their parents.
    older = table.lineage[table.lineage.index(oldest["main"]) + 1 :]
    others = [each for each in leaving if each.snapshot_id not in main]
    write_history(table, [*others, *reversed(older)], oldest["main"])
    same_refs = _SameRefs(uuid=metadata.table_uuid)
    same_refs._before = metadata
    marks = [SetPropertiesUpdate(updates=updates)] if (updates := settled(table)) else []
    removal = RemoveSnapshotsUpdate(snapshot_ids=[each.snapshot_id for each in leaving])
    entry.commit(table, [*marks, removal], [same_refs])


class _SameRefs(AssertTableUUID):
    """pyiceberg's SQL catalog would drop a tag that was made meanwhile, with its snapshot."""

    _before: Any = PrivateAttr()

    def validate(self, base_metadata: TableMetadata | None) -> None:  # type: ignore[override]
        now, before = base_metadata, self._before
        if now is None or now.refs != before.refs or len(now.snapshots) != len(before.snapshots):
            raise CommitFailedException


def expire(entry: CatalogEntry, table: State) -> None:
    """Deletes the history files whose time is up, with the files that only their snapshots need."""
    before_ms = _retention(table, "main")[1]
    oldest = islice(history_files(table), _MAX_HISTORY_FILES_A_ROUND)
    due = [each for each in oldest if each.replaced_ms <= before_ms]
    # Whoever wrote one of them may have failed to commit, and then its snapshots are still listed.
    if due and (now := entry.load()) and now.tag == table.tag:
        for file in due:
            _expire(now, file)


def _expire(table: State, file: HistoryFile) -> None:
    history = file.read(table)
    listed = {each.snapshot_id for each in table.metadata.snapshots}
    staying = listed | {history.current_snapshot_id}
    expired = [each for each in history.snapshots if each.snapshot_id not in staying]
    newest = max(map(sequence_of, expired), default=0)
    # A later snapshot of ours has only its parent's files and new ones, so it need not be read.
    needed = _manifests(
        table,
        (
            each
            for each in table.metadata.snapshots
            if each.parent_snapshot_id not in listed
            or sequence_of(each) <= newest
            or VERSION not in summary_of(each)
        ),
    )
    needed = needed.union(*_remaining_lists(table, [history.current_snapshot()]))
    lists = list(_remaining_lists(table, expired))
    dead = set[ManifestFile]().union(*lists) - needed
    files: set[str] = set()
    for manifest in dead:
        with suppress(NoSuchObject):  # an earlier try got this far
            files |= _files(table, [manifest])
    if files:  # A manifest that every expired snapshot had shares no file with their others.
        files -= _files(table, needed - set.intersection(*lists))
    table.io.delete_all(files)
    table.io.delete_all(each.manifest_path for each in dead)
    statistics = {
        each.statistics_path for each in history.statistics if each.snapshot_id not in staying
    }
    statistics -= {each.statistics_path for each in table.metadata.statistics}
    table.io.delete_all([*(each.manifest_list for each in expired), *statistics])
    table.io.delete_all([file.location])


def sweep(table: State) -> None:
    """Deletes old files of ours that no snapshot has. Other engines' files are theirs to sweep."""
    snapshots, before_ms = list(table.metadata.snapshots), now_ms() - GRACE_MS
    if oldest := next(history_files(table), None):
        # Newer history is not read, so whatever may have been written for it stays for now.
        history = oldest.read(table).snapshots
        snapshots += history
        before_ms = min(before_ms, max(each.timestamp_ms for each in history) - GRACE_MS)
    data, metadata = table.paths.data_path, table.paths.metadata_path
    own = re.compile(rf"\.?(snap-\d+-0-)?{table.tag}-.*\.avro(\.\w+\.tmp)?")
    old = {e.key for e in table.io.listed(data, f"{table.tag}-") if e.modified_ms < before_ms}
    logged = {
        table.loaded.metadata_location,
        *(e.metadata_file for e in table.metadata.metadata_log),
    }
    logged, unlogged = {_name(each) for each in logged}, []
    for each in table.io.listed(metadata):
        if each.modified_ms < before_ms and own.fullmatch(name := _name(each.key)):
            old.add(each.key)
        elif each.modified_ms < before_ms and _COMMITS_METADATA.fullmatch(name):
            unlogged += [] if name in logged else [each.key]
    if old:
        manifests = _manifests(table, snapshots)
        needed = _files(table, manifests) | {each.manifest_path for each in manifests}
        # By name, since another engine may spell the same place in another way, such as s3a://.
        names = set(map(_name, needed | {each.manifest_list for each in snapshots}))
        table.io.delete_all(each for each in old if _name(each) not in names)
    if table.metadata.properties.get("write.metadata.delete-after-commit.enabled") != "false":
        table.io.delete_all(
            each
            for each in unlogged[:_MAX_METADATA_FILES_A_SWEEP]
            if FromInputFile.table_metadata(table.io.new_input(each)).table_uuid
            == table.metadata.table_uuid
        )


def _name(location: str) -> str:
    return location.rpartition("/")[2]


def _manifests(table: State, snapshots: Iterable[Snapshot]) -> set[ManifestFile]:
    return {manifest for each in snapshots for manifest in manifests_of(table, each)}


def _remaining_lists(
    table: State, snapshots: Iterable[Snapshot | None]
) -> Iterator[set[ManifestFile]]:
    for each in snapshots:
        with suppress(NoSuchObject):  # an earlier try, or another writer, has deleted it
            yield set(manifests_of(table, each))


def _files(table: State, manifests: Iterable[ManifestFile]) -> set[str]:
    return {
        e.data_file.file_path for each in manifests for e in each.fetch_manifest_entry(table.io)
    }
