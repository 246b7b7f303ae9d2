"""One client library on one broker and one topic, and what the broker has stored there."""

from typing import NamedTuple

from millweir.client.cluster import EARLIEST, GROUP, LATEST, Cluster
from millweir.client.errors import check
from millweir.protocol.framing import decode_versioned
from millweir.protocol.messages.consumer_protocol import ConsumerProtocolAssignment
from millweir.protocol.messages.describe_groups import DescribeGroupsRequest
from millweir.protocol.messages.fetch import FetchPartition, FetchRequest, FetchTopic
from millweir.records.batch import headers
from millweir.testing.topics import create_topic
from tests.support.waiting import wait_until
from tests.system.kafka_clients.drivers.records import Sent


class Client:
    def __init__(self, name, driver, bootstrap, topic):
        self.name = name
        self.bootstrap = bootstrap
        self.topic = topic
        self._driver = driver
        self._open = []

    def create_topic(self, partitions=1, config=None):
        create(self.bootstrap, self.topic, partitions, config)

    def produce(self, records, settings=None, partitioner="key_hash"):
        """Returns the partition and offset of each record."""
        return self._driver.produce(
            self.bootstrap, self.topic, records, settings or {}, partitioner
        )

    def consumer(self, settings=None):
        defaults = {
            "group.id": self.topic,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "heartbeat.interval.ms": 100,
            "fetch.max.wait.ms": 100,
        }
        self._open.append(
            self._driver.consumer(self.bootstrap, self.topic, defaults | (settings or {}))
        )
        return self._open[-1]

    def reader(self, partitions=(0,), settings=None):
        """A consumer that reads these partitions without joining its group."""
        consumer = self.consumer(settings)
        consumer.assign(list(partitions))
        return consumer

    def member(self, settings=None):
        consumer = self.consumer(settings)
        consumer.subscribe()
        return consumer

    def close(self, *consumers):
        for consumer in consumers or list(self._open):
            self._open.remove(consumer)
            consumer.close()


def create(bootstrap, topic, partitions=1, config=None):
    text = {key: str(value) for key, value in (config or {}).items()}
    create_topic(bootstrap.split(","), topic, partitions, -1, text)
    # Kafka names a leader a moment before that leader has opened the partition.
    with Cluster(bootstrap) as cluster:
        cluster.list_offsets({(topic, index): LATEST for index in range(partitions)})


def numbered(count, start=0, **fields):
    return [Sent(b"%d" % number, **fields) for number in range(start, start + count)]


def values(records):
    return [record.value for record in records]


def read(consumer, count):
    received = []

    def enough():
        while len(received) < count and (more := consumer.poll()):
            received.extend(more)
        return len(received) >= count

    wait_until(enough, f"{count} records")
    return received


def offset_range(bootstrap, topic, partition=0):
    with Cluster(bootstrap) as cluster:
        key = topic, partition
        return tuple(cluster.list_offsets({key: end})[key] for end in (EARLIEST, LATEST))


def stored_batches(bootstrap, topic, partition=0):
    """The headers of a small partition's batches."""
    wanted = FetchPartition(partition=partition, partition_max_bytes=1 << 24)
    request = FetchRequest(topics=[FetchTopic(topic=topic, partitions=[wanted])])
    with Cluster(bootstrap) as cluster:
        response = cluster.call_node(cluster.leader(topic, partition), request, 12)
    [found] = response.responses[0].partitions
    check(found.error_code, f"fetch {topic}")
    return [header for _, header in headers(found.records)]


class Group(NamedTuple):
    state: str
    assignor: str
    shares: list[list[int]]


def group_state(bootstrap, group):
    with Cluster(bootstrap) as cluster:
        [found] = cluster.call_coordinator(GROUP, group, DescribeGroupsRequest([group])).groups
    return Group(found.group_state, found.protocol_data, [_share(m) for m in found.members])


def _share(member):
    if not member.member_assignment:
        return []
    assignment = decode_versioned(ConsumerProtocolAssignment, member.member_assignment)
    return [index for topic in assignment.assigned_partitions for index in topic.partitions]
