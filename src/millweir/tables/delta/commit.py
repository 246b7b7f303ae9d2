"""Adds one version to a Delta table, beside other writers and in a store that loses replies."""

import random
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from millweir.buckets.bucket import BucketError, NoSuchObject
from millweir.buckets.directory import DirectoryBucket, sync
from millweir.failure import MillweirError
from millweir.tables.delta.log import LOG, Entry, Json, Snapshot, entry_key, of_kind, write_entry
from millweir.tables.sink import IN_DOUBT, MAX_CONTENTION_S
from millweir.tables.upkeep import now_ms

_MAX_PAUSE_S = 0.05
_ENGINE = "millweir"


def commit_info(operation: str, parameters: Json, name: str = "") -> Json:
    described = {"operation": operation, "operationParameters": parameters}
    signed = {"engineInfo": _ENGINE, "txnId": name or str(uuid.uuid4())}
    return {"commitInfo": {"timestamp": now_ms(), **described, **signed}}


def commit(
    snapshot: Snapshot, operation: str, parameters: Json, plan: Callable[[Snapshot], Entry | None]
) -> Snapshot:
    """`plan` gives the actions that are right for a version, or None if there is nothing to do.

    It is asked again whenever another writer comes first, so commits take effect as if they had
    run one after the other. Returns the version after the commit, or that which needed none.
    """
    bucket, name = snapshot.bucket, str(uuid.uuid4())
    deadline = None
    while True:
        try:
            if (actions := plan(snapshot)) is None:
                return snapshot
        except NoSuchObject:  # a newer version may no longer need it
            if not (newer := list(snapshot.newer_entries())):
                raise
        else:
            entry = [commit_info(operation, parameters, name), *actions]
            if _write(snapshot, entry):
                return snapshot.followed_by(entry)
            time.sleep(random.uniform(0, _MAX_PAUSE_S) if deadline else 0)
            newer = list(snapshot.newer_entries())
        snapshot = snapshot.followed_by(*newer)
        if any(info.get("txnId") == name for info in of_kind("commitInfo", *newer)):
            return snapshot  # a request that seemed to fail was carried out late
        deadline = deadline or time.monotonic() + MAX_CONTENTION_S
        if time.monotonic() > deadline:
            raise MillweirError(
                f"other writers have changed the table {bucket} before each try to commit, for"
                f" {MAX_CONTENTION_S} s; nothing was written. Run this again when it is quieter"
            )


def sync_others_commits(snapshot: Snapshot) -> None:
    """On a local disk, makes durable the commits that ours builds on.

    delta-rs syncs nothing, and a gap in the log after a power loss would hide all later versions.
    The log's directory is synced too, in case our last run was killed before it did that.
    """
    if not isinstance(bucket := snapshot.bucket, DirectoryBucket):
        return
    keys = [LOG, *(part.key for part in snapshot.checkpoint.parts)]
    for version, entry in enumerate(snapshot.entries, snapshot.checkpoint.version + 1):
        if not any(each.get("engineInfo") == _ENGINE for each in of_kind("commitInfo", entry)):
            files = of_kind("add", entry) + of_kind("cdc", entry)
            keys += [entry_key(version), *(unquote(file["path"]) for file in files)]
    for path in {each for key in keys for each in (Path(key), *Path(key).parents)}:
        with suppress(FileNotFoundError):
            sync(bucket.path / path)


def _write(snapshot: Snapshot, entry: Entry) -> bool:
    bucket = snapshot.bucket
    before = entry_key(snapshot.version) if snapshot.entries else snapshot.checkpoint.parts[0].key
    try:
        if not write_entry(bucket, snapshot.version + 1, entry):
            return False
        # The name of an entry that has expired is free again, but no reader would look there.
        is_followed = bucket.stat(before) is not None
    except BucketError as error:
        raise BucketError(f"{error}; {IN_DOUBT}") from None
    if not is_followed:
        raise MillweirError(
            f"version {snapshot.version} of the table {bucket} expired or was deleted while this"
            " write was building on it; run it again"
        )
    return True
