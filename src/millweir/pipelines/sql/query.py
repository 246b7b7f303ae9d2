"""Runs a query once, or as a stream until it is told to stop."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f
from pyspark.sql.streaming.query import StreamingQuery
from pyspark.sql.utils import is_remote

from millweir.failure import MillweirError
from millweir.pipelines.checkpoints.place import take_over
from millweir.pipelines.sql.follow import Follower
from millweir.pipelines.sql.names import shown_tables
from millweir.pipelines.sql.output import Into, runs_here
from millweir.pipelines.sql.plan import Plan
from millweir.pipelines.sql.results import several_rows
from millweir.pipelines.sql.tables import LATE_ROWS, QueryOptions, analyzed
from millweir.pipelines.sql.usage import quoted
from millweir.private import make_private

_log = logging.getLogger("millweir.pipelines")
_OUR_HOMES = (("millweir", "checkpoints"), ("_millweir", "checkpoints"))


def run_query(
    spark: SparkSession,
    query: str,
    query_options: QueryOptions,
    target: Into | Callable[[DataFrame], None],
    checkpoint: Path | str | None,
    stopping: threading.Event,
) -> None:
    """A function as the `target` is given the result, or each micro-batch's changes.

    A `checkpoint` that is text is a bucket's URL.
    """
    if not is_remote():  # a stream's sink is looked up in the calling thread's active session
        spark._jsparkSession.setActiveSession(spark._jsparkSession)
    with ExitStack() as cleanup:
        url = checkpoint if isinstance(checkpoint, str) else None
        if isinstance(checkpoint, str):
            checkpoint = _fetched(spark, checkpoint)
        elif checkpoint is not None:
            _keep_private(spark, checkpoint)
        checkpoint = checkpoint or Path(cleanup.enter_context(TemporaryDirectory()))
        is_keyed = isinstance(target, Into) and (target.key or target.kind == "topic")
        key = target.key_names if isinstance(target, Into) and is_keyed else None
        query_options = replace(query_options, is_stored=isinstance(target, Into))
        if (rows := shown_tables(spark, query, query_options)) is None:
            rows = analyzed(spark, query, query_options, checkpoint, key, cleanup)
        if query_options.follow:
            stream = Follower(query, query_options, target, checkpoint, url).start(spark, rows)
            cleanup.callback(stream.stop)
            _watch(stream, stopping)
        elif isinstance(target, Into):
            if target.is_upserted:
                _require_last_rows(rows, target.key_of(rows), query_options)
            rows, options = target.prepared(rows, query_options.client)
            rows.write.format("millweir").options(**query_options.client, **options).save(
                mode=target.mode
            )
        else:
            target(rows)


def cancel_jobs(spark: SparkSession) -> None:
    if is_remote():
        spark.interruptAll()
    else:
        spark.sparkContext.cancelAllJobs()


def _require_last_rows(rows: DataFrame, key: list[str], query_options: QueryOptions) -> None:
    """Of a key's rows the last counts, and those from two topics have no order."""
    plan = Plan(rows)
    if plan.count_tables(but=query_options.latest) > 1 and not plan.ends_sorted:
        counts = rows.groupBy(f.struct(*map(quoted, key)).alias("key")).count()
        if repeated := counts.where("count > 1").first():
            raise several_rows(repeated["key"].asDict())


def _fetched(spark: SparkSession, url: str) -> Path:
    """Also if Spark has a jar for the store, since a query keeps files of its own in there."""
    if is_remote():
        raise MillweirError("through Spark Connect, --checkpoint takes a directory, not a bucket")
    return take_over(spark, url).directory


def _keep_private(spark: SparkSession, checkpoint: Path) -> None:
    """Its state holds records. A cluster's executors write there too, maybe as other users."""
    if not runs_here(spark):
        return
    try:
        make_private(checkpoint)
        if checkpoint.parent.parts[-2:] in _OUR_HOMES:  # those of other queries too
            make_private(checkpoint.parent)
    except OSError as error:
        raise MillweirError(f"cannot use {checkpoint} as a checkpoint: {error.strerror}") from None


def _watch(stream: StreamingQuery, stopping: threading.Event) -> None:
    reported = -1
    while not stopping.is_set() and not stream.awaitTermination(1):
        last = stream.lastProgress
        for progress in stream.recentProgress if last and last.batchId > reported else ():
            if progress.batchId > reported and progress.numInputRows:
                reported = progress.batchId
                for name, late in progress.observedMetrics.items():
                    if name.startswith(LATE_ROWS) and late["rows"]:
                        _log.warning("millweir: %s left out: %d", name, late["rows"])
