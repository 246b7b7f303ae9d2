"""A sink's table at one moment, together with the position that its rows stand for."""

from __future__ import annotations

import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from millweir.connectors import ledger
from millweir.connectors.sinks.position import SinkPosition, part_of, positions_in
from millweir.connectors.sinks.target import Target
from millweir.connectors.verify import batches, kinds
from millweir.connectors.verify.batches import Batch
from millweir.connectors.verify.kinds import Kind
from millweir.failure import MillweirError
from millweir.tables.address import TableAddress
from millweir.tables.kinds import kind_of, table_source
from millweir.tables.parquet.source import NoTable, ParquetSource
from millweir.tables.parquet.state import commits_after, load_state
from millweir.tables.sink import Mark, missing


class Contents(NamedTuple):
    columns: dict[str, Kind]
    read: Callable[[], Iterator[Batch]]


class SinkTable:
    def __init__(
        self, name: str, matched: str | None, target: Target, tail: ledger.Tail, stack: ExitStack
    ) -> None:
        """`matched` is the topic, if the sink has a pattern."""
        self.target = target
        self._key = f"{ledger.POSITION}{name}/{part_of(matched)}"
        self._name = name
        self._tail = tail
        self._parquet = _ParquetFiles(target.address, stack)
        self._marks: dict[str, Mark] = {}

    @property
    def has_other_writers(self) -> bool:
        return len(self._marks) > 1

    def position(self) -> SinkPosition | None:
        """None until the sink has one of this release's."""
        self._tail.poll()
        stored = self._tail.get(self._key, SinkPosition)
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
        marks, address = self._marks, self.target.address

        def is_unchanged() -> bool:
            now = self.target.table().marks("")
            return now.get(position.writer) == marks.get(position.writer)

        if (kind := kind_of(address.text)) == "postgres":
            return _postgres(address.text, address.table, stack, is_unchanged)
        contents = Contents({}, lambda: iter(()))
        try:
            if kind == "parquet":
                with suppress(NoTable):
                    contents = self._parquet.fetch()
            elif self.target.types():
                contents = _latest_snapshot(address)
        except MillweirError:
            if is_unchanged():
                raise
        return contents if is_unchanged() else None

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

        with reported(), Session(self.target.address.text) as session:
            return cast([each if each is None else str(each) for each in values])


class _ParquetFiles:
    """A Parquet table's rows in temporary files, since its next commit may replace its own.

    If one comes before all are fetched, the next try fetches only the files that it has touched.
    """

    def __init__(self, address: TableAddress, stack: ExitStack) -> None:
        self._address = address
        self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._copies: dict[str, Path] = {}
        self._commit: int | None = None
        self._columns = pa.schema([])

    def fetch(self) -> Contents:
        source = ParquetSource(self._address, for_sink=True)
        columns = source.columns(at := source.now())
        parts = source.parts(at)
        for key in self._outdated(columns) & self._copies.keys():
            self._copies.pop(key).unlink()
        self._commit, self._columns = parts[0].commit if parts else None, columns
        for part in parts:
            if part.rows.key not in self._copies:
                path = self._directory / uuid.uuid4().hex
                with pa.ipc.new_stream(str(path), columns) as file:
                    for rows in source.read(part, columns):
                        file.write_batch(rows)
                self._copies[part.rows.key] = path
        paths = [self._copies[part.rows.key] for part in parts]
        return _contents(columns, lambda: (rows for path in paths for rows in _read_copy(path)))

    def _outdated(self, columns: pa.Schema) -> set[str]:
        if self._commit is None or columns != self._columns:
            return set(self._copies)
        bucket = self._address.bucket()
        later = commits_after(bucket, load_state(bucket)[0], self._commit)
        return {key for commit in later for key in (*commit.sizes_before, *commit.created)}


def _read_copy(path: Path) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(str(path)) as file:
        yield from pa.ipc.open_stream(file)


def _latest_snapshot(address: TableAddress) -> Contents:
    """Of a Delta or an Iceberg table, whose files stay as they are."""
    source = table_source(address)
    columns = source.columns(at := source.now())
    parts = source.parts(at)
    return _contents(columns, lambda: (rows for p in parts for rows in source.read(p, columns)))


def _contents(columns: pa.Schema, pieces: Callable[[], Iterator[pa.RecordBatch]]) -> Contents:
    def read() -> Iterator[Batch]:
        for rows in pieces():
            for start in range(0, len(rows), batches.MAX_ROWS):
                yield batches.of_arrow(rows.slice(start, batches.MAX_ROWS))

    return Contents({each.name: kinds.of_arrow(each.type) for each in columns}, read)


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
