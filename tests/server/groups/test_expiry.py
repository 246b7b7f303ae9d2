"""Offsets expire in real time."""

from contextlib import closing

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka.admin import AdminClient

from tests.support.group_readers import Readers
from tests.support.waiting import wait_until
from tests.support.wire import WireTopic


@pytest.mark.millweir_only
def test_offsets_expire_once_their_group_has_been_empty_for_long(start_broker):
    settings = {"offsets.retention.ms": 2000, "offsets.retention.check.interval.ms": 200}
    address = start_broker(settings=settings).bootstrap_servers
    admin = AdminClient({"bootstrap.servers": address})

    def offsets(group):
        asked = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        return [each.offset for each in asked[group].result(60).topic_partitions]

    def groups():
        return [each.group_id for each in admin.list_consumer_groups().result(60).valid]

    def read(name, protocol):
        WireTopic(address, name).close()
        readers = Readers(address, name)
        readers.add(protocol)
        readers.produce(1)
        readers.read_and_commit()
        return closing(readers)

    with read("stays", "consumer"):
        for protocol in ("classic", "consumer"):
            with read(protocol, protocol):
                assert offsets(protocol) == [10]
        wait_until(lambda: groups() == ["stays"], "the empty groups to expire", timeout=150)
        assert (offsets("classic"), offsets("consumer"), offsets("stays")) == ([], [], [10])
