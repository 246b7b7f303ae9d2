"""Reads a Delta table, whoever wrote it: a version's rows, or those that later versions added."""

import hashlib
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from millweir.buckets.bucket import NoSuchObject
from millweir.failure import MillweirError
from millweir.tables.address import TableAddress
from millweir.tables.delta import files, library
from millweir.tables.delta.layout import Layout
from millweir.tables.delta.log import (
    Entry,
    HistoryGone,
    Snapshot,
    identity,
    load,
    of_kind,
    read_entries,
    read_entry,
)
from millweir.tables.delta.protocol import require_readable
from millweir.tables.delta.statistics import pruned
from millweir.tables.source import RowsChanged
from millweir.tables.versioned import decoded

_VERSION = 1
_WAY_OUT = "read it from the start, with a new checkpoint"


class _Position(msgspec.Struct):
    version: int
    table: str
    at: int
    entry: str
    """A hash of that version's log entry, which a table that was put back writes anew."""


class DeltaPart(NamedTuple):
    part: files.Part
    lost: frozenset[str] = frozenset()
    """Columns that the table has just dropped or renamed, and that a reader may still ask for."""


class DeltaSource:
    def __init__(self, address: TableAddress) -> None:
        self._bucket = address.bucket()
        library.require_plain_path(self._bucket)

    def now(self) -> str:
        if (snapshot := load(self._bucket)) is None:
            raise MillweirError(f"there is no Delta table at {self._bucket}: it has no _delta_log")
        require_readable(snapshot)
        position = _Position(_VERSION, snapshot.metadata["id"], snapshot.version, _hash(snapshot))
        return msgspec.json.encode(position).decode()

    def columns(self, at: str) -> pa.Schema:
        return Layout(self._snapshot(at).metadata).columns

    def parts(self, at: str, where: pc.Expression | None = None) -> list[DeltaPart]:
        snapshot = self._snapshot(at)
        layout = Layout(snapshot.metadata)
        live = sorted(snapshot.files, key=lambda file: (file["modificationTime"], file["path"]))
        wanted = live if where is None else pruned(live, layout, where)
        return list(map(DeltaPart, files.parts_at(snapshot, wanted, layout)))

    def added(self, after: str, until: str, *, skip_changes: bool = False) -> list[DeltaPart]:
        start, last = self._position(after), self._snapshot(until)
        earlier = read_entry(self._bucket, start.at)  # it may have expired, and is not needed
        self._require_same(start, last, _hash_of(earlier) if earlier else start.entry)
        try:
            entries = read_entries(self._bucket, range(start.at + 1, last.version + 1))
            is_altered = bool(of_kind("metaData", *entries))
            layout = Layout((self._load(start.at) if is_altered else last).metadata)
        except HistoryGone as error:
            raise MillweirError(f"{error}; {_WAY_OUT}") from None
        names, found = set(layout.fields), []
        for version, (before, entry) in enumerate(
            pairwise([earlier or [], *entries]), start.at + 1
        ):
            for metadata in of_kind("metaData", entry):
                layout = Layout(metadata)
            if any(file.get("dataChange", True) for file in of_kind("remove", entry)):
                if skip_changes:
                    continue
                operation = "".join(i.get("operation", "") for i in of_kind("commitInfo", entry))
                raise RowsChanged(
                    f"version {version} of the table {self._bucket} ({operation or 'a commit'})"
                    " changed or removed rows"
                )
            new = [file for file in of_kind("add", entry) if file.get("dataChange", True)]
            again = set(map(identity, of_kind("add", before)))  # by delta-rs, after a lost reply
            new = [file for file in new if identity(file) not in again]
            has_vectors = any(file.get("deletionVector") for file in new)
            parts = files.parts_at(self._load(version) if has_vectors else last, new, layout)
            found += [DeltaPart(part, frozenset(names - set(layout.fields))) for part in parts]
        return found

    def read(self, part: DeltaPart, columns: pa.Schema) -> Iterator[pa.RecordBatch]:
        if lost := sorted(part.lost.intersection(columns.names)):
            raise MillweirError(
                f"the table {self._bucket} no longer has the column {lost[0]}; start the reader"
                " again, without it"
            )
        try:
            for rows in files.read(self._bucket, part.part, columns):
                yield from rows.to_batches()
        except NoSuchObject as error:
            raise MillweirError(
                f"{error}; the version that is being read has expired, so {_WAY_OUT}"
            ) from None

    def size(self, part: DeltaPart) -> int:
        return int(part.part.file["size"])

    def _position(self, text: str) -> _Position:
        return decoded(text, _Position, _VERSION, f"the position in the table {self._bucket}")

    def _load(self, version: int) -> Snapshot:
        snapshot = load(self._bucket, version)
        assert snapshot is not None, "a version that is asked for is there, or has expired"
        require_readable(snapshot)
        return snapshot

    def _snapshot(self, at: str) -> Snapshot:
        position = self._position(at)
        try:
            snapshot = self._load(position.at)
        except HistoryGone as error:
            raise MillweirError(f"{error}; {_WAY_OUT}") from None
        self._require_same(position, snapshot, _hash(snapshot) or position.entry)
        return snapshot

    def _require_same(self, position: _Position, snapshot: Snapshot, entry: str) -> None:
        if position.table != snapshot.metadata["id"]:
            cause = "is another than the one that was read before: it was made anew"
        elif position.at > snapshot.version or position.entry not in ("", entry):
            cause = f"was put back to a state before version {position.at}, which was read"
        else:
            return
        raise MillweirError(f"the table {self._bucket} {cause}; {_WAY_OUT}")


def _hash(snapshot: Snapshot) -> str:
    """Empty if only a checkpoint is left of the version."""
    return next((_hash_of(entry) for _, entry in snapshot.history()), "")


def _hash_of(entry: Entry) -> str:
    return hashlib.sha256(msgspec.json.encode(entry)).hexdigest()[:16]
