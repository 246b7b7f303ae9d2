"""Retention, DeleteRecords, compaction and the deletion of topics reach the bucket."""

import pytest

from millweir.history.chain import Page
from millweir.protocol.messages.delete_topics import DeleteTopicsRequest
from millweir.records.build import Record, build_batch
from tests.system.simulation import requests
from tests.system.simulation.shelf import DELAY_MS, LAG_MS, TIERED, play
from tests.system.simulation.stage import TOPIC


async def tiered_away(stage, shelf, configs=None, count=60):
    await stage.create(stage.cast, TIERED | (configs or {}))
    await shelf.write(count)
    await shelf.until(lambda: all(stage.replica(each).log.size == 0 for each in stage.cast))


def starts(stage):
    return {stage.replica(each).start_offset for each in stage.cast}


def test_records_are_deleted_up_to_the_middle_of_a_page():
    async def scene(stage, shelf):
        await stage.create(stage.cast[:1], TIERED)
        await shelf.write(80, size=300)
        await shelf.until_stored()
        start = next(each for each in shelf.manifest.chain if isinstance(each, Page)).first + 5
        await shelf.delete_before(start)
        await shelf.until(lambda: shelf.manifest.start == start and not shelf.orphans())
        assert shelf.values() == shelf.written[start:] == await stage.values()

    play(scene, layout="ab", settings={"remote.storage.piece.bytes": "400"})


def test_records_leave_the_bucket_when_they_have_been_there_for_retention_ms():
    async def scene(stage, shelf):
        await tiered_away(stage, shelf, {"retention.ms": "3000"})
        assert shelf.values() == shelf.written
        await shelf.wait(1500)
        await shelf.write(20)
        await shelf.until(lambda: starts(stage) == {60} and shelf.manifest.start == 60)
        assert shelf.values() == shelf.written[60:] == await stage.values()
        await shelf.until(lambda: shelf.names() == {"manifest"})
        assert starts(stage) == {80}

    play(scene)


@pytest.mark.parametrize(("basis", "kept"), [("arrival", 30), ("timestamp", 0)])
def test_a_backfill_of_old_timestamps_ages_by_the_topics_retention_basis(basis, kept):
    async def scene(stage, shelf):
        await stage.create(stage.cast, TIERED | {"retention.ms": "-1", "retention.basis": basis})
        for _ in range(30):
            await shelf.append(build_batch([Record(None, b"old" * 40)], timestamp=1000))
        await shelf.until(lambda: all(stage.replica(each).log.size == 0 for each in stage.cast))
        assert await shelf.alter({"retention.ms": "3600000"}) is None
        await shelf.wait(1000)
        assert len(shelf.values()) == kept == len(await stage.values())

    play(scene)


def test_retention_bytes_count_the_bucket_and_local_retention_bytes_the_disk():
    async def scene(stage, shelf):
        limits = {"retention.bytes": "12000", "local.retention.bytes": "2000"}
        await stage.create(stage.cast, {"remote.storage.enable": "true"} | limits)
        await shelf.write(150, pause_ms=20)
        await shelf.wait(1500)
        assert 12000 <= shelf.manifest.size < 12000 + 2048
        assert all(2000 <= stage.replica(each).log.size < 6000 for each in stage.cast)
        assert shelf.values() == shelf.written[shelf.manifest.start :] == await stage.values()

    play(scene)


def test_the_copy_of_a_topic_that_is_not_tiered_follows_its_retention():
    async def scene(stage, shelf):
        await stage.create(stage.cast, {"retention.bytes": "4000", "segment.bytes": "1024"})
        await shelf.write(100, pause_ms=10)
        await shelf.wait(1000)
        await shelf.until(lambda: not shelf.orphans())
        assert shelf.manifest.start > 60
        assert shelf.values() == await stage.values()

    play(scene)


def test_records_deleted_while_the_bucket_is_away_stay_deleted_through_a_restart_of_all():
    async def scene(stage, shelf):
        await tiered_away(stage, shelf)
        shelf.objects.available, shelf.objects.timeout_ms = False, 50
        await shelf.delete_before(35)
        for machine in stage.cast:
            machine.kill()
        for machine in stage.cast:
            machine.start()
        assert (await requests.offset_at(stage.client, TOPIC, 0, requests.EARLIEST))[0] == 35
        shelf.objects.available = True
        await shelf.until(lambda: shelf.manifest.start == 35 and not shelf.orphans())
        assert shelf.pieces()[0].first > 0
        assert shelf.values() == shelf.written[35:] == await stage.values()

    play(scene)


def test_a_topic_that_is_deleted_while_its_nodes_are_down_leaves_the_bucket_after_the_delay():
    async def scene(stage, shelf):
        await tiered_away(stage, shelf)
        shelf.objects.bucket.put(shelf.folder.key("notes.txt"), b"not ours")
        before = shelf.names()
        for machine in stage.cast[:2]:
            machine.kill()
        request = DeleteTopicsRequest(topic_names=[TOPIC], timeout_ms=1000)
        await stage.client.send(stage.controller.id, request, 5)
        await shelf.until(lambda: shelf.manifest.is_deleted)
        assert {each.name for each in shelf.pieces()} <= before & shelf.names()
        await shelf.until(lambda: shelf.names() == {"notes.txt"})
        for machine in stage.cast[:2]:
            machine.start()

    play(scene)


