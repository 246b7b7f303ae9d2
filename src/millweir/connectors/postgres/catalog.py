"""What PostgreSQL's catalog says of the captured tables, and the publication and slot for them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import sql

from millweir.connectors.postgres.values import Converter, array_of, converter_for
from millweir.failure import MillweirError

_TABLE = """
    SELECT c.oid, n.nspname, c.relname, c.relkind, c.relreplident,
           ARRAY(SELECT a.attname FROM pg_index i
                 JOIN pg_attribute a ON a.attrelid = c.oid
                  AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
                 WHERE i.indrelid = c.oid AND i.indimmediate
                   AND CASE c.relreplident WHEN 'i' THEN i.indisreplident ELSE i.indisprimary END
                 ORDER BY a.attnum)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid = to_regclass(%s) AND c.relkind IN ('r', 'p')
"""
_PARTITIONS = "SELECT relid::text FROM pg_partition_tree(%s::oid) WHERE isleaf"
_GENERATED = """
    SELECT attname FROM pg_attribute
    WHERE attrelid = %s AND NOT attisdropped AND attgenerated <> '' ORDER BY attnum
"""
# An array of `box` has another delimiter, and stays text.
_TYPE = """
    SELECT typbasetype, typelem, typcategory = 'A' AND typdelim = ',' FROM pg_type WHERE oid = %s
"""
_COLUMNS = """
    SELECT attname, atttypid FROM pg_attribute
    WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum
"""


@dataclass(frozen=True)
class CapturedTable:
    oid: int
    schema: str
    name: str
    is_partitioned: bool
    key: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"

    @property
    def target(self) -> sql.Composable:
        """For FROM and publications. A child by inheritance is a table of its own."""
        only = sql.SQL("" if self.is_partitioned else "ONLY ")
        return only + sql.Identifier(self.schema, self.name)

    def topic(self, prefix: str) -> str:
        return re.sub(r"[^A-Za-z0-9._-]", "_", f"{prefix}.{self}")


class Catalog:
    def __init__(self, connection: psycopg.Connection[Any], slot: str) -> None:
        self.connection = connection
        self.slot = slot
        """Also the publication's name."""
        self._converters: dict[int, Converter] = {}

    def check_server(self) -> None:
        if self._row("SHOW wal_level") != ("logical",):
            raise MillweirError(
                "PostgreSQL must run with wal_level = logical: "
                "ALTER SYSTEM SET wal_level = logical, and restart it"
            )

    def table(self, name: str) -> CapturedTable:
        """Refuses one that, once published, would make its users' UPDATE and DELETE fail."""
        row = self._row(_TABLE, name)
        if row is None:
            raise MillweirError(f"there is no table {name} in {self.connection.info.dbname}")
        oid, schema, relation, kind, identity, key = row
        if identity == "n" or (not key and identity != "f"):
            raise MillweirError(
                f"{name} has no primary key that identifies its rows; add one, or run "
                f"ALTER TABLE {name} REPLICA IDENTITY FULL"
            )
        self._refuse_generated_identity(name, oid, identity, key)
        for (partition,) in self.connection.execute(_PARTITIONS, [oid]).fetchall():
            self._refuse_other_identity(partition, key)
        return CapturedTable(oid, schema, relation, kind == "p", tuple(key))

    def oid(self, name: str) -> int | None:
        found: int | None = self._row("SELECT to_regclass(%s)::oid", name)[0]
        return found

    def columns(self, table: CapturedTable) -> list[tuple[str, int]]:
        return self.connection.execute(_COLUMNS, [table.oid]).fetchall()

    def converter(self, type_oid: int) -> Converter:
        if type_oid not in self._converters:
            base, element, is_array = self._row(_TYPE, type_oid) or (0, 0, False)
            if base:
                found = self.converter(base)
            elif is_array:
                found = array_of(self.converter(element))
            else:
                found = converter_for(type_oid)
            self._converters[type_oid] = found
        return self._converters[type_oid]

    def published(self) -> set[int] | None:
        """The oids of the publication's tables, or None if there is no publication."""
        row = self._row(
            "SELECT ARRAY(SELECT prrelid FROM pg_publication_rel WHERE prpubid = p.oid) "
            "FROM pg_publication p WHERE pubname = %s",
            self.slot,
        )
        return None if row is None else set(row[0])

    def publish(self, tables: list[CapturedTable]) -> None:
        name, targets = sql.Identifier(self.slot), sql.SQL(", ").join(t.target for t in tables)
        if (published := self.published()) is None:
            create = "CREATE PUBLICATION {} FOR TABLE {} WITH (publish_via_partition_root)"
            self.connection.execute(sql.SQL(create).format(name, targets))
        elif published != {table.oid for table in tables}:
            alter = sql.SQL("ALTER PUBLICATION {} SET TABLE {}")
            self.connection.execute(alter.format(name, targets))

    def confirmed_lsn(self) -> int | None:
        """How far the slot has been read, or None if there is no slot."""
        query = "SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots WHERE slot_name = %s"
        row = self._row(query, self.slot)
        return None if row is None else int(row[0] or 0)

    def create_slot(self) -> None:
        self._row("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", self.slot)

    def current_text(
        self, table: CapturedTable, column: str, key: dict[str, bytes]
    ) -> bytes | None:
        """A column's value as it is now, or None if the row is gone."""
        cursor = psycopg.ClientCursor(self.connection)
        matches = sql.SQL(" AND ").join(
            sql.SQL("{} = {}").format(sql.Identifier(name), sql.Literal(text.decode()))
            for name, text in key.items()
        )
        query = sql.SQL("SELECT {} FROM {} WHERE {}")
        result = cursor.execute(
            query.format(sql.Identifier(column), table.target, matches)
        ).pgresult
        return result.get_value(0, 0) if result is not None and result.ntuples else None

    def _refuse_generated_identity(
        self, name: str, oid: int, identity: str, key: list[str]
    ) -> None:
        for (column,) in self.connection.execute(_GENERATED, [oid]).fetchall():
            if column in key:
                raise MillweirError(
                    f"the key of {name} has the generated column {column}, which the log leaves "
                    f"out; name another key with ALTER TABLE {name} REPLICA IDENTITY USING INDEX"
                )
            if identity == "f" and self.connection.info.server_version >= 180000:
                raise MillweirError(
                    f"{name} has REPLICA IDENTITY FULL and the generated column {column}, so "
                    "PostgreSQL would refuse its updates; identify its rows by a primary key"
                )

    def _refuse_other_identity(self, partition: str, key: list[str]) -> None:
        """A partition does not inherit its table's replica identity."""
        if (row := self._row(_TABLE, partition)) is None:
            raise MillweirError(f"the partition {partition} is a foreign table, which has no log")
        oid, _, _, _, identity, own = row
        if identity != "f" and (identity == "n" or not key or set(own) != set(key)):
            raise MillweirError(
                f"the partition {partition} does not identify its rows as its table does; run "
                f"ALTER TABLE {partition} REPLICA IDENTITY FULL"
            )
        self._refuse_generated_identity(partition, oid, identity, own)

    def _row(self, query: str, *parameters: object) -> Any:
        return self.connection.execute(query, parameters or None).fetchone()
