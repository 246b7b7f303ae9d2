"""A read model: one SQLite table that a projection fills and any process queries, without Spark.

Each build from the start is a generation. The next one grows in a table of its own, and takes the
served table's name in one transaction, so a query sees the whole of one generation or the other.
"""

import os
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from millweir.failure import MillweirError

_FORMAT = 1
_BUSY_S = 60.0
_CREATE = f"""
PRAGMA journal_mode = WAL;
CREATE TABLE millweir_generations AS
    SELECT 0 AS served, NULL AS version, 0 AS building, 1 AS wanted;
PRAGMA user_version = {_FORMAT};
"""
_CREATE_BATCHES = "CREATE TABLE IF NOT EXISTS millweir_batches (generation PRIMARY KEY, batch)"


class Generations(NamedTuple):
    served: int
    version: int | None
    """That of the projection which built the served generation."""
    building: int
    wanted: int


class ReadModel:
    """The table `name` in the file `directory/name.db`. `App.projection` keeps it up to date."""

    def __init__(self, name: str, directory: str | os.PathLike[str]) -> None:
        if not re.fullmatch(r"(?!(?i:sqlite|millweir)_)[A-Za-z_][A-Za-z0-9_]{0,99}", name):
            raise MillweirError(f"{name!r} cannot name a read model; use letters, digits and _")
        self._name = name
        self._path = Path(directory, f"{name}.db").absolute()

    def __repr__(self) -> str:
        return f"<ReadModel {self._path}>"

    @property
    def generation(self) -> int:
        """The number of the build that is being served; 0 until the first has caught up."""
        return self._generations().served

    def query(
        self, sql: str, parameters: Sequence[object] | Mapping[str, object] = ()
    ) -> list[dict[str, Any]]:
        """The rows of a SELECT in SQLite's dialect."""
        with self._connection() as database:
            if not _generations(database).served:
                raise MillweirError(f"the read model {self._name!r} has not been built yet")
            database.execute("PRAGMA query_only = ON")
            database.row_factory = sqlite3.Row
            return list(map(dict, database.execute(sql, parameters)))

    def rebuild(self) -> int:
        """Ask for a build from the start. `generation` reaches the result once that is served."""
        with self._transaction() as database:
            database.execute("UPDATE millweir_generations SET wanted = max(served, building) + 1")
            return _generations(database).wanted

    def _generations(self) -> Generations:
        with self._connection() as database:
            return _generations(database)

    def _begin(self, columns: Sequence[str], key: Sequence[str]) -> int:
        """Makes an empty table for the next generation, and returns its number."""
        with self._transaction() as database:
            before = _generations(database)
            number = max(before.served, before.building) + 1
            database.execute("DROP TABLE IF EXISTS millweir_next")
            database.execute(f"CREATE TABLE millweir_next ({', '.join(map(_quote, columns))})")
            indexed = ", ".join(map(_quote, key))
            database.execute(f"CREATE INDEX millweir_key_{number} ON millweir_next ({indexed})")
            database.execute("UPDATE millweir_generations SET building = ?", (number,))
        return number

    def _write(
        self,
        number: int,
        columns: Sequence[str],
        key: Sequence[str],
        rows: list[tuple[Any, ...]],
        batch: int,
    ) -> None:
        """Replaces rows by key, so a micro-batch that Spark repeats changes nothing."""
        places = [columns.index(name) for name in key]
        keys = {tuple(row[place] for place in places) for row in rows}
        if len(keys) < len(rows):
            raise MillweirError(
                f"the projection {self._name!r} gave two rows for one key; "
                f"end it with groupBy({', '.join(map(repr, key))})"
            )
        with self._transaction() as database:
            now = _generations(database)
            if number not in (now.served, now.building):  # a stopped stream's last batch
                return
            table = _quote(self._name) if number == now.served else "millweir_next"
            same_key = " AND ".join(f"{_quote(name)} IS ?" for name in key)
            names, marks = ", ".join(map(_quote, columns)), ", ".join("?" * len(columns))
            database.executemany(f"DELETE FROM {table} WHERE {same_key}", keys)
            database.executemany(f"INSERT INTO {table} ({names}) VALUES ({marks})", rows)
            database.execute(_CREATE_BATCHES)
            database.execute("REPLACE INTO millweir_batches VALUES (?, ?)", (number, batch))

    def _last_batch(self, number: int) -> int | None:
        """The generation's last micro-batch. Release 0.1 stored none."""
        with self._transaction() as database:
            database.execute(_CREATE_BATCHES)
            found = "SELECT max(batch) FROM millweir_batches WHERE generation = ?"
            batch: int | None = database.execute(found, (number,)).fetchone()[0]
            return batch

    def _switch(self, version: int) -> None:
        with self._transaction() as database:
            database.execute(f"DROP TABLE IF EXISTS {_quote(self._name)}")
            database.execute(f"ALTER TABLE millweir_next RENAME TO {_quote(self._name)}")
            database.execute(
                "UPDATE millweir_generations SET served = building, version = ?", (version,)
            )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connection() as database:
            database.execute("BEGIN IMMEDIATE")
            yield database
            database.execute("COMMIT")

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            if not self._path.exists():
                self._create()
            with closing(sqlite3.connect(self._path, _BUSY_S, isolation_level=None)) as database:
                [(found,)] = database.execute("PRAGMA user_version")
                if found != _FORMAT:
                    raise sqlite3.DatabaseError("it is another file, or a later release wrote it")
                yield database
        except (sqlite3.Error, OSError) as error:
            raise MillweirError(f"the read model {self._path}: {error}") from None

    def _create(self) -> None:
        """Whole or not at all, whoever else is creating it."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=self._path.parent) as scratch, suppress(FileExistsError):
            with closing(sqlite3.connect(Path(scratch, "new"), isolation_level=None)) as database:
                database.executescript(_CREATE)
            os.link(Path(scratch, "new"), self._path)


def _generations(database: sqlite3.Connection) -> Generations:
    return Generations(*database.execute("SELECT * FROM millweir_generations").fetchone())


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
