"""A table sink's columns, and whether its rows are added, or replace and delete others by key."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from millweir.failure import MillweirError

DELETED = "_millweir_deleted"
ROW = "_millweir_row"


class ColumnMismatch(MillweirError):
    def __init__(self, difference: str) -> None:
        super().__init__(f"{difference}; make them agree, or use a new table")
        self.difference = difference


class ForeignRows(MillweirError):
    def __init__(self, table: object, rows: str = "rows") -> None:
        super().__init__(
            f"the table {table} holds {rows} that this job did not write, and the job would now "
            "replace all that is in it; move them out, or write to a new table"
        )


@dataclass(frozen=True)
class TableSpec:
    columns: pa.Schema
    """The table's. The rows also have the column `delete_when`."""
    key: tuple[str, ...] = ()
    delete_when: str | None = None
    overwrite: bool = False
    own_rows_only: bool = False
    """Whether an overwrite is refused where it would remove what another writer wrote."""

    @property
    def staged(self) -> pa.Schema:
        return self.columns.append(pa.field(DELETED, pa.bool_())) if self.key else self.columns

    def for_staging(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        for name in self.key:
            if rows[name].null_count:
                raise MillweirError(f"a row has null in its key {name}; filter such rows out")
        columns = [rows[field.name].cast(field.type) for field in self.columns]
        if self.delete_when:
            columns.append(rows[self.delete_when].fill_null(False))
        elif self.key:
            columns.append(pa.repeat(False, rows.num_rows))
        return pa.RecordBatch.from_arrays(columns, schema=self.staged)

    def last_of_each_key(self, changes: pa.Table) -> pa.Table:
        last = self._numbered_keys(changes).group_by(self.key).aggregate([(ROW, "max")])
        return changes.take(last[f"{ROW}_max"].sort())

    def survivors(self, changes: pa.Table) -> pa.Table:
        return changes.filter(pc.invert(changes[DELETED])).drop_columns(DELETED)

    def untouched(self, rows: pa.Table, changes: pa.Table) -> pa.ChunkedArray:
        """The numbers of the rows whose key is not among the changes."""
        others = self._numbered_keys(rows).join(
            changes.select(self.key), self.key, join_type="left anti"
        )
        return others[ROW].sort()

    def require_same(self, existing: pa.Schema, table: object) -> None:
        """The order of the columns may differ."""
        for name in dict.fromkeys([*self.columns.names, *existing.names]):
            if name not in existing.names:
                difference = f"has no column {name}"
            elif name not in self.columns.names:
                difference = f"has a column {name}, which the rows lack"
            elif existing.field(name).type != self.columns.field(name).type:
                theirs, ours = existing.field(name).type, self.columns.field(name).type
                difference = f"has {name} as {theirs}, and the rows have it as {ours}"
            else:
                continue
            raise ColumnMismatch(f"the table {table} {difference}")

    def _numbered_keys(self, rows: pa.Table) -> pa.Table:
        return rows.select(self.key).append_column(ROW, pa.arange(0, rows.num_rows))
