"""A cluster on a real etcd of three members, which lose their leader or all go away."""

import pytest

from millweir.client.cluster import Cluster
from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.create_topics import CreatableTopic, CreateTopicsRequest
from tests.support.etcd import EtcdCluster
from tests.system.faults.rig import (
    QUICK,
    Traffic,
    image_at,
    partitions,
    pick,
    wait_for_image,
    wait_until_healthy,
)


@pytest.fixture
def etcd(tmp_path):
    with EtcdCluster(tmp_path / "etcd") as etcd:
        yield etcd


def test_failover_works_just_after_etcd_loses_its_leader(etcd, start_cluster):
    broker = start_cluster(metadata=etcd.url(), settings=QUICK)
    addresses = [node.address for node in broker.nodes]
    with Traffic(broker.bootstrap_servers) as traffic:
        controller = broker.nodes[pick(image_at(addresses[0]), "controller") - 1]
        etcd.kill_leader()
        controller.kill()
        traffic.flows()
        controller.restart()
        wait_until_healthy(addresses)
        traffic.verify(addresses)


def test_leaders_serve_through_an_outage_and_elections_wait_for_its_end(etcd, start_cluster):
    # The refused request below takes 5 s, by when any lease would have lapsed.
    broker = start_cluster(metadata=etcd.url())
    addresses = [node.address for node in broker.nodes]
    with Traffic(broker.bootstrap_servers) as traffic, Cluster(addresses[0]) as admin:
        before = image_at(addresses[0])
        etcd.kill()
        request = CreateTopicsRequest([CreatableTopic("meanwhile", 1, 1)], timeout_ms=5000)
        assert admin.call_any(request).topics[0].error_code == ErrorCode.REQUEST_TIMED_OUT
        traffic.flows()
        assert partitions(image_at(addresses[0])) == partitions(before)

        victim = broker.nodes[pick(before, "leader") - 1]
        controller = broker.nodes[before.controller_id - 1]
        victim.kill()
        etcd.start()
        after = wait_for_image(controller.address, lambda i: i.brokers[victim.id].fenced, "a fence")
        assert [each.id for each in after.brokers.values() if each.fenced] == [victim.id]
        assert after.controller == before.controller
        traffic.flows()
        victim.restart()
        wait_until_healthy(addresses)
        traffic.verify(addresses)
