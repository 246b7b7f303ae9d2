"""The writers through which Spark calls a sink."""

import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, cast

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
from millweir.pipelines.sinks.choice import sink_of, table_spec
from millweir.pipelines.sinks.position import Checkpoint
from millweir.pipelines.sinks.table_proof import proven
from millweir.pipelines.sinks.topic import TopicSink
from millweir.tables.kinds import kind_of
from millweir.tables.sink import Batch, Mark, Table, TaskAttempt


@dataclass
class _Staged(WriterCommitMessage):
    batch: Batch
    part: Any
    query: str | None = None
    """The stream whose micro-batch this is."""
    first_rows: pa.RecordBatch | None = None
    is_dynamic: bool = False
    """Whether the session's setting made it an overwrite of partitions."""


_Messages = list[WriterCommitMessage | None]
_CANCELLED_TASKS_END_S = 5
"""Spark gives a cancelled task's Python worker a few seconds before it kills it."""
_FIRST_ROWS = 16


class _Target:
    """A sink, and the checkpoint of the stream that writes to it."""

    def __init__(self, options: Options, schema: StructType, overwrite: bool, streaming: bool):
        self.checkpoint, columns = Checkpoint.of(options), _columns(schema)
        self.sink = sink_of(options, columns, overwrite=overwrite, streaming=streaming)
        if not isinstance(self.sink, TopicSink):
            self._is_delta = kind_of(str(options.text("into"))) == "delta"
            self._spec = table_spec(options, columns, overwrite)
            self._place = options.text("table") or str(options.text("into")).partition(":")[2]

    def stage(self, rows: Iterator[pa.RecordBatch], batch: Batch, query: str | None) -> _Staged:
        rows, first_rows = (each for each in rows if each.num_rows), None
        if query and not isinstance(self.sink, TopicSink) and (first := next(rows, None)):
            rows = chain([first], rows)
            first_rows = first.take(pa.arange(0, min(len(first), _FIRST_ROWS)))
        attempt = TaskAttempt(batch, _task().partitionId(), _task().attemptNumber())
        return _Staged(batch, self.sink.stage(rows, attempt), query, first_rows)

    def commit(self, messages: _Messages) -> None:
        staged = [each for each in messages if isinstance(each, _Staged)]
        batch, query, parts = staged[0].batch, staged[0].query, _parts(messages)
        if query is None or batch.number is None:
            self.sink.commit(parts, batch)
            return
        self.checkpoint.sync(number := batch.number)
        position = self.checkpoint.position(query, batch.number)
        is_readable = self.checkpoint.query() == query
        if batch.number and (is_readable or not batch.is_named):
            batch = replace(batch, follows=Mark(batch.number - 1))
        if isinstance(self.sink, TopicSink):
            checkpoint = self.checkpoint if is_readable else None
            self.sink.commit_of_stream(parts, batch, position, checkpoint)
            return
        pieces = [each.first_rows for each in staged if each.first_rows]
        rows = pa.Table.from_batches(pieces) if pieces else self._spec.columns.empty_table()
        table = cast(Table[Any], self.sink)
        if self._is_delta and is_readable and self.checkpoint.follows_unmarked_batches(number):
            # Release 0.1 made the table in any case, so one without columns was dropped.
            batch = replace(batch, follows=None) if table.types() else batch
        table.commit(parts, proven(batch, position, table, self._spec, rows, self._place))


