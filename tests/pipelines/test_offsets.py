"""Which records a read takes. The readers are called as Spark calls them, which needs no JVM."""

import json

import pytest

pytest.importorskip("pyspark")

from pyspark.sql.types import StructType

from millweir.client.cluster import Cluster
from millweir.failure import MillweirError
from millweir.http.vitals import group_lags
from millweir.pipelines.data_source import MillweirDataSource
from tests.support.waiting import wait_until


def source(options):
    return MillweirDataSource({name.lower(): value for name, value in options.items()})


def values(reader, tasks):
    batches = (batch for task in tasks for batch in reader.read(task))
    return sorted(int(value) for batch in batches for value in batch["value"].to_pylist())


def read(topics, **options):
    format = source(topics.options(**options))
    reader = format.reader(format.schema())
    return values(reader, reader.partitions())


class Stream:
    def __init__(self, topics, offset=None, **options):
        format = source(topics.options(**options))
        self.reader = format.streamReader(format.schema())
        self.offset = offset or self.reader.initialOffset()

    def batch(self):
        start = self.offset
        end = self.reader.latestOffset(start, self.reader.getDefaultReadLimit())
        self.offset = json.loads(json.dumps(end))
        return values(self.reader, self.reader.partitions(start, self.offset))

    def batches(self):
        return list(iter(self.batch, []))


@pytest.fixture
def twenty(topics):
    """0 to 19, at that many seconds past 1000: even numbers in partition 0, odd ones in 1."""
    topic = topics.create(2)
    topics.send(topic, range(20), partition=lambda n: n % 2, timestamp=lambda n: (1000 + n) * 1000)
    return topic


def test_topics_are_chosen_by_name_pattern_or_partition(topics, twenty):
    other = topics.create()
    topics.send(other, [20])
    assert read(topics, subscribe=f"{twenty}, {other},{twenty}") == list(range(21))
    assert read(topics, subscribePattern=f"{topics.prefix}-.*") == list(range(21))
    assert read(topics, subscribePattern=topics.prefix) == []
    assert read(topics, assign=json.dumps({twenty: [1]})) == list(range(1, 20, 2))


def test_a_batch_read_is_bounded_by_offsets_or_times(topics, twenty):
    def each(first, second):
        return json.dumps({twenty: {"0": first, "1": second}})

    def between(**bounds):
        return read(topics, subscribe=twenty, **bounds)

    assert between(startingOffsets=each(8, -2), endingOffsets=each(-1, 2)) == [1, 3, 16, 18]
    assert between(startingTimestamp=1_004_000, endingTimestamp=1_007_000) == [4, 5, 6]
    assert between(startingTimestamp=1_018_000, endingTimestamp=9_000_000) == [18, 19]
    times = {
        "startingOffsetsByTimestamp": each(1_016_000, 0),
        "endingOffsetsByTimestamp": each(9_000_000, 1_002_000),
    }
    assert between(**times) == [1, 16, 18]
    with pytest.raises(MillweirError, match="-0 has no record at or after startingTimestamp"):
        between(startingTimestamp=1_019_000)
    assert between(startingTimestamp=1_019_000, startingOffsetsByTimestampStrategy="latest") == [19]
    with pytest.raises(MillweirError, match="-0 ends at offset 10, before offset 11"):
        between(endingOffsets=each(11, 1))
    with pytest.raises(MillweirError, match=r"startingOffsets \(5\) is after endingOffsets \(4\)"):
        between(startingOffsets=each(5, 0), endingOffsets=each(4, 1))
    with pytest.raises(MillweirError, match=r"startingOffsets leaves out .*-1"):
        between(startingOffsets=json.dumps({twenty: {"0": 1}}))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "exactly one of the options subscribe"),
        ({"subscribe": "a", "assign": "{}"}, "exactly one of the options subscribe"),
        ({"subscribe": " ,"}, "subscribe takes topics"),
        ({"subscribePattern": "("}, "subscribePattern takes a regular expression"),
        ({"assign": '{"a": "0"}'}, "assign takes JSON such as"),
        ({"subscribe": "a", "startingOffsets": "first"}, "takes earliest, latest or JSON"),
        ({"subscribe": "a", "startingOffsets": "latest"}, "cannot start at latest"),
        ({"subscribe": "a", "maxOffsetsPerTrigger": "0"}, "takes a whole number from 1"),
        ({"subscribe": "a", "failOnDataLoss": "no"}, "takes true or false, not 'no'"),
        ({"subscribe": "a", "kafka.security.protocol": "TLS"}, "is one of PLAINTEXT"),
        ({"subscribe": "no-such-topic-anywhere"}, "there is no topic 'no-such-topic-anywhere'"),
    ],
)
def test_a_bad_option_is_named(topics, options, complaint):
    with pytest.raises(MillweirError, match=complaint):
        read(topics, **options)


