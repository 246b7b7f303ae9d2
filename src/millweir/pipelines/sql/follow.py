"""Starts a query as a stream, in a way that leaves its whole result in the target, or refuses it.

    Rows only come            Spark's append mode
    Groups only change        update mode, by key
    Rows can also go          complete mode: a table is replaced, or by key gets what changed
    All topics are --latest   the query runs again whenever one of them has new records

Spark gives a Python sink no update mode, so what goes by key is written batch by batch. That is
another writer to the table, so a query's checkpoint depends on its being written the same way.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery
from pyspark.sql.streaming.readwriter import DataStreamWriter
from pyspark.sql.utils import is_remote

from millweir.failure import MillweirError
from millweir.pipelines.checkpoints.copy import CHECKPOINT_URL
from millweir.pipelines.failures import summary
from millweir.pipelines.sinks.position import SQL_QUERY, Checkpoint
from millweir.pipelines.sql.lake import is_address
from millweir.pipelines.sql.output import Into, query_name
from millweir.pipelines.sql.plan import Plan
from millweir.pipelines.sql.results import changes
from millweir.pipelines.sql.tables import QueryOptions, analyzed, arrivals

_RUN_AGAIN = "run it without --follow, or read all its topics with --latest"


@dataclass(frozen=True)
class Follower:
    """Through Spark Connect it is pickled, and its batches run on the server."""

    query: str
    options: QueryOptions
    target: Into | Callable[[DataFrame], None]
    checkpoint: Path
    checkpoint_url: str | None = None
    """The bucket to which `checkpoint` is saved before each batch's rows are committed."""

    def start(self, spark: SparkSession, rows: DataFrame) -> StreamingQuery:
        if is_remote() and not isinstance(self.target, Into):
            raise MillweirError("through Spark Connect, --follow needs --into")
        if isinstance(self.target, Into):
            self.target.key_of(rows)  # a wrong name is reported now
        if not rows.isStreaming:
            return self._start_running_again(spark, rows)
        plan = Plan(rows)
        if self._is_upserted and not plan.aggregates and not plan.keeps_order:
            _refuse(
                "it mixes up its records' order, so an older row of a key could replace a newer",
                "leave --key out, or follow one topic and join the others to it with --latest",
            )
        try:
            return self._started(self._directly(rows), "append")
        except AnalysisException as error:
            if not plan.aggregates:
                _refuse(summary(str(error)))
        if not plan.is_one_aggregation:
            _refuse("it aggregates more than once, or combines an aggregation with a stream")
        try:
            return self._start_aggregation(rows, plan)
        except AnalysisException as error:
            _refuse(summary(str(error)))

    @property
    def _is_upserted(self) -> bool:
        return isinstance(self.target, Into) and self.target.is_upserted

    def _start_aggregation(self, rows: DataFrame, plan: Plan) -> StreamingQuery:
        target, by_batch = self.target, rows.writeStream.foreachBatch
        if not isinstance(target, Into):
            return self._started(
                self._directly(rows), "complete" if plan.sorts_or_limits else "update"
            )
        key = target.key_of(rows)
        if target.kind != "topic" and (plan.sorts_or_limits or not key):
            return self._started(self._directly(rows), "complete")
        # A batch that runs again may look up other values, and put its rows into other groups.
        looks_up = self.options.latest or any(map(is_address, plan.tables))
        if (groups := plan.groups()) and not (key and looks_up):
            names, is_all = groups
            if names >= set(key) and (target.kind == "topic" or (is_all and names == set(key))):
                return self._started(by_batch(self._write), "update")
        self._require_key(key)
        return self._started(by_batch(self._write_changes), "complete")

    def _start_running_again(self, spark: SparkSession, rows: DataFrame) -> StreamingQuery:
        if not self.options.latest:
            raise MillweirError("there is nothing to follow: the query reads no topic")
        if isinstance(self.target, Into) and self.target.kind == "topic":
            self._require_key(self.target.key_of(rows))
        writer = arrivals(spark, self.options).writeStream.foreachBatch(self._run_again)
        return self._started(writer, "append")

    def _require_key(self, key: list[str]) -> None:
        if not key:
            _refuse(
                "a row of its result can go away, and a topic takes that only as a key's tombstone",
                "name the columns that tell its rows apart with --key",
            )

    def _started(self, writer: DataStreamWriter, mode: str) -> StreamingQuery:
        return writer.option("checkpointLocation", str(self.checkpoint)).outputMode(mode).start()

    def _directly(self, rows: DataFrame) -> DataStreamWriter:
        if not isinstance(target := self.target, Into):
            return rows.writeStream.foreachBatch(lambda batch, _: target(batch))
        rows, options = self._prepared(rows)
        return rows.writeStream.format("millweir").options(**options)

    def _prepared(self, rows: DataFrame) -> tuple[DataFrame, dict[str, str]]:
        assert isinstance(self.target, Into)
        rows, options = self.target.prepared(rows, self.options.client)
        if self.target.kind != "topic":  # for where each batch replaces the table's rows
            options["soleWriter"] = "true"
        if self.checkpoint_url:
            options[CHECKPOINT_URL] = self.checkpoint_url
        name = query_name(self.query, self.options.latest, self.options.from_end)
        return rows, options | {**self.options.client, SQL_QUERY: name}

    def _run_again(self, batch: DataFrame, number: int) -> None:
        once = replace(self.options, follow=False)
        rows = analyzed(batch.sparkSession, self.query, once, self.checkpoint)
        if not isinstance(self.target, Into):
            self.target(changes(rows, [], self.checkpoint, number))
        elif self.target.key_of(rows):
            self._write_changes(rows, number)
        else:
            self._write(rows, number, "overwrite")

    def _write_changes(self, rows: DataFrame, number: int) -> None:
        assert isinstance(self.target, Into)
        self._write(changes(rows, self.target.key_of(rows), self.checkpoint, number), number)

    def _write(self, rows: DataFrame, number: int, mode: str = "append") -> None:
        rows, options = self._prepared(rows)
        writer = rows.write.format("millweir").options(**options).mode(mode)
        query = Checkpoint(self.checkpoint, "").query()
        writer.save(txnAppId=query, txnVersion=number, checkpointLocation=str(self.checkpoint))


def _refuse(cause: str, way_out: str = _RUN_AGAIN) -> NoReturn:
    raise MillweirError(f"the query cannot be followed: {cause.rstrip('.')}; {way_out}") from None
