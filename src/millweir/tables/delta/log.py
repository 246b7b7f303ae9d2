"""A Delta table's log, as Delta's protocol lays it out: entries, checkpoints and a version's state.

Version N exists once `_delta_log/N.json` does. That is written on the condition that it is missing,
and never changes, so of two writers one wins and the other reads what it did.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import count, takewhile
from typing import Any, TypeAlias

import msgspec
import pyarrow as pa

from millweir.buckets.bucket import Bucket, Listed
from millweir.failure import MillweirError
from millweir.tables.data_files import StoredFile, in_parallel
from millweir.tables.versioned import decoded

LOG = "_delta_log"
HOME = "_millweir"
LAST_CHECKPOINT = f"{LOG}/_last_checkpoint"
_HEAD = f"{HOME}/head.json"
_HEAD_VERSION = 1
_HEAD_KINDS = ("protocol", "metaData", "txn")
_NAME = re.compile(
    rf"{LOG}/(?P<version>\d{{20}})\."
    r"(?:(?P<entry>json)|checkpoint(?:\.\d{10}\.(?P<parts>\d{10})|\.[0-9a-f-]{36})?\.(?:parquet|json))"
)
_NUMBERED = re.compile(rf"{LOG}/\d{{20}}\.")
_CHECKPOINTS_APART = 200  # at most, as a rule; a wrong guess costs one more listing
_MAX_READ_AHEAD = 256

Json = dict[str, Any]
Entry = list[Json]
"""Actions, each an object with one key: its kind."""
_Piece: TypeAlias = Entry | pa.RecordBatch


class HistoryGone(MillweirError):
    def __init__(self, table: Bucket, version: int) -> None:
        super().__init__(
            f"the log of the table {table} lacks version {version}: it has expired, or the table"
            " was put back to an older state or is damaged"
        )


def entry_key(version: int) -> str:
    return f"{LOG}/{version:020}.json"


def read_entry(bucket: Bucket, version: int) -> Entry | None:
    return _json_lines(bucket, entry_key(version))


def read_entries(bucket: Bucket, versions: range) -> list[Entry]:
    def read(version: int) -> Entry:
        if (entry := read_entry(bucket, version)) is None:
            raise HistoryGone(bucket, version)
        return entry

    return in_parallel(read, versions)


def write_entry(bucket: Bucket, version: int, entry: Entry) -> bool:
    """False if the version is taken, which may be by an earlier try of this very write."""
    return bucket.swap(entry_key(version), encoded(entry), None) is not None


def encoded(entry: Entry) -> bytes:
    return msgspec.json.Encoder().encode_lines(entry)


def of_kind(kind: str, *entries: Entry) -> list[Json]:
    return [action[kind] for entry in entries for action in entry if action.get(kind)]


class _Head(msgspec.Struct):
    """A checkpoint's actions other than those for files, so that an append need not read it."""

    version: int
    checkpoint: list[Listed] = []
    actions: Entry = []


