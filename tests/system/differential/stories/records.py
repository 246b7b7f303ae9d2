"""Writing and reading records, on topics that between them have every setting."""

from msgspec.structs import replace

from millweir.protocol.messages import (
    delete_records,
    describe_producers,
    fetch,
    list_offsets,
    produce,
)
from millweir.protocol.messages import offset_for_leader_epoch as epochs
from millweir.protocol.messages.init_producer_id import InitProducerIdRequest
from millweir.records.batch import CONTROL, assemble, read_header
from millweir.records.build import Record, build_batch
from millweir.records.codecs import ZSTD
from tests.support.wire import batch_of, now_ms
from tests.system.differential.story import TIMEOUT_MS, Story, step
from tests.system.differential.topic_settings import VALUES

TOPICS = 6
HOUR_MS = 3_600_000


class Records(Story):
    def prepare(self):
        # Far enough back that no broker's clock can show a time that the story chose.
        self.recently = now_ms() - 10_000
        self.stamped, self.trimmed = set(), set()
        configs = [{} for _ in range(TOPICS)]
        for name, (valid, _) in VALUES.items():
            for config, value in zip(self.random.sample(configs, TOPICS), valid, strict=False):
                config[name] = value
        for number, config in enumerate(configs):
            name = self.create_topic(f"t{number}", 2, config)
            if config.get("message.timestamp.type") == "LogAppendTime":
                self.stamped.add(name)
        self.producers = [self.ask(InitProducerIdRequest(None)).producer_id for _ in range(2)]
        self.sequences = {}
        self.ends = {}
        self.sent = []

    @step(produce.ProduceRequest, 14)
    def write(self, version):
        topics = [
            produce.TopicProduceData(
                name,
                id,
                [
                    produce.PartitionProduceData(i, self._batch(name, i))
                    for i in self.some_partitions()
                ],
            )
            for name, id in self.some_topics()
        ]
        if self.sent and self.chance(0.1):
            topics = self.pick(*self.sent[-8:])
        self.sent.append(topics)
        acks = self.pick(-1, 1)
        if self.chance(0.04):
            acks = self.pick(2, -2)
            data = [produce.PartitionProduceData(0, bytes(batch_of(b"sound")))]
            topics = [replace(topic, partition_data=data) for topic in topics]
        reply = self.ask(produce.ProduceRequest(None, acks, TIMEOUT_MS, topics), version)
        names = {id: name for name, id in self.topic_ids.items()}
        for topic in reply.responses if reply else ():
            for result in topic.partition_responses:
                if not result.error_code:
                    self.ends[topic.name or names[topic.topic_id], result.index] = (
                        result.base_offset
                    )

    def _batch(self, topic, index):
        records = [self._record() for _ in range(self.random.randint(1, 3))]
        options = {"timestamp": -1, "codec": self.pick(0, 0, 1, 2, 3, 4)}
        # Only we send back a partition's first batch if its sequence number is not 0.
        if self.chance(0.35) and (topic, index) in self.ends:
            key = topic, index, self.pick(*self.producers)
            epoch, sequence = self.sequences.get(key, (0, 0))
            if self.chance(0.1):
                epoch, sequence = epoch + 1, 0
            self.sequences[key] = epoch, sequence + len(records)
            options["producer_id"] = key[2]
            options["producer_epoch"] = self.mostly(epoch, max(0, epoch - 1), epoch + 1)
            options["base_sequence"] = self.mostly(sequence, 0, sequence + 5, -1)
        batch = build_batch(records, **options)
        # Its size, or zstd in an old version, could be a second fault.
        is_sound = len(batch) < 300 and options["codec"] != ZSTD
        return bytes(self._damaged(batch) if is_sound and self.chance(0.15) else batch)

    def _record(self):
        offset_ms = self.mostly(self.random.randint(-2000, 2000), -2 * HOUR_MS, 2 * HOUR_MS)
        timestamp = self.recently + offset_ms
        self.twins.comparison.times.add(timestamp)
        value = self.mostly(self.random.randbytes(8), None, b"", self.random.randbytes(900))
        headers = self.mostly((), [("a", None)], [("a", b"1"), ("a", b"")])
        return Record(self.mostly(self.random.randbytes(2), None, b""), value, headers, timestamp)

    def _damaged(self, batch):
        header, body = read_header(batch), batch[61:]
        changes = [
            {"count": header.count + 1},
            {"count": 0},
            {"last_offset_delta": header.last_offset_delta + 1},
            {"attributes": header.attributes | CONTROL},
            {"base_offset": 5},
            {"leader_epoch": 9},
        ]
        if header.producer_id >= 0:
            return assemble(header._replace(**self.pick(*changes)), body)
        wrong_crc = batch[:-1] + bytes([batch[-1] ^ 1])
        changed = (assemble(header._replace(**change), body) for change in changes)
        return self.pick(b"", batch[:30], batch[:-1], batch * 2, wrong_crc, *changed)

    @step(fetch.FetchRequest, 8)
    def read(self, version):
        topics = [
            fetch.FetchTopic(name, id, [self._wanted(name, i) for i in self.some_partitions()])
            for name, id in self.some_topics()
        ]
        request = fetch.FetchRequest(topics=topics, min_bytes=self.pick(0, 1))
        request.max_bytes = self.mostly(1 << 20, 0, 1)
        request.isolation_level = self.pick(0, 1)
        if version >= 7 and self.chance(0.1):
            request.session_id, request.session_epoch = self.pick((4040, 1), (0, 3), (4040, -1))
        self.ask(request, version, view=_by_partition)

    @step(fetch.FetchRequest)
    def fetch_in_a_session(self, version):
        def wanted(index):
            # With less room, what comes would depend on which partition has its turn first.
            return replace(self._wanted(name, index), partition_max_bytes=1 << 20)

        name, id = self.pick(*self.topic_ids.items())
        topics = [fetch.FetchTopic(name, id, [wanted(0), wanted(1)])]
        reply = self.ask(
            fetch.FetchRequest(session_epoch=0, topics=topics), version, view=_by_partition
        )
        for epoch in (1, 2, self.mostly(3, 2, 7), -1) if reply.session_id else ():
            request = fetch.FetchRequest(session_id=reply.session_id, session_epoch=epoch)
            if self.chance(0.3):
                request.forgotten_topics_data = [fetch.ForgottenTopic(name, id, [0])]
            elif self.chance():
                request.topics = [fetch.FetchTopic(name, id, [wanted(1)])]
            self.ask(request, version, view=_by_partition)

    def _wanted(self, topic, index):
        return fetch.FetchPartition(
            index,
            self._leader_epoch(),
            self._offset(topic, index),
            last_fetched_epoch=self.mostly(-1, 0, 3),
            partition_max_bytes=self.mostly(1 << 20, 0, 1),
        )

    @step(list_offsets.ListOffsetsRequest, 6)
    def list_offsets(self, version):
        def wanted(index):
            time = self.pick(-1, -2, -3, self.recently + self.random.randint(-2500, 2500))
            time = self.mostly(time, 0, -4, -5, -6, -7)
            return list_offsets.ListOffsetsPartition(index, self._leader_epoch(), time)

        topics = [
            list_offsets.ListOffsetsTopic(
                name, [wanted(index) for index in self.some_partitions() * self.mostly(1, 2)]
            )
            for name, _ in self.some_topics()
        ]
        for topic in topics:
            if topic.name in self.trimmed:  # Kafka finds the latest time among deleted records too.
                topic.partitions = [each for each in topic.partitions if each.timestamp != -3]
            if topic.name in self.stamped:  # Their times differ.
                topic.partitions = [each for each in topic.partitions if each.timestamp in (-1, -2)]
        self.ask(list_offsets.ListOffsetsRequest(-1, self.pick(0, 1), topics, TIMEOUT_MS), version)

    @step(delete_records.DeleteRecordsRequest)
    def delete_records(self, version):
        topics = [
            delete_records.DeleteRecordsTopic(
                name,
                [
                    delete_records.DeleteRecordsPartition(index, self._offset(name, index))
                    for index in self.some_partitions()
                ],
            )
            for name, _ in self.some_topics()
            if not name.endswith(("0", "1"))
        ]
        self.trimmed.update(topic.name for topic in topics)
        self.ask(delete_records.DeleteRecordsRequest(topics, TIMEOUT_MS), version)

    @step(epochs.OffsetForLeaderEpochRequest, 2)
    def end_of_epoch(self, version):
        topics = [
            epochs.OffsetForLeaderTopic(
                name,
                [
                    epochs.OffsetForLeaderPartition(i, self._leader_epoch(), self.pick(-1, 0, 0, 1))
                    for i in self.some_partitions()
                ],
            )
            for name, _ in self.some_topics()
        ]
        self.ask(epochs.OffsetForLeaderEpochRequest(-1, topics), version)

    @step(describe_producers.DescribeProducersRequest, 2)
    def describe_producers(self, version):
        names = [self.mostly(name, "a b") for name, _ in self.some_topics()]
        topics = [describe_producers.TopicRequest(name, self.some_partitions()) for name in names]
        self.ask(describe_producers.DescribeProducersRequest(topics), version)

    def _offset(self, topic, index):
        return self.mostly(
            self.random.randint(0, self.ends.get((topic, index), 0) + 1), -1, -2, 999
        )

    def _leader_epoch(self):
        return self.mostly(self.pick(-1, 0), 1, -2)


def _by_partition(reply):
    """Kafka names a topic again for its partitions that it does not know."""
    topics = [
        replace(topic, partitions=partition)
        for topic in reply.responses
        for partition in topic.partitions
    ]
    return replace(reply, responses=topics)
