"""Members of the consumer protocol under seeded misfortune.

No partition is ever read by two members, a new coordinator knows exactly what the old one did, and
once the misfortune ends every partition is read.
"""

import pytest

from millweir.protocol.errors import ErrorCode
from tests.support.group_rig import GroupRig

TOPICS = ["t", "t1", "t2", "u"]


class Story:
    def __init__(self, seed):
        self.rig = GroupRig(seed=seed)
        self.random = self.rig.random
        self.members = []
        self.born = 0

    def arrive(self):
        self.born += 1
        instance_id = self.random.choice([None, None, "a", "b"])
        member = self.rig.consumer(f"m{self.born}", instance_id=instance_id)
        self.members.append(member)
        self.resubscribe(member)

    def resubscribe(self, member):
        member.terms["subscribed_topic_names"] = self.random.sample(
            TOPICS, self.random.randint(1, 3)
        )
        member.terms["subscribed_topic_regex"] = self.random.choice(["", "", "t.", ".*"])
        member.terms["server_assignor"] = self.random.choice([None, "range", "uniform"])

    def heartbeat(self, member):
        code = member.heartbeat().error_code
        if code not in (ErrorCode.NONE, ErrorCode.NOT_COORDINATOR):
            member.epoch, member.owned = 0, set()

    def depart(self, member):
        self.members.remove(member)
        if self.random.random() < 0.7:
            member.ask(member_epoch=-2 if member.instance_id else -1)

    def toggle_topic(self):
        name = self.random.choice(TOPICS)
        if name in self.rig.image.topics:
            self.rig.delete_topic(name)
        else:
            self.rig.create_topic(name, self.random.randint(1, 6))

    def fail_over(self):
        before = self.rig.group and vars(self.rig.group.stored)
        self.rig.fail_over(compacted=self.random.random() < 0.5)
        assert (self.rig.group and vars(self.rig.group.stored)) == before

    def step(self):
        rig, member = self.rig, self.members and self.random.choice(self.members)
        rig.journal.refuse = ErrorCode.NOT_COORDINATOR if self.random.random() < 0.05 else None
        events = {self.toggle_topic: 2, self.fail_over: 2, self.arrive: 3 * (len(self.members) < 6)}
        events[lambda: rig.advance(self.random.randrange(6000))] = 10
        if member:
            events[lambda: self.heartbeat(member)] = 50
            events[member.ask] = 5  # The answer is lost.
            events[lambda: self.resubscribe(member)] = 2
            events[lambda: self.depart(member)] = 2
        self.random.choices(list(events), list(events.values()))[0]()

    def readers(self):
        """Of members that are still in the group. One that timed out must stop by itself."""
        known = self.rig.group.stored.members if self.rig.group else {}
        for member in self.members:
            if member.id not in known:
                member.epoch, member.owned = 0, set()
        return sorted(slot for member in self.members for slot in member.owned)


@pytest.mark.parametrize("seed", range(40))
def test_no_partition_has_two_readers_and_in_the_end_each_has_one(seed):
    story = Story(seed)
    for _ in range(400):
        story.step()
        slots = story.readers()
        assert len(slots) == len(set(slots))

    story.rig.journal.refuse = None
    story.arrive()
    for _ in range(20):
        story.rig.advance(5000)
        for member in story.members:
            story.heartbeat(member)
    topics, stored = story.rig.image.topics, story.rig.group.stored
    assert story.rig.group.state == "Stable"
    assert story.readers() == sorted(
        (topics[name].id, index)
        for name in stored.topics()
        if name in topics
        for index in range(len(topics[name].partitions))
    )
