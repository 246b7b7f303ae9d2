"""What a table must do to get from one shape of its source to the next."""

import pyarrow as pa

from millweir.formats.changes.shape import Shape, id_of
from millweir.formats.changes.source_type import source_type
from millweir.tables.spec import Alteration, TableSpec

DELETES = "_millweir_deletes"


def alteration(old: Shape, new: Shape) -> Alteration:
    """Only a column with an id can be known to be renamed or dropped."""
    has_ids = old.table is not None and new.table is not None and old.table.id == new.table.id
    by_id = {id_of(each): each for each in new.columns}
    by_name = {each.name: each for each in new.columns}
    renamed, dropped, retyped = {}, set(), {}
    for column in old.columns:
        id = id_of(column)
        if (now := by_id.get(id) if id and has_ids else by_name.get(column.name)) is None:
            dropped |= {column.name} if id else set()
            continue
        if now.name != column.name:
            renamed[column.name] = now.name
        if _type(now) != _type(column):
            retyped[now.name] = column
    old_key = tuple(renamed.get(name, name) for name in old.key)
    is_rekeyed = bool(old.columns) and (
        set(old_key) != set(new.key) or not dropped.isdisjoint(old.key)
    )
    return Alteration(renamed, frozenset(dropped), retyped, old_key if is_rekeyed else None)


def spec_of(old: Shape, new: Shape, *, is_envelope: bool, overwrite: bool = False) -> TableSpec:
    deletes = DELETES if new.key or is_envelope else None
    return TableSpec(new.columns, new.key, deletes, overwrite, alteration=alteration(old, new))


def as_rows(rows: pa.StructArray, deletes: pa.BooleanArray) -> pa.RecordBatch:
    return pa.record_batch([*rows.flatten(), deletes], [*rows.type.names, DELETES])


def _type(column: pa.Field) -> tuple[object, ...]:
    """An enum with more labels is the same type."""
    own = source_type(column)
    return column.type, own and (own.sql, own.plain.sql, own.of and own.of.sql)
