"""Jobs over a topic of numbers. Each `run` goes to the topic's end, and stops."""

from collections import Counter

from millweir.apps import App, ReadModel
from millweir.pipelines.failures import in_one_line
from millweir.pipelines.sql.output import Into
from millweir.pipelines.sql.tables import QueryOptions
from tests.support.spark import run_to_end
from tests.support.waiting import wait_until
from tests.system.queries.following import following


class Stream:
    """`format("millweir")` on both sides."""

    def __init__(self, spark, topics, topic, target, checkpoint):
        self.spark, self.topics, self.topic = spark, topics, topic
        self.target, self.checkpoint = target, checkpoint
        self.skips_lost = False

    def expected(self, numbers):
        return [(n,) for n in numbers]

    def run(self):
        with in_one_line():
            run_to_end(self.writer(), self.checkpoint)

    def rows(self):
        options = self.topics.options(subscribe=self.topic, failOnDataLoss=not self.skips_lost)
        reader = self.spark.readStream.format("millweir").schema("n bigint")
        return reader.load(**options, startingOffsets="earliest", valueFormat="json")

    def writer(self, rows=None):
        return (rows or self.rows()).writeStream.format("millweir").options(**self.target.options)


class ByBatch(Stream):
    """`foreachBatch`, as docs/pipelines.md has it."""

    def writer(self):
        options = self.target.options | {"checkpointLocation": str(self.checkpoint)}

        def write(rows, number):
            writer = rows.write.format("millweir").mode("append")
            writer.save(**options, txnAppId="numbers", txnVersion=number)

        return self.rows().writeStream.foreachBatch(write)


class Sql(Stream):
    query, key = "SELECT n FROM `{}`", None

    def run(self):
        options = QueryOptions(
            self.topics.options(),
            follow=True,
            schemas={self.topic: "n bigint"},
            skip_lost=self.skips_lost,
        )
        into = Into(self.target.address, self.target.table, self.key)
        query = self.query.format(self.topic)
        with following(self.spark, query, options, into, self.checkpoint) as catch_up:
            catch_up()


class SqlTotals(Sql):
    query = "SELECT n % 4 AS k, count(*) AS v FROM `{}` GROUP BY 1 HAVING count(*) % 3 != 0"
    key = "k"

    def expected(self, numbers):
        return [each for each in Counter(n % 4 for n in numbers).items() if each[1] % 3]


class Projection(Stream):
    """It has no end, so a run lasts until the model has the last number."""

    def expected(self, numbers):
        return list(Counter(n % 4 for n in numbers).items())

    def run(self):
        model, home = self.target.model, self.checkpoint.parent
        last = max(int(each.value()[5:-1]) for each in self.topics.read(self.topic))
        with App(self.topics.bootstrap, state_dir=home / "app", skip_lost=self.skips_lost) as app:

            @app.projection(self.topic, into=model, key="k")
            def counts(records):
                numbers = records.selectExpr("from_json(string(value), 'n bigint').n AS n")
                groups = numbers.withColumn("k", numbers["n"] % 4).groupBy("k")
                return groups.agg({"*": "count", "n": "max"}).toDF("k", "v", "last")

            def has_all():
                found = model.generation and model.query("SELECT max(last) AS n FROM counts")
                return found == [{"n": last}]

            app.start()
            wait_until(lambda: app._failure or has_all(), "the model", 300)


class Model:
    """A projection's target."""

    def __init__(self, home):
        self.model, self._home = ReadModel("counts", home), home

    def rows(self):
        rows = self.model.query("SELECT k, v FROM counts") if self.model.generation else []
        return [tuple(row.values()) for row in rows]

    def back_up(self):
        self._backup = (self._home / "counts.db").read_bytes()

    def restore(self):
        (self._home / "counts.db").write_bytes(self._backup)

    def drop(self):
        (self._home / "counts.db").unlink()


JOBS = {each.__name__: each for each in (Stream, ByBatch, Sql, SqlTotals, Projection)}
