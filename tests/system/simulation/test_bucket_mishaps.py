"""A bucket that is taken over, emptied, put back or not the same for all: noticed, and no loss."""

import pytest
from msgspec.structs import replace

from millweir.history.owner import OWNER_KEY, decode_owner, encode_owner
from millweir.history.point import read_point
from tests.system.simulation.objects import SimObjects
from tests.system.simulation.shelf import DELAY_MS, LAG_MS, TIERED, play


def backed_up(shelf):
    found = read_point(shelf.objects.bucket)
    return found and found[0].reach(shelf.folder.topic_id, 0).end


def on_disk(stage):
    return {stage.replica(each).log.start_offset for each in stage.cast}


@pytest.mark.parametrize("marked", ["cluster.json", "manifest"])
def test_a_survivor_of_a_restore_changes_nothing_more_there_and_keeps_its_local_data(marked):
    async def scene(stage, shelf):
        bucket = shelf.objects.bucket
        await stage.create(stage.cast, TIERED)
        await shelf.write(20)
        await shelf.until(lambda: on_disk(stage) == {20})
        if marked == "manifest":
            manifest, version = shelf.folder.manifest()
            shelf.folder.swap(replace(manifest, generation=1, leader_epoch=0), version)
        else:
            owner = decode_owner(bucket.get(OWNER_KEY).data)
            bucket.put(OWNER_KEY, encode_owner(replace(owner, generation=1)))
            await shelf.wait(LAG_MS + 100)
        manifest = shelf.manifest
        await shelf.write(20)
        await shelf.until(lambda: all(each.node.history.tenancy.is_fenced for each in stage.cast))
        before = {key: each for key, each in bucket.objects.items() if key.startswith("topics/")}
        await shelf.write(20)
        await shelf.delete_before(10)
        await shelf.wait(3 * DELAY_MS)
        assert {k: each for k, each in bucket.objects.items() if k.startswith("topics/")} == before
        assert shelf.manifest == manifest
        assert on_disk(stage) == {20}
        assert shelf.logged("a restored cluster has taken over")

    play(scene)


def test_an_emptied_bucket_is_filled_again_from_the_disks_though_the_partition_is_idle():
    async def scene(stage, shelf):
        await stage.create(stage.cast)
        await shelf.write(30)
        await shelf.wait(3 * DELAY_MS)
        shelf.objects.bucket.objects.clear()
        await shelf.until_stored()
        assert shelf.values() == shelf.written
        assert shelf.logged("was emptied or replaced")

    play(scene)


@pytest.mark.parametrize("way_out", ["put it back", "delete the records"])
def test_history_that_only_an_emptied_bucket_had_is_reported_and_no_more_leaves_the_disks(way_out):
    async def scene(stage, shelf):
        leader, objects = stage.cast[0], shelf.objects.bucket.objects
        await stage.create(stage.cast, TIERED)
        await shelf.write(20)
        await shelf.until(lambda: on_disk(stage) == {20} and not shelf.orphans())
        saved = dict(objects)
        objects.clear()
        await shelf.write(20)
        await shelf.wait(2000)
        assert len(shelf.logged("offsets 0 to 19 of scene-0 were only in the bucket")) == 1
        assert "offsets 0 to 19" in leader.node.history.figures(stage.replica(leader)).error
        assert on_disk(stage) == {20}
        if way_out == "put it back":
            objects.update(saved)
        else:
            await shelf.delete_before(20)
            del shelf.written[:20]
        await shelf.until(lambda: on_disk(stage) == {40})
        assert await stage.values() == shelf.written

    play(scene)


def test_a_manifest_that_was_put_back_is_mended_from_the_disks():
    async def scene(stage, shelf):
        await stage.create(stage.cast)
        await shelf.write(3)
        await shelf.until_stored()
        old = shelf.objects.bucket.get(shelf.folder.key("manifest")).data
        gone = shelf.pieces()[-1].name
        await shelf.write(3)
        await shelf.until(lambda: gone not in shelf.names())
        shelf.objects.bucket.put(shelf.folder.key("manifest"), old)
        await shelf.write(3)
        await shelf.until(lambda: shelf.end == 9 and not shelf.orphans())
        assert shelf.values() == shelf.written
        assert shelf.logged("put back to an older one")

    play(scene)