def test_a_range_larger_than_one_fetch_is_read_whole(topics):
    topic = topics.create()
    topics.send(topic, [b"%1000d" % n for n in range(6000)])
    assert read(topics, subscribe=topic, minPartitions=3) == list(range(6000))


def test_a_stream_starts_at_the_end_and_is_idle_without_news(topics, twenty):
    stream = Stream(topics, subscribe=twenty)
    assert stream.batch() == []
    idle = stream.offset
    assert (stream.batch(), stream.offset) == ([], idle)
    topics.send(twenty, [20])
    assert stream.batches() == [[20]]


def test_a_first_batch_from_latest_is_replayed_from_where_it_began(topics, twenty):
    first = Stream(topics, subscribe=twenty)
    topics.send(twenty, [20, 21])
    assert first.batch() == [20, 21]

    again = Stream(topics, subscribe=twenty)
    assert values(again.reader, again.reader.partitions(again.offset, first.offset)) == [20, 21]


def test_a_stream_takes_up_new_partitions_and_topics_from_their_start(topics, twenty):
    stream = Stream(topics, subscribePattern=f"{topics.prefix}-.*")
    stream.batch()
    topics.grow(twenty, 3)
    topics.send(twenty, [20], partition=2)
    topics.send(topics.create(), [21])
    assert stream.batches() == [[20, 21]]


def test_a_limited_stream_takes_records_in_time_order(topics, twenty):
    stream = Stream(topics, subscribe=twenty, startingOffsets="earliest", maxOffsetsPerTrigger=7)
    assert stream.batches() == [list(range(7)), list(range(7, 14)), list(range(14, 20))]


def test_available_now_leaves_what_came_later(topics, twenty):
    stream = Stream(topics, subscribe=twenty, startingOffsets="earliest", maxOffsetsPerTrigger=15)
    stream.reader.prepareForTriggerAvailableNow()
    topics.grow(twenty, 3)
    topics.send(twenty, [20, 21, 22], partition=lambda n: n % 3)
    assert stream.batches() == [list(range(15)), list(range(15, 20))]
    assert Stream(topics, stream.offset, subscribe=twenty).batches() == [[20, 21, 22]]


def test_a_stream_waits_for_its_least_number_of_records(topics, twenty):
    options = {"subscribe": twenty, "startingOffsets": "earliest", "minOffsetsPerTrigger": 21}
    stream = Stream(topics, **options)
    assert stream.batch() == []
    assert Stream(topics, maxTriggerDelay="0s", **options).batch() == list(range(20))
    topics.send(twenty, [20])
    assert stream.batch() == list(range(21))


def test_a_gap_from_retention_says_what_was_lost_and_how_to_go_on(topics, twenty, caplog):
    stream = Stream(topics, subscribe=twenty, startingOffsets="earliest", maxOffsetsPerTrigger=4)
    stream.batch()
    topics.delete_before(twenty, 0, 9)
    with pytest.raises(MillweirError, match=r"offsets 2 to 8 of .*-0 were deleted.*failOnDataLoss"):
        stream.batch()

    tolerant = Stream(topics, stream.offset, subscribe=twenty, failOnDataLoss=False)
    assert tolerant.batches() == [[5, 7, 9, 11, 13, 15, 17, 18, 19]]
    assert "offsets 2 to 8" in caplog.text


def test_records_deleted_after_planning_are_noticed_by_the_task(topics, twenty):
    start = json.dumps({twenty: {"0": 1, "1": -2}})
    format = source(topics.options(subscribe=twenty, startingOffsets=start))
    reader = format.reader(format.schema())
    tasks = reader.partitions()
    topics.delete_before(twenty, 1, 9)
    assert values(reader, tasks) == [*range(2, 20, 2), 19]
    topics.delete_before(twenty, 0, 3)
    with pytest.raises(MillweirError, match=r"offsets 1 to 2 of .*-0 were deleted"):
        values(reader, tasks)


