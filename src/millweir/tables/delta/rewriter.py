"""Reads and writes a commit's rows on the driver, in the columns that the table will have."""

from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from operator import and_
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.identity import identities
from millweir.tables.columns import Columns
from millweir.tables.delta import files, library
from millweir.tables.delta.files import Part
from millweir.tables.delta.layout import Layout
from millweir.tables.delta.log import Json, Snapshot
from millweir.tables.delta.protocol import has_rules, protocol_for
from millweir.tables.delta.statistics import pruned
from millweir.tables.merge import MergeByKey, MergeByValue, columns_after, merge_of
from millweir.tables.sink import Batch
from millweir.tables.spec import DELETED, TableSpec


class Staged(NamedTuple):
    """What a task wrote. Files in the table's own directories can be added as they are."""

    layout: Json
    files: list[Json]

    @property
    def is_for_the_driver(self) -> bool:
        return str(self.files[0]["path"]).startswith(files.STAGED)


class Rewriter:
    def __init__(self, at: Snapshot, spec: TableSpec, batch: Batch, staged: list[Staged]) -> None:
        self.bucket, self.spec, self.batch, self.staged = at.bucket, spec, batch, staged
        self.old = Layout(at.metadata)
        self.columns = columns_after(self.old.columns, spec, at.bucket)
        self.new = self.old.with_columns(self.columns, at.bucket)
        self.protocol = protocol_for(self.new.metadata, at.protocol)
        self.rewrites_all = not self.old.keeps_files(self.columns)

    def staged_rows(self, staged: list[Staged]) -> Iterator[pa.Table]:
        for each in staged:
            layout = Layout(each.layout)
            for file in each.files:
                yield from files.read(self.bucket, Part(file, layout), layout.columns)

    def old_rows(self, part: Part, names: Iterable[str] | None = None) -> Iterator[pa.Table]:
        columns = self.columns if names is None else self._only(names)
        wanted = pa.schema(map(self.old.columns.field, columns.sources.values()))
        return map(columns.of_old, files.read(self.bucket, part, wanted or self.old.columns))

    def checked(self, pieces: Iterable[pa.Table]) -> Iterable[pa.Table]:
        """New or changed rows must keep the table's rules."""
        if not has_rules(self.new):
            return pieces
        generated = [
            name
            for name, field in self.new.fields.items()
            if "delta.generationExpression" in field["metadata"]
            and name not in self.spec.columns.names
        ]
        given = (rows.drop_columns(generated) for rows in pieces)
        return library.checked(given, self.new, self.protocol, self.bucket)

    def write(self, pieces: Iterable[pa.Table]) -> list[Json]:
        return files.write(self.bucket, self.new, pieces, self.batch)

    def new_merge(self) -> MergeByKey | MergeByValue:
        return merge_of(self.spec, self.columns, self._changes)

    def may_be_touched(self, candidates: list[Json]) -> list[Json]:
        """The files that may have a row which the batch replaces or deletes."""
        if not self.staged or not self.spec.changes_rows:
            return []
        if not self.spec.key:
            return candidates if pc.any(self._changes[DELETED]).as_py() else []
        return candidates if self.rewrites_all else with_room_for(candidates, self.old, self._keys)

    def touches(self, part: Part) -> bool:
        return any(map(self._probe.touches, self.old_rows(part, self._probe.compared)))

    def has_changed_key(self, rows: pa.Table) -> pa.Array:
        return pc.is_in(identities(rows.select(self.spec.key)), self._key_identities)

    @cached_property
    def _changes(self) -> pa.Table:
        return pa.concat_tables(self.staged_rows(self.staged))

    @cached_property
    def _probe(self) -> MergeByKey | MergeByValue:
        """A merge that is only asked which files it touches. Applying one uses it up."""
        return self.new_merge()

    @cached_property
    def _keys(self) -> pa.Table:
        return self._only(self.spec.key).of_new(self._changes)

    @cached_property
    def _key_identities(self) -> pa.Array:
        return identities(self._keys)

    def _only(self, names: Iterable[str]) -> Columns:
        schema, sources = pa.schema(map(self.columns.schema.field, names)), self.columns.sources
        return Columns(schema, {name: sources[name] for name in schema.names if name in sources})


def with_room_for(candidates: list[Json], layout: Layout, keys: pa.Table) -> list[Json]:
    """The files whose bounds leave room for one of these keys."""
    ranges = [pc.scalar(True)]
    for field in keys.schema:
        is_ordered = not pa.types.is_nested(field.type) and not pa.types.is_floating(field.type)
        if is_ordered and field in list(layout.columns):
            ends, column = pc.min_max(keys[field.name]), pc.field(field.name)
            ranges += [column >= ends["min"], column <= ends["max"]]
    return pruned(candidates, layout, reduce(and_, ranges))
