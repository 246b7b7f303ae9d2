"""A group coordinator on a journal in memory, with members that talk to it directly."""

from random import Random

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.consumer_group_heartbeat import ConsumerGroupHeartbeatResponse
from millweir.protocol.messages.join_group import JoinGroupResponse
from millweir.protocol.messages.leave_group import MemberIdentity
from millweir.protocol.messages.sync_group import SyncGroupResponse
from millweir.server.coordination import CoordinatorRecord, ProducerIdAndEpoch
from millweir.server.groups import commits
from millweir.server.groups.context import Client, Committer
from millweir.server.groups.coordinator import GroupCoordinator
from millweir.server.groups.stored import decode
from millweir.server.metadata.image import ClusterImage, Topic
from millweir.server.metadata.records import Partition
from millweir.server.metadata.settings import Settings
from millweir.server.pending import Pending
from tests.support.group_requests import ClassicSide, ConsumerSide, subscription
from tests.support.journal import MemoryJournal

GROUP = "g"
CLIENT = Client("app", "/10.0.0.1", 9)


class GroupRig:
    """There is one group, and at first one topic, "t", of four partitions."""

    def __init__(self, settings=None, seed=0):
        self.settings = Settings({name: str(value) for name, value in (settings or {}).items()})
        self.image = ClusterImage()
        self.random = Random(seed)
        self.journal = MemoryJournal()
        self.advance = self.journal.advance
        self.fail_over()
        self.create_topic("t", 4)

    def fail_over(self, compacted=False):
        self.coordinator = GroupCoordinator(self.journal, self)
        self.journal.load(self.coordinator, compacted=compacted)

    def create_topic(self, name, partitions):
        topic = Topic(name, self.random.randbytes(16), [Partition((1,), (1,))] * partitions)
        self.image.topics[name] = self.image.topics_by_id[topic.id] = topic
        self.coordinator.on_topics_changed(deleted=False)

    def delete_topic(self, name):
        del self.image.topics_by_id[self.image.topics.pop(name).id]
        self.coordinator.on_topics_changed(deleted=True)

    @property
    def group(self):
        return self.coordinator.context.groups.get(GROUP)

    def live_keys(self):
        """The keys that compaction would keep for ever."""
        entries = dict(entry for entry, _ in self.journal.records if not isinstance(entry, bool))
        return [
            decode(CoordinatorRecord(key, None)).key
            for key, value in entries.items()
            if value is not None
        ]

    def classic(self, topics=("t",), **terms):
        return Classic(self, {"range": subscription(*topics)}, **terms)

    def consumer(self, member_id, topics=("t",), **terms):
        return Consumer(self, member_id, list(topics), **terms)

    def stable(self, *members):
        """Takes classic members through a rebalance. The first leads, and each is given its id."""
        for member in members:
            member.join()
        self.advance()
        members[0].sync({member: member.id.encode() for member in members})
        assert [member.sync().result().error_code for member in members] == [0] * len(members)
        return members

    def settle(self, *members):
        """Has members of the consumer protocol heartbeat for long enough to reach their targets."""
        for _ in range(4):
            self.advance(1000)
            assert [member.heartbeat().error_code for member in members] == [0] * len(members)
        return members

    def commit(self, offset, member=None, topic="t", index=0, producer=None, **fields):
        who = Committer(member.id, member.instance_id, member.generation) if member else Committer()
        new = commits.NewOffset(topic, self.image.topics[topic].id, index, offset, 3, "note")
        producer = producer and ProducerIdAndEpoch(producer, 0)
        request = commits.CommitRequest(GROUP, who, [new], 9, producer, **fields)
        try:
            return self.coordinator.commit(request)[0]
        except KafkaError as error:
            return error.code

    def end_transaction(self, producer, commit):
        self.journal.write_marker(self.coordinator, producer, commit)

    def fetch(self, topic="t", index=0, **fields):
        wanted = [(topic, [index])]
        [(_, [found])] = commits.fetch(self.coordinator.context, GROUP, wanted, **fields)
        return found


def _answer(call, response_class):
    try:
        answer = call()
    except KafkaError as error:
        answer = response_class(error_code=error.code)
    return answer if isinstance(answer, Pending) else Pending.of(answer)


class Classic(ClassicSide):
    def __init__(self, rig, protocols, **terms):
        super().__init__(GROUP, protocols, **terms)
        self._rig = rig

    def join_once(self):
        request = self.join_request()
        self.joined = _answer(
            lambda: self._rig.coordinator.join(request, CLIENT), JoinGroupResponse
        )
        self.joined.then(lambda joined: self.learn(joined.result()))
        return self.joined

    def join(self):
        joined = self.join_once()
        invited = joined.done and joined.result().error_code == ErrorCode.MEMBER_ID_REQUIRED
        return self.join_once() if invited else joined

    def sync(self, shares=None):
        request = self.sync_request(shares)
        return _answer(lambda: self._rig.coordinator.sync(request), SyncGroupResponse)

    def heartbeat(self):
        try:
            return self._rig.coordinator.heartbeat(self.heartbeat_request())
        except KafkaError as error:
            return error.code

    def leave(self):
        return self._rig.coordinator.leave(GROUP, [MemberIdentity(self.id)])[0]


class Consumer(ConsumerSide):
    def __init__(self, rig, member_id, topics, **terms):
        super().__init__(GROUP, member_id, topics, **terms)
        self.client = CLIENT
        self._rig = rig

    def ask(self, **changes):
        """The answer to a heartbeat, which the member has yet to see."""
        request = self.request(**changes)
        return _answer(
            lambda: self._rig.coordinator.consumer_heartbeat(request, self.client),
            ConsumerGroupHeartbeatResponse,
        ).result()

    def heartbeat(self, **changes):
        return self.learn(self.ask(**changes))
