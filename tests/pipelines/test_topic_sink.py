"""The topic sink. Most tests call it as Spark does, which needs no JVM."""

import pickle
import threading
import uuid
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import Mock

import pyarrow as pa
import pytest
from pyspark.sql.types import StructType

from millweir.failure import MillweirError
from millweir.pipelines.options import Options
from millweir.pipelines.sinks import writers
from millweir.pipelines.sinks.choice import sink_of
from millweir.tables.sink import Batch, TaskAttempt
from tests.support.security import SASL, Secured, acl
from tests.support.spark import Topics, run_to_end
from tests.support.waiting import wait_until

pytestmark = pytest.mark.millweir_only

KEYED = pa.schema({"key": pa.string(), "value": pa.string()})


def keyed(numbers):
    texts = [str(number) for number in numbers]
    return pa.record_batch([texts, texts], schema=KEYED)


class Query:
    def __init__(self, topics, schema=KEYED, **options):
        self.topics = topics
        self.topic = topics.create(3)
        self.id = str(uuid.uuid4())
        options = Options(topics.options(**{"topic": self.topic} | options))
        self.sink = sink_of(options, schema, overwrite=False, streaming=True)

    def stage(self, number, rows, task=0, attempt=0):
        pieces = iter([keyed(rows)]) if isinstance(rows, list | range) else rows
        return self.sink.stage(pieces, TaskAttempt(Batch(self.id, number), task, attempt))

    def commit(self, number, *members):
        self.sink.commit(list(members), Batch(self.id, number))

    def values(self):
        wait_until(lambda: not self.topics.is_held_back(self.topic), "every transaction to end")
        return sorted(int(message.value()) for message in self.topics.read(self.topic))


@pytest.fixture
def query(topics):
    return Query(topics)


def test_only_the_winning_attempts_of_a_new_batch_are_seen(query):
    query.stage(0, [99, 1])
    winners = query.stage(0, [1, 2], attempt=1), query.stage(0, [3], task=1)
    assert query.topics.read(query.topic) == []
    query.commit(0, *winners)
    query.commit(0, *winners)  # its answer was lost
    query.commit(0, query.stage(0, [3, 2, 1]))
    query.commit(1, query.stage(1, [4]))
    assert query.values() == [1, 2, 3, 4]


def test_one_named_writer_counts_its_batches_in_each_topic(topics, unique_name):
    first, second = Query(topics), Query(topics)

    def write(query, batch):
        staged = query.sink.stage(iter([keyed([batch.number])]), TaskAttempt(batch, 0, 0))
        query.sink.commit([staged], batch)

    write(first, Batch(Batch.of(unique_name, 0).writer, 0))  # stored without a topic's name
    write(first, Batch.of(unique_name, 0))
    for query in (first, second, first, second):
        write(query, Batch.of(unique_name, 1))
    assert (first.values(), second.values()) == ([0, 1], [1])


def test_a_restart_fences_what_the_run_before_left_open(query):
    stale = query.stage(0, [1]), query.stage(0, [2], task=1)
    query.commit(0, query.stage(0, [2, 1]))
    later = query.stage(1, [3])
    query.commit(0, *stale)
    query.sink.abort(list(stale), Batch(query.id, 0))
    query.commit(1, later)
    assert query.values() == [1, 2, 3]


@pytest.mark.parametrize("number", [0, None], ids=["stream", "batch"])
def test_a_write_that_lost_one_member_commits_none(query, number):
    members = query.stage(number, [1]), query.stage(number, [2], task=1)
    query.stage(number, [99], task=1)
    with pytest.raises(MillweirError, match="timed out or was fenced; nothing is committed"):
        query.commit(number, *members)
    assert query.values() == []
    query.commit(number, query.stage(number, [1, 2]))
    assert query.values() == [1, 2]


