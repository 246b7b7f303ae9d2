"""No sequence of failures and requests trips the controller's assertions; a mistake does."""

from random import Random

import pytest

from millweir.protocol.messages import alter_partition_reassignments as moves
from millweir.protocol.messages.elect_leaders import ElectLeadersRequest
from millweir.server.controller.admin.reassignments import alter_reassignments
from millweir.server.controller.elections import elect_leaders
from millweir.server.controller.partitions import TopicRules
from millweir.server.controller.sessions import BrokerSessions
from millweir.server.metadata.image import ClusterImage
from tests.server.controller.model import TOPIC, Model

NODES = [1, 2, 3, 4]


def step(model, random):
    node, luck, partition = random.choice(NODES), random.random(), model.partition
    some = random.sample(NODES, random.randint(1, 4))
    if luck < 0.15:
        random.choice([model.kill, model.stop])(node)
    elif luck < 0.35:
        model.start(node, clean=random.random() < 0.5, wiped=random.random() < 0.2)
    elif luck < 0.55:
        model.beat(node, (random.randrange(9), (0, 0)))
    elif luck < 0.8:
        if partition.isr:
            isr = random.choice([some, {partition.leader, *some} & {*partition.replicas}])
            model.run(model.proposal(*isr))
    elif luck < 0.92:
        move = moves.ReassignablePartition(0, random.choice([None, some]))
        topics = [moves.ReassignableTopic(TOPIC, [move])]
        model.admin(alter_reassignments, moves.AlterPartitionReassignmentsRequest(topics=topics))
    else:
        model.admin(elect_leaders, ElectLeadersRequest(random.randrange(2), None))


def play():
    """Returns which of a partition's lists were seen in use."""
    seen = set()
    for seed in range(40):
        random = Random(seed)
        model = Model(random.choice(["abcd", "aabb"]), seed=seed)
        model.create((1, 2, 3), configs={"min.insync.replicas": str(random.randint(1, 3))})
        for _ in range(250):
            step(model, random)
            lists = ("isr", "elr", "last_known", "adding", "removing")
            seen |= {name for name in lists if getattr(model.partition, name)}
        restored = ClusterImage()
        restored.restore(model.image.position, model.image.snapshot())
        assert vars(restored) == vars(model.image), "EQUAL_POSITIONS_MEAN_EQUAL_IMAGES"
    return seen


def test_no_event_breaks_an_invariant():
    assert play() == {"isr", "elr", "last_known", "adding", "removing"}


def test_keeping_a_leader_that_left_the_isr_trips_an_assertion(monkeypatch):
    monkeypatch.setattr(TopicRules, "_is_settled", lambda _, partition: bool(partition.isr))
    with pytest.raises(AssertionError, match="THE_LEADER_IS_IN_THE_ISR"):
        play()


def test_unfencing_a_broker_that_left_trips_an_assertion(monkeypatch):
    monkeypatch.setattr(BrokerSessions, "should_be_fenced", lambda *_: False)
    with pytest.raises(AssertionError, match="A_BROKER_THAT_LEFT_STAYS_FENCED"):
        play()
