"""The actions by which a Delta table takes a batch: the files that go, and those that come.

They are worked out for one version. If another writer comes first they are worked out again, and
what was learned of each file is kept, so a second try costs only what the other writer changed.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from itertools import chain
from operator import and_
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from millweir.failure import MillweirError
from millweir.formats.identity import identities
from millweir.tables.columns import Columns
from millweir.tables.condition import Condition
from millweir.tables.condition_parser import parse_condition
from millweir.tables.delta import files, library
from millweir.tables.delta.files import Part
from millweir.tables.delta.layout import Layout, only_gains_fields
from millweir.tables.delta.log import Entry, Json, Snapshot, identity
from millweir.tables.delta.protocol import has_rules, is_set, protocol_for
from millweir.tables.delta.statistics import file_bounds, pruned
from millweir.tables.merge import MergeByKey, MergeByValue, columns_after, merge_of
from millweir.tables.sink import Batch
from millweir.tables.spec import DELETED, TableSpec

_CHANGE_TYPE = pa.field("_change_type", pa.string())


class Staged(NamedTuple):
    """What a task wrote. Files in the table's own directories can be added as they are."""

    layout: Json
    files: list[Json]


class Change:
    """For as long as the table keeps its protocol and its metadata."""

    def __init__(self, at: Snapshot, spec: TableSpec, batch: Batch, staged: list[Staged]) -> None:
        self._bucket, self._spec, self._batch, self._staged = at.bucket, spec, batch, staged
        self._made_for = _rules(at)
        self._old = Layout(at.metadata)
        self._columns = columns_after(self._old.columns, spec, at.bucket)
        self._new = self._old.with_columns(self._columns, at.bucket)
        require_partitions(self._new, spec, at.bucket)
        self._protocol = protocol_for(self._new.metadata, at.protocol)
        self._rewrites_all = not self._old.keeps_files(self._columns)
        self._fates: dict[object, list[Json] | None] = {}
        """By file: what takes its place, or None if it stays."""
        self._is_touched: dict[object, bool] = {}
        self._merged: tuple[set[object], Entry] | None = None

    def fits(self, snapshot: Snapshot) -> bool:
        return _rules(snapshot) == self._made_for

    def actions(self, snapshot: Snapshot) -> Entry:
        spec = self._spec
        if spec.changes_rows and self._staged and not spec.overwrite:
            removed, added = self._merge(snapshot)
        else:
            removed, kept = self._replace(snapshot)
            added = [{"add": file} for file in (*kept, *self._new_files)]
        if removed and is_set(snapshot.properties, "delta.appendOnly"):
            raise MillweirError(
                f"the table {self._bucket} only takes appends (delta.appendOnly), and this write"
                " would change or remove rows; unset that property, or write to another table"
            )
        metadata = self._new.metadata | {"configuration": snapshot.properties}
        return [
            *([{"protocol": self._protocol}] if self._protocol != snapshot.protocol else []),
            *([{"metaData": metadata}] if self._new is not self._old else []),
            *({"remove": files.removal(file)} for file in removed),
            *added,
        ]

    # Appends and overwrites

    @cached_property
    def _new_files(self) -> list[Json]:
        if self._spec.changes_rows and self._staged:
            return self._write([self._new_merge().rest()])
        ready = [self._is_ready(each) for each in self._staged]
        others = [each for each, is_ready in zip(self._staged, ready, strict=True) if not is_ready]
        taken = [each for each, is_ready in zip(self._staged, ready, strict=True) if is_ready]
        written = self._write(map(self._columns.of_new, self._staged_rows(others)))
        return [*(file for each in taken for file in each.files), *written]

    def _is_ready(self, staged: Staged) -> bool:
        """Whether its files are as the table wants them, which may have changed since."""
        return takes_files_of(self._new, self._spec) and (
            tuple(staged.layout["partitionColumns"]) == self._new.partition_by
            and not staged.files[0]["path"].startswith(files.STAGED)
        )

    def _replace(self, snapshot: Snapshot) -> tuple[list[Json], list[Json]]:
        """The files that go, and new ones with those of their rows that stay."""
        spec = self._spec
        if not spec.overwrite and not self._rewrites_all:
            return [], []
        if spec.overwrite and spec.replace_where is None and not spec.replaces_partitions:
            return snapshot.files, []
        is_dynamic = spec.overwrite and spec.replace_where is None
        if is_dynamic and not self._new.partition_by and snapshot.files:
            raise MillweirError(
                f"the table {self._bucket} has no partitions to replace, so nothing was written; to"
                " replace all its rows, set partitionOverwriteMode to static"
            )
        unseen = [file for file in snapshot.files if identity(file) not in self._fates]
        with_keys = set(map(identity, self._may_be_touched(unseen))) if spec.key else set()
        for part in files.parts_at(snapshot, unseen, self._old):
            self._fates[identity(part.file)] = self._fate(part, identity(part.file) in with_keys)
        removed = [file for file in snapshot.files if self._fates[identity(file)] is not None]
        return removed, [new for file in removed for new in self._fates[identity(file)] or ()]

    def _fate(self, part: Part, may_have_keys: bool) -> list[Json] | None:
        condition, has_replaced_rows = self._condition, False
        if condition is not None:
            # Bounds are of the old columns, which a rewrite may rename or retype.
            names = () if self._rewrites_all else condition.columns
            bounds = file_bounds(part.file, self._old, names)
            if condition.must_match(bounds):
                return []
            has_replaced_rows = condition.may_match(bounds) and any(
                len(rows.filter(condition.expression))
                for rows in self._rows(part, condition.columns)
            )
        elif self._spec.overwrite and _partition(part.file, self._old) in self._new_partitions:
            return []
        has_keys = may_have_keys and self._touches(part)  # a key must not be there twice
        if not (self._rewrites_all or has_replaced_rows or has_keys):
            return None
        kept: Iterable[pa.Table] = self._rows(part)
        if condition is not None:
            kept = (rows.filter(~condition.expression) for rows in kept)
        if has_keys:
            kept = (rows.filter(pc.invert(self._has_changed_key(rows))) for rows in kept)
        return self._write(kept, are_new=False)

    @cached_property
    def _condition(self) -> Condition | None:
        return condition_of(self._spec, self._new.columns)

    @cached_property
    def _new_partitions(self) -> set[tuple[str, ...]]:
        return {_partition(file, self._new) for file in self._new_files}

    # Upserts and deletes

    def _merge(self, snapshot: Snapshot) -> tuple[list[Json], Entry]:
        unseen = [file for file in snapshot.files if identity(file) not in self._is_touched]
        self._is_touched |= dict.fromkeys(map(identity, unseen), self._rewrites_all)
        if not self._rewrites_all:
            for part in files.parts_at(snapshot, self._may_be_touched(unseen), self._old):
                self._is_touched[identity(part.file)] = self._touches(part)
        touched = [file for file in snapshot.files if self._is_touched[identity(file)]]
        names: set[object] = set(map(identity, touched))
        if self._merged is None or self._merged[0] != names:
            self._merged = names, self._merged_with(files.parts_at(snapshot, touched, self._old))
        return touched, self._merged[1]

    def _merged_with(self, parts: list[Part]) -> Entry:
        merge, before, after = self._new_merge(), [], []
        has_feed = is_set(self._old.properties, "delta.enableChangeDataFeed")
        has_feed = has_feed and bool(parts and self._spec.key) and not self._rewrites_all

        def merged() -> Iterator[pa.Table]:
            for rows in chain.from_iterable(map(self._rows, parts)):
                if has_feed:
                    before.append(rows.filter(self._has_changed_key(rows)))
                yield merge.applied(rows)
            yield merge.rest()

        def noted() -> Iterator[pa.Table]:
            for rows in self._checked(merged()):
                if has_feed:
                    after.append(rows.filter(self._has_changed_key(rows)))
                yield rows

        actions = [{"add": file} for file in self._write(noted(), are_new=False)]
        if has_feed:
            old = pa.concat_tables(before)
            feed = self._feed(old, pa.concat_tables([old.slice(0, 0), *after]))
            actions += [{"cdc": file} for file in feed]
        return actions

    def _feed(self, before: pa.Table, after: pa.Table) -> list[Json]:
        """Without these files, the change data feed would show every row that was copied."""

        def labelled(rows: pa.Table, other: pa.Table, if_in_both: str, if_not: str) -> pa.Table:
            keys, others = (identities(each.select(self._spec.key)) for each in (rows, other))
            label = pc.if_else(pc.is_in(keys, others), if_in_both, if_not)
            return rows.append_column(_CHANGE_TYPE.name, label)

        layout = self._new.with_plain_column(_CHANGE_TYPE)
        rows = [
            labelled(before, after, "update_preimage", "delete"),
            labelled(after, before, "update_postimage", "insert"),
        ]
        written = files.write(self._bucket, layout, rows, self._batch, files.CHANGE_DATA)
        kept = ("path", "partitionValues", "size")
        return [{name: file[name] for name in kept} | {"dataChange": False} for file in written]

    @cached_property
    def _changes(self) -> pa.Table:
        return pa.concat_tables(self._staged_rows(self._staged))

    def _new_merge(self) -> MergeByKey | MergeByValue:
        return merge_of(self._spec, self._columns, self._changes)

    @cached_property
    def _probe(self) -> MergeByKey | MergeByValue:
        """Only asked, and never applied."""
        return self._new_merge()

    @cached_property
    def _keys(self) -> pa.Table:
        return self._only(self._spec.key).of_new(self._changes)

    @cached_property
    def _key_identities(self) -> pa.Array:
        return identities(self._keys)

    def _has_changed_key(self, rows: pa.Table) -> pa.Array:
        return pc.is_in(identities(rows.select(self._spec.key)), self._key_identities)

    def _may_be_touched(self, candidates: list[Json]) -> list[Json]:
        if not self._staged:
            return []
        if not self._spec.key:
            return candidates if pc.any(self._changes[DELETED]).as_py() else []
        return (
            candidates if self._rewrites_all else files_with_keys(candidates, self._old, self._keys)
        )

    def _touches(self, part: Part) -> bool:
        return any(map(self._probe.touches, self._rows(part, self._probe.compared)))

    # Rows

    def _staged_rows(self, staged: list[Staged]) -> Iterator[pa.Table]:
        for each in staged:
            layout = Layout(each.layout)
            for file in each.files:
                yield from files.read(self._bucket, Part(file, layout), layout.columns)

    def _rows(self, part: Part, names: Iterable[str] | None = None) -> Iterator[pa.Table]:
        """An old file's, in the new columns."""
        columns = self._columns if names is None else self._only(names)
        wanted = pa.schema(map(self._old.columns.field, columns.sources.values()))
        return map(columns.of_old, files.read(self._bucket, part, wanted or self._old.columns))

    def _only(self, names: Iterable[str]) -> Columns:
        schema, sources = pa.schema(map(self._columns.schema.field, names)), self._columns.sources
        return Columns(schema, {name: sources[name] for name in schema.names if name in sources})

    def _checked(self, pieces: Iterable[pa.Table]) -> Iterable[pa.Table]:
        if not has_rules(self._new):
            return pieces
        generated = [
            name
            for name, field in self._new.fields.items()
            if "delta.generationExpression" in field["metadata"]
            and name not in self._spec.columns.names
        ]
        given = (rows.drop_columns(generated) for rows in pieces)
        return library.checked(given, self._new, self._protocol, self._bucket)

    def _write(self, pieces: Iterable[pa.Table], *, are_new: bool = True) -> list[Json]:
        rows = self._checked(pieces) if are_new else pieces
        return files.write(self._bucket, self._new, rows, self._batch)