def test_a_transaction_that_timed_out_fails_its_commit(topics):
    query = Query(topics, **{"kafka.transaction.timeout.ms": 3000})
    member = query.stage(0, [1])
    assert query.values() == []
    with pytest.raises(MillweirError, match="timed out"):
        query.commit(0, member)


def test_a_failed_write_holds_no_reader_back(query):
    def failing():
        yield keyed(range(400_000))
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        query.stage(0, failing())
    assert query.values() == []
    query.stage(0, [1], task=1)  # killed, so the driver never hears of it
    query.sink.abort([query.stage(0, [2])], Batch(query.id, 0))
    assert query.values() == []


def test_keys_go_where_javas_partitioner_puts_them_and_keep_their_order(topics):
    query = Query(topics, **{"kafka.batch.size": 200, "kafka.compression.type": "zstd"})
    query.commit(0, query.stage(0, range(200)))
    assert query.values() == list(range(200))
    reference = topics.create(3)
    topics.send(reference, range(200), key=str)
    ours, theirs = (
        [(each.partition(), each.key()) for each in topics.read(topic)]
        for topic in (query.topic, reference)
    )
    assert ours == theirs


def test_a_row_may_name_its_topic_partition_headers_and_time(topics):
    known, new = topics.create(2), f"{topics.prefix}-new"
    when = datetime(2010, 12, 1, 8, 26, tzinfo=UTC)
    row = {"headers": [{"key": "a", "value": b"1"}], "at": when, "other": 1}
    rows = [
        row | {"topic": known, "partition": 1, "value": None},
        row | {"topic": new, "partition": None, "value": b"\xff"},
    ]
    rows = pa.RecordBatch.from_pylist(rows)
    options = Options(topics.options(timestampColumn="at"))
    sink = sink_of(options, rows.schema, overwrite=False, streaming=False)
    batch = Batch(str(uuid.uuid4()), None)
    sink.commit([sink.stage(iter([rows]), TaskAttempt(batch, 0, 0))], batch)

    [first], [second] = (wait_until(lambda t=t: topics.read(t), "a record") for t in (known, new))
    assert (first.partition(), first.key(), first.value()) == (1, None, None)
    assert (second.value(), second.headers()) == (b"\xff", [("a", b"1")])
    assert second.timestamp()[1] == when.timestamp() * 1000


@pytest.mark.parametrize(
    ("columns", "options", "complaint"),
    [
        ({"value": [1]}, {}, "value is int64, and must be a string or binary"),
        ({"n": [1]}, {}, "needs a column named value"),
        ({"value": ["v"], "partition": [3]}, {}, "names partition 3, and the topic has 3"),
        ({"value": ["v" * 2**21]}, {}, "above the topic's max.message.bytes"),
        ({"value": ["v"]}, {"topic": "a b"}, "'a b'"),
        ({"value": ["v"]}, {"timestampColumn": "value"}, "takes the name of a timestamp column"),
        ({"value": ["v"]}, {"kafka.transaction.timeout.ms": 10**9}, "transaction.max.timeout.ms"),
    ],
)
def test_a_bad_write_is_explained(topics, columns, options, complaint):
    rows = pa.record_batch(columns)
    with pytest.raises(MillweirError, match=complaint):
        Query(topics, rows.schema, **options).stage(0, iter([rows]))


def test_another_broker_needs_the_option_for_at_least_once(kafka_peer, unique_name):
    topics = Topics(kafka_peer, unique_name)
    with pytest.raises(MillweirError, match="set the option deliveryGuarantee to atLeastOnce"):
        Query(topics).stage(0, [1])
    query = Query(topics, deliveryGuarantee="atLeastOnce")
    query.stage(0, range(100))
    query.commit(0)
    assert query.values() == list(range(100))


