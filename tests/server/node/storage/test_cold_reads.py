"""A read of data that is not in the page cache waits for the disk off the loop."""

import errno
import os
import socket

import pytest

from millweir.protocol.errors import ErrorCode
from millweir.server.node.storage.cold_reads import read_bytes
from millweir.server.runtime.disk import LocalDisk
from millweir.server.runtime.local_file import DiskSlice
from millweir.server.runtime.sender import Sender, SendResult, warm
from tests.support.wire import values_in
from tests.system.simulation import requests
from tests.system.simulation.disk import SimDisk, SimFile
from tests.system.simulation.stage import TOPIC, play

VALUES = [b"%04d" % number * 100 for number in range(200)]
MB = 1 << 20


def fetched(monkeypatch, read, read_cached, wait_ms):
    """Of old records, and with a limit that ends among them."""
    found = []

    async def scene(stage):
        machine = stage.controller
        await stage.create([machine], {"segment.bytes": "1000000"})
        for value in VALUES:
            assert await stage.write(machine, [value]) == ErrorCode.NONE
        request = requests.fetch_request(TOPIC, 0, -1, 20, 5000, wait_ms=wait_ms)
        with monkeypatch.context() as patch:
            patch.setattr(SimFile, "read", read)
            patch.setattr(SimFile, "read_cached", read_cached)
            found.append(await stage.client.send(machine.id, request, 12))

    play(scene, layout="a")
    return found[0].responses[0].partitions[0]


@pytest.mark.parametrize("wait_ms", [0, 500])
@pytest.mark.parametrize("cache_keeps", [True, False])
def test_it_brings_its_records_however_short_its_time(monkeypatch, wait_ms, cache_keeps):
    plain, cached, missed = SimFile.read, set(), []

    def read(file, position, size):
        cached.add(position)
        return plain(file, position, size)

    def read_cached(file, position, size):
        if cache_keeps and position in cached:
            return plain(file, position, size)
        missed.append(position)

    result = fetched(monkeypatch, read, read_cached, wait_ms)
    assert values_in(result.records) == VALUES[20:30]
    assert missed
    assert (len(set(missed)) == len(missed)) == cache_keeps


def test_a_disk_that_fails_it_gives_a_storage_error(monkeypatch):
    plain, missed = SimFile.read, set()

    def read(file, position, size):
        if position in missed:
            raise OSError(errno.EIO, "Input/output error")
        return plain(file, position, size)

    result = fetched(monkeypatch, read, lambda _, position, __: missed.add(position), 0)
    assert result.error_code == ErrorCode.KAFKA_STORAGE_ERROR


def test_a_real_file_gives_the_right_bytes_or_none(tmp_path):
    disk, data = LocalDisk(tmp_path, None, 8), os.urandom(100_000)
    file = disk.open("segment")
    file.append(data)
    assert file.read_cached(99_000, 4096) == data[99_000:]
    file.sync()
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.slice(0, 1).fileno, 0, 0, os.POSIX_FADV_DONTNEED)
    assert file.read_cached(5000, 4096) in (None, data[5000:9096])
    assert file.read(5000, 4096) == file.read_cached(5000, 4096) == data[5000:9096]
    disk.close()


@pytest.mark.parametrize("reader", ["a fetch", "the node itself"])
def test_headers_and_indexes_are_read_on_a_thread(monkeypatch, reader):
    cached, threads, waits = set(), [], []

    def noting(plain, place):
        def read(*arguments):
            if threads:
                cached.add(place(*arguments))
            elif place(*arguments) not in cached:
                waits.append(place(*arguments))
            return plain(*arguments)

        return read

    def run(disk, job, plain=SimDisk.run, **options):
        def on_thread():
            threads.append(job)
            try:
                return job()
            finally:
                threads.pop()

        return plain(disk, on_thread, **options)

    async def scene(stage):
        machine = stage.controller
        await stage.create([machine], {"segment.bytes": "30000"})
        for value in VALUES:
            assert await stage.write(machine, [value]) == ErrorCode.NONE
        log = stage.replica(machine).log
        first = log._contents.segments[0]
        await stage.until(lambda: first.is_saved)
        first.unload()
        with monkeypatch.context() as patch:
            patch.setattr(SimDisk, "run", run)
            patch.setattr(SimDisk, "read_file", noting(SimDisk.read_file, lambda _, path: path))
            patch.setattr(SimDisk, "is_cached", lambda _, path: path in cached)
            patch.setattr(SimFile, "read", noting(SimFile.read, lambda _, at, __: at))
            patch.setattr(
                SimFile, "read_cached", lambda f, at, n: f.read(at, n) if at in cached else None
            )
            if reader == "a fetch":
                found = await requests.fetch_from(stage.client, TOPIC, 0, 20, max_bytes=5000)
                data = found.records
            else:
                data = await read_bytes(machine.node.disk, log, 20, 5000, 200, min_one=True)
        assert values_in(data) == VALUES[20:30]

    play(scene, layout="a")
    assert f"{TOPIC}-0/{0:020}.index" in cached
    assert waits == []


@pytest.fixture
def evicted(tmp_path):
    """A disk, and its file of 16 MB that the page cache no longer holds."""
    disk = LocalDisk(tmp_path, None, 8)
    file = disk.open("segment")
    file.append(bytes(16 * MB))
    file.sync()
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.slice(0, 1).fileno, 0, 0, os.POSIX_FADV_DONTNEED)
    if all(file.read_cached(at * MB, 1) is not None for at in (12, 14)):
        pytest.skip("this file system keeps all in memory, or can't tell")
    yield disk, file
    disk.close()


def test_a_range_of_which_only_the_ends_are_cached_is_not_sent_from_the_loop(evicted):
    disk, file = evicted
    file.read(100, 1)
    file.read(2 * MB - 1, 1)
    near, far = socket.socketpair()
    with near, far:
        near.setblocking(False)
        sender = Sender(near)
        sender.add([file.slice(100, 2 * MB - 100)])
        assert (sender.flush(), sender.unsent) == (SendResult.COLD, 2 * MB - 100)
        warm(*sender.cold_range())
        sender.flush()
        assert far.recv(10) == bytes(10)
    assert not disk.is_cached("segment")


def test_a_range_that_comes_back_changed_after_its_check_is_not_sent(evicted):
    piece = evicted[1].slice(0, 2 * MB)
    piece.is_intact = bytes(2 * MB).__eq__
    warm(piece, 0, MB)
    os.pwrite(piece.fileno, b"x", MB)
    with pytest.raises(OSError, match="damaged"):
        warm(piece, 0, MB)


def test_a_small_range_is_copied_only_from_the_cache(evicted):
    disk, file = evicted
    cold = [file.chunk(at * MB, 100) for at in range(0, 10, 2)]
    assert DiskSlice in map(type, cold)  # the look starts a read, which may overtake it
    assert file.read(0, 100) == file.chunk(0, 100) == bytes(100)
    disk.replace_file("index", b"entries")
    assert disk.is_cached("index")
    assert disk.is_cached("absent")
