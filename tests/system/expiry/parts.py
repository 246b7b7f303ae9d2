"""Each part of the product, as a user runs it, with the result that its input must give.

A part's input is in topics that the user keeps for ever. All that millweir makes for the part
starts from the broker's defaults, under which a topic forgets within seconds.
"""

import json
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import msgspec

from millweir.apps import App, Message, Reject, Step
from millweir.pipelines.sql.output import Into
from millweir.pipelines.sql.query import run_query
from millweir.pipelines.sql.tables import QueryOptions
from tests.support.table_rows import delta_rows, parquet_rows

ITEMS = ("tea", "jam", "egg")


class Orders:
    """The topic that most parts read."""

    def __init__(self, topics):
        self.topics = topics
        self.name = topics.create(2, "orders")
        self.sent = []

    def feed(self):
        first = len(self.sent)
        new = [{"n": n, "item": ITEMS[n % 3]} for n in range(first, first + 9)]
        self.topics.send(self.name, new, key=lambda order: order["item"])
        self.sent += new

    def numbers(self):
        return [order["n"] for order in self.sent]

    def counts(self):
        return dict(Counter(order["item"] for order in self.sent))


class Connectors:
    """Both sources and the three sinks. Each start adds a sink that must get the whole table."""

    def __init__(self, broker, orders, postgres, directory):
        self.broker, self.orders, self.directory = broker, orders, directory
        self.source, self.copy = postgres, postgres.server.new_database()
        self.lines, self.starts, self.process = [], 0, None
        (directory / "inbox").mkdir()
        orders.topics.create(name="lines")
        for database in (self.source, self.copy):
            database.execute("CREATE TABLE stock (id int PRIMARY KEY, amount int)")
        self.copy.execute("CREATE TABLE orders (n int, item text)")
        self.source.execute("INSERT INTO stock SELECT n, 0 FROM generate_series(1, 20) n")

    def feed(self):
        number = len(self.lines)
        self.lines.append(number)
        (self.directory / "inbox" / f"{number}.csv").write_text(f"n,note\n{number},x\n")
        self.source.execute(f"""
            INSERT INTO stock VALUES ({100 + number}, 1);
            UPDATE stock SET amount = amount + 1 WHERE id = {10 + number};
            DELETE FROM stock WHERE id = {1 + number}""")

    def start(self):
        self.starts += 1
        stock = 'topic = "shop.public.stock"\ninterval_seconds = 0.1'
        late_sinks = "".join(
            f'[sinks.parquet{number}]\ntype = "parquet"\npath = "parquet{number}"\n{stock}\n'
            for number in range(self.starts)
        )
        file = self.directory / "connectors.toml"
        file.write_text(f"""
            [sources.files]
            type = "directory"
            path = "inbox"
            topic = "lines"
            settle_seconds = 0.1
            [sources.shop]
            type = "postgres"
            url = "{self.source.url}"
            tables = ["stock"]
            [sinks.delta]
            type = "delta"
            path = "delta"
            {stock}
            [sinks.upserts]
            type = "postgres"
            url = "{self.copy.url}"
            table = "stock"
            {stock}
            [sinks.appends]
            type = "postgres"
            url = "{self.copy.url}"
            table = "orders"
            topic = "{self.orders.name}"
            interval_seconds = 0.1
            {late_sinks}""")
        command = [sys.executable, "-m", "millweir", "connector", "run", file]
        self.process = subprocess.Popen([*command, "-b", self.broker.bootstrap_servers])

    def stop(self):
        if self.process:
            self.process.terminate()
            assert self.process.wait(60) == 0

    def results(self):
        stock = self.source.execute("SELECT * FROM stock ORDER BY id")
        lines = [json.loads(record.value)["n"] for record in self.broker.records("lines")]
        appended = [n for (n,) in self.copy.execute("SELECT n FROM orders ORDER BY n")]
        yield "the files' lines", lines, self.lines
        yield "appends to PostgreSQL", appended, self.orders.numbers()
        yield "the copy in PostgreSQL", self.copy.execute("SELECT * FROM stock ORDER BY id"), stock
        yield "the copy in Delta", delta_rows(self.directory / "delta"), stock
        for name in (f"parquet{number}" for number in range(self.starts)):
            yield f"the copy in {name}", parquet_rows(self.directory / name), stock


