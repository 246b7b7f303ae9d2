"""`millweir sql --follow`, run as the command runs it, on the session that the tests share."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from millweir.pipelines.failures import in_one_line
from millweir.pipelines.sql.query import run_query
from tests.support.waiting import wait_until


@contextmanager
def following(spark, query, options, into, checkpoint):
    """Gives a function that returns once the query has taken all there is."""
    stopping = threading.Event()

    def catch_up():
        streams = wait_until(lambda: running.done() or spark.streams.active, "the stream", 300)
        if running.done():
            running.result()
        for _ in range(2):  # the first may end with a look at the topics that began too early
            streams[0].processAllAvailable()

    with in_one_line(), ThreadPoolExecutor() as threads:
        running = threads.submit(run_query, spark, query, options, into, checkpoint, stopping)
        try:
            yield catch_up
        finally:
            stopping.set()
        running.result()


def forget_last_commit(checkpoint):
    """As after a kill between the sink's commit and Spark's, so the last batch runs again."""
    last = max(int(plan.name) for plan in checkpoint.glob("offsets/[0-9]*"))
    for name in (f"{last}", f".{last}.crc"):
        (checkpoint / "commits" / name).unlink(missing_ok=True)
