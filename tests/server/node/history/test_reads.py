"""Clients read what is only in the bucket as they read the rest. On the simulator."""

from collections import Counter
from functools import partial

import pytest

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages import fetch, offset_for_leader_epoch
from millweir.protocol.messages.api_versions import ApiVersionsRequest
from millweir.protocol.messages.delete_records import (
    DeleteRecordsPartition,
    DeleteRecordsRequest,
    DeleteRecordsTopic,
)
from millweir.records.build import Record, build_batch, build_marker
from millweir.records.lost import NOTICE_SOFTWARE, notice
from millweir.server.log.log import Past
from millweir.server.node.fetch import list_offsets
from millweir.server.replica.replica import Replica
from millweir.server.tasks import Every, Steps, sleep, spawn
from tests.support.tiered_stage import (
    TIERED,
    fetch_once,
    fill,
    list_offset,
    play_tiered,
    tiered_topic,
    until_off_disk,
    values,
)
from tests.support.wire import values_in
from tests.system.simulation import requests
from tests.system.simulation.client import Client
from tests.system.simulation.objects import FAIL, FLIP_A_BIT
from tests.system.simulation.stage import TOPIC

STORAGE_ERROR = ErrorCode.KAFKA_STORAGE_ERROR
EARLIEST, NEWEST, EARLIEST_LOCAL, LATEST_TIERED, EARLIEST_PENDING = -2, -3, -4, -5, -6


def alone(scene, settings=None):
    play_tiered(lambda stage: scene(stage, stage.controller), "a", settings)


def piece_keys(stage):
    topic_id = stage.world.observer.image.topics[TOPIC].id.hex()
    keys = sorted(stage.world.objects.bucket.objects)
    return [key for key in keys if topic_id in key and key.endswith(".piece")]


async def read_from(client, offset, end, max_bytes):
    found = []
    while offset < end:
        result = await requests.fetch_from(
            client, TOPIC, 0, offset, max_bytes=max_bytes, wait_ms=100
        )
        assert not result.error_code
        records, offset = requests.records_of(result, offset)
        found += [record.value for record in records if record.offset < end]
    return found


async def delete_before(stage, node, offset):
    topics = [DeleteRecordsTopic(TOPIC, [DeleteRecordsPartition(0, offset)])]
    reply = await stage.client.send(node.id, DeleteRecordsRequest(topics, 1000), 2)
    assert reply.topics[0].partitions[0].low_watermark == offset


def test_a_consumer_reads_from_any_offset_in_fetches_of_any_size():
    async def scene(stage, node):
        await tiered_topic(stage, [node])
        for offset, max_bytes in (0, 1 << 20), (3, 1), (17, 500):
            assert await read_from(stage.client, offset, 60, max_bytes) == values(offset, 60)

    alone(scene)


def test_a_search_that_began_before_a_new_leader_caught_up_never_says_there_is_nothing(monkeypatch):
    async def catch_up_meanwhile(disk, replica, timestamp, limit):
        monkeypatch.undo()

    async def scene(stage, node):
        await tiered_topic(stage, [node], time_of=lambda offset: 1000)
        monkeypatch.setattr(Replica, "high_watermark_is_current", False)
        monkeypatch.setattr(list_offsets, "offset_for_timestamp", catch_up_meanwhile)
        assert (await list_offset(stage, node, 1000)).error_code == ErrorCode.OFFSET_NOT_AVAILABLE
        assert (await list_offset(stage, node, 1000)).offset == 0

    alone(scene)


def test_offsets_are_found_by_time_though_timestamps_go_back_and_forth():
    times = {offset: 1000 + offset * 37 % 101 for offset in range(0, 100, 2)}

    async def scene(stage, node):
        await tiered_topic(stage, [node], 100, time_of=times.get)
        for start in 0, 31:
            await delete_before(stage, node, start)
            kept = {offset: times[offset - offset % 2] for offset in range(start, 100)}
            for when in range(995, 1110, 7):
                first = next((offset for offset, time in kept.items() if time >= when), -1)
                assert (await list_offset(stage, node, when)).offset == first
            newest = await list_offset(stage, node, NEWEST)
            assert (newest.offset, newest.timestamp) == max(kept.items(), key=lambda it: it[1])

    alone(scene)


