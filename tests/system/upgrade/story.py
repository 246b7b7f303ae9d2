"""What the writer of a release's archive and the tests that open it must agree on.

Old archives are never written again, so add to this, and change nothing in it.
"""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import msgspec
import pyarrow as pa

from millweir.apps import App, ReadModel, Step, idempotent
from millweir.connectors.status import statuses
from millweir.tables.address import TableAddress
from millweir.tables.kinds import table_sink
from millweir.tables.sink import Batch, TaskAttempt
from millweir.tables.spec import TableSpec
from tests.support.spark import run_to_end
from tests.support.waiting import wait_until

RELEASES = Path(__file__).with_name("releases")
SECURED = {
    "security.protocol": "SASL_PLAINTEXT",
    "sasl.username": "admin",
    "sasl.password": "the admin's password",
}
PASSWORD = "the shop's password"
CONNECTORS = """\
[sources.inbox]
type = "directory"
path = "inbox"
topic = "files"
settle_seconds = 0

[sinks.lake]
type = "delta"
topic = "files"
path = "lake"
interval_seconds = 0.1
"""
CAPTURE = """\
[sources.shop]
type = "postgres"
url = "{url}"
tables = ["item"]
"""
ITEM = "CREATE TABLE item (id int PRIMARY KEY)"
SINKS = ("parquet", "topic", "delta", "postgres")


@contextmanager
def connectors_running(broker, root, file="connectors.toml"):
    command = [sys.executable, "-m", "millweir", "connector", "run", file]
    with subprocess.Popen([*command, "-b", broker.bootstrap_servers], cwd=root) as process:
        try:
            yield
        finally:
            process.terminate()


def await_status(broker, name, detail, records=0):
    def reached():
        status = statuses(broker.bootstrap_servers, {}).get(name)
        return (
            status
            and status.state != "stopped"
            and detail in status.detail
            and status.records >= records
        )

    wait_until(reached, f"the connector {name} to say {detail!r}", 120)


def copy_clicks(spark, broker, root, sink, postgres):
    """Runs the stream from the topic `clicks` to its end, into one of SINKS."""
    brokers = {"kafka.bootstrap.servers": broker.bootstrap_servers}
    source = {"subscribe": "clicks", "startingOffsets": "earliest"}
    target = {
        "parquet": {"into": f"parquet:{root / 'table'}"},
        "topic": {"topic": "clicks-copy", **brokers},
        "delta": {"into": f"delta:{root / 'delta'}"},
        "postgres": {"into": postgres.url, "table": "clicks"},
    }[sink]
    rows = spark.readStream.format("millweir").options(**brokers, **source).load().select("value")
    run_to_end(rows.writeStream.format("millweir").options(**target), root / f"checkpoint-{sink}")


def write_named_batch(postgres, number):
    """As a batch write does with txnAppId and txnVersion."""
    rows, batch = pa.record_batch({"n": [number]}), Batch.of("named", number)
    sink = table_sink(TableAddress(postgres.url, "named"), TableSpec(rows.schema))
    sink.commit([sink.stage(iter([rows]), TaskAttempt(batch, 0, 0))], batch)


class Paid(msgspec.Struct, tag=True):
    cents: int


class Shop:
    """An app with a table, an event store, a saga and an idempotent worker."""

    def __init__(self, broker, root):
        self.app = app = App(broker.bootstrap_servers, state_dir=root / "state")
        self.limits = app.table("limits", int)
        self.accounts = app.event_store("accounts", Paid, int, _add, partitions=1)
        self.balances = ReadModel("balances", root / "models")
        self.trips = app.saga("trips", list[str], partitions=1)
        self.bills = root / "bills.db"

    def work(self):
        steps = [
            Step("flight", lambda _, done: done.append("flight")),
            Step("hotel", timeout=9e8, awaits_reply=True),
            Step("car", lambda _, done: done.append("car")),
        ]
        self.trips.orchestrate(steps)
        self.app.create_topic("bills")
        self.app.create_topic("receipts")

        @self.app.worker("bills", group="billing")
        @idempotent(f"sqlite:///{self.bills}")
        def bill(message, database):
            database.execute("CREATE TABLE IF NOT EXISTS bills (n INTEGER)")
            database.execute("INSERT INTO bills VALUES (?)", (message.value,))
            self.app.publish("receipts", message.value)

        self.app.start()

    def project(self):
        from pyspark.sql import functions as f

        @self.app.projection(self.accounts, into=self.balances, key="id")
        def totals(events):
            cents = f.get_json_object("event", "$.cents").cast("long")
            return events.groupBy("id").agg(f.sum(cents).alias("cents"))

        self.app.start()


def _add(total, paid):
    return total + paid.cents
