"""The cache and the cutting of batches, each by itself."""

from random import Random

import pytest

from millweir.history.piece import Block
from millweir.records.batch import headers
from millweir.server.log.holes import empty_batch
from millweir.server.node.history.cache import HOLD_MS, IDLE_MS, Cache, Extent
from millweir.server.node.history.download import Download
from tests.system.simulation.clock import SimClock


def thinned_download(random):
    """Blocks of batches with gaps between them, as compaction leaves."""
    blocks, data, offset = [], b"", 0
    for _ in range(4):
        first, position = offset, len(data)
        for _ in range(random.randint(1, 5)):
            base = offset + random.choice((0, 0, 3))
            offset = base + random.randint(1, 3)
            data += empty_batch(base, offset, 0, 0)
        offset += random.choice((0, 0, 2))
        blocks.append(Block(first, offset, 1000 + position, len(data) - position, 0, 0))
    return Download(tuple(blocks), memoryview(data), [], None), data


@pytest.mark.parametrize("seed", range(20))
def test_reads_of_any_size_give_each_batch_between_their_bounds_once(seed):
    random = Random(seed)
    download, data = thinned_download(random)
    stored = [header for _, header in headers(data)]
    end = download.blocks[-1].end
    for _ in range(50):
        offset, limit = (
            random.randrange(end),
            random.choice([end, *(h.base_offset for h in stored)]),
        )
        wanted = [h for h in stored if h.last_offset >= offset and h.base_offset < limit]
        if offset >= limit:
            continue
        max_bytes, found = random.randrange(800), []
        assert len(download.cut(offset, max_bytes, limit, False).records) <= max_bytes
        while offset < limit:
            cut = download.cut(offset, max_bytes, limit, True)
            batches = [header for _, header in headers(cut.records)]
            assert sum(each.size for each in batches) == len(cut.records)
            assert offset < cut.end <= limit
            assert len(cut.records) <= max_bytes or len(batches) == 1
            found, offset = found + batches, cut.end
        assert found == wanted


def full_cache():
    clock = SimClock()
    cache = Cache(clock, 200)
    extents = [Extent(partition, 0, 10, 100) for partition in range(4)]
    for extent in extents:
        cache.add(extent)
    for extent in extents[:2]:
        cache.fill(extent, b"")
    return clock, cache, extents


def test_readers_wait_in_turn_for_room_and_take_no_download_that_is_unread():
    clock, cache, extents = full_cache()
    clock.advance(HOLD_MS / 2)
    assert [each.room.done for each in extents] == [True, True, False, False]
    assert not cache.spares(1)
    cache.spend(extents[1])
    assert [each.room.done for each in extents] == [True, True, True, False]
    assert (cache.find(0, 9), cache.find(1, 9), cache.size) == (extents[0], None, 200)


def test_a_reader_that_has_gone_holds_no_room_for_long():
    clock, cache, extents = full_cache()
    clock.advance(2 * HOLD_MS)
    assert all(each.room.result() for each in extents)
    for extent in extents[2:]:
        cache.fill(extent, b"")
    clock.advance(IDLE_MS)
    assert cache.size == 0
