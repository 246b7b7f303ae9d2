"""What leaders upload: all that is committed, once, in few objects, whatever the store does."""

from collections import Counter

import pytest

from millweir.history.chain import Page
from millweir.protocol.errors import ErrorCode
from millweir.records.build import Record, build_batch
from millweir.server.node.history import context, pieces, service
from tests.system.simulation import requests
from tests.system.simulation.objects import FLIP_A_BIT, LATE, LOSE_REPLY
from tests.system.simulation.shelf import DELAY_MS, LAG_MS, TIERED, play


def test_every_replica_frees_its_disk_though_no_segment_is_full_and_clients_read_it_all():
    async def scene(stage, shelf):
        await stage.create(stage.cast, TIERED)
        await shelf.write(60)
        await shelf.until(lambda: all(stage.replica(each).log.size == 0 for each in stage.cast))
        assert shelf.values() == shelf.written == await stage.values()

    play(scene)


def test_a_topic_that_is_not_tiered_is_copied_within_the_lag_and_stays_on_disk():
    async def scene(stage, shelf):
        await stage.create(stage.cast, {"local.retention.ms": "1"})
        await shelf.write(3)
        await shelf.wait(LAG_MS + 200)
        assert shelf.values() == shelf.written
        await shelf.wait(1000)
        assert [stage.replica(each).log.start_offset for each in stage.cast] == [0, 0, 0]

    play(scene)


def test_records_that_are_not_committed_are_not_uploaded():
    async def scene(stage, shelf):
        await stage.create(stage.cast)
        await shelf.write(1)
        stage.separate(stage.cast)
        assert await stage.write(stage.cast[0], [b"alone" * 1000], acks=1) == ErrorCode.NONE
        await shelf.wait(2 * LAG_MS)
        assert shelf.values() == shelf.written
        stage.world.network.heal()

    play(scene)


def test_a_trickle_leaves_few_objects_and_an_idle_partition_costs_no_requests():
    async def scene(stage, shelf):
        await stage.create(stage.cast[:1], TIERED)
        sent, asked = [], []

        def count(host, verb, key):
            asked.extend([key] * key.startswith(shelf.folder.directory))
            sent.extend([key] * (verb == "put" and key.endswith(".piece")))

        shelf.objects.fault = count
        await shelf.write(40, size=10, pause_ms=LAG_MS)
        await shelf.until(lambda: stage.replica(stage.cast[0]).log.size == 0)
        await shelf.until(lambda: not shelf.orphans())
        assert len(sent) >= 30
        assert len(shelf.pieces()) <= 5
        assert shelf.values() == shelf.written
        asked.clear()
        await shelf.wait(10 * LAG_MS)
        assert asked == []

    play(scene, layout="ab")


def test_a_long_history_is_sealed_into_pages_which_retention_takes_apart():
    async def scene(stage, shelf):
        await stage.create(stage.cast[:1], TIERED)
        await shelf.write(200, size=300)
        await shelf.until(lambda: stage.replica(stage.cast[0]).log.size == 0)
        assert len(shelf.pieces()) == 200
        assert any(isinstance(each, Page) for each in shelf.manifest.chain)
        assert len(shelf.manifest.chain) < 90
        assert await stage.values() == shelf.written
        assert (
            await shelf.alter({"retention.bytes": str(sum(p.size for p in shelf.pieces()[90:]))})
            is None
        )
        await shelf.until(lambda: shelf.manifest.start == 90 and not shelf.orphans())
        assert shelf.values() == shelf.written[90:] == await stage.values()

    play(scene, layout="ab", settings={"remote.storage.piece.bytes": "400"})


@pytest.mark.parametrize("fault", [None, LOSE_REPLY, LATE])
@pytest.mark.parametrize("verb", ["put", "swap"])
def test_a_leader_that_dies_in_an_upload_leaves_no_gap_no_double_and_no_orphan(verb, fault):
    async def scene(stage, shelf):
        first = stage.cast[0]
        await stage.create(stage.cast, TIERED)
        await shelf.write(30)
        await shelf.until_stored()

        def kill(host, asked, key):
            if (host, asked) == (first.address, verb) and key.startswith("topics/"):
                stage.world.clock.call_soon(first.kill)
                return fault

        shelf.objects.fault = kill
        await shelf.write(1)
        await shelf.until(lambda: not first.running)
        shelf.objects.fault = lambda *_: None
        await shelf.write(30)
        first.start()
        await shelf.until_stored()
        await shelf.until(lambda: not shelf.orphans())
        assert shelf.values() == shelf.written == await stage.values()

    play(scene)


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(n, marks=pytest.mark.soak) for n in range(2, 40))]
)
def test_a_store_that_fails_loses_replies_and_acts_late_loses_nothing_as_leaders_change(seed):
    async def scene(stage, shelf):
        cast = stage.cast
        await stage.create(cast, TIERED)
        shelf.objects.failure_rate, shelf.objects.timeout_ms = 0.1, 300
        for turn in range(1, 7):
            await shelf.write(25, pause_ms=20)
            await stage.hand_over(cast[turn % 3 :] + cast[: turn % 3])
        shelf.objects.failure_rate = 0
        await shelf.until(lambda: all(stage.replica(each).log.size == 0 for each in cast))
        await shelf.until(lambda: not shelf.orphans())
        assert shelf.values() == await stage.values()
        assert list(dict.fromkeys(shelf.values())) == shelf.written

    play(scene, seed=seed)