class BatchWriter(DataSourceArrowWriter):
    def __init__(self, options: Options, schema: StructType, overwrite: bool) -> None:
        application, number = options.text("txnAppId"), options.number("txnVersion", least=0)
        if (application is None) != (number is None):
            raise MillweirError("the options txnAppId and txnVersion go together; set both")
        self._target = _Target(options, schema, overwrite, streaming=False)
        self._sink = self._target.sink
        # Only tasks see the session's settings, and only the driver the credentials for a sink.
        chosen = options.text("partitionOverwriteMode") or options.text("replaceWhere")
        self._dynamic: _Target | str | None = None
        """The target if the session says dynamic, or why there can be none."""
        if overwrite and not chosen:
            dynamic = options.changed("partitionOverwriteMode", "dynamic")
            try:
                self._dynamic = _Target(dynamic, schema, overwrite, streaming=False)
            except MillweirError as error:
                self._dynamic = str(error)
        self._batch = Batch(str(uuid.uuid4()), None)
        if application is not None and number is not None:
            self._batch = Batch.of(application, number)

    def write(self, iterator: Iterator[pa.RecordBatch]) -> WriterCommitMessage:
        # Spark runs a task even if there are no rows.
        mode = _task().getLocalProperty("spark.sql.sources.partitionOverwriteMode") or ""
        is_dynamic = self._dynamic is not None and mode.strip().lower() == "dynamic"
        query, number = _micro_batch()  # in foreachBatch
        query = query if number == self._batch.number else None
        staged = self._chosen(is_dynamic).stage(iterator, self._batch, query)
        return replace(staged, is_dynamic=is_dynamic)

    def commit(self, messages: _Messages) -> None:
        is_dynamic = any(isinstance(each, _Staged) and each.is_dynamic for each in messages)
        self._chosen(is_dynamic).commit(messages)

    def abort(self, messages: _Messages) -> None:
        self._sink.abort(_parts(messages), self._batch)
        # A cancelled task may still open a transaction, which would hold the topic's readers
        # back until its timeout. Unlike a stream, this write has no next batch to end it.
        if isinstance(self._sink, TopicSink) and messages.count(None) > 1:
            time.sleep(_CANCELLED_TASKS_END_S)
            self._sink.abort([], self._batch)

    def _chosen(self, is_dynamic: bool) -> _Target:
        target = self._dynamic if is_dynamic else self._target
        if not isinstance(target, _Target):
            raise MillweirError(target)
        return target


class StreamWriter(DataSourceStreamArrowWriter):
    """Only tasks are told the query's id, so it reaches the commit in their messages."""

    def __init__(self, options: Options, schema: StructType, overwrite: bool) -> None:
        self._target = _Target(options, schema, overwrite, streaming=True)

    def write(self, iterator: Iterator[pa.RecordBatch]) -> WriterCommitMessage:
        query, number = _micro_batch()
        assert query, "Spark names the query and the batch in every streaming task"
        return self._target.stage(iterator, Batch(query, number), query)

    def commit(self, messages: _Messages, batchId: int) -> None:
        if _batch_of(messages):
            self._target.commit(messages)

    def abort(self, messages: _Messages, batchId: int) -> None:
        # The checkpoint tells of a batch that was stopped before any task had finished.
        query = self._target.checkpoint.query()
        if batch := _batch_of(messages) or (Batch(query, batchId) if query else None):
            self._target.sink.abort(_parts(messages), batch)


def _columns(schema: StructType) -> pa.Schema:
    if twice := [name for name in schema.names if schema.names.count(name) > 1]:
        raise MillweirError(f"two columns are named {twice[0]}; rename one")
    fields = to_arrow_schema(schema.toNullable(), timezone="UTC")
    return pa.schema(field.remove_metadata() for field in fields)


def _micro_batch() -> tuple[str | None, int | None]:
    """The stream's query id and the batch's number, if this task is a stream's."""
    number = _task().getLocalProperty("streaming.sql.batchId")
    return _task().getLocalProperty("sql.streaming.queryId"), int(number) if number else None


def _task() -> TaskContext:
    context = TaskContext.get()
    assert context is not None
    return context


def _batch_of(messages: _Messages) -> Batch | None:
    return next((each.batch for each in messages if isinstance(each, _Staged)), None)


def _parts(messages: _Messages) -> list[Any]:
    return [each.part for each in messages if isinstance(each, _Staged) and each.part is not None]
