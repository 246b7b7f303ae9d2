"""No sequence of requests, however wrong, trips a group's assertions; a planted mistake does."""

from contextlib import suppress

import pytest

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.leave_group import MemberIdentity
from millweir.server.groups import cleaning
from millweir.server.groups.classic.group import ClassicGroup
from millweir.server.groups.consumer import group as consumer_group
from millweir.server.groups.consumer.member_assignment import advance
from millweir.server.groups.consumer.requests import validate
from tests.support.group_requests import assignment, subscription
from tests.support.group_rig import GROUP, GroupRig

SEEDS = 30
TOPICS = ["t", "u"]


class Story:
    """Members of both protocols, who take each other's ids and say anything about themselves."""

    def __init__(self, seed):
        self.rig = rig = GroupRig({"group.max.size": 3}, seed)
        self.pick = rig.random.choice
        rig.create_topic("u", 3)
        instances = [None, None, "a", "b"]
        self.classics = [rig.classic(instance_id=each) for each in instances]
        self.consumers = [
            rig.consumer(f"m{number}", instance_id=each) for number, each in enumerate(instances)
        ]
        self.events = {self.wait: 15, self.commit: 8, self.administer: 5, self.fail_over: 1}
        if seed % 3 != 0:
            self.events |= {self.join: 20, self.sync: 20, self.leave: 4}
        if seed % 3 != 1:
            self.events |= {self.heartbeat: 40, self.lie: 10}

    def step(self):
        rig = self.rig
        rig.journal.refuse = ErrorCode.NOT_COORDINATOR if rig.random.random() < 0.05 else None
        with suppress(KafkaError):
            rig.random.choices(list(self.events), list(self.events.values()))[0]()

    def wait(self):
        self.rig.advance(self.pick([0, 0, 1000, 1000, 5000, 70_000]))

    def fail_over(self):
        self.rig.fail_over(compacted=self.pick([True, False]))

    def some_partitions(self):
        return {self.pick(TOPICS): self.rig.random.sample(range(5), 2)}

    def join(self):
        member = self.pick(self.classics)
        if self.rig.random.random() < 0.3:
            member.id = self.pick(["", self.pick(self.classics + self.consumers).id])
            names = self.rig.random.sample(["range", "sticky"], self.pick([1, 2]))
            wanted = subscription(self.pick(TOPICS), owned=self.some_partitions())
            member.protocols = dict.fromkeys(names, wanted)
        self.pick([member.join, member.join, member.join_once])()

    def sync(self):
        member = self.pick(self.classics)
        member.sync({each: assignment(self.some_partitions()) for each in self.classics})
        member.heartbeat()

    def leave(self):
        members = self.rig.random.sample(self.classics + self.consumers, 3)
        identities = [MemberIdentity(self.pick(["", m.id]), m.instance_id) for m in members]
        self.rig.coordinator.leave(GROUP, identities)

    def heartbeat(self):
        member = self.pick(self.consumers)
        if member.epoch == 0:
            member.owned = set()
        if member.heartbeat().error_code:
            member.epoch = 0

    def lie(self):
        member, other = self.pick(self.consumers), self.pick(self.consumers)
        member.terms["subscribed_topic_names"] = self.rig.random.sample(
            TOPICS, self.pick([0, 1, 2])
        )
        member.terms["subscribed_topic_regex"] = self.pick(["", "", ".*"])
        member.owned = set(self.pick([other.owned, ()]))
        changes = {
            "member_epoch": self.pick([-2, -1, 0, member.epoch, other.epoch]),
            "instance_id": self.pick([member.instance_id, other.instance_id]),
        }
        validate(member.request(**changes), 1, self.rig.settings)
        member.ask(**changes)

    def commit(self):
        member = self.pick([None, self.pick(self.classics), self.pick(self.consumers)])
        self.rig.commit(1, member, index=self.pick([0, 1]), producer=self.pick([None, 7, 8]))
        self.rig.end_transaction(self.pick([7, 8, 9]), self.pick([True, False]))

    def administer(self):
        if self.pick([True, False]):
            self.rig.coordinator.delete(GROUP)
        else:
            self.rig.delete_topic("u"), self.rig.create_topic("u", self.pick([1, 3]))


def play():
    """Returns the states that the groups were seen in."""
    seen = set()
    for seed in range(SEEDS):
        story = Story(seed)
        for _ in range(500):
            story.step()
            if group := story.rig.group:
                seen.add((group.type, group.state))
    return seen


def test_no_request_breaks_an_invariant_in_any_state():
    classic = ["Empty", "PreparingRebalance", "CompletingRebalance", "Stable"]
    consumer = ["Empty", "Assigning", "Reconciling", "Stable"]
    assert play() == {("classic", s) for s in classic} | {("consumer", s) for s in consumer}


def giving_out_a_partition_that_is_still_held(patch):
    def take_all(current, target, epoch, owned, _, **how):
        return advance(current, target, epoch, owned, lambda _: True, **how)

    patch.setattr(consumer_group, "advance", take_all)


def leaving_a_sync_unanswered(patch):
    patch.setattr(ClassicGroup, "_answer_syncs", lambda *_: None)


def deleting_a_group_without_its_offsets(patch):
    patch.setattr(cleaning, "erase", lambda *_: None)


@pytest.mark.parametrize(
    ("plant", "invariant"),
    [
        (giving_out_a_partition_that_is_still_held, "ONE_OWNER_PER_PARTITION"),
        (leaving_a_sync_unanswered, "A_REQUEST_WAITS_ONLY_IN_ITS_PHASE"),
        (deleting_a_group_without_its_offsets, "EVERY_OFFSET_HAS_A_GROUP"),
    ],
)
def test_a_planted_mistake_trips_its_assertion(monkeypatch, plant, invariant):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match=invariant):
        play()
