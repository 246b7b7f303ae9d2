"""Nodes die, freeze and lose their disks under load. No acknowledged record may suffer."""

import os
import shutil
import subprocess
import sys

import pytest
from confluent_kafka import Consumer, TopicPartition

from tests.support.programs import millweir
from tests.support.waiting import wait_until
from tests.system.faults.rig import (
    EAGER,
    QUICK,
    TOPIC,
    Traffic,
    assert_replicas_are_identical,
    image_at,
    partitions,
    pick,
    send_once,
    wait_for_image,
    wait_until_healthy,
)

NEVER_BY_TIMEOUT = {"broker.session.timeout.ms": 600_000, "replica.lag.time.max.ms": 600_000}
"""With these, only noticing a closed connection can get a test going again in time."""


def addresses(broker):
    return [node.address for node in broker.nodes if node.running]


def node_in_role(broker, role):
    return broker.nodes[pick(image_at(addresses(broker)[0]), role) - 1]


def conclude(broker, traffic):
    wait_until_healthy(addresses(broker))
    traffic.flows()
    traffic.verify(addresses(broker))
    assert_replicas_are_identical([node.data_dir for node in broker.nodes])


@pytest.mark.parametrize("role", ["leader", "controller"])
@pytest.mark.parametrize("disk", ["kept", "wiped"])
def test_a_killed_node_is_replaced_without_a_timeout(start_cluster, role, disk):
    broker = start_cluster(settings=NEVER_BY_TIMEOUT)
    with Traffic(broker.bootstrap_servers) as traffic:
        victim = node_in_role(broker, role)
        victim.kill()
        traffic.flows()
        if disk == "wiped":
            shutil.rmtree(victim.data_dir)
        victim.restart()
        conclude(broker, traffic)


@pytest.mark.parametrize("role", ["leader", "controller"])
def test_a_frozen_node_is_replaced_and_does_no_harm_when_it_wakes(start_cluster, role):
    broker = start_cluster(settings=QUICK)
    with Traffic(broker.bootstrap_servers) as traffic:
        victim = node_in_role(broker, role)
        victim.pause()
        traffic.flows()

        def replaced(image):
            return victim.id not in [image.controller_id, *(p.leader for p in partitions(image))]

        wait_for_image(addresses(broker)[0], replaced, "others to take its roles")
        victim.resume()
        conclude(broker, traffic)


def test_a_rolling_restart_hands_leadership_over_first(start_cluster):
    broker = start_cluster(settings=NEVER_BY_TIMEOUT)
    with Traffic(broker.bootstrap_servers) as traffic:
        for node in broker.nodes:
            node.stop()
            image = wait_for_image(
                addresses(broker)[0], lambda seen, id=node.id: seen.brokers[id].fenced, "its exit"
            )
            assert image.brokers[node.id].shutting_down
            assert all(p.leader > 0 and node.id not in p.isr for p in partitions(image))
            traffic.flows()
            node.restart()
            wait_until_healthy(addresses(broker))
        conclude(broker, traffic)


@pytest.mark.parametrize("wiped", [None, 0])
def test_a_cluster_comes_back_by_itself_after_every_node_is_killed(start_cluster, wiped):
    broker = start_cluster(settings=QUICK)
    with Traffic(broker.bootstrap_servers) as traffic:
        for node in broker.nodes:
            node.pause()  # So that none outlives another long enough to act on it.
        for node in broker.nodes:
            node.kill()
        if wiped is not None:
            shutil.rmtree(broker.nodes[wiped].data_dir)
        for node in broker.nodes:
            node.restart()
        conclude(broker, traffic)


def test_too_few_replicas_give_an_error_and_never_an_acknowledgement(start_cluster):
    broker = start_cluster()
    survivor = broker.nodes[0]
    assert send_once(broker.bootstrap_servers, b"before") is None
    for node in broker.nodes[1:]:
        node.kill()
    wait_for_image(survivor.address, lambda seen: partitions(seen)[0].isr == (1,), "an ISR of one")
    assert send_once(survivor.address, b"refused") == "NOT_ENOUGH_REPLICAS"
    broker.nodes[1].restart()
    wait_for_image(survivor.address, lambda seen: len(partitions(seen)[0].isr) == 2, "an ISR of 2")
    assert send_once(survivor.address, b"after") is None
    assert [record.value for record in broker.records(TOPIC)] == [b"before", b"after"]


def test_the_last_replica_in_sync_is_not_trusted_with_an_empty_disk(start_cluster):
    broker = start_cluster(2)
    first, last = broker.nodes
    assert send_once(broker.bootstrap_servers, b"kept") is None
    first.stop()
    last.kill()
    shutil.rmtree(last.data_dir)
    last.restart()
    assert partitions(image_at(last.address))[0].leader == -1
    first.restart()
    wait_until_healthy(addresses(broker))
    assert [record.value for record in broker.records(TOPIC)] == [b"kept"]


def test_a_stale_replica_leads_only_when_an_operator_says_so(start_cluster):
    broker = start_cluster(2)
    stale, lost = broker.nodes
    assert send_once(broker.bootstrap_servers, b"shared") is None
    stale.stop()
    wait_for_image(lost.address, lambda seen: partitions(seen)[0].isr == (2,), "an ISR of one")
    assert send_once(lost.address, b"given up") is None
    lost.stop()
    stale.restart()
    assert "offline" in millweir("cluster", "describe", "-b", stale.address).stdout
    millweir("cluster", "elect", "--unclean", "-b", stale.address)
    lost.restart()
    wait_until_healthy(addresses(broker))
    assert [record.value for record in broker.records(TOPIC)] == [b"shared"]


def test_committed_offsets_outlive_each_node_in_turn(start_cluster):
    broker = start_cluster()
    settings = EAGER | {"bootstrap.servers": broker.bootstrap_servers, "group.id": "billing"}
    for offset, node in enumerate(broker.nodes, 10):
        writer = Consumer(settings)
        writer.commit(offsets=[TopicPartition(TOPIC, 0, offset)], asynchronous=False)
        writer.close()
        node.kill()
        reader = Consumer(settings)
        assert reader.committed([TopicPartition(TOPIC, 0)], 60)[0].offset == offset
        reader.close()
        node.restart()
        wait_until_healthy(addresses(broker))


def test_a_second_node_with_the_same_id_is_turned_away(start_cluster, tmp_path):
    metadata = f"sqlite:///{tmp_path / 'metadata.db'}"
    broker = start_cluster(2, metadata=metadata)
    before = image_at(broker.nodes[0].address).brokers
    for node in broker.nodes:
        twin = millweir(
            *("serve", "--data-dir", tmp_path / f"twin{node.id}", "--listen", "127.0.0.1:0"),
            *("--node-id", node.id, "--metadata", metadata),
            check=False,
        )
        assert f"node {node.id} is already running at {node.address}" in twin.stderr
    assert image_at(broker.nodes[0].address).brokers == before


@pytest.mark.soak
def test_no_healthy_node_is_fenced_while_every_core_is_busy(start_cluster):
    broker = start_cluster()
    before = image_at(broker.nodes[0].address)
    spin = "import time\nend = time.monotonic() + 30\nwhile time.monotonic() < end: pass"
    with Traffic(broker.bootstrap_servers, padding=10_000) as traffic:
        hogs = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(4 * os.cpu_count())]
        wait_until(lambda: all(hog.poll() is not None for hog in hogs), "the load to end", 120)
        traffic.verify(addresses(broker))
    after = image_at(broker.nodes[0].address)
    assert after.controller == before.controller
    assert partitions(after) == partitions(before)
