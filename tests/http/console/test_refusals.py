"""A refusal reaches its client, however the request was cut into packets and whatever its size."""

import socket
from http.client import HTTPResponse

import pytest

from tests.support.waiting import wait_until

# More than both sockets' buffers hold: sending it all succeeds only if the port reads it all.
FLOOD = b"x" * (32 << 20)


def head(line, *headers):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


def exchange(http, *pieces):
    """Sends each piece once the port has read the one before, and only then reads the answer."""
    with socket.create_connection((http.base_url.host, http.base_url.port), timeout=90) as client:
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


def test_a_refused_client_is_not_heard_out_for_ever(http):
    def is_cut_off():
        try:
            client.sendall(b"x")
        except ConnectionError:
            return True
        return False

    with socket.create_connection((http.base_url.host, http.base_url.port), timeout=90) as client:
        client.sendall(head("GET /", "no colon"))
        assert client.recv(12) == b"HTTP/1.1 400"
        wait_until(is_cut_off, "the port closes the connection")
