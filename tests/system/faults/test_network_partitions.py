"""Three machines and an etcd, with packets dropped between them while clients write."""

from contextlib import ExitStack, contextmanager

import pytest

from millweir.testing.topics import await_brokers, create_topic
from tests.support.etcd import EtcdCluster
from tests.system.faults.namespaces import HUB, in_own_network, wire_up
from tests.system.faults.rig import (
    PARTITIONS,
    QUICK,
    TOPIC,
    Traffic,
    assert_replicas_are_identical,
    image_at,
    partitions,
    pick,
    wait_for_image,
    wait_until_healthy,
)


@contextmanager
def machines_under_load(directory):
    """On the way out the network heals, and every record is checked."""
    with ExitStack() as started:
        machines = wire_up(directory, started)
        etcd = started.enter_context(EtcdCluster(directory / "etcd", members=1, host=HUB))
        for machine in machines:
            machine.serve(etcd.url(), QUICK)
        for machine in machines:
            machine.await_ready()
        addresses = [machine.address for machine in machines]
        await_brokers(addresses)
        create_topic(addresses, TOPIC, PARTITIONS, 3, {})
        traffic = started.enter_context(Traffic(",".join(addresses)))
        yield machines, traffic
        for machine in machines:
            machine.heal()
        wait_until_healthy(addresses)
        traffic.flows()
        traffic.verify(addresses)
        assert_replicas_are_identical([machine.data_dir for machine in machines])


@pytest.mark.parametrize(
    ("role", "cut_from"),
    [("leader", "nodes"), ("controller", "nodes"), ("controller", "everything")],
)
@in_own_network
def test_the_larger_side_takes_over_from_a_node_that_is_cut_off(request, tmp_path, role, cut_from):
    """Cut from the nodes alone, it still hears clients, and must acknowledge nothing more."""
    with machines_under_load(tmp_path) as (machines, traffic):
        victim = machines[pick(image_at(machines[0].address), role) - 1]
        others = [machine for machine in machines if machine is not victim]
        victim.deafen(*(other.ip for other in others), *([HUB] if cut_from == "everything" else []))
        for other in others:
            other.deafen(victim.ip)

        def taken_over(image):
            in_sync = {node for partition in partitions(image) for node in partition.isr}
            return image.controller_id != victim.id and in_sync == {other.id for other in others}

        wait_for_image(others[0].address, taken_over, "the other two to take over")
        traffic.flows()


@in_own_network
def test_a_leader_that_can_send_but_not_hear_is_replaced(request, tmp_path):
    with machines_under_load(tmp_path) as (machines, traffic):
        victim = machines[pick(image_at(machines[0].address), "leader") - 1]
        others = [machine for machine in machines if machine is not victim]
        victim.deafen(*(other.ip for other in others))
        wait_for_image(others[0].address, lambda i: i.brokers[victim.id].fenced, "its fence")
        traffic.flows()
