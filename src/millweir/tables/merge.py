"""Applies a batch's upserts and deletes to a table that is read piece by piece."""

from collections import Counter
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from millweir.failure import MillweirError
from millweir.formats.identity import identities
from millweir.tables.columns import Columns, followed, no_rows, require_same
from millweir.tables.spec import DELETED, TableSpec


def columns_after(existing: pa.Schema, spec: TableSpec, table: object) -> Columns:
    if not spec.follows_columns:
        require_same(existing, spec.columns, table)
    sources = spec.alteration.sources(existing.names, table)
    return followed(existing, sources, spec.columns, spec.alteration.retyped, table)


class MergeByKey:
    """A row stays in its piece when it is replaced, and keeps the columns that the batch lacks."""

    def __init__(self, spec: TableSpec, columns: Columns, changes: pa.Table) -> None:
        self.compared: Sequence[str] = spec.key
        changes = last_of_each_key(changes, spec.key)
        self._rows = columns.of_new(changes)
        self._keys = identities(self._rows.select(spec.key))
        self._carried = set(columns.schema.names) - set(spec.columns.names)
        self._is_waiting = pc.invert(changes[DELETED].combine_chunks())

    def touches(self, rows: pa.Table) -> bool:
        return bool(pc.any(pc.is_in(identities(rows.select(self.compared)), self._keys)).as_py())

    def applied(self, rows: pa.Table) -> pa.Table:
        keys = identities(rows.select(self.compared))
        new = self.take(keys)
        if self._carried:
            old = rows.take(pc.index_in(identities(new.select(self.compared)), keys))
            merged = [(old if name in self._carried else new)[name] for name in new.column_names]
            new = pa.Table.from_arrays(merged, schema=new.schema)
        return pa.concat_tables([rows.filter(pc.invert(pc.is_in(keys, self._keys))), new])

    def take(self, keys: pa.Array) -> pa.Table:
        """The new rows with these keys. They are not given out again."""
        is_taken = pc.and_(self._is_waiting, pc.is_in(self._keys, keys))
        self._is_waiting = pc.and_not(self._is_waiting, is_taken)
        return self._rows.filter(is_taken)

    def rest(self) -> pa.Table:
        return self._rows.filter(self._is_waiting)


class MergeByValue:
    """For a table without a key, where a delete removes one of the rows that equal it."""

    def __init__(self, spec: TableSpec, columns: Columns, changes: pa.Table) -> None:
        self.compared: Sequence[str] = spec.columns.names
        rows = columns.of_new(changes)
        deleted = identities(rows.filter(changes[DELETED]).select(self.compared))
        self._may_miss = spec.deletes_may_miss
        self._wanted = deleted.unique()
        self._deletes = Counter(deleted.to_pylist())
        self._rest = self.applied(rows.filter(pc.invert(changes[DELETED])))

    def touches(self, rows: pa.Table) -> bool:
        return any(self._deletes[value] for _, value in self._candidates(rows))

    def applied(self, rows: pa.Table) -> pa.Table:
        removed = []
        for position, value in self._candidates(rows):
            if self._deletes[value]:
                self._deletes[value] -= 1
                removed.append(position)
        is_removed = pc.is_in(pa.arange(0, len(rows)), pa.array(removed, pa.int64()))
        return rows.filter(pc.invert(is_removed))

    def rest(self) -> pa.Table:
        if (count := self._deletes.total()) and not self._may_miss:
            raise MillweirError(no_equal_row(count))
        return self._rest

    def _candidates(self, rows: pa.Table) -> Iterable[tuple[int, bytes]]:
        values = identities(rows.select(self.compared))
        found = pc.indices_nonzero(pc.is_in(values, self._wanted))
        return zip(found.to_pylist(), values.take(found).to_pylist(), strict=True)


def merge_of(spec: TableSpec, columns: Columns, changes: pa.Table) -> MergeByKey | MergeByValue:
    return (MergeByKey if spec.key else MergeByValue)(spec, columns, changes)


def no_equal_row(count: int) -> str:
    return (
        f"{count} of the rows to change or delete are not in the table, which has no key to find"
        " them by, so it is no longer a copy of its source; if no new snapshot of the source"
        " mends that, copy the source to a new table"
    )


def last_of_each_key(changes: pa.Table, key: Sequence[str]) -> pa.Table:
    numbered = pa.table({"key": identities(changes.select(key)), "row": pa.arange(0, len(changes))})
    return changes.take(numbered.group_by("key").aggregate([("row", "max")])["row_max"].sort())


def with_keys(pieces: Iterable[pa.Table], keys: pa.Table, columns: pa.Schema) -> pa.Table:
    """The rows of a table that have one of these keys."""
    shape, wanted = Columns(columns, {}), identities(keys)
    found = [
        rows.filter(pc.is_in(identities(rows.select(keys.column_names)), wanted))
        for rows in map(shape.of_new, pieces)
    ]
    return pa.concat_tables([pa.table(no_rows(columns)), *found])
