"""A request that is served in parts, or on a thread, gets the answer that a small one would."""

import json
from contextlib import closing
from random import Random

import pytest

from millweir.protocol.encoder import varint
from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.describe_configs import (
    DescribeConfigsRequest,
    DescribeConfigsResource,
)
from millweir.protocol.messages.describe_topic_partitions import DescribeTopicPartitionsRequest
from millweir.protocol.messages.list_config_resources import ListConfigResourcesRequest
from millweir.protocol.messages.list_offsets import (
    ListOffsetsPartition,
    ListOffsetsRequest,
    ListOffsetsTopic,
)
from millweir.protocol.messages.metadata import MetadataRequest, MetadataRequestTopic
from millweir.protocol.messages.produce import (
    PartitionProduceData,
    ProduceRequest,
    TopicProduceData,
)
from millweir.records.batch import read_header
from millweir.records.build import Record, build_batch
from millweir.records.codecs import GZIP, LZ4, NONE, SNAPPY, ZSTD, compress
from millweir.records.read import read_records, read_records_between
from millweir.server.metadata.image import Topic
from tests.support.holds import MAX_HOLD_MS, Wire, least_ms, timed_node
from tests.support.samples import NOW, altered, random_records
from tests.support.waiting import wait_until
from tests.support.wire import WireTopic, batch_of, connect, values_in
from tests.support.wire_transactions import WireProducer, committed_values

MIB = 1 << 20


@pytest.fixture
def timed():
    with timed_node() as timed:
        yield timed


def batch(*values, codec=NONE):
    return build_batch([Record(None, value) for value in values], timestamp=NOW, codec=codec)


def writing(batches, partitions=1):
    data = [PartitionProduceData(n % partitions, each) for n, each in enumerate(batches)]
    return ProduceRequest(None, -1, 60_000, [TopicProduceData("t", partition_data=data)])


def results(response):
    [topic] = response.responses
    return [(each.index, each.error_code, each.base_offset) for each in topic.partition_responses]


def write_briefly(batches, partitions=1, **configs):
    """The response, from a node whose serving thread it must not have held for long."""
    responses = []

    def measure(timed):
        timed.create("t", partitions, max_message_bytes=10 * MIB, **configs)
        response, hold_ms = timed.hold_of(writing(batches, partitions), 9)
        responses.append(response)
        return hold_ms

    assert least_ms(measure) <= MAX_HOLD_MS
    return responses[0]


