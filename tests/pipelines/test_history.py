"""Spark reads history from the bucket. `tests/client/test_history.py` has the hard cases."""

import json
import os
from contextlib import closing

import pytest

from millweir.pipelines.sql.output import json_lines
from millweir.pipelines.sql.query import run_query
from millweir.pipelines.sql.tables import QueryOptions
from tests.support.direct_reads import SETTINGS, Shelf
from tests.support.http import Http
from tests.support.programs import millweir
from tests.support.s3 import DENY
from tests.support.waiting import wait_until
from tests.support.wire_transactions import WireProducer

pytestmark = [pytest.mark.spark, pytest.mark.millweir_only]

TOTAL = "SELECT sum(n) AS total FROM t"


@pytest.fixture
def shelf(start_broker, s3):
    """Only the bucket has its records, of which the odd ones were aborted."""
    broker = start_broker(settings=SETTINGS | {"remote.storage.url": s3.url})
    with closing(Shelf(broker, s3.url)) as shelf:
        producer = WireProducer(shelf.topic, "teller", protocol=2)
        for n in range(20):
            producer.write(json.dumps({"n": n, "pad": "x" * 500}).encode())
            producer.finish(n % 2 == 0)
        shelf.await_local_start(40)
        yield shelf


@pytest.fixture
def client(shelf):
    return {"kafka.bootstrap.servers": shelf.broker.bootstrap_servers}


def cost(shelf):
    with Http(shelf.broker.console_url) as http:
        return http.scrape()("millweir_bytes_out_total", topic="t")


def pairs(rows):
    return sorted((row["offset"], bytes(row["value"])) for row in rows)


def test_a_backfill_costs_the_brokers_only_its_tail(spark, shelf, client, s3, tmp_path):
    options = client | {"subscribe": "t", "remoteStorageUrl": s3.url}
    with s3.faulty(lambda request: DENY if request.method == "PUT" else None):
        shelf.topic.append(b"tail")
        rows, spent = spark.read.format("millweir").options(**options).load().collect(), cost(shelf)
        assert spent == len(shelf.topic.fetch(40).records)
        assert pairs(rows) == pairs(shelf.reading(direct=False))

        before = cost(shelf)
        stream = spark.readStream.format("millweir").options(**options, startingOffsets="earliest")
        writer = stream.load().writeStream.format("memory").queryName("backfill")
        running = writer.option("checkpointLocation", str(tmp_path)).start()
        running.processAllAvailable()
        assert cost(shelf) - before == spent
    with s3.faulty(DENY):  # A stream that has caught up needs no bucket.
        shelf.topic.append(b"later")
        wait_until(
            lambda: running.processAllAvailable() or spark.table("backfill").count() > len(rows),
            "the next batch",
        )
    assert pairs(spark.table("backfill").collect()) == [*pairs(rows), (41, b"later")]


@pytest.mark.soak
def test_the_sessions_key_reaches_the_sample_and_the_tasks_and_shows_in_no_plan(
    spark, shelf, client, s3, monkeypatch, request
):
    names = {"access.key": "AWS_ACCESS_KEY_ID", "secret.key": "AWS_SECRET_ACCESS_KEY"}
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    for name, variable in names.items():
        spark.conf.set(f"fs.s3a.{name}", os.environ[variable])
        request.addfinalizer(lambda name=name: spark.conf.unset(f"fs.s3a.{name}"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not the key")

    def answer(query):
        lines, reading = [], QueryOptions(client, remote_storage_url=s3.url)
        run_query(spark, query, reading, lambda rows: lines.extend(json_lines(rows)), None, None)
        return "".join(lines)

    assert (json.loads(answer(TOTAL)), cost(shelf)) == ({"total": 90}, 0)
    assert secret not in answer(f"EXPLAIN EXTENDED {TOTAL}")
    reader = spark.read.format("millweir").options(**client, subscribe="t")
    with pytest.raises(Exception, match="holds no cluster's history; give the option remoteSt"):
        reader.option("remoteStorageUrl", f"{s3.url}/x").load().collect()


@pytest.mark.soak
def test_the_sql_command_takes_the_url(shelf, s3):
    flags = "-b", shelf.broker.bootstrap_servers, "-o", "json", "--remote-storage-url", s3.url
    assert json.loads(millweir("sql", TOTAL, *flags).stdout) == {"total": 90}
    assert cost(shelf) == 0