def condition_of(spec: TableSpec, columns: pa.Schema) -> Condition | None:
    if not spec.overwrite or spec.replace_where is None:
        return None
    return parse_condition(spec.replace_where, columns, spec.time_zone)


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


def require_partitions(table: Layout, spec: TableSpec, name: object) -> None:
    if spec.partition_by and spec.partition_by != table.partition_by:
        has = f"is partitioned by {', '.join(table.partition_by)}"
        raise MillweirError(
            f"the table {name} {has if table.partition_by else 'has no partitions'}, and this write"
            f" asks for {', '.join(spec.partition_by)}; make them agree, or use a new table"
        )


def files_with_keys(candidates: list[Json], layout: Layout, keys: pa.Table) -> list[Json]:
    """The files whose bounds leave room for one of these keys."""
    ranges = [pc.scalar(True)]
    for field in keys.schema:
        is_ordered = not pa.types.is_nested(field.type) and not pa.types.is_floating(field.type)
        if is_ordered and field in list(layout.columns):
            ends, column = pc.min_max(keys[field.name]), pc.field(field.name)
            ranges += [column >= ends["min"], column <= ends["max"]]
    return pruned(candidates, layout, reduce(and_, ranges))


def _rules(snapshot: Snapshot) -> tuple[object, ...]:
    """All that decides what a commit may hold. How long old versions are kept does not."""
    properties = {k: v for k, v in snapshot.properties.items() if "RetentionDuration" not in k}
    return snapshot.protocol, snapshot.metadata | {"configuration": properties}


def _partition(file: Json, layout: Layout) -> tuple[str, ...]:
    """The same however a writer spelled the values, and equal to itself with NaN."""
    return tuple(repr(value.as_py()) for value in layout.partition(file).values())
