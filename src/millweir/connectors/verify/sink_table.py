"""A sink's table at one moment, together with the position that its rows stand for."""

from __future__ import annotations

import os
import resource
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from millweir.connectors import ledger
from millweir.connectors.sinks.position import SinkPosition, positions_in
from millweir.connectors.sinks.settings import SinkSettings
from millweir.connectors.sinks.target import Target
from millweir.connectors.verify import batches, kinds
from millweir.connectors.verify.batches import Again, Batch
from millweir.connectors.verify.kinds import Kind
from millweir.failure import MillweirError
from millweir.tables.kinds import kind_of
from millweir.tables.sink import Mark, missing


class Contents(NamedTuple):
    columns: dict[str, Kind]
    read: Callable[[], Iterator[Batch]]


class SinkTable:
    def __init__(self, name: str, sink: SinkSettings, directory: Path, tail: ledger.Tail) -> None:
        self.target = Target(sink, directory)
        self._name = name
        self._tail = tail
        self._into, self._table = sink.destination(directory)
        self._marks: dict[str, Mark] = {}

    @property
    def has_other_writers(self) -> bool:
        return len(self._marks) > 1

    def position(self) -> SinkPosition | None:
        """None until the sink has one of this release's."""
        self._tail.poll()
        stored = self._tail.get(f"{ledger.POSITION}{self._name}/table", SinkPosition)
        self._marks = self.target.table().marks("")  # a writer's own would refuse damaged rows
        found = positions_in(self._marks).values()
        own = next((each for each in found if stored and each.writer == stored.writer), None)
        own = own or next((each for each in found if each.name == self._name), None)
        if own is not None:  # the ledger's is further where records have changed no row
            is_same = stored is not None and stored.commit == own.commit
            return replace(stored, layout=own.layout) if stored and is_same else own
        if stored is not None and stored.commit:
            raise MillweirError(f"the table {self.target.name} {missing(Mark(stored.batch - 1))}")
        is_current = stored and stored.version == SinkPosition.LATEST_VERSION and not stored.end
        return stored if is_current else None

    def snapshot(self, stack: ExitStack, position: SinkPosition) -> Contents | None:
        """None if the sink has committed since `position` was read."""
        marks, place = self._marks, Path(self._into.partition(":")[2])

        def is_unchanged() -> bool:
            now = self.target.table().marks("")
            return now.get(position.writer) == marks.get(position.writer)

        match kind_of(self._into):
            case "parquet":
                return _parquet(place, stack, is_unchanged)
            case "delta":
                return _delta(place, is_unchanged)
        return _postgres(self._into, self._table, stack, is_unchanged)

    def as_stored(self, values: Sequence[Any], sql: str) -> list[Any]:
        """Texts as the sink's PostgreSQL prints them in a type. What it refuses stays as it is."""
        import psycopg

        from millweir.connectors.postgres.session import Session, reported

        query = psycopg.sql.SQL("SELECT each::{} FROM unnest($1::text[]) AS each")
        query_of_type = query.format(psycopg.sql.SQL(sql))  # the catalog has quoted it

        def cast(some: list[Any]) -> list[Any]:
            try:
                texts = session.texts(query_of_type, some)
                return [None if text is None else text.decode() for (text,) in texts]
            except (psycopg.DataError, psycopg.errors.SyntaxError):
                half = len(some) // 2
                return cast(some[:half]) + cast(some[half:]) if half else some

        with reported(), Session(self._into) as session:
            return cast([each if each is None else str(each) for each in values])


def _parquet(
    directory: Path, stack: ExitStack, is_unchanged: Callable[[], bool]
) -> Contents | None:
    """A commit replaces files, so they are held open: as many as can be, the newest first."""
    room = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
    try:
        stamps = {path: path.stat() for path in directory.glob("[!._]*.parquet") if path.is_file()}
        paths = sorted(stamps, key=lambda path: -stamps[path].st_mtime_ns)
        held = {path: stack.enter_context(path.open("rb")) for path in paths[:room]}
    except FileNotFoundError:
        return None
    if not is_unchanged():
        return None

    def read() -> Iterator[Batch]:
        for path in paths:
            if path not in held and not path.exists():
                raise Again(f"{path.name} was removed")
            with held.get(path) or path.open("rb") as file:
                if os.fstat(file.fileno()).st_ino != stamps[path].st_ino:
                    raise Again(f"{path.name} was replaced")
                parquet = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
                for group in range(parquet.num_row_groups):
                    yield from map(
                        batches.of_arrow, parquet.iter_batches(batches.MAX_ROWS, [group])
                    )

    return Contents(_kinds(pq.read_schema(held[paths[0]]) if paths else pa.schema([])), read)


def _delta(directory: Path, is_unchanged: Callable[[], bool]) -> Contents | None:
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    if not DeltaTable.is_deltatable(str(directory)):
        return Contents({}, lambda: iter(())) if is_unchanged() else None
    table = DeltaTable(directory)
    columns = pa.schema(table.schema().to_arrow())

    def read() -> Iterator[Batch]:
        try:
            for rows in pa.RecordBatchReader.from_stream(table.scan()):
                yield batches.of_arrow(rows.cast(columns))
        except DeltaError as error:
            raise MillweirError(f"can't read {directory}: {error}") from None

    return Contents(_kinds(columns), read) if is_unchanged() else None


def _postgres(
    url: str, name: str | None, stack: ExitStack, is_unchanged: Callable[[], bool]
) -> Contents | None:
    from psycopg.sql import SQL, Identifier

    from millweir.connectors.postgres.session import Session, listed, reported
    from millweir.tables.postgres.target import TargetTable, oid_of

    table = TargetTable.of(url, name)
    with reported(), table.transaction() as catalog:
        exists = oid_of(catalog, table.identifier) is not None
    if not exists:
        return Contents({}, lambda: iter(())) if is_unchanged() else None
    with reported(), Session(url) as session:
        session.rows("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        session.rows("SET LOCAL lock_timeout = '60s'")
        session.rows(SQL("LOCK {} IN ACCESS SHARE MODE").format(table.identifier))
        session.rows("SELECT 1")  # which takes the snapshot
        with table.transaction() as catalog:
            columns = table.columns(catalog) or {}
        if not is_unchanged():
            return None
        names = listed([Identifier(each) for each in columns])
        query = SQL("SELECT {} FROM {}").format(names, table.identifier)
        file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        batches.copy(session.connection, query, file)
    found = {name: kinds.of_sql(each.type.base) for name, each in columns.items()}
    return Contents(found, lambda: batches.of_copy(file, list(columns)))


def _kinds(columns: pa.Schema) -> dict[str, Kind]:
    return {each.name: kinds.of_arrow(each.type) for each in columns}
