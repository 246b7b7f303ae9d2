"""Chooses the sink that the options of a write name."""

import json
import re
from typing import Any

import pyarrow as pa

from millweir.failure import MillweirError
from millweir.pipelines.credentials import table_address
from millweir.pipelines.options import PARTITION_BY, TIME_ZONE, Options
from millweir.tables.kinds import kind_of, table_sink
from millweir.tables.sink import Sink
from millweir.tables.spec import TableSpec

_NOT_DYNAMIC = (
    "partitionOverwriteMode is dynamic, but this sink can only replace a whole table, so nothing"
    " was written; to replace all its rows, set the option partitionOverwriteMode to static"
)
_OUTER_COMMA = re.compile(r",(?![^()]*\))")


def sink_of(options: Options, rows: pa.Schema, *, overwrite: bool, streaming: bool) -> Sink[Any]:
    sink: Sink[Any]
    options.refuse_path("into", "topic")
    if (into := options.text("into")) is not None:
        sink = table_sink(table_address(options, into), table_spec(options, rows, overwrite))
    elif options.text(PARTITION_BY) or options.text("partitionBy"):
        raise MillweirError(
            "partitionBy is for a table, which the option into names; in a topic, the column key or"
            " partition chooses a record's partition"
        )
    elif overwrite and not streaming:  # in complete mode, every batch appends all its rows
        raise MillweirError('a topic cannot be overwritten; use mode("append")')
    else:
        from millweir.pipelines.sinks.topic import TopicSink

        options.choice("partitionOverwriteMode", "static", "dynamic")  # nothing is overwritten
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
    where = options.text("replaceWhere")
    if where is not None and not where.strip():  # as no condition, it would replace every row
        raise options.bad("replaceWhere", "a condition such as day = '2030-01-31'")
    if where and not overwrite:
        raise MillweirError('the option replaceWhere needs mode("overwrite")')
    mode = options.choice("partitionOverwriteMode", "static", "dynamic")
    if where and mode == "dynamic":
        raise MillweirError("replaceWhere and a dynamic overwrite both say which rows go; use one")
    keep_s = options.seconds("keepSnapshots", default=-1)
    if (options.text("keepSnapshots") or "").strip().isdecimal():  # 7 would be milliseconds
        raise options.bad("keepSnapshots", "a duration with its unit, such as 7d")
    joins = None
    if options.text("joinSmallFiles") is not None:
        if kind_of(options.text("into") or "") != "parquet":
            raise MillweirError("the option joinSmallFiles is for Parquet tables")
        joins = options.flag("joinSmallFiles", default=True)
    spec = TableSpec(
        columns,
        key,
        delete_when,
        overwrite,
        own_rows_only=options.flag("soleWriter", default=False),
        follows_columns=options.flag("mergeSchema", default=True),
        partition_by=_partition_by(options, columns),
        replace_where=where,
        replaces_partitions=overwrite and mode == "dynamic",
        keep_snapshots_ms=None if keep_s < 0 else round(keep_s * 1000),
        joins_files=joins,
        time_zone=options.text(TIME_ZONE) or "UTC",
    )
    if kind_of(options.text("into") or "") == "postgres":
        if spec.replaces_partitions:
            raise MillweirError(_NOT_DYNAMIC)
        if spec.partition_by or where or keep_s >= 0:
            raise MillweirError(
                "partitionBy, replaceWhere and keepSnapshots are for Parquet, Delta and Iceberg"
            )
    return spec


def _partition_by(options: Options, columns: pa.Schema) -> tuple[str, ...]:
    """As in Spark, a name's case does not matter. Iceberg also takes such as `bucket(16, id)`."""
    is_iceberg = kind_of(options.text("into") or "") == "iceberg"
    names = {name.lower(): name for name in columns.names} | {name: name for name in columns.names}

    def resolved(texts: list[str]) -> tuple[str, ...]:
        found = []
        for text in texts:
            for entry in [text] if text in names else map(str.strip, _OUTER_COMMA.split(text)):
                name = names.get(entry) or names.get(entry.lower())
                if name is None and not (is_iceberg and "(" in entry):
                    hint = "; only Iceberg takes a transform, so add a column with that value"
                    raise MillweirError(
                        f"partitionBy names {entry!r}, and the rows have only the columns"
                        f" {', '.join(columns.names)}{hint if '(' in entry else ''}"
                    )
                found.append(name or entry)
        return tuple(dict.fromkeys(found))

    option = resolved([text] if (text := options.text("partitionBy")) else [])
    method = resolved(json.loads(options.text(PARTITION_BY) or "[]"))
    if option and method and option != method:
        raise MillweirError("the method partitionBy and the option of that name differ; use one")
    return option or method