@pytest.mark.parametrize("kind", [".piece", ".page"])
def test_the_sweep_uploads_again_an_object_that_someone_removed(kind):
    async def scene(stage, shelf):
        await stage.create(stage.cast[:2])
        await shelf.write(90, size=300)
        await shelf.until(lambda: shelf.end == 90 and not shelf.orphans())
        names = sorted(each for each in shelf.names() if each.endswith(kind))
        shelf.objects.bucket.delete([shelf.folder.key(names[len(names) // 2])])
        await stage.hand_over(stage.cast[1::-1])
        await shelf.until(lambda: shelf.logged("uploading it again"))
        await shelf.wait(2000)
        assert shelf.values() == shelf.written

    play(scene, layout="abc", settings={"remote.storage.piece.bytes": "400"})


def test_the_history_stays_in_the_bucket_when_the_only_replica_loses_its_disk():
    async def scene(stage, shelf):
        machine = stage.cast[0]
        await stage.create([machine], TIERED)
        await shelf.write(20)
        await shelf.until_stored()
        stage.world.observer.watches_logs = False
        machine.kill()
        for name in machine.disk.names(""):
            machine.disk.remove(name)
        machine.start()
        kept = list(shelf.written)
        await shelf.write(30)
        await shelf.wait(3 * DELAY_MS)
        assert shelf.values() == kept
        assert len(shelf.logged("its leader has lost them all")) == 1
        assert stage.replica(machine).log.start_offset == 0

        shelf.objects.bucket.delete([shelf.folder.key("manifest")])
        await shelf.until(lambda: shelf.end == 30 and not shelf.orphans())
        assert shelf.values() == shelf.written[20:]

    play(scene, layout="ab")


def test_nothing_is_uploaded_or_dropped_while_a_node_has_no_url():
    async def scene(stage, shelf):
        settings, odd = stage.world.settings, stage.cast[2]
        await stage.create(stage.cast[:2], TIERED)
        url = settings.pop("remote.storage.url")
        odd.kill()
        odd.start()
        await shelf.until(lambda: shelf.logged(f"unset on node {odd.id}"))
        await shelf.write(30)
        await shelf.wait(3 * LAG_MS)
        assert shelf.end == 0
        settings["remote.storage.url"] = url
        odd.kill()
        odd.start()
        await shelf.until(lambda: stage.replica(stage.cast[0]).log.start_offset == 30)

    play(scene)


def test_a_partition_that_lost_its_only_disk_does_not_empty_the_backup():
    async def scene(stage, shelf):
        machine = stage.cast[0]
        await stage.create([machine])
        await shelf.write(20)
        await shelf.until(lambda: backed_up(shelf) == 20)
        stage.world.observer.watches_logs = False
        machine.kill()
        for name in machine.disk.names(""):
            machine.disk.remove(name)
        machine.start()
        await stage.until_leads(machine)
        await shelf.wait(5 * LAG_MS)
        assert backed_up(shelf) == 20

        shelf.objects.bucket.delete([shelf.folder.key("manifest")])
        await shelf.until(lambda: backed_up(shelf) == 0)

    play(scene, layout="ab")


def test_a_node_whose_url_leads_to_another_store_says_so_and_drops_nothing():
    async def scene(stage, shelf):
        odd, shared = stage.cast[0], stage.world.objects
        own = SimObjects(stage.world.clock, stage.world.random_for("own store"))
        odd.kill()
        stage.world.objects = own
        odd.start()
        await stage.until(lambda: odd.serving)
        stage.world.objects = shared
        await stage.create([odd], TIERED)
        await shelf.wait(LAG_MS)
        await shelf.write(20)
        await shelf.wait(5 * LAG_MS)
        assert stage.replica(odd).log.start_offset == 0
        assert shelf.logged("and the controller find different objects")
        odd.kill()
        odd.start()
        await shelf.until(lambda: backed_up(shelf) == 20)

    play(scene, layout="ab")


@pytest.mark.parametrize("interim_writes", [0, 2, 30])
def test_history_that_two_unclean_elections_lost_is_skipped_and_the_rest_is_served(interim_writes):
    async def scene(stage, shelf):
        first, second = stage.cast[:2]
        await stage.create([first, second], TIERED | {"unclean.leader.election.enable": "true"})
        await shelf.write(3)
        await stage.replica(second).log.flush()
        second.kill()
        await shelf.write(17)
        await shelf.until(lambda: stage.replica(first).log.start_offset == 20)
        await stage.replica(first).log.flush()
        first.kill()
        stage.world.observer.watches_logs = False
        second.start()
        await shelf.until(lambda: shelf.end == 3)
        await shelf.write(interim_writes)
        await shelf.until_stored()
        second.kill()
        first.start()
        await stage.until_leads(first)
        # The interim leader's records stay only if they reach the local log.
        shelf.written[3:] = shelf.written[20:37] if interim_writes >= 17 else []
        await shelf.write(4, size=7)
        second.start()
        await shelf.until(lambda: len(stage.partition.isr) == 2 and shelf.end == 24)
        assert await stage.values() == shelf.values() == shelf.written
        await stage.hand_over([second, first])
        assert await stage.values() == shelf.written

    play(scene)