def test_tiering_is_turned_on_for_a_topic_with_records_and_off_again_without_loss():
    async def scene(stage, shelf):
        await stage.create(stage.cast)
        await shelf.write(30)
        await shelf.until_stored()
        assert await shelf.alter(TIERED) is None
        await shelf.until(lambda: all(stage.replica(each).log.size == 0 for each in stage.cast))
        assert await shelf.alter({"remote.storage.enable": "false"}) is None
        await shelf.write(30)
        await shelf.wait(1500)
        assert {stage.replica(each).log.start_offset for each in stage.cast} == {30}
        assert await stage.values() == shelf.written

        assert await shelf.alter({"remote.log.delete.on.disable": "true"}) is None
        await shelf.until(lambda: starts(stage) == {30} and shelf.manifest.start == 30)
        assert await stage.values() == shelf.written[30:] == shelf.values()

    play(scene)


def test_a_topic_that_opts_out_loses_its_copy_and_gets_a_new_one_when_it_opts_in():
    async def scene(stage, shelf):
        await stage.create(stage.cast)
        await shelf.write(30)
        await shelf.until_stored()
        assert await shelf.alter({"remote.log.copy.disable": "true"}) is None
        await shelf.write(30)
        await shelf.until(lambda: shelf.names() == {"manifest"})
        assert await shelf.alter({"remote.log.copy.disable": "false"}) is None
        await shelf.until_stored()
        assert shelf.values() == shelf.written

    play(scene)


def test_a_tiered_topic_that_stops_copying_keeps_its_history_and_its_new_records():
    async def scene(stage, shelf):
        await tiered_away(stage, shelf, count=30)
        assert await shelf.alter({"remote.log.copy.disable": "true"}) is None
        await shelf.write(30)
        await shelf.wait(2 * (LAG_MS + DELAY_MS))
        assert shelf.end == 30
        assert await stage.values() == shelf.written

    play(scene)


@pytest.mark.parametrize("stops_copying", ["true", "false"])
def test_giving_up_the_history_moves_the_start_at_once_and_raises_no_alarm(stops_copying, caplog):
    async def scene(stage, shelf):
        await tiered_away(stage, shelf, count=30)
        changes = {
            "remote.storage.enable": "false",
            "remote.log.delete.on.disable": "true",
            "remote.log.copy.disable": stops_copying,
        }
        assert await shelf.alter(changes) is None
        await shelf.wait(LAG_MS)
        assert starts(stage) == {30}
        await shelf.until(lambda: shelf.names() == {"manifest"})

    play(scene, settings={"log.retention.check.interval.ms": str(5 * LAG_MS)})
    assert "only in the bucket" not in caplog.text


COMPACTED = TIERED | {
    "cleanup.policy": "compact",
    "segment.bytes": "1024",
    "delete.retention.ms": "100",
    "min.cleanable.dirty.ratio": "0.01",
    "max.compaction.lag.ms": "300",
}
CLEANER = {"log.cleaner.backoff.ms": "100"}


async def put(shelf, key, value):
    await shelf.append(build_batch([Record(key, value)], timestamp=shelf.now_ms))


@pytest.mark.parametrize("replicas", [1, 3])
def test_compaction_reaches_the_bucket_and_the_disks_keep_the_whole_log(replicas):
    async def scene(stage, shelf):
        await stage.create(stage.cast[:replicas], COMPACTED)
        for number in range(90):
            await put(shelf, b"key %d" % (number % 3), b"value %d" % number)
        await put(shelf, b"key 0", None)
        await shelf.until_stored()
        await shelf.until(lambda: len(shelf.records()) == 2 and not shelf.orphans())
        assert shelf.values() == [b"value 88", b"value 89"]
        assert not any(b"key 0" in data for data, _ in shelf.objects.bucket.objects.values())
        assert stage.replica(stage.cast[0]).log.start_offset == 0

    play(scene, settings=CLEANER)


def test_a_tombstone_stays_until_the_bucket_has_dropped_what_it_deletes():
    async def scene(stage, shelf):
        await stage.create(stage.cast, COMPACTED)
        await put(shelf, b"doomed", b"value")
        await put(shelf, b"doomed", None)
        await put(shelf, b"other", b"value")

        def refuse_replacements(host, verb, key):
            is_first_piece = verb == "put" and key.startswith(shelf.folder.key("0" * 20))
            return "fail" if is_first_piece and shelf.end == 3 else None

        shelf.objects.fault = refuse_replacements
        await shelf.wait(5000)
        assert shelf.values() == [b"value", None, b"value"]
        assert await stage.values() == [None, b"value"]
        shelf.objects.fault = lambda *_: None
        await shelf.until(lambda: shelf.values() == [b"value"])

    play(scene, settings=CLEANER | {"remote.storage.max.lag.ms": "100"})
