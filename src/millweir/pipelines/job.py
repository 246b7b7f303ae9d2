"""Runs a PySpark script as the main program, on the session that has been started for it."""

import logging
import os
import runpy
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession, is_remote
from pyspark.sql.datasource import DataSourceStreamReader
from pyspark.sql.types import StructType

from millweir.failure import MillweirError
from millweir.pipelines.data_source import MillweirDataSource
from millweir.pipelines.driver import await_listeners
from millweir.pipelines.failures import our_cause, python_cause, summary
from millweir.pipelines.registration import register_format

_ABORT_S = 60


def run_job(spark: SparkSession, script: Path, arguments: Sequence[str], group: str | None) -> None:
    """Returns when the script and the streams that it left running have ended.

    `group` shows the lag of the streams that name none.
    """
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    if is_remote() or group:
        _set_defaults(spark, os.environ["MILLWEIR_BOOTSTRAP"], group)
    interrupted = _interrupt_on_signal(spark)
    try:
        runpy.run_path(str(script), run_name="__main__")
        if not interrupted.is_set() and not _is_stopped(spark):
            _await_streams(spark)
    except Exception as error:
        if interrupted.is_set():  # py4j fails every call after one that was interrupted
            raise KeyboardInterrupt from None
        if isinstance(error, MillweirError):
            raise
        if cause := our_cause(error):
            raise MillweirError(cause) from None
        _print_from_script_on(error, script)
        raise SystemExit(1) from error
    finally:
        if not interrupted.is_set():
            _end_writes(spark)


def cause_of(error: BaseException) -> str | None:
    """In one line, why `run_job` failed. None if the script gave only an exit status."""
    if isinstance(error, SystemExit):
        if error.__cause__ is None:
            return error.code if isinstance(error.code, str) else None
        error = error.__cause__
    if isinstance(error, PySparkException | Py4JError):
        return python_cause(str(error)) or summary(str(error))
    return str(error) if isinstance(error, MillweirError) else f"{type(error).__name__}: {error}"


def _interrupt_on_signal(spark: SparkSession) -> Event:
    """In place of pyspark's handler, which calls the JVM from inside the call it interrupted."""
    interrupted = Event()

    def interrupt(*_: object) -> None:
        if not interrupted.is_set():  # a second signal does not wait
            interrupted.set()
            logging.disable()  # py4j would log the interruption with a traceback
            ending = Thread(target=_end_writes, args=[spark], daemon=True)
            ending.start()
            ending.join(_ABORT_S)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    return interrupted


def _is_stopped(spark: Any) -> bool:
    return bool(spark.is_stopped if is_remote() else spark.sparkContext._jsc is None)


def _set_defaults(spark: SparkSession, bootstrap: str, group: str | None) -> None:
    """As options, since a Spark Connect server does not see this process's environment."""

    class WithDefaults(MillweirDataSource):
        def __init__(self, options: dict[str, str]) -> None:
            options.setdefault("kafka.bootstrap.servers", bootstrap)
            super().__init__(options)

        def streamReader(self, schema: StructType) -> DataSourceStreamReader:
            if group and "from" not in self.options:  # a table has no offsets to commit
                self.options.setdefault("group", group)
            return super().streamReader(schema)

    register_format(spark, WithDefaults)


def _end_writes(spark: SparkSession) -> None:
    """Have Spark abort what is under way: a transaction left open would hold readers back."""
    if _is_stopped(spark):
        return
    with suppress(Py4JError, PySparkException, OSError):  # the JVM may be what has failed
        for stream in spark.streams.active:
            stream.stop()
        if is_remote():
            spark.interruptAll()
        elif spark.sparkContext.statusTracker().getActiveJobsIds():
            spark.sparkContext.cancelAllJobs()
            _await_queries(spark)
        await_listeners()


def _await_queries(spark: SparkSession) -> None:
    """A write is aborted after its job has ended, and before its query does."""
    store, deadline = spark._jsparkSession.sharedState().statusStore(), time.monotonic() + _ABORT_S
    queries = store.executionsList().iterator()
    while queries.hasNext():
        query = queries.next()
        while query.completionTime().isEmpty() and time.monotonic() < deadline:
            time.sleep(0.1)
            query = store.execution(query.executionId()).get()


def _await_streams(spark: SparkSession) -> None:
    """Raises the failure of any, also of one that was over before the script."""
    while True:
        streams = spark.streams.active
        spark.streams.awaitAnyTermination(0.01)  # type: ignore[arg-type]
        if not streams:
            return
        streams[0].awaitTermination(1)


def _print_from_script_on(error: Exception, script: Path) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != str(script):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
