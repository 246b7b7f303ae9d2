"""Each writer's last batch in a Delta table.

The only lasting place for it in Delta's log is an application transaction, which holds one number.
So a commit sets two: the batch's number, and a hash of its position. The position itself is written
first, to an object named by both. If two drivers write one batch, the log thus names the winner's.
"""

import hashlib
import re

import msgspec

from millweir.buckets.bucket import Bucket
from millweir.tables.delta.files import plain, written_by
from millweir.tables.delta.log import HOME, Entry, Snapshot, of_kind
from millweir.tables.sink import Batch, Mark, OutOfStep
from millweir.tables.upkeep import now_ms
from millweir.tables.versioned import decoded

_POSITIONS = f"{HOME}/marks"
_NAME = re.compile(rf"{_POSITIONS}/(?P<writer>.+)_(?P<number>\d+)_\d+\.json")
_HASH_OF = "millweir-position/"
_VERSION = 1


class _Position(msgspec.Struct):
    version: int
    position: str


def writers(snapshot: Snapshot) -> set[str]:
    names = snapshot.transactions
    return {name.removeprefix(_HASH_OF) for name in names if name.startswith(_HASH_OF)}


def mark_of(snapshot: Snapshot, writer: str) -> Mark | None:
    if (number := snapshot.transactions.get(writer)) is None:
        return None
    if (digest := snapshot.transactions.get(_HASH_OF + writer)) is None:  # release 0.1 wrote it
        return Mark(number, counts_empty_batches=False)
    key = _key(writer, number, digest)
    if not digest or (found := snapshot.bucket.get(key)) is None:
        return Mark(number)
    return Mark(
        number, decoded(found.data, _Position, _VERSION, f"{snapshot.bucket}/{key}").position
    )


def prepare(bucket: Bucket, batch: Batch) -> Entry:
    """Stores the position, and returns the actions that make the batch its writer's last."""
    if batch.number is None:
        return []
    digest = 0
    if batch.position:
        digest = int.from_bytes(hashlib.sha256(batch.position.encode()).digest()[:7]) + 1
        position = msgspec.json.encode(_Position(_VERSION, batch.position))
        bucket.put(_key(batch.writer, batch.number, digest), position)
    numbers = {batch.writer: batch.number, _HASH_OF + batch.writer: digest}
    return [
        {"txn": {"appId": name, "version": number, "lastUpdated": now_ms()}}
        for name, number in numbers.items()
    ]


def forget_old_positions(snapshot: Snapshot) -> None:
    """Deletes all but each writer's last two, one of which a reader may be about to open."""
    last = {plain(name): snapshot.transactions.get(name, 0) for name in writers(snapshot)}
    names = filter(None, (_NAME.fullmatch(each.key) for each in snapshot.bucket.list(_POSITIONS)))
    old = [name[0] for name in names if int(name["number"]) < last.get(name["writer"], 0) - 1]
    snapshot.bucket.delete(old)


def require_not_restored(snapshot: Snapshot, writer: str) -> None:
    """Raises if RESTORE has taken back the writer's last batch, since it leaves the mark."""
    if (number := snapshot.transactions.get(writer)) is None:
        return
    restored_to = None
    for version, entry in snapshot.history():
        if restored_to is not None and version > restored_to >= 0 and not _is_by(entry, writer):
            continue  # it was undone, even if it is a RESTORE itself
        if _is_by(entry, writer):
            if restored_to is None or restored_to >= version:
                return
            break
        for info in of_kind("commitInfo", entry):
            if info.get("operation") == "RESTORE":
                restored_to = int(info.get("operationParameters", {}).get("version") or -1)
    if restored_to is not None:
        raise OutOfStep(
            snapshot.bucket, f"was restored to a version before this job's batch {number}"
        )


def has_others_rows(snapshot: Snapshot, writer: str) -> bool:
    """Whether anybody has added rows since this writer's last commit, or before its first."""
    if writer not in snapshot.transactions:
        return bool(snapshot.files)
    for _, entry in snapshot.history():
        if _is_by(entry, writer):
            return False
        if any(file.get("dataChange") for file in of_kind("add", entry)):
            return bool(snapshot.files)
    # The log no longer goes back that far, so only the files' names tell.
    names = (written_by(file["path"]) for file in snapshot.files)
    return not all(name and name[0] == plain(writer) for name in names)


def _key(writer: str, number: int, digest: int) -> str:
    return f"{_POSITIONS}/{plain(writer)}_{number}_{digest}.json"


def _is_by(entry: Entry, writer: str) -> bool:
    return any(each["appId"] == writer for each in of_kind("txn", entry))
