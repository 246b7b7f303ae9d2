"""A sink's table, and the commits that store rows and a position in it together."""

from __future__ import annotations

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from millweir.client.dead_letters import DeadLetterProducer, set_aside
from millweir.client.ranges import offsets
from millweir.connectors.sinks.backlog import PARTITION
from millweir.connectors.sinks.position import SinkPosition, next_batch, positions_in
from millweir.connectors.sinks.settings import SinkSettings
from millweir.connectors.sinks.topic import SinkTopic
from millweir.failure import MillweirError
from millweir.formats.changes.changes import Changes
from millweir.tables.kinds import is_directory, kind_of, table_sink
from millweir.tables.sink import Mark, RowsRefused, Table, TaskAttempt
from millweir.tables.spec import TableSpec

_log = logging.getLogger(__name__)
_NO_SPEC = TableSpec(pa.schema([]))
_WAY_OUT = (
    "set the column's type in the sink's columns, where columns = { NAME = \"string\" } keeps every"
    " value, or name a dead_letter_topic"
)


class Target:
    def __init__(self, sink: SinkSettings, directory: Path) -> None:
        self._sink = sink
        self.address = sink.address(directory)
        self.name = self.address.table or self.address.place
        self.takes_text = kind_of(self.address.text) == "postgres"
        self.mark: Mark | None = None

    def table(self, spec: TableSpec = _NO_SPEC) -> Table[Any]:
        return table_sink(self.address, spec)

    def types(self) -> dict[str, pa.DataType]:
        return self.table().types()

    def commit(self, spec: TableSpec, rows: pa.Table, position: SinkPosition) -> SinkPosition:
        """Returns the position as the table now has it."""
        self._require_no_doubles(spec, position)
        self._require_no_loss(spec, position)
        after, batch = next_batch(position, self.mark)
        table = self.table(self._sink.with_table_settings(spec))
        try:
            staged = table.stage(filter(len, rows.to_batches()), TaskAttempt(batch, 0, 0))
            table.commit([] if staged is None else [staged], batch)
        except RowsRefused:
            with suppress(MillweirError):
                table.abort([], batch)
            raise
        self.mark = Mark(position.batch, batch.position)
        return after

    def without_partition(self, changes: Changes) -> dict[int, str]:
        """By position, the records with empty text where Parquet and Delta would read null back."""
        found: dict[int, str] = {}
        rows, names = changes.rows, self._sink.with_table_settings(_NO_SPEC).partition_by
        for name in names if is_directory(self.address.text) else ():
            if name in rows.type.names and pa.types.is_string(rows.field(name).type):
                is_empty = pc.and_not(pc.equal(rows.field(name), ""), changes.deletes)
                why = f"the field {name} is empty text, by which the table cannot be partitioned"
                found |= dict.fromkeys(changes.positions.filter(is_empty).to_pylist(), why)
        return found

    def refused(self, spec: TableSpec, rows: pa.Table) -> dict[int, str]:
        return self.table(spec).refused(rows.combine_chunks().to_batches()[0]) if len(rows) else {}

    def _require_no_doubles(self, spec: TableSpec, position: SinkPosition) -> None:
        """A sink that was renamed, and has no key, would add every row again."""
        if position.batch or spec.key or spec.overwrite:
            return
        own, table = offsets.decode(position.done), self.table()
        for other in positions_in(table.marks(position.writer)).values():
            if not own.keys().isdisjoint(offsets.decode(other.done)) and table.count():
                raise MillweirError(
                    f"the sink {other.name} has copied {self._sink.topic} into the table"
                    f" {self.name} already, and this one would add its rows again; give it that"
                    " name to go on from there, or a new table"
                )

    def _require_no_loss(self, spec: TableSpec, position: SinkPosition) -> None:
        dropped = spec.alteration.dropped
        if not dropped or self._sink.owns_table:
            return
        if self.table().marks(position.writer).keys() - {position.writer}:
            raise MillweirError(
                f"the source has dropped the column {min(dropped)}, in which other writers of the"
                f" table {self.name} may have values; if none does, set owns_table = true"
            )


class Letters:
    """One batch's dead letters. Without a topic for them, the first one is an error."""

    def __init__(self, name: str, sink: SinkSettings, topic: SinkTopic, records: pa.Table) -> None:
        self._name = name
        self._topic = sink.dead_letter_topic
        self._records = records
        self._producer = None
        if self._topic:
            self._producer = DeadLetterProducer(topic.cluster, topic.settings, self._topic)
        self._sent: dict[int, str] = {}

    def send(self, problems: dict[int, str], position: SinkPosition) -> None:
        """Those that have not been sent yet."""
        new = {at: why for at, why in problems.items() if at not in self._sent}
        records = self._records.take(pa.array(new, pa.int64()))
        partitions = {each.index: each for each in offsets.decode(position.done)}
        causes: dict[int, dict[int, str]] = {}
        for at, (index, why) in enumerate(
            zip(records[PARTITION].to_pylist(), new.values(), strict=True)
        ):
            causes.setdefault(index, {})[at] = why
        for index, own in causes.items():
            set_aside(self._producer, partitions[index], records, own, _WAY_OUT)
        self._sent |= new

    def log(self) -> None:
        if self._sent:
            at = min(self._sent)
            partition, offset = (self._records[name][at] for name in (PARTITION, "offset"))
            _log.warning(
                "%s set %d dead letters aside in %s; at offset %s of partition %s, %s",
                *(self._name, len(self._sent), self._topic, offset, partition, self._sent[at]),
            )
