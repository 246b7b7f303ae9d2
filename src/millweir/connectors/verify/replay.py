"""A topic's records as changes to rows, read with as little of the sink's conversion as can be.

Plain JSON is parsed here. A PostgreSQL source's values stay the text that it wrote. Only records
that need a schema, and Debezium's, are decoded as the sink decodes them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from millweir.client.ranges.offsets import Offsets
from millweir.connectors.sinks.position import SinkPosition
from millweir.connectors.sinks.rows import Rows
from millweir.connectors.sinks.settings import SinkSettings
from millweir.connectors.sinks.target import Target
from millweir.connectors.sinks.topic import SinkTopic
from millweir.connectors.verify import batches, kinds
from millweir.connectors.verify.batches import Batch
from millweir.connectors.verify.spelling import JSON, values_of
from millweir.connectors.verify.tally import Step
from millweir.formats.changes.changes import Changes
from millweir.formats.changes.generation import Generation
from millweir.formats.changes.reader import ChangeReader
from millweir.formats.changes.shape import Shape
from millweir.formats.choice import DEFAULT_FORMAT
from millweir.schemas.captured import Table
from millweir.schemas.schema import Registry


class Piece(NamedTuple):
    rows: Batch
    steps: list[Step]
    kept: dict[str, list[bool]]
    """By column, the rows that keep the value which they had."""
    records: int
    unreadable: int = 0
    has_truncation: bool = False


class Replay:
    def __init__(
        self,
        sink: SinkSettings,
        target: Target,
        topic: SinkTopic,
        registries: tuple[Registry, Registry],
        position: SinkPosition,
        table: Table | None,
    ) -> None:
        """`registries` are the cluster's own and the sink's. `table` is a PostgreSQL source's."""
        self._topic = topic
        self._layout = layout = position.layout
        self._is_envelope = bool(table or layout.is_envelope)
        self._rows = Rows(
            sink, *registries, lambda _: target.table(), dict, as_text=target.takes_text
        )
        self._reader, self._shape = self._rows.reader, layout.shape
        self.columns = {each.name: kinds.of_arrow(each.type) for each in layout.shape.columns}
        if table:
            self._reader = ChangeReader(registries[0], None, sink.topic, key=sink.key, as_text=True)
            self._shape = self._reader.shape_of(table, Shape())
            self.columns = {each.name: kinds.of_catalog(each.type) for each in table.columns}
        self.key = self._shape.key

    def pieces(self, start: Offsets, end: Offsets, generation: Generation) -> Iterator[Piece]:
        backlog = self._topic.backlog(start)
        if self._is_envelope:
            backlog.open_with(self._reader.open)
        for records in backlog.batches(end):
            for at in range(0, len(records), batches.MAX_ROWS):
                some = records[at : at + batches.MAX_ROWS]
                if self._is_envelope:
                    yield self._changes(some, generation)
                elif self._layout.format == DEFAULT_FORMAT:
                    yield self._json(some)
                else:
                    yield _piece(self._decoded(some), len(some))

    def _changes(self, records: pa.Table, generation: Generation) -> Piece:
        live = records.filter(pc.invert(generation.outdates(records)))
        if not len(live):
            return Piece({}, [], {}, len(records))
        is_skipped = live["skipped"].combine_chunks()
        whole = live.set_column(
            live.column_names.index("skipped"), "skipped", pa.repeat(False, len(live))
        )
        changes = self._reader.changes(whole, self._shape)
        piece = _piece(changes, len(records))
        for at in pc.indices_nonzero(is_skipped.take(changes.positions)).to_pylist():
            piece.steps[at] = Step.UNSURE
        return piece._replace(has_truncation=pc.index(live["op"], "t").as_py() >= 0)

    def _decoded(self, records: pa.Table) -> Changes:
        return self._rows.step(records, self._layout, Generation()).changes

    def _json(self, records: pa.Table) -> Piece:
        deletes: dict[int, dict[str, Any]] = {}
        if (
            self.key and records["value"].null_count
        ):  # only a tombstone's key needs the sink's rules
            places = pc.indices_nonzero(records["value"].is_null().combine_chunks())
            changes = self._decoded(records.take(places))
            named = places.take(changes.positions).to_pylist(), values_of(changes.rows)
            deletes = dict(zip(*named, strict=True))
        rows, steps, unreadable = [], [], 0
        for at, value in enumerate(records["value"].to_pylist()):
            row = deletes.get(at) if value is None else _object(value)
            if row is not None and all(row.get(name) is not None for name in self.key):
                rows.append(row)
                steps.append(Step.DELETE if value is None else Step.WRITE)
            elif value is not None:
                unreadable += 1
        names = {name for row in rows for name, each in row.items() if each is not None}
        columns: Batch = {name: [row.get(name) for row in rows] for name in names}
        return Piece(columns, steps, {}, len(records), unreadable)


def _piece(changes: Changes, records: int) -> Piece:
    rows = changes.rows
    columns: Batch = dict(zip(rows.type.names, map(values_of, rows.flatten()), strict=True))
    steps = [Step.DELETE if each else Step.WRITE for each in changes.deletes.to_pylist()]
    kept = {name: mask.to_pylist() for name, mask in changes.withheld.items() if mask.true_count}
    return Piece(columns, steps, kept, records, len(changes.problems))


def _object(value: bytes) -> dict[str, Any] | None:
    try:
        found = JSON.decode(value)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return found if isinstance(found, dict) else None
