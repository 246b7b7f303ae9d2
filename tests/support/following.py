"""`millweir sql --follow` on the shared session, for as long as a `with` block runs."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from millweir.pipelines.sql.query import run_query
from millweir.pipelines.sql.tables import QueryOptions
from tests.support.waiting import wait_until


@contextmanager
def following(spark, topics, query, target, checkpoint, **reading):
    stopping, reading = threading.Event(), QueryOptions(topics.options(), follow=True, **reading)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(run_query, spark, query, reading, target, checkpoint, stopping)
        try:
            yield lambda holds: wait_until(
                lambda: running.result() if running.done() else holds(), "the stream", timeout=120
            )
        finally:
            stopping.set()
    running.result()