def test_a_user_writes_with_rights_to_the_topic_and_to_the_sinks_ids(start_broker):
    broker = start_broker(1, SASL)
    broker.create_topic("orders")
    secured = Secured(broker.client_settings)
    secured.add_users("spark")
    secured.grant(acl("spark", "write", "topic", "orders"))
    options = {f"kafka.{name}": value for name, value in secured.settings("spark").items()}
    sink = sink_of(Options(options | {"topic": "orders"}), KEYED, overwrite=False, streaming=True)
    sink, batch = pickle.loads(pickle.dumps(sink)), Batch(str(uuid.uuid4()), 0)

    with pytest.raises(MillweirError, match="transactional ids that start with millweir-sink/"):
        sink.stage(iter([keyed([1])]), TaskAttempt(batch, 0, 0))
    secured.grant(acl("spark", "write", "transactional_id", "millweir-sink/", prefix=True))
    sink.commit([sink.stage(iter([keyed([2])]), TaskAttempt(batch, 0, 0))], batch)
    assert [each.value for each in wait_until(lambda: broker.records("orders"), "it")] == [b"2"]


def test_each_row_arrives_once_while_every_broker_in_turn_is_killed(start_broker, unique_name):
    brokers = start_broker(3)
    query = Query(Topics(brokers.bootstrap_servers, unique_name), **{"kafka.batch.size": 300})
    batches, stop, failures = [], threading.Event(), []

    def write():
        try:
            while not stop.is_set():
                number = len(batches)
                halves = [range(start, start + 50) for start in (100 * number, 100 * number + 50)]
                query.commit(number, *(query.stage(number, h, n) for n, h in enumerate(halves)))
                batches.append(number)
        except Exception as error:
            failures.append(error)

    def await_batches():
        wanted = len(batches) + 2
        wait_until(lambda: failures or len(batches) >= wanted, "more batches", timeout=120)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        for node in brokers.nodes:
            await_batches()
            node.kill()
            await_batches()
            node.restart()
    finally:
        stop.set()
        writer.join()
    assert failures == []
    query.commit(0, query.stage(0, range(100)))  # the batch's number has survived too
    assert query.values() == list(range(100 * len(batches)))


def test_a_batch_write_is_all_or_nothing(spark, query):
    def write(value, **options):
        rows = spark.range(100, numPartitions=2).selectExpr(f"string({value}) AS value")
        options = query.topics.options(topic=query.topic, **options)
        rows.write.format("millweir").mode("append").options(**options).save()

    with pytest.raises(Exception, match="DIVIDE_BY_ZERO"):
        write("id div (id - 99)")
    assert query.values() == []
    for _ in range(2):
        write("id", txnAppId="a job", txnVersion=7)
    assert query.values() == list(range(100))


def test_a_task_that_writes_after_its_job_has_failed_holds_no_reader_back(query, monkeypatch):
    options = Options(query.topics.options(topic=query.topic))
    writer = writers.BatchWriter(options, StructType().add("value", "string"), overwrite=False)

    def write_late(seconds):
        rows = iter([pa.record_batch({"value": ["1"]})])
        writer._sink.stage(rows, TaskAttempt(writer._batch, 0, 0))
        assert query.topics.is_held_back(query.topic)

    monkeypatch.setattr(writers, "time", SimpleNamespace(sleep=Mock(side_effect=write_late)))
    writer.abort([None, None])
    writers.time.sleep.assert_called_once()
    assert query.values() == []


def test_a_replayed_stream_writes_each_row_once_after_a_shuffle(spark, query, topics, tmp_path):
    source = topics.create(2)
    topics.send(source, range(100))

    def run():
        options = topics.options(subscribe=source, startingOffsets="earliest")
        rows = spark.readStream.format("millweir").options(**options).load().select("value")
        writer = rows.repartition(2).writeStream.format("millweir")
        run_to_end(writer.options(**topics.options(topic=query.topic)), tmp_path)

    run()
    for commit in (tmp_path / "commits").iterdir():  # as if the driver had died before it
        commit.unlink()
    topics.send(source, range(100, 110))
    run()
    assert query.values() == list(range(110))
