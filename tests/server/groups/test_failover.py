"""Real consumers whose coordinator is killed."""

from contextlib import closing

import pytest

import millweir
from millweir.client.cluster import GROUP, Cluster
from millweir.protocol.messages.find_coordinator import FindCoordinatorRequest
from tests.support.group_readers import QUICK_GROUPS, Readers
from tests.support.waiting import wait_until

pytestmark = pytest.mark.millweir_only


def coordinator_of(broker, group_id):
    with Cluster(broker.bootstrap_servers) as cluster:
        [found] = cluster.call_any(FindCoordinatorRequest("", GROUP, [group_id])).coordinators
    return next((node for node in broker.nodes if node.id == found.node_id and node.running), None)


@pytest.mark.parametrize("nodes", [1, 3])
@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_members_keep_their_partitions_and_offsets(protocol, nodes):
    with (
        millweir.Broker(nodes, settings=QUICK_GROUPS) as broker,
        closing(Readers(broker.bootstrap_servers, "orders")) as readers,
    ):
        broker.create_topic("orders", partitions=6)
        first, second = (readers.add(protocol, reconnect_backoff_max_ms=200) for _ in range(2))
        readers.await_shares(3, 3)
        readers.produce(6)
        readers.read_and_commit()
        given_up = first.given_up + second.given_up

        victim = wait_until(lambda: coordinator_of(broker, "orders"), "a coordinator")
        victim.kill()
        if nodes == 1:
            victim.restart()
        readers.produce(6)
        readers.read_and_commit()
        assert first.given_up + second.given_up == given_up

        # The next member starts from commits that only another life of a coordinator has seen.
        first.close(), second.close()
        successor = wait_until(lambda: coordinator_of(broker, "orders"), "a new coordinator")
        if nodes > 1:
            victim.restart()
        successor.kill()
        successor.restart()
        readers.add(protocol)
        readers.produce(6)
        readers.read_and_commit()
