"""Framing, ordering and the memory budget, on real sockets."""

import asyncio
import os
import random
import socket
import time

import pytest
import uvloop

from millweir.failure import MillweirError
from millweir.server.runtime import budget
from millweir.server.runtime.disk import LocalDisk
from millweir.server.runtime.network import SocketNetwork

MB = 1 << 20


class Recorder:
    def __init__(self, link=None):
        self.link = link
        self.frames = []
        self.closed = None
        self.react = None

    def on_frame(self, frame):
        self.frames.append(bytes(frame))
        if self.react:
            self.react()

    def on_drained(self):
        pass

    def on_closed(self, refused):
        self.closed = "refused" if refused else "closed"


class Bench:
    def __init__(self):
        self.loop = uvloop.new_event_loop()
        self.errors = []
        self.loop.set_exception_handler(lambda _, context: self.errors.append(context))
        self.network = SocketNetwork(self.loop, max_request_bytes=8 * MB, memory_bytes=8 * MB)
        self.accepted = []
        self.server = self.network.listen("127.0.0.1", 0, self._accept)
        self.sockets = []

    def _accept(self, link):
        self.accepted.append(Recorder(link))
        return self.accepted[-1]

    def until(self, condition):
        async def poll():
            while not condition():
                await asyncio.sleep(0.001)

        self.loop.run_until_complete(asyncio.wait_for(poll(), 60))

    def client(self):
        """A plain socket, and the server's end of it."""
        count = len(self.accepted)
        self.sockets.append(socket.create_connection(("127.0.0.1", self.server.port)))
        self.until(lambda: len(self.accepted) > count)
        return self.sockets[-1], self.accepted[-1]

    def in_thread(self, job, *arguments):
        return self.loop.run_in_executor(None, job, *arguments)


@pytest.fixture
def bench():
    bench = Bench()
    yield bench
    for sock in bench.sockets:
        sock.close()
    bench.until(lambda: all(end.closed for end in bench.accepted))
    bench.server.close()
    bench.loop.close()
    assert not bench.errors


def framed(payload):
    return len(payload).to_bytes(4) + payload


@pytest.mark.parametrize("seed", range(6))
def test_frames_arrive_whole_however_they_are_cut_and_paused(bench, seed):
    chance = random.Random(seed)
    sizes = [0, 1, 100, 16_383, 16_385, 65_532, 65_536, 300_000, 3 * MB]
    payloads = [chance.randbytes(chance.choice(sizes)) for _ in range(40)]
    stream = b"".join(map(framed, payloads))
    sock, end = bench.client()
    pauses = random.Random(seed)

    def sometimes_pause():
        if pauses.random() < 0.4:
            end.link.pause()
            bench.loop.call_later(pauses.random() / 500, end.link.resume)

    def write_then_close():
        position = 0
        while position < len(stream):
            size = chance.choice([1, 3, 50, 20_000, 500_000])
            sock.sendall(stream[position : position + size])
            position += size
        sock.close()

    end.react = sometimes_pause
    bench.in_thread(write_then_close)
    bench.until(lambda: end.closed)
    assert end.frames == payloads


@pytest.mark.parametrize("sent", [70_000, 2 * MB, 3 * MB - 1])
def test_a_close_in_the_middle_of_a_large_frame_is_reported(bench, sent):
    sock, end = bench.client()

    def write_then_close():
        sock.sendall(framed(bytes(3 * MB))[: 4 + sent])
        sock.close()

    bench.in_thread(write_then_close)
    bench.until(lambda: end.closed)
    assert end.frames == []


def test_a_small_frame_after_a_large_one_arrives_without_more_behind_it(bench):
    sock, end = bench.client()
    for count, size in enumerate([3 * MB, 1, 200_000, 1], 1):
        bench.in_thread(sock.sendall, framed(bytes(size)))
        bench.until(lambda count=count: len(end.frames) == count)
    assert [len(frame) for frame in end.frames] == [3 * MB, 1, 200_000, 1]


