"""Fills in the large values that Debezium leaves out of an update which did not touch them."""

from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.changes.changes import Changes
from millweir.formats.changes.shape import Shape
from millweir.formats.identity import identities
from millweir.tables.columns import Columns
from millweir.tables.sink import Table

_LACKS = (
    "the field {} lacks a large value that this sink has not seen; give the source's table REPLICA"
    " IDENTITY FULL"
)


def filled(
    changes: Changes, old_keys: pa.StructArray, shape: Shape, known: Shape, table: Table[Any]
) -> Changes:
    """Each is its row's value before the change: from an earlier change, or from the table.

    `old_keys` has, by record, the key that a row had before if that was another.
    """
    rows = pa.table(changes.rows.flatten(), changes.rows.type.names)
    keys, moved = rows.select(shape.key), old_keys.take(changes.positions)
    places = pa.arange(0, len(rows))
    before = pa.concat_tables([keys, pa.table(moved.flatten(), shape.key)]).take(
        pc.if_else(moved.is_valid(), pc.add(places, len(rows)), places)
    )
    names = [name for name in changes.withheld if name in known.columns.names]
    lacking = pa.repeat(False, len(rows))
    for mask in changes.withheld.values():
        lacking = pc.or_(lacking, mask)
    stored = Columns(shape.only([*shape.key, *names]).columns, {}).of_new(
        table.look_up(before.filter(lacking), names) if names else keys[:0]
    )
    own, sources = identities(keys), identities(before)
    related = pc.indices_nonzero(
        pc.and_not(pc.or_(lacking, pc.is_in(own, sources.filter(lacking))), changes.deletes)
    )
    in_table = identities(stored.select(shape.key)).to_pylist()
    problems = {}
    for name, mask in changes.withheld.items():
        latest = {key: len(rows) + at for at, key in enumerate(in_table) if name in names}
        chosen = []
        listed = (each.take(related).to_pylist() for each in (places, own, sources, mask))
        for at, key, source, is_withheld in zip(*listed, strict=True):
            if is_withheld and source not in latest:
                problems[changes.positions[at].as_py()] = _LACKS.format(name)
                chosen.append(at)
                continue
            latest[key] = latest[source] if is_withheld else at
            chosen.append(latest[key])
        where = pc.scatter(
            pa.array(chosen, pa.int64()), related.cast(pa.int64()), max_index=len(rows) - 1
        )
        values = pa.chunked_array(
            [*rows[name].chunks, *(stored[name].chunks if name in names else ())]
        )
        column = values.take(pc.coalesce(where, places))
        rows = rows.set_column(rows.column_names.index(name), name, column)
    columns = [each.combine_chunks() for each in rows.columns]
    whole = pa.StructArray.from_arrays(columns, fields=list(changes.rows.type))
    return replace(changes, rows=whole, withheld={}).without(problems)


def refused(changes: Changes) -> Changes:
    """Without a key, nothing says whose value it is."""
    return replace(changes, withheld={}).without(
        {
            at: _LACKS.format(name)
            for name, mask in changes.withheld.items()
            for at in changes.positions.filter(mask).to_pylist()
        }
    )
