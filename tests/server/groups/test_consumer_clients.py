"""The consumer protocol, and the migration to it and back, with confluent-kafka."""

from contextlib import closing

import pytest
from confluent_kafka import ConsumerGroupState, ConsumerGroupType
from confluent_kafka.admin import AdminClient

from tests.support.group_readers import Readers
from tests.support.wire import WireTopic


@pytest.fixture
def readers(quick_bootstrap, unique_name):
    WireTopic(quick_bootstrap, unique_name, 6).close()
    with closing(Readers(quick_bootstrap, unique_name)) as created:
        yield created


def describe(readers):
    admin = AdminClient({"bootstrap.servers": readers.bootstrap})
    return admin.describe_consumer_groups([readers.name])[readers.name].result(60)


@pytest.mark.parametrize("assignor", ["uniform", "range"])
def test_members_come_and_go_and_each_record_is_read_once(readers, assignor):
    for shares in ([6], [3, 3], [2, 2, 2]):
        readers.add("consumer", group_remote_assignor=assignor)
        readers.await_shares(*shares)
        readers.produce(6)
        readers.read_and_commit()
    found = describe(readers)
    assert (found.type, found.state) == (ConsumerGroupType.CONSUMER, ConsumerGroupState.STABLE)
    assert found.partition_assignor == assignor
    if assignor == "uniform":
        assert [len(reader.given_up) for reader in readers.all] == [4, 1, 0]

    readers.all[0].close()
    if assignor == "range":  # It moves a partition between the others, who commit only when told.
        readers.await_shares(3, 3)
    readers.produce(6)
    readers.await_shares(3, 3)
    readers.read_and_commit()


def test_a_regex_takes_in_a_new_topic(readers):
    readers.add("consumer", [f"^{readers.name}.*"])
    readers.await_shares(6)
    WireTopic(readers.bootstrap, f"{readers.name}-more", 2).close()
    readers.await_shares(8)


def test_a_static_member_restarts_and_nobody_else_notices(readers):
    old, other = readers.add("consumer", group_instance_id="a"), readers.add("consumer")
    readers.await_shares(3, 3)
    owned, given_up = set(old.owned), list(other.given_up)
    old.close()
    new = readers.add("consumer", group_instance_id="a")
    readers.await_shares(3, 3)
    assert (new.owned, other.given_up) == (owned, given_up)


@pytest.mark.parametrize("assignor", ["range", "cooperative-sticky"])
def test_a_group_rolls_to_the_consumer_protocol_and_back(readers, assignor, against_kafka):
    if against_kafka and assignor == "cooperative-sticky":
        pytest.skip("Apache Kafka takes librdkafka's sticky assignor for a custom one")

    def add(protocol):
        classic = {"partition_assignment_strategy": assignor} if protocol == "classic" else {}
        readers.add(protocol, **classic)

    add("classic"), add("classic")
    readers.await_shares(3, 3)
    for oldest, protocol in enumerate(["consumer", "consumer", "classic", "classic"]):
        readers.produce(6)
        readers.read_and_commit()
        add(protocol)
        readers.await_shares(2, 2, 2)
        assert describe(readers).type == ConsumerGroupType.CONSUMER
        readers.all[oldest].close()
        readers.await_shares(3, 3)
    assert describe(readers).type == ConsumerGroupType.CLASSIC
    readers.produce(6)
    readers.read_and_commit()
