"""Schema evolution in PostgreSQL: the statements that give a table a batch's columns.

A type that a person chose stays, unless it is the source's and the source's has changed.
"""

from dataclasses import dataclass

import pyarrow as pa
from psycopg.sql import SQL, Composable, Composed, Identifier, Literal

from millweir.failure import MillweirError
from millweir.formats.changes.shape import id_of
from millweir.formats.changes.source_type import source_type
from millweir.formats.exact import wider
from millweir.tables.columns import ColumnMismatch
from millweir.tables.postgres.target import (
    OWN_COLUMN,
    Column,
    ColumnType,
    Connection,
    TargetTable,
    column_types,
    listed,
    lock_creation,
    oid_of,
    one,
)
from millweir.tables.postgres.types import Types, number_type, plain_type
from millweir.tables.spec import TableSpec

_LARGEST_EXACT_DOUBLE = 2**53


def extend_types(database: Connection, table: TargetTable, spec: TableSpec) -> None:
    """Commits, since an enum's new label can't be used in the transaction that adds it."""
    types, here = Types(database, table), _as_source(database)
    for column in spec.columns:
        # The source's own type is never behind, and may have lost a label since these rows.
        is_from_here = here is not None and (id_of(column) or b"").startswith(here)
        if (kind := source_type(column)) and not is_from_here:
            types.extend(kind)
    database.commit()


def _as_source(database: Connection) -> bytes | None:
    """How the ids of this database's columns begin, if it is captured. A clone has no slot."""
    captured = (
        "SELECT datoid FROM pg_replication_slots"
        " WHERE database = current_database() AND starts_with(slot_name, 'millweir_')"
    )
    if (oid := one(database, captured)) is None:
        return None
    system = one(database, "SELECT system_identifier FROM pg_control_system()")
    return f"{system % 2**64}/{oid}/".encode()


