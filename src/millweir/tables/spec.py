"""A table sink's columns, and whether its rows are added, or replace and delete others by key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from millweir.failure import MillweirError
from millweir.tables.columns import converted
from millweir.tables.condition import Condition
from millweir.tables.condition_parser import parse_condition

DELETED = "_millweir_deleted"


class ForeignRows(MillweirError):
    def __init__(self, table: object, rows: str = "rows") -> None:
        super().__init__(
            f"the table {table} holds {rows} that this job did not write, and the job would now "
            "replace all that is in it; move them out, or write to a new table"
        )


class OtherPartitions(MillweirError):
    def __init__(self, table: object, own: Sequence[str], asked: Sequence[str]) -> None:
        has = f"is partitioned by {', '.join(own)}" if own else "has no partitions"
        super().__init__(
            f"the table {table} {has}, and partitionBy says {', '.join(asked)}; leave that out, or"
            " use a new table"
        )


class NoPartitionsToReplace(MillweirError):
    def __init__(self, table: object) -> None:
        super().__init__(
            f"the table {table} has no partitions to overwrite, so nothing was written; to replace"
            " all its rows, set partitionOverwriteMode to static"
        )


@dataclass(frozen=True)
class Alteration:
    """What became of the writer's columns since its last batch, where the rows cannot show it."""

    renamed: Mapping[str, str] = field(default_factory=dict)
    """From the old name to the new."""
    dropped: frozenset[str] = frozenset()
    """By their old names."""
    retyped: Mapping[str, pa.Field] = field(default_factory=dict)
    """By their new names, as they were. These take their new type even if it is no wider."""
    old_key: tuple[str, ...] | None = None
    """If the key has changed, its columns by their new names."""

    def sources(self, existing: list[str], table: object) -> dict[str, str]:
        """The table's columns that stay: by each one's new name, its present one."""
        sources: dict[str, str] = {}
        for name in existing:
            if name in self.dropped:
                continue
            if (new := self.renamed.get(name, name)) in sources:
                raise MillweirError(
                    f"a column was renamed to {new}, and the table {table} has another of that"
                    " name; rename or drop that one"
                )
            sources[new] = name
        return sources


@dataclass(frozen=True)
class TableSpec:
    columns: pa.Schema
    """Those that the rows bring. They also have the column `delete_when`."""
    key: tuple[str, ...] = ()
    delete_when: str | None = None
    """Without a key, such a row deletes one row that equals it."""
    overwrite: bool = False
    own_rows_only: bool = False
    """Whether an overwrite is refused where it would remove what another writer wrote."""
    follows_columns: bool = True
    """Whether the table gets new columns and wider types, or they are refused."""
    alteration: Alteration = Alteration()
    deletes_may_miss: bool = False
    """Without a key, whether a delete that finds no equal row is passed over."""
    partition_by: tuple[str, ...] = ()
    """A new table's partitions. An existing table keeps its own, and refuses others."""
    replace_where: str | None = None
    """With `overwrite`: an SQL condition on the rows that go. Every new row must meet it."""
    time_zone: str = "UTC"
    """Of the times in `replace_where` that name none."""
    replaces_partitions: bool = False
    """With `overwrite`: only the partitions that get new rows lose their old ones."""
    keep_snapshots_ms: int | None = None
    """How long a replaced state stays readable. None is the table's own setting, or a week."""
    joins_files: bool | None = None
    """Whether a Parquet table joins its small files from now on. None leaves that as it is."""

    @property
    def changes_rows(self) -> bool:
        return bool(self.key or self.delete_when)

    def condition(self, columns: pa.Schema) -> Condition | None:
        """`replace_where`, parsed for these columns."""
        if not self.overwrite or self.replace_where is None:
            return None
        return parse_condition(self.replace_where, columns, self.time_zone)

    def without_deletes(self, staged: pa.Table) -> pa.Table:
        return staged.filter(~pc.field(DELETED)) if self.changes_rows else staged

    def for_staging(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        for name in self.key:
            if rows[name].null_count:
                raise MillweirError(f"a row has null in its key {name}; filter such rows out")
        staged = pa.record_batch(
            [converted(rows[field.name], field) for field in self.columns], self.columns.names
        )
        if self.delete_when:
            return staged.append_column(DELETED, rows[self.delete_when].fill_null(False))
        return staged.append_column(DELETED, pa.repeat(False, len(rows))) if self.key else staged
