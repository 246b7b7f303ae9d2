"""Decides which changes a snapshot in chunks already has, or will have.

A chunk is a range of keys, read at its own moment. A change to a key is sent only if that key's
chunk has been read and did not see the change's transaction. Later chunks see all that earlier
ones do, so for each transaction those are the keys up to one bound, and those above the last key.
"""

from __future__ import annotations

from bisect import bisect_left

from psycopg import sql

from millweir.connectors.postgres.definition import Definition
from millweir.connectors.postgres.position import Key, Snapshot
from millweir.connectors.postgres.rows import HAS_NEW, HAS_OLD, NEW, OLD, SKIP_NEW, SKIP_OLD, Rows
from millweir.connectors.postgres.session import Session, listed, unnested
from millweir.schemas.captured import Table


def hold_back(
    rows: Rows, snapshot: Snapshot, table: Table, definition: Definition, session: Session
) -> None:
    """For changes that the first chunk did not see. PostgreSQL compares the keys."""
    bounds = {each: _bound(snapshot, each) for each in set(rows.transactions)}
    flags, ids = rows.flags, [column.id for column in table.columns]
    asked = [
        (row, side, bound)
        for row, transaction in enumerate(rows.transactions)
        if (bound := bounds[transaction]) is not None
        for side, has in ((OLD, HAS_OLD), (NEW, HAS_NEW))
        if flags[row] & has
    ]
    if not asked or snapshot.last_key is None:
        return
    width = len(definition.key)
    places = [ids.index(id) for id in definition.key]
    texts = [
        [str(at) for at in range(len(asked))],
        *([rows.text(row, side, place) for row, side, _ in asked] for place in places),
        *([bound[at] for _, _, bound in asked] for at in range(width)),
    ]
    key, low = (
        key_of(definition, [sql.SQL(f"c{first + at}") for at in range(width)])
        for first in (1, 1 + width)
    )
    query = sql.SQL("SELECT c0::int FROM {} WHERE {} > {} AND {} <= {}").format(
        unnested(len(texts)), key, low, key, literal(definition, snapshot.last_key)
    )
    for (at,) in session.rows(query, *texts):
        row, side, _ = asked[at]
        flags[row] |= SKIP_OLD if side == OLD else SKIP_NEW


def key_of(definition: Definition, texts: list[sql.SQL] | list[sql.Literal]) -> sql.Composed:
    pairs = zip(definition.key_attributes, texts, strict=True)
    return sql.SQL("({})").format(listed([attribute.cast(text) for attribute, text in pairs]))


def literal(definition: Definition, key: Key) -> sql.Composed:
    return key_of(definition, [sql.Literal(text) for text in key])


def _bound(snapshot: Snapshot, transaction: int) -> Key | None:
    """Keys above it, up to the last key, are the snapshot's. None if there are no such."""
    chunks = snapshot.chunks
    first = bisect_left(chunks, True, 1, key=lambda chunk: chunk.visibility.sees(transaction))
    if first < len(chunks):
        return chunks[first].after
    return None if snapshot.is_read else snapshot.reached
