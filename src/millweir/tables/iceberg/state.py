"""An Iceberg table as its catalog gave it at one moment."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from pyiceberg.table import Table
from pyiceberg.table.locations import LocationProvider, SimpleLocationProvider
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.utils.properties import property_as_bool

from millweir.tables.iceberg.file_io import BucketIO

DELETES_OLD_METADATA = "write.metadata.delete-after-commit.enabled"


@dataclass(frozen=True, repr=False)
class State:
    """A table as it was when it was loaded."""

    name: str
    metadata: TableMetadata
    io: BucketIO
    loaded: Table

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def lineage(self) -> list[Snapshot]:
        """The current snapshot and those of its ancestors that are listed, newest first."""
        return self.ancestors(self.metadata.current_snapshot_id)

    def ancestors(self, snapshot_id: int | None) -> list[Snapshot]:
        """pyiceberg's own searches the whole list for each parent, and a list may be long."""
        by_id: dict[int | None, Snapshot] = {s.snapshot_id: s for s in self.metadata.snapshots}
        found = []
        while snapshot := by_id.get(snapshot_id):
            found.append(snapshot)
            snapshot_id = snapshot.parent_snapshot_id
        return found

    @property
    def current(self) -> Snapshot | None:
        return self.metadata.current_snapshot()

    @property
    def sequence(self) -> int:
        """The last sequence number that it gave a snapshot. Format version 1 has none."""
        return getattr(self.metadata, "last_sequence_number", 0)

    @property
    def paths(self) -> LocationProvider:
        return SimpleLocationProvider(self.metadata.location, self.metadata.properties)

    @property
    def tag(self) -> str:
        """The end of the table's UUID, which marks our files' names.

        A renamed table keeps its location, so a new table of the old name shares that.
        """
        return self.metadata.table_uuid.hex[-8:]

    @property
    def deletes_old_metadata(self) -> bool:
        return property_as_bool(self.metadata.properties, DELETES_OLD_METADATA, False)

    def snapshots_after(self, sequence: int) -> list[Snapshot] | None:
        """Those with a higher sequence number, on any branch. None if some have expired."""
        later = [each for each in self.metadata.snapshots if sequence_of(each) > sequence]
        return later if len(later) == self.sequence - sequence else None


def sequence_of(snapshot: Snapshot) -> int:
    return snapshot.sequence_number or 0


def summary_of(snapshot: Snapshot) -> Mapping[str, str]:
    if snapshot.summary is None:
        return {}
    return {"operation": snapshot.summary.operation.value, **snapshot.summary.additional_properties}
