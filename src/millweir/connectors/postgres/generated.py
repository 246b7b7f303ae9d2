"""Has PostgreSQL compute the generated columns of a batch of changes, which its log leaves out."""

from __future__ import annotations

from psycopg import sql

from millweir.connectors.postgres.definition import Definition
from millweir.connectors.postgres.rows import HAS_NEW, HAS_OLD, NEW, OLD, Rows
from millweir.connectors.postgres.session import Session, listed, unnested
from millweir.schemas.captured import Table


def compute(rows: Rows, table: Table, definition: Definition, session: Session) -> None:
    """Such an expression is immutable, so it gives what the row had."""
    sides = [(NEW, HAS_NEW), (OLD, HAS_OLD)] if definition.logs_old_rows else [(NEW, HAS_NEW)]
    lines = [
        (row, side) for row, flags in enumerate(rows.flags) for side, has in sides if flags & has
    ]
    for place, column in enumerate(table.columns):
        if not column.generated:
            continue
        generated = definition.attributes[column.id]
        assert generated.expression is not None
        inputs = {
            at: attribute
            for at, each in enumerate(table.columns)
            if (attribute := definition.attributes.get(each.id))
            and not each.generated
            and attribute.column.name.replace('"', '""') in generated.expression
        }
        for row, _ in lines:
            if any(rows.is_missing(row, at) for at in inputs):
                rows.set_missing(row, place)
        known = [line for line in lines if not rows.is_missing(line[0], place)]
        named = [
            sql.SQL("{} AS {}").format(each.cast(sql.SQL(f"c{at + 1}")), each.name)
            for at, each in enumerate(inputs.values())
        ]
        query = sql.SQL("SELECT {} FROM (SELECT {} FROM {}) AS inputs").format(
            generated.cast(sql.SQL(f"({generated.expression})")),
            listed([sql.SQL("c0::oid AS tableoid"), *named]),
            unnested(len(inputs) + 1),
        )
        texts = [[rows.text(row, side, at) for row, side in known] for at in inputs]
        found = session.texts(query, [str(definition.oid)] * len(known), *texts)
        for (row, side), (text,) in zip(known, found, strict=True):
            rows.set([row], side, place, text)