class Sql:
    """`millweir sql --follow`, into a topic and into a table of totals."""

    def __init__(self, spark, broker, orders, directory):
        self.spark, self.broker, self.orders, self.directory = spark, broker, orders, directory
        self.running, self.stopping = [], threading.Event()
        orders.topics.create(name="numbers")

    def feed(self):
        pass

    def start(self):
        totals = Into(f"parquet:{self.directory}/totals", key="item")
        queries = {
            "SELECT n FROM orders": Into("topic:numbers"),
            "SELECT item, count(*) AS n FROM orders GROUP BY item": totals,
        }
        reading = QueryOptions(self.orders.topics.options(), follow=True)

        def follow(query, into):
            session = self.spark.newSession()  # the command has one to itself, with its own views
            checkpoint = self.directory / f"{into.kind}-checkpoint"
            run_query(session, query, reading, into, checkpoint, self.stopping)

        self.stopping, threads = threading.Event(), ThreadPoolExecutor()
        self.running = [threads.submit(follow, query, into) for query, into in queries.items()]
        threads.shutdown(wait=False)

    def stop(self):
        self.stopping.set()
        for query in self.running:
            query.result()
        # As after a kill between the sink's commit and Spark's, so the last batch runs again.
        for checkpoint in self.directory.glob("*-checkpoint"):
            last = max((int(plan.name) for plan in checkpoint.glob("offsets/[0-9]*")), default=0)
            for name in (f"{last}", f".{last}.crc"):
                (checkpoint / "commits" / name).unlink(missing_ok=True)

    def results(self):
        assert not [query.result() for query in self.running if query.done()]
        numbers = sorted(json.loads(each.value)["n"] for each in self.broker.records("numbers"))
        totals = parquet_rows(self.directory / "totals")
        yield "SQL into a topic", numbers, self.orders.numbers()
        yield "SQL into a table", totals, sorted(self.orders.counts().items())


class Paid(msgspec.Struct, tag=True):
    cents: int


class Services:
    """Workers, a queue, tables, an event store and a saga. No local copy outlives a stop."""

    def __init__(self, broker, orders):
        self.broker, self.orders = broker, orders
        self.packed, self.jobs, self.booked = [], [], []
        self.app, self.feeds = None, 0
        orders.topics.create(name="invoices")

    def feed(self):
        with App(self.broker.bootstrap_servers) as app:
            limits, _, accounts, trips = self._declare(app)
            limits[f"limit-{self.feeds}"] = self.feeds
            accounts.append("ada", Paid(100), expected_version=self.feeds)
            for number in range(self.feeds + 1):  # a run that began earlier is not run again
                trips.begin(f"trip-{number}", 0)
        self.feeds += 1

    def start(self):
        self.app = app = App(self.broker.bootstrap_servers)
        self.limits, totals, self.accounts, trips = self._declare(app)
        trips.orchestrate([Step("book", lambda id, data: self.booked.append(id))])

        @app.worker("orders", group="packing")
        def pack(message: Message[dict]):
            self.packed.append(message.value["n"])

        @app.worker("orders", group="billing", guarantee="exactly-once", tables=[totals])
        def bill(message: Message[dict]):
            totals[message.key] = totals.get(message.key, 0) + 1
            app.publish("invoices", f"{message.key} {totals[message.key]}")

        @app.worker("orders", queue="jobs")
        def work(message: Message[dict]):
            if message.key == "egg":
                raise Reject("it broke")
            self.jobs.append(message.value["n"])

        app.start()

    def stop(self):
        if self.app:
            self.app.close()

    def results(self):
        orders, feeds = self.orders, range(self.feeds)
        eggs = [order["n"] for order in orders.sent if order["item"] == "egg"]
        invoices = [
            f"{item} {n + 1}" for item, count in orders.counts().items() for n in range(count)
        ]
        yield "a group's worker", sorted(self.packed), orders.numbers()
        yield "a worker's table", sorted(self._values("invoices")), sorted(invoices)
        yield "a queue", sorted(self.jobs), [n for n in orders.numbers() if n not in eggs]
        yield "its dead letters", sorted(each["n"] for each in self._values("dlq.jobs")), eggs
        yield "a shared table", dict(self.limits), {f"limit-{n}": n for n in feeds}
        yield "an event store", self.accounts.load("ada"), (100 * self.feeds, self.feeds)
        yield "a saga", self.booked, [f"trip-{n}" for n in feeds]

    def _declare(self, app):
        return (
            app.table("limits", int),
            app.table("totals", int, partitions=2),
            app.event_store(
                "accounts", Paid, int, lambda sum, paid: sum + paid.cents, partitions=1
            ),
            app.saga("trips", int, partitions=1),
        )

    def _values(self, topic):
        if topic not in self.orders.topics.admin.list_topics(timeout=60).topics:
            return []
        return [json.loads(record.value) for record in self.broker.records(topic)]