def test_the_special_times_show_what_is_local_and_what_is_tiered():
    async def scene(stage, node):
        async def offsets():
            times = (EARLIEST, EARLIEST_LOCAL, LATEST_TIERED, EARLIEST_PENDING)
            return [(await list_offset(stage, node, when)).offset for when in times]

        await stage.create([node], TIERED)
        assert await offsets() == [0, 0, -1, 0]
        await fill(stage, 0, 60)
        await sleep(stage.world.clock, 3000)
        local_start = stage.replica(node).log.start_offset
        assert local_start > 0
        assert await offsets() == [0, local_start, 59, 60]

    alone(scene)


def test_read_committed_hides_a_transaction_that_was_aborted_many_pieces_later():
    async def scene(stage, node):
        await stage.create([node], TIERED)
        replica, now_ms = stage.replica(node), stage.world.clock.wall_ms()
        for producer_id, value in (7, b"aborted"), (8, b"committed"):
            producer = {"producer_id": producer_id, "producer_epoch": 0, "transactional": True}
            replica.append(build_batch([Record(None, value)], timestamp=now_ms, **producer))
        await fill(stage, 2, 40)
        await sleep(stage.world.clock, 2000)
        assert replica.log.start_offset == 0
        for producer_id in 7, 8:
            replica.append(build_marker(producer_id, 0, 0, producer_id == 8, now_ms))
        await fill(stage, 42, 60)
        await until_off_disk(stage, [node], 50)
        records = await requests.read_all(stage.client, TOPIC, 0, requests.READ_COMMITTED)
        assert [each.value for each in records] == [b"committed", *values(2, 40), *values(42, 60)]

    alone(scene)


def test_without_the_bucket_a_restarted_leader_knows_its_start_and_epochs_and_resets_nobody():
    async def scene(stage, node):
        await tiered_topic(stage, [node], 30)
        node.kill()
        node.start()
        await stage.until_leads(node)
        await fill(stage, 30, 60)
        await until_off_disk(stage, [node], 50)
        stage.world.objects.available = False
        node.kill()
        node.start()
        await stage.until_leads(node)
        assert (await list_offset(stage, node, EARLIEST)).offset == 0
        asked = [offset_for_leader_epoch.OffsetForLeaderPartition(0, -1, 0)]
        topics = [offset_for_leader_epoch.OffsetForLeaderTopic(TOPIC, asked)]
        request = offset_for_leader_epoch.OffsetForLeaderEpochRequest(-1, topics)
        reply = await stage.client.send(node.id, request, 4)
        assert reply.topics[0].partitions[0].end_offset == 30
        assert (await fetch_once(stage, node, 0, wait_ms=5000)).error_code == STORAGE_ERROR
        assert (await list_offset(stage, node, 0)).error_code == STORAGE_ERROR
        await fill(stage, 60, 62)
        assert await read_from(stage.client, 60, 62, 1000) == values(60, 62)
        stage.world.objects.available = True
        assert await stage.values() == values(0, 62)

    alone(scene)


