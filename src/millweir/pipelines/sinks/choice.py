"""Chooses the sink that the options of a write name."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from millweir.failure import MillweirError
from millweir.formats.files.paths import local_path
from millweir.pipelines.options import Options
from millweir.pipelines.requirements import require_extra
from millweir.pipelines.sinks.shape import Shape
from millweir.pipelines.sinks.sink import Sink


def sink_of(options: Options, rows: pa.Schema, *, overwrite: bool, streaming: bool) -> Sink[Any]:
    sink: Sink[Any]
    if (into := options.text("into")) is not None:
        sink = table_sink(into, options.text("table"), Shape.of(options, rows, overwrite))
    elif overwrite and not streaming:  # in complete mode, every batch appends all its rows
        raise MillweirError('a topic cannot be overwritten; use mode("append")')
    else:
        from millweir.pipelines.sinks.topic import TopicSink

        sink = TopicSink(options, rows)
    options.refuse_unknown()
    return sink


def table_sink(into: str, table: str | None, shape: Shape) -> Sink[Any]:
    kind, _, place = into.partition(":")
    if kind in ("postgresql", "postgres"):
        require_extra("psycopg", "postgres", "the PostgreSQL sink")
        from millweir.pipelines.sinks.postgres import PostgresSink

        return PostgresSink(into, table, shape)
    if table is not None and kind in ("delta", "parquet"):
        raise MillweirError("the option table is for PostgreSQL; a directory is one table")
    if kind == "delta":
        require_extra("deltalake", "delta", "the Delta sink")
        from millweir.pipelines.sinks.delta import DeltaSink

        return DeltaSink(_directory(place), shape)
    if kind == "parquet":
        from millweir.pipelines.sinks.parquet import ParquetSink

        return ParquetSink(_directory(place), shape)
    # The value may hold a password, so it is not repeated.
    raise MillweirError(
        "the option into takes parquet:DIR, delta:DIR or postgresql://HOST/DATABASE"
    )


def _directory(place: str) -> Path:
    if not place:
        raise MillweirError(
            "a Parquet or Delta sink takes a directory that the driver and all executors see,"
            " as in parquet:/data/orders"
        )
    return local_path(place, "a Parquet or Delta sink").absolute()
