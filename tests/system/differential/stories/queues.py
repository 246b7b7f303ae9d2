"""Share groups: two workers on one topic, and a second group that nobody is in."""

import base64
from dataclasses import dataclass, field

from msgspec.structs import replace

from millweir.protocol.messages import alter_share_group_offsets as alter
from millweir.protocol.messages import delete_share_group_offsets as forget
from millweir.protocol.messages import describe_share_group_offsets as offsets
from millweir.protocol.messages import produce, share_acknowledge, share_fetch
from millweir.protocol.messages.share_group_describe import ShareGroupDescribeRequest
from millweir.protocol.messages.share_group_heartbeat import ShareGroupHeartbeatRequest
from tests.support.waiting import wait_until
from tests.support.wire import batch_of
from tests.system.differential.story import NO_SUCH_ID, TIMEOUT_MS, Story, step
from tests.system.differential.twins import Each

ACCEPT, RELEASE, REJECT, RENEW = 1, 2, 3, 4
SETTINGS = {
    "share.auto.offset.reset": "earliest",
    "share.record.lock.duration.ms": "60000",
    "share.session.timeout.ms": "60000",
    "share.delivery.count.limit": "3",
}


@dataclass
class Worker:
    id: str
    epochs: Each = None
    session_epoch: int = 0
    held: list = field(default_factory=list)


