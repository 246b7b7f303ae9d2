"""`_millweir_commits`: each writer's last batch in each table of a schema.

A mark also notes which table it was written with, since a table can be dropped or restored without
it. A dump of the whole database gives both tables new ids, and so keeps its marks.
"""

from typing import Any

import msgspec
from psycopg.sql import SQL, Composed

from millweir.failure import MillweirError
from millweir.tables.postgres.target import Connection, TargetTable, lock_creation, oid_of, one
from millweir.tables.sink import Batch, Mark, OutOfStep

_VERSION = 2
_COLUMNS = "query text, target text, batch bigint, version integer, PRIMARY KEY (query, target)"
_OURS = "WHERE query = {writer} AND target = {target}"


class _Proof(msgspec.Struct):
    position: str = ""
    table: int | None = None
    commits: int | None = None
    file: int | None = None
    """The table's file, which TRUNCATE replaces, if it had rows that are found by key."""


class Marks:
    def __init__(self, database: Connection, table: TargetTable) -> None:
        self._database = database
        self._table = table
        self._commits = table.beside("_millweir_commits")

    def prepare(self) -> None:
        """In a transaction of its own. Release 0.1 made the table without `proof`."""
        if not self._is_prepared():
            lock_creation(self._database)
            if not self._is_prepared():  # or ALTER would wait for a commit that waits for the lock
                self._run(f"CREATE TABLE IF NOT EXISTS {{commits}} ({_COLUMNS})")
                self._run("ALTER TABLE {commits} ADD IF NOT EXISTS proof text")
        self._database.commit()

    def all(self, writer: str) -> dict[str, Mark]:
        """Without other writers' marks of a table that is gone."""
        if oid_of(self._database, self._commits) is None:
            return {}
        self.prepare()
        found = "SELECT query, batch, version, proof FROM {commits} WHERE target = {target}"
        marks = {}
        for name, *stored in self._run(f"{found} AND batch >= 0"):
            mark, problem = self._checked(*stored)
            if problem and name == writer:
                raise OutOfStep(self._table, problem)
            if not problem:
                marks[name] = mark
        return marks

    def lock(self, batch: Batch, *, overwrites: bool) -> tuple[Mark | None, str]:
        """The writer's mark, and the id of the transaction that wrote it.

        A second driver waits here until the first has committed or rolled back.
        """
        first = "INSERT INTO {commits} VALUES ({writer}, {target}, -1, 1) ON CONFLICT DO NOTHING"
        self._run(first, writer=batch.writer)
        read = f"SELECT batch, version, proof, xmin::text FROM {{commits}} {_OURS} FOR UPDATE"
        [(number, version, proof, transaction)] = self._run(read, writer=batch.writer)
        if number < 0:
            return None, transaction
        mark, problem = self._checked(number, version, proof)
        is_replaced_whole = overwrites and batch.number is not None and batch.number > number
        if problem and not is_replaced_whole:
            raise OutOfStep(self._table, problem)
        return mark, transaction

    def store(self, batch: Batch, *, has_key: bool) -> None:
        proof = self._now(batch.position)
        if not has_key or self._is_empty():
            proof.file = None
        change = "batch = {number}, version = {version}, proof = {proof}"
        self._run(
            f"UPDATE {{commits}} SET {change} {_OURS}",
            writer=batch.writer,
            number=batch.number,
            version=_VERSION,
            proof=msgspec.json.encode(proof).decode(),
        )

    def _is_prepared(self) -> bool:
        has_proof = "SELECT 1 FROM pg_attribute WHERE attrelid = %s AND attname = 'proof'"
        return bool(one(self._database, has_proof, oid_of(self._database, self._commits)))

    def _checked(self, number: int, version: int, stored: str | None) -> tuple[Mark, str | None]:
        if version > _VERSION:
            raise MillweirError(f"_millweir_commits has version {version}; upgrade millweir")
        then, now = msgspec.json.decode(stored or "{}", type=_Proof), self._now("")
        fate = None
        if now.table is None:
            fate = "dropped or renamed"
        elif then.commits == now.commits and then.table != now.table:
            fate = "replaced by another of its name"
        elif then.commits == now.commits and then.file not in (None, now.file) and self._is_empty():
            fate = "truncated"
        return Mark(number, then.position), fate and f"was {fate} after this job's batch {number}"

    def _now(self, position: str) -> _Proof:
        table = oid_of(self._database, self._table.identifier)
        file = one(self._database, "SELECT pg_relation_filenode(%s::oid)", table)
        return _Proof(position, table, oid_of(self._database, self._commits), file)

    def _is_empty(self) -> bool:
        return not self._run("SELECT 1 FROM {table} LIMIT 1")

    def _run(self, template: str, **values: object) -> list[tuple[Any, ...]]:
        names = {"commits": self._commits, "table": self._table.identifier}
        statement: Composed = SQL(template).format(target=self._table.name[-1], **names, **values)
        cursor = self._database.execute(statement)
        return cursor.fetchall() if cursor.description else []
