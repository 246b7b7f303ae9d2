"""Sequences of faults that once broke an invariant, or that are too rare to leave to the seeds."""

import pytest

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.metadata import MetadataRequest, MetadataRequestTopic
from millweir.server.node.cluster.suspected_nodes import LINGER_MS, MAX_WAIT_MS
from millweir.server.tasks import sleep
from tests.system.simulation import requests
from tests.system.simulation.stage import TOPIC, play

NONE = ErrorCode.NONE


async def diverge(stage, replicas):
    """The first two replicas each get a record that no other has. The second then leads."""
    first, second, *others = replicas
    await stage.create(replicas)
    assert await stage.write(first, [b"shared"]) == NONE
    stage.separate(replicas)
    assert await stage.write(first, [b"first's", b"first's too"], acks=1) == NONE
    await stage.hand_over([second, first, *others])
    assert await stage.write(second, [b"second's"], acks=1) == NONE


@pytest.mark.parametrize("count", [2, 3])
def test_a_later_epoch_that_was_never_committed_does_not_win_after_all_are_killed(count):
    async def scene(stage):
        replicas = stage.cast[:count]
        first, second = replicas[:2]
        await diverge(stage, replicas)
        second.kill()
        await stage.until_leads(first)
        stage.world.network.heal()
        await stage.until(lambda: stage.replica(first).high_watermark == 3)
        for machine in replicas:
            machine.kill()
        for machine in replicas:
            machine.start()
        assert await stage.values() == [b"shared", b"first's", b"first's too"]

    play(scene)


def test_a_node_whose_fsync_fails_in_a_truncation_stops():
    async def scene(stage):
        first = stage.cast[0]
        await diverge(stage, stage.cast)
        await stage.replica(first).log.flush()
        process, first.disk.fail_syncs = first.process, True
        stage.world.network.heal()
        await stage.until(lambda: not process.alive)
        first.disk.fail_syncs = False
        await stage.until(lambda: stage.world.observer.unsettled() is None)
        assert await stage.values() == [b"shared", b"second's"]

    play(scene)


def test_with_too_few_replicas_a_producer_gets_an_error_and_nothing_is_written():
    async def scene(stage):
        leader, *followers = stage.cast
        await stage.create(stage.cast)
        for machine in followers:
            machine.kill()
        await stage.until(lambda: stage.replica(leader).state.isr == (leader.id,))
        assert await stage.write(leader, [b"refused"]) == ErrorCode.NOT_ENOUGH_REPLICAS
        for machine in followers:
            machine.start()
        assert await stage.values() == []

    play(scene)


def test_the_last_replica_standing_does_not_lead_with_an_empty_disk():
    async def scene(stage):
        last, *others = stage.cast
        await stage.create(stage.cast)
        assert await stage.write(last, [b"kept"]) == NONE
        for machine in others:
            machine.kill()
        await stage.until(lambda: stage.partition.isr == (last.id,))
        await stage.world.faults.wipe(last, 10)
        await stage.until(lambda: stage.world.observer.has_joined(last))
        assert stage.partition.leader == -1
        for machine in others:
            machine.start()
        assert await stage.values() == [b"kept"]

    play(scene)


def test_leaders_serve_while_the_store_is_away():
    async def scene(stage):
        await stage.create(stage.cast)
        stage.world.store.available = False
        began = stage.world.clock.now
        while stage.world.clock.now < began + 10_000:
            assert await stage.write(stage.cast[0], [b"served"]) == NONE
            await stage.client.rest(1000)
        stage.world.store.available = True

    play(scene)


def test_a_power_loss_just_after_the_isr_shrinks_to_one_host_loses_nothing():
    async def scene(stage):
        alone, other = stage.cast[:2]
        await stage.create([alone, other])
        assert await stage.write(alone, [b"first"]) == NONE
        await stage.replica(alone).log.flush()
        alone.disk.max_job_delay_ms = 10_000
        assert await stage.write(alone, [b"on two hosts, and on no platter"]) == NONE
        other.kill()
        await stage.until(lambda: stage.partition.isr == (alone.id,))
        alone.disk.max_job_delay_ms = 4
        await stage.world.faults.power_loss(alone, 10)
        await stage.until(lambda: stage.world.observer.has_joined(alone))
        other.start()
        assert len(await stage.values()) == 2

    for seed in range(4):
        play(scene, seed=seed)


@pytest.mark.parametrize(("store_ms", "hears_of_successor"), [(100, True), (400, False)])
def test_who_leads_is_answered_after_the_election_unless_that_is_slow(store_ms, hears_of_successor):
    async def scene(stage):
        world, (leader, follower, _) = stage.world, stage.cast
        await stage.create(stage.cast)
        assert await stage.write(leader, [b"copied"]) == NONE
        killed_at = world.clock.now
        usual_ms, world.store.delay_ms = world.store.delay_ms, (store_ms, store_ms)
        leader.kill()
        await sleep(world.clock, 30)
        response = await stage.client.send(follower.id, MetadataRequest(None), 12)
        named = response.topics[0].partitions[0].leader_id
        assert named == (follower.id if hears_of_successor else leader.id)
        assert world.clock.now - killed_at < MAX_WAIT_MS + 50
        world.store.delay_ms = usual_ms
        leader.start()

    play(scene)


