"""Reads the captured tables' definitions from PostgreSQL's catalog."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import msgspec

from millweir.connectors.postgres.definition import Attribute, Definition, Storage
from millweir.connectors.postgres.session import Session
from millweir.failure import MillweirError
from millweir.schemas.captured import Column, Kind, Type

# One statement, so that it is of one moment. `pg_partition_tree` would lock each partition.
_TABLE = """
    WITH RECURSIVE tree (oid, attached_by) AS (
        SELECT oid, NULL::text FROM pg_class WHERE oid = to_regclass($1) AND relkind IN ('r', 'p')
        UNION ALL
        SELECT inhrelid, i.xmin::text FROM tree JOIN pg_inherits i ON inhparent = tree.oid
        JOIN pg_class c ON c.oid = inhrelid AND relispartition
    )
    SELECT (
        SELECT json_agg(json_build_object(
            'oid', c.oid::int8, 'schema', nspname, 'name', relname, 'sql', c.oid::regclass::text,
            'kind', relkind, 'is_logged', relpersistence = 'p', 'identity', relreplident,
            'last_id', relnatts, 'file', relfilenode::int8, 'stamp', c.xmin::text,
            'attached_by', attached_by,
            -- ATTACH alters each column, so one as old as the table's row type rules it out.
            'was_created_attached', EXISTS (
                SELECT FROM pg_attribute a, pg_type t WHERE attrelid = c.oid AND attnum > 0
                AND t.oid = reltype AND a.xmin = t.xmin AND a.cmin = t.cmin),
            'key', ARRAY(
                SELECT attname FROM pg_index, unnest(indkey) WITH ORDINALITY AS k (id, place),
                pg_attribute WHERE indrelid = c.oid AND attrelid = c.oid AND attnum = id
                AND place <= indnkeyatts AND indimmediate
                AND CASE relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END
                ORDER BY place),
            'constraint', (
                SELECT oid::int8 FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'),
            'filled', ARRAY(
                SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND atthasmissing)
        ) ORDER BY attached_by NULLS FIRST)::text
        FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
    ), (
        SELECT json_agg(json_build_array(
            attnum, attname, atttypid::int8, atttypmod, NOT attnotnull, a.xmin::text,
            NULLIF(attcollation, 0)::regcollation::text, pg_get_expr(adbin, adrelid), d.oid::int8
        ) ORDER BY attnum)::text
        FROM pg_attribute a
        LEFT JOIN pg_attrdef d ON adrelid = attrelid AND adnum = attnum AND attgenerated <> ''
        WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
    ), (
        SELECT p.xmin::text || '/' || r.oid FROM pg_publication p
        JOIN pg_publication_rel r ON prpubid = p.oid
        WHERE pubname = $2 AND prrelid = to_regclass($1)
    )
"""
_TYPE = """
    SELECT typtype, nspname, typname, format_type(t.oid, $2), typbasetype, typtypmod,
        (SELECT e.oid FROM pg_type e WHERE e.oid = t.typelem AND e.typarray = t.oid),
        (SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid),
        (SELECT rngtypid FROM pg_range r WHERE typtype = 'm'
         AND to_jsonb(r) ->> 'rngmultitypid' = t.oid::text),
        (SELECT json_agg(json_build_array(oid, enumlabel) ORDER BY enumsortorder)
         FROM pg_enum WHERE enumtypid = t.oid),
        (SELECT json_agg(json_build_array(attnum, attname, atttypid::int8, atttypmod)
         ORDER BY attnum) FROM pg_attribute
         WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped)
    FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace WHERE t.oid = $1
"""
# A key is compared by the operators of its index, which may be an extension's.
_FIND_OPERATORS = """
    SELECT set_config('search_path', concat_ws(', ',
        NULLIF(current_setting('search_path'), ''),
        string_agg(DISTINCT opcnamespace::regnamespace::text, ', ')), false)
    FROM pg_opclass o JOIN pg_am a ON a.oid = opcmethod AND amname = 'btree'
    WHERE opcnamespace <> 'pg_catalog'::regnamespace
"""
_KINDS: dict[str, Kind] = {
    "d": "domain",
    "e": "enum",
    "c": "composite",
    "r": "range",
    "m": "multirange",
}
_FIRST_USER_OID = 16384


class UnfitTable(MillweirError):
    """It can't be captured. In a publication, it may make its users' UPDATE and DELETE fail."""

    def __init__(self, oid: int | None, message: str) -> None:
        super().__init__(message)
        self.oid = oid


class _Relation(msgspec.Struct):
    oid: int
    schema: str
    name: str
    sql: str
    kind: str
    is_logged: bool
    identity: str
    last_id: int
    file: int
    stamp: str
    attached_by: str | None
    was_created_attached: bool
    key: list[str]
    constraint: int | None
    filled: list[str]


class Catalog:
    def __init__(self, session: Session, publication: str, database_id: str) -> None:
        self.session = session
        self._publication = publication
        self._database_id = database_id
        self._builtin: dict[tuple[int, int], Type] = {}
        session.rows(_FIND_OPERATORS)

    def definition(self, name: str) -> Definition:
        [(tree, columns, published)] = self.session.rows(_TABLE, name, self._publication)
        if tree is None:
            raise UnfitTable(None, f"there is no table {name} in {self.session.database}")
        table, *partitions = relations = msgspec.json.decode(tree, type=list[_Relation])
        filled = {column for each in relations for column in each.filled}
        attributes = {
            row[0]: self._attribute(row, filled) for row in msgspec.json.decode(columns or "[]")
        }
        generated = [each.column.name for each in attributes.values() if each.expression]
        for relation in relations:
            if problem := self._problem(relation, table, generated):
                raise UnfitTable(table.oid, problem)
        ids = {each.column.name: id for id, each in attributes.items()}
        return Definition(
            id=f"{self._database_id}/{table.oid}",
            oid=table.oid,
            schema=table.schema,
            name=table.name,
            is_partitioned=table.kind == "p",
            logs_old_rows=all(
                each.identity == "f" for each in (table, *(p for p in partitions if p.kind == "r"))
            ),
            key=tuple(ids[column] for column in table.key),
            key_stamp=table.constraint,
            last_id=table.last_id,
            attributes=attributes,
            storage={
                each.oid: Storage(
                    each.file, each.stamp, each.attached_by, each.was_created_attached
                )
                for each in relations
            },
            published=published,
        )

    def are_empty(self, oids: Collection[int]) -> bool:
        query = "SELECT sum(pg_relation_size(oid)) = 0 FROM unnest($1::oid[]) AS oid"
        return bool(self.session.value(query, list(oids)))

    def writers(self, table: Definition) -> dict[str, int | None]:
        """The open transactions that may have changed the table, and their processes."""
        query = """
            SELECT virtualtransaction, pid FROM pg_locks l JOIN pg_database d ON d.oid = l.database
            WHERE datname = current_database() AND relation = ANY ($1::oid[])
            AND mode = 'RowExclusiveLock' AND granted
        """
        return dict(self.session.rows(query, list(table.storage)))

    def was_altered_lately(self, table: Definition, slot: str) -> bool:
        """Whether a column or a partition is newer than both the slot's place and publication."""
        query = """
            SELECT FROM pg_replication_slots, pg_publication p, pg_publication_rel r, (
                SELECT xmin FROM pg_attribute WHERE attrelid = $2 AND attnum > 0 UNION ALL
                SELECT xmin FROM pg_class WHERE oid = ANY ($3::oid[]) AND oid <> $2
            ) AS made (transaction)
            WHERE slot_name = $1 AND pubname = $1 AND prpubid = p.oid AND prrelid = $2
            AND age(transaction) BETWEEN 0 AND least(age(catalog_xmin), age(r.xmin)) LIMIT 1
        """
        result = self.session.connection.execute(query, [slot, table.oid, list(table.storage)])
        return result.rowcount > 0

    def _attribute(self, row: list[Any], filled: set[str]) -> Attribute:
        id, name, type_oid, modifier, nullable, stamp, collation, expression, expression_oid = row
        spelling: set[str] = set()
        kind = self._type(type_oid, modifier, spelling)
        column = Column(id, name, kind, nullable, expression is not None)
        is_filled = name in filled
        parts = stamp, collation, is_filled, expression, expression_oid, frozenset(spelling)
        return Attribute(column, type_oid, modifier, *parts)

    def _type(self, oid: int, modifier: int, spelling: set[str]) -> Type:
        if (oid, modifier) in self._builtin:
            return self._builtin[oid, modifier]
        rows = self.session.rows(_TYPE, oid, modifier)
        if not rows:
            raise MillweirError("a column's type was dropped while it was being looked up")
        letter, schema, name, text, base, base_modifier, element, *parts, labels, fields = rows[0]
        of = None
        if element:
            of = self._type(element, modifier, spelling)
        elif inner := base or parts[0] or parts[1]:
            of = self._type(inner, base_modifier, spelling)
        if letter == "e":
            spelling.update([str(oid), *(f"{id} {label}" for id, label in labels or ())])
        elif letter == "c":
            spelling.add(f"{oid} {[(field[0], field[2]) for field in fields or ()]}")
        found = Type(
            "array" if element else _KINDS.get(letter, "base"),
            schema,
            name,
            text,
            of,
            tuple(label for _, label in labels or ()),
            tuple((each[1], self._type(each[2], each[3], spelling)) for each in fields or ()),
        )
        if oid < _FIRST_USER_OID and not spelling:
            self._builtin[oid, modifier] = found
        return found

    def _problem(self, relation: _Relation, table: _Relation, generated: list[str]) -> str | None:
        name, identity = relation.sql, relation.identity
        if relation.kind == "f":
            return f"the partition {name} is a foreign table, which has no log"
        if not relation.is_logged and relation.kind == "r":
            return f"{name} is unlogged; run ALTER TABLE {name} SET LOGGED"
        if relation is table and (identity == "n" or (not table.key and identity != "f")):
            return (
                f"{name} has no primary key that identifies its rows; add one, or run "
                f"ALTER TABLE {name} REPLICA IDENTITY FULL"
            )
        # A partition does not inherit its table's replica identity.
        is_like_table = identity != "n" and table.key and set(relation.key) == set(table.key)
        if relation.kind == "r" and identity != "f" and not is_like_table:
            return (
                f"the partition {name} does not identify its rows as its table does; run "
                f"ALTER TABLE {name} REPLICA IDENTITY FULL"
            )
        for column in generated:
            if column in relation.key:
                return (
                    f"the key of {name} has the generated column {column}, which the log leaves "
                    f"out; name another key with ALTER TABLE {name} REPLICA IDENTITY USING INDEX"
                )
            if identity == "f" and self.session.connection.info.server_version >= 180000:
                return (
                    f"{name} has REPLICA IDENTITY FULL and the generated column {column}, so "
                    "PostgreSQL would refuse its updates; identify its rows by a primary key"
                )
        return None