def test_an_upload_that_the_store_damages_frees_no_disk():
    async def scene(stage, shelf):
        await stage.create(stage.cast, TIERED)
        shelf.objects.fault = lambda host, verb, key: FLIP_A_BIT if verb == "put" else None
        await shelf.write(30)
        await shelf.until(lambda: shelf.logged("is not what was just written"))
        assert shelf.end == 0
        assert [stage.replica(each).log.start_offset for each in stage.cast] == [0, 0, 0]
        shelf.objects.fault = lambda *_: None
        await shelf.until(lambda: shelf.end == 30 and not shelf.orphans())
        assert shelf.values() == shelf.written

    play(scene)


def test_a_batch_that_the_leaders_disk_damaged_is_repaired_before_it_is_uploaded():
    async def scene(stage, shelf):
        leader = stage.cast[0]
        await stage.create(stage.cast)
        shelf.objects.available = False
        await shelf.write(5)
        await shelf.wait(100)
        leader.disk.find(stage.replica(leader).log.active_segment.path()).data[-20] ^= 1
        stage.world.observer.watches_logs = False
        shelf.objects.available = True
        await shelf.until_stored()
        assert shelf.values() == shelf.written

    play(scene)


def test_while_the_bucket_is_away_writes_go_on_local_data_stays_and_each_node_says_so_once():
    async def scene(stage, shelf):
        leader = stage.cast[0]
        await stage.create(stage.cast, TIERED)
        await shelf.write(10)
        await shelf.until(lambda: all(stage.replica(each).log.size == 0 for each in stage.cast))
        shelf.objects.available, shelf.objects.timeout_ms = False, 50
        await shelf.write(50, pause_ms=60)
        figures = leader.node.history.figures(stage.replica(leader))
        assert figures.tiered_end == 10
        assert figures.unsent_bytes == stage.replica(leader).log.size > 5000
        assert figures.unsent_ms > 2500
        assert "did not answer" in figures.error
        assert [stage.replica(each).log.start_offset for each in stage.cast] == [10, 10, 10]
        assert len(shelf.logged("uploads wait")) == len(stage.world.machines)
        assert not shelf.logged("can't upload")

        leader.kill()
        leader.start()
        await shelf.until(lambda: leader.serving)
        shelf.objects.available = True
        await shelf.until(lambda: all(stage.replica(each).log.size == 0 for each in stage.cast))
        assert shelf.values() == shelf.written
        leader = stage.world.machine(stage.partition.leader)
        size = shelf.manifest.size
        assert leader.node.history.figures(stage.replica(leader)) == (60, 60, size, 0, 0, None)

    play(scene)


def test_an_unclean_election_cuts_the_bucket_back_to_the_new_leaders_log():
    async def scene(stage, shelf):
        first, second = stage.cast[:2]
        await stage.create([first, second], {"unclean.leader.election.enable": "true"})
        await shelf.write(3)
        await stage.replica(second).log.flush()
        second.kill()
        await shelf.write(4)
        await shelf.until_stored()
        first.kill()
        stage.world.observer.watches_logs = False
        second.start()
        del shelf.written[3:]
        await shelf.write(6, size=7)
        await shelf.until(lambda: shelf.end == 9 and not shelf.orphans())
        assert shelf.values() == shelf.written
        first.start()

    play(scene)


def test_the_sweep_leaves_what_is_not_ours_and_what_a_later_writer_made():
    async def scene(stage, shelf):
        await stage.create(stage.cast)
        await shelf.write(3)
        await shelf.until_stored()
        name = "0" * 20 + "-g{}-e{}-0123456789abcdef.piece"
        kept = {"notes.txt", name.format(1, 0), name.format(0, 99), "old/" + name.format(0, 0)}
        for each in [*kept, name.format(0, 0)]:
            shelf.objects.bucket.put(shelf.folder.key(each), b"?")
        await stage.hand_over(stage.cast[::-1])
        await shelf.until(
            lambda: not shelf.objects.bucket.stat(shelf.folder.key(name.format(0, 0)))
        )
        await shelf.wait(2 * DELAY_MS)
        assert all(shelf.objects.bucket.stat(shelf.folder.key(each)) for each in kept)

    play(scene)


def test_many_partitions_take_turns_within_the_limits_on_rounds_and_memory(monkeypatch):
    monkeypatch.setattr(service, "MAX_ROUNDS_AT_ONCE", 6)
    monkeypatch.setattr(context, "MAX_UPLOAD_BYTES", 5000)

    async def scene(stage, shelf):
        node, running, peaks = stage.controller.node, Counter(), Counter()
        await requests.create_topic(stage.client, "wide", 40)
        await shelf.until(lambda: sum(each.is_leader for each in node.replicas) == 40)
        run = node.history.store.run

        def counted(job, gently=False):
            running["jobs"] += 1
            peaks["jobs"] = max(peaks["jobs"], running["jobs"])
            pending = run(job, gently=gently)
            pending.then(lambda _: running.subtract(["jobs"]))
            return pending

        def build(run, *rest, build=pieces.build):
            running["bytes"] += len(run.data)
            peaks["bytes"] = max(peaks["bytes"], running["bytes"])
            return build(run, *rest)

        def store(draft, folder, store=pieces.Draft.store):
            running["bytes"] -= len(draft.data)
            store(draft, folder)

        node.history.store.run = counted
        monkeypatch.setattr(pieces, "build", build)
        monkeypatch.setattr(pieces.Draft, "store", store)
        for replica in node.replicas:
            for _ in range(3):
                replica.append(build_batch([Record(None, b"x" * 1500)], timestamp=shelf.now_ms))
        await shelf.until(lambda: all(node.history.stored_end(each) == 3 for each in node.replicas))
        assert 3000 < peaks["bytes"] <= 5000
        assert 3 <= peaks["jobs"] <= 6 + 3 + 6  # the rounds, their puts, and the node's own

    play(scene, layout="a")
