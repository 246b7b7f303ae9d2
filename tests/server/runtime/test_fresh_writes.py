"""A real file's bytes count as fresh only until something may have changed them."""

import mmap
import os
import subprocess
import sys
from contextlib import closing

import pytest

from millweir.server.runtime import fresh_writes, local_file
from millweir.server.runtime.disk import LocalDisk

BATCH = bytes(range(256)) * 256
SIZE = len(BATCH)


class Segment:
    """A segment file whose time passes only when a test says so."""

    def __init__(self, disk, path):
        self.disk, self.path, self.now = disk, path, 1.0
        self.file = disk.open(path.name)

    def append(self, data=BATCH):
        """A second after the last. Returns the range."""
        self.now += 1
        self.file.append(data)
        return self.file.size - len(data), self.file.size

    def is_fresh(self, span):
        return self.file.is_fresh(*span)

    def evict(self):
        self.file.sync()
        os.posix_fadvise(self.file.slice(0, 0).fileno, 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.fixture
def segment(tmp_path, monkeypatch):
    """What the rest of this process reads from its disk does not count here."""
    if sys.platform != "linux" or not os.major(tmp_path.stat().st_dev):
        pytest.skip("nothing is fresh on this file system")
    with closing(LocalDisk(tmp_path, None, 8)) as disk:
        segment = Segment(disk, tmp_path / "0.log")
        segment.blocks_read = fresh_writes._blocks_read
        monkeypatch.setattr(local_file, "monotonic", lambda: segment.now)
        monkeypatch.setattr(fresh_writes, "_blocks_read", lambda: 0)
        yield segment


def test_appends_stay_fresh_through_later_appends_syncs_and_reads(segment):
    first, _, last = segment.append(), segment.append(b"small"), segment.append()
    segment.file.sync()
    assert segment.file.read(0, SIZE) == BATCH
    assert segment.is_fresh((first[0], last[1]))
    assert not segment.is_fresh((last[0], last[1] + 1))


def test_what_an_earlier_process_wrote_is_not_fresh(segment):
    old = segment.append()
    segment.file.close()
    segment.file = segment.disk.open(segment.path.name)
    new = segment.append()
    assert (segment.is_fresh(old), segment.is_fresh(new)) == (False, True)


def test_small_appends_alone_start_no_watch(segment):
    for _ in range(20):
        segment.append(bytes(4096))
    assert not segment.is_fresh((0, segment.file.size))


def test_an_append_is_fresh_for_a_minute(segment):
    old, new = segment.append(), segment.append()
    segment.now += 58
    assert segment.is_fresh(old)
    segment.now += 1
    assert (segment.is_fresh(old), segment.is_fresh(new)) == (False, True)


@pytest.mark.parametrize("pause", [0, 1])
def test_another_programs_write_is_not_hidden_by_the_next_append(segment, pause):
    old = segment.append()
    assert segment.is_fresh(old)
    flip = "import sys; file = open(sys.argv[1], 'r+b'); file.seek(100); file.write(b'x')"
    subprocess.run([sys.executable, "-c", flip, segment.path], check=True)
    segment.now += pause
    segment.file.append(BATCH)
    assert not segment.is_fresh(old)
    assert segment.is_fresh(segment.append())
    assert not segment.is_fresh(old)


def test_a_write_under_another_name_counts_too(segment):
    other = segment.path.with_name("link")
    os.link(segment.path, other)
    span = segment.append()
    other.write_bytes(bytes(SIZE))
    assert not segment.is_fresh(span)


def test_nothing_is_fresh_while_the_file_is_open_or_mapped_elsewhere(segment):
    segment.append(b"small")
    with segment.path.open("r+b") as file:
        assert not segment.is_fresh(segment.append())
        mapped = mmap.mmap(file.fileno(), 0)
    with mapped:
        assert not segment.is_fresh(segment.append())
    assert segment.is_fresh(segment.append())


@pytest.mark.parametrize("appends_on", [False, True])
def test_a_file_that_is_cut_short_by_name_is_not_fresh(segment, appends_on):
    span = segment.append()
    os.truncate(segment.path, SIZE - 10)
    if appends_on:
        segment.file.append(b"small")
    assert not segment.is_fresh(span)


def test_new_bytes_do_not_pass_for_those_that_a_truncation_removed(segment):
    segment.append()
    removed = segment.append()
    segment.file.truncate(SIZE)
    assert segment.append() == removed
    assert not segment.is_fresh(removed)
    assert segment.is_fresh(segment.append())


def test_evicted_pages_are_not_fresh_nor_when_they_have_come_back(segment, monkeypatch):
    span = segment.append()
    segment.evict()
    assert not segment.is_fresh(span)
    monkeypatch.setattr(fresh_writes, "_blocks_read", segment.blocks_read)
    span = segment.append()
    segment.evict()
    assert segment.file.read(span[0], SIZE) == segment.file.peek(span[0], SIZE) == BATCH
    assert not segment.is_fresh(span)


def test_a_file_that_lost_its_descriptor_or_its_watch_is_not_fresh(segment, monkeypatch):
    span = segment.append()
    others = [segment.disk.open(f"{number}.log") for number in range(1, 20)]
    assert segment.file.read(0, SIZE) == BATCH
    assert not segment.is_fresh(span)
    span = segment.append()
    assert segment.is_fresh(span)
    monkeypatch.setattr(fresh_writes, "MAX_WATCHES", 1)
    others[-1].append(BATCH)
    assert not segment.is_fresh(span)
