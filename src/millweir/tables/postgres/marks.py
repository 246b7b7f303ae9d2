"""`_millweir_commits`: each writer's last batch in each table of a schema.

A mark also notes which table it was written with, since a table can be dropped or restored without
it. A dump of the whole database gives both tables new ids, and so keeps its marks. Rows that
are loaded into the same table are told by the transactions that wrote them, their `xmin`.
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
_IS_LATER = "age(xmin) BETWEEN 0 AND age({last}::xid) - 1"
_IF_WHOLE = (
    "(if nothing was restored, as with pg_repack, run"
    " UPDATE _millweir_commits SET proof = proof::jsonb - 'last')"
)


class _Proof(msgspec.Struct):
    position: str = ""
    table: int | None = None
    commits: int | None = None
    file: int | None = None
    """The table's file, which TRUNCATE replaces, if it had rows."""
    has_key: bool = False
    target: str = ""
    last: str | None = None
    """No row of the commit has a later `xmin`."""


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
        # In one snapshot, or a commit between a mark and its checks would look like a restore.
        self._run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        found = "SELECT query, batch, version, proof FROM {commits} WHERE target = {target}"
        marks = {}
        for name, *stored in self._run(f"{found} AND batch >= 0"):
            mark, problem = self._checked(name, *stored)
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
        mark, problem = self._checked(batch.writer, number, version, proof)
        is_replaced_whole = overwrites and batch.number is not None and batch.number > number
        if problem and not is_replaced_whole:
            raise OutOfStep(self._table, problem)
        return mark, transaction

    def store(self, batch: Batch, *, has_key: bool) -> None:
        proof = self._now(batch.position)
        proof.has_key = has_key
        if self._is_empty():
            proof.file = None
        with self._database.transaction():  # a savepoint, whose id is above the earlier ones'
            touch = f"UPDATE {{commits}} SET batch = batch {_OURS} RETURNING xmin::text"
            [(proof.last,)] = self._run(touch, writer=batch.writer)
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

    def _checked(
        self, writer: str, number: int, version: int, stored: str | None
    ) -> tuple[Mark, str | None]:
        """The mark, and why the table's rows are not those that it is of."""
        if version > _VERSION:
            raise MillweirError(f"_millweir_commits has version {version}; upgrade millweir")
        then, now = msgspec.json.decode(stored or "{}", type=_Proof), self._now("")
        fate = self._fate(writer, then, now)
        return Mark(number, then.position), fate and f"{fate} after this job's batch {number}"

    def _fate(self, writer: str, then: _Proof, now: _Proof) -> str | None:
        if now.table is None:
            return "was dropped or renamed"
        has_same_marks, has_new_file = (
            then.commits == now.commits,
            then.file not in (None, now.file),
        )
        if then.table != now.table:
            return "was replaced by another of its name" if has_same_marks else None
        if has_same_marks and has_new_file and self._is_empty():
            return "was truncated" if then.has_key else None
        if then.last is None or then.target != now.target:  # a rename has the mark edited
            return None

        def exists(rows: str) -> bool:
            found = f"SELECT 1 FROM {rows} LIMIT 1"
            return bool(self._run(found, last=then.last, writer=writer, oid=now.table))

        earlier_rows = f"{{table}} WHERE NOT {_IS_LATER}"
        if exists(f"{{commits}} {_OURS} AND {_IS_LATER}"):
            if exists(earlier_rows) and exists(f"{{table}} WHERE {_IS_LATER}"):
                return f"was not restored with _millweir_commits {_IF_WHOLE}, and has rows from"
        elif has_same_marks and has_new_file and not exists(earlier_rows):
            # VACUUM FULL keeps each row's xmin. ALTER TABLE does not, but alters a column.
            altered = f"pg_attribute WHERE attrelid = {{oid}} AND {_IS_LATER}"
            by_others = f"{{commits}} WHERE target = {{target}} AND {_IS_LATER}"
            if not exists(altered) and (then.has_key or not exists(by_others)):
                return f"was loaded anew without _millweir_commits {_IF_WHOLE}"
        return None

    def _now(self, position: str) -> _Proof:
        table = oid_of(self._database, self._table.identifier)
        file = one(self._database, "SELECT pg_relation_filenode(%s::oid)", table)
        commits = oid_of(self._database, self._commits)
        return _Proof(position, table, commits, file, target=self._table.name[-1])

    def _is_empty(self) -> bool:
        return not self._run("SELECT 1 FROM {table} LIMIT 1")

    def _run(self, template: str, **values: object) -> list[tuple[Any, ...]]:
        names = {"commits": self._commits, "table": self._table.identifier}
        statement: Composed = SQL(template).format(target=self._table.name[-1], **names, **values)
        cursor = self._database.execute(statement)
        return cursor.fetchall() if cursor.description else []
