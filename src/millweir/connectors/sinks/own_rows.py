"""The rows that a truncation or a new snapshot removes: this sink's own, and no other writer's.

A table does not record who wrote a row, but the topic does: the records that the sink has applied
are read again. Only their keys are held in memory, or their rows if they have no key.
"""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from millweir.client.ranges import loss, offsets
from millweir.client.ranges.offsets import Offsets
from millweir.connectors.sinks.alteration import DELETES, as_rows
from millweir.connectors.sinks.position import Span
from millweir.connectors.sinks.topic import SinkTopic
from millweir.failure import MillweirError
from millweir.formats.changes.reader import ChangeReader
from millweir.formats.changes.shape import Shape
from millweir.formats.identity import identities
from millweir.tables.columns import Columns, no_rows
from millweir.tables.merge import last_of_each_key


class UnknownRows(MillweirError):
    def __init__(self, topic: str, cause: str) -> None:
        super().__init__(
            f"the source table of {topic} was truncated or has a new snapshot, and this sink cannot"
            f" tell its own rows from others', since {cause}; if nothing else writes to its table,"
            " set owns_table = true, which empties it"
        )


class OwnRows:
    def __init__(self, topic: SinkTopic, reader: ChangeReader) -> None:
        self._topic = topic
        self._reader = reader

    def are_known(self, spans: Sequence[Span]) -> bool:
        start = offsets.decode(spans[0].start)
        return all(first <= start.get(each, 0) for each, first in self._topic.earliest().items())

    def deletes(self, spans: Sequence[Span], done: Offsets, shape: Shape) -> pa.Table:
        """Changes that remove the rows of all spans but the last, unless that has written them."""
        *older, current = (self._changes(span, done, shape) for span in spans)
        whole = Columns(shape.columns.append(pa.field(DELETES, pa.bool_())), {})
        if not shape.key:  # each change is undone
            changes = [whole.of_new(each) for span in older for each in span]
            rows = pa.concat_tables([pa.table(no_rows(whole.schema)), *changes])
            return rows.set_column(len(shape.columns), DELETES, pc.invert(rows[DELETES]))
        live = Columns(shape.only(shape.key).columns.append(whole.schema.field(DELETES)), {})
        keys = pa.table(no_rows(live.schema))
        for changes_of_span in older:
            for each in changes_of_span:
                keys = last_of_each_key(pa.concat_tables([keys, live.of_new(each)]), shape.key)
                keys = keys.filter(pc.invert(keys[DELETES]))
        for each in current:
            seen = pc.is_in(*(identities(rows.select(shape.key)) for rows in (keys, each)))
            keys = keys.filter(pc.invert(seen))
        gone = keys.set_column(len(shape.key), DELETES, pa.repeat(True, len(keys)))
        return whole.of_new(gone)

    def _changes(self, span: Span, done: Offsets, shape: Shape) -> Iterator[pa.Table]:
        backlog = self._topic.backlog(offsets.decode(span.start))
        backlog.open_with(self._reader.open)
        wanted = shape.only(shape.key) if shape.key else shape
        try:
            for records in backlog.batches(offsets.decode(span.end) if span.end else done):
                live = records.filter(pc.invert(span.generation.outdates(records)))
                if len(live):
                    changes = self._reader.changes(live, wanted)
                    yield pa.table(as_rows(changes.rows, changes.deletes))
        except loss.LostToDamage:
            raise
        except loss.DataLoss:
            raise UnknownRows(self._topic.name, "the topic's first records are gone") from None
