"""Runs a query once, or as a stream until it is told to stop."""

import json
import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery
from pyspark.sql.utils import is_remote

from millweir.failure import MillweirError
from millweir.pipelines.sql.output import Into
from millweir.pipelines.sql.tables import LATE_ROWS, QueryOptions, analyzed
from millweir.private import make_private

_log = logging.getLogger("millweir.pipelines")
_OUR_HOMES = (("millweir", "checkpoints"), ("_millweir", "checkpoints"))


def run_query(
    spark: SparkSession,
    query: str,
    query_options: QueryOptions,
    target: Into | Callable[[DataFrame], None],
    checkpoint: Path | None,
    stopping: threading.Event,
) -> None:
    """A function as the `target` is given the result, or each micro-batch's changes."""
    if not is_remote():  # a stream's sink is looked up in the calling thread's active session
        spark._jsparkSession.setActiveSession(spark._jsparkSession)
    with ExitStack() as cleanup:
        if checkpoint is not None:
            _keep_private(spark, checkpoint)
        checkpoint = checkpoint or Path(cleanup.enter_context(TemporaryDirectory()))
        rows = analyzed(spark, query, query_options, checkpoint)
        if rows.isStreaming:
            stream = _start(rows, query_options, target, checkpoint)
            cleanup.callback(stream.stop)
            _watch(stream, stopping)
        elif query_options.follow:
            raise MillweirError("there is nothing to follow: no topic is read as a stream")
        elif isinstance(target, Into):
            rows, options = target.prepared(rows, query_options.client)
            rows.write.format("millweir").options(**query_options.client, **options).mode(
                "append"
            ).save()
        else:
            target(rows)


def _keep_private(spark: SparkSession, checkpoint: Path) -> None:
    """Its state holds records. A cluster's executors write there too, maybe as other users."""
    if is_remote() or not (spark.sparkContext.master or "").startswith("local"):
        return
    try:
        make_private(checkpoint)
        if checkpoint.parent.parts[-2:] in _OUR_HOMES:  # those of other queries too
            make_private(checkpoint.parent)
    except OSError as error:
        raise MillweirError(f"cannot use {checkpoint} as a checkpoint: {error.strerror}") from None


def _start(
    rows: DataFrame,
    query_options: QueryOptions,
    target: Into | Callable[[DataFrame], None],
    place: Path,
) -> StreamingQuery:
    if isinstance(target, Into):
        rows, options = target.prepared(rows, query_options.client)
        options |= query_options.client
        direct = rows.writeStream.format("millweir").options(**options)
        if target.kind != "topic":  # in complete mode, each batch replaces the table's rows
            direct.option("soleWriter", "true")
        # Spark gives a Python sink no update mode.
        by_batch = rows.writeStream.foreachBatch(partial(_write_batch, options, place))
        writers = {mode: by_batch if mode == "update" else direct for mode in target.modes}
    elif is_remote():
        raise MillweirError("through Spark Connect, --follow needs --into")
    else:
        shown = rows.writeStream.foreachBatch(lambda batch, _: target(batch))
        writers = dict.fromkeys(("append", "update", "complete"), shown)
    refusals = []
    for mode, writer in writers.items():
        try:
            return writer.option("checkpointLocation", str(place)).outputMode(mode).start()
        except AnalysisException as error:
            refusals.append(error)
    raise refusals[0]


def _write_batch(options: dict[str, str], checkpoint: Path, rows: DataFrame, number: int) -> None:
    query_id = json.loads((checkpoint / "metadata").read_text())["id"]
    once = {"txnAppId": query_id, "txnVersion": str(number)}
    rows.write.format("millweir").options(**options, **once).mode("append").save()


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