class Checkpoint:
    """The state at a version, in one object or several. Version -1 is that before the table."""

    def __init__(self, bucket: Bucket, version: int = -1, parts: Sequence[Listed] = ()) -> None:
        self.version = version
        self.parts = list(parts)
        self._bucket = bucket
        self._earlier: list[Entry | None] = []

    @cached_property
    def head(self) -> Entry:
        if self.parts and (found := self._bucket.get(_HEAD)):
            head = decoded(found.data, _Head, _HEAD_VERSION, f"{self._bucket}/{_HEAD}")
            if head.checkpoint == self.parts:
                return head.actions
        pieces = self._read(self.parts, _HEAD_KINDS)
        return [{kind: each} for kind in _HEAD_KINDS for each in _among(pieces, kind)]

    @cached_property
    def files(self) -> list[Json]:
        return _among(self._of_files[0], "add")

    @cached_property
    def tombstones(self) -> list[Json]:
        return _among(self._of_files[0], "remove")

    @property
    def objects(self) -> list[Listed]:
        return self.parts + self._of_files[1]

    @cached_property
    def _of_files(self) -> tuple[list[_Piece], list[Listed]]:
        pieces = self._read(self.parts, ("add", "remove", "sidecar"))
        sidecars = [
            Listed(f"{LOG}/_sidecars/{each['path'].rpartition('/')[2]}", each["sizeInBytes"], 0)
            for each in _among(pieces, "sidecar")
        ]
        return pieces + self._read(sidecars, ("add", "remove")), sidecars

    def history(self) -> Iterator[tuple[int, Entry]]:
        """The log's entries, from its version back. They are cached for a commit's next try.

        A writer that was away long reads many, so all but the first are cut to who wrote them, and
        whether they added rows.
        """
        for back, version in enumerate(range(self.version, -1, -1)):
            if back == len(self._earlier):
                more = range(version, -1, -1)[: min(back + 2, _MAX_READ_AHEAD)]
                read = in_parallel(partial(read_entry, self._bucket), more)
                self._earlier += (
                    _outline(entry) if entry and number < self.version else entry
                    for number, entry in zip(more, read, strict=True)
                )
            if (entry := self._earlier[back]) is None:
                return
            yield version, entry

    def keep_head(self, actions: Entry) -> None:
        self._bucket.put(_HEAD, msgspec.json.encode(_Head(_HEAD_VERSION, self.parts, actions)))

    def _read(self, parts: Iterable[Listed], kinds: Sequence[str]) -> list[_Piece]:
        pieces: list[_Piece] = []
        for part in parts:
            if not part.key.endswith(".json"):
                pieces += StoredFile(self._bucket, part.key, part.size).batches(kinds)
            elif (lines := _json_lines(self._bucket, part.key)) is not None:
                pieces.append(lines)
            else:
                raise HistoryGone(self._bucket, self.version)
        return pieces


def _outline(entry: Entry) -> Entry:
    adds_rows = any(file.get("dataChange") for file in of_kind("add", entry))
    kept = [action for action in entry if "txn" in action or "commitInfo" in action]
    return [*kept, {"add": {"dataChange": adds_rows}}]


def _among(pieces: list[_Piece], kind: str) -> list[Json]:
    found = []
    for piece in pieces:
        if isinstance(piece, list):
            found += of_kind(kind, piece)
        elif kind in piece.column_names:
            found += piece[kind].drop_null().to_pylist(maps_as_pydicts="strict")
    return found


class Snapshot:
    """The table at one version. Its list of files is read only if it is asked for."""

    def __init__(
        self, bucket: Bucket, checkpoint: Checkpoint, entries: list[Entry], since_ms: int | None
    ) -> None:
        self.bucket = bucket
        self.checkpoint = checkpoint
        self.entries = entries
        """Those after the checkpoint."""
        self.since_ms = since_ms
        """When the first of them was written, if that is known."""
        self.version = checkpoint.version + len(entries)
        log = (checkpoint.head, *entries)
        if not (of_kind("protocol", *log) and of_kind("metaData", *log)):
            raise MillweirError(f"the log of the table {bucket} is damaged: it names no columns")
        self.protocol = of_kind("protocol", *log)[-1]
        self.metadata = of_kind("metaData", *log)[-1]
        self.properties: dict[str, str] = self.metadata.get("configuration") or {}
        self.transactions = {each["appId"]: each["version"] for each in of_kind("txn", *log)}

    @property
    def head(self) -> Entry:
        numbers = [{"txn": {"appId": n, "version": v}} for n, v in self.transactions.items()]
        return [{"protocol": self.protocol}, {"metaData": self.metadata}, *numbers]

    @cached_property
    def files(self) -> list[Json]:
        """The `add` action of each live file."""
        return self._replayed("add", self.checkpoint.files)

    @cached_property
    def tombstones(self) -> list[Json]:
        """The `remove` action of each file that older versions may need."""
        return self._replayed("remove", self.checkpoint.tombstones)

    def _replayed(self, wanted: str, saved: list[Json]) -> list[Json]:
        """Each file's last action, where it is of this kind."""
        last: dict[object, Json | None] = {identity(file): file for file in saved}
        for entry in self.entries:
            for kind in ("remove", "add"):
                for file in of_kind(kind, entry):
                    last[identity(file)] = file if kind == wanted else None
        return list(filter(None, last.values()))

    def followed_by(self, *entries: Entry) -> "Snapshot":
        return Snapshot(self.bucket, self.checkpoint, [*self.entries, *entries], self.since_ms)

    def newer_entries(self) -> Iterator[Entry]:
        for version in count(self.version + 1):
            if (entry := read_entry(self.bucket, version)) is None:
                return
            yield entry

    def history(self) -> Iterator[tuple[int, Entry]]:
        """From this version back, as far as the log goes."""
        yield from zip(count(self.version, -1), reversed(self.entries))
        yield from self.checkpoint.history()


