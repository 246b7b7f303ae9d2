"""Tells which columns a change in the log is about.

The log gives names and types, as they were. The catalog gives ids, as they are. So the log's
columns are matched against two definitions, from before the change and from after it.
"""

from __future__ import annotations

from msgspec.structs import replace

from millweir.connectors.postgres.definition import Definition, has_unknown_order, was_rewritten
from millweir.connectors.postgres.pgoutput import Relation
from millweir.schemas.captured import Column


def columns_at(
    relation: Relation, settled: Definition, seen: Definition
) -> tuple[Column, ...] | None:
    """With the generated ones, which the log leaves out. None if it can't be told."""
    ids = _logged_ids(relation, settled, seen)
    if ids is None:
        return None
    columns = {}
    for id, (name, type_oid, modifier) in zip(ids, relation.columns, strict=True):
        before = settled.attributes.get(id)
        known = seen.attributes.get(id) or before
        if known and was_rewritten(settled, seen, id):
            # Its changes are sent only as long as they surely fit the type that the topic knows.
            latest, known = known, before or known
            is_known = (type_oid, modifier) == (known.type_oid, known.modifier)
            if not is_known or (known.spelling and known.spelling != latest.spelling):
                return None
        if known is None or not known.has_same_values(type_oid):
            return None
        nullable = any(
            id not in table.attributes or table.attributes[id].column.nullable
            for table in (settled, seen)
        )
        columns[id] = replace(known.column, name=name, nullable=nullable)
    key = tuple(columns[id].name for id in sorted(settled.key) if id in columns)
    if key != settled.key_names or (relation.key is not None and relation.key != (key or None)):
        return None
    if relation.key is None and settled.key and settled.key_stamp != seen.key_stamp:
        return None  # the rows may be from a time without the key
    for id, before in settled.attributes.items():
        if before.expression and id in seen.attributes:
            nullable = before.column.nullable or seen.attributes[id].column.nullable
            columns[id] = replace(before.column, nullable=nullable)
    if len({column.name for column in columns.values()}) < len(columns):
        return None
    return tuple(column for _, column in sorted(columns.items()))


def _logged_ids(relation: Relation, settled: Definition, seen: Definition) -> list[int] | None:
    before, after = _logged(settled), _logged(seen)
    names = [name for name, *_ in relation.columns]
    if has_unknown_order(settled, seen):  # a snapshot follows, and mends a wrong match
        return list(before) if names == list(before.values()) else None
    if len(names) == len(before):
        return list(before)
    if len(before) < len(names) <= len(after) or len(names) == len(after):
        return list(after)[: len(names)]
    ids = [id for id, name in before.items() if name in names]  # some of several drops
    is_renamed = not after.items() <= before.items()
    return None if is_renamed or [before[id] for id in ids] != names else ids


def _logged(table: Definition) -> dict[int, str]:
    return {id: each.column.name for id, each in table.attributes.items() if not each.expression}
