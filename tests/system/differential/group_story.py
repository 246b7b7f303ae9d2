"""The steps that apply to groups of every kind: offsets, listing and deleting."""

from dataclasses import dataclass

from msgspec.structs import replace

from millweir.protocol.messages import offset_commit, offset_delete, offset_fetch
from millweir.protocol.messages.delete_groups import DeleteGroupsRequest
from millweir.protocol.messages.describe_groups import DescribeGroupsRequest
from millweir.protocol.messages.list_groups import ListGroupsRequest
from tests.system.differential.story import Story, step


@dataclass
class Group:
    """What the group's one member knows."""

    id: str
    member_id: str = ""
    instance_id: str | None = None
    epoch: int = -1

    def forget_member(self):
        self.member_id, self.instance_id, self.epoch = "", None, -1


class GroupStory(Story):
    def prepare(self):
        self.start_coordinators()
        self.create_topic("a")
        self.create_topic("b")
        self.groups = [Group(self.name(stem)) for stem in ("g", "h")]

    def group(self):
        return self.pick(*self.groups)

    def group_ids(self):
        ids = [self.mostly(each.id, "", self.name("missing")) for each in self.some(self.groups)]
        return ids * self.mostly(1, 0, 2)

    def identity(self, group):
        """The member's epoch, id and instance id, now and then with one of them wrong."""
        return (
            self.mostly(group.epoch, group.epoch + 1, group.epoch - 1),
            self.mostly(group.member_id, "stranger", ""),
            self.mostly(group.instance_id, None, "unknown"),
        )

    @step(offset_commit.OffsetCommitRequest, 3)
    def commit(self, version):
        def partition(index):
            offset, epoch = self.mostly(self.random.randrange(100), -1, -5), self.pick(-1, 0, 3)
            metadata = self.mostly("note", "", None, "x" * 4097)
            return offset_commit.OffsetCommitRequestPartition(index, offset, epoch, metadata)

        group = self.group()
        topics = [
            offset_commit.OffsetCommitRequestTopic(
                *named, [*map(partition, self.some_partitions())]
            )
            for named in self.some_topics()
        ]
        identity = self.mostly(self.identity(group), (-1, "", None))
        self.ask(offset_commit.OffsetCommitRequest(group.id, *identity, -1, topics), version)

    @step(offset_fetch.OffsetFetchRequest, 2)
    def fetch_offsets(self, version):
        group, named = (
            self.group(),
            [(*each, self.some_partitions()) for each in self.some_topics()],
        )
        topics = [offset_fetch.OffsetFetchRequestTopic(name, at) for name, _, at in named]
        wanted = offset_fetch.OffsetFetchRequestGroup(group.id)
        wanted.topics = [offset_fetch.OffsetFetchRequestTopics(*each) for each in named]
        if version >= 2 and self.chance(0.3):
            topics = wanted.topics = None
        if self.chance():
            wanted.member_epoch, wanted.member_id, _ = self.identity(group)
        self.ask(
            offset_fetch.OffsetFetchRequest(group.id, topics, [wanted], self.chance()), version
        )

    @step(offset_delete.OffsetDeleteRequest)
    def delete_offsets(self, version):
        topics = [
            offset_delete.OffsetDeleteRequestTopic(
                name, [*map(offset_delete.OffsetDeleteRequestPartition, self.some_partitions())]
            )
            for name, _ in self.some_topics()
        ]
        self.ask(offset_delete.OffsetDeleteRequest(self.group().id, topics), version)

    @step(DescribeGroupsRequest, 2)
    def describe_groups(self, version):
        self.ask(DescribeGroupsRequest(self.group_ids(), self.chance()), version)

    @step(ListGroupsRequest)
    def list_groups(self, version):
        def own(reply):
            return replace(reply, groups=[e for e in reply.groups if self.is_own(e.group_id)])

        states = self.pick([], self.some(("Stable", "EMPTY", "completingRebalance", "Lost")))
        types = self.pick([], self.some(("classic", "Consumer", "share", "other")))
        self.ask(ListGroupsRequest(states, types), version, view=own)

    @step(DeleteGroupsRequest)
    def delete_groups(self, version):
        self.ask(DeleteGroupsRequest(self.group_ids()), version)