def test_a_slow_bucket_holds_up_no_local_partition_and_serves_many_at_once():
    async def scene(stage, node):
        clock, count = stage.world.clock, 8

        async def timed_fetch(offsets, **fields):
            wanted = [fetch.FetchPartition(i, -1, at, partition_max_bytes=999) for i, at in offsets]
            request = fetch.FetchRequest(
                topics=[fetch.FetchTopic(TOPIC, partitions=wanted)], **fields
            )
            began = clock.now
            reply = await stage.client.send(node.id, request, 12, 60_000)
            served = {
                each.partition_index for each in reply.responses[0].partitions if each.records
            }
            return served, clock.now - began

        await requests.create_topic(stage.client, TOPIC, count, TIERED)
        for index in range(count):
            await fill(stage, 0, 20, index=index)
        for index in range(count):
            await until_off_disk(stage, [node], 2, index=index)
        stage.world.objects.delay_ms = (1000, 1000)
        await fill(stage, 20, 22)
        old = [(index, 0) for index in range(1, count)]
        began = clock.now
        served, took_ms = await timed_fetch([*old, (0, 20)], max_wait_ms=50, min_bytes=9999)
        assert served == {0} and took_ms < 100
        timed_out = await list_offset(stage, node, 0, timeout_ms=100)
        assert timed_out.error_code == ErrorCode.REQUEST_TIMED_OUT
        while old:
            served, _ = await timed_fetch(old, max_wait_ms=500, min_bytes=1)
            old = [each for each in old if each[0] not in served]
        assert clock.now - began < 7000  # a manifest, an index and a block, at two seconds each
        stage.world.objects.delay_ms = (1, 15)

    alone(scene)


def test_a_download_that_was_damaged_on_its_way_is_made_again():
    async def scene(stage, node):
        await tiered_topic(stage, [node])
        reads = Counter()

        def fault(host, verb, key):
            reads[key] += verb == "read"
            return FLIP_A_BIT if verb == "read" and reads[key] == 2 else None

        stage.world.objects.fault = fault
        result = await fetch_once(stage, node, 0, wait_ms=5000)
        assert [each.value for each in requests.records_of(result, 0)[0]][:2] == values(0, 2)
        assert reads[piece_keys(stage)[0]] == 3

    alone(scene)


@pytest.mark.parametrize("fault", ["damaged", "missing"])
def test_a_bad_object_is_an_error_with_its_name_in_the_log_until_it_is_put_right(fault):
    async def scene(stage, node):
        await tiered_topic(stage, [node])
        await sleep(stage.world.clock, 3000)
        bucket, keys = stage.world.objects.bucket, piece_keys(stage)
        whole = {key: bucket.get(key).data for key in keys if f"/{0:020d}-" in key}
        for key, data in whole.items():
            bucket.put(key, data[:80] + b"?" + data[81:])
            bucket.delete([key] * (fault == "missing"))
        result = await fetch_once(stage, node, 0, wait_ms=5000)
        assert (result.error_code, result.records or b"") == (STORAGE_ERROR, b"")
        [line] = [each for each in stage.world.trace.lines if "can't read the history" in each]
        assert any(key.rpartition("/")[2] in line for key in whole)
        for key, data in whole.items():
            bucket.put(key, data)
        assert await stage.values() == values(0, 60)

    alone(scene)


def test_a_reader_finds_the_piece_that_replaced_those_that_it_knew_of():
    async def scene(stage, node):
        await stage.create([node], TIERED)
        await fill(stage, 0, 4)
        await until_off_disk(stage, [node], 2)
        assert (await list_offset(stage, node, 0)).offset == 0
        [first, *_], end = piece_keys(stage), 4
        while first in piece_keys(stage):
            await fill(stage, end, end := end + 2)
            await sleep(stage.world.clock, 1000)
        assert (await fetch_once(stage, node, 0, wait_ms=5000)).records
        assert await stage.values() == values(0, end)

    alone(scene, {"remote.storage.piece.bytes": "100000", "remote.storage.delete.delay.ms": "0"})


