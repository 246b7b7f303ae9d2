"""A micro-batch of records as changes to the table, in the types that their schemas give."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from millweir.client.registry import NoRegistry, RegistryRefused, RegistryUnavailable
from millweir.connectors.sinks import withheld
from millweir.connectors.sinks.plain import PlainRecords
from millweir.connectors.sinks.position import Layout
from millweir.connectors.sinks.settings import SinkSettings
from millweir.formats.changes.changes import Changes
from millweir.formats.changes.generation import Generation
from millweir.formats.changes.reader import ChangeReader
from millweir.formats.changes.shape import Shape, fixed, id_of, is_fixed
from millweir.formats.choice import DEFAULT_FORMAT, detect_format, value_format
from millweir.formats.registry.framing import Part, subject_for
from millweir.schemas import captured
from millweir.schemas.schema import NotRegistered, Registry
from millweir.tables.sink import Table

_SAMPLE_SIZE = 1000
_STRAY = (
    "the record has no epoch, though millweir's PostgreSQL source now writes this topic, so it has"
    " no place among the table's changes"
)


@dataclass(frozen=True)
class Step:
    records: pa.Table
    """The first of those that are due: as many as have one generation and one key."""
    counted: pa.Table
    """Those of them that are not outdated. The changes' positions are in these."""
    changes: Changes
    layout: Layout
    generation: Generation
    begins: bool = False
    """Whether the generation is a new one."""


class Rows:
    def __init__(
        self,
        sink: SinkSettings,
        own: Registry,
        registry: Registry,
        table: Callable[[Shape], Table[Any]],
        table_types: Callable[[], dict[str, pa.DataType]],
        *,
        as_text: bool,
    ) -> None:
        """`table_types` are for columns that the table has, and that no schema describes."""
        self._sink = sink
        self._own = own
        self._registry = registry
        self._table = table
        self._table_types = table_types
        self.reader = ChangeReader(
            own,
            None if sink.format == "json" else registry,
            sink.topic,
            key=sink.key,
            declared=sink.declared_types(),
            as_text=as_text,
        )

    def is_envelope(self, records: pa.Table) -> bool | None:
        """None while there has been no value."""
        sample = records.filter(records["value"].is_valid())[:_SAMPLE_SIZE]
        return self.reader.open(sample)["op"].null_count < len(sample) if len(sample) else None

    def step(self, due: pa.Table, layout: Layout, generation: Generation) -> Step:
        if not layout.is_envelope:
            return self._plain(due, layout, generation)
        known = layout.shape
        if begins := not generation.length(due):
            generation = Generation.begun_by(due)
        records = self.reader.with_one_key(due[: 1 + generation.length(due[1:])])
        is_stray = pc.and_(pc.equal(records["version"], 0), bool(generation.epoch))
        is_stray = pc.and_(is_stray, pc.equal(records["epoch"], 0))
        counted = records.filter(pc.or_(is_stray, pc.invert(generation.outdates(records))))
        strays = {}
        if pc.any(is_stray).as_py():
            found = pc.indices_nonzero(pc.equal(counted["epoch"], 0).combine_chunks())
            strays = dict.fromkeys(found.to_pylist(), _STRAY)
        # An epoch sends each row anew, so no earlier type binds it.
        basis = Shape() if begins and generation.epoch else known
        described = counted.filter(pc.greater_equal(counted["epoch"], generation.epoch))
        shape = self._with_table_types(basis, self.reader.shape_after(described, basis))
        changes = self.reader.changes(counted, shape).without(strays)
        if any(mask.true_count for mask in changes.withheld.values()) and shape.key:
            old_keys = self.reader.old_keys(counted, shape)
            changes = withheld.filled(changes, old_keys, shape, known, self._table(shape))
        elif changes.withheld:
            changes = withheld.refused(changes)
        after = generation.after(records)
        return Step(records, counted, changes, layout.with_shape(shape), after, begins)

    def described(self, layout: Layout, generation: Generation) -> Shape | None:
        """The shape that a PostgreSQL source has registered, if no record has brought it yet."""
        if layout.is_envelope is False or (layout.table is None and layout.columns):
            return None
        with suppress(NotRegistered, NoRegistry, RegistryRefused, RegistryUnavailable):
            schema = self._own.version(subject_for(self._sink.topic, "value")).linked.schema
            table, known = captured.from_schema(schema.text), layout.table
            if table is not None and (known is None or _is_next(table, known, generation)):
                return self.reader.shape_of(table, layout.shape)
        return None

    def _plain(self, records: pa.Table, layout: Layout, generation: Generation) -> Step:
        sink, known = self._sink, layout.shape
        name: str = sink.format
        if name == "auto":
            name = (
                layout.format if layout.format != DEFAULT_FORMAT else self._detect(records, "value")
            )
        values = value_format(name, self._registry, topics=[sink.topic])
        keys = None
        if sink.key and sink.format != "json" and self._detect(records, "key") != DEFAULT_FORMAT:
            keys = value_format("registry", self._registry, part="key", topics=[sink.topic])
        plain = PlainRecords(records, sink.key, values, keys)
        shape = plain.shape_after(known, sink.declared_types())
        if name == DEFAULT_FORMAT:
            shape = self._with_table_types(known, shape)
        layout = msgspec.structs.replace(layout.with_shape(shape), format=name)
        return Step(records, records, plain.changes(shape), layout, generation)

    def _detect(self, records: pa.Table, part: Part) -> str:
        return detect_format(records, self._registry, part=part, topics=[self._sink.topic])

    def _with_table_types(self, known: Shape, shape: Shape) -> Shape:
        guessed = {
            each.name
            for each in shape.columns
            if each.name not in known.columns.names and id_of(each) is None and not is_fixed(each)
        }
        types = self._table_types() if guessed else {}
        columns = (
            fixed(each, types[each.name]) if each.name in guessed & types.keys() else each
            for each in shape.columns
        )
        return replace(shape, columns=pa.schema(columns))


def _is_next(table: captured.Table, known: captured.Table, generation: Generation) -> bool:
    """Another epoch's comes with that epoch's records."""
    epochs = generation.epoch, known.revision[0]
    return table.revision > known.revision and table.revision[0] in epochs
