"""How a Delta table looks after itself, every few commits: it joins small files, writes a
checkpoint, and deletes what no version that is kept and no commit in flight needs.

Old versions expire only if the table says how long they stay, as those that millweir makes do. One
that does not say may be another's, whose owner counts on its history.
"""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from urllib.parse import unquote

from millweir.buckets.bucket import Listed, NoSuchObject
from millweir.failure import MillweirError
from millweir.tables.data_files import in_parallel
from millweir.tables.delta import files, library, log, marks
from millweir.tables.delta.commit import commit
from millweir.tables.delta.files import Part, now_ms
from millweir.tables.delta.layout import Layout
from millweir.tables.delta.log import HOME, Entry, Json, Snapshot, identity
from millweir.tables.delta.protocol import is_set
from millweir.tables.delta.statistics import row_count
from millweir.tables.sink import Batch
from millweir.tables.spec import TableSpec

_HOUR_MS = 3_600_000
_DAY_MS = 24 * _HOUR_MS
WEEK_MS = 7 * _DAY_MS
GRACE_MS = 3 * _DAY_MS
"""How long a file may wait for its commit before it is swept."""
MIN_LOG_MS = _HOUR_MS
"""Log entries stay at least so long, for writers and streams that are a few versions behind."""
_LOG_MS = 30 * _DAY_MS  # Delta's default
_VERSIONS_APART = 10
_SMALL_FILE_BYTES = 32 * 2**20
_FILES_TO_JOIN = 10
_MAX_JOINED_BYTES = 512 * 2**20
_KEEP_FILES = "delta.deletedFileRetentionDuration"
_KEEP_LOG = "delta.logRetentionDuration"
_CLEANS_LOG = "delta.enableExpiredLogCleanup"
_SWEPT = f"{HOME}/swept"
_UNITS_MS = {"week": WEEK_MS, "day": _DAY_MS, "hour": _HOUR_MS, "minute": 60_000, "second": 1000}
_UNITS_MS |= {"millisecond": 1}
_INTERVAL = re.compile(rf"interval\s+(\d+)\s+({'|'.join(_UNITS_MS)})s?")
_OTHERS_NAME = re.compile(r"(part|cdc)-\d{5}-[0-9a-f-]{36}.*\.parquet")
_UNFINISHED_NAME = re.compile(r"\..+\.[0-9a-f]{12}\.tmp")

_log = logging.getLogger("millweir.pipelines")


def retention(keep_ms: int) -> dict[str, str]:
    """The properties of a table that keeps its old versions so long. Others' VACUUM heeds them."""
    return {_KEEP_FILES: _interval(keep_ms), _KEEP_LOG: _interval(max(keep_ms, MIN_LOG_MS))}


def require_in_time(snapshot: Snapshot, staged: list[Json]) -> None:
    """The files of a commit must be there, and too young for a sweep to take them meanwhile."""
    bucket = snapshot.bucket
    for found in in_parallel(bucket.stat, [files.key_of(file, bucket) for file in staged]):
        if found is None:
            raise NoSuchObject(
                f"the driver cannot see a file that an executor wrote in {bucket}; a directory must"
                " be one that they share, and no VACUUM may take files that are so new"
            )
        if now_ms() - found.modified_ms > GRACE_MS * 2 // 3:
            raise MillweirError(
                f"this write to {bucket} began so long ago that its first files may be swept as"
                " those of a failed one; nothing was written. Write the rows in smaller parts"
            )


def look_after(snapshot: Snapshot, spec: TableSpec, batch: Batch) -> None:
    """The batch is committed, so a failure here is only logged. A later commit tries again."""
    with _logged("tidy", snapshot):
        if spec.keep_snapshots_ms is not None:
            snapshot = _keep_for(snapshot, spec.keep_snapshots_ms)
        if not _is_due(snapshot):
            return
        if not spec.own_rows_only:  # else the next batch replaces every file
            with _logged("join the small files of", snapshot):
                snapshot = _join_small_files(snapshot, batch)
        with _logged("delete the old files of", snapshot):
            _expire_files(snapshot)  # first, since a checkpoint forgets those that have expired
        library.write_checkpoint(snapshot)
        marks.forget_old_positions(snapshot)
        _sweep(snapshot)


@contextmanager
def _logged(work: str, snapshot: Snapshot) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whoever heard of it would write the batch again
        _log.warning("millweir: could not %s %s: %s", work, snapshot.bucket, error)


def _is_due(snapshot: Snapshot) -> bool:
    apart = snapshot.properties.get("delta.checkpointInterval", "")
    if len(snapshot.entries) >= (int(apart) if apart.isdecimal() else _VERSIONS_APART):
        return True
    return snapshot.since_ms is not None and now_ms() - snapshot.since_ms > GRACE_MS // 3


def _keep_for(snapshot: Snapshot, keep_ms: int) -> Snapshot:
    def plan(at: Snapshot) -> Entry | None:
        properties = at.properties | retention(keep_ms)
        is_new = properties != at.properties
        return [{"metaData": at.metadata | {"configuration": properties}}] if is_new else None

    return commit(
        snapshot, "SET TBLPROPERTIES", {"properties": json.dumps(retention(keep_ms))}, plan
    )


