"""Deletes the files and log entries of a Delta table that no kept version or running write needs.

Old versions expire only if the table's properties say how long they stay, as they do in a table
that millweir makes. The owner of any other table may count on its history.
"""

import json
import re
from urllib.parse import unquote

from millweir.buckets.bucket import Listed, NoSuchObject
from millweir.tables.data_files import in_parallel
from millweir.tables.delta import files, log
from millweir.tables.delta.commit import commit
from millweir.tables.delta.log import HOME, Entry, Json, Snapshot
from millweir.tables.delta.protocol import is_set
from millweir.tables.upkeep import (
    DAY_MS,
    GRACE_MS,
    HOUR_MS,
    WEEK_MS,
    now_ms,
    require_within_grace,
)

MIN_LOG_MS = HOUR_MS
"""Log entries stay at least so long, for writers and streams that are a few versions behind."""
_LOG_MS = 30 * DAY_MS  # Delta's default
_KEEP_FILES = "delta.deletedFileRetentionDuration"
_KEEP_LOG = "delta.logRetentionDuration"
_CLEANS_LOG = "delta.enableExpiredLogCleanup"
_SWEPT = f"{HOME}/swept"
_UNITS_MS = {"week": WEEK_MS, "day": DAY_MS, "hour": HOUR_MS, "minute": 60_000, "second": 1000}
_UNITS_MS |= {"millisecond": 1}
_INTERVAL = re.compile(rf"interval\s+(\d+)\s+({'|'.join(_UNITS_MS)})s?")
# Not release 0.1's shorter names, which its Parquet tables have too.
_OUR_NAME = re.compile(r"part-.+_\d{10,}_[0-9a-f]{32}\.parquet")
_IN_A_NESTED_TABLE = re.compile(rf"(.+?/)({log.LOG}|{HOME})/")
_UNFINISHED_NAME = re.compile(r"\..+\.[0-9a-f]{12}\.tmp")


def retention(keep_ms: int) -> dict[str, str]:
    """The properties of a table that keeps its old versions so long. Others' VACUUM heeds them."""
    return {_KEEP_FILES: _interval(keep_ms), _KEEP_LOG: _interval(max(keep_ms, MIN_LOG_MS))}


def keep_for(snapshot: Snapshot, keep_ms: int) -> Snapshot:
    """Sets the table's retention properties, unless it has these already."""

    def plan(at: Snapshot) -> Entry | None:
        properties = at.properties | retention(keep_ms)
        is_new = properties != at.properties
        return [{"metaData": at.metadata | {"configuration": properties}}] if is_new else None

    return commit(
        snapshot, "SET TBLPROPERTIES", {"properties": json.dumps(retention(keep_ms))}, plan
    )


def require_in_time(snapshot: Snapshot, staged: list[Json]) -> None:
    """The files of a commit must be there, and too young for a sweep to take them meanwhile."""
    bucket = snapshot.bucket
    for found in in_parallel(bucket.stat, [files.key_of(file, bucket) for file in staged]):
        if found is None:
            raise NoSuchObject(
                f"the driver cannot see a file that an executor wrote in {bucket}; a directory must"
                " be one that they share, and no VACUUM may take files that are so new"
            )
        require_within_grace(bucket, [found.modified_ms])


def expire_files(snapshot: Snapshot) -> None:
    """Deletes the files that were removed from the table longer ago than its retention."""
    if (keep_ms := _duration_ms(snapshot, _KEEP_FILES)) is None:
        return
    needed = _needed(snapshot, now_ms() - keep_ms)
    removed = {unquote(file["path"]) for file in snapshot.tombstones if _is_inside(file)}
    snapshot.bucket.delete(sorted(removed - needed))


def sweep(snapshot: Snapshot) -> None:
    """Once a day, deletes old log entries and the files of millweir's failed writes."""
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
    old, nested_tables = [], set()
    for each in bucket.list():
        if nested := _IN_A_NESTED_TABLE.match(each.key):
            nested_tables.add(nested[1])
        elif swept.modified_ms - each.modified_ms > GRACE_MS:
            old.append(each)
    snapshot = snapshot.followed_by(*snapshot.newer_entries())
    needed, others = _needed(snapshot, 0), tuple(nested_tables)
    bucket.delete(
        each.key
        for each in old
        if each.key not in needed
        and not each.key.startswith(others)
        and _is_stray(each, snapshot, swept.modified_ms - each.modified_ms)
    )


def _is_stray(file: Listed, snapshot: Snapshot, age_ms: int) -> bool:
    """Whether an old file that the log does not name is one of ours that nothing needs."""
    *directories, name = file.key.split("/")
    if file.key.startswith(f"{files.STAGED}/") or _UNFINISHED_NAME.fullmatch(name):
        return True
    is_feed = directories[:1] == [files.CHANGE_DATA]
    if not _OUR_NAME.fullmatch(name) or not all("=" in each for each in directories[is_feed:]):
        return False
    if (keep_ms := _duration_ms(snapshot, _KEEP_FILES)) is not None:
        return not is_feed or age_ms > keep_ms + GRACE_MS
    # The table keeps its history, but its log names a removed file only for a week. So only a
    # younger file is known never to have been in the table.
    return _KEEP_FILES not in snapshot.properties and not is_feed and age_ms < WEEK_MS - HOUR_MS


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
