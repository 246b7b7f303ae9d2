"""Where a stream's batch lies in its topics, as the stream's checkpoint tells its sink."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from millweir.client.ranges import offsets
from millweir.client.ranges.offsets import Offsets
from millweir.pipelines.options import Options
from millweir.tables.staging import load, store, sync

SQL_QUERY = "_sqlQuery"
"""An option that `millweir sql` sets, to what it knows its query by."""
_SQL = "sql:"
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
    """Empty, as `start` is, unless the checkpoint can be read and the stream reads topics."""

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
    """Only a local path can be read. Without one, a sink has the batches' numbers to go by."""

    path: Path | None
    name: str

    @classmethod
    def of(cls, options: Options) -> "Checkpoint":
        place, meaning = options.text("checkpointLocation"), options.text(SQL_QUERY)
        path = None if place is None else Path(place.removeprefix("file:"))
        return cls(path, _SQL + meaning if meaning else options.text("queryName") or "")

    def query(self) -> str | None:
        with suppress(OSError, ValueError):
            if self.path is not None:
                return str(json.loads((self.path / "metadata").read_bytes())["id"])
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
        assert self.path is not None
        file = self.path / "millweir-marks.json"
        if (marked := load(file, _Marked, _VERSION)) is None:
            store(file, marked := _Marked(_VERSION, number))
        return 0 < number <= marked.first_batch

    def sync(self, number: int) -> None:
        """Spark syncs no local checkpoint. If a power loss took a committed batch's offsets, Spark
        would give its number to other records.
        """
        if self.path is None:
            return
        for file in (self.path / "metadata", self.path / "offsets" / str(number)):
            for path in (file, file.with_name(f".{file.name}.crc"), file.parent):
                with suppress(FileNotFoundError):  # it is not on this machine
                    sync(path)

    def _offsets(self, number: int) -> list[offsets.Json]:
        """After two lines of Spark's own, the file has one for each source."""
        assert self.path is not None
        try:
            lines = (self.path / "offsets" / str(number)).read_text().splitlines()[2:]
        except FileNotFoundError:
            return []
        found = []
        for line in lines:
            with suppress(ValueError):  # another kind of source's
                found.append(json.loads(line[line.index("{") :]))
        return [each for each in found if each.keys() >= {"version", "topics"}]