def documents(size):
    random = Random(0)
    document = json.dumps([random.getrandbits(60) for _ in range(4000)]).encode()
    return [document] * (size // len(document))


def test_many_batches_to_many_partitions_are_appended_in_order():
    found = results(write_briefly([batch(b"v")] * 15_000, partitions=300))
    assert found == [(n % 300, 0, n // 300) for n in range(15_000)]


@pytest.mark.parametrize("codec", [GZIP, SNAPPY, LZ4, ZSTD])
def test_batches_that_inflate_a_lot_are_checked_on_a_thread(codec):
    batches = [batch(bytes(MIB), codec=codec)] * 100 + [batch(bytes(100 * MIB), codec=codec)]
    assert results(write_briefly(batches)) == [(0, 0, n) for n in range(101)]


@pytest.mark.parametrize(("codec", "size", "count"), [(ZSTD, 4 * MIB, 1), (NONE, 100_000, 20)])
def test_recompressing_is_done_on_a_thread(codec, size, count):
    values = documents(size)
    found = results(write_briefly([batch(*values, codec=codec)] * count, compression_type="gzip"))
    assert found == [(0, 0, n * len(values)) for n in range(count)]


def test_millions_of_tiny_records_are_checked_on_a_thread():
    deltas = (varint(2 * each) for each in range(300_000))
    body = b"".join(bytes((10 + 2 * len(each), 0, 0)) + each + b"\1\1\0" for each in deltas)
    counts = {"count": 300_000, "last_offset_delta": 299_999}
    tiny = altered(batch(b""), compress(ZSTD, body), attributes=ZSTD, **counts)
    assert results(write_briefly([tiny] * 30)) == [(0, 0, n * 300_000) for n in range(30)]


def test_the_refused_records_of_many_batches_are_named_on_a_thread():
    response = write_briefly([batch(*[b""] * 2000)] * 50, cleanup_policy="compact")
    for result in response.responses[0].partition_responses:
        assert result.error_code == ErrorCode.INVALID_RECORD
        assert [each.batch_index for each in result.record_errors] == list(range(2000))


def test_no_request_overtakes_a_large_one_on_its_connection(timed):
    timed.create("t")
    heavy, light = batch(bytes(8 * MIB), codec=ZSTD), batch(b"v")
    requests = [writing(each) for each in ([heavy, light], [light], [light] * 999, [light])]
    wire = Wire(timed)
    for request in requests:
        wire.write(request, 9)
    offsets = [found[2] for request in requests for found in results(wire.read(request, 9))]
    assert offsets == list(range(1003))


def test_a_long_pipeline_that_waits_for_the_disk_is_not_answered_in_one_turn(timed):
    timed.create("t", 190)
    wire, request = Wire(timed), writing([batch(b"v")] * 190, partitions=190)
    for _ in range(100):
        wire.write(request, 9)
        assert wire.awaited() * 190 < 6000
    assert [results(wire.read(request, 9))[0][2] for _ in range(100)] == list(range(100))


def test_a_partition_that_is_named_twice_is_refused_however_far_apart(timed):
    timed.create("t", 2)
    asked = [ListOffsetsPartition(index, timestamp=-1) for index in [*range(3000), 1]]
    response = timed.call(ListOffsetsRequest(-1, 0, [ListOffsetsTopic("t", asked)]), 7)
    [topic] = response.topics
    codes = sorted((each.partition_index, each.error_code) for each in topic.partitions)
    unknown = [(index, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION) for index in range(2, 3000)]
    assert codes == [(0, 0), (1, ErrorCode.INVALID_REQUEST), *unknown]


def test_a_large_metadata_request_gets_each_topic_once_and_creates_only_a_hundred(timed):
    names = [f"t{each}" for each in range(1500)]
    request = MetadataRequest([MetadataRequestTopic(name=name) for name in names * 2], True)
    response = timed.call(request, 9)
    assert [topic.name for topic in response.topics] == names
    assert len(response.brokers) == 1
    assert sorted(timed.node.image.topics) == sorted(names[:100])


def test_the_topics_of_a_large_cluster_are_listed_in_steps():
    assert least_ms(list_a_large_cluster) <= MAX_HOLD_MS


def list_a_large_cluster(timed):
    timed.create("t")
    topics = timed.node.image.topics
    for number in range(40_000):
        topics[f"t{number}"] = Topic(f"t{number}", number.to_bytes(16), topics["t"].partitions)
    configs = DescribeConfigsRequest(
        [DescribeConfigsResource(2, f"t{n}", None) for n in range(999)]
    )
    holds = []
    for request, version, field, count in (
        (MetadataRequest(None), 12, "topics", 40_001),
        (DescribeTopicPartitionsRequest(), 0, "topics", 2000),
        (ListConfigResourcesRequest([2]), 1, "config_resources", 40_001),
        (configs, 4, "results", 999),
    ):
        response, hold_ms = timed.hold_of(request, version)
        assert len(getattr(response, field)) == count
        holds.append(hold_ms)
    return max(holds)


@pytest.mark.parametrize("codec", [NONE, ZSTD])
def test_some_records_of_a_batch_can_be_read_without_the_others(codec):
    for seed in range(20):
        data = build_batch(random_records(Random(seed)), timestamp=NOW, codec=codec)
        header = read_header(data, 0)
        assert read_records_between(data, 0, header, 2, 5) == read_records(data, 0, header)[2:6]


@pytest.fixture
def topic(bootstrap, unique_name):
    with closing(WireTopic(bootstrap, unique_name)) as topic:
        yield topic


def test_a_large_write_without_acks_is_served_though_its_writer_has_left(topic):
    request = topic.produce_request(b"", acks=0)
    values = [bytes([each]) * 50_000 for each in range(100)]
    request.topic_data[0].partition_data = [PartitionProduceData(0, batch_of(v)) for v in values]
    with connect(topic.bootstrap) as connection:
        connection.send(request)
    wait_until(lambda: topic.end() == len(values), "the whole request to be appended")
    assert values_in(topic.fetch().records) == values


@pytest.mark.parametrize("protocol", [1, 2])
def test_a_transaction_can_write_batches_that_go_to_a_thread(bootstrap, unique_name, protocol):
    config = {"compression.type": "gzip"}
    with closing(WireTopic(bootstrap, unique_name, config=config)) as topic:
        producer = WireProducer(topic, unique_name, protocol=protocol)
        producer.write(b"a" * 500_000)
        producer.finish(False)
        values = [b"b" * 500_000, b"c" * 500_000]
        for value in values:
            producer.write(value)
        producer.finish(True)
        assert committed_values(topic) == values
