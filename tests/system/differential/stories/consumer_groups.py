"""Groups on the consumer protocol. A group has one member, as assignors may break ties apart."""

from millweir.protocol.messages import consumer_group_heartbeat as heartbeat
from millweir.protocol.messages.consumer_group_describe import ConsumerGroupDescribeRequest
from tests.system.differential.group_story import GroupStory
from tests.system.differential.story import step

LEAVE = -1


class ConsumerGroups(GroupStory):
    def prepare(self):
        super().prepare()
        for group in self.groups:  # Assignments are otherwise made some time later.
            at_once = {"consumer.assignment.interval.ms": 0, "consumer.session.timeout.ms": 60_000}
            self.configure_group(group.id, at_once, {"consumer.assignor.offload.enable": "false"})
        self.owned = {}

    @step(heartbeat.ConsumerGroupHeartbeatRequest, 12)
    def heartbeat(self, version):
        group = self.group()
        request = heartbeat.ConsumerGroupHeartbeatRequest(group.id)
        # Kafka refuses a static member that repeats its join; we take it for a retry.
        if not group.member_id or (self.chance(0.1) and not group.instance_id):
            request.member_id = group.member_id or self.mostly(self.name("member"), "")
            request.instance_id = None if group.member_id else self.pick(None, "static")
            request.rebalance_timeout_ms = self.mostly(600_000, -1)
            request.subscribed_topic_names = self.mostly(self._topics(), None)
            request.topic_partitions = self.mostly([], None)
            request.server_assignor = self.mostly(self.pick(None, "range", "uniform"), "fair")
            request.rack_id = self.mostly(None, "", "r1")
            request.subscribed_topic_regex = self.mostly(None, "(unclosed")
        else:
            epoch, request.member_id, request.instance_id = self.identity(group)
            request.member_epoch = self.mostly(epoch or 9, LEAVE, LEAVE, -3)
            if request.member_epoch == LEAVE and not request.member_id:
                return
            request.subscribed_topic_names = self.pick(None, None, self._topics())
            request.topic_partitions = self.pick(None, *[self.owned.get(group.id)] * 2)
        self._learn(group, request, self.ask(request, version))

    def _learn(self, group, request, reply):
        if reply.error_code:
            return
        if reply.member_epoch < 0:
            group.forget_member()
            return
        group.member_id, group.epoch = reply.member_id, reply.member_epoch
        group.instance_id = request.instance_id or group.instance_id
        if reply.assignment is not None:
            self.owned[group.id] = [
                heartbeat.RequestTopicPartitions(each.topic_id, each.partitions)
                for each in reply.assignment.topic_partitions
            ]

    @step(ConsumerGroupDescribeRequest, 3)
    def describe_consumers(self, version):
        self.ask(ConsumerGroupDescribeRequest(self.group_ids(), self.chance()), version)

    def _topics(self):
        return [name for name, _ in self.some_topics()]
