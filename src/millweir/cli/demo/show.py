"""Runs the demo: one thread sends orders, one drives Spark, and the main thread shows both.

With --once, results are written only when every line that was sent has been accounted for.
"""

import tempfile
import threading
from concurrent.futures import Future, wait
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

import millweir
from millweir.background import in_background
from millweir.cli.demo import job
from millweir.cli.demo.display import Display
from millweir.cli.demo.orders import send_orders
from millweir.cli.demo.totals import Results, Total, Totals
from millweir.cli.interrupt import INTERRUPTED, stop_on_signal
from millweir.cli.sending import send_file
from millweir.cli.terminal import complain
from millweir.failure import MillweirError
from millweir.pipelines import session
from millweir.pipelines.driver import await_listeners
from millweir.pipelines.failures import in_one_line

_TOPIC = "orders"
_PARTITIONS = 4
_DAYS_FOR_ONCE = 7
_LIVE_RETENTION = {"retention.bytes": 2**28, "segment.bytes": 2**26}
_TICK_S = 0.1


class _Stopped(Exception):
    """Ends the sending of orders."""


class Show:
    def __init__(self, data: Path | None, out: Path | None, once: bool) -> None:
        self._data = data
        self._results = None if out is None else Results(out)
        self._once = once
        self._stop = stop_on_signal()
        self._sending = threading.Event()
        self._all_sent = threading.Event()
        self._stage = "Sending orders"
        self._sent = 0
        self._totals = Totals()
        self._is_complete = False

    def run(self) -> int:
        """The exit status."""
        display = Display()
        with millweir.Broker() as broker, display:
            config = {"retention.ms": -1} if self._data else _LIVE_RETENTION
            broker.create_topic(_TOPIC, _PARTITIONS, config=config)
            address = broker.bootstrap_servers
            display.say(f"A broker listens on {address}, and any Kafka client can read the orders:")
            display.say(f"  millweir consume {_TOPIC} -b {address}")
            display.say(f"The console is at {broker.console_url}")
            sender = in_background(lambda: self._send(address))
            counter = in_background(lambda: self._count(address))
            self._watch([sender, counter], display)
        if self._once and not self._is_complete:
            complain("stopped before the end, so nothing was written")
            return INTERRUPTED
        self._report(display)
        return 0

    def _watch(self, work: list[Future[None]], display: Display) -> None:
        while wait(work, _TICK_S).not_done:
            if any(each.done() and each.exception() for each in work):
                self._stop.set()
            stage = "Stopping" if self._stop.is_set() else self._stage
            display.update(stage, self._sent, self._totals)
        for each in work:
            each.result()

    def _report(self, display: Display) -> None:
        problems = self._totals.problems
        causes = "; ".join(f"{problem} ({lines:,})" for problem, lines in problems.most_common())
        if problems and not self._totals.rows:
            raise MillweirError(f"no line of {self._data} could be counted: {causes}")
        display.finish(self._totals)
        if self._results and (self._is_complete or self._totals.rows):
            self._results.write_revenue(self._totals)
            display.say(f"The totals are in {self._results.revenue}")
        if problems:
            kept = f"; they are in {self._results.rejected}" if self._results else ""
            complain(f"{problems.total():,} lines left out: {causes}{kept}")

    def _send(self, address: str) -> None:
        try:
            if self._data:
                self._sent = send_file(self._data, _TOPIC, address, on_progress=self._on_sent)
            else:
                days = _DAYS_FOR_ONCE if self._once else None
                self._sent = send_orders(address, _TOPIC, days=days, on_progress=self._on_sent)
        except _Stopped:
            return
        self._sending.set()
        self._all_sent.set()

    def _on_sent(self, lines: int) -> None:
        self._sent = lines
        self._sending.set()
        if self._stop.is_set():
            raise _Stopped

    def _count(self, address: str) -> None:
        # A file that cannot be read at all is reported without the wait for Spark.
        if not self._await(self._sending):
            return
        self._stage = "Starting Spark"
        with in_one_line(), tempfile.TemporaryDirectory(prefix="millweir-demo-") as checkpoint:
            spark = session("millweir demo")
            if self._stop.is_set() or (self._once and not self._await(self._all_sent)):
                return
            self._stream(spark, address, checkpoint)
            await_listeners()
            if self._once and not self._stop.is_set():
                self._check_count()
                self._is_complete = True
            if self._results and (self._is_complete or not self._once):
                self._keep_rejected(spark, address, self._results)

    def _stream(self, spark: SparkSession, address: str, checkpoint: str) -> None:
        revenue = job.daily_revenue(spark, address, _TOPIC, in_time_order=self._data is None)
        writer = revenue.writeStream.outputMode("update").foreachBatch(self._on_batch)
        if self._once:
            writer = writer.trigger(availableNow=True)
        query = writer.option("checkpointLocation", checkpoint).start()
        while not query.awaitTermination(1):
            if self._stop.is_set():
                query.stop()
                return

    def _on_batch(self, changes: DataFrame, _: int) -> None:
        try:
            rows = changes.collect()
        except Exception:
            if self._stop.is_set():  # stopping the query cancels its batch
                return
            raise
        self._totals = self._totals.updated(Total(*row) for row in rows)
        self._stage = "Counting" if self._once else "Counting (Ctrl-C ends)"

    def _check_count(self) -> None:
        seen = self._totals.lines + self._totals.problems.total()
        if seen < self._sent:
            raise MillweirError(f"{self._sent:,} lines were sent, but Spark saw only {seen:,}")

    def _keep_rejected(self, spark: SparkSession, address: str, results: Results) -> None:
        if self._totals.problems:
            results.write_rejected(job.rejected_lines(spark, address, _TOPIC))
        else:
            results.rejected.unlink(missing_ok=True)

    def _await(self, event: threading.Event) -> bool:
        """False if the demo is stopped first."""
        while not event.wait(_TICK_S):
            if self._stop.is_set():
                return False
        return True