@dataclass(frozen=True)
class Plan:
    table: TargetTable
    spec: TableSpec
    before: dict[str, Column] | None
    """The columns that stay, by their new names. None if there is no table."""
    after: dict[str, Column]
    sources: dict[str, str]
    dropped: list[str]

    @classmethod
    def of(cls, database: Connection, table: TargetTable, spec: TableSpec) -> "Plan":
        existing = table.columns(database)
        sources = spec.alteration.sources(list(existing or {}), table)
        before = {new: (existing or {})[old] for new, old in sources.items()}
        new = [field for field in spec.columns if field.name not in before]
        if before and new and (not spec.follows_columns or len(new) == len(spec.columns)):
            raise ColumnMismatch(table, f"has no column {new[0].name}")
        types = Types(database, table)
        wanted = {field.name: types.of(field) for field in new}
        for field in spec.columns if spec.follows_columns else ():
            if field.name in before and (to := _retyped(types, database, spec, field, before)):
                wanted[field.name] = to
        after = dict(before)
        kinds = column_types(database, list(wanted.values())) if wanted else []
        for name, kind in zip(wanted, kinds, strict=True):
            after[name] = before.get(name, Column(kind))._replace(type=kind)
        dropped = [name for name in existing or {} if name in spec.alteration.dropped]
        return cls(table, spec, None if existing is None else before, after, sources, dropped)

    def create(self, database: Connection) -> None:
        """Unless the table is there."""
        if self.before is not None:
            return
        lock_creation(database)
        if oid_of(database, self.table.identifier) is not None:
            return
        parts: list[Composable] = [self._definition(name) for name in self.after]
        if self.spec.key:
            parts.append(SQL("PRIMARY KEY ({})").format(listed(self.spec.key)))
        create = SQL("CREATE TABLE {} ({})").format(self.table.identifier, SQL(", ").join(parts))
        database.execute(create)
        for name in self.after:
            self._claim(database, name)

    def alter(self, database: Connection) -> None:
        if self.before is None:
            return
        for name in self.dropped:
            self._alter(database, "DROP {}", Identifier(name))
        renamed = [(old, new) for new, old in self.sources.items() if old != new]
        for at, (old, _) in enumerate(renamed):  # two may have swapped their names
            self._alter(database, "RENAME {} TO {}", Identifier(old), Identifier(f"_millweir_{at}"))
        for at, (_, new) in enumerate(renamed):
            self._alter(database, "RENAME {} TO {}", Identifier(f"_millweir_{at}"), Identifier(new))
        for name, column in self.after.items():
            if name not in self.before:
                self._alter(database, "ADD IF NOT EXISTS {}", self._definition(name))
                self._claim(database, name)
            elif column.type != self.before[name].type:
                self._retype(database, name, self.before[name].type, column.type)
        if self.spec.alteration.old_key is not None:
            self._replace_key(database, self.spec.alteration.old_key)

    def _retype(self, database: Connection, name: str, old: ColumnType, new: ColumnType) -> None:
        column = Identifier(name)
        if (old.base, new.base) == ("bigint", "double precision"):
            inexact = SQL("SELECT {0} FROM {1} WHERE abs({0}::numeric) > {2} LIMIT 1")
            found = inexact.format(column, self.table.identifier, _LARGEST_EXACT_DOUBLE)
            if (value := one(database, found)) is not None:
                raise MillweirError(
                    f"the column {name} of {self.table} holds {value}, which double precision would"
                    " round; change its type to numeric"
                )
        using = SQL("USING {}::text::{}").format(column, SQL(new.sql))
        is_modifier = old.base_oid == new.base_oid  # which needs no rewrite
        change = (column, SQL(new.sql), SQL("") if is_modifier else using)
        self._alter(database, "ALTER {} TYPE {} {}", *change)

    def _replace_key(self, database: Connection, old: tuple[str, ...]) -> None:
        """Unless the table has a primary key of its own."""
        found = database.execute(
            "SELECT conname, array(SELECT attname::text FROM pg_attribute"
            " WHERE attrelid = conrelid AND attnum = ANY (conkey))"
            " FROM pg_constraint WHERE conrelid = %s AND contype = 'p'",
            [oid_of(database, self.table.identifier)],
        ).fetchone()
        if found and set(found[1]) != set(old):
            return
        if found:
            self._alter(database, "DROP CONSTRAINT {}", Identifier(found[0]))
            for name in old:
                if self.after[name].is_ours:
                    self._alter(database, "ALTER {} DROP NOT NULL", Identifier(name))
        if self.spec.key:
            self._alter(database, "ADD PRIMARY KEY ({})", listed(self.spec.key))

    def _definition(self, name: str) -> Composed:
        return SQL("{} {}").format(Identifier(name), SQL(self.after[name].type.sql))

    def _claim(self, database: Connection, name: str) -> None:
        column = Identifier(*self.table.name, name)
        database.execute(SQL("COMMENT ON COLUMN {} IS {}").format(column, Literal(OWN_COLUMN)))

    def _alter(self, database: Connection, change: str, *parts: Composable) -> None:
        database.execute(SQL("ALTER TABLE {} " + change).format(self.table.identifier, *parts))


def _retyped(
    types: Types, database: Connection, spec: TableSpec, field: pa.Field, before: dict[str, Column]
) -> Composable | None:
    column = before[field.name]
    if (old := spec.alteration.retyped.get(field.name)) is not None:
        was, becomes = column_types(database, [types.of(old), types.of(field)])
        is_the_sources = id_of(old) is not None and column.type.base == was.base
        if was != becomes and (column.is_ours or is_the_sources):
            return types.of(field)
    elif column.is_ours and source_type(field) is None:
        own = number_type(column.type.sql)
        brought = number_type(plain_type(field))
        if own and brought and (both := wider(own, brought)):
            sql = plain_type(field.with_type(both))
            return None if sql == column.type.sql else SQL(sql)
    return None
