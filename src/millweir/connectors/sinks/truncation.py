"""A source table's truncation as deletes of this sink's own rows, so that other writers' stay.

A table does not record who wrote a row, but the topic does: the records that the sink has applied
are read again for their keys. Only the keys are held in memory.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from millweir.connectors.sinks.rows import DELETES, BatchRows, SinkState, rows_of
from millweir.connectors.sinks.settings import SinkSettings
from millweir.failure import MillweirError
from millweir.tables.merge import last_of_each_key


class UnknownRows(MillweirError):
    def __init__(self, topic: str, cause: str) -> None:
        super().__init__(
            f"the source table of {topic} was truncated, and this sink cannot tell its own rows "
            f"from others', since {cause}; if nothing else writes to its table, set "
            "owns_table = true, which empties it"
        )


def as_deletes(
    batch: BatchRows,
    applied: Iterable[pa.RecordBatch],
    sink: SinkSettings,
    before: SinkState,
    types: Mapping[str, pa.DataType],
) -> BatchRows:
    """A batch that overwrites, as one that first deletes the rows of the `applied` records."""
    key = batch.spec.key
    state = msgspec.structs.replace(batch.layout, truncated_at=before.truncated_at)
    changes = []
    for records in applied:
        rows = rows_of(pa.Table.from_batches([records]), sink, state, types).rows
        if rows.num_rows and not key:
            raise UnknownRows(sink.topic, "they have no key")
        if rows.num_rows:
            changes.append(rows.select([*key, DELETES]))
    rows = batch.rows
    if changes:
        last = last_of_each_key(pa.Table.from_batches(changes), key)
        live = last.filter(pc.invert(last[DELETES]))
        columns = {field.name: pa.nulls(len(live), field.type) for field in rows.schema}
        columns |= {name: live[name].combine_chunks() for name in key}
        columns[DELETES] = pa.repeat(True, len(live))
        rows = pa.concat_batches([pa.record_batch(columns, schema=rows.schema), rows])
    return replace(batch, spec=replace(batch.spec, overwrite=False), rows=rows)