def identity(file: Json) -> tuple[object, ...]:
    """A file with another deletion vector is another file to Delta."""
    vector = file.get("deletionVector") or {}
    return file["path"], vector.get("pathOrInlineDv"), vector.get("offset")


def load(bucket: Bucket, version: int | None = None) -> Snapshot | None:
    """The latest version, or the one given. None if there is no table."""
    start = _last_checkpoint(bucket)
    if version is not None and version < start:
        start = max(0, version - _CHECKPOINTS_APART)
    checkpoint, written = _sorted(bucket, bucket.list(LOG, f"{LOG}/{start:020}"), version)
    if start and not checkpoint.parts:
        checkpoint, written = _sorted(bucket, bucket.list(LOG), version)
    latest = max([checkpoint.version, *written]) if version is None else version
    if latest < 0:
        return None
    versions = range(checkpoint.version + 1, latest + 1)
    if (lacking := next((each for each in versions if each not in written), None)) is not None:
        raise HistoryGone(bucket, lacking if version is None else version)
    return Snapshot(bucket, checkpoint, read_entries(bucket, versions), written.get(versions.start))


def expire(bucket: Bucket, until_ms: int) -> None:
    """Deletes the log before the last checkpoint that was written by then."""
    numbered = (each for each in bucket.list(LOG) if _NUMBERED.match(each.key))
    old = list(takewhile(lambda each: each.modified_ms <= until_ms, numbered))
    if (checkpoint := _sorted(bucket, old)[0]).parts:
        bucket.delete(each.key for each in old if each.key < f"{LOG}/{checkpoint.version:020}")


def _last_checkpoint(bucket: Bucket) -> int:
    """Only a hint of where to start listing, so one that is damaged does no harm."""
    found = bucket.get(LAST_CHECKPOINT)
    try:
        return int(json.loads(found.data)["version"]) if found else 0
    except (ValueError, KeyError, TypeError):
        return 0


def _sorted(
    bucket: Bucket, listed: Iterable[Listed], end: int | None = None
) -> tuple[Checkpoint, dict[int, int]]:
    """The last whole checkpoint up to a version, and when each entry was written."""
    checkpoint, written = Checkpoint(bucket), {}
    parts: dict[tuple[int, int], list[Listed]] = {}
    for each in listed:
        if (name := _NAME.fullmatch(each.key)) is None:
            continue
        if end is not None and int(name["version"]) > end:
            break
        version, wanted = int(name["version"]), int(name["parts"] or 1)
        if name["entry"]:
            written[version] = each.modified_ms
        elif each.size:  # an empty one is what a power loss left of it
            (found := parts.setdefault((version, wanted), [])).append(each)
            if len(found) == wanted:
                checkpoint = Checkpoint(bucket, version, found)
    return checkpoint, written


def _json_lines(bucket: Bucket, key: str) -> Entry | None:
    if (found := bucket.get(key)) is None:
        return None
    try:
        return msgspec.json.Decoder(Json).decode_lines(found.data)
    except msgspec.DecodeError as error:
        raise MillweirError(f"{bucket}/{key} is damaged: {error}") from None
