"""Chooses the sink that the options of a write name."""

from typing import Any

import pyarrow as pa

from millweir.failure import MillweirError
from millweir.pipelines.options import Options
from millweir.tables.address import TableAddress
from millweir.tables.kinds import table_sink
from millweir.tables.sink import Sink
from millweir.tables.spec import TableSpec


def sink_of(options: Options, rows: pa.Schema, *, overwrite: bool, streaming: bool) -> Sink[Any]:
    sink: Sink[Any]
    if (into := options.text("into")) is not None:
        sink = table_sink(
            TableAddress(into, options.text("table")), table_spec(options, rows, overwrite)
        )
    elif overwrite and not streaming:  # in complete mode, every batch appends all its rows
        raise MillweirError('a topic cannot be overwritten; use mode("append")')
    else:
        from millweir.pipelines.sinks.topic import TopicSink

        sink = TopicSink(options, rows)
    options.refuse_unknown()
    return sink


def table_spec(options: Options, rows: pa.Schema, overwrite: bool) -> TableSpec:
    key, delete_when = options.names("key"), options.text("deleteWhen")
    for name in (*key, *([delete_when] if delete_when else [])):
        if name not in rows.names:
            raise MillweirError(f"the rows have no column {name}, only {', '.join(rows.names)}")
    if delete_when and not key:
        raise MillweirError("the option deleteWhen needs the option key, to tell which row")
    if delete_when and (delete_when in key or rows.field(delete_when).type != pa.bool_()):
        raise options.bad("deleteWhen", "a boolean column that is not part of the key")
    columns = pa.schema(field for field in rows if field.name != delete_when)
    return TableSpec(
        columns,
        key,
        delete_when,
        overwrite,
        own_rows_only=options.flag("soleWriter", default=False),
        follows_columns=options.flag("mergeSchema", default=True),
    )
