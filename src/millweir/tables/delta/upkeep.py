"""A Delta table's upkeep after a commit: when it is due, and the order of its steps."""

from millweir.tables.delta import library, marks
from millweir.tables.delta.expiry import expire_files, keep_for, sweep
from millweir.tables.delta.joining import join_small_files
from millweir.tables.delta.log import Snapshot
from millweir.tables.sink import Batch
from millweir.tables.spec import TableSpec
from millweir.tables.upkeep import GRACE_MS, now_ms, only_warning

_VERSIONS_APART = 10


def look_after(snapshot: Snapshot, spec: TableSpec, batch: Batch) -> None:
    """Every few versions: joins small files, writes a checkpoint, and deletes what has expired."""
    with only_warning(f"tidy {snapshot.bucket}"):
        if spec.keep_snapshots_ms is not None:
            snapshot = keep_for(snapshot, spec.keep_snapshots_ms)
        if not _is_due(snapshot):
            return
        if not spec.own_rows_only:  # else the next batch replaces every file
            with only_warning(f"join the small files of {snapshot.bucket}"):
                snapshot = join_small_files(snapshot, batch)
        with only_warning(f"delete the old files of {snapshot.bucket}"):
            expire_files(snapshot)  # first, since a checkpoint forgets those that have expired
        library.write_checkpoint(snapshot)
        marks.forget_old_positions(snapshot)
        sweep(snapshot)


def _is_due(snapshot: Snapshot) -> bool:
    apart = snapshot.properties.get("delta.checkpointInterval", "")
    if len(snapshot.entries) >= (int(apart) if apart.isdecimal() else _VERSIONS_APART):
        return True
    return snapshot.since_ms is not None and now_ms() - snapshot.since_ms > GRACE_MS // 3
