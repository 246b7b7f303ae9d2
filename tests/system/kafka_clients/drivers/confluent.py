"""confluent-kafka, which is librdkafka."""

import confluent_kafka
from confluent_kafka import TopicPartition

from tests.system.kafka_clients.drivers.records import ClientError, Received

PARTITIONERS = {
    "key_hash": {"partitioner": "murmur2_random"},
    "round_robin": {"partitioner": "random", "sticky.partitioning.linger.ms": 0},
    "custom": {},  # the binding takes no callback: an application names the partition itself
}


class Driver:
    def produce(self, bootstrap, topic, records, settings, partitioner):
        config = {"bootstrap.servers": bootstrap, **PARTITIONERS[partitioner], **settings}
        producer = confluent_kafka.Producer(config)
        count = len(producer.list_topics(topic, timeout=60).topics[topic].partitions)
        reports = {}
        for index, record in enumerate(records):
            partition = len(record.value) % count if partitioner == "custom" else record.partition
            producer.produce(
                topic,
                record.value,
                record.key,
                partition=-1 if partition is None else partition,
                timestamp=record.timestamp or 0,
                headers=list(record.headers),
                on_delivery=lambda _, message, index=index: reports.update({index: message}),
            )
        assert producer.flush(120) == 0
        messages = [reports[index] for index in range(len(records))]
        if errors := [message.error() for message in messages if message.error()]:
            raise ClientError(repr(errors[0]))
        return [(message.partition(), message.offset()) for message in messages]

    def consumer(self, bootstrap, topic, settings):
        return Consumer(bootstrap, topic, settings)


class Consumer:
    def __init__(self, bootstrap, topic, settings):
        config = {"bootstrap.servers": bootstrap, **settings}
        if config.get("auto.offset.reset") == "none":
            config["auto.offset.reset"] = "error"
        config["fetch.wait.max.ms"] = config.pop("fetch.max.wait.ms")
        if "assignor" in config:
            config["partition.assignment.strategy"] = config.pop("assignor")
        self._consumer = confluent_kafka.Consumer(config)
        self._topic = topic
        self._revoked = []

    def subscribe(self):
        def on_revoke(_, partitions):
            self._revoked += [each.partition for each in partitions]

        self._consumer.subscribe([self._topic], on_revoke=on_revoke, on_lost=on_revoke)

    def assign(self, partitions):
        self._consumer.assign(self._named(partitions))

    def assignment(self):
        return sorted(each.partition for each in self._consumer.assignment())

    def revoked(self):
        return list(self._revoked)

    def poll(self):
        received = []
        while (m := self._consumer.poll(0 if received else 0.02)) is not None:
            if m.error():
                raise ClientError(repr(m.error()))
            content = m.value(), m.key(), tuple(m.headers() or ()), m.timestamp()[1]
            received.append(Received(*content, m.partition(), m.offset()))
        return received

    def seek(self, partition, offset):
        # librdkafka seeks only a partition that it is fetching already.
        self._consumer.assign([TopicPartition(self._topic, partition, offset)])

    def offset_for_time(self, partition, timestamp):
        wanted = TopicPartition(self._topic, partition, timestamp)
        [found] = self._consumer.offsets_for_times([wanted], timeout=60)
        return found.offset if found.offset >= 0 else None

    def commit(self, partition, offset):
        position = TopicPartition(self._topic, partition, offset)
        self._consumer.commit(offsets=[position], asynchronous=False)

    def committed(self, partition):
        [found] = self._consumer.committed(self._named([partition]), timeout=60)
        return found.offset if found.offset >= 0 else None

    def pause(self, partition):
        self._consumer.pause(self._named([partition]))

    def resume(self, partition):
        self._consumer.resume(self._named([partition]))

    def close(self):
        self._consumer.close()

    def _named(self, partitions):
        return [TopicPartition(self._topic, partition) for partition in partitions]
