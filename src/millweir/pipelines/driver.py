"""The JVM of a session that we start: it prints no start-up noise, and ends with this process."""

import atexit
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.find_spark_home import _find_spark_home
from pyspark.java_gateway import launch_gateway

from millweir.failure import MillweirError
from millweir.pipelines.scratch import scratch_directory

# Java prints this whatever its flags say, so it can only be filtered out.
_NOISE = b"WARNING: Using incubator modules"
_EXIT_TIMEOUT_S = 20


def start_driver(settings: Mapping[str, str]) -> None:
    if SparkContext._gateway is not None:  # an earlier session's JVM is used again
        return
    conf = SparkConf(loadDefaults=False).setAll(list(settings.items()))
    reading, writing = os.pipe()
    relay = threading.Thread(target=_relay, args=(os.fdopen(reading, "rb"),), daemon=True)
    relay.start()
    try:
        with _without_pyspark_zip(settings["spark.master"]):
            gateway = launch_gateway(conf, {"stderr": writing})  # type: ignore[no-untyped-call]
    except PySparkRuntimeError:
        relay.join(1)
        raise MillweirError("Spark's JVM did not start; what it printed is above") from None
    finally:
        os.close(writing)
    atexit.register(_end, gateway.proc)
    SparkContext._ensure_initialized(gateway=gateway)


@contextmanager
def _without_pyspark_zip(master: str) -> Iterator[None]:
    """Start from a SPARK_HOME that has all of the installed one but its Python archives.

    Spark puts those first on the path of its Python processes, about eight for a stream. They hold
    no bytecode, so each would compile pyspark anew. YARN and Kubernetes need them, to ship.
    """
    if (
        "SPARK_HOME" in os.environ
        or os.environ["PYSPARK_PYTHON"] != sys.executable
        or not master.startswith(("local", "spark://"))
        or master.startswith("local-cluster")
    ):
        yield
        return
    home = scratch_directory()
    link_spark_home(home)
    os.environ["SPARK_HOME"] = str(home)
    try:
        yield
    finally:
        del os.environ["SPARK_HOME"]


def await_listeners() -> None:
    """Spark reports progress from a queue, and the last batch's lag is published from there."""
    context = SparkContext._active_spark_context
    if context is not None:
        with suppress(Py4JError):  # it gives up after the time
            context._jsc.sc().listenerBus().waitUntilEmpty(_EXIT_TIMEOUT_S * 1000)


def link_spark_home(home: Path) -> None:
    for entry in Path(_find_spark_home()).iterdir():
        if entry.name != "python":
            (home / entry.name).symlink_to(entry)


def _relay(lines: IO[bytes]) -> None:
    with lines:
        for line in lines:
            if not line.startswith(_NOISE):
                with suppress(OSError):  # the JVM must never block on a full pipe
                    os.write(2, line)


def _end(jvm: subprocess.Popen[bytes]) -> None:
    # A listener or a finalizer may be inside a call, and py4j would log how that breaks off.
    logging.getLogger("py4j").setLevel(logging.CRITICAL)
    logging.root.addFilter(lambda record: Path(record.pathname).parent.name != "py4j")
    context = SparkContext._active_spark_context
    if context and context._accumulatorServer:  # it would print a traceback as the JVM hangs up
        context._accumulatorServer.handle_error = lambda *_: None  # type: ignore[method-assign]
    jvm.terminate()
    try:
        jvm.wait(_EXIT_TIMEOUT_S)
    except (subprocess.TimeoutExpired, KeyboardInterrupt):
        jvm.kill()
