"""`millweir sql` for a topic's last minute: with ten times the history, against the base history.

Both sides are millweir, and the other column is the base, so the ratio is the cost of the history.
The session is warm, and the time has all that the shell does for a statement, inference included.
"""

import json
import threading
import time
from statistics import median

from confluent_kafka import Producer

from bench.rows.spark import _spark
from bench.scenario import Row, Sample, scenario
from bench.side import Side
from millweir.pipelines.sql.output import text_rows
from millweir.pipelines.sql.query import run_query
from millweir.pipelines.sql.tables import QueryOptions

PARTITIONS = 4
HISTORY = 500_000
LAST_MINUTE = 20_000
_QUERIES = 5
_WARMUPS = 2


@scenario(Row("sql_last_minute", "s", "lower", goal=1.2), nodes=0, runs=3, warmups=1)
def last_minute(side: Side) -> dict[str, Sample]:
    history = side.scaled(HISTORY) * (10 if side.name == "millweir" else 1)
    recent = side.scaled(LAST_MINUTE)
    _spark()
    with Side("millweir").started(1) as ours, ours.topic(PARTITIONS) as topic:
        _fill(ours, topic, range(-history, 0), time.time() - 3600)
        _fill(ours, topic, range(recent), time.time())
        times = [_query(ours, topic, recent) for _ in range(_WARMUPS + _QUERIES)]
    return {"sql_last_minute": Sample(median(times[_WARMUPS:]))}


def _fill(side: Side, topic: str, ids: range, until_s: float) -> None:
    """Ten records a millisecond."""
    producer = Producer({"bootstrap.servers": side.bootstrap, "log_level": 0})
    for id in ids:
        order = {"id": id, "customer": f"customer-{id % 10_000}", "total": id % 997, "paid": True}
        at_ms = int(until_s * 1000) - (ids.stop - id) // 10
        producer.produce(topic, json.dumps(order), partition=id % PARTITIONS, timestamp=at_ms)
        if id % 50_000 == 0:
            producer.flush()
    producer.flush()


def _query(side: Side, topic: str, recent: int) -> float:
    query = f"SELECT count(*), sum(id) FROM `{topic}` WHERE _timestamp > now() - INTERVAL 1 MINUTE"
    reading = QueryOptions({"kafka.bootstrap.servers": side.bootstrap})
    found: list[tuple[str | None, ...]] = []
    began = time.monotonic()
    run_query(
        _spark(),
        query,
        reading,
        lambda rows: found.extend(text_rows(rows)),
        None,
        threading.Event(),
    )
    spent = time.monotonic() - began
    if found != [(str(recent), str(sum(range(recent))))]:
        raise RuntimeError(f"the last minute has {recent} orders, and the query gave {found}")
    return spent