def test_a_crowd_of_readers_shares_a_small_cache_and_downloads_nothing_twice():
    capacity, readers, each = 8000, 20, 20

    async def scene(stage, node):
        await tiered_topic(stage, [node], readers * each + 10)
        await sleep(stage.world.clock, 3000)
        reads, sizes, reader = Counter(), [], node.node.history.reader
        stage.world.objects.fault = lambda host, verb, key: reads.update([key] * (verb == "read"))
        Every(stage.world.clock, 5, lambda: sizes.append(reader.cached_bytes))
        starts = range(0, readers * each, each)
        tasks = [
            spawn(stage.world.clock, read_from(Client(stage.world, f"r{at}"), at, at + each, 300))
            for at in starts
        ]
        assert [await task for task in tasks] == [values(at, at + each) for at in starts]
        assert capacity / 2 < max(sizes) <= capacity
        # An index and a block for each piece, and some pieces have two readers.
        assert reads.total() <= 2 * (len(reads) + readers)

    alone(scene, {"remote.storage.cache.bytes": str(capacity)})


def test_a_replay_reads_ahead_and_so_outruns_one_request_after_another():
    async def scene(stage, node):
        await tiered_topic(stage, [node], 300)
        await sleep(stage.world.clock, 3000)
        stage.world.objects.delay_ms = (50, 50)
        began = stage.world.clock.now
        assert await read_from(stage.client, 0, 300, 1 << 20) == values(0, 300)
        one_by_one_ms = len(piece_keys(stage)) * 2 * 100
        assert stage.world.clock.now - began < 0.7 * one_by_one_ms

    alone(scene)


def test_a_group_that_is_behind_in_the_bucket_is_warned_of_retention():
    async def scene(stage, node):
        await tiered_topic(stage, [node], configs={"retention.ms": "40000"})
        await sleep(stage.world.clock, 20_000)
        positions = node.node.monitor.positions
        for _ in "12":
            position = await positions.locate(TOPIC, 0, 4, Steps(stage.world.clock))
            await sleep(stage.world.clock, 200)
        start, end, unread, _, used = position
        assert (start, end, unread) == (0, 60, 4) and 0.5 < used < 0.7

    alone(scene)


def test_a_log_that_began_inside_a_transaction_hides_it_while_open_and_once_aborted():
    async def scene(stage, node):
        await stage.create([node], TIERED)
        replica, now_ms = stage.replica(node), stage.world.clock.wall_ms()
        await fill(stage, 0, 2)
        producer = {"producer_id": 7, "producer_epoch": 0, "transactional": True}
        replica.append(build_batch([Record(None, b"aborted")], timestamp=now_ms, **producer))
        await fill(stage, 3, 9)
        await sleep(stage.world.clock, 2000)
        # As after a restore: the bucket has the transaction's start, and will not hear of its end.
        stage.world.objects.fault = lambda host, verb, key: FAIL if verb == "swap" else None
        replica.log.restart_at(9, Past(0, [(0, 0)], replica.log.producers))
        committed = partial(requests.read_all, stage.client, TOPIC, 0, requests.READ_COMMITTED)
        assert [each.value for each in await committed()] == values(0, 2)
        replica.append(build_marker(7, 0, 0, False, now_ms))
        await fill(stage, 10, 12)
        expected = [*values(0, 2), *values(3, 9), *values(10, 12)]
        assert [each.value for each in await committed()] == expected
        stage.world.objects.fault = lambda host, verb, key: None
        await until_off_disk(stage, [node], 12)
        assert [each.value for each in await committed()] == expected

    alone(scene)


def test_an_app_hears_of_lost_records_that_are_in_the_history():
    async def scene(stage, node):
        await stage.create([node], TIERED)
        await fill(stage, 0, 2)
        stage.replica(node).log.skip_to(6)
        await fill(stage, 6, 8)
        await until_off_disk(stage, [node], 8)
        await stage.client.send(node.id, ApiVersionsRequest(NOTICE_SOFTWARE, "1"), 3)
        replies = [await fetch_once(stage, node, offset, wait_ms=5000) for offset in (0, 2)]
        assert values_in(replies[0].records) == values(0, 2)
        assert replies[1].records == notice(range(2, 6))

    alone(scene)
