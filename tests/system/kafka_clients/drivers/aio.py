"""aiokafka, on an event loop in a thread of its own."""

import asyncio
import itertools
import threading

import aiokafka
from aiokafka import TopicPartition
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from aiokafka.errors import KafkaError

from tests.system.kafka_clients.drivers.kafka_python import keywords, received
from tests.system.kafka_clients.drivers.records import ClientError

ASSIGNORS = {
    "range": RangePartitionAssignor,
    "roundrobin": RoundRobinPartitionAssignor,
    "sticky": StickyPartitionAssignor,
}


class Driver:
    def __init__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def close(self):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def call(self, function, *arguments, **options):
        async def on_loop():
            result = function(*arguments, **options)
            return await result if asyncio.iscoroutine(result) else result

        try:
            return asyncio.run_coroutine_threadsafe(on_loop(), self._loop).result()
        except KafkaError as error:
            raise ClientError(repr(error)) from error

    def produce(self, bootstrap, topic, records, settings, partitioner):
        options = keywords(bootstrap, settings)
        if partitioner != "key_hash":
            # A partitioner sees only the key, but is called once for each record, in order.
            lengths = (len(record.value) for record in records)
            numbers = lengths if partitioner == "custom" else itertools.count()
            options["partitioner"] = lambda key, every, available: next(numbers) % len(every)
        return self.call(_produce, topic, records, options)

    def consumer(self, bootstrap, topic, settings):
        return Consumer(self.call, bootstrap, topic, settings)


async def _produce(topic, records, options):
    async with aiokafka.AIOKafkaProducer(**options) as producer:
        futures = [
            await producer.send(topic, r.value, r.key, r.partition, r.timestamp, list(r.headers))
            for r in records
        ]
        return [done and (done.partition, done.offset) for done in await asyncio.gather(*futures)]


class Revocations(aiokafka.ConsumerRebalanceListener):
    def __init__(self):
        self.partitions = []

    def on_partitions_revoked(self, revoked):
        self.partitions += [each.partition for each in revoked]

    def on_partitions_assigned(self, assigned):
        pass


class Consumer:
    def __init__(self, call, bootstrap, topic, settings):
        options = keywords(bootstrap, settings)
        if "assignor" in options:
            options["partition_assignment_strategy"] = [ASSIGNORS[options.pop("assignor")]]
        self._call = call
        self._consumer = call(aiokafka.AIOKafkaConsumer, **options)
        self._topic = topic
        self._revocations = Revocations()
        call(self._consumer.start)

    def subscribe(self):
        self._call(self._consumer.subscribe, [self._topic], listener=self._revocations)

    def assign(self, partitions):
        self._call(self._consumer.assign, [self._named(partition) for partition in partitions])

    def assignment(self):
        return sorted(each.partition for each in self._call(self._consumer.assignment))

    def revoked(self):
        return list(self._revocations.partitions)

    def poll(self):
        return received(self._call(self._consumer.getmany, timeout_ms=20))

    def seek(self, partition, offset):
        self._call(self._consumer.seek, self._named(partition), offset)

    def offset_for_time(self, partition, timestamp):
        wanted = {self._named(partition): timestamp}
        [found] = self._call(self._consumer.offsets_for_times, wanted).values()
        return found and found.offset

    def commit(self, partition, offset):
        self._call(self._consumer.commit, {self._named(partition): offset})

    def committed(self, partition):
        return self._call(self._consumer.committed, self._named(partition))

    def pause(self, partition):
        self._call(self._consumer.pause, self._named(partition))

    def resume(self, partition):
        self._call(self._consumer.resume, self._named(partition))

    def close(self):
        self._call(self._consumer.stop)

    def _named(self, partition):
        return TopicPartition(self._topic, partition)
