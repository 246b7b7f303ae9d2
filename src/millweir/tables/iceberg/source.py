"""Reads an Iceberg table back: all of a snapshot, or the files that later snapshots appended."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.types import NestedField

from millweir.failure import MillweirError
from millweir.tables.address import TableAddress
from millweir.tables.columns import Columns
from millweir.tables.iceberg.catalog import CatalogEntry
from millweir.tables.iceberg.columns import arrow_schema
from millweir.tables.iceberg.history import history_files
from millweir.tables.iceberg.rows import Rows
from millweir.tables.iceberg.scan import Contents, LiveFile, Statistics, added_by
from millweir.tables.iceberg.state import State, sequence_of, summary_of
from millweir.tables.pruning import may_meet, named_in
from millweir.tables.source import RowsChanged
from millweir.tables.versioned import decoded

_VERSION = 1
_CLOCK_SKEW_MS = 60_000


class _Position(msgspec.Struct):
    version: int
    table: str
    """Its UUID."""
    schema: int
    snapshot: int | None = None
    sequence: int = 0
    time_ms: int = 0


@dataclass(frozen=True)
class Part:
    rows: Rows
    fields: dict[str, NestedField] = field(repr=False)
    """Under earlier names too, so that a stream goes on reading a column that was renamed."""


class IcebergSource:
    def __init__(self, address: TableAddress) -> None:
        self._entry = CatalogEntry(address)

    def now(self) -> str:
        table = self._entry.existing()
        at = _Position(_VERSION, str(table.metadata.table_uuid), table.metadata.current_schema_id)
        if now := table.current:
            at.snapshot, at.sequence, at.time_ms = (
                now.snapshot_id,
                sequence_of(now),
                now.timestamp_ms,
            )
        return msgspec.json.encode(at).decode()

    def columns(self, at: str) -> pa.Schema:
        table = self._entry.existing()
        return arrow_schema(_schema(table, _position(table, at)))

    def parts(self, at: str, where: pc.Expression | None = None) -> list[Part]:
        table = self._entry.existing()
        position = _position(table, at)
        known = _known(table, position.time_ms)
        snapshot = next(filter(None, (each.get(position.snapshot) for each in known)), None)
        if snapshot is None and position.snapshot is not None:
            raise _expired(table)
        files, schema = Contents(table, snapshot).files(), _schema(table, position)
        if where is not None:
            columns = arrow_schema(schema)
            statistics = Statistics(table, schema, named_in(where, columns))
            bounds = [statistics.bounds(file.data) for file in files]
            files = [files[number] for number in may_meet(bounds, columns, where)]
        return _parts(table, schema, files)

    def added(self, after: str, until: str, *, skip_changes: bool = False) -> list[Part]:
        table = self._entry.existing()
        start, end = _position(table, after), _position(table, until)
        schema, parts = _schema(table, end), []
        for snapshot in _between(table, start, end):
            operation = summary_of(snapshot).get("operation", "append")
            if operation == "append":
                own = sorted(added_by(table, snapshot), key=lambda file: file.file_path)
                parts += _parts(table, schema, list(map(LiveFile, own)), snapshot.schema_id)
            elif operation != "replace" and not skip_changes:
                raise RowsChanged(
                    f"snapshot {snapshot.snapshot_id} of the table {table} changed or removed rows"
                )
        return parts

    def read(self, part: Part, columns: pa.Schema) -> Iterator[pa.RecordBatch]:
        names = [name for name in columns.names if name in part.fields]
        fields = [part.fields[name] for name in names] or list(islice(part.fields.values(), 1))
        for rows in part.rows.read(fields):
            if columns.names:
                rows = Columns(columns, {}).of_new(rows.rename_columns(names) if names else rows)
            yield from rows.select(columns.names).to_batches()

    def size(self, part: Part) -> int:
        return part.rows.file.data.file_size_in_bytes


def _position(table: State, text: str) -> _Position:
    position = decoded(text, _Position, _VERSION, f"the position in the table {table}")
    if position.table != str(table.metadata.table_uuid):
        raise MillweirError(
            f"the table {table} is not the one that was read so far: it was made anew, or the"
            " checkpoint is another table's; start over with a new checkpoint"
        )
    return position


def _schema(table: State, position: _Position) -> Schema:
    return table.metadata.schema_by_id(position.schema) or table.metadata.schema()


def _parts(
    table: State, schema: Schema, files: list[LiveFile], written_with: int | None = None
) -> list[Part]:
    """`written_with` is the id of the schema under which a commit added these files."""
    by_id = {each.field_id: each for each in schema.fields}
    schemas = sorted(table.metadata.schemas, key=lambda each: each.schema_id)
    named = (each for one in (*schemas, schema) for each in one.fields)
    fields = {each.name: by_id.get(each.field_id, each) for each in named}
    # A column that was rewritten in a wider type since has a new id, which these files lack.
    then = (each for one in schemas if one.schema_id == written_with for each in one.fields)
    fields |= {each.name: each for each in then if each.field_id not in by_id}
    return [Part(Rows.of(table, file), fields) for file in files]


def _known(table: State, since_ms: int) -> Iterator[dict[int | None, Snapshot]]:
    """The snapshots by id: the listed ones first, then with one more history file each time."""
    known: dict[int | None, Snapshot] = {s.snapshot_id: s for s in table.metadata.snapshots}
    yield known
    for file in history_files(table, since_ms - _CLOCK_SKEW_MS):
        for snapshot in file.read(table).snapshots:
            # Some catalogs forget a snapshot's parent when that expires.
            if snapshot.parent_snapshot_id or snapshot.snapshot_id not in known:
                known[snapshot.snapshot_id] = snapshot
        yield known


def _between(table: State, start: _Position, end: _Position) -> list[Snapshot]:
    """The snapshots after `start`, up to `end`, oldest first."""
    if start.snapshot == end.snapshot:
        return []
    for known in _known(table, start.time_ms):
        found, snapshot = [], known.get(end.snapshot)
        while snapshot is not None and sequence_of(snapshot) >= start.sequence:
            found.append(snapshot)
            if _follows(snapshot, start, known):
                return found[::-1]
            snapshot = known.get(snapshot.parent_snapshot_id)
        if snapshot is not None or end.snapshot is None or end.sequence < start.sequence:
            break
    else:
        if start.snapshot not in known:
            raise _expired(table)
    raise MillweirError(
        f"the table {table} was rolled back or replaced since it was last read, so rows that were"
        " read are no longer in it; start over with a new checkpoint"
    )


def _follows(snapshot: Snapshot, start: _Position, known: dict[int | None, Snapshot]) -> bool:
    """Whether the snapshot comes directly after `start`, even if its parent was forgotten."""
    if snapshot.parent_snapshot_id is not None:
        return snapshot.parent_snapshot_id == start.snapshot
    if sequence_of(snapshot):
        return start.snapshot not in known and sequence_of(snapshot) == start.sequence + 1
    summary = summary_of(snapshot)  # Format version 1 has no sequence numbers.
    is_first = summary.get("total-data-files") == summary.get("added-data-files")
    return start.snapshot is None and is_first


def _expired(table: State) -> MillweirError:
    return MillweirError(
        f"the snapshots of the table {table} that are to be read next have expired; start over with"
        " a new checkpoint, and keep its snapshots for longer than its readers pause"
    )
