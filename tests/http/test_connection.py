"""HTTP/1.1 on one connection. A refusal arrives, whatever the request's size and packets."""

import re
import socket
import struct
from contextlib import ExitStack
from http.client import HTTPResponse

import pytest

from millweir.http.server import MAX_CONNECTIONS
from tests.support.waiting import wait_until

# More than both sockets' buffers hold: sending it all succeeds only if the port reads it all.
FLOOD = b"x" * (32 << 20)


def head(line, *headers):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


def connect(http):
    return socket.create_connection((http.base_url.host, http.base_url.port), timeout=90)


def read_to_end(client):
    with client.makefile("rb") as stream:
        return stream.read()


def exchange(http, *pieces):
    """Sends each piece once the port has read the one before, and only then reads the answer."""
    with connect(http) as client:
        for piece in pieces:
            assert http.get("healthz").status_code == 200  # a turn of the port's loop
            client.sendall(piece)
        with HTTPResponse(client) as response:
            response.begin()
            return response.status, response.read().decode()


@pytest.mark.parametrize("piece", [20_000, 1_000_000])
@pytest.mark.parametrize(("size", "status"), [(60_000, 200), (70_000, 431), (200_000, 431)])
def test_headers_have_one_limit_whether_they_come_whole_or_in_pieces(http, size, status, piece):
    request = head("GET /healthz", "Cookie: " + "c" * size)
    pieces = [request[at : at + piece] for at in range(0, len(request), piece)]
    text = "ok\n" if status == 200 else "a request's address and headers hold at most 64 KB\n"
    assert exchange(http, *pieces) == (status, text)


@pytest.mark.parametrize("connection", ["close", "keep-alive"])
@pytest.mark.parametrize(
    ("line", "header", "status", "cause"),
    [
        ("POST /api/produce", "X-Millweir: 1", 413, "at most 4 MB"),
        ("POST /api/produce", "Origin: null", 403, "other sites"),
        ("POST /api/nothing", "X-Millweir: 1", 404, "Not Found"),
        ("POST /api/produce", "no colon", 400, "not valid HTTP"),
    ],
)
def test_a_client_that_is_still_sending_gets_its_refusal(
    http, connection, line, header, status, cause
):
    request = head(line, header, f"Connection: {connection}", f"Content-Length: {len(FLOOD)}")
    answer, text = exchange(http, request, FLOOD)
    assert (answer, cause in text) == (status, True)


def test_a_body_that_breaks_off_into_nonsense_is_refused_without_a_traceback(http, site):
    request = head("POST /api/produce", "X-Millweir: 1", "Transfer-Encoding: chunked")
    assert exchange(http, request, b"nonsense\r\n", FLOOD) == (
        400,
        "the request is not valid HTTP\n",
    )
    assert http.get("healthz").status_code == 200
    assert "Traceback" not in site.nodes[0].log_file.read_text()


def test_a_refused_client_is_cut_off_in_the_end(http):
    def is_cut_off():
        try:
            client.sendall(b"x")
        except ConnectionError:
            return True
        return False

    with connect(http) as client:
        client.sendall(head("GET /", "no colon"))
        assert client.recv(12) == b"HTTP/1.1 400"
        wait_until(is_cut_off, "the port closes the connection")


def test_pipelined_requests_are_answered_in_order_also_after_an_unread_body(http):
    requests = [
        head("HEAD /healthz"),
        head("POST /api/nothing", "X-Millweir: 1", "Content-Length: 2") + b"{}",
        head("GET /healthz", "Connection: upgrade", "Upgrade: h2c"),
        head("GET /readyz", "Connection: close"),
    ]
    with connect(http) as client:
        client.sendall(b"".join(requests))
        answers = read_to_end(client)
    assert re.findall(rb"HTTP/1.1 (\d+)", answers) == [b"200", b"404", b"200", b"200"]
    assert answers.count(b"\r\n\r\nok\n") == 2


def test_a_client_that_expects_100_continue_is_asked_for_its_body(http):
    headers = ("X-Millweir: 1", "Expect: 100-continue", "Content-Length: 2", "Connection: close")
    with connect(http) as client:
        client.sendall(head("POST /api/topics", *headers))
        assert client.recv(12) == b"HTTP/1.1 100"
        client.sendall(b"{}")
        assert b"HTTP/1.1 200 OK" in read_to_end(client)


def test_a_client_that_resets_its_connection_leaves_no_traceback(http, site):
    unfinished = head("POST /api/topics", "X-Millweir: 1", "Content-Length: 9") + b"{"
    for request in (b"", b"GET /", unfinished, head("GET /static/main.js"), head("GET /", "x")):
        for waits in (False, True):
            with connect(http) as client:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                client.sendall(request)
                assert not waits or http.get("healthz").status_code == 200
    assert http.get("healthz").status_code == 200
    assert "Traceback" not in site.nodes[0].log_file.read_text()


def test_over_the_limit_of_connections_a_request_is_refused_until_some_close(http):
    with ExitStack() as stack:
        for _ in range(MAX_CONNECTIONS):
            stack.enter_context(connect(http))
        wait_until(lambda: http.get("healthz").status_code == 503, "the limit")
    wait_until(lambda: http.get("healthz").status_code == 200, "room")


@pytest.mark.soak
@pytest.mark.parametrize("sent", [b"", b"GET /heal", head("GET /healthz")])
def test_a_silent_connection_is_closed(http, sent):
    with connect(http) as client:
        client.sendall(sent)
        assert read_to_end(client).endswith(b"ok\n") == sent.endswith(b"\n")
