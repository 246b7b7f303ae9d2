"""Starts a Spark session that is quiet, and tuned for streams on the machines at hand."""

from __future__ import annotations

import logging
import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING
from weakref import WeakSet

from millweir.failure import require_extra
from millweir.pipelines.calls import watch_calls
from millweir.pipelines.requirements import require_java, require_pyspark
from millweir.pipelines.scratch import scratch_directory

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_LOG_SETTINGS = Path(__file__).with_name("log4j2.properties")
_EVERYWHERE = {
    "spark.sql.session.timeZone": "UTC",
}
_OWN_DRIVER = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    # An idle stream asks the brokers for news this often. Spark's default is 10 ms.
    "spark.sql.streaming.pollingDelay": "100ms",
}
# With few cores, the optimizing compiler and a concurrent collector cost more than they win.
_SMALL_MACHINE = ["-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=256m", "-XX:+UseSerialGC"]
_HIDDEN_OPTIONS = "spark.sql.redaction.options.regex"
_SECRETS = r"(?i)user\.info|ssl\.key\.pem|://[^/@]*:[^/@]*@"
"""By itself Spark hides only options that say `url`, `password`, `secret` or `token`."""
_listened_to: WeakSet[SparkSession] = WeakSet()


def session(
    name: str = "millweir", *, master: str | None = None, config: Mapping[str, object] | None = None
) -> SparkSession:
    """The process's Spark session, started if there is none.

    It runs on all local cores unless `master` (or spark-submit) names a cluster, as in
    `spark://HOST:7077`, or a Spark Connect server, as in `sc://HOST:15002`. `config` holds Spark
    settings, which win over ours.
    """
    require_pyspark()
    from pyspark.sql import SparkSession, is_remote

    from millweir.pipelines.source.lag import LagListener

    settings = {key: _as_text(value) for key, value in (config or {}).items()}
    master = master or settings.get("spark.master") or os.environ.get("SPARK_REMOTE")
    # pyspark logs each failed query as JSON, besides raising it.
    for logger in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        logging.getLogger(logger).disabled = True
    builder = SparkSession.Builder()
    if master and master.startswith("sc://"):
        require_extra("grpc", "connect", "Spark Connect")
        builder, settings = builder.remote(master), _EVERYWHERE | settings
    elif SparkSession._instantiatedSession is None:
        settings = _EVERYWHERE | {"spark.app.name": name} | settings
        if master:
            settings["spark.master"] = master
        if "PYSPARK_GATEWAY_PORT" not in os.environ:  # or else spark-submit has started a driver
            settings = _start_driver(settings)
    for key, value in settings.items():
        builder = builder.config(key, value)
    spark = builder.getOrCreate()
    watch_calls()
    if not is_remote():  # a stream's format is looked up in the calling thread's active session
        spark._jsparkSession.setActiveSession(spark._jsparkSession)
    if _SECRETS not in (hidden := spark.conf.get(_HIDDEN_OPTIONS) or ""):
        spark.conf.set(_HIDDEN_OPTIONS, "|".join(filter(None, (hidden, _SECRETS))))
    if spark not in _listened_to:
        _listened_to.add(spark)
        # With Spark Connect this starts a thread, which would keep the program from ending unless
        # it is the child of a daemon.
        adding = Thread(target=spark.streams.addListener, args=[LagListener()], daemon=True)
        adding.start()
        adding.join()
    return spark


def _start_driver(chosen: dict[str, str]) -> dict[str, str]:
    """Returns the settings that it runs with."""
    from millweir.pipelines.driver import start_driver

    require_java()
    # Spark's Python processes must find millweir, also in an environment that is not activated.
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    ours = _OWN_DRIVER | {"spark.master": "local[*]"}
    java_options = [shlex.quote(f"-Dlog4j2.configurationFile={_LOG_SETTINGS.as_uri()}")]
    if (ours | chosen)["spark.master"].startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        ours |= _local_settings()
        # Shuffles and spills hold records, and Spark leaves their directory open to all.
        java_options.append(shlex.quote(f"-Djava.io.tmpdir={scratch_directory()}"))
        java_options += _SMALL_MACHINE if _cores() <= 4 else []
    # Spark puts these before spark.driver.extraJavaOptions, which stay the user's.
    ours["spark.driver.defaultJavaOptions"] = " ".join(java_options)
    start_driver(ours | chosen)
    return ours | chosen


def _local_settings() -> dict[str, str]:
    memory_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20
    return {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": f"{max(1024, memory_mb // 4)}m",
        "spark.python.daemon.module": "millweir.pipelines.daemon",
        # Each one is a task and a state store in every micro-batch. Spark's default is 200.
        "spark.sql.shuffle.partitions": str(_cores()),
        # Without Hadoop's native library, the default forks a process for each checkpoint file.
        "spark.sql.streaming.checkpointFileManagerClass": (
            "org.apache.spark.sql.execution.streaming.checkpointing"
            ".FileSystemBasedCheckpointFileManager"
        ),
    }


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
