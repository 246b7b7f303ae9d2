"""A staging table, and the statements that apply its rows to the target.

Its columns have the target's types without their domains, since a delete has null in most of them.
Each row has its number, so that any run of rows can be applied by itself.
"""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from psycopg.sql import SQL, Composable, Identifier

from millweir.failure import MillweirError
from millweir.tables.merge import no_equal_row
from millweir.tables.postgres.evolution import Plan
from millweir.tables.postgres.target import (
    CLASHES,
    Connection,
    RefusedRow,
    is_about_a_row,
    listed,
    oid_of,
    one,
)
from millweir.tables.postgres.text import as_csv
from millweir.tables.spec import DELETED

_ROW = "_millweir_row"
_ONE_FORM = ("smallint", "integer", "bigint", "text", "character", "uuid", "date", "timestamp")
"""A key of another type may be equal and yet differ, as 1.0 and 1.00 do, so it is updated too."""
_INSERT = "INSERT INTO {table} ({written}) OVERRIDING SYSTEM VALUE SELECT {written} FROM "
_LAST = f"(SELECT DISTINCT ON ({{key}}) * FROM {{rows}} ORDER BY {{key}}, {_ROW} DESC) AS new"


class Stage:
    def __init__(self, database: Connection, plan: Plan, name: Identifier) -> None:
        self._database = database
        self._plan = plan
        self._spec = plan.spec
        self._name = name
        self._columns = {name: plan.after[name] for name in plan.spec.columns.names}
        self._written = [name for name, each in self._columns.items() if not each.is_generated]

    def create(self, persistence: str) -> None:
        columns: list[Composable] = [
            SQL("{} {}").format(Identifier(field.name), SQL(self._staged_type(field)))
            for field in self._spec.columns
        ]
        columns += [SQL(f"{DELETED} boolean")] * self._spec.changes_rows + [SQL(f"{_ROW} bigint")]
        create = SQL(f"CREATE {persistence} TABLE {{}} ({{}})")
        self._database.execute(create.format(self._name, SQL(", ").join(columns)))

    def load(self, rows: pa.RecordBatch, first: int) -> None:
        if self._spec.key and rows[DELETED].true_count:  # only their keys must be valid
            kept = pc.if_else(rows[DELETED], None, pa.arange(0, len(rows)))
            for at, name in enumerate(self._spec.columns.names):
                if name not in self._spec.key:
                    rows = rows.set_column(at, name, rows[name].take(kept))
        numbered = rows.append_column(_ROW, pa.arange(first, first + len(rows)))
        types = {name: column.type for name, column in self._columns.items()}
        text = as_csv(numbered, self._spec.columns, types)
        statement = SQL("COPY {} FROM STDIN (FORMAT csv)").format(self._name)
        with self._database.cursor().copy(statement) as copy:
            copy.write(text)

    def count(self) -> int:
        found: int = one(self._database, SQL("SELECT count(*) FROM {}").format(self._name))
        return found

    def apply(self, span: range) -> None:
        if not self._spec.key:
            self._apply_by_value(span)
        elif self._spec.overwrite:  # with no savepoint, its rows have the transaction's own id
            self._apply_by_key(span)
        else:
            self._apply_around_clashes(span)

    def refused(self, rows: pa.RecordBatch) -> dict[int, str]:
        """Loads and applies all the rows that PostgreSQL takes, in their order."""

        def load(span: range) -> None:
            self.load(rows.slice(span.start, len(span)), span.start)

        def apply(span: range) -> None:
            self.apply(span)
            self._database.execute("SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED")

        unloaded = self._refusals(load, range(len(rows)))
        self._index()
        return unloaded | self._refusals(apply, range(len(rows)))

    def look_up(self, columns: list[Composable]) -> list[tuple[Any, ...]]:
        """Each staged row's number, with these columns of the target's row that has its key."""
        found = f"SELECT new.{_ROW}, {{wanted}} FROM {{stage}} AS new JOIN {{table}} AS old ON "
        return self._run(found + "{same_key}", range(0), wanted=SQL(", ").join(columns)).fetchall()

    def _refusals(self, attempt: Callable[[range], None], span: range) -> dict[int, str]:
        try:
            with self._database.transaction():
                attempt(span)
        except psycopg.Error as error:
            if not is_about_a_row(error):
                raise
            if len(span) == 1:
                return {span.start: _cause(error)}
            first, second = _halves(span)
            return self._refusals(attempt, first) | self._refusals(attempt, second)
        return {}

    def _apply_around_clashes(self, span: range) -> None:
        """Each key's last row may hold a unique value that another key is only about to give up."""
        try:
            with self._database.transaction():
                self._apply_by_key(span)
        except (*CLASHES, _NewIdentity):
            if self._may_reinsert:
                self._reinsert(span)
                return
            if len(span) == 1:
                raise
            self._index()
            for half in _halves(span):  # at worst one by one, as the source made them
                self._apply_around_clashes(half)

    def _apply_by_key(self, span: range) -> None:
        others = [
            name
            for name in self._written
            if name not in self._spec.key or not self._columns[name].type.base.startswith(_ONE_FORM)
        ]
        fixed = [name for name in others if self._columns[name].is_fixed_identity]
        matched = f"{_LAST} WHERE {{same_key}} AND"
        if self._spec.delete_when:
            self._run(f"DELETE FROM {{table}} AS old USING {matched} new.{DELETED}", span)
        for name in fixed:
            differs = f"SELECT 1 FROM {{table}} AS old, {matched} old.{{name}} <> new.{{name}}"
            if self._run(differs, span, name=Identifier(name)).fetchone():
                raise _NewIdentity(f"the identity column {name} cannot be updated")
        if updated := [Identifier(name) for name in others if name not in fixed]:
            changes = SQL(", ").join(SQL("{0} = new.{0}").format(name) for name in updated)
            update = f"UPDATE {{table}} AS old SET {{changes}} FROM {matched} NOT new.{DELETED}"
            self._run(update, span, changes=changes)
        absent = "NOT EXISTS (SELECT FROM {table} AS old WHERE {same_key})"
        self._run(f"{_INSERT}{_LAST} WHERE NOT {DELETED} AND {absent} ORDER BY {_ROW}", span)

    def _reinsert(self, span: range) -> None:
        """Takes the changed rows out and puts them in again, with the table's own columns."""
        stored = (name for name, each in self._plan.after.items() if not each.is_generated)
        own = [name for name in stored if name not in self._columns]
        kept = "pg_temp._millweir_kept"
        matched = f"{_LAST} WHERE {{same_key}}"
        values = SQL(", ").join(
            Identifier("old" if name in own else "new", name) for name in (*self._written, *own)
        )
        save = f"CREATE TABLE {kept} AS SELECT {{values}} FROM {{table}} AS old, {matched}"
        self._run(f"{save} AND NOT new.{DELETED}", span, values=values)
        self._run(f"DELETE FROM {{table}} AS old USING {matched}", span)
        insert = f"INSERT INTO {{table}} ({{all}}) OVERRIDING SYSTEM VALUE SELECT * FROM {kept}"
        self._run(f"{insert}; DROP TABLE {kept}", span, all=listed([*self._written, *own]))
        self._apply_by_key(span)

    def _apply_by_value(self, span: range) -> None:
        """A delete takes one row that equals it: a staged one if there is any, or the table's."""
        if not self._spec.delete_when:
            self._run(f"{_INSERT}{{rows}} ORDER BY {_ROW}", span)
            return
        texts = {side: self._row_text(side) for side in ("old", "new")}
        sign = f"CASE WHEN {DELETED} THEN -1 ELSE 1 END"
        fewer = (
            f"WITH fewer AS (SELECT {{new}} AS text, -sum({sign}) AS count FROM {{stage}} AS new"
            f" WHERE {{within}} GROUP BY 1 HAVING sum({sign}) < 0)"
        )
        wanted = self._run(f"{fewer} SELECT sum(count) FROM fewer", span, **texts).fetchall()[0][0]
        if wanted:
            found = (
                "SELECT old.tableoid AS part, old.ctid AS place, fewer.count,"
                " row_number() OVER (PARTITION BY fewer.text) AS nth"
                " FROM {table} AS old JOIN fewer ON {old} = fewer.text"
            )
            chosen = f"SELECT part, place FROM ({found}) AS _ WHERE nth <= count"
            delete = f"{fewer} DELETE FROM {{table}} WHERE (tableoid, ctid) IN ({chosen})"
            lacking = wanted - self._run(delete, span, **texts).rowcount
            if lacking and not self._spec.deletes_may_miss:
                raise RefusedRow(no_equal_row(lacking))
        ranked = (
            f"SELECT *, sum({sign}) OVER (PARTITION BY {{new}}) AS _millweir_net, row_number() OVER"
            f" (PARTITION BY {{new}} ORDER BY {DELETED}) AS _millweir_nth FROM {{stage}} AS new"
            " WHERE {within}"
        )
        more = f"({ranked}) AS _ WHERE _millweir_nth <= _millweir_net ORDER BY {_ROW}"
        self._run(_INSERT + more, span, **texts)

    def require_unique_key(self) -> None:
        unique = (
            "SELECT 1 FROM pg_index WHERE indrelid = %s AND indisunique AND indisvalid AND indpred"
            " IS NULL AND indexprs IS NULL AND %s::text[] @> array(SELECT attname::text FROM"
            " pg_attribute WHERE attrelid = indrelid AND attnum = ANY (indkey[:indnkeyatts - 1]))"
        )
        if self._spec.key and not one(self._database, unique, self._oid, list(self._spec.key)):
            raise MillweirError(
                f"the table {self._plan.table} has no unique index on"
                f" ({', '.join(self._spec.key)}), which an upsert needs; create one"
            )

    @cached_property
    def _may_reinsert(self) -> bool:
        """Not where a delete sets anything off, as a foreign key's or a user's trigger."""
        on_delete = (
            "SELECT 1 FROM pg_trigger WHERE tgtype & 8 > 0 AND (tgrelid = %s OR tgrelid IN"
            " (SELECT relid FROM pg_partition_tree(%s::oid)))"
        )
        return not one(self._database, on_delete, self._oid, self._oid)

    @property
    def _oid(self) -> int | None:
        return oid_of(self._database, self._plan.table.identifier)

    def _index(self) -> None:
        indexed = "SELECT 1 FROM pg_index WHERE indrelid = %s"
        if not one(self._database, indexed, oid_of(self._database, self._name)):
            self._run(f"CREATE INDEX ON {{stage}} ({_ROW}); ANALYZE {{stage}}", range(0))

    def _staged_type(self, field: pa.Field) -> str:
        """A `timestamp` would drop the offset from a text. The session's zone is UTC."""
        base = self._columns[field.name].type.base
        return base.replace(" without ", " with ") if base.startswith("timestamp") else base

    def _as_base(self, side: str, name: str) -> Composable:
        return SQL("{}::{}").format(Identifier(side, name), SQL(self._columns[name].type.base))

    def _row_text(self, side: str) -> Composable:
        values = SQL(", ").join(self._as_base(side, name) for name in self._written)
        return SQL("ROW({})::text").format(values)

    def _run(
        self, template: str, span: range, **more: Composable
    ) -> psycopg.Cursor[tuple[Any, ...]]:
        key = self._spec.key
        within = SQL(f"{_ROW} >= {span.start} AND {_ROW} < {span.stop}")
        same = (SQL("{} = {}").format(*(self._as_base(s, n) for s in ("old", "new"))) for n in key)
        statement = SQL(template).format(
            table=self._plan.table.identifier,
            stage=self._name,
            within=within,
            rows=SQL("{} WHERE {}").format(self._name, within),
            written=listed(self._written),
            key=listed(key),
            same_key=SQL(" AND ").join(same),
            **more,
        )
        return self._database.execute(statement)


class _NewIdentity(RefusedRow):
    pass


def _halves(span: range) -> tuple[range, range]:
    return span[: len(span) // 2], span[len(span) // 2 :]


def _cause(error: psycopg.Error) -> str:
    """Without the staging table's name and line, which differ from one attempt to the next."""
    said = " ".join((error.diag.message_primary or str(error)).split())
    column = re.search(r", column (.+?): ", error.diag.context or "")
    subject = f"the field {column[1]}" if column else "the row"
    return f"PostgreSQL refuses {subject}: {said}"
