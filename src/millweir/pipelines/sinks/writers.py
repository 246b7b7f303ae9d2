"""The writers through which Spark calls a sink."""

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql.datasource import (
    DataSourceArrowWriter,
    DataSourceStreamArrowWriter,
    WriterCommitMessage,
)
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from millweir.failure import MillweirError
from millweir.pipelines.options import Options
from millweir.pipelines.sinks.choice import sink_of
from millweir.pipelines.sinks.topic import TopicSink
from millweir.tables.sink import Batch, Mark, Sink, TaskAttempt
from millweir.tables.staging import sync


@dataclass
class _Staged(WriterCommitMessage):
    batch: Batch
    part: Any


_Messages = list[WriterCommitMessage | None]
_CANCELLED_TASKS_END_S = 5
"""Spark gives a cancelled task's Python worker a few seconds before it kills it."""
_NOT_DYNAMIC = (
    "partitionOverwriteMode is dynamic, but this sink can only replace a whole table, so nothing"
    " was written; to replace all its rows, set the option partitionOverwriteMode to static"
)


class BatchWriter(DataSourceArrowWriter):
    def __init__(self, options: Options, schema: StructType, overwrite: bool) -> None:
        application, number = options.text("txnAppId"), options.number("txnVersion", least=0)
        if (application is None) != (number is None):
            raise MillweirError("the options txnAppId and txnVersion go together; set both")
        is_static = options.text("partitionOverwriteMode") is not None
        if options.choice("partitionOverwriteMode", "static", "dynamic") == "dynamic" and overwrite:
            raise MillweirError(_NOT_DYNAMIC)
        self._asks_the_session = overwrite and not is_static
        self._sink = sink_of(options, _columns(schema), overwrite=overwrite, streaming=False)
        self._batch = Batch(str(uuid.uuid4()), None)
        if application is not None and number is not None:
            self._batch = Batch.of(application, number)

    def write(self, iterator: Iterator[pa.RecordBatch]) -> WriterCommitMessage:
        # Only tasks see the session's settings. Spark runs one even if there are no rows.
        mode = _task().getLocalProperty("spark.sql.sources.partitionOverwriteMode") or ""
        if self._asks_the_session and mode.strip().lower() == "dynamic":
            raise MillweirError(_NOT_DYNAMIC)
        return _stage(self._sink, iterator, self._batch)

    def commit(self, messages: _Messages) -> None:
        self._sink.commit(_parts(messages), self._batch)

    def abort(self, messages: _Messages) -> None:
        self._sink.abort(_parts(messages), self._batch)
        # A cancelled task may still open a transaction, which would hold the topic's readers
        # back until its timeout. Unlike a stream, this write has no next batch to end it.
        if isinstance(self._sink, TopicSink) and messages.count(None) > 1:
            time.sleep(_CANCELLED_TASKS_END_S)
            self._sink.abort([], self._batch)


class StreamWriter(DataSourceStreamArrowWriter):
    """Only tasks are told the query's id, so it reaches the commit in their messages."""

    def __init__(self, options: Options, schema: StructType, overwrite: bool) -> None:
        self._sink = sink_of(options, _columns(schema), overwrite=overwrite, streaming=True)
        place = options.text("checkpointLocation")
        self._checkpoint = None if place is None else Path(place.removeprefix("file:"))

    def write(self, iterator: Iterator[pa.RecordBatch]) -> WriterCommitMessage:
        query = _task().getLocalProperty("sql.streaming.queryId")
        number = _task().getLocalProperty("streaming.sql.batchId")
        assert query and number, "Spark names the query and the batch in every streaming task"
        follows = Mark(int(number) - 1) if int(number) else None
        return _stage(self._sink, iterator, Batch(query, int(number), follows=follows))

    def commit(self, messages: _Messages, batchId: int) -> None:
        if batch := _batch_of(messages):
            self._sync_plan(batchId)
            self._sink.commit(_parts(messages), batch)

    def abort(self, messages: _Messages, batchId: int) -> None:
        if batch := _batch_of(messages) or self._batch_by_checkpoint(batchId):
            self._sink.abort(_parts(messages), batch)

    def _sync_plan(self, number: int) -> None:
        """Spark syncs no local checkpoint. If a power loss took a committed batch's offsets, Spark
        would give its number to other records, and the sink would throw those away.
        """
        if self._checkpoint is None:
            return
        for file in (self._checkpoint / "metadata", self._checkpoint / "offsets" / str(number)):
            for path in (file, file.with_name(f".{file.name}.crc"), file.parent):
                with suppress(FileNotFoundError):  # it is not on this machine
                    sync(path)

    def _batch_by_checkpoint(self, number: int) -> Batch | None:
        """For a batch that was stopped before any task had finished. It reads local paths only."""
        with suppress(OSError, ValueError):
            if self._checkpoint is not None:
                metadata = self._checkpoint / "metadata"
                return Batch(json.loads(metadata.read_bytes())["id"], number)
        return None


def _columns(schema: StructType) -> pa.Schema:
    if twice := [name for name in schema.names if schema.names.count(name) > 1]:
        raise MillweirError(f"two columns are named {twice[0]}; rename one")
    fields = to_arrow_schema(schema.toNullable(), timezone="UTC")
    return pa.schema(field.remove_metadata() for field in fields)


def _stage(sink: Sink[Any], rows: Iterator[pa.RecordBatch], batch: Batch) -> _Staged:
    attempt = TaskAttempt(batch, _task().partitionId(), _task().attemptNumber())
    return _Staged(batch, sink.stage((each for each in rows if each.num_rows), attempt))


def _task() -> TaskContext:
    context = TaskContext.get()
    assert context is not None
    return context


def _batch_of(messages: _Messages) -> Batch | None:
    return next((each.batch for each in messages if isinstance(each, _Staged)), None)


def _parts(messages: _Messages) -> list[Any]:
    return [each.part for each in messages if isinstance(each, _Staged) and each.part is not None]
