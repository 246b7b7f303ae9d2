"""`millweir demo` and `millweir run`, each with a Spark of its own."""

import csv
import json
import signal
import sys
from collections import Counter

import duckdb
import pytest

from tests.support.programs import data_file, millweir
from tests.support.spark import require_spark
from tests.support.spark_cluster import started
from tests.support.waiting import has_ended, wait_until

pytestmark = [pytest.mark.spark, pytest.mark.timeout(600)]


@pytest.fixture(autouse=True)
def spark_is_installed():
    require_spark()


def demo(out, *arguments):
    return millweir("demo", "--once", "--out", out, *arguments, timeout=580)


def revenue(out):
    columns = "day, country, lines, revenue"
    return duckdb.execute(
        f"SELECT {columns} FROM '{out}/revenue/*.parquet' ORDER BY ALL"
    ).fetchall()


def expected_revenue(source):
    rows = duckdb.execute(
        "SELECT InvoiceDate::date, Country, count(*), sum(Quantity * UnitPrice)"
        f" FROM '{source}' GROUP BY ALL ORDER BY ALL"
    ).fetchall()
    return [(*row[:3], pytest.approx(row[3], abs=1e-6)) for row in rows]


@pytest.mark.soak
def test_the_demo_totals_a_year_of_real_orders(tmp_path):
    source = data_file("online_retail.parquet")
    assert demo(tmp_path, "--data", source).stderr == ""
    rows = revenue(tmp_path)
    assert (len(rows), sum(row[2] for row in rows)) == (1716, 541_909)
    assert sum(row[3] for row in rows) == pytest.approx(9_747_747.934, abs=1e-4)
    assert rows == expected_revenue(source)


def test_the_demo_totals_a_csv_file_and_sets_bad_lines_aside(tmp_path):
    source = data_file("online_retail_first_day.csv")
    with source.open(newline="") as file:
        lines = list(csv.DictReader(file))
    spoilt = [lines[0] | {"Quantity": "six"}, lines[1] | {"InvoiceDate": ""}]
    with (tmp_path / "orders.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, lines[0])
        writer.writeheader()
        writer.writerows([*lines[:100], *spoilt, *lines[100:]])

    done = demo(tmp_path, "--data", tmp_path / "orders.csv")

    assert revenue(tmp_path) == expected_revenue(source)
    assert "2 lines left out" in done.stderr
    rejected = map(json.loads, (tmp_path / "rejected.jsonl").read_text().splitlines())
    assert Counter(each["problem"].split()[0] for each in rejected) == {
        "Quantity": 1,
        "InvoiceDate": 1,
    }


def test_the_live_demo_shows_totals_and_leaves_nothing_running_after_ctrl_c(tmp_path):
    screen = tmp_path / "screen"
    with started(
        [sys.executable, "-u", "-m", "millweir", "demo", "--out", tmp_path], screen
    ) as process:
        shown = lambda: process.poll() is not None or "Counting" in screen.read_text()  # noqa: E731
        wait_until(shown, "the first totals", timeout=400)
        children = process.children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 0, screen.read_text()
    assert revenue(tmp_path)
    assert "The console is at http://127.0.0.1:" in screen.read_text()
    assert "Traceback" not in screen.read_text()
    wait_until(lambda: all(map(has_ended, children)), "its children to end")


@pytest.mark.parametrize("command", [["demo", "--data"], ["run"]])
def test_a_missing_file_is_named_before_spark_starts(command, tmp_path):
    done = millweir(*command, tmp_path / "absent", check=False)
    assert (done.returncode, done.stderr) == (1, f"millweir: there is no file {tmp_path}/absent\n")


JOB = """
import sys, time
from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
topic, checkpoint = sys.argv[1:]
print(spark.conf.get("spark.sql.shuffle.partitions"))
print(spark.read.format("millweir").option("subscribe", topic).load().count())
records = spark.readStream.format("millweir").option("subscribe", f"{topic}-absent").load()
records.writeStream.format("noop").start(checkpointLocation=checkpoint)
while spark.streams.active:  # it fails before the script ends, and nobody looks
    time.sleep(0.1)
"""


def test_run_is_quiet_and_gives_a_streams_failure_in_one_line(topics, tmp_path):
    topic = topics.create()
    topics.send(topic, range(3))
    (tmp_path / "job.py").write_text(JOB)
    options = ["-b", topics.bootstrap, "--conf", "spark.sql.shuffle.partitions=7"]

    done = millweir(
        "run", tmp_path / "job.py", topic, tmp_path / "state", *options, check=False, timeout=580
    )

    assert (done.returncode, done.stdout) == (1, "7\n3\n")
    advice = "create it first, or correct the name"
    assert done.stderr == f"millweir: there is no topic '{topic}-absent'; {advice}\n"


ENDLESS_WRITE = """
import sys, time
import pyarrow as pa
from pyspark.sql import SparkSession

def endless(batches):
    while True:
        yield pa.record_batch({"value": ["v" * 100] * 10_000})
        time.sleep(0.2)

spark = SparkSession.builder.getOrCreate()
source, first, second, checkpoint = sys.argv[1:]
records = spark.readStream.format("millweir").options(subscribe=source, startingOffsets="earliest")
writer = records.load().mapInArrow(endless, "value string").writeStream.format("millweir")
writer.start(topic=first, checkpointLocation=checkpoint)
rows = spark.range(1, numPartitions=1).mapInArrow(endless, "value string")
rows.write.format("millweir").mode("append").save(topic=second)
"""


@pytest.mark.millweir_only
def test_ctrl_c_in_the_middle_of_writes_leaves_no_transaction_open(topics, tmp_path):
    source, *targets = (topics.create() for _ in range(3))
    topics.send(source, [1])
    job, screen = tmp_path / "job.py", tmp_path / "screen"
    job.write_text(ENDLESS_WRITE)
    command = [sys.executable, "-m", "millweir", "run", "-b", topics.bootstrap]
    command += ["--master", "local[2]", job, source, *targets, tmp_path / "state"]
    with started(command, screen) as process:
        writing = lambda: process.poll() is not None or all(map(topics.is_held_back, targets))  # noqa: E731
        wait_until(writing, "both writes to begin", timeout=400)
        process.send_signal(signal.SIGINT)
        assert (process.wait(170), screen.read_text()) == (130, "")
    wait_until(lambda: not any(map(topics.is_held_back, targets)), "the transactions to end")
    assert list(map(topics.read, targets)) == [[], []]
