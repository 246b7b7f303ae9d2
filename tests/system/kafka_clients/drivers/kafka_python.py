"""kafka-python."""

import kafka
from kafka import OffsetAndMetadata, TopicPartition
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from kafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from kafka.errors import KafkaError
from kafka.partitioner import DefaultPartitioner, Partitioner

from tests.system.kafka_clients.drivers.records import ClientError, Received

ASSIGNORS = {
    "range": RangePartitionAssignor,
    "roundrobin": RoundRobinPartitionAssignor,
    "sticky": StickyPartitionAssignor,
    "cooperative-sticky": CooperativeStickyAssignor,
}


class RoundRobin(Partitioner):
    def __init__(self):
        self._turns = {}

    def partition(self, topic, key, serialized_key, value, serialized_value, cluster):
        turn = self._turns.setdefault(id(value), len(self._turns))  # a record may be asked twice
        return turn % len(cluster.partitions_for_topic(topic))


class ByLength(Partitioner):
    def partition(self, topic, key, serialized_key, value, serialized_value, cluster):
        return len(serialized_value) % len(cluster.partitions_for_topic(topic))


PARTITIONERS = {"key_hash": DefaultPartitioner, "round_robin": RoundRobin, "custom": ByLength}


def keywords(bootstrap, settings):
    named = {key.replace(".", "_"): value for key, value in settings.items()}
    return {"bootstrap_servers": bootstrap.split(","), **named}


def received(batches):
    return [
        Received(m.value, m.key, tuple(m.headers), m.timestamp, m.partition, m.offset)
        for batch in batches.values()
        for m in batch
    ]


class Driver:
    def produce(self, bootstrap, topic, records, settings, partitioner):
        options = keywords(bootstrap, settings)
        producer = kafka.KafkaProducer(partitioner=PARTITIONERS[partitioner](), **options)
        try:
            futures = [
                producer.send(topic, r.value, r.key, list(r.headers), r.partition, r.timestamp)
                for r in records
            ]
            producer.flush()
            return [(done.partition, done.offset) for done in (f.get(120) for f in futures)]
        except KafkaError as error:
            raise ClientError(repr(error)) from error
        finally:
            producer.close()

    def consumer(self, bootstrap, topic, settings):
        return Consumer(bootstrap, topic, settings)


class Revocations(kafka.ConsumerRebalanceListener):
    def __init__(self):
        self.partitions = []

    def on_partitions_revoked(self, revoked):
        self.partitions += [each.partition for each in revoked]

    def on_partitions_assigned(self, assigned):
        pass


class Consumer:
    def __init__(self, bootstrap, topic, settings):
        options = keywords(bootstrap, settings)
        if "assignor" in options:
            options["partition_assignment_strategy"] = [ASSIGNORS[options.pop("assignor")]]
        self._consumer = kafka.KafkaConsumer(**options)
        self._topic = topic
        self._revocations = Revocations()

    def subscribe(self):
        self._consumer.subscribe([self._topic], listener=self._revocations)
        # If it joins before it has the topic's metadata, it assigns nothing and stays that way.
        self._consumer.partitions_for_topic(self._topic)

    def assign(self, partitions):
        self._consumer.assign([self._named(partition) for partition in partitions])

    def assignment(self):
        return sorted(each.partition for each in self._consumer.assignment())

    def revoked(self):
        return list(self._revocations.partitions)

    def poll(self):
        try:
            return received(self._consumer.poll(timeout_ms=50))
        except KafkaError as error:
            raise ClientError(repr(error)) from error

    def seek(self, partition, offset):
        self._consumer.seek(self._named(partition), offset)

    def offset_for_time(self, partition, timestamp):
        [found] = self._consumer.offsets_for_times({self._named(partition): timestamp}).values()
        return found and found.offset

    def commit(self, partition, offset):
        self._consumer.commit({self._named(partition): OffsetAndMetadata(offset, "", -1)})

    def committed(self, partition):
        return self._consumer.committed(self._named(partition))

    def pause(self, partition):
        self._consumer.pause(self._named(partition))

    def resume(self, partition):
        self._consumer.resume(self._named(partition))

    def close(self):
        self._consumer.close()

    def _named(self, partition):
        return TopicPartition(self._topic, partition)
