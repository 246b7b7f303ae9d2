"""Transactional producers: one on the older protocol, and one on version 2."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from millweir.protocol.messages import add_partitions_to_txn as add
from millweir.protocol.messages import (
    describe_producers,
    fetch,
    offset_fetch,
    produce,
    txn_offset_commit,
)
from millweir.protocol.messages import write_txn_markers as markers
from millweir.protocol.messages.add_offsets_to_txn import AddOffsetsToTxnRequest
from millweir.protocol.messages.describe_transactions import DescribeTransactionsRequest
from millweir.protocol.messages.end_txn import EndTxnRequest
from millweir.protocol.messages.init_producer_id import InitProducerIdRequest
from millweir.protocol.messages.list_transactions import ListTransactionsRequest
from millweir.records.build import Record, build_batch
from tests.support.waiting import wait_until
from tests.support.wire import now_ms
from tests.system.differential.story import TIMEOUT_MS, Story, step

LONG_MS = 600_000


@dataclass
class Producer:
    name: str
    id: int = -1
    epoch: int = -1
    sequences: dict = field(default_factory=dict)

    def become(self, reply):
        if not reply.error_code and (self.id, self.epoch) != (
            reply.producer_id,
            reply.producer_epoch,
        ):
            self.id, self.epoch, self.sequences = reply.producer_id, reply.producer_epoch, {}


class Transactions(Story):
    def prepare(self):
        self.start_coordinators(0)
        self.start_coordinators(1)
        self.topic, self.group = self.create_topic("a"), self.name("g")
        self.old, self.new = Producer(self.name("old")), Producer(self.name("new"))
        for producer in self.old, self.new:
            self._start(producer, InitProducerIdRequest(producer.name, LONG_MS), 5)
            self.cleanup.callback(
                self._start, producer, InitProducerIdRequest(producer.name, 1000), 5
            )

    @step(InitProducerIdRequest, 2)
    def start(self, version):
        producer = self.pick(self.old, self.new)
        name, timeout_ms = self.mostly(producer.name, ""), self.mostly(LONG_MS, 0, 10**9)
        held = self.pick((-1, -1), self._identity(producer)[1:], self.mostly((-1, -1), (-1, 0)))
        self._start(producer, InitProducerIdRequest(name, timeout_ms, *held), version)

    def _start(self, producer, request, version):
        producer.become(self.ask(request, version))
        self._await_markers(producer)

    @step(add.AddPartitionsToTxnRequest, 4)
    def add_partitions(self, version):
        topics = [
            add.AddPartitionsToTxnTopic(n, self.some_partitions()) for n, _ in self.some_topics()
        ]
        identity = self._identity(self.old)
        batched = add.AddPartitionsToTxnTransaction(*identity, self.chance(0.3), topics)
        self.ask(add.AddPartitionsToTxnRequest([batched], *identity, topics), version)

    @step(AddOffsetsToTxnRequest, 2)
    def add_offsets(self, version):
        self.ask(AddOffsetsToTxnRequest(*self._identity(self.old), self.group), version)

    @step(produce.ProduceRequest, 5)
    def write(self, version):
        if version < 3:
            return
        producer, index = self.new if version >= 12 else self.old, self.pick(0, 1)
        name, id, epoch = self._identity(producer)
        sequence = producer.sequences.get(index, 0)
        # Only we take any number from a producer of which a partition has seen just a marker.
        wrong = sequence + 3 if sequence or version >= 12 else 0
        batch = build_batch(
            [Record(None, b"%d" % sequence)],
            timestamp=now_ms(),
            producer_id=id,
            producer_epoch=max(epoch, 0),
            base_sequence=self.mostly(sequence, wrong),
            transactional=True,
        )
        data = [produce.PartitionProduceData(index, bytes(batch))]
        topics = [produce.TopicProduceData(self.topic, self.topic_ids[self.topic], data)]
        reply = self.ask(
            produce.ProduceRequest(self.mostly(name, name, None), -1, TIMEOUT_MS, topics), version
        )
        if not reply.responses[0].partition_responses[0].error_code:
            producer.sequences[index] = sequence + 1

    @step(txn_offset_commit.TxnOffsetCommitRequest, 3)
    def commit_offsets(self, version):
        name, id, epoch = self._identity(self.new if version >= 5 else self.old)
        topics = [
            txn_offset_commit.TxnOffsetCommitRequestTopic(
                *named,
                [
                    txn_offset_commit.TxnOffsetCommitRequestPartition(
                        index, self.random.randrange(99), -1, self.mostly("", None, "x" * 4097)
                    )
                    for index in self.some_partitions()
                ],
            )
            for named in self.some_topics()
        ]
        member = self.mostly((-1, "", None), (3, "stranger", None))
        self.ask(
            txn_offset_commit.TxnOffsetCommitRequest(name, self.group, id, epoch, *member, topics),
            version,
        )

    @step(EndTxnRequest, 4)
    def end(self, version):
        producer = self.new if version >= 5 else self.old
        request = EndTxnRequest(*self._identity(producer), self.chance())
        for _ in range(self.mostly(1, 2)):
            reply = self.ask(request, version)
            self._await_markers(producer)
        if version >= 5:
            producer.become(reply)

    @step(markers.WriteTxnMarkersRequest)
    def abort_by_hand(self, version):
        """For a producer that has nothing open, as an operator might by mistake."""
        topics = [
            markers.WritableTxnMarkerTopic(n, self.some_partitions()) for n, _ in self.some_topics()
        ]
        marker = markers.WritableTxnMarker(1 << 40, self.pick(0, 1), False, topics, self.pick(0, 1))
        self.ask(markers.WriteTxnMarkersRequest([marker]), version)

    @step(fetch.FetchRequest, 2)
    def read(self, version):
        wanted = [
            fetch.FetchPartition(index, -1, 0, partition_max_bytes=1 << 20) for index in (0, 1)
        ]
        topics = [fetch.FetchTopic(self.topic, self.topic_ids[self.topic], wanted)]
        request = fetch.FetchRequest(isolation_level=self.mostly(1, 0), topics=topics)
        self.ask(request, version, view=_with_aborts_that_matter)

    @step(offset_fetch.OffsetFetchRequest)
    def read_offsets(self, _):
        topics = self.pick([offset_fetch.OffsetFetchRequestTopic(self.topic, [0, 1])], None)
        self.ask(offset_fetch.OffsetFetchRequest(self.group, topics, [], self.chance()), 7)

    @step(describe_producers.DescribeProducersRequest)
    def describe_producers(self, version):
        topics = [describe_producers.TopicRequest(self.topic, [0, 1])]
        self.ask(describe_producers.DescribeProducersRequest(topics), version)

    @step(DescribeTransactionsRequest, 3)
    def describe(self, version):
        def without_internal_partitions(reply):
            for state in reply.transaction_states:
                for topic in state.topics:
                    topic.partitions = topic.partitions if topic.topic == self.topic else []
            return reply

        names = [self.mostly(each.name, "", self.name("x")) for each in (self.old, self.new)]
        self.ask(DescribeTransactionsRequest(names), version, view=without_internal_partitions)

    @step(ListTransactionsRequest, 2)
    def list_transactions(self, version):
        def own(reply):
            states = [e for e in reply.transaction_states if self.is_own(e.transactional_id)]
            return replace(reply, transaction_states=states)

        states = self.pick([], self.some(("Ongoing", "Empty", "CompleteAbort", "ongoing", "Lost")))
        ids = self.pick([], [self.old.id])
        pattern = self.pick(None, "", ".*old", "old", "(unclosed")
        request = ListTransactionsRequest(states, ids, self.mostly(-1, 10**9), pattern)
        self.ask(request, version, view=own)

    def _identity(self, producer):
        name, id, epoch = producer.name, producer.id, producer.epoch
        wrong = (name, id, epoch - 1), (name, id, epoch + 1), (self.name("x"), id, epoch)
        return self.mostly((name, id, epoch), *wrong)

    def _await_markers(self, producer):
        def state(side):
            [found] = side.call(DescribeTransactionsRequest([producer.name])).transaction_states
            return found.transaction_state

        for side in self.twins.ours, self.twins.theirs:
            wait_until(lambda side=side: not state(side).startswith("Prepare"), "the markers")


def _with_aborts_that_matter(reply):
    """Kafka also lists transactions that start after the last batch that it returns."""
    for data in reply.responses[0].partitions:
        end, aborted = data.last_stable_offset, data.aborted_transactions
        data.aborted_transactions = aborted and [e for e in aborted if e.first_offset < end]
    return reply
