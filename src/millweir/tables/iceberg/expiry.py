"""Snapshot expiry, as far as the table's own properties ask for it.

A table that millweir makes has such properties. One without them keeps every snapshot, since its
owner may count on them.

`retire` moves old snapshots from the table's metadata to a history file. Once their time is up,
`expire` deletes the files that only they need, and the history file last, so a kill leaks nothing.
"""

# mypy knows the fields of pyiceberg's models only by their names in JSON.
# mypy: disable-error-code="call-arg"

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any

from pydantic import PrivateAttr
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.manifest import ManifestFile
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import AssertTableUUID, RemoveSnapshotsUpdate, SetPropertiesUpdate
from pyiceberg.utils.properties import property_as_int

from millweir.buckets.bucket import NoSuchObject
from millweir.tables.iceberg.catalog import CatalogEntry
from millweir.tables.iceberg.history import HistoryFile, history_files, write_history
from millweir.tables.iceberg.marks import settled
from millweir.tables.iceberg.scan import files_in, manifests_in, manifests_of
from millweir.tables.iceberg.snapshots import VERSION
from millweir.tables.iceberg.state import DELETES_OLD_METADATA, State, sequence_of, summary_of
from millweir.tables.upkeep import WEEK_MS, now_ms

MAX_AGE = "history.expire.max-snapshot-age-ms"
MAX_LISTED_SNAPSHOTS = 100
_MAX_LISTED = "millweir.max-listed-snapshots"
_MAX_HISTORY_FILES_A_ROUND = 10


def new_tables_properties() -> dict[str, str]:
    return {
        MAX_AGE: str(WEEK_MS),
        _MAX_LISTED: str(MAX_LISTED_SNAPSHOTS),
        DELETES_OLD_METADATA: "true",
        "write.metadata.previous-versions-max": "20",
    }


def _retention(table: State, branch: str) -> tuple[int, int]:
    """The least number of snapshots that a branch keeps, and the time before which others go."""
    ref, properties = table.metadata.refs[branch], table.metadata.properties
    least = property_as_int(properties, "history.expire.min-snapshots-to-keep") or 1
    age = ref.max_snapshot_age_ms or property_as_int(properties, MAX_AGE)
    return ref.min_snapshots_to_keep or least, 0 if age is None else now_ms() - age


def retire(entry: CatalogEntry, table: State) -> None:
    """Moves old snapshots to a history file. A branch keeps its newest ones, without gaps."""
    metadata, kept, oldest = table.metadata, set(), {}
    most = property_as_int(metadata.properties, _MAX_LISTED)
    for name, ref in metadata.refs.items():
        lineage = table.ancestors(ref.snapshot_id)
        least, before_ms = _retention(table, name)
        # A state's time is counted from when it was replaced, so one more stays than are young.
        count = 1 + len(list(takewhile(before_ms.__lt__, (s.timestamp_ms for s in lineage))))
        count = max(least, min(count, most) if most and name == "main" else count)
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
    """Requires that no tag, branch or snapshot was added since the table was loaded.

    pyiceberg's SQL catalog would otherwise drop a new tag together with its snapshot.
    """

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
    """Deletes the files that only this history file's snapshots need, and then the history file."""
    history = file.read(table)
    listed = {each.snapshot_id for each in table.metadata.snapshots}
    staying = listed | {history.current_snapshot_id}
    expired = [each for each in history.snapshots if each.snapshot_id not in staying]
    newest = max(map(sequence_of, expired), default=0)
    # A later snapshot of ours has only its parent's files and new ones, so it need not be read.
    needed = manifests_in(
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
            files |= files_in(table, [manifest])
    if files:  # A manifest that every expired snapshot had shares no file with their others.
        files -= files_in(table, needed - set.intersection(*lists))
    # A file elsewhere was added by its path, and may be a user's or another table's.
    homes = table.metadata.location, table.paths.data_path
    table.io.delete_all(f for f in files if any(table.io.is_below(f, home) for home in homes))
    table.io.delete_all(each.manifest_path for each in dead)
    statistics = {
        each.statistics_path for each in history.statistics if each.snapshot_id not in staying
    }
    statistics -= {each.statistics_path for each in table.metadata.statistics}
    table.io.delete_all([*(each.manifest_list for each in expired), *statistics])
    table.io.delete_all([file.location])


def _remaining_lists(
    table: State, snapshots: Iterable[Snapshot | None]
) -> Iterator[set[ManifestFile]]:
    for each in snapshots:
        with suppress(NoSuchObject):  # an earlier try, or another writer, has deleted it
            yield set(manifests_of(table, each))
