"""Topics that were made while the cluster had too few nodes gain their replicas."""

import pytest
from msgspec.structs import replace

from millweir.protocol.messages import create_partitions as more
from millweir.protocol.messages.create_topics import CreatableTopic, CreateTopicsRequest
from millweir.protocol.names import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from millweir.server.controller.admin.topics import create_partitions, create_topics
from millweir.server.controller.commands import CreateMissingTopic
from millweir.server.controller.topics import new_topic
from tests.server.controller.model import TOPIC, Model
from tests.server.controller.test_moves import move


def create(model, name=TOPIC, factor=-1):
    model.admin(create_topics, CreateTopicsRequest([CreatableTopic(name, 1, factor)]))


def factors(model):
    topics = model.image.topics.values()
    return {topic.name: {len(each.replicas) for each in topic.partitions} for topic in topics}


def test_only_topics_that_took_the_default_gain_replicas_and_stop_at_three():
    model = Model("a")
    create(model)
    create(model, "chosen", 1)
    for name in ("used", OFFSETS_TOPIC, TRANSACTIONS_TOPIC):
        model.run(CreateMissingTopic(name))
    asked = more.CreatePartitionsRequest([more.CreatePartitionsTopic(TOPIC, 2, None)])
    model.admin(create_partitions, asked)
    for host in "bcd":
        model.join(host)
    grown = (TOPIC, "used", OFFSETS_TOPIC, TRANSACTIONS_TOPIC)
    assert factors(model) == {name: {3} for name in grown} | {"chosen": {1}}
    assert model.partition.min_isr == 1, "writes go on while the new replicas fill"
    model.set_isr(1, 2, 3)
    assert (model.partition.adding, model.partition.min_isr) == ((), 2)


def test_a_factor_from_the_settings_is_kept():
    model = Model("a", settings={"default.replication.factor": "1"})
    create(model)
    model.run(CreateMissingTopic(OFFSETS_TOPIC))
    model.join("b")
    assert factors(model) == {TOPIC: {1}, OFFSETS_TOPIC: {1}}


@pytest.mark.parametrize("replicas", [[1], None], ids=["reassigned", "cancelled"])
def test_a_factor_that_an_operator_then_chose_is_kept(replicas):
    model = Model("a")
    create(model)
    model.join("b")
    assert move(model, replicas) == 0
    model.join("c")
    assert factors(model) == {TOPIC: {1}}


def test_of_an_earlier_release_s_topics_our_own_gain_replicas():
    model = Model("abc")
    for name in (TOPIC, OFFSETS_TOPIC, "_millweir_connectors"):
        record = new_topic(model.context, name, [(1,)], {})
        model.apply([replace(record, partitions=[replace(record.partitions[0], grows=None)])])
    model.reconcile()
    assert factors(model) == {TOPIC: {1}, OFFSETS_TOPIC: {3}, "_millweir_connectors": {3}}