class Queues(Story):
    least_per_step = 16

    def prepare(self):
        self.start_coordinators()
        self.topic = self.create_topic("a", 1)
        self.topic_id = self.topic_ids[self.topic]
        self.busy, self.idle = self.name("busy"), self.name("idle")
        self.configure_group(self.busy, SETTINGS)
        ids = (base64.urlsafe_b64encode(self.random.randbytes(16))[:22].decode() for _ in range(2))
        self.workers = [Worker(id) for id in ids]
        for worker in self.workers:
            worker.epochs = Each(
                *(self._join(s, worker) for s in (self.twins.ours, self.twins.theirs))
            )

    def _join(self, side, worker):
        """Kafka assigns a topic only some heartbeats later, at an epoch that depends on when."""
        request = ShareGroupHeartbeatRequest(self.busy, worker.id, 0, None, [self.topic])

        def is_assigned():
            reply = side.call(request)
            request.member_epoch = reply.member_epoch
            return reply.assignment and reply.assignment.topic_partitions

        wait_until(is_assigned, "an assignment")
        return request.member_epoch

    @step(ShareGroupHeartbeatRequest, 2)
    def heartbeat(self, version):
        worker = self.pick(*self.workers)
        request = ShareGroupHeartbeatRequest(self.busy, worker.id, worker.epochs)
        changes = self.pick(
            *[{}] * 4,
            {"member_epoch": self.pick(-2, 4040)},
            {"member_id": self.pick("", "stranger")},
            {"member_id": "stranger", "member_epoch": -1},
            {"group_id": self.pick("", self.name("missing"))},
            {"rack_id": ""},
            {"member_epoch": 0, "subscribed_topic_names": self.pick(None, [])},
        )
        reply = self.ask(
            replace(request, **changes),
            version,
            view=lambda reply: replace(reply, member_epoch=0, assignment=None),
        )
        if not reply.error_code:
            worker.epochs = Each(*(each.member_epoch for each in self.twins.replies))

    @step(ShareGroupDescribeRequest)
    def describe(self, version):
        def without_epochs(reply):
            for group in reply.groups:
                group.group_epoch = group.assignment_epoch = 0
                group.members = [replace(each, member_epoch=0) for each in group.members]
            return reply

        ids = self.some((self.busy, self.idle, self.name("missing"), ""), 3)
        self.ask(ShareGroupDescribeRequest(ids, self.chance()), version, view=without_epochs)

    @step(share_fetch.ShareFetchRequest, 4)
    def take(self, version):
        worker = self.pick(*self.workers)
        self._append()
        is_acknowledging = self.chance(0.5 if worker.session_epoch else 0.1)
        batches = self._verdicts(worker, share_fetch) if is_acknowledging else []
        topics = [share_fetch.FetchTopic(self.topic_id, [share_fetch.FetchPartition(0, batches)])]
        request = share_fetch.ShareFetchRequest(
            *self._session(worker), 5000, 1, 1 << 20, 500, 500, topics=topics
        )
        reply = self._send(worker, request, version)
        for topic in reply.responses:
            for run in topic.partitions[0].acquired_records:
                worker.held += range(run.first_offset, run.last_offset + 1)

    @step(share_acknowledge.ShareAcknowledgeRequest, 4)
    def acknowledge(self, version):
        worker = self.pick(*self.workers)
        batches = self._verdicts(worker, share_acknowledge)
        partitions = [share_acknowledge.AcknowledgePartition(self.mostly(0, 0, 9), batches)]
        topic_id = self.mostly(self.topic_id, self.topic_id, NO_SUCH_ID)
        topics = [share_acknowledge.AcknowledgeTopic(topic_id, partitions)]
        renews = any(RENEW in each.acknowledge_types for each in batches) and self.chance(0.8)
        request = share_acknowledge.ShareAcknowledgeRequest(*self._session(worker), renews, topics)
        self._send(worker, request, version)

    def _session(self, worker):
        epoch = self.mostly(worker.session_epoch, worker.session_epoch + 5)
        if self.chance(0.06):
            return self.pick(
                (None, worker.id, epoch), (self.busy, None, epoch), (self.busy, "", epoch)
            )
        return self.busy, worker.id, epoch

    def _send(self, worker, request, version):
        reply = self.ask(request, version, view=_deliveries)
        if not reply.error_code:
            worker.session_epoch += 1
        return reply

    def _verdicts(self, worker, messages):
        offsets, worker.held = sorted(set(worker.held[:4])), worker.held[4:]
        # Whether Kafka's fetch gets back what it releases itself is a race.
        verdicts = (ACCEPT, REJECT) if messages is share_fetch else (ACCEPT, RELEASE, REJECT)
        batches = [messages.AcknowledgementBatch(at, at, [self.pick(*verdicts)]) for at in offsets]
        wrong = [(5, 4, [1]), (900, 901, [1]), (0, 2, [1, 1]), (0, 0, []), (0, 0, [9])]
        wrong += [(at, at, [RENEW]) for at in offsets]
        return self.mostly(batches, *([messages.AcknowledgementBatch(*each)] for each in wrong))

    def _append(self):
        data = [produce.PartitionProduceData(0, bytes(batch_of(*[b"job"] * self.pick(1, 3))))]
        topics = [produce.TopicProduceData(self.topic, self.topic_id, data)]
        self.ask(produce.ProduceRequest(None, -1, TIMEOUT_MS, topics))

    @step(alter.AlterShareGroupOffsetsRequest)
    def reset(self, version):
        topics = [
            alter.AlterShareGroupOffsetsRequestTopic(
                name, [alter.AlterShareGroupOffsetsRequestPartition(self.mostly(0, 9), 0)]
            )
            for name, _ in self.some_topics()
        ]
        self.ask(alter.AlterShareGroupOffsetsRequest(self._group(), topics), version)

    @step(forget.DeleteShareGroupOffsetsRequest)
    def forget(self, version):
        topics = [
            forget.DeleteShareGroupOffsetsRequestTopic(name) for name, _ in self.some_topics()
        ]
        self.ask(forget.DeleteShareGroupOffsetsRequest(self._group(), topics), version)

    @step(offsets.DescribeShareGroupOffsetsRequest)
    def describe_offsets(self, version):
        """Kafka stores a busy group's start offset only now and then."""
        topics = [
            offsets.DescribeShareGroupOffsetsRequestTopic(name, [self.mostly(0, 9)])
            for name, _ in self.some_topics()
        ]
        group_id = self.mostly(self.idle, "", self.name("missing"))
        wanted = offsets.DescribeShareGroupOffsetsRequestGroup(group_id, self.pick(topics, None))
        self.ask(offsets.DescribeShareGroupOffsetsRequest([wanted]), version)

    def _group(self):
        return self.mostly(self.idle, self.busy, "")


def _deliveries(reply):
    """A reply with its locked records one by one: how they are grouped is of no account."""
    if isinstance(reply, share_acknowledge.ShareAcknowledgeResponse):
        return reply

    def listed(data):
        locked = [
            [offset, run.delivery_count]
            for run in data.acquired_records
            for offset in range(run.first_offset, run.last_offset + 1)
        ]
        return replace(data, records=None, acquired_records=locked)

    topics = [replace(each, partitions=[*map(listed, each.partitions)]) for each in reply.responses]
    return replace(reply, responses=topics)
