"""Where a stream's batch lies in its sources, as the stream's checkpoint tells its sink."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

import msgspec

from millweir.buckets.address import is_remote
from millweir.buckets.bucket import Bucket
from millweir.buckets.directory import DirectoryBucket, sync
from millweir.buckets.opening import open_bucket
from millweir.client.ranges import offsets
from millweir.client.ranges.offsets import Offsets
from millweir.pipelines.checkpoints.copy import CHECKPOINT_URL, CheckpointCopy
from millweir.pipelines.checkpoints.place import is_bucket
from millweir.pipelines.credentials import storage_in
from millweir.pipelines.from_table.offset import as_topics
from millweir.pipelines.options import Options
from millweir.tables.versioned import Stored, decoded

SQL_QUERY = "_sqlQuery"
"""An option that `millweir sql` sets, to what it knows its query by."""
_SQL = "sql:"
_MARKS = "millweir-marks.json"
_VERSION = 1


class _Marked(msgspec.Struct):
    version: int
    first_batch: int


@dataclass(frozen=True)
class Position:
    query: str
    """The query's id, which is new with each checkpoint."""
    name: str = ""
    """What the stream is known by beyond its checkpoint, if anything."""
    start: Offsets = field(default_factory=dict)
    end: Offsets = field(default_factory=dict)
    """Empty, as `start` is, unless the checkpoint can be read and the stream reads from us."""

    @property
    def is_sql(self) -> bool:
        return self.name.startswith(_SQL)

    @property
    def way_on(self) -> str:
        """For a stream that seems to be an earlier one without its checkpoint."""
        if self.is_sql:
            return "name the earlier checkpoint with --checkpoint, or write to a new"
        return (
            "go on from the earlier checkpoint; if this is another stream, give it a queryName of"
            " its own; or write to a new"
        )


@dataclass(frozen=True)
class Checkpoint:
    """A local path or a bucket can be read. Otherwise a sink has the batches' numbers to go by."""

    place: Path | Bucket | None
    name: str
    copy: CheckpointCopy | None = None

    @classmethod
    def of(cls, options: Options) -> "Checkpoint":
        place, meaning = options.text("checkpointLocation"), options.text(SQL_QUERY)
        name = _SQL + meaning if meaning else options.text("queryName") or ""
        url = options.text(CHECKPOINT_URL) or place or ""
        storage = storage_in(options, url)
        bucket = open_bucket(url, "checkpointLocation", storage) if is_bucket(url) else None
        if place is None or is_remote(place):
            return cls(bucket, name)
        path = Path(place.removeprefix("file:"))
        return cls(path, name, CheckpointCopy(path, bucket) if bucket else None)

    def query(self) -> str | None:
        with suppress(ValueError):
            return str(json.loads(self._read("metadata"))["id"])
        return None

    def position(self, query: str, number: int) -> Position:
        if self.query() != query:
            return Position(query, self.name)
        start: Offsets = {}
        end: Offsets = {}
        for each in self._offsets(number - 1):
            start |= offsets.decode(each)
        for each in self._offsets(number):
            start |= offsets.decode_jumps(each)
            end |= offsets.decode(each)
        return Position(query, self.name, start, end)

    def follows_unmarked_batches(self, number: int) -> bool:
        """Whether all before this batch are release 0.1's, which left no mark in a Delta table
        unless it wrote a row. The first call notes where the marked batches begin.
        """
        if (marked := self.note(_MARKS, _Marked, _VERSION)) is None:
            self.put_note(_MARKS, marked := _Marked(_VERSION, number))
        return 0 < number <= marked.first_batch

    def note(self, name: str, kind: type[Stored], newest: int) -> Stored | None:
        """Notes are files of our own in the checkpoint."""
        found = self._notes.get(name)
        return decoded(found.data, kind, newest, f"{self._notes}/{name}") if found else None

    def put_note(self, name: str, note: msgspec.Struct) -> None:
        self._notes.put(name, msgspec.json.encode(note))

    def notes(self, prefix: str) -> Iterator[str]:
        keys = (each.key for each in self._notes.list(after=prefix))
        return (
            key for key in takewhile(lambda key: key.startswith(prefix), keys) if ".json" in key
        )

    def sync(self, number: int) -> None:
        """Spark syncs no local checkpoint. If a power loss took a committed batch's offsets, Spark
        would give its number to other records.
        """
        if self.copy:
            self.copy.save()
        elif isinstance(self.place, Path):
            for file in (self.place / "metadata", self.place / "offsets" / str(number)):
                for path in (file, file.with_name(f".{file.name}.crc"), file.parent):
                    with suppress(FileNotFoundError):  # it is not on this machine
                        sync(path)

    @property
    def _notes(self) -> Bucket:
        assert self.place is not None
        if self.copy:
            return self.copy.bucket
        return DirectoryBucket(self.place) if isinstance(self.place, Path) else self.place

    def _read(self, name: str) -> bytes:
        if isinstance(self.place, Path):
            with suppress(OSError):
                return (self.place / name).read_bytes()
        elif self.place and (found := self.place.get(name)):
            return found.data
        return b""

    def _offsets(self, number: int) -> list[offsets.Json]:
        """After two lines of Spark's own, the file has one for each source."""
        found = []
        for line in self._read(f"offsets/{number}").decode().splitlines()[2:]:
            with suppress(ValueError):  # another kind of source's
                found.append(as_topics(json.loads(line[line.index("{") :])))
        return [each for each in found if each.keys() >= {"version", "topics"}]
