"""The actions by which a Delta table takes a batch: the files that go, and those that come.

They are worked out for one version. If another writer comes first they are worked out again, and
what was learned of each file is kept, so a second try costs only what the other writer changed.
"""

from collections.abc import Iterable
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from millweir.failure import MillweirError
from millweir.tables.condition import Condition
from millweir.tables.delta import files
from millweir.tables.delta.files import Part
from millweir.tables.delta.layout import Layout, only_gains_fields
from millweir.tables.delta.log import Entry, Json, Snapshot, identity
from millweir.tables.delta.protocol import has_rules, is_set
from millweir.tables.delta.rewriter import Rewriter, Staged
from millweir.tables.delta.statistics import file_bounds
from millweir.tables.delta.upsert import Upsert
from millweir.tables.sink import Batch
from millweir.tables.spec import NoPartitionsToReplace, OtherPartitions, TableSpec


class Change:
    """One batch's change. It is valid while the table keeps its protocol and its metadata."""

    def __init__(self, at: Snapshot, spec: TableSpec, batch: Batch, staged: list[Staged]) -> None:
        self._rewriter = Rewriter(at, spec, batch, staged)
        self._spec, self._old, self._new = spec, self._rewriter.old, self._rewriter.new
        if spec.partition_by and spec.partition_by != self._new.partition_by:
            raise OtherPartitions(at.bucket, self._new.partition_by, spec.partition_by)
        self._made_for = _rules(at)
        self._upsert = Upsert(self._rewriter)
        self._fates: dict[object, list[Json] | None] = {}
        """By file: what takes its place, or None if it stays."""

    def fits(self, snapshot: Snapshot) -> bool:
        return _rules(snapshot) == self._made_for

    def actions(self, snapshot: Snapshot) -> Entry:
        spec = self._spec
        if spec.changes_rows and self._rewriter.staged and not spec.overwrite:
            removed, added = self._upsert.replaced(snapshot)
        else:
            removed, kept = self._replace(snapshot)
            added = [{"add": file} for file in (*kept, *self._new_files)]
        if removed and is_set(snapshot.properties, "delta.appendOnly"):
            raise MillweirError(
                f"the table {snapshot.bucket} only takes appends (delta.appendOnly), and this write"
                " would change or remove rows; unset that property, or write to another table"
            )
        metadata = self._new.metadata | {"configuration": snapshot.properties}
        return [
            *(
                [{"protocol": self._rewriter.protocol}]
                if self._rewriter.protocol != snapshot.protocol
                else []
            ),
            *([{"metaData": metadata}] if self._new is not self._old else []),
            *({"remove": files.removal(file)} for file in removed),
            *added,
        ]

    @cached_property
    def _new_files(self) -> list[Json]:
        rewriter = self._rewriter
        if self._spec.changes_rows and rewriter.staged:
            return rewriter.write(rewriter.checked([rewriter.new_merge().rest()]))
        ready = [file for each in rewriter.staged if self._is_ready(each) for file in each.files]
        others = rewriter.staged_rows(
            [each for each in rewriter.staged if not self._is_ready(each)]
        )
        return ready + rewriter.write(rewriter.checked(map(rewriter.columns.of_new, others)))

    def _is_ready(self, staged: Staged) -> bool:
        """Whether a task's files can be added as they are. The table may have changed since."""
        return takes_files_of(self._new, self._spec) and (
            tuple(staged.layout["partitionColumns"]) == self._new.partition_by
            and not staged.is_for_the_driver
        )

    def _replace(self, snapshot: Snapshot) -> tuple[list[Json], list[Json]]:
        """The files that go, and new ones with those of their rows that stay."""
        spec = self._spec
        if not spec.overwrite and not self._rewriter.rewrites_all:
            return [], []
        if spec.overwrite and spec.replace_where is None and not spec.replaces_partitions:
            return snapshot.files, []
        is_dynamic = spec.overwrite and spec.replace_where is None
        if is_dynamic and not self._new.partition_by and snapshot.files:
            raise NoPartitionsToReplace(snapshot.bucket)
        unseen = [file for file in snapshot.files if identity(file) not in self._fates]
        with_keys = set(map(identity, self._rewriter.may_be_touched(unseen)))
        for part in files.parts_at(snapshot, unseen, self._old):
            self._fates[identity(part.file)] = self._fate(part, identity(part.file) in with_keys)
        removed = [file for file in snapshot.files if self._fates[identity(file)] is not None]
        return removed, [new for file in removed for new in self._fates[identity(file)] or ()]

    def _fate(self, part: Part, may_have_keys: bool) -> list[Json] | None:
        """The files that take this one's place, which may be none. None if it stays."""
        condition, has_replaced_rows = self._condition, False
        if condition is not None:
            # Bounds are of the old columns, which a rewrite may rename or retype.
            names = () if self._rewriter.rewrites_all else condition.columns
            bounds = file_bounds(part.file, self._old, names)
            if condition.must_match(bounds):
                return []
            has_replaced_rows = condition.may_match(bounds) and any(
                len(rows.filter(condition.expression))
                for rows in self._rewriter.old_rows(part, condition.columns)
            )
        elif self._spec.overwrite and _partition(part.file, self._old) in self._new_partitions:
            return []
        has_keys = may_have_keys and self._rewriter.touches(part)  # a key must not be there twice
        if not (self._rewriter.rewrites_all or has_replaced_rows or has_keys):
            return None
        kept: Iterable[pa.Table] = self._rewriter.old_rows(part)
        if condition is not None:
            kept = (rows.filter(~condition.expression) for rows in kept)
        if has_keys:
            kept = (rows.filter(pc.invert(self._rewriter.has_changed_key(rows))) for rows in kept)
        return self._rewriter.write(kept)

    @cached_property
    def _condition(self) -> Condition | None:
        return self._spec.condition(self._new.columns)

    @cached_property
    def _new_partitions(self) -> set[tuple[str, ...]]:
        return {_partition(file, self._new) for file in self._new_files}


def takes_files_of(table: Layout, spec: TableSpec) -> bool:
    """Whether tasks can write the table's files, so that the driver need not touch the rows."""
    kinds = {field.name: field.type for field in table.columns}
    return (
        not spec.changes_rows
        and table.mapping == "none"
        and not has_rules(table)
        and set(table.partition_by) < set(spec.columns.names)
        and all(
            only_gains_fields(field.type, kind := kinds.get(field.name, field.type))
            or only_gains_fields(kind, field.type)
            for field in spec.columns
        )
    )


def _rules(snapshot: Snapshot) -> tuple[object, ...]:
    """All that decides what a commit may hold. How long old versions are kept does not."""
    properties = {k: v for k, v in snapshot.properties.items() if "RetentionDuration" not in k}
    return snapshot.protocol, snapshot.metadata | {"configuration": properties}


def _partition(file: Json, layout: Layout) -> tuple[str, ...]:
    """A file's partition in a form that compares equal, whatever the spelling, and for NaN."""
    return tuple(repr(value.as_py()) for value in layout.partition(file).values())
