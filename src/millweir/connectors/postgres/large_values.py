"""Fills in the large values that an update did not touch, and that the log therefore lacks.

Such a value is the one that the row had before. That is in an earlier change of the batch, or in
the key's latest record in the topic. The table is quicker to ask, but counts only if its row is
provably the one that this very change made. What none of them can tell stays missing.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import psycopg
from psycopg import sql

from millweir.connectors.postgres.definition import was_rewritten
from millweir.connectors.postgres.envelope import Envelope
from millweir.connectors.postgres.forms import as_text
from millweir.connectors.postgres.position import TableState
from millweir.connectors.postgres.rows import HAS_NEW, IS_INCOMPLETE, NEW, SKIP_NEW, SKIP_OLD, Rows
from millweir.connectors.postgres.session import Session, unnested
from millweir.schemas.captured import UNAVAILABLE

_PART_BYTES = 4 << 20
_MAX_PART_ROWS = 256


class _Source(msgspec.Struct):
    epoch: int = 0
    revision: int | None = None
    unavailable: list[str] = []


class _Record(msgspec.Struct):
    source: _Source
    after: dict[str, Any] | None = None


_decode = msgspec.json.Decoder(_Record, float_hook=str).decode


@dataclass
class _Unknown:
    """One value, which a row kept through one or more changes."""

    column: int
    key: bytes | None
    """The row's before the first of them, if its latest record is of this row."""
    rows: list[int] = field(default_factory=list)


@dataclass
class LargeValues:
    envelope: Envelope
    state: TableState
    session: Session
    latest: Callable[[Collection[bytes]], Iterable[tuple[bytes, bytes]]]

    def complete(self, rows: Rows, open_transaction: int | None) -> Iterator[Rows]:
        """In parts of a bounded size. Each must be sent before the next is asked for."""
        keys, transactions = self.envelope.keys(rows), rows.transactions
        last = {key: row for row, pair in enumerate(keys) for key in pair}
        is_last = [
            last[new] == row and transactions[row] != open_transaction
            for row, (_, new) in enumerate(keys)
        ]
        start, count = 0, 8
        while start < len(rows):
            stop = start + count
            part = rows.part(start, stop)
            unknown = self._follow(part, keys[start:stop])
            unknown = self._ask_table(part, unknown, is_last[start:stop])
            self._ask_topic(part, unknown)
            added = len(part.data) - len(rows.data) or 1
            yield part
            start, count = (
                stop,
                max(min(count * _PART_BYTES // added, 2 * count, _MAX_PART_ROWS), 1),
            )

    def _follow(self, rows: Rows, keys: list[tuple[bytes, bytes]]) -> list[_Unknown]:
        """Fills in what an earlier change has, and returns the rest."""
        previous: dict[bytes, int] = {}
        unknown: list[_Unknown] = []
        kept: dict[tuple[int, int], _Unknown] = {}
        for row, (flags, (old, new)) in enumerate(zip(rows.flags, keys, strict=True)):
            earlier = previous.pop(old, None)
            if not flags & HAS_NEW or flags & SKIP_NEW:
                continue
            previous[new] = row
            for column in range(rows.width) if flags & IS_INCOMPLETE else ():
                if not rows.is_missing(row, column):
                    continue
                if earlier is not None and not rows.is_missing(earlier, column):
                    rows.copy(earlier, row, column)
                    continue
                if earlier is None:
                    unknown.append(_Unknown(column, None if flags & SKIP_OLD else old))
                kept[row, column] = unknown[-1] if earlier is None else kept[earlier, column]
                kept[row, column].rows.append(row)
        settled, columns = self.state.settled, self.envelope.table.columns
        assert settled is not None
        return [
            each
            for each in unknown
            if columns[each.column].id not in settled.attributes
            or not was_rewritten(settled, self.state.seen, columns[each.column].id)
        ]

    def _ask_table(
        self, rows: Rows, unknown: list[_Unknown], is_last: list[bool]
    ) -> list[_Unknown]:
        table, columns = self.state.seen, self.envelope.table.columns
        places = {column.id: at for at, column in enumerate(columns)}
        if not table.key or not places.keys() >= set(table.key):
            return unknown
        matches = sql.SQL(" AND ").join(
            sql.SQL("t.{} = {}").format(each.name, each.cast(sql.SQL(f"given.c{at + 3}")))
            for at, each in enumerate(table.key_attributes)
        )
        # One statement changes a row once, so a row made by a transaction's first is this one.
        query = """
            SELECT given.c0, t.{} FROM {} JOIN {} t ON {} WHERE t.xmin::text = given.c1
            AND (given.c2 = 'True' OR (t.cmin::text = '0' AND t.xmax::text = '0'))
        """
        left = dict(enumerate(unknown))
        for column in {each.column for each in unknown}:
            if (attribute := table.attributes.get(columns[column].id)) is None:
                continue
            asked = {at: each.rows[-1] for at, each in enumerate(unknown) if each.column == column}
            texts = [
                [str(at) for at in asked],
                [str(rows.transactions[row]) for row in asked.values()],
                [str(is_last[row]) for row in asked.values()],
                *([rows.text(row, NEW, places[id]) for row in asked.values()] for id in table.key),
            ]
            parts = attribute.name, unnested(len(texts)), table.target, matches
            try:
                found = self.session.texts(sql.SQL(query).format(*parts), *texts)
            except (psycopg.ProgrammingError, psycopg.DataError, psycopg.errors.LockNotAvailable):
                break  # it is being altered
            for at, text in found:
                rows.set(left.pop(int(at or 0)).rows, NEW, column, text)
        return list(left.values())

    def _ask_topic(self, rows: Rows, unknown: list[_Unknown]) -> None:
        by_key: dict[bytes, list[_Unknown]] = {}
        for each in unknown:
            if each.key is not None:
                by_key.setdefault(each.key, []).append(each)
        for key, value in self.latest(by_key) if by_key else ():
            try:
                record = _decode(value)
            except msgspec.DecodeError:  # someone else's
                continue
            if record.source.epoch != self.state.epoch or record.after is None:
                continue
            names = self.state.names.get(record.source.revision or 0, {})
            for each in by_key[key]:
                name = names.get(self.envelope.table.columns[each.column].id, "")
                found = record.after.get(name)
                is_lacking = found == UNAVAILABLE and (
                    record.source.revision is None or name in record.source.unavailable
                )
                if found is not None and not is_lacking:
                    text = as_text(found, self.envelope.forms[each.column])
                    rows.set(each.rows, NEW, each.column, text.encode())