def _join_small_files(snapshot: Snapshot, batch: Batch) -> Snapshot:
    bucket, layout, joined = snapshot.bucket, Layout(snapshot.metadata), []
    budget = _MAX_JOINED_BYTES
    for group in _groups(snapshot.files):
        taken = []
        for file in group:
            if (budget := budget - file["size"]) >= 0:
                taken.append(file)
        if len(taken) > 1:
            rows = (files.read(bucket, Part(file, layout), layout.columns) for file in taken)
            joined.append((taken, files.write(bucket, layout, chain.from_iterable(rows), batch)))

    def plan(at: Snapshot) -> Entry | None:
        """Files that another writer has replaced meanwhile stay as that writer left them."""
        live, actions = set(map(identity, at.files)), []
        for old, new in joined if at.protocol == snapshot.protocol else ():
            if live.issuperset(map(identity, old)):
                actions += [{"remove": files.removal(file, changes_data=False)} for file in old]
                actions += [{"add": file | {"dataChange": False}} for file in new]
        return actions or None

    return commit(snapshot, "OPTIMIZE", {}, plan)


def _groups(live: list[Json]) -> Iterator[list[Json]]:
    """Files are joined with others of about as many rows, so that a row is copied only a few times
    in its life, and once more when its partition has gone quiet. Other writers' files are theirs.
    """
    partitions = defaultdict(list)
    for file in sorted(live, key=lambda file: file["modificationTime"]):
        is_ours = files.written_by(file["path"]) and not file.get("deletionVector")
        if is_ours and file["size"] < _SMALL_FILE_BYTES:
            partitions[frozenset(file["partitionValues"].items())].append(file)
    for small in partitions.values():
        if now_ms() - small[-1]["modificationTime"] > _DAY_MS:
            yield from [small] * (len(small) > 1)
            continue
        by_digits = defaultdict(list)
        for file in small:
            by_digits[len(str(row_count(file)))].append(file)
        yield from (group for group in by_digits.values() if len(group) >= _FILES_TO_JOIN)


def _expire_files(snapshot: Snapshot) -> None:
    if (keep_ms := _duration_ms(snapshot, _KEEP_FILES)) is None:
        return
    needed = _needed(snapshot, now_ms() - keep_ms)
    removed = {unquote(file["path"]) for file in snapshot.tombstones if _is_inside(file)}
    snapshot.bucket.delete(sorted(removed - needed))


def _sweep(snapshot: Snapshot) -> None:
    """It lists the whole table and its log, so it runs once in a third of the grace period."""
    bucket = snapshot.bucket
    if (last := bucket.stat(_SWEPT)) and now_ms() - last.modified_ms < GRACE_MS // 3:
        return
    bucket.put(_SWEPT, b"")
    if (swept := bucket.stat(_SWEPT)) is None:
        return
    keep_ms = _duration_ms(snapshot, _KEEP_LOG) if _KEEP_LOG in snapshot.properties else _LOG_MS
    if keep_ms is not None and is_set(snapshot.properties, _CLEANS_LOG, default=True):
        log.expire(bucket, swept.modified_ms - max(keep_ms, MIN_LOG_MS))
    # Listed before the log is read, and aged by the store's clock.
    old = [each for each in bucket.list() if swept.modified_ms - each.modified_ms > GRACE_MS]
    snapshot = snapshot.followed_by(*snapshot.newer_entries())
    needed = _needed(snapshot, 0)
    bucket.delete(
        each.key
        for each in old
        if each.key not in needed
        and _is_stray(each, snapshot, swept.modified_ms - each.modified_ms)
    )


def _is_stray(file: Listed, snapshot: Snapshot, age_ms: int) -> bool:
    """Of an old file that the log does not name: whether it is the table's to delete."""
    *directories, name = file.key.split("/")
    if file.key.startswith(f"{files.STAGED}/") or _UNFINISHED_NAME.fullmatch(name):
        return True
    keep_ms = _duration_ms(snapshot, _KEEP_FILES)
    is_feed = directories[:1] == [files.CHANGE_DATA]
    partitions = directories[is_feed:]
    if len(partitions) > len(snapshot.metadata["partitionColumns"]) or not all(
        "=" in each for each in partitions
    ):
        return False  # it may be of another table, in a directory below this one
    is_ours = files.written_by(name) is not None
    if keep_ms is None:
        # A checkpoint names a removed file for a week, so a younger one was never in the table.
        is_unsaid = _KEEP_FILES not in snapshot.properties
        return is_ours and is_unsaid and not is_feed and age_ms < WEEK_MS - _HOUR_MS
    if is_ours:
        return not is_feed or age_ms > keep_ms + GRACE_MS
    return _OTHERS_NAME.fullmatch(name) is not None and age_ms > max(keep_ms, WEEK_MS) + GRACE_MS


def _needed(snapshot: Snapshot, since_ms: int) -> set[str]:
    """The keys of the files that are live, or were since then."""
    recent = [
        each
        for each in snapshot.tombstones
        if (each.get("deletionTimestamp") or since_ms) >= since_ms
    ]
    named = (*snapshot.files, *recent)
    return {unquote(file["path"]) for file in named if _is_inside(file)} | {
        # The same file may be named by its whole URL.
        unquote(file["path"]).split("/", depth)[-1]
        for file in named
        if not _is_inside(file)
        for depth in range(file["path"].count("/") + 1)
    }


def _is_inside(file: Json) -> bool:
    return re.match(r"/|[A-Za-z][\w+.-]*:|(.*/)?\.\./", file["path"]) is None


def _duration_ms(snapshot: Snapshot, name: str) -> int | None:
    """None if the property is not set, or not in a way that delta-rs reads too."""
    found = _INTERVAL.fullmatch(snapshot.properties.get(name, "").strip())
    return int(found[1]) * _UNITS_MS[found[2]] if found else None


def _interval(milliseconds: int) -> str:
    unit = next(unit for unit, size in _UNITS_MS.items() if milliseconds % size == 0)
    return f"interval {milliseconds // _UNITS_MS[unit]} {unit}s"