def test_a_recreated_topic_is_not_taken_for_the_old_one(topics, twenty):
    stream = Stream(topics, subscribe=twenty, startingOffsets="earliest")
    start = stream.offset
    stream.batch()
    topics.delete(twenty)
    topics.create(2, name=twenty)
    topics.send(twenty, range(100, 140), partition=lambda n: n % 2)

    with pytest.raises(MillweirError, match=r"deleted and created again.*from offset 10 on"):
        stream.batch()
    with pytest.raises(MillweirError, match="deleted and created again"):
        values(stream.reader, stream.reader.partitions(start, stream.offset))
    tolerant = Stream(topics, stream.offset, subscribe=twenty, failOnDataLoss=False)
    assert tolerant.batches() == [list(range(100, 140))]


def test_a_checkpoint_of_a_newer_version_is_refused(topics, twenty):
    with pytest.raises(MillweirError, match=r"version 2.*upgrade millweir"):
        Stream(topics, {"version": 2, "topics": {}}, subscribe=twenty).batch()


def test_only_committed_records_are_read_and_markers_do_not_bend_the_cut(topics):
    topic = topics.create(2)
    producer = topics.producer(transactional_id=topic)
    producer.init_transactions(60)
    for numbers, end in [
        ([0, 2], "commit"),
        ([100], "abort"),
        ([1, 3, 4, 5], "commit"),
        ([6], None),
    ]:
        producer.begin_transaction()
        for n in numbers:
            producer.produce(topic, str(n), partition=n % 2, timestamp=1000 + n)
        producer.flush(60)
        if end:
            getattr(producer, f"{end}_transaction")(60)

    wait_until(lambda: read(topics, subscribe=topic) == list(range(6)), "the markers")
    stream = Stream(topics, subscribe=topic, startingOffsets="earliest", maxOffsetsPerTrigger=2)
    assert stream.batches() == [[0, 1], [2, 3], [4, 5]]
    everything = read(topics, subscribe=topic, **{"kafka.isolation.level": "read_uncommitted"})
    assert everything == [*range(7), 100]


def test_a_group_shows_the_position_of_finished_batches_only(topics, twenty):
    options = {"startingOffsets": "earliest", "maxOffsetsPerTrigger": 15, "group": twenty}
    stream = Stream(topics, subscribe=twenty, **options)
    positions = []
    for _ in range(3):
        stream.batch()
        positions.append(topics.committed(twenty, twenty))
    assert positions == [[0, 0], [8, 7], [10, 10]]


@pytest.mark.millweir_only
def test_the_broker_measures_the_lag_of_a_stream(topics, twenty):
    options = {"startingOffsets": "earliest", "maxOffsetsPerTrigger": 15, "group": twenty}
    stream = Stream(topics, subscribe=twenty, **options)
    stream.batch()
    stream.batch()
    with Cluster(topics.bootstrap) as cluster:
        assert group_lags(cluster, twenty)[twenty].records == 5


def test_a_first_batch_runs_again_whatever_has_become_of_its_starting_option(topics):
    topic = topics.create()
    topics.send(topic, range(3))
    options = {"subscribe": topic, "startingOffsets": json.dumps({topic: {"0": 1}})}
    first = Stream(topics, **options)
    assert first.batch() == [1, 2]
    topics.grow(topic, 2)
    again = Stream(topics, **options)
    assert values(again.reader, again.reader.partitions(again.offset, first.offset)) == [1, 2]
    with pytest.raises(MillweirError, match="startingOffsets leaves out"):
        Stream(topics, **options).batch()


@pytest.mark.parametrize("partitioner", ["murmur2_random", "consistent_random"])
@pytest.mark.parametrize("keys", [24, 12_000])
def test_a_keys_last_row_is_its_newest_after_partitions_were_added(topics, partitioner, keys):
    topic = topics.create(2)

    def send(age):
        producer = topics.producer(partitioner=partitioner)
        for key in range(keys):
            producer.produce(topic, json.dumps({"age": age}), str(key), timestamp=1000 - age)
        assert producer.flush(60) == 0

    def tasks():
        format = source(topics.options(subscribe=topic, valueFormat="json"))
        reader = format.reader(StructType().add("age", "long").add("_key", "string"))
        return [
            [r for b in reader.read(task) for r in b.to_pylist()] for task in reader.partitions()
        ]

    send(3)
    send(2)
    assert len(tasks()) == (1 if keys == 24 else 2)
    for age, partitions in (1, 3), (0, 5):
        topics.grow(topic, partitions)
        send(age)
    rows = [row for task in tasks() for row in task]
    assert len(rows) == 4 * keys
    assert {row["_key"]: row["age"] for row in rows} == dict.fromkeys(map(str, range(keys)), 0)