@pytest.mark.parametrize("others_reach_the_store_at_first", [True, False])
def test_a_controller_that_is_cut_off_from_the_nodes_gives_way(others_reach_the_store_at_first):
    """It still has the store and the clients, so it could fence everyone and mislead for ever."""

    async def scene(stage):
        world, alone, (leader, other) = stage.world, stage.controller, stage.cast
        await stage.create([leader, other, alone])
        for machine in stage.cast:
            stage.separate([alone, machine])
        if not others_reach_the_store_at_first:
            world.store.unreachable_from.update(machine.address for machine in stage.cast)
            await stage.until_leads(alone)
            world.store.unreachable_from.clear()
        await stage.until(lambda: alone.node.image.brokers[alone.id].fenced)
        await stage.until(lambda: set(stage.partition.isr) == {leader.id, other.id})
        assert (stage.partition.leader_epoch == 0) == others_reach_the_store_at_first
        world.network.heal()

    play(scene, layout="abc")


def test_a_dead_leader_leaves_the_list_of_brokers_a_moment_after_its_partitions():
    async def scene(stage):
        leader, follower, _ = stage.cast

        async def is_listed(*topics):
            request = MetadataRequest([MetadataRequestTopic(name=name) for name in topics])
            response = await stage.client.send(follower.id, request, 12)
            return leader.id in [broker.node_id for broker in response.brokers]

        await stage.create(stage.cast)
        assert await stage.write(leader, [b"copied"]) == NONE
        leader.kill()
        await stage.until_leads(follower)
        assert await is_listed(TOPIC)
        assert not await is_listed()
        await sleep(stage.world.clock, LINGER_MS)
        assert not await is_listed(TOPIC)
        leader.start()

    play(scene)


def test_a_controller_that_was_replaced_unawares_finds_out_with_nothing_to_decide():
    async def scene(stage):
        world, old, usurper = stage.world, stage.controller, stage.cast[0]
        stage.separate([old, usurper])
        await stage.until(lambda: old.node.image.brokers[usurper.id].fenced)
        world.store.unreachable_from.add(old.address)
        await stage.until(lambda: world.observer.image.controller_id == usurper.id)
        world.store.unreachable_from.clear()
        await stage.until(lambda: not old.node.membership.is_controller)
        world.network.heal()

    play(scene, layout="abc")


def test_the_replica_on_the_other_host_is_waited_for_when_the_isrs_host_loses_power():
    async def scene(stage):
        first, second, apart = stage.world.machines
        await stage.create([first, second, apart])
        assert await stage.write(first, [b"first"]) == NONE
        for machine in (first, second):
            await stage.replica(machine).log.flush()
            machine.disk.max_job_delay_ms = 10_000
        assert await stage.write(first, [b"on two hosts, and on no platter"]) == NONE
        apart.kill()
        await stage.until(lambda: apart.id not in stage.partition.isr)
        for machine in (first, second):
            machine.disk.max_job_delay_ms = 4
        await stage.world.faults.power_loss(first, 10)
        await stage.until(lambda: all(map(stage.world.observer.has_joined, (first, second))))
        await sleep(stage.world.clock, 1000)
        apart.start()
        assert len(await stage.values()) == 2

    for seed in range(6):
        play(scene, layout="aab", seed=seed)


def test_on_one_host_a_record_that_was_read_is_on_two_platters_whatever_its_acks():
    async def scene(stage):
        leader, follower = stage.world.machines
        await stage.create([leader, follower])
        assert await stage.write(leader, [b"first"]) == NONE
        leader.disk.max_job_delay_ms = 1000
        assert await stage.write(leader, [b"second"], acks=1) == NONE
        await stage.until(lambda: stage.replica(leader).high_watermark == 2)
        assert [stage.replica(each).log.flushed_offset for each in (leader, follower)] == [2, 2]
        leader.disk.max_job_delay_ms = 4

    play(scene, layout="aa")


def test_a_node_learns_from_a_snapshot_that_its_replica_has_moved_away(monkeypatch):
    async def scene(stage):
        stays, leaves, *_ = stage.cast
        await stage.create([stays, leaves])
        await stage.write(stays, [b"a"])
        node = leaves.node
        with monkeypatch.context() as patch:
            patch.setattr(node, "on_image", lambda changes: None)
            await requests.reassign(stage.client, TOPIC, 0, [stays.id])
            await stage.until(
                lambda: node.image.topics[TOPIC].partitions[0].replicas == (stays.id,)
            )
            changes = node.image.everything()
        node.on_image(changes)
        assert node.replicas.get(TOPIC, 0) is None
        assert await stage.values() == [b"a"]

    play(scene)