def test_a_paused_link_still_reports_a_close(bench):
    sock, end = bench.client()
    end.link.pause()
    sock.close()
    bench.until(lambda: end.closed)
    assert end.closed == "closed"


@pytest.mark.parametrize("size", [8 * MB + 1, 2**32 - 1])
def test_an_oversized_frame_closes_only_its_own_link(bench, size):
    (bad, bad_end), (good, good_end) = bench.client(), bench.client()
    bad.sendall(size.to_bytes(4))
    good.sendall(framed(b"fine"))
    bench.until(lambda: bad_end.closed and good_end.frames)
    assert not good_end.closed


@pytest.mark.parametrize("cached", [True, False])
def test_bytes_and_file_ranges_leave_in_order(bench, tmp_path, cached):
    disk = LocalDisk(tmp_path, bench.loop.call_soon_threadsafe, 8)
    contents = random.Random(1).randbytes(9 * MB)
    file = disk.open("segment")
    file.append(contents)
    file.sync()
    pieces = [file.slice(5, 7 * MB), file.slice(7 * MB, 10)]
    if not cached and hasattr(os, "posix_fadvise"):
        os.posix_fadvise(pieces[0].fileno, 0, 0, os.POSIX_FADV_DONTNEED)
    sock, end = bench.client()
    end.link.send([b"head", pieces[0], b"between"])
    end.link.send([pieces[1], contents[: 2 * MB]])
    expected = b"head" + contents[5 : 5 + 7 * MB] + b"between"
    expected += contents[7 * MB : 7 * MB + 10] + contents[: 2 * MB]
    received = bench.in_thread(sock.recv, len(expected), socket.MSG_WAITALL)
    bench.until(received.done)
    assert received.result() == expected
    assert end.link.unsent == 0
    disk.close()


def test_a_stalled_writer_gives_its_memory_to_one_that_waits(bench, monkeypatch):
    monkeypatch.setattr(budget, "STALL_SECONDS", 0.5)
    stalled, stalled_end = bench.client()
    stalled.sendall(framed(b"first") + (4 * MB).to_bytes(4) + b"and no more")
    bench.until(lambda: stalled_end.frames)
    small, small_end = bench.client()
    large, large_end = bench.client()
    bench.in_thread(large.sendall, framed(bytes(MB)))
    small.sendall(framed(b"needs no room"))
    bench.until(lambda: large_end.frames and small_end.frames)
    assert stalled_end.closed
    assert not large_end.closed


def test_the_longest_stuck_reader_is_dropped_when_replies_outgrow_the_budget(bench):
    ends = [bench.client()[1] for _ in range(3)]
    for end in ends:
        while end.link.unsent < 1.5 * MB:
            end.link.send([bytes(100_000)])
    bench.until(lambda: ends[0].closed)
    assert [end.closed for end in ends] == ["closed", None, None]


def test_a_port_with_no_listener_is_told_from_a_lost_link(bench):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        listener = Recorder()
        bench.network.connect("localhost", unused.getsockname()[1], listener).send([framed(b"x")])
        bench.until(lambda: listener.closed)
    assert listener.closed == "refused"


def test_a_port_in_use_is_named_with_a_way_out(bench):
    port = bench.server.port
    with pytest.raises(
        MillweirError, match=f"port {port} is in use.*--listen 127.0.0.1:{port + 1}"
    ):
        bench.network.listen("127.0.0.1", port, Recorder)


def test_a_pipeline_of_slow_requests_lets_the_loop_turn_between_them(bench):
    sock, end = bench.client()
    served_before_a_turn = []

    def work():
        bench.loop.call_soon(lambda: served_before_a_turn.append(len(end.frames)))
        busy_until = time.thread_time() + 0.006
        while time.thread_time() < busy_until:
            pass

    end.react = work
    payloads = [bytes([each]) for each in range(20)]
    sock.sendall(b"".join(map(framed, payloads)))
    bench.until(lambda: len(served_before_a_turn) == 20)
    assert end.frames == payloads
    assert served_before_a_turn[0] <= 2
