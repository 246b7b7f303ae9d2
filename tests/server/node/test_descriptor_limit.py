"""A node takes as many open files as the system grants, and no connection takes its last."""

import asyncio
import errno
import re
import resource
import socket
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import httpx
import pytest

from millweir.client.cluster import parse_bootstrap
from millweir.client.errors import Unreachable
from millweir.protocol.messages.metadata import MetadataRequest
from millweir.server.runtime.network import SocketNetwork
from millweir.server.runtime.serve import _raise_descriptor_limit
from tests.support.serving import MILLWEIR, serve_process
from tests.support.waiting import wait_until
from tests.support.wire import WireTopic, connect, values_in

LIMIT = 160


@pytest.mark.parametrize(("granted", "expected"), [(1 << 30, 1 << 20), (10_240, 8192), (256, 256)])
def test_a_ceiling_that_the_system_does_not_report_is_found(monkeypatch, granted, expected):
    limits = [256, resource.RLIM_INFINITY]  # as on macOS

    def set_limits(_, wanted):
        if wanted[0] > granted:
            raise ValueError("current limit exceeds maximum limit")
        limits[:] = wanted

    monkeypatch.setattr(resource, "getrlimit", lambda _: tuple(limits))
    monkeypatch.setattr(resource, "setrlimit", set_limits)
    assert _raise_descriptor_limit() == limits[0] == expected


@pytest.fixture(scope="module")
def limited_node(tmp_path_factory):
    """Its addresses for Kafka's protocol and for HTTP."""
    directory = tmp_path_factory.mktemp("limited")
    program = ["sh", "-c", f'ulimit -n {LIMIT} && exec "$@"', "sh", *MILLWEIR]
    flags = ["--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--data-dir", directory / "data"]
    with (
        (directory / "log").open("w") as log,
        serve_process(*flags, program=program, stderr=log) as (process, address),
    ):
        [http] = re.findall(r"the console is at http://(.+)/", (directory / "log").read_text())
        yield address, http
        assert process.poll() is None


def write_many_segments(topic):
    for _ in range(3):
        for partition in range(topic.partitions):
            topic.append(bytes(700), partition=partition)
    assert values_in(topic.fetch(2, topic.partitions - 1).records) == [bytes(700)]


def silent_connections(stack, address, count):
    where = parse_bootstrap(address)[0]
    return [stack.enter_context(socket.create_connection(where, 60)) for _ in range(count)]


def test_silent_connections_make_way_for_clients_and_files(limited_node):
    address, _ = limited_node
    with ExitStack() as stack:
        topic = stack.enter_context(closing(WireTopic(address, "a", 50, {"segment.bytes": 1024})))
        silent = silent_connections(stack, address, 2 * LIMIT)
        assert silent[LIMIT].recv(1) == b""
        write_many_segments(topic)
        with closing(WireTopic(address, "b")) as later:
            assert later.append(b"a newcomer gets in") == 0


def test_clients_past_the_descriptors_are_closed_and_the_others_served(limited_node):
    address, _ = limited_node
    with ExitStack() as stack:
        topic = stack.enter_context(closing(WireTopic(address, "c", 50, {"segment.bytes": 1024})))
        with pytest.raises(Unreachable):
            for _ in range(LIMIT):
                stack.enter_context(closing(connect(address))).call(MetadataRequest([]))
        write_many_segments(topic)


def test_silent_connections_to_the_http_port_take_nothing_from_the_node(limited_node):
    address, http = limited_node

    def is_ready():
        with suppress(httpx.HTTPError):
            return httpx.get(f"http://{http}/metrics", trust_env=False).status_code == 200

    wait_until(is_ready, "the console")
    with ExitStack() as stack:
        silent_connections(stack, http, LIMIT + 20)
        with closing(WireTopic(address, "d", 50, {"segment.bytes": 1024})) as topic:
            write_many_segments(topic)
    wait_until(is_ready, "the console again")


def test_a_connection_that_gets_no_socket_fails_like_any_other(monkeypatch):
    def no_socket(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    with closing(asyncio.new_event_loop()) as loop:
        network = SocketNetwork(loop, max_request_bytes=1024, memory_bytes=1 << 20)
        closed = loop.create_future()
        monkeypatch.setattr(socket, "socket", no_socket)
        link = network.connect("127.0.0.1", 0, SimpleNamespace(on_closed=closed.set_result))
        link.send([b"dropped"])
        assert loop.run_until_complete(closed) is False
