"""Snapshots that the table's metadata no longer lists, and whose files are still there.

Every commit writes the whole list of snapshots, so a stream cannot keep a week of them in it. Older
ones go to history files: table metadata like any other, which every engine can open by its path.
A history file's current snapshot is the oldest that stayed listed, so the files link up.
"""

import uuid
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyiceberg.serializers import FromInputFile, ToOutputFile
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot

from millweir.tables.iceberg.state import State, sequence_of

_SUFFIX = ".metadata.json"


class HistoryFile(NamedTuple):
    location: str
    replaced_ms: int
    """When the last of its states was replaced."""

    def read(self, table: State) -> TableMetadata:
        return FromInputFile.table_metadata(table.io.new_input(self.location))


def history_files(table: State, since_ms: int = 0) -> Iterator[HistoryFile]:
    """Oldest first."""
    start, after = _name(table, 0, 0)[:19], _name(table, since_ms, 0)[19:]
    for each in table.io.listed(table.paths.metadata_path, start, after):
        if each.key.endswith(_SUFFIX):
            name = each.key.removesuffix(_SUFFIX).rpartition("/")[2]
            yield HistoryFile(each.key, int(uuid.UUID(name).hex[16:28], 16))


def write_history(table: State, leaving: Sequence[Snapshot], oldest_kept: Snapshot) -> None:
    """Stores the snapshots that are about to leave the table's metadata."""
    snapshots = [*leaving, oldest_kept]
    ids = {each.snapshot_id for each in snapshots}
    metadata = table.metadata.model_copy(
        update={
            "snapshots": snapshots,
            "current_snapshot_id": oldest_kept.snapshot_id,
            "snapshot_log": [e for e in table.metadata.snapshot_log if e.snapshot_id in ids],
            "refs": {},
            "metadata_log": [],
            "statistics": [e for e in table.metadata.statistics if e.snapshot_id in ids],
            "partition_statistics": [],
        }
    )
    name = _name(table, max(each.timestamp_ms for each in snapshots), sequence_of(oldest_kept))
    output = table.io.new_output(table.paths.new_metadata_location(name + _SUFFIX))
    ToOutputFile.table_metadata(metadata, output)


def _name(table: State, time_ms: int, sequence: int) -> str:
    """A history file's name, which sorts by time. It is a UUID in form, as some stores demand."""
    return str(uuid.UUID(f"00000000{table.tag}{max(0, time_ms):012x}{sequence % 2**16:04x}"))
